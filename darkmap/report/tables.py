"""The report's tables, as named columns and as CSV."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from darkmap.analysis import Analysis
from darkmap.analysis.error_analysis import NO_ERROR, ErrorKind
from darkmap.boxes import FloatArray, IntArray
from darkmap.errors import DarkmapError, escape_control_characters
from darkmap.report.annotated_images import has_normalized_edges
from darkmap.report.outcomes import BoxColumns, get_detection_columns, get_object_columns
from darkmap.scoring.curves import Curve
from darkmap.scoring.matching import Outcome

type Table = dict[str, list[Any]]

MAX_PR_ROWS = 150_000  # above this detection count, pr.csv has only the vertices of each curve

_DECIMALS = 6
_FORMULA_PREFIXES = ("=", "+", "-", "@")
# Line breaks, NUL, and the surrogates that `surrogateescape` cannot encode.
_INVALID_LIST_CHARACTERS = re.compile("[\0\r\n\ud800-\udc7f\udd00-\udfff]")


def build_table(result: Analysis, name: str) -> Table:
    """Build the table of `result` that is called `name`."""
    if name not in TABLE_BUILDERS:
        raise DarkmapError(
            f"unknown table {name!r}; the tables are {', '.join(TABLE_BUILDERS)}",
            kind="invalid_argument",
        )
    return TABLE_BUILDERS[name](result)


def format_csv(result: Analysis, name: str) -> str:
    """Format the table `name` as CSV that a spreadsheet opens safely."""
    if name == "pr" and is_pr_table_reduced(result):
        columns = _build_pr_table(result, simplify=True)
    else:
        columns = build_table(result, name)
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\r\n")
    writer.writerow(columns)
    writer.writerows(zip(*map(_format_csv_column, columns.values()), strict=True))
    text = buffer.getvalue()
    # Excel needs a byte-order mark to read UTF-8. ASCII files omit it, to suit scripts.
    return text if text.isascii() else "\ufeff" + text


def is_pr_table_reduced(result: Analysis) -> bool:
    return result.scored_detections > MAX_PR_ROWS


def encode_missed_images(result: Analysis) -> bytes:
    """List the images that have an FN. Undecodable bytes are kept, so that the paths open."""
    names = get_image_names(result)
    lines = (
        _INVALID_LIST_CHARACTERS.sub(
            lambda match: escape_control_characters(match[0]), names[image]
        )
        for image in result.mistakes.by_image[:, 2].nonzero()[0]
    )
    return "".join(f"{line}\n" for line in lines).encode("utf-8", "surrogateescape")


def get_image_names(result: Analysis) -> list[str]:
    """Return each image's path if it is known, else its name, else its index."""
    names = [str(index) for index in range(result.images)]
    for column in (result.truth.image_names, result.truth.image_paths):
        for index, name in enumerate(column):
            names[index] = str(name or names[index])
    return names


def _format_csv_column(column: list[Any]) -> Iterable[Any]:
    """Round numbers, and quote text that a spreadsheet would evaluate as a formula."""
    first_value = next((value for value in column if value is not None), None)
    if isinstance(first_value, float):
        return _replace_nan(np.array(column, float).round(_DECIMALS))
    if isinstance(first_value, str):
        formulas = {t for t in set(column) if t and t.lstrip().startswith(_FORMULA_PREFIXES)}
        return [f"'{text}" if text in formulas else text for text in column]
    return column


def _replace_nan(values: FloatArray) -> list[float | None]:
    cells = values.astype(object)
    cells[np.isnan(values)] = None
    return list(cells)


def _extract_columns(rows: Sequence[object], *attributes: str, prefix: str = "") -> Table:
    return {prefix + name: [getattr(row, name, None) for row in rows] for name in attributes}


def _concatenate_tables(tables: Sequence[Table]) -> Table:
    return {name: [value for table in tables for value in table[name]] for name in tables[0]}


def _build_class_table(result: Analysis) -> Table:
    rows = result.classes
    best_thresholds = [result.threshold_curve(row.id).best for row in rows]
    return {
        **_extract_columns(rows, "id", "name", "ap"),
        "ap_50_95": list(result.ap_50_95),
        **_extract_columns(rows, "truths", "detections", "tp", "fp", "fn"),
        **_extract_columns(rows, "precision", "recall", "f1", "hit_iou"),
        **_extract_columns(best_thresholds, "thresh", "f1", "precision", "recall", prefix="best_"),
        "noise": list(result.noise.ap),
    }


def _build_pr_table(result: Analysis, *, simplify: bool = False) -> Table:
    def build_class_rows(class_name: str, curve: Curve) -> Table:
        curve = curve.simplify() if simplify else curve
        columns = {name: column.tolist() for name, column in curve._asdict().items()}
        return {"class": [class_name] * len(curve.score), **columns}

    return _concatenate_tables(
        [build_class_rows(row.name, result.curve(row.id)) for row in result.classes]
    )


def _build_interpolated_table(result: Analysis) -> Table:
    recall_levels, precision = result.interpolated_precision()
    return {
        "class": [row.name for row in result.classes for _ in recall_levels],
        "recall": recall_levels.tolist() * len(result.classes),
        "precision": precision.ravel().tolist(),
    }


def _build_threshold_table(result: Analysis) -> Table:
    curve = result.threshold_curve()
    return {
        **{name: getattr(curve, name).tolist() for name in ("thresh", "tp", "fp")},
        "fn": (curve.truths - curve.tp).tolist(),
        "precision": _replace_nan(curve.precision),
        **{name: getattr(curve, name).tolist() for name in ("recall", "f1")},
    }


def _build_confusion_table(result: Analysis) -> Table:
    # The background's name is empty, because a class may be called "background".
    confusion, names = result.confusion, [*(row.name for row in result.classes), None]
    return {
        "labelled_as": [names[index] for index in confusion.truth_index],
        "detected_as": [names[index] for index in confusion.detected_index],
        "count": confusion.count.tolist(),
    }


def _build_error_kind_table(result: Analysis) -> Table:
    costs = result.mistakes.costs
    labels = [cost.kind.label for cost in costs]
    return {"kind": labels, **_extract_columns(costs, "gain", "count", "fp", "fn")}


def _build_image_table(result: Analysis) -> Table:
    tp, fp, fn = result.mistakes.by_image.T.tolist()
    return {"image": get_image_names(result), "tp": tp, "fp": fp, "fn": fn}


def _build_group_table(result: Analysis) -> Table:
    attributes = "name", "images", "truths", "classes", "map", "noise", "tp", "fp", "fn"
    return _extract_columns(result.groups, *attributes, "precision", "recall", "f1")


def _build_error_table(result: Analysis) -> Table:
    boxes_by_type = {
        "false alarm": get_detection_columns(result, result.mistakes.fp.row),
        "miss": get_object_columns(result, result.mistakes.fn.row),
    }
    return _concatenate_tables(
        [
            _build_box_table(result, boxes, type=[error_type] * len(boxes.image))
            for error_type, boxes in boxes_by_type.items()
        ]
    )


def _build_detection_table(result: Analysis) -> Table:
    outcome_names = {Outcome.TP: "TP", Outcome.FP: "FP"}
    return _build_box_table(
        result,
        get_detection_columns(result, np.arange(len(result.detections))),
        outcome=[outcome_names.get(outcome, "ignored") for outcome in result.outcome.tolist()],
        above_thresh=result.is_above_threshold.tolist(),
    )


def _build_object_table(result: Analysis) -> Table:
    objects = get_object_columns(result, np.arange(len(result.truth)))
    outcome = np.full(len(result.truth), "ignored")
    outcome[result.mistakes.tp], outcome[result.mistakes.fn.row] = "TP", "FN"
    objects = objects._replace(kind=np.where(outcome == "FN", objects.kind, NO_ERROR))
    return _build_box_table(result, objects, outcome=outcome.tolist())


def _build_box_table(
    result: Analysis, boxes: BoxColumns, **outcome_columns: list[str] | list[bool]
) -> Table:
    def look_up_names(names: Sequence[str], indices: IntArray) -> list[str | None]:
        return [names[index] if index >= 0 else None for index in indices.tolist()]

    edges = boxes.edges.round(_DECIMALS if has_normalized_edges(result.truth) else 1)
    return {
        "image": look_up_names(get_image_names(result), boxes.image),
        **outcome_columns,
        "kind": look_up_names([kind.label for kind in ErrorKind], boxes.kind),
        "class": look_up_names(result.truth.class_names, boxes.class_id),
        "score": _replace_nan(boxes.score),
        **dict(zip(("left", "top", "right", "bottom"), edges.T.tolist(), strict=True)),
        "other_class": look_up_names(result.truth.class_names, boxes.counterpart_class_id),
        "iou": [iou or None for iou in boxes.iou.round(3).tolist()],
    }


TABLE_BUILDERS: dict[str, Callable[[Analysis], Table]] = {
    "classes": _build_class_table,
    "pr": _build_pr_table,
    "interpolated": _build_interpolated_table,
    "thresholds": _build_threshold_table,
    "confusion": _build_confusion_table,
    "kinds": _build_error_kind_table,
    "mistakes": _build_error_table,
    "images": _build_image_table,
    "groups": _build_group_table,
    "detections": _build_detection_table,
    "objects": _build_object_table,
}
# The tables of every report. A row for each detection would be larger than all the other files.
CSV_TABLE_NAMES = [n for n in TABLE_BUILDERS if n not in ("groups", "detections", "objects")]
