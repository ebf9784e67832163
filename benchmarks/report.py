"""Time `darkmap score --report` on 12-megapixel photos, and the error analysis on dense scenes.

python benchmarks/report.py CORPUS [--baseline CHECKOUT] [--images N] [--repeats N]

CHECKOUT is another version of darkmap with its extensions built in place. It runs side by side.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import darkmap
from darkmap.analysis.sweep import sweep_thresholds
from darkmap.scoring import get_protocol

CHECKOUT = Path(__file__).resolve().parent.parent
PHOTO_SIZE = (4000, 3000)
DISTINCT_PHOTO_COUNT = 10
# The range of the boxes' sides in pixels. Close-ups of small objects need the full resolution.
BOX_SIZE_RANGES = {
    "large objects": (300, 1500),
    "mixed objects": (60, 1500),
    "tiny objects": (15, 60),
}
OBJECTS_PER_PHOTO = 8
DENSE_OBJECT_COUNT = 40_000


def write_photos(corpus: Path, directory: Path, count: int) -> None:
    """Write `count` JPEG files: enlarged photos with sensor noise, of about 3 MB each."""
    noise = np.random.default_rng(0).integers(-4, 5, (*PHOTO_SIZE[::-1], 1), np.int16)
    sources = sorted((corpus / "coco206/img").glob("*.jpg"))[:DISTINCT_PHOTO_COUNT]
    for index in range(count):
        path = directory / f"{index}.jpg"
        if index < len(sources):
            pixels = np.asarray(Image.open(sources[index]).convert("RGB").resize(PHOTO_SIZE))
            Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8)).save(path, quality=92)
        else:
            path.hardlink_to(directory / f"{index % len(sources)}.jpg")


def write_boxes(directory: Path, image_count: int, box_size_range: tuple[int, int]) -> None:
    """Write truth.json with random boxes, and detections.json, which has three in four of them."""
    rng = np.random.default_rng(0)
    count = image_count * OBJECTS_PER_PHOTO
    box_sizes = np.exp(rng.uniform(*np.log(box_size_range), (count, 1))).repeat(2, axis=1)
    boxes = (
        np.hstack([rng.random((count, 2)) * (PHOTO_SIZE - box_sizes), box_sizes]).round().tolist()
    )
    objects = [
        {"id": row + 1, "image_id": row // OBJECTS_PER_PHOTO + 1, "category_id": 1, "bbox": box}
        for row, box in enumerate(boxes)
    ]
    width, height = PHOTO_SIZE
    images = [
        {"id": index + 1, "file_name": f"{index}.jpg", "width": width, "height": height}
        for index in range(image_count)
    ]
    truth = {"images": images, "annotations": objects, "categories": [{"id": 1, "name": "object"}]}
    detections = [row | {"score": rng.random()} for row in objects if rng.random() < 0.75]
    (directory / "truth.json").write_text(json.dumps(truth))
    (directory / "detections.json").write_text(json.dumps(detections))


def time_report(checkout: Path, directory: Path) -> tuple[float, float]:
    """Return the elapsed and CPU seconds of one process that writes the report."""

    def get_cpu_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    with tempfile.TemporaryDirectory() as report_directory:
        command = [sys.executable, "-m", "darkmap", "score", "truth.json", "detections.json"]
        start_time, start_cpu_seconds = time.perf_counter(), get_cpu_seconds()
        subprocess.run(
            [*command, "--images", ".", "--report", report_directory],
            cwd=directory,
            env=os.environ | {"PYTHONPATH": str(checkout)},
            capture_output=True,
            check=True,
        )
        seconds = time.perf_counter() - start_time, get_cpu_seconds() - start_cpu_seconds
        if not any(Path(report_directory).rglob("*.jpg")):
            sys.exit(f"the report of {checkout} has no gallery")
    return seconds


def time_error_analysis(objects_per_image: int) -> float:
    """Return the CPU seconds of the error analysis, the confusion matrix and the slider's data."""
    rng = np.random.default_rng(0)
    image, cell = np.divmod(np.arange(DENSE_OBJECT_COUNT), objects_per_image)
    boxes = np.column_stack([cell % 100 * 10, cell // 100 * 10, np.full((len(cell), 2), 8)])
    truth = darkmap.Truth(image, cell % 3, boxes, box_format="xywh")
    count = 3 * DENSE_OBJECT_COUNT
    detections = darkmap.Detections(
        np.tile(image, 3),
        rng.integers(0, 3, count),
        np.tile(boxes, (3, 1)) + rng.uniform(-2, 2, (count, 4)),
        rng.random(count),
        box_format="xywh",
    )
    result = darkmap.Result.from_boxes(truth, detections, get_protocol("voc12"))
    start_time = time.process_time()
    sweep_thresholds(result, result.mistakes)
    result.confusion.matrix.sum()
    return time.process_time() - start_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--baseline", type=Path)
    parser.add_argument("--images", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    repeats = range(arguments.repeats)

    sparse, dense = (min(time_error_analysis(n) for _ in repeats) for n in (1000, 10_000))
    print(
        f"error analysis: {sparse:.2f} s at 1,000 objects per image, {dense:.2f} s at 10,000 "
        f"({dense / sparse:.2f} times)"
    )
    checkouts = [CHECKOUT, *([arguments.baseline.resolve()] if arguments.baseline else [])]
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        write_photos(arguments.corpus, directory, arguments.images)
        for name, box_size_range in BOX_SIZE_RANGES.items():
            write_boxes(directory, arguments.images, box_size_range)
            timings = [min(time_report(path, directory) for _ in repeats) for path in checkouts]
            line = "; baseline ".join("{:.1f} s ({:.1f} s of CPU)".format(*t) for t in timings)
            speedup = f"; {timings[1][0] / timings[0][0]:.2f} times as fast" if timings[1:] else ""
            print(f"report, {name}: {line}{speedup}")


if __name__ == "__main__":
    main()
