"""AP on subsets and bootstrap samples of the images, without matching again."""

from collections.abc import Iterator

import numpy as np

from darkmap import _core
from darkmap.boxes import FloatArray, IndexArray
from darkmap.scoring import _curves
from darkmap.scoring.average_precision import RankedLists, make_ap_function
from darkmap.scoring.protocols import Protocol

_MAX_BATCH_SIZE = 64  # MAX_SAMPLES in _curves.pyx
_MAX_VALUES_PER_BATCH = 2**23


def split_by_group(
    lists: RankedLists, group_of_image: IndexArray
) -> tuple[RankedLists, IndexArray]:
    """Split `lists` into one for each group and class with objects. Also return their groups."""
    class_count, group_count = len(lists.starts) - 1, int(group_of_image.max()) + 1
    key_offset = group_of_image.astype(np.int64) * class_count
    keys, truth_list = np.unique(
        key_offset[lists.truth_image] + lists.truth_list, return_inverse=True
    )
    ranks = _core.group_rows(group_of_image[lists.image], group_count)[0]
    class_id = np.repeat(np.arange(class_count), np.diff(lists.starts))
    rank_keys = (key_offset[lists.image] + class_id)[ranks]
    is_selected = np.isin(rank_keys, keys)
    ranks = ranks[is_selected]
    group_lists = RankedLists(
        outcomes=lists.outcomes.take(ranks, axis=1),
        starts=np.append(np.searchsorted(rank_keys[is_selected], keys), len(ranks)),
        image=lists.image[ranks],
        truth_list=truth_list.astype(np.int32),
        truth_image=lists.truth_image,
    )
    return group_lists, (keys // class_count).astype(np.int32)


def compute_mean_ap(lists: RankedLists, protocol: Protocol) -> FloatArray:
    """Return the AP of each of `lists`, averaged over its IoU thresholds."""
    ap, _ = make_ap_function(lists, protocol, weighted=False)(np.ones((1, 1), np.int32), None)
    return np.asarray(ap[:, :, 0].mean(axis=1))


def compute_bootstrap_ap(
    lists: RankedLists, protocol: Protocol, unit_of_image: IndexArray, sample_count: int
) -> Iterator[FloatArray]:
    """Yield AP by [list, bootstrap sample] in batches; NaN where a sample has no object of a list.

    The images of one unit, such as a video, are sampled together. `unit_of_image` counts from 0
    without gaps.
    """
    unit_lists = lists._replace(
        image=unit_of_image[lists.image], truth_image=unit_of_image[lists.truth_image]
    )
    compute_ap = make_ap_function(unit_lists, protocol, weighted=True)
    unit_count = int(unit_of_image.max()) + 1
    values_per_sample = max(unit_count, len(lists.starts) * len(lists.outcomes))
    batch_size = min(max(_MAX_VALUES_PER_BATCH // values_per_sample, 1), _MAX_BATCH_SIZE)
    for first in range(0, sample_count, batch_size):
        weights = _curves.draw_counts(unit_count, first, min(batch_size, sample_count - first))
        ap, truth_counts = compute_ap(weights, None)
        yield np.where(truth_counts, ap.mean(axis=1), np.nan)
