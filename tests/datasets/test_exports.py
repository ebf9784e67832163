"""One scene gives one mAP, whichever tool exported it."""

import json
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.datasets import working_directory  # noqa: F401
from support.exports import CLASS_NAMES, EXPORTS, make_annotated_images, make_truth

import darkmap
from darkmap import DarkmapError
from darkmap.datasets import load_dataset, load_training_split
from darkmap.formats.registry import FORMATS

parametrize_exports = pytest.mark.parametrize("export", EXPORTS, ids=lambda f: f.__name__)


def write_detections(scene, detections):
    """Write results.json, whose rows name their images and classes."""
    boxes = detections.to_format("xywh").boxes.tolist()
    columns = detections.image.tolist(), detections.class_id.tolist(), detections.score.tolist()
    rows = [
        {"image_id": image, "file_name": f"{scene[image].stem}.png", "bbox": box, "score": score}
        | {"category_id": class_id + 1, "category_name": CLASS_NAMES[class_id]}
        for box, image, class_id, score in zip(boxes, *columns, strict=True)
    ]
    Path("results.json").write_text(json.dumps(rows))


def test_every_format_has_an_export():
    assert {format_name for format_name, _ in EXPORTS.values()} == set(FORMATS)


@parametrize_exports
@settings(max_examples=5)
@given(
    seed=st.integers(0, 10_000),
    protocol=st.sampled_from(["darknet", "coco", "voc12"]),
    is_zipped=st.booleans(),
)
def test_every_export_of_a_scene_gives_the_same_map(export, seed, protocol, is_zipped):
    scene, detections = make_annotated_images(seed)
    # At this threshold, an offset of one pixel changes the matches.
    options = {} if protocol == "coco" else {"iou_thresh": 0.85}
    expected = darkmap.score(make_truth(scene), detections, protocol, **options)
    with TemporaryDirectory() as directory, chdir(directory):
        export(scene)
        write_detections(scene, detections)
        path = shutil.make_archive("download", "zip", "set") if is_zipped else "set"
        actual = darkmap.score(path, "results.json", protocol, **options)
    assert (actual.map, actual.tp) == (pytest.approx(expected.map, abs=1e-6), expected.tp)
    assert len(actual.truth.image_paths) == len(scene)


@parametrize_exports
@settings(max_examples=5)
@given(seed=st.integers(0, 10_000), file_index=st.integers(0, 100))
def test_export_with_a_corrupt_file_gives_the_same_map_or_an_error(export, seed, file_index):
    scene, detections = make_annotated_images(seed)
    with TemporaryDirectory() as directory, chdir(directory):
        export(scene)
        write_detections(scene, detections)
        expected = darkmap.score("set", "results.json", "coco")
        files = sorted(path for path in Path("set").rglob("*") if path.is_file())
        file = files[file_index % len(files)]
        file.write_text("<html>\n503 Service Unavailable\n")
        try:
            actual = darkmap.score("set", "results.json", "coco")
        except DarkmapError as error:
            assert error.file
        else:
            assert actual.map == expected.map, file


@parametrize_exports
def test_format_and_splits_are_identified(export, caplog):
    scene, _ = make_annotated_images(0)
    export(scene)
    dataset, (format_name, split) = load_dataset("set"), EXPORTS[export]
    description = dataset.describe()
    assert (description["format"], description["split"]) == (format_name, split)
    assert description["excluded"] == {}
    assert f"{FORMATS[format_name].title} dataset {dataset.info.file}" in caplog.text
    training_split = load_training_split("set")
    assert (training_split and len(training_split.truth.image_paths)) == (split and 1)
    if split:
        assert len(load_dataset("set", {"valid": "train"}).truth.image_paths) == 1
