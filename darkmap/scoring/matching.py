"""The Python interface of the compiled matcher: it prepares the inputs and names the outputs."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from darkmap import _core
from darkmap.boxes import BoolArray, Detections, FloatArray, IndexArray, Truth
from darkmap.scoring.protocols import Protocol
from darkmap.system import get_usable_core_count

IOU_SWEEP = tuple(np.linspace(0.5, 0.95, 10).tolist())
SIZE_RANGES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}

_DETECTIONS_PER_THREAD = 50_000


class Outcome(IntEnum):
    FP = 0
    TP = 1
    IGNORED = 2


class TruthKind(IntEnum):
    ORDINARY = 0
    DIFFICULT = 1
    CROWD = 2
    ABSENT = 3


@dataclass(frozen=True, eq=False)
class Ranking:
    """Rows grouped by class. Class c is `order[starts[c]:starts[c + 1]]`."""

    image_count: int
    order: IndexArray  # detection rows by descending score, then by image, then by row
    starts: NDArray[np.int64]
    truth_order: IndexArray  # truth rows by image, then by row
    truth_starts: NDArray[np.int64]

    def get_class_slice(self, class_id: int) -> slice:
        return slice(self.starts[class_id], self.starts[class_id + 1])

    def select_class(self, class_id: int) -> Self:
        """Return a ranking whose only class is `class_id`. Ranks keep their indices."""
        bounds = slice(class_id, class_id + 2)
        return replace(self, starts=self.starts[bounds], truth_starts=self.truth_starts[bounds])


@dataclass(frozen=True, eq=False)
class Matches:
    """The matcher's output. One-dimensional fields are for all sizes and the first threshold."""

    outcomes: NDArray[np.uint8]  # [size, threshold, rank]
    tp: IndexArray  # [class, size, threshold, limit]
    dropped_count: int  # detections past the protocol's limit for an image and class
    truth_counts: NDArray[np.int64]  # [class, size]
    is_counted: BoolArray  # [truth row, size]: whether a miss lowers recall
    matched_detection: IndexArray  # by truth row: its highest-scoring detection, or -1
    matched_iou: FloatArray
    first_detection: IndexArray  # by truth row: its first detection in array order, or -1
    first_detection_iou: FloatArray

    @property
    def outcome(self) -> NDArray[np.uint8]:
        return np.asarray(self.outcomes[0, 0])


class NearestTruths(NamedTuple):
    """The truth of highest IoU for each detection: [:, 0] in its class, [:, 1] in any other."""

    row: IndexArray  # -1 where no truth overlaps the detection
    iou: FloatArray
    is_match: BoolArray  # whether the protocol would match that IoU


def rank_detections(
    truth: Truth, detections: Detections, class_count: int, *, quicksort_ties: bool = False
) -> Ranking:
    """Group the rows of `truth` and `detections` by class, and sort the detections by score."""
    image_count = _count_images(truth, detections)

    def group_by_class(boxes: Truth | Detections) -> tuple[IndexArray, NDArray[np.int64]]:
        is_sorted = (boxes.image[:-1] <= boxes.image[1:]).all()
        rows = None if is_sorted else _core.group_rows(boxes.image, image_count)[0]
        return _core.group_rows(boxes.class_id, class_count, rows)

    if quicksort_ties:
        order, starts = _rank_by_quicksort(detections, class_count)
    else:
        order, starts = group_by_class(detections)
        score = detections.score
        run_over_classes(
            starts, lambda first, end: _core.sort_by_score(score, order, starts[first : end + 1])
        )
    return Ranking(image_count, order, starts, *group_by_class(truth))


def _rank_by_quicksort(
    detections: Detections, class_count: int
) -> tuple[IndexArray, NDArray[np.int64]]:
    # NumPy's order of equal doubles depends on the processor. Long doubles still use the
    # quicksort that voc_eval was written for, which is the same on every processor.
    order, starts = _core.group_rows(detections.class_id, class_count)
    for rows in np.split(order, starts[1:-1]):
        rows[:] = rows[np.argsort(-detections.score[rows].astype(np.longdouble))]
    return order, starts


def get_truth_kinds(truth: Truth, protocol: Protocol) -> NDArray[np.uint8]:
    """Return the `TruthKind` of each row of `truth` under `protocol`."""
    kinds = np.zeros(len(truth), np.uint8)
    difficult_kind = TruthKind.ABSENT if protocol.drops_difficult else TruthKind.DIFFICULT
    if truth.difficult is not None and not protocol.use_difficult:
        kinds[truth.difficult] = difficult_kind
    # pycocotools overwrites `ignore` with `iscrowd`, so its protocol disregards the flag.
    if truth.ignore is not None and not (protocol.crowds or protocol.use_difficult):
        kinds[truth.ignore] = difficult_kind
    if truth.crowd is not None:
        kinds[truth.crowd] = TruthKind.CROWD if protocol.crowds else difficult_kind
    return kinds


def match_detections(
    truth: Truth,
    detections: Detections,
    ranking: Ranking,
    protocol: Protocol,
    thresholds: Sequence[float],
    *,
    by_size: bool = False,
) -> Matches:
    """Match at each of the IoU `thresholds`: for all sizes and, if `by_size`, for SIZE_RANGES."""
    full_range = (0, 1e10) if protocol.by_size else (-np.inf, np.inf)
    size_ranges = np.array([full_range, *(SIZE_RANGES.values() if by_size else ())], float)
    kinds, ious = get_truth_kinds(truth, protocol), np.array(thresholds, float)
    matcher = _core.Matcher(truth, detections, ranking, protocol, kinds, ious, size_ranges)
    run_over_classes(ranking.starts, matcher.match_classes)

    is_counted = np.asarray(matcher.is_counted).view(bool).T
    cumulative_counts = np.zeros((len(truth) + 1, len(size_ranges)), np.int64)
    np.cumsum(is_counted, axis=0, out=cumulative_counts[1:])
    index_of_row = np.empty_like(ranking.truth_order)
    index_of_row[ranking.truth_order] = np.arange(len(truth))
    return Matches(
        outcomes=np.asarray(matcher.outcomes),
        tp=np.asarray(matcher.tp).cumsum(axis=2, dtype=np.int32).swapaxes(2, 3),
        dropped_count=int(np.sum(matcher.dropped_counts)),
        truth_counts=np.diff(cumulative_counts[ranking.truth_starts], axis=0),
        is_counted=is_counted[index_of_row],
        matched_detection=np.asarray(matcher.matched_detection)[index_of_row],
        matched_iou=np.asarray(matcher.matched_iou)[index_of_row],
        first_detection=np.asarray(matcher.first_detection)[index_of_row],
        first_detection_iou=np.asarray(matcher.first_detection_iou)[index_of_row],
    )


def find_nearest_truths(truth: Truth, detections: Detections, protocol: Protocol) -> NearestTruths:
    """Find the rows of `truth` that overlap each of `detections` most, whatever its score."""
    order, starts = _core.group_rows(truth.image, _count_images(truth, detections))
    return NearestTruths(*_core.find_nearest_truths(truth, detections, protocol, order, starts))


def _count_images(truth: Truth, detections: Detections) -> int:
    return int(max(truth.image.max(initial=0), detections.image.max(initial=0))) + 1


def run_over_classes(starts: NDArray[np.int64], task: Callable[[int, int], None]) -> None:
    """Call `task(first, end)` in threads, on class ranges with about equally many detections."""
    class_count = len(starts) - 1
    thread_count = min(int(starts[-1]) // _DETECTIONS_PER_THREAD, class_count)
    if thread_count < 2 or (thread_count := min(thread_count, get_usable_core_count())) < 2:
        task(0, class_count)
        return
    bounds = np.searchsorted(starts, np.linspace(0, starts[-1], thread_count + 1)[1:-1]).tolist()
    with ThreadPoolExecutor(thread_count) as executor:
        list(executor.map(task, [0, *bounds], [*bounds, class_count]))
