"""Time Accumulator beside torchmetrics' MeanAveragePrecision, updates included.

pip install torch torchvision torchmetrics faster-coco-eval
python benchmarks/accumulator.py [--images 5000] [--batch-size 16] [--repeats 3]
"""

import argparse
import sys
import time
from collections.abc import Callable
from itertools import batched
from typing import Any

import numpy as np
import torch
from torchmetrics.detection import MeanAveragePrecision

import darkmap

CLASS_COUNT = 80
DETECTIONS_PER_IMAGE = 100
MAX_OBJECTS_PER_IMAGE = 14
MAX_DIFFERENCE = 1e-6  # torchmetrics returns float32

# torchmetrics' names for pycocotools' twelve metrics, in their order.
METRIC_NAMES = [
    *("map", "map_50", "map_75", "map_small", "map_medium", "map_large"),
    *("mar_1", "mar_10", "mar_100", "mar_small", "mar_medium", "mar_large"),
]

type Sample = dict[str, torch.Tensor]
type Batch = tuple[list[Sample], list[Sample]]  # targets and outputs


def make_boxes(count: int) -> torch.Tensor:
    left_top = torch.rand(count, 2) * 400
    return torch.hstack([left_top, left_top + 10 + torch.rand(count, 2) ** 2 * 220])


def make_image() -> tuple[Sample, Sample]:
    """Return a target, and an output with three detections near each object and random others."""
    object_count = int(torch.randint(1, MAX_OBJECTS_PER_IMAGE + 1, ()))
    boxes, labels = make_boxes(object_count), torch.randint(CLASS_COUNT, (object_count,))
    nearby_count, random_count = 3 * object_count, DETECTIONS_PER_IMAGE - 3 * object_count
    nearby_boxes = boxes.repeat(3, 1) + (torch.rand(nearby_count, 4) - 0.5) * 9
    output = {
        "boxes": torch.vstack([nearby_boxes, make_boxes(random_count)]),
        "labels": torch.cat([labels.repeat(3), torch.randint(CLASS_COUNT, (random_count,))]),
        "scores": torch.cat([torch.rand(nearby_count), torch.rand(random_count) / 2]),
    }
    return {"boxes": boxes, "labels": labels}, output


def run_darkmap(batches: list[Batch]) -> list[Any]:
    metric = darkmap.Accumulator("coco")
    for targets, outputs in batches:
        metric.update(targets, outputs)
    return list((metric.compute().coco or {}).values())


def run_torchmetrics(batches: list[Batch]) -> list[Any]:
    # Its default thresholds are rounded to float32, which moves AP away from pycocotools'.
    metric = MeanAveragePrecision(
        iou_thresholds=np.linspace(0.5, 0.95, 10).tolist(),
        rec_thresholds=np.linspace(0, 1, 101).tolist(),
        backend="faster_coco_eval",
    )
    for targets, outputs in batches:
        metric.update(outputs, targets)
    metrics = metric.compute()
    return [float(metrics[name]) for name in METRIC_NAMES]


def time_function(
    function: Callable[[list[Batch]], list[Any]], batches: list[Batch], repeat_count: int
) -> tuple[float, list[Any]]:
    """Return the best time of `repeat_count` calls, and the metrics."""
    function(batches[:1])  # excludes lazy imports from the time
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        metrics = function(batches)
        durations.append(time.perf_counter() - start_time)
    return min(durations), metrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--images", type=int, default=5000)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    torch.manual_seed(0)
    images = [make_image() for _ in range(options.images)]
    batches = [
        ([target for target, _ in batch], [output for _, output in batch])
        for batch in batched(images, options.batch_size, strict=False)
    ]
    seconds, metrics = time_function(run_darkmap, batches, options.repeats)
    peer_seconds, peer_metrics = time_function(run_torchmetrics, batches, options.repeats)
    difference = max(abs(a - b) for a, b in zip(metrics, peer_metrics, strict=True))
    print(f"darkmap {seconds:.2f} s, torchmetrics {peer_seconds:.2f} s")
    print(f"{peer_seconds / seconds:.1f} times as fast; the metrics differ by {difference:.1e}")
    sys.exit(difference > MAX_DIFFERENCE)


if __name__ == "__main__":
    main()
