"""Measure `darkmap score`: its time against other COCO evaluators, its memory, and its scaling.

    pip install hotcoco ultrafast-pycocotools
    python benchmarks/scoring.py [--only coco|text|arrays] [--scale 0.01] [--runs 3] [--data DIR]

Each measurement is a separate process. The evaluators alternate, and the best time counts.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np

IMAGE_COUNT, CLASS_COUNT, OBJECT_COUNT, DETECTION_COUNT = 5_000, 80, 37_000, 500_000
TEXT_DETECTION_COUNT = 1_250_000
ARRAY_DETECTION_COUNTS, ARRAY_CLASS_COUNT = (4_300_000, 43_000_000), 257
IMAGE_SIZE = 640, 480

# Each results file, and its description.
RESULTS_FILES = {
    "rounded.json": "rounded to 2 decimals",
    "reordered.json": "17 digits, keys reversed",
    "named.json": "with file and class names",
}
TEXT_DIRECTORIES = ("yolo", "plain", "voc")
PEER_MODULES = ("ultrafast_pycocotools", "hotcoco")
PEER_PROGRAM = """
import sys
from {module} import COCO, COCOeval
truth = COCO(sys.argv[1])
evaluation = COCOeval(truth, truth.loadRes(sys.argv[2]), "bbox")
evaluation.evaluate()
evaluation.accumulate()
evaluation.summarize()
print([*map(float, evaluation.stats)], flush=True)
"""


def generate_boxes(random, count):
    """Return `count` xywh boxes whose sizes cover COCO's three ranges."""
    sizes = np.exp(random.uniform(np.log(8), np.log(300), (count, 1)))
    sizes = sizes * random.uniform(0.6, 1.4, (count, 2))
    return np.hstack([random.random((count, 2)) * (IMAGE_SIZE - sizes), sizes])


def generate_truth(random, scale):
    """Return a COCO document with polygons. As in COCO, a few classes have most objects."""
    image_count, object_count = (max(int(n * scale), 2) for n in (IMAGE_COUNT, OBJECT_COUNT))
    image_ids = np.sort(random.choice(600_000, image_count, replace=False))
    frequencies = 1 / np.arange(1, CLASS_COUNT + 1)
    categories = random.choice(CLASS_COUNT, object_count, p=frequencies / frequencies.sum()) + 1
    images = random.choice(image_ids, object_count)
    boxes = generate_boxes(random, object_count).round(2)
    polygons = boxes[:, None, :2] + random.random((object_count, 24, 2)) * boxes[:, None, 2:]
    width, height = IMAGE_SIZE
    return {
        "info": {},
        "images": [
            {"file_name": f"{image_id:012}.jpg", "height": height, "width": width, "id": image_id}
            for image_id in image_ids.tolist()
        ],
        "annotations": [
            {
                "segmentation": [polygons[row].round(2).ravel().tolist()],
                "area": 0.6 * boxes[row, 2] * boxes[row, 3],
                "iscrowd": int(row % 100 == 99),
                "image_id": int(images[row]),
                "bbox": boxes[row].tolist(),
                "category_id": int(categories[row]),
                "id": row + 1,
            }
            for row in range(object_count)
        ],
        "categories": [{"id": n, "name": f"class{n}"} for n in range(1, CLASS_COUNT + 1)],
    }


def generate_detections(random, truth, count):
    """Return the columns of `count` detections, of which a quarter are near an object."""
    images, categories, boxes = (
        np.array([annotation[key] for annotation in truth["annotations"]])
        for key in ("image_id", "category_id", "bbox")
    )
    rows, is_near = random.integers(0, len(boxes), count), random.random(count) < 0.25
    near_boxes = boxes[rows] + random.normal(0, 0.08, (count, 4)) * np.tile(boxes[rows, 2:], 2)
    any_images = random.choice([image["id"] for image in truth["images"]], count)
    columns = {
        "image_id": np.where(is_near, images[rows], any_images),
        "category_id": categories[rows],
        "bbox": np.where(is_near[:, None], np.abs(near_boxes), generate_boxes(random, count)),
        "score": random.random(count) ** np.where(is_near, 1, 6),
    }
    order = np.argsort(columns["image_id"], kind="stable")
    return {key: column[order] for key, column in columns.items()}


def write_results(path, columns):
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    path.write_text(json.dumps([dict(zip(columns, row, strict=True)) for row in rows]))


def write_coco_files(directory, scale):
    """Write instances.json and each of `RESULTS_FILES` to `directory`."""
    random = np.random.default_rng(0)
    truth = generate_truth(random, scale)
    (directory / "instances.json").write_text(json.dumps(truth))
    columns = generate_detections(random, truth, max(int(DETECTION_COUNT * scale), 2))
    rounded = columns | {"bbox": columns["bbox"].round(2), "score": columns["score"].round(5)}
    single_precision = {key: columns[key].astype(np.float32) for key in ("bbox", "score")}
    names = {
        "file_name": np.strings.mod("%012d.jpg", columns["image_id"]),
        "category_name": np.strings.mod("class%d", columns["category_id"]),
    }
    write_results(directory / "rounded.json", rounded)
    write_results(
        directory / "reordered.json", dict(reversed((columns | single_precision).items()))
    )
    write_results(directory / "named.json", rounded | names)


def write_text_files(directory, scale):
    """Write instances.json and the same detections in each of `TEXT_DIRECTORIES`."""
    random = np.random.default_rng(0)
    truth = generate_truth(random, scale)
    (directory / "instances.json").write_text(json.dumps(truth))
    columns = generate_detections(random, truth, max(int(TEXT_DETECTION_COUNT * scale), 2))
    images, categories, boxes, scores = columns.values()
    corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
    normalized = np.hstack([boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2:]]) / (IMAGE_SIZE * 2)
    # The column that selects a row's file, the file name, the row format and the row's values.
    layouts = {
        "yolo": (images, "%012d.txt", "%d" + " %g" * 5, [categories - 1, normalized, scores]),
        "plain": (images, "%012d.txt", "class%d %.5f" + " %.2f" * 4, [categories, scores, corners]),
        "voc": (
            categories,
            "comp4_det_test_class%d.txt",
            "%012d %.3f" + " %.1f" * 4,
            [images, scores, corners + 1],
        ),
    }
    for name, (keys, name_format, row_format, values) in layouts.items():
        (directory / name).mkdir()
        order = np.argsort(keys, kind="stable")
        unique_keys, starts = np.unique(keys[order], return_index=True)
        tables = np.split(np.column_stack(values)[order], starts[1:])
        for key, table in zip(unique_keys, tables, strict=True):
            np.savetxt(directory / name / (name_format % key), table, row_format)


def prepare_files(write_files, directory, scale):
    """Call `write_files` unless `directory` exists, in a process that takes its memory with it."""
    if not directory.exists():
        directory.mkdir(parents=True)
        with ProcessPoolExecutor(1) as executor:
            executor.submit(write_files, directory, scale).result()
    return directory


def run_python(*arguments):
    """Return the wall-clock seconds of a Python process, and the last line of its output."""
    start = time.perf_counter()
    process = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if process.returncode:
        sys.exit(process.stderr)
    return seconds, process.stdout.splitlines()[-1]


def get_peak_memory():
    """Return the peak resident size of this process in bytes."""
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def compare_evaluators(directory, run_count):
    """Print the time of `darkmap score --json` and of each installed peer on each results file."""
    installed_modules = [module for module in PEER_MODULES if find_spec(module)]
    truth_path, output_path = directory / "instances.json", directory / "metrics.json"
    print(f"\nCOCO results, whole process, best of {run_count}")
    for file_name, description in RESULTS_FILES.items():
        paths = truth_path, directory / file_name
        commands = {"darkmap": ["-m", "darkmap", "score", *paths, "--json", output_path]}
        commands |= {
            module_name: ["-c", PEER_PROGRAM.format(module=module_name), *paths]
            for module_name in installed_modules
        }
        runs = [
            {name: run_python(*command) for name, command in commands.items()}
            for _ in range(run_count)
        ]
        seconds = {name: min(run[name][0] for run in runs) for name in commands}
        metrics = json.loads(output_path.read_text())["coco"].values()
        metrics = [-1 if metric is None else metric for metric in metrics]
        print(f"{description} ({paths[1].stat().st_size / 1e6:.0f} MB)")
        print(f"  {'darkmap':24}{seconds['darkmap']:7.3f} s")
        for module_name in installed_modules:
            difference = np.abs(
                np.subtract(json.loads(runs[0][module_name][1])[:12], metrics)
            ).max()
            print(
                f"  {module_name:24}{seconds[module_name]:7.3f} "
                f"s{seconds[module_name] / seconds['darkmap']:7.2f} times "
                f"darkmap's; the metrics differ by {difference:.1e}"
            )


def score_text(truth_path, directory):
    """Run `darkmap score` in this process, and print its peak memory."""
    from darkmap.cli import main

    if status := main(["score", truth_path, directory]):
        sys.exit(status)
    print(get_peak_memory())


def measure_text_memory(directory):
    print("\nText detections, whole process")
    for name in TEXT_DIRECTORIES:
        size = sum(path.stat().st_size for path in (directory / name).iterdir())
        arguments = "--score-text", directory / "instances.json", directory / name
        seconds, peak_bytes = run_python(__file__, *arguments)
        print(
            f"  {name:6}{size / 1e6:5.0f} MB{seconds:7.2f} s   peak memory "
            f"{int(peak_bytes) / 1e6:.0f} MB, {int(peak_bytes) / size:.1f} times the files"
        )


def score_arrays(detection_count):
    """Score 1,000 detections and 10 objects per image, and print the time, memory and mAP."""
    from darkmap import score

    random, image_count = np.random.default_rng(0), max(detection_count // 1000, 1)
    object_count, detection_count = 10 * image_count, 1000 * image_count
    truth = {
        "image": np.arange(image_count).repeat(10),
        "class_id": random.integers(0, ARRAY_CLASS_COUNT, object_count),
        "boxes": generate_boxes(random, object_count),
    }
    detections = {
        "image": np.arange(image_count, dtype=np.int32).repeat(1000),
        "class_id": random.integers(0, ARRAY_CLASS_COUNT, detection_count, np.int32),
        "boxes": random.random((detection_count, 4), np.float32),
        "score": random.random(detection_count, np.float32),
    }
    detections["boxes"] *= 320
    detections["boxes"][::100] = truth["boxes"] * random.uniform(0.95, 1.05, (object_count, 4))
    detections["class_id"][::100] = truth["class_id"]
    start = time.perf_counter()
    result = score(truth, detections, "darknet", boxes="xywh")
    print(json.dumps([time.perf_counter() - start, get_peak_memory(), result.map]))


def measure_array_scaling(scale, run_count):
    print(f"\nArrays of {ARRAY_CLASS_COUNT} classes; the peak memory includes the arrays")
    best_seconds = []
    for count in (int(count * scale) for count in ARRAY_DETECTION_COUNTS):
        lines = [run_python(__file__, "--score-arrays", str(count))[1] for _ in range(run_count)]
        seconds, peak_bytes, map_value = min(map(json.loads, lines))
        best_seconds.append(seconds)
        print(f"{count:>12,}{seconds:9.3f} s{peak_bytes / 1e9:7.2f} GB   mAP {map_value:.6f}")
    print(f"ten times the detections took {best_seconds[1] / best_seconds[0]:.1f} times as long")


def run_benchmarks(arguments, directory):
    scale = arguments.scale
    if arguments.only in (None, "coco"):
        files = prepare_files(write_coco_files, directory / f"coco-{scale:g}", scale)
        compare_evaluators(files, arguments.runs)
    if arguments.only in (None, "text"):
        measure_text_memory(prepare_files(write_text_files, directory / f"text-{scale:g}", scale))
    if arguments.only in (None, "arrays"):
        measure_array_scaling(scale, arguments.runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=["coco", "text", "arrays"])
    parser.add_argument("--scale", type=float, default=1, help="a multiple of the default sizes")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--data", type=Path, help="keep the generated files here, and reuse them")
    parser.add_argument("--score-arrays", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--score-text", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.score_arrays:
        score_arrays(arguments.score_arrays)
    elif arguments.score_text:
        score_text(*arguments.score_text)
    else:
        with tempfile.TemporaryDirectory() as temporary_directory:
            run_benchmarks(arguments, arguments.data or Path(temporary_directory))


if __name__ == "__main__":
    main()
