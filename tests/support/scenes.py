"""Seeded ground truth and detections, and pycocotools as a reference."""

import contextlib
import io
import json

import numpy as np

from darkmap import Detections, Truth

NAMES = ["cat", "dog", "traffic light"]


def make_scene(seed=0, images=6):
    """Return boxes in 0-based pixels with distinct scores. The last image has no objects."""
    random = np.random.default_rng(seed)
    count = 5 * images
    corner = random.integers(0, 200, (count, 2))
    boxes = np.hstack([corner, corner + random.integers(20, 120, (count, 2))]).astype(float)
    truth = Truth(
        np.arange(count) % (images - 1),
        np.arange(count) % len(NAMES),
        boxes,
        class_names=NAMES,
        image_names=[f"{number + 1:03}.jpg" for number in range(images)],
        image_sizes=np.array([[400 + 10 * number, 350] for number in range(images)], float),
    )
    rows = random.integers(0, count, 3 * count)
    image = np.where(random.random(len(rows)) < 0.1, images - 1, truth.image[rows])
    jittered = boxes[rows] + random.uniform(-9, 9, (len(rows), 4))
    return truth, Detections(image, truth.class_id[rows], jittered, random.random(len(rows)))


def get_class_aps(result):
    return {row.name: row.ap for row in result.classes}


def run_pycocotools(truth_path, results_path):
    """Return the twelve metrics of pycocotools, and the lines that it prints for them."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    with contextlib.redirect_stdout(io.StringIO()) as printed:
        truth = COCO()
        truth.dataset = json.loads(truth_path.read_bytes())
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(json.loads(results_path.read_bytes())), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats.tolist(), printed.getvalue().splitlines()[-12:]


def get_coco_stats(result):
    return [-1 if metric is None else metric for metric in result.coco.values()]
