"""The containers in memory that `darkmap.score` accepts."""

import contextlib
import io
import json
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from support.alignment import raises_kind
from support.scenes import NAMES, get_class_aps, make_scene

import darkmap
from darkmap.formats import coco, coco_results, voc_results
from darkmap.formats.arrays import read_image_detections

TRUTH, DETECTIONS = make_scene()
EXPECTED = get_class_aps(darkmap.score(TRUTH, DETECTIONS))
IMAGES = range(len(TRUTH.image_names))


def make_columns(source, **changes):
    scores = {"scores": source.score} if hasattr(source, "score") else {}
    columns = {"image": source.image, "labels": source.class_id, "boxes": source.boxes}
    return columns | scores | changes


def make_table(source):
    scores = [source.score] if hasattr(source, "score") else []
    return np.column_stack([source.image, source.class_id, *scores, source.boxes])


def make_image_list(source):
    return [make_columns(source[source.image == image], image=99) for image in IMAGES]


def make_n_by_6(detections):
    return [make_table(detections[detections.image == i])[:, [3, 4, 5, 6, 2, 1]] for i in IMAGES]


def make_ultralytics_results(names=NAMES):
    """Return objects with the attributes of Ultralytics' `Results`, whose classes are `names`."""
    class_ids = np.array([names.index(name) for name in NAMES], float)
    return [
        SimpleNamespace(
            boxes=SimpleNamespace(
                xyxy=rows[:, :4], conf=rows[:, 4], cls=class_ids[rows[:, 5].astype(int)]
            ),
            names=dict(enumerate(names)),
            path=f"/data/{name}",
            orig_shape=tuple(size[::-1]),
        )
        for rows, name, size in zip(
            make_n_by_6(DETECTIONS), TRUTH.image_names, TRUTH.image_sizes, strict=True
        )
    ]


CONTAINERS = {
    "columns": make_columns,
    "lists": lambda source: {key: value.tolist() for key, value in make_columns(source).items()},
    "table": make_table,
    "nested lists": lambda source: make_table(source).tolist(),
    "image list": make_image_list,
    "column vectors": lambda source: make_columns(source, labels=source.class_id[:, None]),
    "class names": lambda source: make_columns(
        source, labels=np.array(NAMES, object)[source.class_id]
    ),
    "image names": lambda source: make_columns(
        source, image=[f"{i + 1:03}.jpg" for i in source.image]
    ),
    "large ids": lambda source: make_columns(source, image=source.image + np.int64(20270102120000)),
}


@pytest.fixture(scope="module")
def coco_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("coco")
    coco.write_coco_truth(directory / "truth.json", TRUTH)
    coco_results.write_coco_results(directory / "results.json", DETECTIONS, TRUTH)
    return directory / "truth.json", directory / "results.json"


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_ap(container):
    result = darkmap.score(*map(CONTAINERS[container], (TRUTH, DETECTIONS)), names=NAMES)
    assert 0 < result.map < 1
    assert get_class_aps(result) == EXPECTED


@pytest.mark.parametrize("container", ["table", "image list", "class names", "image names"])
def test_truth_object_pairs_with_plain_arrays(container):
    assert get_class_aps(darkmap.score(TRUTH, CONTAINERS[container](DETECTIONS))) == EXPECTED


def test_class_names_need_no_list():
    assert (
        get_class_aps(darkmap.score(*map(CONTAINERS["class names"], (TRUTH, DETECTIONS))))
        == EXPECTED
    )


def test_normalized_arrays_use_image_sizes():
    sizes = TRUTH.image_sizes
    arrays = [make_columns(source.to_format("yolo", sizes)) for source in (TRUTH, DETECTIONS)]
    assert darkmap.score(*arrays, boxes="yolo").protocol.name == "darknet"
    result = darkmap.score(*arrays, "voc12", boxes="yolo", image_sizes=sizes, names=NAMES)
    assert get_class_aps(result) == EXPECTED


def test_path_pairs_with_arrays(coco_files):
    truth_file, results_file = coco_files
    by_id = make_columns(DETECTIONS, image=DETECTIONS.image + 1, labels=DETECTIONS.class_id + 1)
    by_image = [
        columns | {"image": index + 1, "labels": columns["labels"] + 1}
        for index, columns in enumerate(make_image_list(DETECTIONS))
    ]
    for detections in (DETECTIONS, by_id, by_image[::-1]):
        assert get_class_aps(darkmap.score(truth_file, detections, "voc12")) == EXPECTED
    assert get_class_aps(darkmap.score(TRUTH, results_file)) == EXPECTED


def test_truth_object_counts_pixels_from_0_beside_voc_results(tmp_path):
    voc_results.write_voc_results(tmp_path, DETECTIONS, TRUTH)
    expected = darkmap.score(TRUTH, DETECTIONS).hit_iou
    assert darkmap.score(TRUTH, tmp_path).hit_iou == pytest.approx(expected)


def test_n_by_6_arrays():
    truth, arrays = make_image_list(TRUTH), make_n_by_6(DETECTIONS)
    assert get_class_aps(darkmap.score(truth, arrays, names=NAMES)) == EXPECTED
    stacked = np.stack([rows[:3] for rows in arrays])
    assert darkmap.score(truth, stacked) == darkmap.score(truth, list(stacked))
    assert darkmap.score(truth, [None, np.empty(0), *arrays[2:]]).detections.image.min() == 2


@pytest.mark.parametrize("names", [NAMES, NAMES[::-1]])
def test_ultralytics_results_are_matched_by_name(coco_files, names):
    results = make_ultralytics_results(names)
    assert get_class_aps(darkmap.score(coco_files[0], iter(results[::-1]), "voc12")) == EXPECTED
    assert get_class_aps(darkmap.score(TRUTH, results[::-1])) == EXPECTED
    by_name = [CONTAINERS["class names"](TRUTH[TRUTH.image == image]) for image in IMAGES]
    assert get_class_aps(darkmap.score(by_name, results)) == EXPECTED


def test_ultralytics_results_give_the_sizes_for_normalized_labels():
    truth = make_image_list(TRUTH.to_format("yolo", TRUTH.image_sizes))
    result = darkmap.score(truth, make_ultralytics_results(), "voc12", boxes="yolo", names=NAMES)
    assert get_class_aps(result) == EXPECTED


def test_detections_of_one_image_in_any_container():
    rows = make_n_by_6(DETECTIONS)[0]
    supervision = SimpleNamespace(xyxy=rows[:, :4], confidence=rows[:, 4], class_id=rows[:, 5])
    for source in (
        rows,
        make_image_list(DETECTIONS)[0],
        make_ultralytics_results()[0],
        supervision,
    ):
        assert make_n_by_6(read_image_detections(source))[0].tolist() == rows.tolist()


def test_loaded_coco_data_equals_its_files(coco_files):
    from pycocotools.coco import COCO

    truth, results = (json.loads(path.read_text()) for path in coco_files)
    with contextlib.redirect_stdout(io.StringIO()):
        truth_object = COCO()
        truth_object.dataset = truth
        truth_object.createIndex()
        results_object = truth_object.loadRes([dict(row) for row in results])
    numpy_results = [{key: np.array(value)[()] for key, value in row.items()} for row in results]
    expected = darkmap.score(*coco_files)
    for loaded_truth in (truth, truth_object, coco_files[0]):
        for loaded_results in (results, results_object, numpy_results, coco_files[1]):
            assert darkmap.score(loaded_truth, loaded_results) == expected
    assert darkmap.score(truth, []).fn == len(TRUTH)
    for arguments in ((results, truth), (results_object, truth_object), (results, coco_files[0])):
        with raises_kind("swapped_arguments"):
            darkmap.score(*arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        (DETECTIONS, TRUTH),
        (make_columns(DETECTIONS), make_columns(TRUTH)),
        (make_table(DETECTIONS), make_table(TRUTH)),
        (make_image_list(DETECTIONS), make_image_list(TRUTH)),
        (make_n_by_6(DETECTIONS), make_image_list(TRUTH)),
        (make_ultralytics_results(), TRUTH),
    ],
)
def test_swapped_arguments_are_named(arguments):
    with raises_kind("swapped_arguments"):
        darkmap.score(*arguments)
    with raises_kind("swapped_arguments"):
        darkmap.Accumulator().update(*arguments)


@pytest.mark.parametrize(
    ("truth", "detections", "message"),
    [
        (make_table(TRUTH), make_table(DETECTIONS)[:, 1:], r"image, class_id, score .* \(90, 6\)"),
        (make_columns(TRUTH), make_columns(TRUTH), "no 'score' in the detections"),
        (make_columns(TRUTH), make_columns(DETECTIONS, scores=[np.nan] * 90), "row 0 is nan"),
        (make_image_list(TRUTH), make_image_list(DETECTIONS)[1:], "6 images and the detections 5"),
        (make_columns(TRUTH), CONTAINERS["class names"](DETECTIONS), "names on one side"),
        (make_columns(TRUTH), {"boxes": [[0, 0, 1, 1]], "score": [1]}, "only one of .* 'image'"),
        ([np.ones((2, 5))], [np.ones((2, 6))], r"\(2, 5\)"),
        (
            [{"boxes": []}],
            [SimpleNamespace(boxes=None, orig_shape=(1, 1), path="")],
            "axis-aligned",
        ),
        (None, None, "a row of numbers for each box"),
    ],
)
def test_invalid_arrays_are_rejected(truth, detections, message):
    with raises_kind("invalid_array", message):
        darkmap.score(truth, detections)


def test_large_arrays_are_not_copied():
    detections = DETECTIONS[np.arange(400_000) % len(DETECTIONS)]
    columns = make_columns(detections, labels=np.arange(len(detections), dtype=np.int32) % 257)
    darkmap.score(TRUTH, DETECTIONS)  # so that imports are not measured
    tracemalloc.start()
    result = darkmap.score(make_columns(TRUTH), columns)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.detections.boxes is detections.boxes
    # 43 million rows take 1.2 GB themselves, so this limit keeps the total below 3 GB.
    assert peak_bytes / len(detections) < 16
