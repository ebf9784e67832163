"""Metrics for groups of images, such as cameras or sites, from one matching of all images."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from darkmap.analysis.bootstrap import (
    choose_sample_count,
    compute_group_means,
    compute_standard_deviations,
    correct_samples,
    count_distinct,
)
from darkmap.analysis.dependence import SamplingUnits, find_sampling_units, get_natural_sort_key
from darkmap.boxes import FloatArray, IndexArray, IntArray
from darkmap.scoring import Counts, Scores
from darkmap.scoring.matching import Outcome
from darkmap.scoring.resampling import compute_bootstrap_ap, compute_mean_ap, split_by_group


@dataclass(frozen=True)
class Group(Counts):
    """The metrics of one group of images.

    `images`, `truths` and `classes` are counts. `map` is the mean over the classes that have
    objects in the group, or None if there are none, and `noise` is its standard error.
    """

    name: str
    images: int
    truths: int
    classes: int
    map: float | None
    noise: float | None

    def to_dict(self) -> dict[str, Any]:
        field_names = ("name", "images", "truths", "classes", "map", "noise")
        return {name: getattr(self, name) for name in field_names} | super().to_dict()


class Grouping:
    """`scores` partitioned by `image_groups`, which has the group name of each image."""

    def __init__(self, scores: Scores, image_groups: Sequence[str]) -> None:
        self.scores, self.names = scores, sorted(set(image_groups), key=get_natural_sort_key)
        index_by_name = {name: index for index, name in enumerate(self.names)}
        self.group_of_image: IndexArray = np.array(
            [index_by_name[name] for name in image_groups], np.int32
        )
        self._ranked_lists, self._group_of_list = split_by_group(
            scores.get_ranked_lists(), self.group_of_image
        )

    @cached_property
    def map_by_group(self) -> list[float | None]:
        ap = compute_mean_ap(self._ranked_lists, self.scores.protocol)
        means = self._compute_means(ap[:, None])[:, 0]
        return [None if np.isnan(mean) else mean for mean in means.tolist()]

    @property
    def image_counts(self) -> list[int]:
        return self._sum_by_group(np.arange(len(self.group_of_image)))

    @property
    def object_counts(self) -> list[int]:
        return self._sum_by_group(self._ranked_lists.truth_image)

    def count_labeled_units(self, units: SamplingUnits) -> IntArray:
        """Count the `units` that contain each group's objects."""
        images = self._ranked_lists.truth_image
        return count_distinct(
            units.image_unit[images], self.group_of_image[images], len(self.names)
        )

    def resample(self, units: SamplingUnits, sample_count: int) -> FloatArray:
        """Return mAP by [group, bootstrap sample of `units`]; NaN for a group in too few units."""
        protocol = self.scores.protocol
        batches = compute_bootstrap_ap(self._ranked_lists, protocol, units.image_unit, sample_count)
        means = np.hstack([self._compute_means(ap) for ap in batches])
        return correct_samples(means, units, self.count_labeled_units(units))

    def compute_groups(self) -> tuple[Group, ...]:
        """Compute the metrics of each group, in the order of `names`."""
        scores = self.scores
        is_fp = (scores.outcome == Outcome.FP) & scores.is_above_threshold
        tp_images = scores.truth.image[scores.is_detected]
        tp, fp = self._sum_by_group(tp_images), self._sum_by_group(scores.detections.image[is_fp])
        fn = np.subtract(self.object_counts, tp).tolist()
        iou_sums = self._sum_by_group(tp_images, scores.matches.matched_iou[scores.is_detected])
        class_counts = np.bincount(self._group_of_list, minlength=len(self.names)).tolist()
        samples = self.resample(
            find_sampling_units(scores).within_groups, choose_sample_count(scores)
        )
        standard_errors = compute_standard_deviations(samples)
        group_fields = self.names, self.image_counts, self.object_counts, class_counts
        columns = tp, fp, fn, iou_sums, *group_fields, self.map_by_group, standard_errors
        return tuple(map(Group, *columns, strict=True))

    def _sum_by_group(self, images: IntArray, weights: FloatArray | None = None) -> list[Any]:
        return list(np.bincount(self.group_of_image[images], weights, len(self.names)).tolist())

    def _compute_means(self, ap: FloatArray) -> FloatArray:
        return compute_group_means(ap, self._group_of_list, len(self.names))
