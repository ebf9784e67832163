import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.alignment import raises_kind
from support.scenes import NAMES, get_class_aps, make_scene

import darkmap
from darkmap import Accumulator

TRUTH, DETECTIONS = make_scene()
EXPECTED = darkmap.score(TRUTH, DETECTIONS)
BOX = [[0, 0, 9, 9]]


def make_target(image):
    truth = TRUTH[TRUTH.image == image]
    return {"boxes": truth.boxes, "labels": truth.class_id, "image_id": 500 + image}


def make_output(image, detections=DETECTIONS):
    detections = detections[detections.image == image]
    return {"boxes": detections.boxes, "labels": detections.class_id, "scores": detections.score}


@settings(max_examples=30)
@given(
    worker_of_image=st.lists(st.integers(0, 2), min_size=6, max_size=6),
    protocol=st.sampled_from(["darknet", "voc07", "ssd", "coco"]),
    box_format=st.sampled_from(["xyxy", "yolo"]),
)
def test_pickled_shards_merge_to_the_full_result(worker_of_image, protocol, box_format):
    truth = replace(TRUTH, difficult=np.arange(len(TRUTH)) % 7 == 0)
    truth, detections = (
        boxes.to_format(box_format, TRUTH.image_sizes) for boxes in (truth, DETECTIONS)
    )
    workers = [Accumulator(protocol) for _ in range(3)]
    for image, worker in enumerate(worker_of_image):
        workers[worker].update(truth[truth.image == image], detections[detections.image == image])
    merged = Accumulator(protocol).merge(*pickle.loads(pickle.dumps(workers))).compute()
    expected = darkmap.score(truth, detections, protocol)
    assert (get_class_aps(merged), merged.tp, merged.fp) == (
        get_class_aps(expected),
        expected.tp,
        expected.fp,
    )


@settings(max_examples=30)
@given(
    order=st.permutations(range(6)),
    repeats=st.lists(st.integers(0, 5), max_size=4),
    batch_size=st.sampled_from([None, 1, 4]),
)
def test_order_and_repeats_of_image_ids_do_not_change_the_result(order, repeats, batch_size):
    tied = replace(DETECTIONS, score=DETECTIONS.score.round(1))
    accumulator, images = Accumulator(names=dict(enumerate(NAMES))), order + repeats
    for start in range(0, len(images), batch_size or 1):
        batch = images[start : start + (batch_size or 1)]
        targets, outputs = [*map(make_target, batch)], [make_output(i, tied) for i in batch]
        accumulator.update(*((targets, outputs) if batch_size else (targets[0], outputs[0])))
    result = accumulator.compute()
    assert get_class_aps(result) == get_class_aps(darkmap.score(TRUTH, tied))
    assert result.truth.image_names == [str(500 + image) for image in range(6)]


@pytest.mark.parametrize(("key", "expected_tp"), [("image_id", 2), ("image", 4)])
def test_image_id_column_is_global_and_image_column_is_local(key, expected_tp):
    accumulator, columns = Accumulator(), {key: [3, 8], "boxes": BOX * 2}
    for _ in range(2):
        accumulator.update(columns, columns | {"scores": [0.9, 0.8]})
    assert accumulator.compute().tp == expected_tp


def test_repeated_image_id_with_other_ground_truth_is_rejected():
    accumulator = Accumulator()
    for image in (0, 1):
        accumulator.update([make_target(image) | {"image_id": "a.jpg"}], [make_output(image)])
    with raises_kind("duplicate_image", r"a\.jpg"):
        accumulator.compute()


def test_per_class_thresholds():
    accumulator = Accumulator(thresholds={"dog": 1})
    accumulator.update(TRUTH, DETECTIONS)
    assert [row.tp for row in accumulator.compute().classes] == [EXPECTED[0].tp, 0, EXPECTED[2].tp]


def test_input_is_copied():
    boxes, score, accumulator = np.array(BOX, float), np.array([0.9]), Accumulator()
    accumulator.update({"boxes": BOX}, {"boxes": boxes, "score": score})
    boxes += 100
    score[:] = 0
    assert accumulator.compute().tp == 1


def test_images_of_different_updates_stay_separate():
    accumulator = Accumulator()
    accumulator.update({"boxes": BOX}, {"boxes": [], "score": []})
    accumulator.update({"boxes": []}, {"boxes": BOX, "score": [0.9]})
    result = accumulator.compute()
    assert (result.tp, result.fp, result.fn) == (0, 1, 1)


def test_updates_in_different_layouts_are_combined():
    accumulator = Accumulator(boxes="xywh")
    accumulator.update(TRUTH, DETECTIONS)
    accumulator.update({"boxes": [[50, 50, 9, 9]]}, {"boxes": [[50, 50, 9, 9]], "score": [0.9]})
    assert accumulator.compute().tp == EXPECTED.tp + 1


def test_incompatible_input_is_rejected():
    accumulator = Accumulator()
    accumulator.update(TRUTH, DETECTIONS)
    with raises_kind("invalid_argument", "protocol"):
        accumulator.merge(Accumulator(iou_thresh=0.7))
    with raises_kind("class_names_mismatch", "cat, dog"):
        accumulator.merge(Accumulator(names=NAMES[::-1]))
    with raises_kind("missing_class_names"):
        Accumulator().update({"boxes": BOX, "labels": ["cat"]}, [])
    with raises_kind("unknown_class", "'cow'"):
        accumulator.update(
            {"boxes": BOX, "labels": [0]}, {"boxes": BOX, "cls": ["cow"], "conf": [1]}
        )
    accumulator.reset()
    with raises_kind("empty_input"):
        accumulator.compute()


def test_images_without_boxes_are_counted():
    empty, accumulator = {"boxes": [], "labels": [], "scores": []}, Accumulator()
    targets = [empty, {"boxes": BOX, "labels": [0]}, empty]
    accumulator.update(targets, [empty] * 3)
    accumulator.update(empty, empty)
    assert accumulator.compute().table("images")["fn"] == [0, 1, 0, 0]
    assert darkmap.score(targets, [empty] * 3).images == 3


def test_sizes_are_not_read_as_corners():
    columns = {"boxes": [[100, 100, 30, 30]], "scores": [0.9]}
    default, explicit = Accumulator(), Accumulator(boxes="xywh")
    for accumulator in (default, explicit):
        accumulator.update(columns, columns)
    assert explicit.compute().map == 1
    with raises_kind("ambiguous_input", "cannot be corners"):
        default.compute()


def test_zero_or_missing_area_is_that_of_the_box():
    accumulator, large_box = Accumulator("coco", boxes="xywh"), [[150, 150, 200, 200]]
    for area in ({"area": [0]}, {}, {"area": [100]}):
        accumulator.update([{"boxes": large_box, **area}], [{"boxes": large_box, "scores": [0.9]}])
    assert accumulator.compute().matches.truth_counts.tolist() == [[3, 1, 0, 2]]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_tensors_of_any_precision(dtype):
    torch = pytest.importorskip("torch")
    accumulator, expected = Accumulator(), Accumulator()
    for image in range(6):
        output = make_output(image)
        table = np.column_stack([output["boxes"], output["scores"], output["labels"]])
        tensor = torch.tensor(table, dtype=getattr(torch, dtype), requires_grad=True)
        target = {key: torch.tensor(value) for key, value in make_target(image).items()}
        accumulator.update([target], [tensor])
        expected.update([make_target(image)], [np.array(tensor.tolist())])
    assert accumulator.compute() == expected.compute()
    assert accumulator.compute().map > 0.3


RANK_SCRIPT = """
import pickle, sys
from pathlib import Path
from torch import distributed
import darkmap

rank, directory = int(sys.argv[1]), Path(sys.argv[2])
store = (directory / "store").as_uri()
distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
metric, results = darkmap.Accumulator(names=["cat", "dog", "traffic light"]), []
for shards in pickle.loads((directory / "epochs").read_bytes()):
    metric.reset()
    for target, output in shards[rank]:
        metric.update([target], [output])
    results += [metric.compute(distributed=True), metric.compute(distributed=True)]
(directory / f"rank{rank}").write_bytes(pickle.dumps(results))
distributed.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface of Linux")
def test_gloo_ranks_get_the_full_result(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    samples = [(make_target(image), make_output(image)) for image in range(6)]
    padded_epoch, epoch_with_an_empty_rank = [samples[:4], samples[4:] + samples[:2]], [[], samples]
    (tmp_path / "epochs").write_bytes(pickle.dumps([padded_epoch, epoch_with_an_empty_rank]))
    command = [sys.executable, "-c", RANK_SCRIPT]
    processes = [subprocess.Popen([*command, str(rank), tmp_path]) for rank in range(2)]
    try:
        assert [process.wait(timeout=120) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
            process.wait()
    for rank in range(2):
        results = pickle.loads((tmp_path / f"rank{rank}").read_bytes())
        assert [(get_class_aps(result), result.images) for result in results] == [
            (get_class_aps(EXPECTED), 6)
        ] * 4


def test_distributed_without_a_process_group_is_local():
    pytest.importorskip("torch")
    accumulator = Accumulator()
    accumulator.update(TRUTH, DETECTIONS)
    assert get_class_aps(accumulator.compute(distributed=True)) == get_class_aps(EXPECTED)
