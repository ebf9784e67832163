"""The report's plots, as matplotlib figures."""

import io
from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from darkmap.analysis import Analysis
from darkmap.analysis.class_ranking import MIN_OBJECTS, rank_classes
from darkmap.analysis.error_analysis import ErrorKind
from darkmap.errors import DarkmapError, format_count
from darkmap.report.class_labels import TextStyle, create_class_labels
from darkmap.report.outcomes import format_threshold

# The Okabe-Ito palette, which is safe for color blindness.
BLUE, VERMILION, GREEN, PURPLE, ORANGE = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"
TEXT_COLOR, MUTED_COLOR, GRID_COLOR = "#1c2430", "#66707f", "#dde2e9"

_LINE_STYLES = [
    {"color": color, "linestyle": dashes}
    for dashes in ("-", "--")
    for color in (BLUE, VERMILION, GREEN, PURPLE, ORANGE)
]
_MAX_BARS = 40
_MAX_MATRIX_CLASSES = 24


class NotebookFigure(Figure):
    """A figure that a notebook displays without pyplot."""

    def encode_png(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=160, pil_kwargs={"compress_level": 3})
        return buffer.getvalue()

    _repr_png_ = encode_png


def draw_plot(result: Analysis, name: str) -> NotebookFigure:
    """Draw the plot of `result` that is called `name`."""
    if name not in PLOT_FUNCTIONS:
        raise DarkmapError(
            f"unknown plot {name!r}; the plots are {', '.join(PLOT_FUNCTIONS)}",
            kind="invalid_argument",
        )
    return PLOT_FUNCTIONS[name](result)


def _draw_pr_curves(result: Analysis) -> NotebookFigure:
    curves = result.pr_curves
    ranking = rank_classes(result.classes, curves.ap.tolist())
    labels, text_style = _create_labels(result, ranking.select_extremes(len(_LINE_STYLES)))
    title = f"Precision-recall curves at IoU {result.protocol.iou_thresh:g}"
    legend_width = 1.0 + _estimate_label_width(["other classes", *labels.values()])
    figure, axes = _create_figure(title, (4.6, 4.0), left=0.8, right=legend_width)
    unlabeled_curves = [
        np.column_stack([curves.recall, curves.precision[index]])
        for index in ranking.common_indices + ranking.rare_indices
        if index not in labels
    ]
    axes.add_collection(LineCollection(unlabeled_curves, colors=GRID_COLOR, linewidths=0.7))

    lines = []
    for (index, label), line_style in zip(labels.items(), _LINE_STYLES, strict=False):
        [line] = axes.plot(curves.recall, curves.precision[index], linewidth=1.4)
        line.set(label=f"{curves.ap[index]:.1%}  {label}", **line_style)
        lines.append(line)
    if unlabeled_curves:
        label = format_count(len(unlabeled_curves), "other class")
        lines.append(Line2D([], [], color=GRID_COLOR, label=label))
    if len(result.classes) > 1:
        [mean_line] = axes.plot(curves.recall, curves.mean_precision, c=TEXT_COLOR, lw=2.6)
        mean_line.set_label(f"{curves.map:.1%}  mean")
        lines.insert(0, mean_line)
    _add_legend(axes, lines, "AP", text_style)
    axes.set(xlim=(0, 1.005), ylim=(0, 1.02), xlabel="Recall", ylabel="Precision")
    return figure


def _draw_threshold_curves(result: Analysis) -> NotebookFigure:
    curve, best = result.threshold_curve(), result.best_threshold
    figure, axes = _create_figure("Metrics by score threshold", (5.2, 4.0), left=0.6, right=2.3)
    lines = [
        *axes.plot(curve.thresh, curve.precision, c=BLUE, ls="--", label="Precision"),
        *axes.plot(curve.thresh, curve.recall, c=VERMILION, ls="-.", label="Recall"),
        *axes.plot(curve.thresh, curve.f1, c=TEXT_COLOR, lw=2.4, label="F1"),
    ]
    thresh = result.protocol.thresh
    lines.append(axes.axvline(thresh, c=MUTED_COLOR, ls=":", lw=1, label=f"-thresh {thresh:g}"))
    if best:
        label = f"Best F1: {best.f1:.2f} at {best.thresh:g}"
        lines += axes.plot(best.thresh, best.f1, "o", c=TEXT_COLOR, mec="white", ms=9, label=label)
    _add_legend(axes, lines, "All classes", {})
    axes.set(ylim=(0, 1.02), xlabel="Score threshold")
    axes.margins(x=0)
    return figure


def _draw_ap_bars(result: Analysis) -> NotebookFigure:
    ranking = rank_classes(result.classes)
    common_count = len(ranking.common_indices)
    class_count = common_count + len(ranking.rare_indices)
    labels, text_style = _create_labels(result, ranking.select_extremes(_MAX_BARS))
    title = f"AP by class; mAP is {result.map:.1%}"
    if len(labels) < class_count:
        title += f"\nThe best and worst {len(labels)} of {class_count:,} classes"
    values = [100 * (result.classes[index].ap or 0.0) for index in labels]
    figure, axes = _draw_bar_chart(title, list(labels.values()), values, "{:.1f}", text_style)
    for bar in axes.patches[common_count:]:
        bar.set_alpha(0.35)
    if len(labels) < common_count:
        axes.axhline(_MAX_BARS / 2 - 0.5, c=MUTED_COLOR, ls=":", lw=1)
    axes.set(xlim=(0, 100), xlabel="AP, %")
    return figure


def _draw_error_costs(result: Analysis) -> NotebookFigure:
    costs = [cost for cost in result.mistakes.costs if cost.kind != ErrorKind.LOW_SCORE]
    title = f"mAP gain from correcting each kind of error, at IoU {result.protocol.iou_thresh:g}"
    gains, labels = [100 * cost.gain for cost in costs], [cost.kind.label for cost in costs]
    figure, axes = _draw_bar_chart(title, labels, gains, "+{:.2f}", {})
    axes.set(xlim=(0, max(1.1 * max(gains), 1)), xlabel="Points of mAP")
    return figure


def _draw_confusion_matrix(result: Analysis) -> NotebookFigure:
    class_labels, text_style = create_class_labels(result.classes)
    class_indices = np.arange(len(result.classes))
    if len(class_indices) > _MAX_MATRIX_CLASSES:
        class_indices = np.sort(result.confusion.rank_confused_classes()[:_MAX_MATRIX_CLASSES])
    matrix = result.confusion.build_submatrix(class_indices)
    labels = [class_labels[index] for index in class_indices]
    if merged_count := len(result.classes) - len(class_indices):
        labels.append(f"({merged_count:,} more)")
    labels.append("(background)")

    axes_size, margin = max(0.34 * len(labels), 3.6), _estimate_label_width(labels) + 0.3
    title = f"Confusion above {format_threshold(result.protocol)}"
    figure, axes = _create_figure(title, (axes_size, axes_size), left=margin, bottom=margin)
    max_count, edges = int(matrix.max()), np.arange(len(labels) + 1) - 0.5
    color_scale = PowerNorm(0.5, 0, max(max_count, 1))
    axes.pcolormesh(edges, edges, np.ma.masked_equal(matrix, 0), cmap="Blues", norm=color_scale)
    font_size = min(12, 150 * axes_size / len(labels) / (1.5 * max(len(str(max_count)), 3) + 1.5))
    for row, column in np.argwhere(matrix).tolist():
        count = matrix[row, column]
        color = "white" if count > 0.35 * max_count else TEXT_COLOR
        axes.text(column, row, str(count), ha="center", va="center", c=color, size=font_size)
    axes.set_xticks(range(len(labels)), labels, rotation=90, **text_style)
    axes.set_yticks(range(len(labels)), labels, **text_style)
    axes.grid(False)
    axes.hlines(edges, edges[0], edges[-1], GRID_COLOR, lw=0.5)
    axes.vlines(edges, edges[0], edges[-1], GRID_COLOR, lw=0.5)
    axes.set(xlabel="Detected as", ylabel="Labeled as", xlim=edges[[0, -1]], ylim=edges[[-1, 0]])
    return figure


def _create_labels(result: Analysis, class_indices: list[int]) -> tuple[dict[int, str], TextStyle]:
    """Return the label of each of `class_indices`. A rare class's label has its object count."""
    all_labels, text_style = create_class_labels(result.classes)
    labels = {index: all_labels[index] for index in class_indices}
    for index in class_indices:
        if (object_count := result.classes[index].truths) < MIN_OBJECTS:
            labels[index] += f" ({format_count(object_count, 'object')})"
    return labels, text_style


def _estimate_label_width(labels: Sequence[str]) -> float:
    """Estimate the width of `labels` in inches. Automatic layout would draw each figure twice."""
    widths = (
        sum(0.07 if character.islower() or character == " " else 0.12 for character in label)
        for label in labels
    )
    return 0.45 + max(widths, default=0)


def _create_figure(
    title: str, size: tuple[float, float], *, left: float, right: float = 0.5, bottom: float = 0.7
) -> tuple[NotebookFigure, Axes]:
    """Create a figure with axes of `size` and the given margins, all in inches."""
    top = 0.55 + 0.2 * title.count("\n")
    width, height = left + size[0] + right, bottom + size[1] + top
    figure = NotebookFigure((width, height), facecolor="white")
    axes = figure.add_axes((left / width, bottom / height, size[0] / width, size[1] / height))
    axes.set_title(title, loc="left", y=1, pad=12, color=TEXT_COLOR, size=11, weight="bold")
    axes.tick_params(length=0, pad=5, labelsize=9, labelcolor=TEXT_COLOR)
    axes.spines[:].set_color(GRID_COLOR)
    axes.grid(color=GRID_COLOR, lw=0.5)
    axes.set_axisbelow(True)
    return figure, axes


def _draw_bar_chart(
    title: str, labels: list[str], values: list[float], value_format: str, text_style: TextStyle
) -> tuple[NotebookFigure, Axes]:
    height = max(len(labels) * (0.2 if len(labels) > 12 else 0.36), 0.6)
    figure, axes = _create_figure(
        title, (5.6, height), left=_estimate_label_width(labels), right=0.7
    )
    bars = axes.barh(range(len(labels)), values, 0.7, color=BLUE)
    axes.bar_label(bars, fmt=value_format, padding=4, size=8, color=MUTED_COLOR)
    axes.set_yticks(range(len(labels)), labels, **text_style)
    axes.set_ylim(max(len(labels), 1) - 0.4, -0.6)
    axes.grid(False, axis="y")
    return figure, axes


def _add_legend(axes: Axes, lines: list[Line2D], title: str, text_style: TextStyle) -> None:
    legend = axes.legend(handles=lines, loc="upper left", frameon=False, fontsize=9, title=title)
    legend.set(bbox_to_anchor=(1.02, 1), alignment="left")
    for text in legend.get_texts():
        text.update(text_style)


PLOT_FUNCTIONS: dict[str, Callable[[Analysis], NotebookFigure]] = {
    "pr": _draw_pr_curves,
    "thresholds": _draw_threshold_curves,
    "ap": _draw_ap_bars,
    "confusion": _draw_confusion_matrix,
    "mistakes": _draw_error_costs,
}
