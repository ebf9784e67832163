"""Checks of a class mapping against the boxes. They can reject a mapping, but never change it."""

import shlex
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from darkmap.alignment.class_ids import ClassMap
from darkmap.alignment.class_names import NAMES_HINT, format_rename
from darkmap.alignment.evidence import EVIDENCE_PROTOCOL, SIGNIFICANT_Z
from darkmap.boxes import Detections, Truth, get_unique_ids
from darkmap.errors import DarkmapError, format_count, format_examples, get_logger
from darkmap.formats.interpretations import deduplicate
from darkmap.formats.names import normalize_class_name
from darkmap.formats.raw_detections import RawDetections
from darkmap.scoring.matching import find_nearest_truths

log = get_logger(__name__)

_SIGNIFICANT_OBJECT_COUNT = SIGNIFICANT_Z**2
_MIN_PURITY = 0.8
# One misclassified box in a large dataset is no evidence that a class has two names.
_MIN_OBJECT_COUNT, _MIN_OBJECT_RATIO = 3, 0.1
_MAX_SUGGESTIONS = 5


class _ClassOverlap(NamedTuple):
    """The number of objects of a ground-truth class that one class of the detector covers."""

    key_index: int
    truth_id: int
    object_count: int


class OverlapTable:
    """Which class of `sample` covers the objects of each class of `truth`.

    The class ids of `sample` index `class_map`. An object counts for its best detection.
    """

    def __init__(self, truth: Truth, sample: Detections, class_map: ClassMap) -> None:
        self._truth, self._class_map = truth, class_map
        overlaps = _count_class_overlaps(truth, sample)
        self._covered_counts, correct_counts = np.zeros((2, len(truth.class_names)), int)
        self._covering_counts = np.zeros(len(class_map.truth_ids), int)
        for key_index, truth_id, count in overlaps:
            correct_counts[truth_id] += count * (class_map.truth_ids[key_index] == truth_id)
            self._covering_counts[key_index] += count
            self._covered_counts[truth_id] += count
        # The overlaps that far outnumber the detections which are mapped to the objects' class.
        self._conflicts = [
            item for item in overlaps if 4 * correct_counts[item.truth_id] <= item.object_count
        ]

    def validate_order(self, class_ids: Collection[int], *, allows_offset: bool) -> None:
        """Raise an error if mapped classes consistently lie on other classes among `class_ids`.

        If `allows_offset`, a constant offset passes, since the user has stated the numbering.
        """
        truth_ids = self._class_map.truth_ids
        conflicts = [
            item
            for item in self._conflicts
            if item.truth_id in class_ids and truth_ids[item.key_index] >= 0 and self._is_pure(item)
        ]
        offsets = {item.truth_id - truth_ids[item.key_index] for item in conflicts}
        if not conflicts or (allows_offset and len(offsets) == 1):
            return
        total = sum(item.object_count for item in conflicts)
        is_majority = 2 * total >= self._covered_counts.sum()
        if (total if is_majority else conflicts[0].object_count) >= _SIGNIFICANT_OBJECT_COUNT:
            detected, labelled = self._get_names(conflicts[0])
            raise DarkmapError(
                f"by their ids, its boxes of {detected!r} lie on the ground "
                f"truth's {labelled!r}, so its classes may be in another order; {NAMES_HINT}",
                kind="class_order_mismatch",
            )

    def validate_unmapped(self, class_ids: Collection[int]) -> None:
        """Raise an error if an unmapped class seems to be another name for one of `class_ids`."""
        object_counts = np.bincount(self._truth.class_id)
        min_count = min(_MIN_OBJECT_COUNT, _MIN_OBJECT_RATIO * len(self._truth))
        pairs = []
        for item in self._conflicts:
            key_index, truth_id, count = item
            is_unmapped = self._class_map.truth_ids[key_index] < 0
            if is_unmapped and truth_id in class_ids and count >= min_count:
                is_main_target = 2 * count > self._covering_counts[key_index]
                if count >= (0.2 if is_main_target else 0.5) * object_counts[truth_id]:
                    pairs.append(self._get_names(item))
        if pairs:
            pairs = deduplicate(pairs, lambda pair: pair[0])[:_MAX_SUGGESTIONS]
            raise _make_unmapped_class_error(pairs)

    def _is_pure(self, overlap: _ClassOverlap) -> bool:
        key_index, truth_id, count = overlap
        total = max(self._covering_counts[key_index], self._covered_counts[truth_id])
        return count > 1 and bool(count >= _MIN_PURITY * total)

    def _get_names(self, overlap: _ClassOverlap) -> tuple[str, str]:
        return self._class_map.names[overlap.key_index], self._truth.class_names[overlap.truth_id]


def find_undetectable_classes(
    truth: Truth, class_ids: Collection[int], class_map: ClassMap, detector_names: Sequence[str]
) -> set[int]:
    """Return those of `class_ids` that have objects, and that no class of the detector maps to."""
    known_names = set(map(normalize_class_name, detector_names))
    unmatched_ids = set(class_ids) - set(class_map.truth_ids)
    return {
        class_id
        for class_id in unmatched_ids.intersection(get_unique_ids(truth.class_id).tolist())
        if normalize_class_name(truth.class_names[class_id]) not in known_names
    }


def report_undetectable_classes(
    names: Sequence[str], raw_detections: RawDetections, *, has_detector_names: bool
) -> None:
    """Warn of, or reject, the ground-truth classes in `names`, which the detector lacks."""
    source_name, listed_names = raw_detections.source_name, format_examples(map(repr, names), 5)
    if names and has_detector_names:
        log.warning(f"{source_name}: the detector has no class {listed_names}, whose AP is 0")
    elif names and raw_detections.is_voc_results:
        # Darknet writes a file for every class, even an empty one.
        raise DarkmapError(
            f"no results file for {listed_names}, such as "
            f"comp4_det_test_{names[0]}.txt; restore it, or select classes with --classes",
            kind="missing_file",
        )


def report_unmapped_classes(class_map: ClassMap, source_name: str) -> None:
    pairs = zip(class_map.names, class_map.truth_ids, strict=True)
    if names := [name for name, truth_id in pairs if truth_id < 0]:
        log.warning(
            f"{source_name}: ignoring {format_count(len(names), 'class')} that the ground truth "
            f"lacks: {format_examples(map(repr, names), 5)}"
        )


def _make_unmapped_class_error(pairs: list[tuple[str, str]]) -> DarkmapError:
    detected, labelled = (", ".join(map(repr, names)) for names in zip(*pairs, strict=True))
    hint = f"pass --rename {shlex.quote(format_rename(pairs))}"
    if pairs[0][0].isdecimal() and not pairs[0][1].isdecimal():
        hint = f"{NAMES_HINT}, or for a few classes {hint}"
    return DarkmapError(
        f"the ground truth has no class {detected}; its boxes lie on {labelled}, "
        f"which no other class detects. If they are the same class, {hint}; if not, select "
        "classes with --classes",
        kind="unmapped_class",
    )


def _count_class_overlaps(truth: Truth, sample: Detections) -> list[_ClassOverlap]:
    """Return the overlaps by descending object count."""
    ranked = sample[np.argsort(-sample.score, kind="stable")]
    nearest = find_nearest_truths(truth, ranked, EVIDENCE_PROTOCOL)
    any_class = np.arange(len(ranked)), nearest.iou.argmax(axis=1)
    matching_rows = np.flatnonzero(nearest.is_match[any_class])
    truth_rows, first = np.unique(nearest.row[any_class][matching_rows], return_index=True)
    pairs = np.column_stack([ranked.class_id[matching_rows[first]], truth.class_id[truth_rows]])
    unique_pairs, counts = np.unique(pairs, axis=0, return_counts=True)
    table = np.column_stack([unique_pairs, counts])[np.argsort(-counts, kind="stable")]
    return [_ClassOverlap(*row) for row in table.tolist()]
