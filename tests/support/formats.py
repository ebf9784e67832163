"""Minimal annotation files, and helpers that read them."""

from pathlib import Path

import numpy as np
import pytest

import darkmap
from darkmap.datasets import load_dataset
from support.writers import write_tree

COCO_ANNOTATION = {"image_id": 1, "category_id": 1, "bbox": [10, 10, 40, 40]}
COCO_RESULT = COCO_ANNOTATION | {"score": 0.9}


def make_coco_truth(*changes, **fields):
    """Return a COCO document with a copy of `COCO_ANNOTATION` for each of `changes`."""
    return {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 100, "height": 100}],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [COCO_ANNOTATION | change for change in changes or [{}]],
    } | fields


def load_files(directory, files, **options):
    """Write `files` in `directory`, and load it as a dataset."""
    return load_dataset(write_tree(directory, files), options)


def score_files(directory, truth_files, detection_files, **options):
    """Score two mappings of file names to contents. A single JSON file is passed by its path."""
    paths = []
    for input_name, files in (("truth", truth_files), ("detections", detection_files)):
        path = write_tree(directory / input_name, files)
        is_single_json = len(files) == 1 and next(iter(files)).endswith(".json")
        paths.append(path / next(iter(files)) if is_single_json else path)
    return darkmap.score(*paths, **options)


def get_corners(boxes):
    """Return the corners of a `Truth` or `Detections` as lists, without rounding errors."""
    return np.round(boxes.to_format("xyxy").boxes, 6).tolist()


def get_error(function, *arguments, **options):
    """Return the DarkmapError that `function` raises."""
    with pytest.raises(darkmap.DarkmapError) as raised:
        function(*arguments, **options)
    return raised.value


def get_origin(error):
    """Return the kind, file name and line of `error`."""
    return error.kind, Path(error.file).name, error.line
