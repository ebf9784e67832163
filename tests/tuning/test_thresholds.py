import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.simulation import simulate_detections

import darkmap
from darkmap.analysis.dependence import SamplingUnits
from darkmap.scoring import get_protocol
from darkmap.tuning.thresholds import (
    CONFIDENCE,
    Objective,
    RatioSums,
    ThresholdTable,
    sum_by_threshold,
)

TP_PROBABILITIES = {
    "steep": lambda score: 1 / (1 + np.exp(-12 * (score - 0.4))),
    "gradual": np.sqrt,
    "flat": lambda score: np.full(len(score), 0.895),
}


def simulate_result(rng, image_count, tp_probability, clustered_ratio=0.0, class_count=1):
    """Make each detection a TP with `tp_probability(score)`, and miss a tenth of the objects.

    In `clustered_ratio` of the images, one random number decides all detections.
    """
    image = np.repeat(np.arange(image_count), rng.poisson(5, image_count))
    score, box_random, miss_random = rng.random((3, len(image)))
    is_clustered, image_random = rng.random(image_count) < clustered_ratio, rng.random(image_count)
    is_object = np.where(is_clustered[image], image_random[image], box_random) < tp_probability(
        score
    )
    boxes = 20.0 * np.arange(len(image))[:, None] * [1, 0, 1, 0] + [0, 0, 10, 10]
    class_id, class_names = rng.integers(0, class_count, len(image)), [*"abcdefghij"][:class_count]
    truth = darkmap.Truth(image, class_id, boxes, class_names=class_names)[is_object]
    detections = darkmap.Detections(image, class_id, boxes, score)[miss_random > 0.1]
    return darkmap.Result.from_boxes(truth, detections, get_protocol("voc12"))


def create_table(result):
    return ThresholdTable(result, SamplingUnits.from_image_count(result.images))


def select_threshold(table, objective):
    return table.get_threshold(table.select_index(objective), objective)


def score_with_class_thresholds(tuning):
    result = tuning.chosen.result
    limits = np.full(len(result.classes), tuning.threshold.thresh)
    for class_id, threshold in tuning.class_thresholds.items():
        limits[class_id] = threshold.thresh
    retained_detections = result.detections[
        result.detections.score > limits[result.detections.class_id]
    ]
    return darkmap.score(result.truth, retained_detections, result.protocol.name, thresh=0)


@pytest.mark.parametrize("clustered_ratio", [0, 0.5])
@pytest.mark.parametrize("shape", TP_PROBABILITIES)
def test_bounds_hold_on_new_images_with_the_stated_confidence(shape, clustered_ratio):
    rng, probability = np.random.default_rng(0), TP_PROBABILITIES[shape]
    population = simulate_result(rng, 20_000, probability, clustered_ratio).threshold_curve()
    tables = [
        create_table(simulate_result(rng, 150, probability, clustered_ratio)) for _ in range(100)
    ]
    for objective in Objective(), Objective("precision", 0.9), Objective("recall", 0.7):
        thresholds = [select_threshold(table, objective) for table in tables]
        indices = np.searchsorted(population.thresh, [item.thresh for item in thresholds])
        for metric in ("precision", "recall"):
            bounds = np.array([getattr(item, f"min_{metric}") for item in thresholds])
            actual = getattr(population, metric)[indices]
            assert np.mean(actual >= bounds) >= CONFIDENCE
            assert np.median(actual - bounds) < 0.1
            if metric == objective.metric:
                assert [item.meets_aim for item in thresholds] == list(bounds >= objective.minimum)


def test_bounds_hold_on_video_frames():
    truth, (detections,) = simulate_detections(10**6, 20_000, 1, [1.5])
    population, outcomes = darkmap.score(truth, detections).threshold_curve(), []
    for seed in range(60):
        truth, (detections,) = simulate_detections(seed, 800, 1, [1.5], clip_length=16)
        threshold = darkmap.tune(truth, detections, min_precision=0.7).threshold
        actual = population.precision[np.searchsorted(population.thresh, threshold.thresh)]
        outcomes.append((actual >= threshold.min_precision, threshold.min_precision > 0.5))
    assert (np.mean(outcomes, axis=0) >= CONFIDENCE).all()


def test_few_clips_give_no_bound_and_use_the_measured_precision():
    truth, (detections,) = simulate_detections(0, 200, 1, [1.5], clip_length=40)
    tuning = darkmap.tune(truth, detections, min_precision=0.9)
    threshold = tuning.threshold
    assert (threshold.min_precision, threshold.min_recall, threshold.meets_aim) == (0, 0, False)
    assert 0.9 <= threshold.precision < 0.92
    assert tuning.to_dict()["resampled"] == "blocks"


def test_explicit_groups_widen_the_bounds_of_shuffled_frames():
    truth, (detections,) = simulate_detections(0, 400, 1, [1.5], clip_length=20)
    new_index = np.random.default_rng(0).permutation(400)
    truth = darkmap.Truth(new_index[truth.image], truth.class_id, truth.boxes)
    detections = darkmap.Detections(
        new_index[detections.image], detections.class_id, detections.boxes, detections.score
    )
    clips = np.argsort(new_index) // 20
    by_image = darkmap.tune(truth, detections).threshold
    by_clip = darkmap.tune(truth, detections, by=clips, resample_groups=True).threshold
    assert by_clip.thresh == by_image.thresh
    assert by_clip.recall - by_clip.min_recall > 3 * (by_image.recall - by_image.min_recall)


def test_class_bounds_hold_simultaneously():
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(40):
        result = simulate_result(rng, 500, TP_PROBABILITIES["flat"], class_count=10)
        tuning = darkmap.tune(result.truth, result.detections, min_precision=0.8)
        outcomes.append(
            max(item.min_precision for item in tuning.class_thresholds.values()) <= 0.895
        )
    assert np.mean(outcomes) >= CONFIDENCE


@settings(max_examples=25)
@given(st.integers(0, 999), st.sampled_from(["precision", "recall"]), st.sampled_from([0.6, 0.8]))
def test_class_thresholds_meet_the_objective_together(seed, metric, minimum):
    rng = np.random.default_rng(seed)
    truth, (detections,) = simulate_detections(seed, 200, 12, [2])
    is_tp, exponents = detections.boxes[:, 1] == 0, rng.uniform(0.1, 4, 12)[detections.class_id]
    scores = detections.score ** np.where(is_tp, exponents, 1)
    detections = darkmap.Detections(detections.image, detections.class_id, detections.boxes, scores)
    tuning = darkmap.tune(truth, detections, protocol="voc12", **{f"min_{metric}": minimum})
    deployed = score_with_class_thresholds(tuning)
    assert tuning.combined[:3] == pytest.approx((deployed.precision, deployed.recall, deployed.f1))
    overall_bound = getattr(tuning.threshold, f"min_{metric}")
    assert getattr(tuning.combined, f"min_{metric}") >= min(minimum, overall_bound - 0.001)


def test_class_that_cannot_meet_the_objective_keeps_the_overall_threshold():
    truth, (detections,) = simulate_detections(0, 300, 3, [3])
    is_missed = (
        (detections.class_id == 0) & (detections.boxes[:, 1] == 0) & (detections.image % 2 == 0)
    )
    tuning = darkmap.tune(truth, detections[~is_missed], min_recall=0.7)
    assert [item.meets_aim for item in tuning.class_thresholds.values()] == [False, True, True]
    assert tuning.class_thresholds[0].thresh == tuning.threshold.thresh


def test_class_thresholds_do_not_lower_the_overall_f1():
    for seed in range(10):
        truth, (detections,) = simulate_detections(seed, 60, 4, [0.5])
        tuning = darkmap.tune(truth, detections, protocol="voc12")
        assert score_with_class_thresholds(tuning).f1 >= tuning.threshold.f1


@given(st.integers(0, 1000), st.sampled_from([None, 0, 2]), st.integers(0, 999))
def test_incremental_sums_equal_the_sums_of_unit_counts(seed, class_id, index):
    result = simulate_result(np.random.default_rng(seed), 12, np.sqrt, class_count=3)
    thresholds, truth, detections = result.threshold_curve().thresh, result.truth, result.detections
    units = SamplingUnits(np.arange(12, dtype=np.int32) % 5, "groups")

    def count_by_unit(boxes):
        selected = boxes if class_id is None else boxes[boxes.class_id == class_id]
        return np.bincount(units.image_unit[selected.image], minlength=5)

    is_above_threshold = detections.score > thresholds[index]
    tp = count_by_unit(detections[is_above_threshold & (result.outcome == 1)])
    denominators = count_by_unit(detections[is_above_threshold]), count_by_unit(truth)
    actual_sums = sum_by_threshold(result, units, class_id, thresholds)
    for sums, denominator in zip(actual_sums, denominators, strict=True):
        expected = [column.item() for column in RatioSums.from_counts(tp, denominator)]
        assert [column[index] for column in sums] == expected


def test_independent_boxes_get_wilsons_bound():
    boxes = np.tile([0, 0, 9, 9], (500, 1))
    truth = darkmap.Truth(range(450), [0] * 450, boxes[:450], class_names=["a"])
    detections = darkmap.Detections(range(500), [0] * 500, boxes, [0.5] * 500)
    threshold = select_threshold(create_table(darkmap.score(truth, detections)), Objective())
    assert (threshold.thresh, threshold.precision) == (0.499, 0.9)
    assert threshold.min_precision == pytest.approx(0.8644, abs=3e-4)


@pytest.mark.parametrize("metric", ["precision", "recall"])
def test_unreachable_objective_is_relaxed_to_the_closest(metric):
    table = create_table(simulate_result(np.random.default_rng(1), 100, np.sqrt))
    relaxed = Objective(metric, 0.999).relax([table])
    assert table.can_meet(relaxed)
    assert not table.can_meet(Objective(metric, relaxed.minimum + 0.001))
    unreachable_threshold, relaxed_threshold = (
        select_threshold(table, item) for item in (Objective(metric, 0.999), relaxed)
    )
    assert (
        unreachable_threshold.meets_aim,
        relaxed_threshold.meets_aim,
        unreachable_threshold.thresh,
    ) == (False, True, relaxed_threshold.thresh)


def test_one_image_gives_no_bound():
    table = create_table(simulate_result(np.random.default_rng(0), 1, np.ones_like))
    threshold = select_threshold(table, Objective("precision", 0.5))
    assert (threshold.precision, threshold.min_precision, threshold.meets_aim) == (1, 0, False)
