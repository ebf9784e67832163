"""Precision-recall curves."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from darkmap.boxes import BoolArray, FloatArray


class Curve(NamedTuple):
    """The precision and recall of one class at each rank."""

    score: FloatArray
    precision: FloatArray
    recall: FloatArray

    def simplify(self) -> Curve:
        """Return the same line with fewer points: each TP, the rank before it, and both ends."""
        is_retained = np.diff(self.recall, prepend=-1) > 0
        is_retained[:-1] |= is_retained[1:]
        is_retained[-1:] = True
        return Curve(*(column[is_retained] for column in self))


@dataclass(frozen=True, eq=False)
class PRCurves:
    """Interpolated curves at one IoU threshold. The rows are those of `Result.classes`."""

    recall: FloatArray
    precision: FloatArray  # [row, recall level]
    ap: FloatArray
    is_in_mean: BoolArray

    @property
    def mean_precision(self) -> FloatArray:
        return self._average_classes(self.precision)

    @property
    def map(self) -> float:
        return float(self._average_classes(self.ap))

    def _average_classes(self, values: FloatArray) -> FloatArray:
        class_count = max(int(self.is_in_mean.sum()), 1)
        return np.asarray(values[self.is_in_mean].sum(axis=0) / class_count)
