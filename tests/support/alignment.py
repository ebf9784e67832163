"""Builders of tiny ground truth and detections on a grid of disjoint boxes."""

import json
from contextlib import contextmanager

import pytest

from darkmap import DarkmapError
from support.datasets import write_files

IMAGE_SIZE = 1000


@contextmanager
def raises_kind(kind, match=None):
    """Expect a DarkmapError of `kind` whose message matches `match`."""
    with pytest.raises(DarkmapError, match=match) as raised:
        yield
    assert raised.value.kind == kind


def make_xywh(cell):
    """Return the box in one of the 400 cells of the grid."""
    return [cell % 20 * 50, cell // 20 * 50, 40, 40]


def make_xyxy(cell):
    left, top, width, height = make_xywh(cell)
    return [left, top, left + width, top + height]


def make_yolo(cell):
    left, top, width, height = normalize_box(make_xywh(cell))
    return [left + width / 2, top + height / 2, width, height]


def normalize_box(box):
    return [coordinate / IMAGE_SIZE for coordinate in box]


def format_rows(rows):
    return "".join(" ".join(map(str, row)) + "\n" for row in rows)


def write_text_pair(truth_rows, detection_rows):
    """Write one image's text files, and return the two directories."""
    write_files(
        {"truth/1.txt": format_rows(truth_rows), "results/1.txt": format_rows(detection_rows)}
    )
    return "truth", "results"


def make_coco_truth(categories, objects, image_ids=(1,)):
    """Build COCO ground truth from {id: name} and rows of image id, category id and bbox."""
    size = {"width": IMAGE_SIZE, "height": IMAGE_SIZE}
    return {
        "images": [{"id": id_, "file_name": f"{id_}.jpg", **size} for id_ in image_ids],
        "categories": [{"id": id_, "name": name} for id_, name in categories.items()],
        "annotations": [
            {"id": id_, "image_id": image_id, "category_id": category_id, "bbox": box}
            for id_, (image_id, category_id, box) in enumerate(objects, start=1)
        ],
    }


def make_coco_results(detections, **fields):
    """Build COCO results from rows of image id, category id and bbox."""
    return [
        {"image_id": image_id, "category_id": category_id, "bbox": box, "score": 0.05, **fields}
        for image_id, category_id, box in detections
    ]


def write_json(path, value):
    write_files({path: json.dumps(value)})
    return path


def write_coco_pair(categories, truth_ids, detection_ids, **fields):
    """Write one image whose cell n has the nth id of each list, or no box for None."""
    objects, detections = (
        [(1, id_, make_xywh(cell)) for cell, id_ in enumerate(ids) if id_ is not None]
        for ids in (truth_ids, detection_ids)
    )
    return (
        write_json("truth.json", make_coco_truth(categories, objects)),
        write_json("results.json", make_coco_results(detections, **fields)),
    )
