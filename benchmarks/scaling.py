"""Time each command on an input of typical size, and on one that is ten times as large.

python benchmarks/scaling.py CORPUS [WORKLOAD ...] [--python]

Each `prepare_*` function writes a workload's files to the working directory, and returns the
arguments of its darkmap command.
"""

import argparse
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from dataclasses import replace
from functools import partial
from itertools import batched, takewhile
from pathlib import Path

import numpy as np
from speed import CASES, PROJECT_FILES, run_process, write_project

EXAMPLE_DIRECTORY = Path(__file__).resolve().parent.parent / "cfg"
DARKMAP = [sys.executable, "-m", "darkmap"]
HARDWARE_FLAGS = ["--engine", "opencv", "--device", "cpu"]


def prepare_photos(corpus: Path, count: int, *flags: str, command: str = "map") -> list[str]:
    write_project(replace(CASES["fastest-coco"], image_count=count), corpus, Path.cwd())
    return [command, *PROJECT_FILES, *HARDWARE_FLAGS, *flags]


def prepare_large_images(suffix: str, corpus: Path, count: int, *flags: str) -> list[str]:
    arguments = prepare_photos(corpus, 1, *flags)
    script = f"import cv2; cv2.imwrite('0{suffix}', cv2.resize(cv2.imread('0.jpg'), (4000, 3000)))"
    run_process([sys.executable, "-c", script], Path.cwd())
    Path("valid.list").write_text(f"0{suffix}\n" * count)
    return arguments


def prepare_dense_labels(corpus: Path, count: int) -> list[str]:
    """Label each of `count` photos with 2,000 objects of one class."""
    random, arguments = np.random.default_rng(0), prepare_photos(corpus, count)
    for index in range(count):
        boxes = random.random((2000, 4)) * (1, 1, 0.05, 0.1)
        np.savetxt(f"{index}.txt", boxes, "0 %.6f %.6f %.6f %.6f")
    return arguments


def prepare_class_count(class_count: int, corpus: Path, count: int) -> list[str]:
    """Give fastest-coco `class_count` classes and seeded weights."""
    arguments = prepare_photos(corpus, count)
    cfg = Path("net.cfg").read_text().replace("classes=80", f"classes={class_count}")
    Path("net.cfg").write_text(cfg.replace("filters=255", f"filters={3 * (class_count + 5)}"))
    Path("obj.names").write_text("".join(f"class {index}\n" for index in range(class_count)))
    Path("obj.data").write_text("valid=valid.list\nnames=obj.names\n")
    for label_file in Path().glob("*.txt") if class_count == 1 else ():
        label_file.write_text(re.sub(r"(?m)^\d+", "0", label_file.read_text()))
    script = [sys.executable, str(Path(__file__).with_name("seeded.py")), "--candidates=20"]
    run_process([*script, *PROJECT_FILES[1:], "0.jpg", "1.jpg"], Path.cwd())
    return arguments


def prepare_saved_detections(output: str, truth: str, corpus: Path, count: int) -> list[str]:
    run_process([*DARKMAP, *prepare_photos(corpus, count, "--save-detections", output)], Path.cwd())
    return ["score", truth, output]


def prepare_text_files(command: str, layout: str, corpus: Path, count: int) -> list[str]:
    """Write 7 objects and 200 detections for each of `count` images."""
    random = np.random.default_rng(0)
    for directory, row_count in (("truth", 7), ("results", 200)):
        Path(directory).mkdir()
        for index in range(count):
            class_id = random.integers(0, 80, row_count)
            scores = [random.random(row_count)] if directory == "results" else []
            boxes = random.random((row_count, 4)) / 2
            corners = 600 * np.c_[boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]
            columns = (
                [class_id, boxes, *scores] if layout == "yolo" else [class_id, *scores, corners]
            )
            np.savetxt(f"{directory}/{index}.txt", np.column_stack(columns), "%.6g")
    return [command, "truth", *["results"] * (2 if command == "compare" else 1)]


def prepare_checkpoints(corpus: Path, count: int) -> list[str]:
    shutil.copytree(EXAMPLE_DIRECTORY, "cfg")
    Path("backup").mkdir()
    weights = (EXAMPLE_DIRECTORY / "shapes.weights").read_bytes()
    for number in range(1, count + 1):
        header = weights[:12] + number.to_bytes(8, "little")  # ends with the images seen
        Path(f"backup/shapes_{number}00.weights").write_bytes(header + weights[20:])
    return ["watch", "cfg/shapes.data", "cfg/shapes.cfg", "backup", "--once"]


def prepare_two_models(corpus: Path, count: int) -> list[str]:
    prepare_photos(corpus, count)
    model = corpus / "models/fastest-xl-coco"
    return ["compare", *PROJECT_FILES, f"{model}.cfg", f"{model}.weights", *HARDWARE_FLAGS]


def prepare_log(corpus: Path, count: int) -> list[str]:
    Path("log").write_text(run_process([*DARKMAP, *prepare_photos(corpus, count)], Path.cwd())[2])
    return ["check", *PROJECT_FILES, "log", *HARDWARE_FLAGS]


def prepare_export(corpus: Path, count: int) -> list[str]:
    prepare_photos(corpus, count)
    data, cfg, weights = PROJECT_FILES
    return ["export", cfg, weights, "net.onnx", "--verify", data, *HARDWARE_FLAGS]


def prepare_onnx_model(corpus: Path, count: int) -> list[str]:
    prepare_photos(corpus, count)
    data, cfg, weights = PROJECT_FILES
    run_process([*DARKMAP, "export", cfg, weights, "net.onnx"], Path.cwd())
    return ["map", data, "net.onnx", *HARDWARE_FLAGS]


def prepare_review(corpus: Path, count: int) -> list[str]:
    """Repeat a label in each of `count` photos, and accept the deletion of every repetition."""
    prepare_photos(corpus, count)
    for index in range(count):
        with Path(f"{index}.txt").open("a") as label_file:
            label_file.write("0 0.5 0.5 0.31 0.37\n" * 2)
    run_process([*DARKMAP, "audit", "obj.data", "--json", "audit.json"], Path.cwd(), may_fail=True)
    review = json.loads(Path("audit.json").read_text())
    review["findings"] = [
        finding | {"decision": "accept"}
        for finding in review["findings"]
        if finding["kind"] == "duplicate_box"
    ]
    Path("review.json").write_text(json.dumps(review))
    return ["fix", "obj.data", "review.json", "--out", "fixed"]


def make_python_command(arguments: list[str]) -> list[str]:
    """Return a command that does the job of `arguments` through the Python API."""
    command, *files = takewhile(lambda argument: not argument.startswith("--"), arguments)
    flags = [argument for argument in arguments[1 + len(files) :] if argument != "--once"]
    keywords = {flag[2:]: value for flag, value in batched(flags, 2, strict=True)}
    save_report = ".save_report('report')" if keywords.pop("report", None) else ""
    call = f"darkmap.{'evaluate' if command == 'map' else command}(*{files}, **{keywords})"
    if command == "watch":
        call = f"list(darkmap.watch(*{files}, once=True))"
    return [sys.executable, "-c", f"import darkmap; {call}{save_report}"]


# Each workload's `prepare_*` function, and its typical count.
WORKLOADS: dict[str, tuple[Callable[[Path, int], list[str]], int]] = {
    "photos": (prepare_photos, 500),
    "report": (lambda corpus, count: prepare_photos(corpus, count, "--report", "report"), 500),
    "12mp-jpeg": (partial(prepare_large_images, ".jpg"), 8),
    "12mp-png": (partial(prepare_large_images, ".png"), 8),
    "crowds": (prepare_dense_labels, 100),
    "1-class": (partial(prepare_class_count, 1), 100),
    "600-classes": (partial(prepare_class_count, 600), 100),
    "score-coco": (partial(prepare_saved_detections, "results.json", "results.truth.json"), 200),
    "score-voc": (partial(prepare_saved_detections, "results", "obj.data"), 200),
    "score-yolo": (partial(prepare_text_files, "score", "yolo"), 500),
    "score-text": (partial(prepare_text_files, "score", "xyxy"), 500),
    "watch": (prepare_checkpoints, 5),
    "tiles": (
        lambda corpus, count: prepare_large_images(".jpg", corpus, count, "--tile", "640"),
        1,
    ),
    "compare": (prepare_two_models, 200),
    "compare-saved": (partial(prepare_text_files, "compare", "yolo"), 500),
    "tune": (partial(prepare_photos, command="tune"), 200),
    "tune-saved": (partial(prepare_text_files, "tune", "yolo"), 500),
    "audit": (partial(prepare_photos, command="audit"), 200),
    "check": (prepare_log, 200),
    "onnx": (prepare_onnx_model, 200),
    "export": (prepare_export, 100),
    "fix": (prepare_review, 200),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("workloads", nargs="*", default=[*WORKLOADS], help=", ".join(WORKLOADS))
    parser.add_argument("--python", action="store_true", help="call the Python API, not the CLI")
    options = parser.parse_args()
    corpus = options.corpus.resolve()
    for name in options.workloads:
        prepare_workload, typical_count = WORKLOADS[name]
        line = f"{name:14}"
        for count in (typical_count, 10 * typical_count):
            with tempfile.TemporaryDirectory() as directory, chdir(directory):
                arguments = prepare_workload(corpus, count)
                command = make_python_command(arguments) if options.python else DARKMAP + arguments
                # Repeated photos are duplicates, for which `audit` exits with status 1.
                seconds, megabytes, _ = run_process(command, Path.cwd(), may_fail=name == "audit")
            line += f"{count:8,}:{seconds:7.2f} s{megabytes:6.0f} MB"
        print(line, flush=True)


if __name__ == "__main__":
    main()
