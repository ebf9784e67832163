"""Descriptions of the pipeline around a network: resize, NMS and minimum score.

The functions read `Result.run`, so they also apply to results that were loaded from JSON.
"""

from collections.abc import Mapping
from typing import Any

_RESIZE_LABELS = {
    "darknet": "Darknet",
    "opencv-exact": "OpenCV bit-exact bilinear",
    "opencv": "OpenCV bilinear",
    "ultralytics": "Ultralytics",
    "yolov5": "YOLOv5",
    "function": "the function's own",
}


def format_pipeline(run: Mapping[str, Any]) -> str | None:
    """Describe the pipeline in `run` in one line, or return None if `run` records none."""
    stages = _describe_stages(run)
    return "; ".join(f"{name}: {setting}" for name, setting in stages.items()) or None


def find_pipeline_differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """List the stages that the runs `first` and `second` both record and that differ."""
    first_stages, second_stages = _describe_stages(first), _describe_stages(second)
    return [
        f"{name}: {setting} vs {second_stages[name]}"
        for name, setting in first_stages.items()
        if second_stages.get(name, setting) != setting
    ]


def _describe_stages(run: Mapping[str, Any]) -> dict[str, str]:
    stages = {}
    if resize := run.get("resize"):
        geometry = {True: ", letterboxed", False: ", stretched", None: ""}[run.get("letter_box")]
        stages["resize"] = _RESIZE_LABELS.get(resize, resize) + geometry
    if (nms_kind := run.get("nms_kind")) == "none":
        stages["NMS"] = "none after the model"
    elif nms_kind:
        beta = f" (beta {run['beta_nms']:g})" if "beta_nms" in run else ""
        stages["NMS"] = f"{nms_kind}{beta} at {run['nms']:g}"
    if (min_score := run.get("min_score")) is not None:
        stages["minimum score"] = f"{min_score:g}"
    return stages
