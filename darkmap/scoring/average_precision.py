"""AP from ranked outcomes, for every protocol."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from darkmap import _core
from darkmap.boxes import FloatArray, IndexArray, Truth, validate_indices
from darkmap.scoring import _curves
from darkmap.scoring.matching import Ranking, run_over_classes
from darkmap.scoring.protocols import Protocol

MAX_IMAGE_WEIGHT = 1_000_000

type APFunction = Callable[[IndexArray, FloatArray | None], tuple[FloatArray, FloatArray]]


class RankedLists(NamedTuple):
    """Ranked lists of detections with one AP each: a class, or a class in a group of images."""

    outcomes: NDArray[np.uint8]  # [IoU threshold, rank]
    starts: NDArray[np.int64]  # the first rank of each list
    image: IndexArray  # by rank
    truth_list: IndexArray  # the list of each counted truth
    truth_image: IndexArray


@dataclass(frozen=True, eq=False)
class RankedOutcomes:
    """The output of matching that AP is computed from."""

    outcomes: NDArray[np.uint8]  # [IoU threshold, rank]
    ranking: Ranking
    image: IndexArray  # by detection row
    truth: Truth  # the counted objects only

    def to_lists(self, *, weighted: bool = True) -> RankedLists:
        """Return one list for each class. The detections' images are included if `weighted`."""
        image = self.image[self.ranking.order if weighted else slice(0)]
        truth = self.truth
        return RankedLists(self.outcomes, self.ranking.starts, image, truth.class_id, truth.image)


class AveragePrecision(NamedTuple):
    ap: FloatArray  # [class, IoU threshold]; 0 for a class without objects
    precision: FloatArray  # [class, recall level], at the first threshold
    truths: NDArray[np.int64]  # the object count of each class


def average_precision(
    ranked: RankedOutcomes, protocol: Protocol, weights: ArrayLike | None = None
) -> AveragePrecision:
    """Compute each class's AP at each IoU threshold from `ranked`, without matching again.

    Parameters
    ----------
    ranked
        The output of `Result.ranked()`.
    protocol
        The rules that reduce a precision-recall curve to its AP.
    weights
        An integer for each image: 0 excludes it, and 2 counts it twice.

    Examples
    --------
    >>> from darkmap.scoring import average_precision
    >>> result = darkmap.evaluate("cfg/shapes.data", "cfg/shapes.cfg", "cfg/shapes.weights")
    >>> first_half = [1] * 24 + [0] * 24
    >>> average_precision(result.ranked(), result.protocol, first_half).ap.shape
    (3, 1)
    """
    image_weights = np.ones(1, np.int32)
    if weights is not None:
        image_count = max(np.size(weights), ranked.ranking.image_count)
        image_weights = validate_indices("weights", weights, image_count, MAX_IMAGE_WEIGHT)
    precision = np.zeros((len(ranked.ranking.starts) - 1, protocol.points))
    weighted = weights is not None
    compute_ap = make_ap_function(ranked.to_lists(weighted=weighted), protocol, weighted=weighted)
    ap, truth_counts = compute_ap(image_weights[:, None], precision if protocol.points else None)
    return AveragePrecision(ap[:, :, 0], precision, truth_counts[:, 0].astype(np.int64))


def make_ap_function(lists: RankedLists, protocol: Protocol, *, weighted: bool) -> APFunction:
    """Return a function from weights by [image, sample] to the APs and truth counts of `lists`."""
    outcomes, starts, image, truth_list, truth_image = lists
    list_count = len(starts) - 1
    rows, truth_starts = _core.group_rows(truth_list, list_count)
    curves = _curves.Curves(
        outcomes, starts, truth_starts, image if weighted else None, truth_image[rows], protocol
    )

    def compute_ap(
        weights: IndexArray, precision: FloatArray | None
    ) -> tuple[FloatArray, FloatArray]:
        ap = np.zeros((list_count, len(outcomes), weights.shape[1]))
        truth_counts = np.zeros((list_count, weights.shape[1]))
        run_over_classes(starts, partial(curves.compute_ap, weights, ap, truth_counts, precision))
        return ap, truth_counts

    return compute_ap


def make_recall_levels(points: int) -> FloatArray:
    """Return `points` multiples of the step, rounded as by Darknet and by NumPy's linspace."""
    return np.arange(points) * (1 / (points - 1))
