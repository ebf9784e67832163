"""The HTML report of `tune`, and its display in a notebook."""

from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from darkmap.boxes import FloatArray
from darkmap.files import StrPath, encode_json, encode_text
from darkmap.output import INDEX_PAGE, OutputPlan, ReportKind
from darkmap.report.pages import render_template
from darkmap.tuning import text
from darkmap.tuning.result import Tuning
from darkmap.tuning.settings import Setting
from darkmap.tuning.thresholds import CONFIDENCE

_CURVE_STRIDE = 4


def write_report(tuning: Tuning, directory: StrPath) -> Path:
    """Write the page of `tuning` and its JSON file. Return the page's path."""
    html = render_template(
        "tuning/templates/tuning.html",
        tuning=tuning,
        text=text,
        confidence=CONFIDENCE,
        build_time_chart=_build_time_chart,
        build_threshold_chart=_build_threshold_chart,
    )
    files = {
        ReportKind.TUNING.json_name: encode_json(tuning.to_dict()),
        INDEX_PAGE: encode_text(html),
    }
    plan = OutputPlan(tuning.chosen.result.input_paths)
    return plan.write_report(directory, ReportKind.TUNING, files)


def render_notebook_html(tuning: Tuning) -> str:
    return render_template("tuning/templates/notebook.html", tuning=tuning, text=text)


def _build_time_chart(tuning: Tuning, metric: str, title: str) -> dict[str, Any]:
    """Plot `metric` against inference time, with one line for each NMS threshold."""
    settings = tuning.settings

    def get_percentage(setting: Setting) -> float:
        return float(100 * getattr(setting, metric))

    nms_thresholds = list(dict.fromkeys(setting.nms for setting in settings))
    lines = {nms: [item for item in settings if item.nms == nms] for nms in nms_thresholds}
    by_size = groupby(settings, lambda setting: setting.size_label)
    labeled = [max(size_settings, key=get_percentage) for _, size_settings in by_size]
    low, high = min(map(get_percentage, settings)), max(map(get_percentage, settings))
    margin = max((high - low) / 8, 0.5)
    max_milliseconds = max(setting.milliseconds or 0 for setting in settings)
    return {
        "x": {"title": "Milliseconds per image", "high": 1.15 * max_milliseconds},
        "y": {"title": f"{title}, %", "low": max(low - margin, 0), "high": high + margin},
        "lines": [
            {
                "name": "No NMS" if nms is None else f"NMS {nms:g}",
                "x": [setting.milliseconds for setting in line],
                "y": list(map(get_percentage, line)),
            }
            for nms, line in lines.items()
        ],
        "points": [
            {
                "x": setting.milliseconds,
                "y": get_percentage(setting),
                "label": (setting.size_label or "") if setting in labeled else "",
                "title": f"{setting}: {title} {get_percentage(setting):.2f}%",
                "line": nms_thresholds.index(setting.nms),
                "class": "selected" if setting is tuning.chosen else "",
            }
            for setting in sorted(settings, key=lambda setting: setting is tuning.chosen)
        ],
    }


def _build_threshold_chart(tuning: Tuning, metric: str, thresh: float) -> dict[str, Any]:
    """Plot `metric` and its lower bound against the score threshold, with a marker at `thresh`."""
    table = tuning.chosen.threshold_table
    curve = table.curve

    def sample_points(values: FloatArray) -> list[float | None]:
        sampled = values[::_CURVE_STRIDE].round(4).tolist()
        return [None if np.isnan(value) else value for value in sampled]

    lines = {"Measured": getattr(curve, metric)}
    if table.has_bounds:
        bounds = getattr(table, f"min_{metric}")
        lines["Lower bound"] = np.where(bounds > 0, bounds, np.nan)
    if tuning.objective.metric == metric:
        lines["Objective"] = np.full(len(curve.thresh), tuning.objective.minimum)
    x = sample_points(curve.thresh)
    return {
        "x": {"title": "Score threshold", "low": x[0], "high": float(np.ceil(curve.thresh[-1]))},
        "y": {"title": metric.capitalize()},
        "lines": [{"name": name, "x": x, "y": sample_points(y)} for name, y in lines.items()],
        "markers": [{"x": thresh, "label": f"{thresh:g}"}],
    }
