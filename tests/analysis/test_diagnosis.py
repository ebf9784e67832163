from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import darkmap
from darkmap import Result
from darkmap.analysis.diagnosis import explain_low_map
from darkmap.boxes import Detections, Truth
from darkmap.scoring import get_protocol

MATCHING_BOX, DISJOINT_BOX = [10, 10, 50, 50], [100, 100, 120, 120]
TRUTH = Truth([0], [0], [MATCHING_BOX], class_names=["cat", "dog"])


def explain_detections(class_id, box, score, count=1, classes=None, **settings):
    detections = Detections([0] * count, [class_id] * count, [box] * count, [score] * count)
    protocol = get_protocol("darknet", **settings)
    return explain_low_map(Result.from_boxes(TRUTH, detections, protocol, classes=classes))


def test_high_map_has_no_explanation():
    assert explain_detections(0, MATCHING_BOX, 0.9) is None


def test_no_detections():
    assert "no score is above the minimum score" in explain_detections(
        0, MATCHING_BOX, 0.9, count=0
    )


def test_no_objects_in_the_selected_classes():
    assert "none of the scored classes has a labeled object" in explain_detections(
        0, MATCHING_BOX, 0.9, classes="dog"
    )


def test_matching_boxes_with_the_wrong_class():
    assert "most often 'dog' on 'cat'" in explain_detections(1, MATCHING_BOX, 0.9)


def test_low_scores():
    assert "untrained on these objects: its maximum score is 0.300" in explain_detections(
        0, DISJOINT_BOX, 0.3
    )


@pytest.mark.parametrize("thresh", [0.25, 0.95])
def test_confident_unmatched_detections_at_any_threshold(thresh):
    assert "confident (up to 0.90) but do not match" in explain_detections(
        0, DISJOINT_BOX, 0.9, thresh=thresh
    )


@pytest.mark.inference
def test_untrained_network(cli, shapes):
    data = Path(shapes[2]).read_bytes()
    initial_weights = np.random.default_rng(0).uniform(0, 0.03, (len(data) - 20) // 4).astype("<f4")
    Path(shapes[2]).write_bytes(data[:20] + initial_weights.tobytes())
    assert "the model appears untrained" in cli("map", *shapes).err


@pytest.mark.inference
@pytest.mark.parametrize("new_ids", ["120", "102"])
def test_permuted_class_ids(cli, shapes, new_ids):
    for label in Path("cfg/shapes").glob("*.txt"):
        lines = label.read_text().splitlines()
        label.write_text("\n".join(new_ids[int(line[0])] + line[1:] for line in lines))
    assert "the boxes match but the classes are wrong" in cli("map", *shapes).err


def test_detections_on_few_images():
    box = [0, 0, 9, 9]
    truth = {"image": list(range(100)), "boxes": [box] * 100}
    result = darkmap.score(truth, {"image": [0], "boxes": [box], "score": [0.9]})
    assert explain_low_map(result) == "only 1 of the 100 images have any detection"


def test_strict_iou_threshold():
    assert "not accurate enough for IoU 0.95" in explain_detections(
        0, [10, 10, 50, 45], 0.9, iou_thresh=0.95
    )
    assert "do not match the ground truth" in explain_detections(
        0, DISJOINT_BOX, 0.9, iou_thresh=0.95
    )


def test_no_detections_suggests_rename():
    assert "--rename" in explain_detections(0, MATCHING_BOX, 0.9, count=0)


@pytest.mark.inference
def test_objects_too_small_after_resizing(cli, shapes):
    for path in Path("cfg/shapes").glob("*.jpg"):
        with Image.open(path) as image:
            padded_image = Image.new("RGB", (image.width * 5, image.height * 5), "grey")
            padded_image.paste(image)
        padded_image.save(path)
        rows = [line.split() for line in path.with_suffix(".txt").read_text().splitlines()]
        lines = (" ".join([name, *(str(float(n) / 5) for n in box)]) for name, *box in rows)
        path.with_suffix(".txt").write_text("\n".join(lines))
    err = cli("map", *shapes).err
    assert "very small after resizing" in err
    assert "--tile, or a larger --size" in err
    assert "untrained" not in err
