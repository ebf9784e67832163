"""Time `darkmap map` against a Darknet binary on the CPU, as whole processes side by side.

    python benchmarks/speed.py DARKNET CORPUS [CASE ...] [--engines opencv,openvino]

Unset the OPENBLAS_* variables first, so that Darknet's OpenBLAS uses every core.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import cycle, islice
from math import prod
from pathlib import Path

PROJECT_FILES = "obj.data", "net.cfg", "net.weights"


@dataclass(frozen=True)
class Case:
    cfg: str  # in the corpus; the weights are seeded unless a .weights file has the same name
    image_count: int
    has_untrained_head: bool = False
    dataset: str = "coco206"


CASES = {
    "fastest-coco": Case("models/fastest-coco.cfg", 1000),
    "yolov4-tiny": Case("cfg/yolov4-tiny.cfg", 200),
    "yolov4": Case("cfg/yolov4.cfg", 60),
    "untrained": Case("models/fastest-coco.cfg", 8, has_untrained_head=True),
    "fastest-coco-8": Case("models/fastest-coco.cfg", 8),
    "fastest-coco-10000": Case("models/fastest-coco.cfg", 10_000),
    "yolov3": Case("cfg/yolov3.cfg", 60),
    "yolov7-tiny": Case("cfg/yolov7-tiny.cfg", 200),
    "yolov7": Case("cfg/yolov7.cfg", 32),
    "region": Case("models/region-voc.cfg", 1000, dataset="voc100"),
    "yolov2": Case("cfg/yolov2.cfg", 100),  # hank-ai's Darknet cannot load this
    "yolov2-tiny": Case("cfg/yolov2-tiny.cfg", 200),
    "yolov3-tiny": Case("cfg/yolov3-tiny.cfg", 200),
    "yolov4-csp": Case("cfg/yolov4-csp.cfg", 60),
    "yolov4-p5": Case("cfg/yolov4-p5.cfg", 16),
    "csresnext50": Case("cfg/csresnext50-panet-spp.cfg", 60),
    "enet": Case("cfg/enet-coco.cfg", 200),
    "resnet152-trident": Case("cfg/resnet152_trident.cfg", 16),
    "gaussian": Case("cfg/Gaussian_yolov3_BDD.cfg", 40),  # hank-ai's cannot load this either
    "xnor": Case("cfg/yolov3-tiny_xnor.cfg", 200),
}


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_megabytes: float
    summary: str


def write_project(case: Case, corpus: Path, directory: Path) -> None:
    """Write the PROJECT_FILES of `case` to `directory`.

    The images are copied, since hank-ai's Darknet rejects duplicate paths and links.
    """
    dataset_directory, source_cfg = corpus / case.dataset, corpus / case.cfg
    class_count = int(re.findall(r"^classes *= *(\d+)", source_cfg.read_text(), re.M)[-1])
    source_names = (dataset_directory / "valid.txt").read_text().splitlines()
    image_paths = []
    for index, source_name in enumerate(islice(cycle(source_names), case.image_count)):
        source_path = dataset_directory / source_name
        image_paths.append(shutil.copyfile(source_path, directory / f"{index}.jpg"))
        labels = source_path.with_suffix(".txt").read_text().splitlines(keepends=True)
        valid_labels = (label for label in labels if int(label.split()[0]) < class_count)
        image_paths[-1].with_suffix(".txt").write_text("".join(valid_labels))
    (directory / "valid.list").write_text("".join(f"{path}\n" for path in image_paths))
    class_names = next(dataset_directory.glob("*.names")).read_text().splitlines(keepends=True)
    (directory / "obj.names").write_text("".join(class_names[:class_count]))
    data_path, cfg_path, weights_path = (directory / name for name in PROJECT_FILES)
    data_path.write_text(
        f"classes={class_count}\ntrain=valid.list\nvalid=valid.list\nnames=obj.names\nbackup=.\n"
    )
    shutil.copyfile(source_cfg, cfg_path)
    if (trained_weights := source_cfg.with_suffix(".weights")).exists():
        shutil.copyfile(trained_weights, weights_path)
    else:
        command = [sys.executable, Path(__file__).with_name("seeded.py"), "--candidates=5"]
        subprocess.run([*command, cfg_path, weights_path, *image_paths[:4]], check=True)
    if case.has_untrained_head:
        randomize_last_convolution(cfg_path, weights_path)


def randomize_last_convolution(cfg_path: Path, weights_path: Path) -> None:
    # Imported here, because a child's peak memory is never reported below its parent's size.
    import numpy as np

    from darkmap.models.darknet.cfg import read_cfg

    layers = [layer for layer in read_cfg(cfg_path).layers if layer.parameter_shapes]
    weight_count = sum(map(prod, layers[-1].parameter_shapes.values()))
    noise = np.random.default_rng(0).normal(0, 0.01, weight_count).astype("<f4").tobytes()
    weights_path.write_bytes(weights_path.read_bytes()[: -len(noise)] + noise)


def run_process(
    command: list[str], directory: Path, *, may_fail: bool = False
) -> tuple[float, float, str]:
    """Run `command` in `directory`. Return its seconds, its peak memory in MB and its output."""
    with tempfile.TemporaryFile("w+", errors="replace") as log_file:
        start_time = time.perf_counter()
        process = subprocess.Popen(command, cwd=directory, stdout=log_file, stderr=log_file)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        log_file.seek(0)
        output = re.sub("\x1b\\[[0-9;]*m", "", log_file.read())
    if status and not (may_fail and os.waitstatus_to_exitcode(status) == 1):
        sys.exit(f"{command[0]} failed:\n{output[-2000:]}")
    return seconds, usage.ru_maxrss / 1024, output


def time_map_command(command: list[str], directory: Path) -> Timing:
    """Run `command`, which prints Darknet's mAP report, in `directory`."""
    seconds, peak_megabytes, output = run_process(command, directory)
    mean_ap = re.search(r"mean average precision \(mAP@.*?([\d.]+) ?%", output)
    detection_count = re.search(r"detections_count ?= ?(\d+)", output)
    if not mean_ap or not detection_count:
        sys.exit(f"{command[0]} printed no report:\n{output[-2000:]}")
    return Timing(seconds, peak_megabytes, f"{detection_count[1]} detections, mAP {mean_ap[1]} %")


def time_commands(
    commands: dict[str, list[str]], directory: Path, repeat_count: int
) -> dict[str, Timing]:
    """Return the fastest of `repeat_count` runs for each of `commands`.

    The commands alternate, so that background load affects them equally.
    """
    timings: dict[str, list[Timing]] = {name: [] for name in commands}
    for _ in range(repeat_count):
        for name, command in commands.items():
            timings[name].append(time_map_command(command, directory))
    return {name: min(runs, key=lambda timing: timing.seconds) for name, runs in timings.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("darknet", type=Path, help="the binary")
    parser.add_argument("corpus", type=Path)
    parser.add_argument("cases", nargs="*", default=[*CASES][:4], help=", ".join(CASES))
    parser.add_argument("--engines", default="opencv", help="darkmap's, separated by commas")
    parser.add_argument("--fork", default="hank", help="the fork of the Darknet binary")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()

    map_arguments = ["detector", "map", *PROJECT_FILES]
    darkmap_command = [sys.executable, "-m", "darkmap", *map_arguments, "--fork", arguments.fork]
    commands = {"darknet": [str(arguments.darknet.resolve()), *map_arguments]}
    for engine in arguments.engines.split(","):
        commands[engine] = [*darkmap_command, "--device", "cpu", "--engine", engine]
    for case_name in arguments.cases:
        with tempfile.TemporaryDirectory() as directory:
            write_project(CASES[case_name], arguments.corpus.resolve(), Path(directory))
            timings = time_commands(commands, Path(directory), arguments.repeats)
        for program, timing in timings.items():
            speedup = timings["darknet"].seconds / timing.seconds
            print(
                f"{case_name:19}{program:12}{timing.seconds:8.2f} s {speedup:6.2f}x "
                f"{timing.peak_megabytes:7.0f} MB   {timing.summary}",
                flush=True,
            )


if __name__ == "__main__":
    main()
