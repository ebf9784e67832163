"""Time matching and error analysis on the same boxes at 1,000 and at 10,000 objects per image.

python benchmarks/dense_boxes.py
"""

import math
import time
from collections.abc import Callable

import numpy as np

import darkmap
from darkmap import Detections, Truth

OBJECT_COUNT = 100_000
DETECTIONS_PER_OBJECT = 3
REPEAT_COUNT = 3

TASKS: dict[str, Callable[[Truth, Detections], object]] = {
    "matching, voc12": lambda truth, detections: darkmap.score(truth, detections, "voc12"),
    "matching, coco": lambda truth, detections: darkmap.score(
        truth, detections, "coco", max_detections=OBJECT_COUNT
    ),
    "error analysis": lambda truth, detections: darkmap.score(truth, detections).mistakes,
    "confusion": lambda truth, detections: darkmap.score(truth, detections).confusion,
}


def make_dense_boxes(objects_per_image: int) -> tuple[Truth, Detections]:
    """Scatter objects of 10 to 40 pixels at a constant density, with jittered detections."""
    random = np.random.default_rng(0)
    left_top = random.random((OBJECT_COUNT, 2)) * 50 * math.sqrt(objects_per_image)
    boxes = np.hstack([left_top, left_top + random.uniform(10, 40, (OBJECT_COUNT, 2))])
    image = np.arange(OBJECT_COUNT) // objects_per_image
    truth = Truth(image, random.integers(0, 2, OBJECT_COUNT), boxes)
    repeated_truth = truth[np.arange(OBJECT_COUNT).repeat(DETECTIONS_PER_OBJECT)]
    jittered = repeated_truth.boxes + random.uniform(-4, 4, repeated_truth.boxes.shape)
    return truth, Detections(
        repeated_truth.image, repeated_truth.class_id, jittered, random.random(len(repeated_truth))
    )


def measure_cpu_seconds(task: Callable[..., object], box_pair: tuple[Truth, Detections]) -> float:
    durations = []
    for _ in range(REPEAT_COUNT):
        start_time = time.process_time()
        task(*box_pair)
        durations.append(time.process_time() - start_time)
    return min(durations)


def main() -> None:
    box_pairs = make_dense_boxes(1_000), make_dense_boxes(10_000)
    print(f"{'CPU seconds':18}{'1,000':>8}{'10,000':>8}{'ratio':>8}")
    for name, task in TASKS.items():
        sparse, dense = (measure_cpu_seconds(task, box_pair) for box_pair in box_pairs)
        print(f"{name:18}{sparse:8.2f}{dense:8.2f}{dense / sparse:8.2f}", flush=True)


if __name__ == "__main__":
    main()
