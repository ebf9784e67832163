"""Diagnose an mAP that is 0 or close to 0."""

from dataclasses import replace

import numpy as np

from darkmap.alignment.evidence import select_confident_rows
from darkmap.boxes import Detections, get_unique_ids
from darkmap.errors import format_count
from darkmap.scoring import Scores
from darkmap.scoring.matching import find_nearest_truths

LOW_MAP = 0.05

# With few classes, low-scoring detections give some mAP even if every class id is wrong.
_MAX_MAP_WITH_WRONG_CLASSES = 0.5
_MIN_CONFIDENT_SCORE = 0.5
_MIN_UNTRAINED_DETECTIONS_PER_IMAGE = 500
_STANDARD_IOU = 0.5
_SMALL_OBJECT_SIZE = 10  # network input pixels; the smallest stride of a head is 8 or 16
_MAX_DOWNSCALE_FACTOR = 0.75


def explain_low_map(result: Scores) -> str | None:
    """Return the most likely cause of a low mAP in `result`, or None if the mAP is not low."""
    if result.map_present is None:
        return "none of the scored classes has a labeled object"
    if result.map_present >= _MAX_MAP_WITH_WRONG_CLASSES:
        return None
    if result.map_present >= LOW_MAP:
        return _diagnose_wrong_classes(result, min_ratio=1 / 2)
    if not len(result.detections):
        return _diagnose_small_objects(result) or (
            "there are no detections of the labeled classes. Either no score is above the "
            "minimum score (0.005 for a Darknet model), as at the start of training, or the "
            "model has different class names (see --names and --rename)"
        )
    return (
        _diagnose_wrong_classes(result, min_ratio=1 / 4)
        or _diagnose_untrained_model(result)
        or _diagnose_strict_iou(result)
        or _diagnose_small_objects(result)
        or _diagnose_unmatched_detections(result)
    )


def _select_confident_detections(result: Scores) -> Detections:
    return result.detections[select_confident_rows(result.detections, len(result.truth))]


def _count_images_with_detections(result: Scores) -> int:
    return len(get_unique_ids(result.detections.image))


def _diagnose_wrong_classes(result: Scores, min_ratio: float) -> str | None:
    """Report if at least `min_ratio` of the confident detections match only another class."""
    truth, class_names = result.truth, result.truth.class_names
    detections = _select_confident_detections(result)
    truth_rows, _, is_match = find_nearest_truths(truth, detections, result.protocol)
    is_wrong_class = is_match[:, 1] & ~is_match[:, 0]
    if is_wrong_class.mean() < min_ratio:
        return None
    class_pairs = np.column_stack(
        [truth.class_id[truth_rows[is_wrong_class, 1]], detections.class_id[is_wrong_class]]
    )
    unique_pairs, counts = np.unique(class_pairs, axis=0, return_counts=True)
    labeled_id, detected_id = unique_pairs[counts.argmax()]
    return (
        f"the boxes match but the classes are wrong: {is_wrong_class.mean():.0%} of the most "
        "confident detections match an object of another class, most often "
        f"{class_names[detected_id]!r} on {class_names[labeled_id]!r}. The ground truth may "
        "have a different class order from the model (see --names), or different class names "
        "(see --rename)"
    )


def _diagnose_untrained_model(result: Scores) -> str | None:
    # With tiling, each image has the detections of many forward passes.
    if result.run.get("tile") or "weights" not in result.run:
        return None
    detections_per_image = len(result.detections) // _count_images_with_detections(result)
    if detections_per_image < _MIN_UNTRAINED_DETECTIONS_PER_IMAGE:
        return None
    return (
        f"the model appears untrained: it outputs {format_count(detections_per_image, 'detection')}"
        f" per image, with a maximum score of {result.detections.score.max():.2f}. "
        "Try a later checkpoint"
    )


def _diagnose_strict_iou(result: Scores) -> str | None:
    if result.protocol.iou_thresh <= _STANDARD_IOU:
        return None
    protocol = replace(result.protocol, iou_thresh=_STANDARD_IOU)
    nearest = find_nearest_truths(result.truth, _select_confident_detections(result), protocol)
    if (match_ratio := nearest.is_match[:, 0].mean()) < 1 / 4:
        return None
    return (
        f"the boxes are not accurate enough for IoU {result.protocol.iou_thresh:g}: "
        f"{match_ratio:.0%} of the most confident detections match an object at IoU {_STANDARD_IOU}"
    )


def _diagnose_small_objects(result: Scores) -> str | None:
    """Report if resizing to the network's input reduces the median object to a few pixels."""
    truth, run = result.truth, result.run
    if not run.get("width") or run.get("tile") or truth.image_sizes is None:
        return None
    scale = np.array([run["width"], run["height"]]) / truth.image_sizes[truth.image]
    if run["letter_box"]:
        scale[:] = scale.min(axis=1, keepdims=True)
    box_sizes = np.abs(truth.to_format("xywh", truth.image_sizes).boxes[:, 2:])
    original_object_size, resized_object_size = (
        np.median(np.sqrt(sizes.prod(axis=1))) for sizes in (box_sizes, box_sizes * scale)
    )
    if resized_object_size >= min(_SMALL_OBJECT_SIZE, _MAX_DOWNSCALE_FACTOR * original_object_size):
        return None
    return (
        f"the objects are very small after resizing: the median side is {original_object_size:.0f} "
        f"pixels in the image, and {resized_object_size:.1f} at the input size of "
        f"{run['width']}x{run['height']}. Try --tile, or a larger --size"
    )


def _diagnose_unmatched_detections(result: Scores) -> str:
    image_count, max_score = _count_images_with_detections(result), result.detections.score.max()
    if max_score < _MIN_CONFIDENT_SCORE:
        return f"the model may be untrained on these objects: its maximum score is {max_score:.3f}"
    if 2 * image_count <= result.images:
        return f"only {image_count:,} of the {result.images:,} images have any detection"
    return (
        f"the detections are confident (up to {max_score:.2f}) but do not match the ground truth. "
        "Check that the labels belong to these images and that their box format is correct, or "
        "train for longer"
    )
