"""The rules in which the protocols differ, each with a minimal example."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.alignment import raises_kind
from support.scenes import make_scene

import darkmap
from darkmap import Detections, Truth
from darkmap.scoring import PROTOCOLS

BOX = [0, 0, 40, 40]


def make_disjoint_boxes(count):
    return np.array([[50 * n, 0, 50 * n + 40, 40] for n in range(count)], float)


def make_detections(boxes, class_id=0):
    zeros = np.zeros(len(boxes), int)
    return Detections(zeros, zeros + class_id, boxes, np.linspace(0.9, 0.3, len(boxes)))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_listed_class_without_objects(protocol):
    truth = Truth([0], [0], [BOX], class_names=["cat", "dog"])
    result = darkmap.score(truth, make_detections([BOX]), protocol)
    counts_as_zero = protocol in ("darknet", "voc07", "ssd")
    assert result["dog"].ap == (0 if counts_as_zero else None)
    assert result.map == result["cat"].ap / (2 if counts_as_zero else 1)


@pytest.mark.parametrize("protocol", ["voc07", "ssd"])
def test_gap_in_class_ids_is_not_averaged(protocol):
    result = darkmap.score(Truth([0], [2], [BOX]), make_detections([BOX], 2), "voc12")
    assert result.rescore(PROTOCOLS[protocol]).map == 1


def test_class_with_only_difficult_objects_counts_as_zero_in_voc07():
    truth = Truth([0, 0], [0, 1], [BOX, BOX], difficult=[False, True])
    assert darkmap.score(truth, make_detections([BOX]), "voc07").map == 0.5


@pytest.mark.parametrize("box_format", ["xyxy", "xywh", "cxcywh"])
@pytest.mark.parametrize("oversized_box", [[-60, -60, 40, 40], [0, 0, 40, 200]])
def test_ssd_clips_both_sides_to_the_image(box_format, oversized_box):
    for label, box in (BOX, oversized_box), (oversized_box, BOX):
        truth = Truth([0], [0], [label], image_sizes=[[100, 40]]).to_format(box_format)
        result = darkmap.score(truth, make_detections([box]).to_format(box_format), "ssd")
        assert result.hit_iou == 1
        assert result.rescore(PROTOCOLS["voc12"]).map == 0


def test_ssd_clips_in_one_based_voc_coordinates():
    truth = Truth([0], [0], [[9, 9, 99, 99]], image_sizes=[[100, 100]], first_pixel=1)
    assert darkmap.score(truth, make_detections([[9, 9, 150, 150]]), "ssd").hit_iou == 1


@pytest.mark.parametrize(
    ("max_detections", "kept_count"), [(None, 100), (300, 150), (5, 5), (1, 1)]
)
def test_max_detections_drops_the_lowest_scores(max_detections, kept_count):
    truth = Truth([0] * 150, [0] * 150, make_disjoint_boxes(150))
    result = darkmap.score(
        truth, make_detections(make_disjoint_boxes(150)), "coco", max_detections=max_detections
    )
    assert (result.tp, result.matches.dropped_count) == (kept_count, 150 - kept_count)
    assert result.coco[f"ar{max_detections or 100}"] == pytest.approx(kept_count / 150)
    assert result.protocol.settings.get("max_detections") == max_detections


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_max_detections_applies_to_every_protocol(protocol):
    result = darkmap.score(
        Truth([0] * 3, [0] * 3, make_disjoint_boxes(3)),
        make_detections(make_disjoint_boxes(3)),
        protocol,
        max_detections=2,
    )
    assert (result.tp, result.fp, result.darknet) == (2, 0, None)


@pytest.mark.parametrize("max_detections", [0, -1, 2.5, 2**31])
def test_invalid_max_detections_is_rejected(max_detections):
    with raises_kind("invalid_option", "max_detections"):
        darkmap.score(*make_scene(), max_detections=max_detections)


def test_dropped_detections_are_reported(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for directory, score in ("truth", ""), ("results", "0.05"):
        (tmp_path / directory).mkdir()
        rows = (f"cell {score} {' '.join(map(str, box + 5))}\n" for box in make_disjoint_boxes(103))
        (tmp_path / directory / "a.txt").write_text("".join(rows))
    arguments = "score", "truth", "results", "--protocol", "coco", "--json", "-"
    run = cli(*arguments)
    assert "dropped 3 detections; --max-detections" in run.err
    assert json.loads(run.out)["dropped"] == 3
    assert "dropped" not in cli(*arguments, "--max-detections", 103).err


def compute_trapezoid_ap(is_tp, truth_count):
    """Integrate the envelope by trapezoids. It is 0 past the highest recall."""
    tp = np.cumsum(is_tp)
    recall = np.r_[0, tp / truth_count, tp[-1] / truth_count, 1]
    precision = np.r_[1, tp / np.arange(1, len(tp) + 1), 0, 0]
    levels = np.linspace(0, 1, 101)
    heights = np.interp(levels, recall, np.maximum.accumulate(precision[::-1])[::-1])
    return (heights[1:] + heights[:-1]).sum() / 200


@settings(max_examples=60)
@given(st.lists(st.booleans(), min_size=1, max_size=40), st.integers(0, 12))
def test_ultralytics_ap_is_a_trapezoid_sum(is_tp, fn_count):
    boxes = make_disjoint_boxes(max(sum(is_tp) + fn_count, 1))
    truth = Truth([0] * len(boxes), [0] * len(boxes), boxes)
    ranked = np.where(np.array(is_tp)[:, None], boxes[np.cumsum(is_tp) - 1], [0, 90, 9, 99])
    result = darkmap.score(truth, make_detections(ranked), "ultralytics")
    assert result.map == pytest.approx(compute_trapezoid_ap(is_tp, len(boxes)), abs=1e-12)


def test_ultralytics_tries_the_next_object_and_drops_crowds():
    boxes = [BOX, [0, 0, 40, 39], [100, 0, 140, 40], [200, 0, 240, 40]]
    truth = Truth([0] * 4, [0] * 4, boxes, crowd=[0, 0, 1, 0], difficult=[0, 0, 0, 1])
    result = darkmap.score(truth, make_detections([BOX, BOX, *boxes[2:]]), "ultralytics")
    assert (result.tp, result.fp, result.fn, result.coco) == (2, 2, 0, None)


def test_ultralytics_on_coco206_equals_the_reference_metrics(corpus):
    model = corpus / "models/fastest-coco"
    files = corpus / "coco206/obj.data", f"{model}.cfg", f"{model}.weights"
    result = darkmap.evaluate(*files, protocol="ultralytics")
    assert (result.map_by_iou[0.5], result.map) == pytest.approx((0.287663, 0.138970), abs=1e-5)


def test_results_are_equal_only_if_their_metrics_are():
    truth, detections = make_scene()
    result = darkmap.score(truth, detections)
    assert len({result, darkmap.score(truth, detections)}) == 1
    assert result != darkmap.score(truth, detections, points=2)
    truncated = darkmap.score(truth, detections[detections.score > 0.25])
    assert (truncated.tp, truncated.fp) == (result.tp, result.fp)
    assert result != truncated


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_rescoring_a_class_subset_gives_the_same_result(protocol):
    result = darkmap.score(*make_scene(), protocol, classes=["dog"])
    assert darkmap.score(result.truth, result.detections, protocol) == result
    with raises_kind("excluded_class", "'cat'"):
        darkmap.score(result.truth, result.detections, classes=["cat"])


def test_mean_iou_of_many_tps_keeps_its_precision():
    image = np.arange(300_000)
    truth = Truth(image, image * 0, np.tile([0.0, 0, 10, 10], (len(image), 1)))
    detections = Detections(image, image * 0, truth.boxes * [1, 1, 1, 0.7], image * 0 + 0.9)
    assert darkmap.score(truth, detections, "voc12").hit_iou == pytest.approx(8 / 11, abs=1e-9)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_json_has_metrics_by_iou_and_size(protocol):
    result = darkmap.score(*make_scene(), protocol)
    metrics = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    result_at_75 = result.rescore(replace(result.protocol, iou_sweep=False, iou_thresh=0.75))
    assert metrics["map_by_iou"]["0.75"] == pytest.approx(result_at_75.map)
    assert metrics["map_50_95"] == pytest.approx(np.mean([*metrics["map_by_iou"].values()]))
    assert metrics["map_50_95"] == pytest.approx(
        np.mean([c["ap_50_95"] for c in metrics["classes"]])
    )
    assert metrics["ap_by_size"].keys() == {"small", "medium", "large"}
    assert metrics["noise"] == result.noise.map > 0
