"""Times `darkmap tune` against separate runs of `darkmap map`, as whole processes.

    python benchmarks/tuning.py CORPUS [CASE ...] [--images 206]

Three sizes by five NMS thresholds should take at most 1.5 times as long as three `map` runs.
"""

import argparse
import sys
import tempfile
from copy import replace
from pathlib import Path

from speed import CASES, PROJECT_FILES, run_process, write_project

SIZES = ("256", "320", "416")
SEARCH_OPTIONS = (
    "--size",
    ",".join(SIZES),
    "--nms",
    "0.3,0.4,0.45,0.5,0.6",
    "--min-precision",
    "0.9",
)


def time_command(directory: Path, repeat_count: int, command: str, *options: str) -> float:
    """Return the seconds of the fastest of `repeat_count` runs of `darkmap COMMAND`."""
    arguments = [sys.executable, "-m", "darkmap", command, *PROJECT_FILES, *options]
    return min(run_process(arguments, directory)[0] for _ in range(repeat_count))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("cases", nargs="*", default=["fastest-coco"], help=", ".join(CASES))
    parser.add_argument("--images", type=int, help="overrides each case's image count")
    parser.add_argument("--repeats", type=int, default=3, help="the fastest run is reported")
    arguments = parser.parse_args()
    for name in arguments.cases:
        case = replace(CASES[name], image_count=arguments.images or CASES[name].image_count)
        with tempfile.TemporaryDirectory() as temporary_directory:
            directory, repeat_count = Path(temporary_directory), arguments.repeats
            write_project(case, arguments.corpus.resolve(), directory)
            map_seconds = sum(
                time_command(directory, repeat_count, "map", "--size", size) for size in SIZES
            )
            tune_seconds = time_command(directory, repeat_count, "tune", *SEARCH_OPTIONS)
        print(
            f"{name}, {case.image_count} images: three map runs {map_seconds:.2f} s, "
            f"tune {tune_seconds:.2f} s, {tune_seconds / map_seconds:.2f} times as long",
            flush=True,
        )


if __name__ == "__main__":
    main()
