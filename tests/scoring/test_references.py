"""Saved detections against the metrics of other tools, and against reference implementations."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.scenes import get_class_aps, get_coco_stats, run_pycocotools
from support.writers import write_tree

import darkmap


@pytest.mark.parametrize("protocol", ["voc07", "voc12"])
def test_voc100_agrees_with_voc_eval(corpus, protocol):
    expected = json.loads((corpus / "scoring/voc100/expected.json").read_text())[protocol]
    result = darkmap.score(
        corpus / "voc100/Annotations", corpus / "scoring/voc100/results", protocol
    )
    assert result.map == pytest.approx(expected["map"], abs=1e-7)
    assert get_class_aps(result) == pytest.approx(expected["ap"], abs=1e-7)


def test_voc100_scores_the_same_from_yolo_labels(corpus):
    expected = json.loads((corpus / "scoring/voc100/expected.json").read_text())["voc12"]
    results = corpus / "scoring/voc100/results"
    result = darkmap.score(corpus / "voc100/difficult.data", results, "voc12")
    assert get_class_aps(result) == pytest.approx(expected["ap"], abs=1e-7)


def test_coco100_agrees_with_pycocotools(corpus):
    directory = corpus / "scoring/coco100"
    result = darkmap.score(directory / "instances.json", directory / "results.json")
    expected = json.loads((directory / "expected.json").read_text())["coco"]
    assert get_coco_stats(result) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(("protocol", "expected"), [("voc12", 0.24568668), ("voc07", 0.26839827)])
def test_padilla_agrees_with_its_published_metrics(corpus, protocol, expected):
    paths = corpus / "scoring/padilla/groundtruths", corpus / "scoring/padilla/detections"
    result = darkmap.score(*paths, protocol, iou_thresh=0.3, boxes="xywh")
    assert result.map == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"protocol": "voc07"}, 58 / 77),
        ({"protocol": "voc12"}, 51 / 70),
        ({"protocol": "ssd"}, 5 / 7),
        ({"protocol": "ssd", "ap": "11point"}, 58 / 77),
        ({"protocol": "ssd", "ap": "MaxIntegral"}, 51 / 70),
        ({"protocol": "ssd", "ap": "Integral"}, 5 / 7),
    ],
)
def test_worked_example_of_the_manual(options, expected):
    is_tp = np.array([1, 1, 0, 0, 0, 1, 1, 0, 0, 1])
    truth = {"image": np.arange(5), "boxes": [[0, 0, 9, 9]] * 5}
    detections = {
        "image": is_tp.cumsum() - 1,
        "boxes": np.where(is_tp[:, None], [0, 0, 9, 9], [50, 50, 59, 59]),
        "score": np.linspace(1, 0.1, 10),
    }
    assert darkmap.score(truth, detections, **options).map == pytest.approx(expected, abs=1e-12)


# Few values, so that scores and overlaps tie, and areas fall on 32² and 96².
_offsets = st.sampled_from([0, 8, 16, 32])
_lengths = st.sampled_from([0, 16, 31, 32, 32, 48, 64, 96, 96, 97])
_coco_row = {
    "image_id": st.sampled_from([30, 4, 200]),
    "category_id": st.sampled_from([7, 2]),
    "bbox": st.tuples(_offsets, _offsets, _lengths, _lengths),
}
_coco_truths = st.fixed_dictionaries(
    {
        **_coco_row,
        "iscrowd": st.sampled_from([0, 0, 0, 1]),
        "area": st.sampled_from([None, None, 1024, 9216, 500]),
    }
)
_coco_results = st.fixed_dictionaries({**_coco_row, "score": st.sampled_from([0, 0.3, 0.5, 1])})


@settings(max_examples=150)
@given(
    truths=st.lists(_coco_truths, max_size=20).filter(
        lambda rows: not all(row["iscrowd"] for row in rows)
    ),
    results=st.lists(_coco_results, min_size=1, max_size=30),
    duplicate_count=st.sampled_from([0, 0, 0, 105]),
)
def test_coco_agrees_with_pycocotools(tmp_path, truths, results, duplicate_count):
    annotations = [
        {**row, "id": number, "area": row["area"] or row["bbox"][2] * row["bbox"][3]}
        for number, row in enumerate(truths, start=1)
    ]
    dataset = {
        "info": {},
        "images": [{"id": id_} for id_ in (200, 4, 11, 30)],
        "categories": [{"id": id_, "name": f"class {id_}"} for id_ in (7, 9, 2)],
        "annotations": annotations,
    }
    exact_matches = [{**results[0], **{key: row[key] for key in _coco_row}} for row in truths[::2]]
    paths = tmp_path / "truth.json", tmp_path / "results.json"
    paths[0].write_text(json.dumps(dataset))
    paths[1].write_text(json.dumps(results[:1] * duplicate_count + results + exact_matches))
    assert get_coco_stats(darkmap.score(*paths)) == pytest.approx(
        run_pycocotools(*paths)[0], abs=1e-12
    )


def get_pixels(x1, y1, x2, y2):
    return {(x, y) for x in range(x1, x2 + 1) for y in range(y1, y2 + 1)}


def compute_reference_ap(truths, ranked, protocol, use_difficult):
    """Compute the AP of one class by VOC's rules, with IoU from counting pixels."""
    is_counted = [use_difficult or not difficult for _, _, difficult in truths]
    matched, is_tp = set(), []
    for image, box in ranked:
        overlaps = [
            len(get_pixels(*box) & get_pixels(*truth_box))
            / len(get_pixels(*box) | get_pixels(*truth_box))
            * (truth_image == image)
            for truth_image, truth_box, _ in truths
        ]
        best = overlaps.index(max(overlaps))
        if not (overlaps[best] >= 0.5 if protocol == "ssd" else overlaps[best] > 0.5):
            is_tp.append(False)
        elif is_counted[best]:
            is_tp.append(best not in matched)
            matched.add(best)
    precision = [sum(is_tp[:rank]) / rank for rank in range(1, len(is_tp) + 1)]
    recall = [sum(is_tp[:rank]) / sum(is_counted) for rank in range(1, len(is_tp) + 1)]
    if protocol == "voc07":
        curve = list(zip(precision, recall, strict=True))
        levels = np.arange(0, 1.1, 0.1)
        return sum(max([p for p, r in curve if r >= level], default=0) for level in levels) / 11
    if protocol == "voc12":
        precision = [max(precision[rank:]) for rank in range(len(is_tp))]
    return sum(p for p, is_match in zip(precision, is_tp, strict=True) if is_match) / sum(
        is_counted
    )


_voc_box = st.tuples(*[st.integers(0, 2)] * 2, *[st.integers(2, 5)] * 2)


@settings(max_examples=200)
@given(
    truths=st.lists(st.tuples(st.integers(0, 1), _voc_box, st.booleans()), max_size=10),
    ranked=st.lists(st.tuples(st.integers(0, 2), _voc_box), max_size=20),
    protocol=st.sampled_from(["voc07", "voc12", "ssd"]),
    use_difficult=st.booleans(),
)
def test_voc_agrees_with_a_naive_implementation(truths, ranked, protocol, use_difficult):
    truths = [*truths, (0, (0, 0, 3, 3), False)]
    truth = dict(zip(("image", "boxes", "difficult"), zip(*truths, strict=True), strict=True))
    table = [(image, 0, -rank, *box) for rank, (image, box) in enumerate(ranked)]
    result = darkmap.score(truth, table[::-1], protocol, use_difficult=use_difficult)
    assert result.map == pytest.approx(
        compute_reference_ap(truths, ranked, protocol, use_difficult), abs=1e-12
    )


def test_ties_in_voc_results_are_ordered_as_by_voc_eval(tmp_path):
    scores = np.random.default_rng(0).choice([0, 0.25, 0.5], 60)
    ranked = [(image, (0, 0, 3, 3) if image % 3 else (4, 4, 5, 5)) for image in range(60)]
    truths = [(image, (0, 0, 3, 3), False) for image in range(60)]
    rows = (f"{i} {scores[i]} {' '.join(map(str, box))}\n" for i, box in ranked)
    write_tree(tmp_path, {"comp4_det_test_object.txt": "".join(rows)})
    result = darkmap.score({"image": range(60), "boxes": [(0, 0, 3, 3)] * 60}, tmp_path)
    order = np.argsort(-scores.astype(np.longdouble))
    assert order.tolist() != np.argsort(-scores, kind="stable").tolist()
    assert result.map == pytest.approx(
        compute_reference_ap(truths, [ranked[i] for i in order], "voc12", False)
    )
    assert result.detections.score.tolist() == scores.tolist()
    assert result.tp + result.fp == np.count_nonzero(scores > 0.25)
