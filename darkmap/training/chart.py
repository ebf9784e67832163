"""Draw chart.png, the mAP at each iteration."""

import warnings
from pathlib import Path

from darkmap.files import open_atomically
from darkmap.scoring import PROTOCOLS
from darkmap.training.checkpoint_scores import (
    CheckpointScore,
    RowSettings,
    rank_rows,
    split_training_runs,
)

CHART_FILE = "chart.png"

_EARLIER_RUN_OPACITY = 0.3


def format_map_label(settings: RowSettings) -> str:
    if PROTOCOLS[settings["protocol"]].iou_sweep:
        return "COCO AP" if settings["protocol"] == "coco" else "mAP@0.50:0.95"
    return f"mAP@{settings['iou_thresh']:.2f}"


def draw_chart(path: Path, rows: list[CheckpointScore], title: str) -> None:
    """Plot `rows`, which must not be empty, and write the PNG to `path`."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    figure = Figure(figsize=(8, 4.5), dpi=100, layout="constrained")
    axes = figure.subplots()
    best, runs = rank_rows(rows)[0], split_training_runs(rows)
    for metric_name, label, color in (
        ("map", format_map_label(best.settings), "C0"),
        ("map_50_95", "mAP, IoU 0.5 to 0.95", "C1"),
    ):
        for run in runs:
            is_latest = run is runs[-1]
            axes.plot(
                [row.iteration for row in run],
                [getattr(row, metric_name) for row in run],
                ".-",
                color=color,
                alpha=1 if is_latest else _EARLIER_RUN_OPACITY,
                label=label if is_latest else None,
            )
    label = f"best: {best.map:.2%} at iteration {best.iteration}"
    axes.plot(best.iteration, best.map, "*", color="C3", markersize=14, clip_on=False, label=label)
    axes.set_title(title, parse_math=False, usetex=False)
    axes.set(xlabel="iteration", ylim=(0, 1))
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    with open_atomically(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(file, format="png")
    # A figure has reference cycles, and would hold its pixels until garbage collection.
    figure.clear()
