"""The confusion matrix."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from darkmap.analysis.error_analysis import ErrorAnalysis
from darkmap.boxes import BoolArray, Detections, IntArray, Truth
from darkmap.scoring import Scores
from darkmap.scoring.matching import find_nearest_truths
from darkmap.scoring.protocols import Protocol


@dataclass(frozen=True, eq=False)
class Confusion:
    """A sparse confusion matrix, indexed as `Result.classes` with the background last.

    A class's diagonal cell is its TP count. The rest of its row sums to its FN count, and the
    rest of its column to its FP count.
    """

    background_index: int
    truth_index: IntArray
    detected_index: IntArray
    count: IntArray

    @property
    def matrix(self) -> NDArray[np.int64]:
        """The dense matrix, indexed by [labeled class, detected class]."""
        return self.build_submatrix(np.arange(self.background_index))

    @property
    def is_misclassification(self) -> BoolArray:
        """Whether each cell is between two different classes, neither of them the background."""
        is_foreground = np.maximum(self.truth_index, self.detected_index) < self.background_index
        return np.asarray(is_foreground & (self.truth_index != self.detected_index))

    def build_submatrix(self, class_indices: IntArray) -> NDArray[np.int64]:
        """Return the matrix of `class_indices`, any other classes as one, and the background."""
        class_count = len(class_indices)
        size = class_count + 1 + (class_count < self.background_index)
        index_map = np.full(self.background_index + 1, class_count)
        index_map[class_indices], index_map[-1] = np.arange(class_count), size - 1
        matrix = np.zeros((size, size), np.int64)
        np.add.at(matrix, (index_map[self.truth_index], index_map[self.detected_index]), self.count)
        return matrix

    def rank_confused_classes(self) -> IntArray:
        """Return the classes that have boxes, by misclassification count and then by box count."""
        indices = np.concatenate([self.truth_index, self.detected_index])
        box_counts, misclassification_counts = (
            np.bincount(indices, np.tile(weights, 2), self.background_index + 1)[:-1]
            for weights in (self.count, self.count * self.is_misclassification)
        )
        order = np.lexsort((-box_counts, -misclassification_counts))
        return order[box_counts[order] > 0]


def compute_confusion(result: Scores, errors: ErrorAnalysis) -> Confusion:
    """Count the protocol's TPs, the misclassifications, and other errors as background."""
    background_index = len(result.classes)
    index_of_class = np.zeros(len(result.truth.class_names), np.int64)
    index_of_class[[row.id for row in result.classes]] = np.arange(background_index)
    fn, fp = result.truth[errors.fn.row], result.detections[errors.fp.row]

    paired_fn_rows, paired_fp_rows = pair_misclassifications(fn, fp, result.protocol)
    fn_columns = np.full(len(fn), background_index)
    fn_columns[paired_fn_rows] = index_of_class[fp.class_id[paired_fp_rows]]
    fp_columns = index_of_class[np.delete(fp.class_id, paired_fp_rows)]
    tp_indices = index_of_class[result.truth.class_id[errors.tp]]

    rows = np.concatenate(
        [tp_indices, index_of_class[fn.class_id], np.full(len(fp_columns), background_index)]
    )
    columns = np.concatenate([tp_indices, fn_columns, fp_columns])
    size = background_index + 1
    cells, counts = np.unique(rows * size + columns, return_counts=True)
    return Confusion(background_index, cells // size, cells % size, counts)


def pair_misclassifications(
    fn: Truth, fp: Detections, protocol: Protocol
) -> tuple[IntArray, IntArray]:
    """Pair each of `fn` with the first of `fp` that matches it with another class.

    `fp` must be in descending order of score. Returns the paired rows of `fn` and of `fp`.
    """
    nearest_rows, _, is_match = find_nearest_truths(fn, fp, protocol)
    fp_rows = np.flatnonzero(is_match[:, 1])
    fn_rows, first_indices = np.unique(nearest_rows[fp_rows, 1], return_index=True)
    return fn_rows, fp_rows[first_indices]
