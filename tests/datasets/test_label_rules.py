"""The ultralytics protocol filters YOLO labels as that package's `verify_image_label` does."""

import pytest
from support.datasets import working_directory, write_files  # noqa: F401
from support.exports import encode_blank_image

import darkmap

ROW = "0 .5 .5 .25 .25\n"
TRIANGLE, OTHER_TRIANGLE = "0 .375 .375 .625 .375 .5 .625\n", "0 .375 .375 .625 .375 .4 .625\n"


@pytest.mark.parametrize(
    ("labels", "expected_counts", "warning"),
    [
        (ROW, (2, 0, 0), None),
        (ROW + "0 0.50 0.5 0.25 0.25", (2, 0, 0), "1 duplicate label row: set/labels/b.txt:2"),
        (TRIANGLE * 2, (2, 0, 0), "1 duplicate label row"),
        (TRIANGLE + OTHER_TRIANGLE, (2, 0, 1), None),
        (ROW + "0 1.005 .5 .1 .1", (2, 0, 1), None),
        (ROW + "0 1.05 .5 .1 .1", (1, 0, 0), "-0.01 to 1.01: set/labels/b.txt:2"),
        (ROW + "0 .5 -.02 .1 .1", (1, 0, 0), "-0.01 to 1.01"),
        (ROW + TRIANGLE, (1, 0, 0), "both boxes and polygons"),
    ],
)
def test_rules_apply_under_the_ultralytics_protocol_only(labels, expected_counts, warning, caplog):
    write_files({"set/data.yaml": "val: images\nnames: [cup]"})
    for stem, text in (("a", ROW), ("b", labels)):
        write_files({f"set/images/{stem}.png": encode_blank_image(64, 64)})
        write_files({f"set/labels/{stem}.txt": text, f"d/{stem}.txt": "0 .5 .5 .25 .25 .9"})
    result = darkmap.score("set", "d", "ultralytics")
    assert (result.tp, result.fp, result.fn) == expected_counts
    assert warning in caplog.text if warning else "as in Ultralytics" not in caplog.text
    assert len(darkmap.score("set", "d", "darknet").truth) == 1 + len(labels.splitlines())


def test_tiny_image_is_ignored_with_its_detections():
    write_files({"set/data.yaml": "val: images\nnames: [cup]"})
    for stem, height, label in (("a", 10, ROW), ("b", 9, "")):
        write_files({f"set/images/{stem}.png": encode_blank_image(64, height)})
        write_files({f"set/labels/{stem}.txt": label, f"d/{stem}.txt": "0 .5 .5 .25 .25 .9"})
    result = darkmap.score("set", "d", "ultralytics")
    assert (result.tp, result.fp) == (1, 0)
