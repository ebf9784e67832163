from copy import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.simulation import repeat_rows, simulate_detections, simulate_results

import darkmap
from darkmap.analysis.bootstrap import (
    BootstrapInput,
    Difference,
    compute_t_quantile,
    estimate_difference,
    estimate_ratio_difference,
)
from darkmap.analysis.dependence import SamplingUnits
from darkmap.scoring import PROTOCOLS, _curves


def test_samples_are_deterministic_and_drawn_with_replacement():
    counts = _curves.draw_counts(500, 0, 200)
    assert (counts.sum(axis=0) == 500).all()
    assert (counts[:, 70:] == _curves.draw_counts(500, 70, 130)).all()
    assert (counts.var(), (counts == 0).mean()) == pytest.approx((1, np.exp(-1)), abs=0.015)
    assert abs(np.corrcoef(counts.T) - np.eye(200)).max() < 0.22


@pytest.mark.parametrize("protocol", PROTOCOLS)
@settings(max_examples=10)
@given(st.integers(0, 99), st.integers(0, 69))
def test_sample_equals_map_of_repeated_images(protocol, seed, sample_index):
    truth, (detections,) = simulate_detections(seed, 8, 6, [1])  # some samples lack a class
    truth, counts = replace(truth, image_names=()), _curves.draw_counts(8, sample_index, 1)[:, 0]
    repeated = (repeat_rows(boxes, np.repeat(range(8), counts)) for boxes in (truth, detections))
    result = darkmap.score(truth, detections, protocol)
    samples = BootstrapInput.from_scores(result).resample(SamplingUnits.from_image_count(8), 70)
    expected = darkmap.score(*repeated, protocol).map_present * result.map / result.map_present
    assert samples.map[sample_index] == pytest.approx(expected, abs=1e-12)


def test_class_without_objects_keeps_its_weight_in_the_mean():
    truth, (detections,) = simulate_detections(0, 10, 3, [1])
    padded = replace(truth, class_names=[*truth.class_names, "a", "b", "c"])
    original, halved = (darkmap.score(labels, detections, "darknet") for labels in (truth, padded))
    assert halved.noise.map == pytest.approx(original.noise.map / 2)
    assert halved.noise.ap[3:] == (None, None, None)


@pytest.mark.parametrize("clip_length", [1, 5])
def test_standard_error_matches_variation_between_datasets(clip_length):
    results = [
        simulate_results(seed, 60 * clip_length, 3, [1], clip_length=clip_length)[0]
        for seed in range(80)
    ]
    for values, errors in (
        ([result.map for result in results], [result.noise.map for result in results]),
        ([result[0].ap for result in results], [result.noise.ap[0] for result in results]),
    ):
        assert np.mean(errors) == pytest.approx(np.std(values), rel=0.2)


def test_objects_in_one_image_have_no_standard_error():
    result = darkmap.score({"boxes": [[0, 0, 9, 9]]}, {"boxes": [[0, 0, 9, 9]], "score": [1]})
    assert (result.noise.map, result.noise.ap) == (None, (None,))


def test_few_clips_have_no_standard_error():
    (result,) = simulate_results(0, 200, 3, [1], clip_length=40)
    assert (result.noise.map, result.noise.ap) == (None, (None, None, None))
    assert [group.noise for group in result.by(["a"] * 120 + ["b"] * 80).groups] == [None, None]


def test_five_units_are_too_few_for_a_verdict():
    a, b = np.zeros(100), np.linspace(0.4, 0.6, 100)
    assert estimate_difference(0.5, a, b, 5) == Difference(0.5, None, None, "unclear")
    assert estimate_difference(0.5, a, b, 6).verdict == "better"
    assert estimate_difference(-0.5, b, a, 6).verdict == "worse"


def test_correction_for_many_tests_changes_only_the_verdict():
    a, b = np.zeros(1000), np.random.default_rng(0).normal(2.6, 1, 1000)
    single, corrected = (estimate_difference(2.6, a, b, 100, test_count=n) for n in (1, 80))
    assert (single.verdict, corrected) == ("better", replace(single, verdict="unclear"))


@pytest.mark.parametrize(
    ("tail_probability", "degrees_of_freedom", "expected"),
    [
        (0.025, 5, 2.571),
        (0.01, 5, 3.365),
        (0.025, 30, 2.042),
        (0.0005, 10, 4.587),
        (0.01, 1e6, 2.326),
    ],
)
def test_t_quantile_matches_tables(tail_probability, degrees_of_freedom, expected):
    assert compute_t_quantile(tail_probability, degrees_of_freedom) == pytest.approx(
        expected, rel=0.01
    )


def test_ratio_interval_has_nominal_coverage():
    rng, units, differences = np.random.default_rng(0), SamplingUnits.from_image_count(60), []
    for _ in range(400):
        totals = np.tile(rng.poisson(4, 60), (2, 1))
        counts = rng.binomial(totals, rng.uniform(0.2, 0.8, 60) + np.array([[0], [0.1]]))
        differences.append(estimate_ratio_difference(counts, totals, units, 0.05))
    assert 0.92 <= np.mean([item.low <= 0.1 <= item.high for item in differences]) <= 0.98
    assert estimate_ratio_difference(counts * 0, totals * [[1], [0]], units, 0.05) is None
