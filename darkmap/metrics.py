"""Metrics as a flat dictionary, the form that experiment trackers log."""

import re
from collections.abc import Iterable

from darkmap.scoring import Scores

_SUMMARY_METRICS = (
    "map",
    "map_present",
    "map_50_95",
    "precision",
    "recall",
    "f1",
    "tp",
    "fp",
    "fn",
)
_MAX_KEY_LENGTH = 200  # MLflow allows 250 characters, including any prefix


def flatten_metrics(scores: Scores) -> dict[str, float]:
    """Return the summary metrics of `scores` and each class's AP. Undefined values are omitted."""
    metrics: dict[str, float | None] = {name: getattr(scores, name) for name in _SUMMARY_METRICS}
    metrics |= {f"map_{iou * 100:.0f}": scores.map_by_iou[iou] for iou in (0.5, 0.75)}
    metrics |= {f"coco/{name}": value for name, value in (scores.coco or {}).items()}
    class_keys = create_metric_keys(row.name for row in scores.classes)
    metrics |= {f"ap/{key}": row.ap for key, row in zip(class_keys, scores.classes, strict=True)}
    return {key: float(value) for key, value in metrics.items() if value is not None}


def create_metric_keys(names: Iterable[str]) -> list[str]:
    """Return a distinct key for each of `names`, with only the characters that MLflow accepts."""
    keys: dict[str, None] = {}
    for index, name in enumerate(names):
        key = re.sub(r"[^\w -]", "_", name)[:_MAX_KEY_LENGTH] or "_"
        while key in keys:
            key += f"_{index}"
        keys[key] = None
    return list(keys)
