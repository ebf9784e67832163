"""Check that the GPU agrees with the CPU, and measure its speed.

    python benchmarks/gpu.py                            # the example model
    python benchmarks/gpu.py --model DATA CFG WEIGHTS   # your own
    python benchmarks/gpu.py --corpus CORPUS [CASE ...] [--darknet BINARY ...]

For each model and precision, this prints the time of a whole `darkmap map` process, and the
images per second once warm. With --darknet, it also prints the speedup over the fastest binary.
With --device cpu, it prints how the throughput scales from one core to all of them.
The exit status is 1 if a single-precision result differs from the CPU's.
"""

import argparse
import copy
import logging
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import chdir
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from speed import CASES, PROJECT_FILES, time_commands, write_project

import darkmap
from darkmap.system import get_usable_core_count

REPOSITORY = Path(__file__).resolve().parent.parent
EXAMPLE_FILES = "cfg/shapes.data", "cfg/shapes.cfg", "cfg/shapes.weights"
DEFAULT_CASES = "fastest-coco", "yolov4-tiny", "yolov4"

AGREEMENT_IMAGE_COUNT = 48
# Correct single-precision implementations differ by about one detection in 40,000.
MAX_COUNT_DIFFERENCE, MAX_RELATIVE_COUNT_DIFFERENCE = 2, 2e-4
MAX_MAP_DIFFERENCE = 1e-4
WARMUP_FRACTION = 0.25
CPU_MULTIPLY_ADDS_PER_CORE = 6e10  # one or two seconds
MIN_IMAGES_PER_CORE, MAX_IMAGES_PER_CORE = 8, 400


def check_agreement(files: Sequence[str], options: dict[str, Any]) -> bool:
    """Print how `options` differ from the CPU on the first images. Return whether they agree."""
    dataset = darkmap.Evaluator(*files[:2], device="cpu").dataset
    subset = dataset.select_images(
        range(min(len(dataset.truth.image_paths), AGREEMENT_IMAGE_COUNT))
    )
    expected, actual = (
        darkmap.Evaluator(subset, files[1], **hardware).evaluate(files[2])
        for hardware in ({"device": "cpu"}, options)
    )
    expected_count, actual_count = len(expected.detections), len(actual.detections)
    max_difference = max(MAX_COUNT_DIFFERENCE, MAX_RELATIVE_COUNT_DIFFERENCE * expected_count)
    is_within_tolerance = (
        abs(actual_count - expected_count) <= max_difference
        and abs(actual.map - expected.map) <= MAX_MAP_DIFFERENCE
    )
    print(
        f"  {actual.run['engine']} on {actual.run['device']} "
        f"{'agrees with' if is_within_tolerance else 'differs from'} the CPU on "
        f"{actual.run['images']} images: "
        f"{actual_count:,} and {expected_count:,} detections, "
        f"mAP {actual.map:.6f} and {expected.map:.6f}"
    )
    return is_within_tolerance


def measure_throughput(files: Sequence[str], image_count: int, options: dict[str, Any]) -> float:
    """Return the images per second, from files to detections, after the first WARMUP_FRACTION."""
    evaluator = darkmap.Evaluator(*files[:2], **options)
    detector = evaluator.detector.with_model(evaluator.detector.model.with_weights(files[2]))
    image_paths = list(islice(cycle(evaluator.dataset.truth.image_paths), image_count))
    finish_times: list[float] = []
    with detector.keep_loaded() as loaded_detector:
        # A GPU model stays loaded, so the second run has no time to decode images in advance.
        if detector.backend.gpu_index is not None:
            loaded_detector.detect(image_paths[:AGREEMENT_IMAGE_COUNT])
        loaded_detector.detect(
            image_paths, lambda count: finish_times.extend([time.perf_counter()] * count)
        )
    warm_times = finish_times[int(WARMUP_FRACTION * image_count) - 1 :]
    return sum(finish > warm_times[0] for finish in warm_times) / (warm_times[-1] - warm_times[0])


def benchmark_gpu(files: Sequence[str], arguments: argparse.Namespace) -> bool:
    """Print the figures for the model in `files`. Return whether FP32 agrees with the CPU."""
    map_arguments = ["detector", "map", *files]
    command = [sys.executable, "-m", "darkmap", *map_arguments]
    command += ["--device", arguments.device, "--engine", arguments.engine]
    commands = {"FP32": command, "--half": [*command, "--half"]}
    commands |= {str(binary): [str(binary), *map_arguments] for binary in arguments.darknet}
    timings = time_commands(commands, Path(), arguments.repeats)
    darknet_seconds = [timings[str(binary)].seconds for binary in arguments.darknet]

    options = {"device": arguments.device, "engine": arguments.engine}
    is_within_tolerance = check_agreement(files, options)
    for name, timing in timings.items():
        line = f"  {name:8} whole process {timing.seconds:6.2f} s"
        if name in ("FP32", "--half"):
            if darknet_seconds:
                line += f", {min(darknet_seconds) / timing.seconds:.1f}x Darknet"
            rate = measure_throughput(files, arguments.images, options | {"half": name == "--half"})
            line += f"; {rate:6,.0f} images/s once warm"
        print(f"{line}; {timing.peak_megabytes:,.0f} MB; {timing.summary}", flush=True)
    return is_within_tolerance


def benchmark_cpu_scaling(files: Sequence[str], engine: str) -> None:
    """Print the throughput of the model in `files` on one core and on all cores."""
    multiply_adds = darkmap.Evaluator(*files[:2], device="cpu").detector.model.multiply_adds
    images_per_core = round(CPU_MULTIPLY_ADDS_PER_CORE / multiply_adds)
    images_per_core = min(max(images_per_core, MIN_IMAGES_PER_CORE), MAX_IMAGES_PER_CORE)
    core_count, options = get_usable_core_count(), {"device": "cpu", "engine": engine}
    single_rate, parallel_rate = (
        measure_throughput(files, images_per_core * count, options | {"threads": count})
        for count in (1, core_count)
    )
    print(
        f"  {single_rate:,.1f} images/s on 1 core, {parallel_rate:,.1f} on {core_count}: "
        f"{parallel_rate / single_rate:.1f}x",
        flush=True,
    )


def generate_projects(arguments: argparse.Namespace) -> Iterator[tuple[str, Sequence[str]]]:
    """Yield each model's name and files, with the working directory that those are relative to."""
    if arguments.model:
        yield arguments.model[2], arguments.model
    elif not arguments.corpus:
        with chdir(REPOSITORY):
            yield EXAMPLE_FILES[2], EXAMPLE_FILES
    else:
        corpus = arguments.corpus.resolve()
        for name in arguments.cases or DEFAULT_CASES:
            with tempfile.TemporaryDirectory() as directory, chdir(directory):
                case = copy.replace(CASES[name], image_count=arguments.images)
                write_project(case, corpus, Path(directory))
                yield f"{name}, {arguments.images:,} images", PROJECT_FILES


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--model", nargs=3, metavar=("DATA", "CFG", "WEIGHTS"))
    source.add_argument("--corpus", type=Path)
    parser.add_argument(
        "--darknet", type=lambda path: Path(path).resolve(), nargs="+", default=[], metavar="BINARY"
    )
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--engine", default="auto")
    parser.add_argument("--images", type=int, default=5000, help="for the throughput and a CASE")
    parser.add_argument("--repeats", type=int, default=3, help="of each whole process")
    arguments = parser.parse_args()
    if arguments.cases and not arguments.corpus:
        parser.error("a CASE requires --corpus")
    logging.getLogger("darkmap").setLevel(logging.ERROR)

    agreements = []
    for name, files in generate_projects(arguments):
        print(name, flush=True)
        if arguments.device == "cpu":
            benchmark_cpu_scaling(files, arguments.engine)
        else:
            agreements.append(benchmark_gpu(files, arguments))
    sys.exit(0 if all(agreements) else 1)


if __name__ == "__main__":
    main()
