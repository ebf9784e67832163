import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import darkmap
from darkmap.scoring import get_protocol
from darkmap.tuning.result import Tuning
from darkmap.tuning.settings import Setting, release_unselected_results
from darkmap.tuning.text import explain_setting, list_warnings
from darkmap.tuning.thresholds import Objective


def make_setting(input_size, nms, tp_count, fp_count=0, image_count=200):
    """Make a setting whose TPs rank below its FPs. The default `input_size` is 416."""
    boxes = np.tile([0, 0, 9, 9], (image_count, 1))
    truth = darkmap.Truth(range(image_count), [0] * image_count, boxes, class_names=["a"])
    images = np.random.default_rng(0).permutation(image_count)
    detections = darkmap.Detections(
        np.concatenate([images[:tp_count], images[:fp_count]]),
        [0] * (tp_count + fp_count),
        np.vstack([boxes[:tp_count], boxes[:fp_count] + 50]),
        [0.5] * tp_count + [0.9] * fp_count,
    )
    result = darkmap.Result.from_boxes(truth, detections, get_protocol("voc12"))
    return Setting(
        result, input_size, input_size, nms, 1, input_size**2, input_size == 416, nms == 0.45
    )


def make_tuning(*candidates, objective=None):
    return Tuning(candidates, objective or Objective(), None)


def make_sizes(tp_counts, image_count):
    sizes = zip((320, 416, 512), tp_counts, strict=True)
    return [
        make_setting(input_size, 0.45, count, image_count=image_count)
        for input_size, count in sizes
    ]


def test_significantly_better_size_is_chosen():
    tuning = make_tuning(*make_sizes([150, 160, 190], 200))
    assert (tuning.chosen.width, explain_setting(tuning)) == (512, "It has the best mAP.")


def test_cheapest_size_that_is_shown_to_lose_little_is_chosen():
    tuning = make_tuning(*make_sizes([1700, 1890, 1900], 2000))
    assert (tuning.chosen.width, tuning.selection.best.width) == (416, 512)
    assert 0.005 < tuning.selection.max_loss <= 0.01
    assert "0.5 points below the best (512x512 with NMS 0.45)" in explain_setting(tuning)


def test_insignificant_loss_on_few_images_is_no_evidence():
    sizes = make_sizes([43, 44, 45], 50)
    assert darkmap.compare(sizes[2].result, sizes[0].result).verdict == "unclear"
    assert make_tuning(*sizes).chosen.width == 512


@pytest.mark.parametrize(("image_count", "expected_width"), [(3, 416), (10, 416), (200, 320)])
def test_equal_map_selects_a_cheaper_size_only_on_enough_images(image_count, expected_width):
    assert make_tuning(*make_sizes([image_count] * 3, image_count)).chosen.width == expected_width


@pytest.mark.parametrize(("tp_count", "expected_nms"), [(180, 0.45), (181, 0.45), (195, 0.6)])
def test_default_nms_is_kept_unless_another_is_significantly_better(tp_count, expected_nms):
    alternatives = make_setting(416, 0.3, 180), make_setting(416, 0.6, tp_count)
    assert make_tuning(*alternatives, make_setting(416, 0.45, 180)).chosen.nms == expected_nms


def test_meeting_the_objective_takes_precedence_over_map():
    imprecise, precise = make_setting(320, 0.45, 200, fp_count=40), make_setting(416, 0.45, 120)
    assert make_tuning(imprecise, precise).chosen is imprecise
    tuning = make_tuning(imprecise, precise, objective=Objective("precision", 0.9))
    assert (tuning.chosen, list_warnings(tuning)) == (precise, [])
    assert "that meet the objective" in explain_setting(tuning)


def test_objective_is_relaxed_over_all_settings():
    candidates = make_setting(320, 0.45, 179), make_setting(416, 0.45, 180)
    tuning = make_tuning(*candidates, objective=Objective("recall", 0.99))
    assert (tuning.chosen.width, tuning.selection.objective) == (416, Objective("recall", 0.838))
    assert "recall of 0.838" in list_warnings(tuning)[0]


@settings(max_examples=30)
@given(
    st.lists(st.tuples(st.integers(158, 165), st.integers(0, 6)), min_size=9, max_size=9),
    st.sampled_from(
        [Objective()]
        + [Objective(name, value) for name in ("precision", "recall") for value in (0.7, 0.9, 1)]
    ),
)
def test_releasing_results_size_by_size_changes_no_recommendation(counts, objective):
    def make_settings():
        grid = [(input_size, nms) for input_size in (320, 416, 512) for nms in (0.3, 0.45, 0.6)]
        return [make_setting(*point, *count) for point, count in zip(grid, counts, strict=True)]

    expected, released = make_tuning(*make_settings(), objective=objective), make_settings()
    for start in (0, 3, 6):
        release_unselected_results(released[start : start + 3], objective)
    actual = make_tuning(*released, objective=objective)
    assert actual.to_dict() == expected.to_dict()
    assert explain_setting(actual) == explain_setting(expected)
    assert sum(hasattr(setting, "result") for setting in actual.settings) == 3
