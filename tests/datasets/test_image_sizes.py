"""Labels that state another image size than the file has."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.datasets import working_directory, write_files  # noqa: F401
from support.exports import LabeledImage, format_coco

import darkmap
from darkmap import DarkmapError

# Every image is displayed as 200 x 100, and has its object at these corners.
CORNERS = (20, 10, 80, 40)
DETECTIONS = {"normalized": "0 .25 .25 .3 .3 .9", "pixels": "zebra .9 20 10 80 40"}


def write_dataset(stated_size, corners, detection, orientation=1):
    """Write 24 images, of which the first two state `stated_size` and have `corners`."""
    scene = [LabeledImage(f"{index:02}", 200, 100, [(0, CORNERS)]) for index in range(24)]
    scene[:2] = [LabeledImage(image.stem, *stated_size, [(0, corners)]) for image in scene[:2]]
    write_files({"set/result.json": format_coco(scene)})
    for index, image in enumerate(scene):
        exif, file = Image.Exif(), io.BytesIO()
        exif[0x112] = orientation if index < 2 else 1
        Image.new("1", (100, 200) if exif[0x112] > 4 else (200, 100)).save(file, "PNG", exif=exif)
        write_files({f"set/{image.stem}.png": file.getvalue(), f"d/{image.stem}.txt": detection})


def count_true_positives(**options):
    return darkmap.score("set", "d", "voc12", names=["zebra", "ant", "traffic light"], **options).tp


@pytest.mark.parametrize("detections", DETECTIONS)
@pytest.mark.parametrize(
    ("stated_size", "corners", "orientation"),
    [
        pytest.param((100, 200), CORNERS, 1, id="swapped-size"),
        pytest.param((600, 300), CORNERS, 1, id="wrong-size"),
        pytest.param((600, 300), (60, 30, 240, 120), 1, id="image-was-shrunk"),
        pytest.param((100, 50), (10, 5, 40, 20), 1, id="image-was-enlarged"),
        pytest.param((100, 200), (10, 120, 40, 180), 6, id="stored-orientation"),
        pytest.param((100, 200), (60, 20, 90, 80), 8, id="stored-orientation-fits-both"),
        pytest.param((100, 200), CORNERS, 6, id="stored-size-with-displayed-boxes"),
    ],
)
def test_boxes_are_read_in_the_size_that_they_refer_to(
    stated_size, corners, orientation, detections, caplog
):
    write_dataset(stated_size, corners, DETECTIONS[detections], orientation)
    assert count_true_positives() == 24
    assert "for 2 images: '00.png' is 200 x 100" in caplog.text


@pytest.mark.parametrize(("choice", "expected_count"), [("labels", 24), ("images", 22)])
@pytest.mark.parametrize("detections", DETECTIONS)
def test_option_selects_the_size(choice, expected_count, detections):
    write_dataset((100, 50), (10, 5, 40, 20), DETECTIONS[detections])
    assert count_true_positives(image_sizes_from=choice) == expected_count


def test_pixel_detections_in_the_stated_size_are_not_converted():
    write_dataset((600, 300), CORNERS, DETECTIONS["pixels"])
    result = darkmap.score("set", "d", "voc12")
    assert np.array_equal(result.truth.to_format("xyxy").boxes, [CORNERS] * 24)


def test_image_rotated_without_exif_is_an_error():
    write_dataset((100, 200), (10, 120, 40, 180), DETECTIONS["normalized"])
    with pytest.raises(DarkmapError, match="--image-sizes-from") as caught:
        count_true_positives()
    assert caught.value.kind == "image_size_mismatch"


def test_unreadable_image_keeps_its_stated_size_with_warning(caplog):
    write_dataset((200, 100), CORNERS, DETECTIONS["normalized"])
    write_files({"set/05.png": json.dumps({"error": 404})})
    assert count_true_positives() == 24
    assert "set/05.png" in caplog.text


@pytest.mark.parametrize("defect", ["missing-file", "unknown-size"])
def test_one_incomplete_image_does_not_disable_the_check_of_the_others(defect):
    write_dataset((600, 300), (60, 30, 240, 120), DETECTIONS["normalized"])
    if defect == "missing-file":
        write_dataset((100, 200), CORNERS, DETECTIONS["normalized"])
        Path("set/23.png").unlink()
    else:
        document = json.loads(Path("set/result.json").read_text())
        document["images"][23].update(width=0, height=0)
        write_files({"set/result.json": json.dumps(document)})
    assert count_true_positives() == 24
