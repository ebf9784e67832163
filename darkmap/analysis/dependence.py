"""Detect serial dependence between images, and choose the units that the bootstrap resamples.

Consecutive video frames repeat the same objects and the same errors. Resampling them one by one
underestimates the variance, so dependent images are resampled in blocks of consecutive images.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np

from darkmap.analysis.label_similarity import measure_label_similarity
from darkmap.boxes import BoolArray, FloatArray, IndexArray, IntArray, Truth
from darkmap.errors import format_count
from darkmap.scoring import Scores
from darkmap.scoring.matching import Outcome

# Five units all favour one of two equal models with probability 1/16, which exceeds 5 %.
MIN_UNITS = 6

# Independent images exceed this z-score of the lag-1 autocorrelation with probability 0.001.
_MIN_Z_SCORE = 3.0
_RUNS_PER_BLOCK = 3.0
# Each block boundary splits a run of dependent images, and the block length is itself an estimate.
# Without this factor, a 95 % interval covers the true difference in 91 % of simulated datasets.
_BLOCK_ERROR_SCALE = 1.15
# Adjacent images are video frames if both their errors and their labels are at least this similar.
_MIN_FRAME_AUTOCORRELATION = 0.25
_MIN_FRAME_LABEL_SIMILARITY = 0.2
# Other dependence, such as a dataset that is sorted by site, never leaves fewer blocks than this.
_MIN_BLOCKS_WITHOUT_FRAMES = 20
# Residuals use each class's highest-ranked detections, up to this multiple of its object count.
_DETECTIONS_PER_OBJECT = 2
_MIN_CLIP_FRAME_RATIO = 0.05  # of the images; smaller clips barely affect the variance
_MAX_CAMERA_COUNT = 16  # whose frames alternate in the order of names

_DIGITS = re.compile(r"[0-9]+")
_TOKEN_SEPARATOR = re.compile(r"[-_ /\\]")

type UnitKind = Literal["images", "blocks", "groups"]


@dataclass(frozen=True, eq=False)
class SamplingUnits:
    """A partition of the images into units that are treated as independent."""

    image_unit: IndexArray  # the unit of each image, numbered from 0 without gaps
    kind: UnitKind = "images"
    has_video_frames: bool = False
    run_length: float = 1  # how many consecutive video frames are correlated

    @classmethod
    def from_image_count(cls, image_count: int) -> Self:
        """Make each image its own unit."""
        return cls(np.arange(image_count, dtype=np.int32))

    @property
    def count(self) -> int:
        return int(self.image_unit.max()) + 1

    @property
    def noun(self) -> str:
        """The singular of `kind`."""
        return self.kind.removesuffix("s")

    @property
    def error_scale(self) -> float:
        """The factor that corrects a standard error that is estimated from these units."""
        return _BLOCK_ERROR_SCALE if self.kind == "blocks" else 1.0

    @property
    def within_groups(self) -> SamplingUnits:
        """The units for one group's metrics, which differences between groups do not affect."""
        is_unchanged = self.has_video_frames or self.kind != "blocks"
        return self if is_unchanged else self.from_image_count(len(self.image_unit))

    def describe(self) -> str:
        """Return a sentence that states what is resampled, and why."""
        if self.kind != "blocks":
            return f"The bootstrap resamples {format_count(self.count, self.noun)}."
        cause = "Consecutive images are correlated"
        if self.has_video_frames:
            cause += ", as video frames are"
        blocks = format_count(self.count, "block")
        block_length = int(np.bincount(self.image_unit).max())
        if self.count < MIN_UNITS:
            return f"{cause}, and amount to only {blocks} of up to {block_length:,} images."
        return f"{cause}, so the bootstrap resamples {blocks} of up to {block_length:,} images."


class DependenceEvidence(NamedTuple):
    """The per-image data of one result from which dependence is estimated."""

    residuals: FloatArray  # [recall or precision, image]
    orders: IntArray  # [order, position]; see `_list_image_orders`
    label_similarities: FloatArray  # by order; see `measure_label_similarity`
    continues_clip: BoolArray  # [order, position]; likewise


def find_sampling_units(scores: Scores) -> SamplingUnits:
    """Choose the units for the metrics of one result."""
    return choose_sampling_units([collect_evidence(scores)])


def collect_evidence(scores: Scores) -> DependenceEvidence:
    """Compute the evidence of dependence in `scores`, without matching again."""
    orders = _list_image_orders(scores.truth, scores.images)
    return DependenceEvidence(
        _compute_residuals(scores, scores.images),
        orders,
        *measure_label_similarity(scores.truth, orders),
    )


def choose_sampling_units(evidence: Sequence[DependenceEvidence]) -> SamplingUnits:
    """Return the coarsest units that any order of the images requires.

    `evidence` has one item for each result on the same images; the first is the baseline.
    """
    # Arrays without image names end at their last box, so results may differ in image count.
    longest_evidence = max(evidence, key=lambda item: item.orders.shape[1])
    residuals = np.zeros((len(evidence), *longest_evidence.residuals.shape))
    for padded, item in zip(residuals, evidence, strict=True):
        padded[:, : item.residuals.shape[1]] = item.residuals
    series = np.vstack([*residuals, *(residuals[1:] - residuals[0])])
    deviations = series.std(axis=1, keepdims=True)
    series = np.divide(series, deviations, out=np.zeros_like(series), where=deviations > 1e-9)
    by_order = zip(
        longest_evidence.orders,
        longest_evidence.label_similarities,
        longest_evidence.continues_clip,
        strict=True,
    )
    choices = (
        _merge_clips(_choose_blocks(series[:, order], order, similarity), order, continues_clip)
        for order, similarity, continues_clip in by_order
    )
    return min(choices, key=lambda units: units.count)


def get_natural_sort_key(name: str) -> tuple[str, str]:
    """Return a key that sorts "camera 2" before "camera 10", ignoring case."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), name.casefold()), name


def _choose_blocks(series: FloatArray, order: IntArray, label_similarity: float) -> SamplingUnits:
    """Partition `order` into equal blocks, if the rows of `series` are autocorrelated."""
    image_count = len(order)
    products = (series[:, 1:] * series[:, :-1]).sum(axis=0)
    # The statistic is self-normalized, so that two adjacent outliers are not significant.
    if products.sum() <= _MIN_Z_SCORE * np.linalg.norm(products):
        return SamplingUnits.from_image_count(image_count)

    autocorrelation = _compute_autocorrelation(series)
    positive_lag_count = int(np.argmax(np.append(autocorrelation, 0) <= 0))
    # For clips of m equally correlated frames, this is m.
    run_length = float(2 * autocorrelation[:positive_lag_count].sum() / autocorrelation[0])
    block_count = max(math.floor(image_count / (_RUNS_PER_BLOCK * run_length)), 1)
    has_video_frames = bool(
        autocorrelation[0] >= _MIN_FRAME_AUTOCORRELATION
        and label_similarity >= _MIN_FRAME_LABEL_SIMILARITY
    )
    if not has_video_frames:
        block_count = max(block_count, _MIN_BLOCKS_WITHOUT_FRAMES)
    if block_count >= image_count:
        return SamplingUnits.from_image_count(image_count)
    image_unit = np.empty(image_count, np.int32)
    image_unit[order] = np.arange(image_count) * block_count // image_count
    if has_video_frames:
        return SamplingUnits(image_unit, "blocks", has_video_frames=True, run_length=run_length)
    return SamplingUnits(image_unit, "blocks")


def _merge_clips(units: SamplingUnits, order: IntArray, continues_clip: BoolArray) -> SamplingUnits:
    """Move each clip, whole, into the one of `units` in which it starts.

    Residuals cannot reveal a few clips of similar difficulty, or clips among many photos.
    """
    if continues_clip.mean() < _MIN_CLIP_FRAME_RATIO:
        return units
    clip_start = np.maximum.accumulate(np.where(continues_clip, 0, np.arange(len(order))))
    image_unit = np.empty_like(units.image_unit)
    image_unit[order] = np.unique_inverse(units.image_unit[order[clip_start]]).inverse_indices
    return SamplingUnits(image_unit, "blocks", has_video_frames=True, run_length=units.run_length)


def _compute_autocorrelation(series: FloatArray) -> FloatArray:
    """Return the pooled autocorrelation of the rows of `series` at lags 1, 2, ..."""
    length = series.shape[1]
    padded_length = 1 << (2 * length).bit_length()
    power = (np.abs(np.fft.rfft(series, padded_length)) ** 2).sum(axis=0)
    autocovariance = np.fft.irfft(power, padded_length)
    return np.asarray(autocovariance[1:length] / autocovariance[0])


def _compute_residuals(scores: Scores, image_count: int) -> FloatArray:
    """Return how far each image's recall and precision are above those of its classes.

    Subtracting each class's mean keeps a dataset that is sorted by class independent.
    """
    truth, detections, matches = scores.truth, scores.detections, scores.matches
    rows, weights, is_tp = _compute_top_detection_weights(scores)
    row_weights = np.zeros(len(detections) + 1)  # row -1 is that of a missed object
    row_weights[rows] = weights
    objects = np.flatnonzero(matches.is_counted[:, 0])
    recall = _sum_class_residuals(
        row_weights[matches.matched_detection[objects]],
        np.ones(len(objects)),
        truth.class_id[objects],
        truth.image[objects],
        image_count,
    )
    precision = _sum_class_residuals(
        is_tp.astype(float), weights, detections.class_id[rows], detections.image[rows], image_count
    )
    return np.stack([recall, precision])


def _compute_top_detection_weights(scores: Scores) -> tuple[IntArray, FloatArray, BoolArray]:
    """Return the rows of the detections that determine AP, their weights, and which are TPs.

    A weight falls linearly with the rank in the class, so it is independent of score calibration.
    Tied scores get one weight, because their ranks follow the image order.
    """
    ranking, score = scores.ranking, scores.detections.score
    starts, ends = ranking.starts[:-1], ranking.starts[1:]
    limits = _DETECTIONS_PER_OBJECT * scores.matches.truth_counts[:, 0]
    counts = np.minimum(limits, ends - starts)
    class_id = np.repeat(np.arange(len(counts)), counts)
    indices = np.arange(len(class_id))
    class_rank = indices - (counts.cumsum() - counts)[class_id]
    ranks = starts[class_id] + class_rank
    top_scores, outcome = score[ranking.order[ranks]], scores.matches.outcome[ranks]

    is_first_of_tie = (class_rank == 0) | (top_scores != np.roll(top_scores, 1))
    tie_rank = class_rank[np.maximum.accumulate(np.where(is_first_of_tie, indices, 0))]
    weights = 1 - tie_rank / limits[class_id]

    # A tie that extends past the limit would keep only its first images, so all of it is excluded.
    next_score, is_cut = np.full(len(counts), -np.inf), starts + counts < ends
    next_score[is_cut] = score[ranking.order[(starts + counts)[is_cut]]]
    is_included = (top_scores > next_score[class_id]) & (outcome != Outcome.IGNORED)
    return (
        ranking.order[ranks[is_included]],
        weights[is_included],
        outcome[is_included] == Outcome.TP,
    )


def _sum_class_residuals(
    values: FloatArray, weights: FloatArray, class_id: IntArray, image: IntArray, image_count: int
) -> FloatArray:
    """Sum the boxes' deviations from their class's weighted mean, for each image.

    Each sum is divided by the square root of its weight, so that crowded images do not dominate.
    """
    class_sums, class_weights = (
        np.bincount(class_id, weights * values),
        np.bincount(class_id, weights),
    )
    deviations = values - class_sums[class_id] / class_weights[class_id]
    sums = np.bincount(image, weights * deviations, image_count).astype(float)
    image_weights = np.bincount(image, weights, image_count)
    if (has_boxes := image_weights > 0).any():
        scaled = sums[has_boxes] / np.sqrt(image_weights[has_boxes])
        sums[has_boxes] = scaled - scaled.mean()
    return sums


def _list_image_orders(truth: Truth, image_count: int) -> IntArray:
    """Return the distinct orders in which the frames of a video may be consecutive."""
    orders, names = [list(range(image_count))], truth.image_names
    if len(names) == image_count:
        # Names of one length have zero-padded numbers, and sort much faster without the key.
        keys = names if len(set(map(len, names))) == 1 else list(map(get_natural_sort_key, names))
        by_name = sorted(range(image_count), key=keys.__getitem__)
        for order in by_name, _separate_cameras(by_name, names):
            if order not in orders:
                orders.append(order)
    return np.array(orders)


def _separate_cameras(order: list[int], names: Sequence[str]) -> list[int]:
    """Sort `order` by the last token of each name, if few tokens recur, as in 0001_left.jpg."""

    def get_last_token(image: int) -> str:
        stem = names[image].rpartition(".")[0] or names[image]
        return _TOKEN_SEPARATOR.split(stem)[-1]

    tokens = set(map(get_last_token, order[: 2 * _MAX_CAMERA_COUNT]))
    return sorted(order, key=get_last_token) if len(tokens) <= _MAX_CAMERA_COUNT else order
