"""The mapping of the image ids and names in saved detections to the ground truth's images."""

from contextlib import nullcontext

import pytest
from PIL import Image
from support.alignment import (
    IMAGE_SIZE,
    format_rows,
    make_coco_results,
    make_coco_truth,
    make_xywh,
    make_xyxy,
    make_yolo,
    raises_kind,
    write_json,
)
from support.datasets import working_directory, write_files  # noqa: F401

import darkmap

PERFECT = pytest.approx(1)


def write_truth(file_names, boxes=None, path="truth.json", first_id=1):
    """Write COCO ground truth with one object in each image, by default in a cell of its own."""
    ids = range(first_id, first_id + len(file_names))
    boxes = boxes or [*map(make_xywh, range(len(ids)))]
    truth = make_coco_truth(
        {1: "cat"}, [(i, 1, box) for i, box in zip(ids, boxes, strict=True)], ids
    )
    for image, file_name in zip(truth["images"], file_names, strict=True):
        image["file_name"] = file_name
    return write_json(path, truth)


def write_results(image_ids, boxes=None, **fields):
    boxes = boxes or [*map(make_xywh, range(len(image_ids)))]
    rows = [(id_, 1, box) for id_, box in zip(image_ids, boxes, strict=True)]
    return write_json("results.json", make_coco_results(rows, **fields))


@pytest.mark.parametrize(
    ("file_names", "image_ids"),
    [
        (["a.jpg", "b.jpg"], [1, 2]),
        (["a.jpg", "b.jpg"], [1.0, 2.0]),
        (["a.jpg", "b.jpg"], ["a", "b"]),
        (["007.jpg", "009.jpg"], [7, 9]),
        (["frame_7_jpg.rf.3f2a.jpg", "frame_9_jpg.rf.77c1.jpg"], [7, 9]),
        (["a.v1.jpg", "b.v1.jpg"], ["a", "b"]),
        (["day/a.jpg", "night/a.jpg"], ["day_a", "night_a"]),
        (["val/day/a.jpg", "val/day/b.jpg"], ["day_a", "day_b"]),
        (["val/cam/1/a.jpg", "val/b.jpg"], ["cam_1_a", "b"]),
    ],
)
def test_images_are_matched_by_id_or_name(file_names, image_ids):
    assert darkmap.score(write_truth(file_names), write_results(image_ids)).map == PERFECT


def test_overlap_selects_the_numbers_in_file_names(caplog):
    numbers = sorted(range(1, 13), key=str)
    files = write_truth([f"{number}.jpg" for number in numbers]), write_results(numbers)
    assert darkmap.score(*files).map == PERFECT
    assert "reading image ids as the numbers in the file names" in caplog.text
    assert darkmap.score(*files, image_ids="id").map < 0.1


@pytest.mark.parametrize("speed", [1, 4])
def test_adjacent_video_frames_are_not_accepted_as_a_match(speed):
    boxes = [[100 + speed * frame, 100, 60, 60] for frame in range(40)]
    truth = write_truth([f"{frame:04}.jpg" for frame in range(40)], boxes)
    with raises_kind("ambiguous_image_ids", "--image-ids id .* --image-ids name"):
        darkmap.score(truth, write_results(range(1, 40), boxes[1:]))
    assert darkmap.score(truth, "results.json", image_ids="name", thresh=0).hit_iou == 1
    assert darkmap.score(truth, write_results(range(1, 40), boxes[:-1]), thresh=0).hit_iou == 1


def test_results_of_another_split_with_the_same_ids_are_rejected():
    names, test_boxes = [f"{index}.jpg" for index in range(10)], [*map(make_xywh, range(50, 60))]
    write_truth(names, path="export/valid/_annotations.coco.json", first_id=0)
    write_truth(names, test_boxes, "export/test/_annotations.coco.json", first_id=0)
    assert darkmap.score("export", write_results(range(10))).map == PERFECT
    results = write_results(range(10), test_boxes)
    with raises_kind("ambiguous_split", "--valid .* test"):
        darkmap.score("export", results)
    assert darkmap.score("export", results, valid="test").map == PERFECT
    assert darkmap.score("export", results, valid="valid").map == 0


def test_wrong_classes_are_not_attributed_to_another_split():
    for split in ("train", "val"):
        for index in range(10):
            label = format_rows([[0, *make_yolo(index)]])
            write_files({f"set/{split}/{index}.jpg": "", f"set/{split}/{index}.txt": label})
            write_files({f"results/{index}.txt": format_rows([[1, *make_yolo(index), 0.05]])})
    write_files({"set/data.yaml": "train: train\nval: val\nnames: [cat, dog]"})
    with raises_kind("ambiguous_class_ids", "--class-ids"):
        darkmap.score("set", "results")


@pytest.mark.parametrize("directory", ["images/val", "images"])
def test_numeric_file_names_are_ambiguous_only_in_a_split_directory(directory):
    label = format_rows([[0, *make_yolo(0)]])
    write_files({f"{directory}/1.jpg": "", f"{directory}/1.txt": label, "obj.names": "cat"})
    write_files({"valid.txt": f"{directory}/1.jpg", "train.txt": "images/train/1.jpg"})
    write_files({"obj.data": "train=train.txt\nvalid=valid.txt\nnames=obj.names"})
    write_files({"results/1.txt": format_rows([[0, *make_yolo(50), 0.05]])})
    with nullcontext() if directory == "images" else raises_kind("ambiguous_split"):
        assert darkmap.score("obj.data", "results").map == 0


def test_name_in_another_split_directory_needs_evidence():
    truth = write_truth(["val/a.jpg"])
    assert darkmap.score(truth, write_results([9], file_name="train/a.jpg")).map == PERFECT
    with raises_kind("ambiguous_image_ids", "train/a.jpg"):
        darkmap.score(truth, write_results([9], [make_xywh(5)], file_name="train/a.jpg"))


@pytest.mark.parametrize(
    ("file_names", "image_ids", "kind", "message"),
    [
        (["a.jpg", "b.jpg"], [2, 7], "unknown_image", "lacks 1 of its 2 images: 7. .* has 1, 2"),
        (["a.jpg", "b.jpg"], [0, 0], "unknown_image", "Darknet takes an image's id"),
        (["x/a.jpg", "y/a.jpg"], ["a"], "ambiguous_image_ids", "'x/a.jpg', 'y/a.jpg'"),
        (["a.jpg"], ["a", "a.png"], "duplicate_image", "'a' and 'a.png'"),
    ],
)
def test_unmatched_images_are_rejected(file_names, image_ids, kind, message):
    with raises_kind(kind, message):
        darkmap.score(write_truth(file_names), write_results(image_ids))


def test_detections_outside_the_image_set_are_ignored(caplog):
    write_files({"subset.txt": "b\n"})
    files = write_truth(["a.jpg", "b.jpg", "c.jpg"]), write_results([1, 2, 3])
    result = darkmap.score(*files, image_set="subset.txt")
    assert (result.map, result.images, len(result.detections)) == (PERFECT, 1, 1)
    assert "ignoring the detections on 2 images" in caplog.text


def test_low_image_coverage_is_reported(caplog):
    darkmap.score(write_truth(["a.jpg", "b.jpg"]), write_results([1]))
    assert "only 1 of the ground truth's 2 images" in caplog.text


def test_pixels_need_the_images_of_yolo_labels():
    write_files({"far/away/a.txt": format_rows([[0, *make_yolo(0)]]), "photos/notes.md": ""})
    write_files({"results/a.txt": format_rows([[0, 0.05, *make_xyxy(0)]])})
    Image.new("L", (IMAGE_SIZE, IMAGE_SIZE)).save("photos/a.png")
    with raises_kind("missing_image_sizes", "--images"):
        darkmap.score("far/away", "results")
    assert darkmap.score("far/away", "results", images="photos").map == 1


def test_array_images_counted_from_one():
    truth = {"image": [*range(30)], "boxes": [*map(make_xyxy, range(30))]}
    detections = truth | {"image": [*range(1, 31)], "score": [0.9] * 30}
    assert darkmap.score(truth, detections).map == 1
    assert darkmap.score(truth, detections, image_ids="id").map == 0


def test_image_id_takes_precedence_over_list_order():
    truth = [{"boxes": [make_xyxy(index)], "image_id": index} for index in range(6)]
    assert darkmap.score(truth, [image | {"scores": [0.9]} for image in truth[::-1]]).map == 1
