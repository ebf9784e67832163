"""Time `darkmap map` against `yolo val` on one ONNX file: whole processes, side by side.

    python benchmarks/ultralytics_speed.py MODEL.onnx IMAGE_DIRECTORY [--engines auto,opencv]

IMAGE_DIRECTORY holds JPEG images, each with its YOLO label file. Needs `pip install ultralytics
onnxruntime`.
Each program's best time is reported, so that of `yolo val` is with a warm label cache.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from darkmap.models.onnx.model import load_onnx_model

YOLO_COMMAND = [sys.executable, "-c", "from ultralytics.cfg import entrypoint; entrypoint()"]
YOLO_ENVIRONMENT = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false"}
# The summary line of each program, which ends in mAP50-95.
SUMMARY_PATTERN = re.compile(r"(?m)^ *all .*$|^mAP = [\d.]+")


def write_dataset(image_directory: Path, directory: Path, class_names: list[str]) -> None:
    """Copy the images and labels to `directory` in Ultralytics' layout, with a data.yaml."""
    for subdirectory, suffix in (("images", ".jpg"), ("labels", ".txt")):
        (directory / subdirectory).mkdir()
        for path in image_directory.glob(f"*{suffix}"):
            shutil.copyfile(path, directory / subdirectory / path.name)
    (directory / "train.txt").write_text("")
    settings = {"path": str(directory), "train": "train.txt", "val": "images", "names": class_names}
    (directory / "data.yaml").write_text(json.dumps(settings))


def time_command(command: list[str], directory: Path) -> tuple[float, str]:
    """Return the wall time of `command` in seconds, and its mAP summary."""
    start_time = time.perf_counter()
    process = subprocess.run(
        command, cwd=directory, env=os.environ | YOLO_ENVIRONMENT, capture_output=True, text=True
    )
    seconds = time.perf_counter() - start_time
    if process.returncode:
        sys.exit(f"{command} failed:\n{process.stderr[-2000:]}")
    return seconds, " ".join(" ".join(SUMMARY_PATTERN.findall(process.stdout)).split())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("image_directory", type=Path)
    parser.add_argument("--engines", default="auto,opencv", help="darkmap's, separated by commas")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    model_path = str(arguments.model.resolve())
    yolo_options = [f"model={model_path}", "data=data.yaml", "device=cpu"]
    darkmap_command = [sys.executable, "-m", "darkmap", "map", "data.yaml", model_path]
    darkmap_command += ["--protocol", "ultralytics", "--device", "cpu"]
    yolo_command = [*YOLO_COMMAND, "val", "task=detect", *yolo_options]
    commands = {
        "yolo val": yolo_command,
        "yolo val plots=False": [*yolo_command, "plots=False"],
    } | {
        f"darkmap {engine}": [*darkmap_command, "--engine", engine]
        for engine in arguments.engines.split(",")
    }
    with TemporaryDirectory() as directory:
        class_names = list(load_onnx_model(model_path).class_names)
        write_dataset(arguments.image_directory, Path(directory), class_names)
        # The programs alternate, so that a change in the machine's load affects them equally.
        rounds = [
            [time_command(command, Path(directory)) for command in commands.values()]
            for _ in range(arguments.repeats)
        ]
    best_runs = [min(runs) for runs in zip(*rounds, strict=True)]
    for name, (seconds, summary) in zip(commands, best_runs, strict=True):
        ratios = " ".join(f"{yolo_seconds / seconds:5.2f}x" for yolo_seconds, _ in best_runs[:2])
        print(f"{name:22}{seconds:7.2f} s  {ratios}   {summary}")


if __name__ == "__main__":
    main()
