"""Times `darkmap compare` beside hotcoco's paired bootstrap, on two files of 500,000 detections.

    pip install hotcoco
    python benchmarks/comparing.py [--scale 0.1] [--runs 1]

Each is a whole process that reads the three files and draws 1,000 bootstrap samples. hotcoco gives
intervals for the twelve COCO metrics; darkmap gives them for mAP and for each class.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

import numpy as np
from scoring import run_python, write_coco_files

HOTCOCO_SCRIPT = """
import json, sys
from hotcoco import COCO, COCOeval, compare
truth = COCO(sys.argv[1])
evaluations = [COCOeval(truth, truth.loadRes(path), "bbox") for path in sys.argv[2:]]
for evaluation in evaluations:
    evaluation.evaluate()
comparison = compare(*evaluations, n_bootstrap=1000)
interval = comparison["ci"]["AP"]
print(json.dumps([comparison["deltas"]["AP"], interval["lower"], interval["upper"]]))
"""


def write_candidate(baseline_path):
    """Write the detections at `baseline_path` with noise added, and return the new path."""
    rows = json.loads(baseline_path.read_text())
    noise = np.random.default_rng(1).normal(0, 1, (len(rows), 2)).tolist()
    for row, (box_noise, score_noise) in zip(rows, noise, strict=True):
        row["bbox"][0] = round(row["bbox"][0] + 0.02 * box_noise * row["bbox"][2], 2)
        row["score"] = round(row["score"] ** (1.2**score_noise), 5)
    candidate_path = baseline_path.with_name("candidate.json")
    candidate_path.write_text(json.dumps(rows))
    return candidate_path


def time_darkmap(paths):
    output_path = paths[0].with_name("comparison.json")
    seconds, _ = run_python("-m", "darkmap", "compare", *paths, "--json", output_path)
    return seconds, list(json.loads(output_path.read_text())["difference"].values())


def time_hotcoco(paths):
    seconds, last_line = run_python("-c", HOTCOCO_SCRIPT, *paths)
    return seconds, json.loads(last_line)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1, help="a fraction of the full size")
    parser.add_argument("--runs", type=int, default=1)
    arguments = parser.parse_args()
    timers = {"darkmap": time_darkmap, "hotcoco": time_hotcoco}
    with tempfile.TemporaryDirectory() as directory:
        write_coco_files(Path(directory), arguments.scale)
        baseline_path = Path(directory, "rounded.json")
        paths = Path(directory, "instances.json"), baseline_path, write_candidate(baseline_path)
        rounds = [[timer(paths) for timer in timers.values()] for _ in range(arguments.runs)]
    title = f"median of {arguments.runs}"
    print(f"{title:14}{'whole process':>14}{'B - A':>10}{'low':>10}{'high':>10}")
    medians = []
    for name, runs in zip(timers, zip(*rounds, strict=True), strict=True):
        medians.append(statistics.median(seconds for seconds, _ in runs))
        difference = "".join(f"{value:10.5f}" for value in runs[0][1])
        print(f"{name:14}{medians[-1]:12.2f} s{difference}")
    print(f"darkmap is {medians[1] / medians[0]:.1f} times as fast")


if __name__ == "__main__":
    main()
