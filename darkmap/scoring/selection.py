"""The selection of classes to score, and the conversion of their boxes to common units."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from darkmap.boxes import BoolArray, Detections, FloatArray, IntArray, Truth, make_numeric_names
from darkmap.errors import DarkmapError, format_examples, format_suggestion
from darkmap.scoring.options import ClassSelection
from darkmap.scoring.protocols import Protocol


def select_boxes(
    truth: Truth, detections: Detections, protocol: Protocol, classes: ClassSelection
) -> tuple[Truth, Detections, list[int]]:
    """Return the boxes of `classes` in the units that `protocol` needs, and those classes' ids."""
    # The caller may have modified the arrays since they were validated; `replace` validates again.
    truth, detections = replace(truth), replace(detections)
    truth.validate_ids(detections)
    if not truth.class_names:
        max_id = int(max(truth.class_id.max(initial=0), detections.class_id.max(initial=0)))
        truth = replace(truth, class_names=make_numeric_names(max_id + 1), has_class_list=False)
    class_ids = resolve_class_selection(truth.class_names, classes)
    if truth.scored_classes is not None:
        if classes is None:
            class_ids = list(truth.scored_classes)
        elif excluded_ids := {*class_ids} - {*truth.scored_classes}:
            raise DarkmapError(
                "this ground truth comes from a result that excluded class "
                f"{truth.class_names[min(excluded_ids)]!r}; score the complete ground truth",
                kind="excluded_class",
            )
    if len(class_ids) < len(truth.class_names):
        truth = replace(truth[np.isin(truth.class_id, class_ids)], scored_classes=class_ids)
        detections = detections[np.isin(detections.class_id, class_ids)]
    return *_convert_to_common_units(truth, detections, protocol), class_ids


def resolve_class_selection(names: Sequence[str], selection: ClassSelection) -> list[int]:
    """Return the sorted ids of `selection`: names, ids, a comma-separated string, or None (all)."""
    if selection is None:
        return list(range(len(names)))
    if isinstance(selection, str):
        items = [selection] if selection in names else map(str.strip, selection.split(","))
        selection = filter(None, items)
    if not isinstance(selection, Iterable):
        raise DarkmapError(
            f"classes must be a list of names or ids; found {selection!r}", kind="invalid_option"
        )
    ids_by_name: dict[int | str, list[int]] = {}
    for class_id, name in enumerate(names):
        ids_by_name.setdefault(name, []).append(class_id)
    ids_by_number = {str(class_id): [class_id] for class_id in range(len(names))}
    class_ids: set[int] = set()
    for key in selection:
        if not (ids := ids_by_name.get(key) or ids_by_number.get(str(key))):
            hint = _suggest_class(str(key), names)
            raise DarkmapError(f"there is no class {key!r}{hint}", kind="unknown_class")
        class_ids.update(ids)
    if not class_ids:
        raise DarkmapError("the list of classes to score is empty", kind="invalid_option")
    return sorted(class_ids)


def resolve_class_thresholds(names: Sequence[str], protocol: Protocol) -> FloatArray:
    """Return the score threshold of each of `names`: its own, or else `protocol.thresh`."""
    thresholds = dict(protocol.class_thresholds)
    if unknown_names := thresholds.keys() - names:
        name = min(unknown_names)
        raise DarkmapError(
            f"there is a threshold for class {name!r}, which is not in the ground truth"
            f"{_suggest_class(name, names)}",
            kind="unknown_class",
        )
    return np.array([thresholds.get(name, protocol.thresh) for name in names], float)


def find_averaged_classes(truth: Truth, truth_counts: IntArray, protocol: Protocol) -> BoolArray:
    """Mark the classes in the mAP: those with objects, and those that `protocol` counts as 0."""
    if not protocol.absent_classes_count:
        return truth_counts > 0
    has_labels = np.bincount(truth.class_id, minlength=len(truth_counts)) > 0
    return has_labels | (truth.has_class_list or protocol.unlisted_classes_count)


def _suggest_class(name: str, names: Sequence[str]) -> str:
    return format_suggestion(name, names) or f"; the classes are {format_examples(names, 8)}"


def _convert_to_common_units(
    truth: Truth, detections: Detections, protocol: Protocol
) -> tuple[Truth, Detections]:
    """Convert normalized boxes to pixels, unless both are normalized and `protocol` allows it."""
    if truth.box_format == detections.box_format == "yolo" and not protocol.needs_pixels:
        return truth, detections
    if truth.box_format == "yolo":
        truth = truth.to_format("xywh", truth.image_sizes)
    if detections.box_format == "yolo":
        detections = detections.to_format("xywh", truth.image_sizes)
    return truth, detections
