from copy import replace

import numpy as np
import pytest
from support.simulation import reorder_images, simulate_detections, simulate_results

import darkmap
from darkmap import DarkmapError
from darkmap.analysis.bootstrap import Difference
from darkmap.comparison.pairwise import format_label
from darkmap.scoring import PROTOCOLS

TRUTH, (DETECTIONS, OTHER_DETECTIONS) = simulate_detections(0, 60, 3, [2, 2])


def score_without_class(class_id, protocol="voc12"):
    return darkmap.score(TRUTH, DETECTIONS[DETECTIONS.class_id != class_id], protocol)


def score_detections(detections=DETECTIONS, **options):
    return darkmap.score(TRUTH, detections, "voc12", **options)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_identical_results_have_zero_difference(protocol):
    result = darkmap.score(TRUTH, DETECTIONS, protocol)
    comparison = darkmap.compare(result, result, "folder")
    changes = (comparison, *comparison.classes, *comparison.groups)
    assert {change.difference for change in changes} == {Difference(0, 0, 0, "unclear")}
    assert str(comparison) == "B has the same mAP as A."


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_comparison_is_antisymmetric(protocol):
    a, b = score_without_class(None, protocol), score_without_class(1, protocol)
    forward, backward = darkmap.compare(a, b), darkmap.compare(b, a)
    assert (forward.verdict, backward.verdict) == ("worse", "better")
    assert (
        forward.difference.low < forward.difference.map == b.map - a.map < forward.difference.high
    )
    assert forward.difference.low == pytest.approx(-backward.difference.high)
    assert str(forward).splitlines()[0] == str(backward).splitlines()[0].replace("better", "worse")
    assert [change.verdict for change in forward.classes] == ["unclear", "worse", "unclear"]
    assert (len(forward.only_a), len(forward.only_b)) == (a[1].tp, 0)
    assert set(TRUTH.class_id[forward.only_a]) == {1}


def test_unclear_verdict_states_the_detectable_difference():
    comparison = darkmap.compare(score_detections(), score_detections(OTHER_DETECTIONS))
    delta, low, high, verdict = vars(comparison.difference).values()
    detectable = 100 * max(delta - low if delta > 0 else high - delta, (high - low) / 2)
    assert verdict == "unclear" and detectable >= 100 * abs(delta)
    assert f"60 images can detect a difference of about {detectable:.1f} points" in str(comparison)


@pytest.mark.parametrize(
    ("image_count", "class_count", "clip_length"), [(15, 1, 1), (60, 5, 1), (300, 3, 6)]
)
def test_interval_covers_the_mean_difference_in_95_percent(image_count, class_count, clip_length):
    differences = [
        darkmap.compare(
            *simulate_results(seed, image_count, class_count, (1, 1.5), clip_length=clip_length)
        ).difference
        for seed in range(150)
    ]
    expected = np.mean([item.map for item in differences])
    assert 0.9 <= np.mean([item.low <= expected <= item.high for item in differences]) <= 0.99


def test_few_clips_give_no_interval_and_state_the_cause():
    comparison = darkmap.compare(*simulate_results(0, 200, 3, (1, 2), clip_length=40))
    assert (comparison.difference.low, comparison.verdict) == (None, "unclear")
    assert {change.verdict for change in (*comparison.classes, *comparison.threshold_changes)} == {
        "unclear"
    }
    assert "video frames" in str(comparison) and comparison.to_dict()["resampled"] == "blocks"


def test_explicit_groups_are_resampled_whole():
    order = np.random.default_rng(0).permutation(400)
    results = simulate_results(0, 400, 3, (1, 1), clip_length=10)
    a, b = (reorder_images(result, order, keep_names=False) for result in results)
    by_image = darkmap.compare(a, b, order // 10)
    by_clip = darkmap.compare(a, b, order // 10, resample_groups=True)
    widths = [item.difference.high - item.difference.low for item in (by_image, by_clip)]
    assert widths[1] > 2 * widths[0]
    assert {group.difference.low for group in by_clip.groups if group.difference} == {None}
    assert "6 groups" in str(darkmap.compare(a, b, ["a", "b"] * 200, resample_groups=True))


def test_failure_at_one_site_is_significant_overall_and_in_its_group():
    truth, (detections,) = simulate_detections(0, 200, 3, [2])
    a, b = (
        darkmap.score(truth, boxes) for boxes in (detections, detections[detections.image < 120])
    )
    comparison = darkmap.compare(a, b, by=["day"] * 120 + ["night"] * 80)
    assert [item.verdict for item in (comparison, *comparison.groups)] == [
        "worse",
        "unclear",
        "worse",
    ]


def test_class_verdicts_are_corrected_for_80_classes():
    runs = [darkmap.compare(*simulate_results(seed, 400, 80, (1, 1))) for seed in range(20)]
    assert sum(any((row.difference.low or 0) > 0 for row in run.classes) for run in runs) >= 8
    assert sum(bool(run.significant_classes) for run in runs) <= 2
    assert sum(bool(run.collapsed_classes) for run in runs) <= 2


def test_summary_names_a_lost_class_among_many():
    truth, (detections,) = simulate_detections(0, 300, 60, [2])
    a, b = (
        darkmap.score(truth, boxes) for boxes in (detections, detections[detections.class_id != 7])
    )
    comparison = darkmap.compare(a, b)
    assert [(row.name, row.metric, row.b) for row in comparison.collapsed_classes] == [
        ("class7", "AP", 0)
    ]
    assert "class7" in str(comparison)
    assert not darkmap.compare(b, a).collapsed_classes


def test_summary_names_a_class_whose_scores_fell_below_the_threshold():
    scores = DETECTIONS.score * np.where(DETECTIONS.class_id == 2, 0.2, 1)
    comparison = darkmap.compare(
        score_detections(), score_detections(replace(DETECTIONS, score=scores))
    )
    assert comparison.difference.map == 0
    assert [(row.name, row.metric) for row in comparison.collapsed_classes] == [
        ("class2", "recall")
    ]


def test_summary_reports_rescaled_scores_despite_equal_map():
    rescaled = replace(DETECTIONS, score=0.8 * DETECTIONS.score)
    comparison = darkmap.compare(
        *(score_detections(boxes, thresh=0.8) for boxes in (DETECTIONS, rescaled))
    )
    precision, recall = comparison.threshold_changes
    assert (comparison.difference.map, precision.difference, recall.verdict) == (0, None, "worse")
    assert "recall is significantly lower" in str(comparison)
    assert "no detection above threshold 0.8" in str(comparison)


def test_several_candidates_get_wider_intervals():
    results = simulate_results(0, 100, 3, (1, 1, 2.5, -0.5))
    multiple = darkmap.compare(*results)
    assert [(item.label, item.verdict) for item in multiple] == [
        ("B", "unclear"),
        ("C", "better"),
        ("D", "worse"),
    ]
    for comparison, candidate in zip(multiple, results[1:], strict=True):
        single, corrected = darkmap.compare(results[0], candidate).difference, comparison.difference
        assert (
            corrected.low < single.low < corrected.map == single.map < single.high < corrected.high
        )
    assert multiple.to_dict()["confidence"] == pytest.approx(1 - 0.05 / 3)
    assert multiple.to_metrics()["d_minus_a/map"] == results[3].map - results[0].map


def test_equal_candidates_rarely_get_any_verdict():
    runs = [darkmap.compare(*simulate_results(seed, 40, 1, [1] * 9)) for seed in range(50)]
    assert sum(any(item.verdict != "unclear" for item in run) for run in runs) <= 6


def test_labels_continue_after_z():
    assert list(map(format_label, (0, 25, 26, 27, 702))) == ["A", "Z", "AA", "AB", "AAA"]


def test_metrics_are_flat_and_omit_undefined_values():
    metrics = darkmap.compare(score_detections(), score_detections(DETECTIONS[:0])).to_metrics()
    assert {type(value) for value in metrics.values()} == {float}
    assert metrics["b_minus_a/map"] == -metrics["a/map"]
    assert "a/precision" in metrics and "b/precision" not in metrics


def test_same_labels_in_another_order_and_format_are_paired():
    a, b = score_without_class(0), score_without_class(1)
    shuffled = reorder_images(b, np.random.default_rng(0).permutation(60))
    names = [f"moved/{name}" for name in shuffled.truth.image_names]
    truth = replace(shuffled.truth[::-1].to_format("xywh"), image_names=names)
    actual, expected = (
        darkmap.compare(a, darkmap.score(truth, shuffled.detections)),
        darkmap.compare(a, b),
    )
    assert actual.difference == expected.difference
    assert actual.only_a.tolist() == expected.only_a.tolist()


@pytest.mark.parametrize("protocol", ["darknet", "coco"])
def test_classes_in_another_order_are_paired_by_name(protocol):
    a, b = score_without_class(0, protocol), score_without_class(1, protocol)
    truth = replace(TRUTH, class_id=2 - TRUTH.class_id, class_names=TRUTH.class_names[::-1])
    reordered = darkmap.score(
        truth, replace(b.detections, class_id=2 - b.detections.class_id), protocol
    )
    assert darkmap.compare(a, reordered).to_dict() == darkmap.compare(a, b).to_dict()


@pytest.mark.parametrize(
    ("truth", "options", "kind", "value"),
    [
        (TRUTH, {"protocol": "coco"}, "protocol_mismatch", "coco"),
        (TRUTH, {"iou_thresh": 0.7}, "protocol_mismatch", "0.7"),
        (TRUTH, {"classes": "class0"}, "class_mismatch", "class1"),
        (replace(TRUTH, class_names="abc"), {}, "class_mismatch", "class0"),
        (
            replace(TRUTH, image_names=["x", *TRUTH.image_names[1:]]),
            {},
            "image_mismatch",
            "frame_0",
        ),
        (TRUTH[1:], {}, "label_mismatch", str(len(TRUTH) - 1)),
        (replace(TRUTH, difficult=TRUTH.image == 4), {}, "label_mismatch", "frame_4"),
        (
            replace(TRUTH, boxes=TRUTH.boxes + (TRUTH.image == 4)[:, None]),
            {},
            "label_mismatch",
            "frame_4",
        ),
    ],
)
def test_incomparable_results_are_rejected(truth, options, kind, value):
    with pytest.raises(DarkmapError, match=value) as exc_info:
        darkmap.compare(score_detections(), darkmap.score(truth, DETECTIONS, **options))
    assert exc_info.value.kind == kind


def test_unnamed_arrays_may_end_at_different_images_and_classes(tmp_path):
    truth = darkmap.Truth(TRUTH.image, TRUTH.class_id, TRUTH.boxes)[TRUTH.image < 50]
    fewer_image_detections = DETECTIONS[DETECTIONS.image < 50]
    extra_class_detections = replace(
        DETECTIONS, class_id=np.where(DETECTIONS.image >= 50, 5, DETECTIONS.class_id)
    )
    a, b = (
        darkmap.score(truth, detections)
        for detections in (fewer_image_detections, extra_class_detections)
    )
    for comparison in darkmap.compare(a, b), darkmap.compare(b, a):
        assert comparison.difference == Difference(0, 0, 0)
        assert comparison.save_report(tmp_path).is_file()


@pytest.mark.parametrize("protocol", ["darknet", "coco"])
def test_classes_without_objects_give_no_interval(protocol, tmp_path):
    truth = replace(TRUTH, class_names=[*TRUTH.class_names, "unlabeled"])
    result = darkmap.score(truth, DETECTIONS, protocol, classes="unlabeled")
    comparison = darkmap.compare(result, result, ["a", "b"] * 30)
    assert comparison.difference == Difference(0)
    assert [(group.a, group.difference) for group in comparison.groups] == [(None, None)] * 2
    assert comparison.save_report(tmp_path).is_file()


def test_coco206_shows_that_the_larger_model_is_better(corpus):
    models = [corpus / "models" / name for name in ("fastest-coco", "fastest-xl-coco")]
    sources = [model.with_suffix(suffix) for model in models for suffix in (".cfg", ".weights")]
    comparison = darkmap.compare(corpus / "coco206/obj.data", *sources)
    difference = comparison.difference
    assert (difference.map, comparison.sampling_units.kind) == (
        pytest.approx(0.1007, abs=1e-4),
        "images",
    )
    assert (difference.low, difference.high) == pytest.approx((0.073, 0.132), abs=0.003)
