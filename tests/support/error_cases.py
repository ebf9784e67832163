"""Small sets of boxes for the tests of the error analysis and the report."""

import numpy as np

from darkmap import Detections, Result, Truth
from darkmap.scoring import get_protocol


def score_boxes(objects, detections, protocol="darknet", names=("cat", "dog"), **truth_fields):
    """Score `detections`, rows of (image, class, box, score), against `objects`, without scores."""
    truth_columns = ([row[index] for row in objects] for index in range(3))
    detection_columns = ([row[index] for row in detections] for index in range(4))
    truth = Truth(*truth_columns, class_names=names, **truth_fields)
    return Result.from_boxes(truth, Detections(*detection_columns), get_protocol(protocol))


def make_square(index, shift=0):
    """Return a box that overlaps none with another `index`. A `shift` of 50 gives IoU 1/3."""
    return [200 * index + shift, 0, 200 * index + shift + 100, 100]


def make_all_error_kinds(protocol="darknet", **truth_fields):
    """Return a result with one TP and one error of each kind."""
    objects = [
        (0, 0, make_square(0)),
        (0, 1, make_square(1)),
        (0, 0, make_square(2)),
        (1, 1, make_square(0)),
        (1, 0, make_square(1)),
    ]
    detections = [
        (0, 0, make_square(0), 0.6),  # TP
        (0, 0, make_square(1), 0.9),  # wrong class
        (0, 0, make_square(2, 50), 0.8),  # poor box
        (1, 0, make_square(0, 50), 0.5),  # both, on an object that is missed
        (0, 0, make_square(0, 5), 0.4),  # duplicate
        (1, 0, make_square(3), 0.7),  # background
        (1, 0, make_square(1), 0.1),  # low score
    ]
    return score_boxes(objects, detections, protocol, **truth_fields)


def make_crowded_boxes(seed, image_count=3, class_count=3, object_count=12, detection_count=50):
    """Return random ground truth and detections on a coarse grid, so that IoUs and scores tie."""
    rng = np.random.default_rng(seed)

    def generate_columns(count):
        boxes = np.hstack([rng.integers(0, 3, (count, 2)), rng.integers(2, 6, (count, 2))])
        return rng.integers(0, image_count, count), rng.integers(0, class_count, count), 10 * boxes

    truth = Truth(
        *generate_columns(object_count),
        box_format="xywh",
        difficult=rng.random(object_count) < 0.15,
        crowd=rng.random(object_count) < 0.1,
        class_names=[f"class {class_id}" for class_id in range(class_count)],
    )
    scores = (rng.integers(1, 21, detection_count) / 20).astype(np.float32)
    return truth, Detections(*generate_columns(detection_count), scores, box_format="xywh")
