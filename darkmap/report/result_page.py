"""Render a result's index.html, the SVG plot of each class, and the HTML for notebooks."""

import re
import unicodedata
from base64 import b64encode
from pathlib import PureWindowsPath
from types import SimpleNamespace
from typing import Any

import numpy as np

from darkmap.analysis import Analysis
from darkmap.analysis.class_ranking import MIN_OBJECTS, rank_classes
from darkmap.analysis.diagnosis import explain_low_map
from darkmap.analysis.error_analysis import BACKGROUND_IOU, ErrorKind
from darkmap.analysis.sweep import ThresholdSweep
from darkmap.boxes import FloatArray
from darkmap.report.gallery import MAX_MISCLASSIFICATIONS, Gallery
from darkmap.report.outcomes import format_threshold
from darkmap.report.pages import render_template
from darkmap.report.tables import build_table, is_pr_table_reduced
from darkmap.scoring import ClassResult
from darkmap.scoring.counts import ThresholdCurve

_THRESHOLD_STRIDE = 10  # of the threshold curves in a class's SVG
_SOURCE_KEYS = ("weights", "function", "detections")  # of `run`
_MAX_NOTEBOOK_ROWS = 20
_MAX_FILE_STEM_LENGTH = 40


def render_index_html(result: Analysis, sweep: ThresholdSweep, gallery: Gallery | None) -> str:
    """Render the page of `result`."""
    rows, ranking, best = (
        _build_class_rows(result),
        rank_classes(result.classes),
        result.best_threshold,
    )
    source_path = str(next(filter(None, map(result.run.get, _SOURCE_KEYS)), ""))
    return render_template(
        "result/index.html",
        result=result,
        subject=PureWindowsPath(source_path).name or "Detections",  # splits at both slashes
        common_classes=[rows[index] for index in ranking.common_indices],
        rare_classes=[rows[index] for index in ranking.rare_indices],
        empty_classes=[row for row in rows if not row.truths],
        min_objects=MIN_OBJECTS,
        background_iou=BACKGROUND_IOU,
        diagnosis=explain_low_map(result),
        gallery=gallery,
        is_pr_table_reduced=is_pr_table_reduced(result),
        best_step=np.abs(sweep.thresholds - best.thresh).argmin() if best else None,
        data=_build_script_data(result, sweep, gallery),
    )


def render_class_plots(result: Analysis) -> dict[str, str]:
    """Return the SVG plot of each class that has objects, by file name.

    A template draws them, because matplotlib takes seconds for a few dozen classes.
    """
    thresholds, pr_curves = result.threshold_curve().thresh, result.pr_curves
    interval_count = len(thresholds) // _THRESHOLD_STRIDE
    span = (thresholds[1] - thresholds[0]) * len(thresholds)
    axes = [
        render_template("result/axes.svg", title="Recall", low=0, span=1),
        render_template("result/axes.svg", title="Score threshold", low=thresholds[0], span=span),
    ]

    def render_class_plot(index: int, row: ClassResult) -> str:
        curve = result.threshold_curve(row.id)
        return render_template(
            "result/class.svg",
            row=row,
            iou=result.protocol.iou_thresh,
            ap=pr_curves.ap[index],
            pr_points=_format_polyline(pr_curves.precision[index], len(pr_curves.recall) - 1),
            axes=axes,
            best=curve.best,
            threshold_points={
                name: _format_polyline(getattr(curve, name)[::_THRESHOLD_STRIDE], interval_count)
                for name in ("precision", "recall", "f1")
            },
        )

    return {
        _get_class_plot_path(row): render_class_plot(index, row)
        for index, row in enumerate(result.classes)
        if row.truths
    }


def render_notebook_html(result: Analysis) -> str:
    """Render the summary, class table and precision-recall plot that a notebook displays."""
    from darkmap.report.plots import draw_plot  # it imports Matplotlib

    rows, ranking = _build_class_rows(result), rank_classes(result.classes)
    return render_template(
        "result/notebook.html",
        result=result,
        classes=[rows[index] for index in ranking.select_extremes(_MAX_NOTEBOOK_ROWS)],
        min_objects=MIN_OBJECTS,
        threshold_description=format_threshold(result.protocol),
        png=b64encode(draw_plot(result, "pr").encode_png()).decode(),
    )


def _get_class_plot_path(row: ClassResult) -> str:
    """Return a portable path. The id prefix makes it unique and avoids Windows' reserved names."""
    name_tokens = re.findall(r"\w+", unicodedata.normalize("NFC", row.name).lower())
    return f"classes/{'-'.join([str(row.id), *name_tokens])[:_MAX_FILE_STEM_LENGTH]}.svg"


def _build_class_rows(result: Analysis) -> list[SimpleNamespace]:
    columns = build_table(result, "classes") | {"ap_at_iou": result.pr_curves.ap.tolist()}
    rows = zip(*columns.values(), strict=True)
    return [SimpleNamespace(**dict(zip(columns, row, strict=True))) for row in rows]


def _build_script_data(
    result: Analysis, sweep: ThresholdSweep, gallery: Gallery | None
) -> dict[str, Any]:
    """Build the `report` object of the page's scripts."""
    protocol, curves = result.protocol, result.pr_curves
    class_ids = np.array([row.id for row in result.classes])
    ranking = rank_classes(result.classes, curves.ap.tolist())

    def serialize_class(index: int, row: ClassResult) -> dict[str, Any]:
        fields = {"id": row.id, "name": row.name, "truths": row.truths}
        if not row.truths:
            return fields
        threshold_curve = result.threshold_curve(row.id)
        curve_fields = _serialize_curve(curves.ap[index], curves.precision[index], threshold_curve)
        return {**fields, "file": _get_class_plot_path(row), **curve_fields}

    return {
        "thresholds": sweep.thresholds.tolist(),
        "runStep": sweep.run_step,
        "runThreshold": protocol.thresh,
        "runThresholdLabel": "per class" if protocol.class_thresholds else protocol.thresh,
        "countRows": {name: rows.tolist() for name, rows in sweep.count_rows.items()},
        "mean": {
            "truths": result.tp + result.fn,
            **_serialize_curve(curves.map, curves.mean_precision, result.threshold_curve()),
        },
        "classes": [serialize_class(index, row) for index, row in enumerate(result.classes)],
        "rankedClassIds": [class_ids[indices].tolist() for indices in ranking],
        "mostConfusedClassIds": class_ids[result.confusion.rank_confused_classes()].tolist(),
        "maxMisclassifications": MAX_MISCLASSIFICATIONS,
        "errorKinds": [kind.label for kind in ErrorKind],
        "imageCount": result.images,
        "images": gallery.images if gallery else None,
        "omittedImages": gallery.omitted_images if gallery else None,
    }


def _serialize_curve(
    ap: float, precision: FloatArray, threshold_curve: ThresholdCurve
) -> dict[str, Any]:
    best = threshold_curve.best
    return {"ap": float(ap), "best": vars(best) if best else None, "pr": _quantize_curve(precision)}


def _quantize_curve(values: FloatArray) -> list[int]:
    """Convert `values` to thousandths. NaN occurs only at the end of a curve, and is dropped."""
    return list(np.rint(1000 * values[~np.isnan(values)]).astype(int).tolist())


def _format_polyline(values: FloatArray, interval_count: int) -> str:
    """Format evenly spaced `values` as SVG points in a square of side 1000, with y upward."""
    heights = np.array(_quantize_curve(values), int)
    is_vertex = np.ones(len(heights), bool)
    is_vertex[1:-1] = np.diff(heights, 2) != 0
    vertices = np.flatnonzero(is_vertex)
    x_values, y_values = 1000 * vertices // interval_count, 1000 - heights[vertices]
    return " ".join(map("{},{}".format, x_values.tolist(), y_values.tolist(), strict=True))
