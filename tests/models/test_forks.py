"""The expected values are those that each fork printed for the same files."""

import json
from pathlib import Path

import numpy as np
import pytest

from darkmap.datasets import load_dataset
from darkmap.errors import DarkmapError
from darkmap.models.darknet.forks import get_fork

pytestmark = pytest.mark.inference


def run_map(cli, *arguments):
    run = cli("map", *arguments, "--json", "out.json")
    assert run.status == 0, run.err
    result = json.loads(Path("out.json").read_text(encoding="utf-8"))
    return result["detections"], [100 * row["ap"] for row in result["classes"]], result["map"]


def approximate_aps(*aps):
    return pytest.approx(aps, abs=0.01)


def replace_in_file(path, old_text, new):
    Path(path).write_text(Path(path).read_text().replace(old_text, new))


def test_hank_resize_with_arguments_in_any_order(cli, shapes):
    actual = run_map(cli, *reversed(shapes), "--fork", "hank")
    assert actual[:2] == (728, approximate_aps(94.1091, 86.2414, 85.4686))


def test_hank_with_recall_points(cli, shapes):
    actual = run_map(cli, *shapes, "--fork", "hank", "-points", 11, "-iou_thresh", 0.7)
    assert actual[:2] == (728, approximate_aps(67.7358, 51.1199, 47.1428))


def test_hank_clamps_labels(shapes):
    Path("cfg/shapes/001.txt").write_text("0 1.25 -0.25 1.5 0.25")
    first_boxes = {
        fork: load_dataset(shapes[0], {"fork": fork}).truth.boxes[0]
        for fork in ("hank", "alexeyab")
    }
    assert first_boxes["hank"].tolist() == [1, 0, 1, 0.25]
    assert first_boxes["alexeyab"].tolist() == [1.25, -0.25, 1.5, 0.25]


def test_hank_stretches_images_but_corrects_boxes_under_letter_box(cli, shapes):
    replace_in_file(shapes[1], "channels=3", "channels=3\nletter_box=1")
    assert run_map(cli, *shapes, "--fork", "hank")[:2] == (
        728,
        approximate_aps(53.4955, 21.5413, 47.5838),
    )


@pytest.mark.parametrize(
    ("fork", "detection_count", "expected_map"),
    [("hank", 569, 0.6952), ("alexeyab", 562, 0.693784)],
)
def test_one_channel_input(cli, shapes, fork, detection_count, expected_map):
    replace_in_file(shapes[1], "channels=3", "channels=1")
    data = Path(shapes[2]).read_bytes()
    # The first layer has 8 filters: 4 arrays of batch norm, then 3 x 9 weights each.
    batch_norm, filters, other_weights = np.split(
        np.frombuffer(data[20:], "<f4"), [32, 32 + 8 * 27]
    )
    gray_filters = filters.reshape(8, 3, 9).sum(axis=1).ravel()
    Path(shapes[2]).write_bytes(
        data[:20] + np.concatenate([batch_norm, gray_filters, other_weights]).tobytes()
    )
    assert run_map(cli, *shapes, "--fork", fork)[::2] == (
        detection_count,
        pytest.approx(expected_map, abs=1e-4),
    )


def test_unknown_fork_is_rejected():
    with pytest.raises(DarkmapError, match="pjreddie") as raised:
        get_fork("pjreddie")
    assert raised.value.kind == "invalid_option"
