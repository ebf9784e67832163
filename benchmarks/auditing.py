"""Measure `darkmap audit`: its ranking of label errors, its search for leaks, and its speed.

python benchmarks/auditing.py CORPUS labels|leaks|density
python benchmarks/auditing.py CORPUS speed [DIRECTORY] [--images N] [--cleanvision PYTHON]
"""

import argparse
import logging
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from speed import run_process

import darkmap
from darkmap.auditing.geometry import compute_ious, convert_to_corners
from darkmap.auditing.label_errors import SAME_OBJECT_IOU, find_label_errors
from darkmap.auditing.options import DEFAULT_MIN_CERTAINTY

SEED_COUNT = 20
# The coefficients in label_errors.py were fitted on the last four and the example, on other seeds.
DATASET_BY_MODEL = {
    "nano-voc": "voc100",
    "fastest-xl-coco": "coco206",
    "fastest-coco": "coco206",
    "squeeze-voc": "voc100",
    "region-voc": "voc100",
    "gray-voc": "voc100",
}
# A planted box's shift in x and y, as fractions of its size, and its scale.
BOX_DISTORTIONS = {
    "shift 0.5, 0": (0.5, 0, 1),
    "shift 0.25, 0.25": (0.25, 0.25, 1),
    "shift 0.6, 0.6": (0.6, 0.6, 1),
    "scale 1.6": (0, 0, 1.6),
}


def scale_image(image: np.ndarray, scale: float, interpolation: int) -> np.ndarray:
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=interpolation)


def crop_image(image: np.ndarray, fraction: float) -> np.ndarray:
    """Keep `fraction` of each side, off center."""
    height, width = (np.array(image.shape[:2]) * fraction).astype(int)
    top, left = (image.shape[0] - height) // 3, (image.shape[1] - width) * 2 // 3
    return image[top : top + height, left : left + width]


def letterbox_image(image: np.ndarray) -> np.ndarray:
    """Fit `image` in a gray square of 416 pixels, with a margin."""
    image = scale_image(image, 400 / max(image.shape), cv2.INTER_AREA)
    top, left = (416 - np.array(image.shape[:2])) // 2
    square = np.full((416, 416, 3), 114, np.uint8)
    square[top : top + image.shape[0], left : left + image.shape[1]] = image
    return square


# Each method's transform and JPEG quality.
COPY_METHODS = {
    "quality 10": (lambda image: image, 10),
    "quality 95": (lambda image: image, 95),
    "half size": (lambda image: scale_image(image, 0.5, cv2.INTER_AREA), 60),
    "quarter, aliased": (lambda image: scale_image(image, 0.25, cv2.INTER_LINEAR), 30),
    "0.4, nearest": (lambda image: scale_image(image, 0.4, cv2.INTER_NEAREST), 75),
    "enlarged": (lambda image: scale_image(image, 1.7, cv2.INTER_CUBIC), 90),
    "416 x 416": (lambda image: cv2.resize(image, (416, 416)), 20),
    "64 x 64": (lambda image: cv2.resize(image, (64, 64)), 50),
    "letterboxed": (letterbox_image, 75),
    "cropped to 0.9": (lambda image: crop_image(image, 0.9), 75),
    "cropped to 0.75": (lambda image: crop_image(image, 0.75), 75),
    "cropped to 0.6": (lambda image: crop_image(image, 0.6), 75),
}

AUDIT_SCRIPT = "import darkmap.cli; darkmap.cli.main(['audit', 'obj.data'])"
DECODING_SCRIPT = """
import concurrent.futures, os, cv2
cv2.setNumThreads(1)
paths, thread_count = open("all.txt").read().split(), len(os.sched_getaffinity(0))
def decode_images(start):
    for path in paths[start::thread_count]:
        cv2.imread(path, cv2.IMREAD_REDUCED_GRAYSCALE_4)
list(concurrent.futures.ThreadPoolExecutor(thread_count).map(decode_images, range(thread_count)))
"""
CLEANVISION_SCRIPT = """
import os, cleanvision
lab = cleanvision.Imagelab(filepaths=open("all.txt").read().split())
lab.find_issues({"near_duplicates": {}}, n_jobs=len(os.sched_getaffinity(0)), verbose=False)
"""


class Trial(NamedTuple):
    average_precision: float  # of the images, ranked by their first finding at any certainty
    precision: float  # the fraction of the default list that concerns a planted error
    recall: float  # the fraction of the planted errors that the default list has


def plant_errors(
    truth: darkmap.Truth, seed: int, distortion: tuple[float, ...]
) -> tuple[darkmap.Truth, np.ndarray, np.ndarray]:
    """Drop, relabel or distort one label in a fifth of the images.

    Return the new truth, the changed rows of `truth`, and the rows of `truth` that remain.
    """
    generator, class_count = np.random.default_rng(seed), len(truth.class_names)
    images = generator.choice(np.unique(truth.image), len(truth.image_paths) // 5, replace=False)
    rows = np.array([generator.choice(np.flatnonzero(truth.image == image)) for image in images])
    dropped, relabeled, distorted = rows[::3], rows[1::3], rows[2::3]
    class_id, boxes = truth.class_id.copy(), truth.boxes.copy()
    offsets = generator.integers(1, class_count, len(relabeled))
    class_id[relabeled] = (class_id[relabeled] + offsets) % class_count
    signs = generator.choice([-1, 1], (len(distorted), 2))
    boxes[distorted, :2] += signs * distortion[:2] * boxes[distorted, 2:]
    boxes[distorted, 2:] *= float(distortion[2]) ** signs[:, :1]
    retained_rows = np.setdiff1d(np.arange(len(truth)), dropped)
    return replace(truth, class_id=class_id, boxes=boxes)[retained_rows], rows, retained_rows


def run_trial(result: darkmap.Result, seed: int, distortion: tuple[float, ...]) -> Trial:
    """Plant errors in the ground truth of `result`, and measure the findings."""
    truth, planted_rows, retained_rows = plant_errors(result.truth, seed, distortion)
    errors = find_label_errors(truth, result.detections)
    detections = convert_to_corners(result.detections[errors.detection_row])
    planted_truth = convert_to_corners(result.truth[planted_rows])
    is_planted_image = np.isin([*dict.fromkeys(detections.image.tolist())], planted_truth.image)
    precisions = is_planted_image.cumsum() / np.arange(1, len(is_planted_image) + 1)

    # A finding concerns a planted error if it names that label, or detects that object.
    listed_count, recalled_rows = int((errors.certainty >= DEFAULT_MIN_CERTAINTY).sum()), set()
    for index, label_row in enumerate(errors.label_row[:listed_count]):
        is_match = compute_ious(planted_truth.boxes, detections.boxes[index]) >= SAME_OBJECT_IOU
        is_match &= planted_truth.image == detections.image[index]
        if label_row >= 0:
            is_match |= planted_rows == retained_rows[label_row]
        recalled_rows.update(planted_rows[is_match])
    return Trial(
        precisions[is_planted_image].sum() / len(planted_truth),
        len(recalled_rows) / max(listed_count, 1),
        len(recalled_rows) / len(planted_truth),
    )


def measure_labels(corpus: Path) -> None:
    print("Ranking AP, then the precision and recall of the default list")
    print(f"{'':16}", *(f"{name:>19}" for name in BOX_DISTORTIONS))
    for model, dataset in DATASET_BY_MODEL.items():
        files = (corpus / "models" / f"{model}.{suffix}" for suffix in ("cfg", "weights"))
        result = darkmap.evaluate(corpus / dataset / "obj.data", *files)
        means = [
            np.mean([run_trial(result, 5000 + seed, distortion) for seed in range(SEED_COUNT)], 0)
            for distortion in BOX_DISTORTIONS.values()
        ]
        print(f"{model:16}", *("{:9.4f} {:.2f} {:.2f}".format(*row) for row in means))


def write_project(directory: Path, validation: list[Path], training: list[Path]) -> Path:
    for name, paths in (("valid", validation), ("train", training), ("all", validation + training)):
        (directory / f"{name}.txt").write_text("".join(f"{path}\n" for path in paths))
    (directory / "obj.names").write_text("".join(f"class {index}\n" for index in range(80)))
    (directory / "obj.data").write_text("valid=valid.txt\ntrain=train.txt\nnames=obj.names\n")
    return directory / "obj.data"


def measure_leaks(photos: list[Path], directory: Path) -> None:
    copy_paths = [directory / f"{index}.jpg" for index in range(len(photos))]
    originals = {
        copy.as_posix(): photo.as_posix() for copy, photo in zip(copy_paths, photos, strict=True)
    }
    for name, (transform, quality) in COPY_METHODS.items():
        for copy, photo in originals.items():
            cv2.imwrite(copy, transform(cv2.imread(photo)), [cv2.IMWRITE_JPEG_QUALITY, quality])
        findings = darkmap.audit(write_project(directory, copy_paths, photos)).findings
        counts = Counter(
            finding.kind if originals.get(finding.image) == finding.other_image else "false"
            for finding in findings
            if finding.other_image
        )
        print(
            f"{name:17} {counts['leak']} leaks and {counts['similar_image']} warnings "
            f"of {len(photos)}; false pairs: {counts['false']}"
        )


def measure_density(directory: Path) -> None:
    """Audit 100,000 labels and as many detections, at 1,000 and 10,000 in each image."""
    generator, seconds = np.random.default_rng(0), []
    for box_count in (1000, 10_000):
        image = np.arange(100_000) // box_count
        sizes = generator.uniform(0.3, 0.6, (len(image), 2)) / box_count**0.5
        boxes = np.hstack([generator.uniform(0.05, 0.95, (len(image), 2)), sizes])
        paths = [directory / f"{box_count}-{index:03}.png" for index in range(image[-1] + 1)]
        for index, path in enumerate(paths):
            cv2.imwrite(path, np.full((8, 8), index, np.uint8))
            np.savetxt(path.with_suffix(".txt"), boxes[image == index], "0 %.6f %.6f %.6f %.6f")
        boxes[:, :2] += generator.normal(0, 0.05, sizes.shape) * sizes
        scores = generator.random(len(image))
        detections = darkmap.Detections(image, 0 * image, boxes, scores, box_format="yolo")
        data = write_project(directory, paths, [])
        start_time = time.process_time()
        darkmap.audit(data, detections)
        seconds.append(time.process_time() - start_time)
        print(f"{box_count:6,} boxes in each image: {seconds[-1]:.2f} s of CPU")
    print(f"ratio: {seconds[1] / seconds[0]:.2f}")


def write_collages(photos: list[Path], directory: Path, count: int, width: int) -> list[Path]:
    """Write `count` distinct images, each with twelve tiles of photos and seven labels."""
    generator, cell_size = np.random.default_rng(0), width // 4
    sources = [cv2.resize(cv2.imread(photo), (width, width)) for photo in photos]
    paths = [directory / "images" / f"{index}.jpg" for index in range(count)]
    paths[0].parent.mkdir(parents=True, exist_ok=True)
    for path in paths:
        tiles = generator.integers(0, [len(sources), 3 * cell_size, 3 * cell_size], (3, 4, 3))
        labels = np.hstack([generator.integers(0, 80, (7, 1)), generator.uniform(0.2, 0.4, (7, 4))])
        if not path.exists():
            rows = [
                [sources[i][y : y + cell_size, x : x + cell_size] for i, y, x in row]
                for row in tiles
            ]
            cv2.imwrite(
                path, cv2.vconcat([*map(cv2.hconcat, rows)]), [cv2.IMWRITE_JPEG_QUALITY, 75]
            )
            np.savetxt(path.with_suffix(".txt"), labels, "%d %.6f %.6f %.6f %.6f")
    return paths


def measure_speed(photos: list[Path], directory: Path, arguments: argparse.Namespace) -> None:
    # A child's peak memory is never reported below its parent's size.
    with ProcessPoolExecutor(1) as pool:
        future = pool.submit(write_collages, photos, directory, arguments.images, arguments.width)
        paths = future.result()
    write_project(directory, paths[: len(paths) // 10], paths[len(paths) // 10 :])
    commands = {
        "darkmap audit": (sys.executable, AUDIT_SCRIPT),
        "decoding at 1/4": (sys.executable, DECODING_SCRIPT),
    }
    if arguments.cleanvision:
        commands["CleanVision"] = arguments.cleanvision, CLEANVISION_SCRIPT
    audit_seconds = None
    for name, (python, script) in commands.items():
        seconds, megabytes, _ = run_process([python, "-c", script], directory)
        audit_seconds = audit_seconds or seconds
        print(
            f"{name:16} {seconds:6.1f} s {megabytes:6.0f} MB {seconds / audit_seconds:5.2f} x",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("measurement", choices=["labels", "leaks", "density", "speed"])
    parser.add_argument("directory", nargs="?", type=Path, help="keeps the images between runs")
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--width", type=int, default=640)
    parser.add_argument("--cleanvision", metavar="PYTHON", help="a Python that has it installed")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    photos = sorted(arguments.corpus.resolve().glob("*/img/*.jpg"))
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = (arguments.directory or Path(temporary_directory)).resolve()
        match arguments.measurement:
            case "labels":
                measure_labels(arguments.corpus)
            case "leaks":
                measure_leaks(photos, directory)
            case "density":
                measure_density(directory)
            case _:
                measure_speed(photos, directory, arguments)


if __name__ == "__main__":
    main()
