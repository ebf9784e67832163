"""One scene has the same metrics in every pair of formats as it has in memory."""

import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support import writers
from support.scenes import NAMES, get_class_aps, make_scene

import darkmap
from darkmap.formats import coco, coco_results, text, voc, voc_results

TRUTH, DETECTIONS = make_scene()


# Each writer, and the default protocol of its format.
TRUTH_FORMATS = {
    "coco.json": (coco.write_coco_truth, "coco"),
    "voc": (voc.write_voc_truth, "voc12"),
    "datumaro": (writers.write_datumaro_voc, "voc12"),
    "cvat": (writers.write_cvat_truth, "voc12"),
    "labelme": (writers.write_labelme_truth, "voc12"),
    "csv": (writers.write_roboflow_csv, "voc12"),
    "text": (writers.write_text_truth, "voc12"),
    "labels": (writers.write_yolo_truth, "darknet"),
}
DETECTION_WRITERS = {
    "results.json": coco_results.write_coco_results,
    "darknet.json": writers.write_darknet_json,
    "hank.json": writers.write_hank_json,
    "voc-results": voc_results.write_voc_results,
    "plain": text.write_text_detections,
    "yolo": partial(text.write_text_detections, box_format="yolo"),
}


def write_pair(directory, truth_format, detection_format, truth, detections):
    """Write both sides and the images, and return the two paths."""
    # Plain text has no convention, so it counts pixels from 1 if the other side does.
    if (truth_format, detection_format) == ("voc", "plain"):
        detections = replace(detections, boxes=detections.boxes + 1)
    if (truth_format, detection_format) == ("text", "voc-results"):
        truth = replace(truth, boxes=truth.boxes + 1)
    TRUTH_FORMATS[truth_format][0](directory / truth_format, truth)
    DETECTION_WRITERS[detection_format](directory / detection_format, detections, truth)
    for name, size in zip(truth.image_names, truth.image_sizes.astype(int).tolist(), strict=True):
        (directory / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", size).save(directory / "images" / name)
    return directory / truth_format, directory / detection_format


@pytest.mark.parametrize("truth_format", TRUTH_FORMATS)
@pytest.mark.parametrize("detection_format", DETECTION_WRITERS)
@settings(max_examples=2)
@given(seed=st.integers(0, 1000))
def test_every_pair_of_formats(tmp_path_factory, truth_format, detection_format, seed):
    truth, detections = make_scene(seed)
    directory = tmp_path_factory.mktemp("pair")
    paths = write_pair(directory, truth_format, detection_format, truth, detections)
    names = NAMES if detection_format == "yolo" else ()
    result = darkmap.score(*paths, "coco", names=names, images=directory / "images")
    expected = darkmap.score(truth, detections, "coco")
    assert get_class_aps(result) == pytest.approx(get_class_aps(expected))
    assert result.hit_iou == pytest.approx(expected.hit_iou, abs=1e-5)


@pytest.mark.parametrize("truth_format", TRUTH_FORMATS)
def test_default_protocol_follows_the_ground_truth_format(tmp_path, truth_format):
    paths = write_pair(tmp_path, truth_format, "results.json", TRUTH, DETECTIONS)
    assert darkmap.score(*paths).protocol.name == TRUTH_FORMATS[truth_format][1]


@settings(max_examples=25)
@given(
    truth_format=st.sampled_from(["coco.json", "voc", "datumaro", "cvat", "labelme", "csv"]),
    detection_format=st.sampled_from(["results.json", "darknet.json", "hank.json", "voc-results"]),
    class_names=st.permutations(["C#", "a/b", "猫", "speed limit 30", "x, y", "<b>&", "7"]),
    image_names=st.permutations(
        ["a/1.jpg", "b/1.jpg", "é 2.png", "v1.2.jpg", "x, y.jpg", "#5.jpg"]
    ),
)
def test_names_with_special_characters(
    tmp_path_factory, truth_format, detection_format, class_names, image_names
):
    truth = replace(TRUTH, class_names=class_names[:3], image_names=image_names)
    directory = tmp_path_factory.mktemp("names")
    paths = write_pair(directory, truth_format, detection_format, truth, DETECTIONS)
    assert get_class_aps(darkmap.score(*paths, "voc12")) == get_class_aps(
        darkmap.score(truth, DETECTIONS)
    )


@pytest.mark.parametrize("truth_format", ["coco.json", "voc", "text"])
@pytest.mark.parametrize("flag", ["difficult", "crowd", "ignore"])
def test_ignored_objects(tmp_path, truth_format, flag):
    truth = replace(TRUTH, **{flag: np.arange(len(TRUTH)) % 4 == 0})
    paths = write_pair(tmp_path, truth_format, "results.json", truth, DETECTIONS)
    expected = get_class_aps(darkmap.score(truth, DETECTIONS))
    assert (
        get_class_aps(darkmap.score(*paths, "voc12"))
        == expected
        != get_class_aps(darkmap.score(TRUTH, DETECTIONS))
    )


def damage_file(path, random):
    """Replace one token of the file at `path`, or truncate it there."""
    tokens = re.split(rb"([\w.]+)", path.read_bytes())
    index = random.integers(len(tokens))
    replacements = [b"", b"-1", b"0", b"nan", b"null", b"1e300", b"9" * 40, b"9" * 5000, b"\xff\0"]
    if random.random() < 0.1:
        del tokens[index:]
    else:
        tokens[index] = replacements[random.integers(len(replacements))]
    path.write_bytes(b"".join(tokens))


@pytest.mark.parametrize("damaged_format", [*TRUTH_FORMATS, *DETECTION_WRITERS])
def test_damaged_file_gives_a_result_or_a_darkmap_error(tmp_path, damaged_format):
    is_truth = damaged_format in TRUTH_FORMATS
    formats = (damaged_format, "results.json") if is_truth else ("coco.json", damaged_format)
    paths = write_pair(tmp_path, *formats, TRUTH[:4], DETECTIONS[:6])
    target = tmp_path / damaged_format
    files = [target] if target.is_file() else sorted(target.rglob("[!.]*.*"))
    path = next(file for file in files if file.stat().st_size)
    original, random, error_count = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(20):
        path.write_bytes(original)
        damage_file(path, random)
        try:
            assert 0 <= darkmap.score(*paths, "voc12").map <= 1
        except darkmap.DarkmapError:
            error_count += 1
    assert error_count
