"""Compare darkmap's report with real Darknet's, on a miniature of each .cfg.

    python benchmarks/agreement.py path/to/darknet path/to/darknet/cfg

Use a build of AlexeyAB's Darknet without AVX, since its AVX pooling is incorrect. A `tree` path is
resolved relative to the binary.
"""

import argparse
import io
import logging
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from miniatures import create_miniature

import darkmap
from darkmap.files import read_text

MIN_DETECTION_COUNT = 200  # agreement on fewer is inconclusive
XNOR_PATTERN = re.compile(r"(?m)^xnor *= *1")


def compare_miniature(cfg_text: str, darknet: Path, engine: str) -> tuple[str, str]:
    """Return the verdict for `cfg_text` and the main metrics, with Darknet's values first."""
    with TemporaryDirectory() as directory:
        miniature = create_miniature(cfg_text, Path(directory))
        command = [darknet, "detector", "map", *miniature]
        log = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True)
        check = darkmap.check(*miniature, io.StringIO(log.stdout), engine=engine, device="cpu")
    report, result = check.report, check.result
    summary = (
        f"detections {report.detection_count} / {len(result.detections)}, "
        f"mAP {report.map:.6f} / {result.map:.6f}"
    )
    if report.detection_count < MIN_DETECTION_COUNT or not report.map:
        return "inconclusive", summary
    return "agrees" if check.agrees else "differs", summary


def isolate_xnor_layers(cfg_text: str) -> list[str]:
    """Return one variant of `cfg_text` for each xnor layer, in which only that layer is binary."""
    prefix, *segments = XNOR_PATTERN.split(cfg_text)
    return [
        prefix + "".join(f"xnor={int(i == index)}{segment}" for i, segment in enumerate(segments))
        for index in range(len(segments))
    ]


def compare_cfg(cfg: Path, darknet: Path, engine: str) -> tuple[str, str]:
    text = re.sub(
        r"(?m)^(tree|map) *= *", lambda key: f"{key[1]}={darknet.parent}/", read_text(cfg)
    )
    try:
        outcome, summary = compare_miniature(text, darknet, engine)
    except darkmap.DarkmapError as error:
        return "rejected", error.problems[0].message
    # A value that rounds to the other side of zero changes every xnor layer after it.
    if outcome == "differs" and (variants := isolate_xnor_layers(text)):
        outcomes = [compare_miniature(variant, darknet, engine)[0] for variant in variants]
        summary += f"; {outcomes.count('agrees')} of {len(variants)} xnor layers agree in isolation"
        outcome = "agrees by layer" if set(outcomes) == {"agrees"} else outcome
    return outcome, summary


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("darknet", type=Path, help="the binary")
    parser.add_argument("cfgs", type=Path, nargs="+", help=".cfg files, or directories of them")
    parser.add_argument("--engine", default="opencv")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    cfgs = [cfg for path in arguments.cfgs for cfg in sorted(path.glob("*.cfg")) or [path]]
    counts: Counter[str] = Counter()
    for cfg in cfgs:
        outcome, summary = compare_cfg(cfg, arguments.darknet.resolve(), arguments.engine)
        counts[outcome] += 1
        print(f"{cfg.stem:40}{outcome:18}{summary}", flush=True)
    print(f"Of {len(cfgs)},", ", ".join(f"{name}: {count}" for name, count in counts.most_common()))
    return int(counts["differs"] + counts["inconclusive"] > 0 or counts["rejected"] == len(cfgs))


if __name__ == "__main__":
    sys.exit(main())
