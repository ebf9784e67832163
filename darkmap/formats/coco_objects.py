"""COCO data that is already loaded: dictionaries, lists of results and pycocotools' objects.

The data is serialized and parsed again, so that it is validated and read exactly as a file is.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from darkmap.errors import DarkmapError, ProblemList
from darkmap.formats.coco import parse_coco_truth
from darkmap.formats.coco_results import parse_coco_results, select_explicit_layout
from darkmap.formats.dataset import Dataset
from darkmap.formats.dataset_options import BoxLayout
from darkmap.formats.raw_detections import RawDetections

_TRUTH_NAME, _DETECTIONS_NAME = "ground truth", "detections"


def is_coco_object(source: Any) -> bool:
    """Return whether `source` is COCO ground truth or COCO results."""
    return _get_annotations(source) is not None


def is_coco_results(source: Any) -> bool:
    """Return whether `source` is a COCO object whose boxes have scores."""
    annotations = _get_annotations(source)
    return annotations is not None and any("score" in row for row in annotations[:1])


def is_coco_truth(source: Any) -> bool:
    """Return whether `source` is a COCO object that has boxes without scores."""
    return bool(_get_annotations(source)) and not is_coco_results(source)


def read_truth(source: Any) -> Dataset:
    problems = ProblemList()
    dataset = parse_coco_truth(
        _encode_json(_unwrap_coco_object(source), _TRUTH_NAME), _TRUTH_NAME, problems
    )
    problems.raise_if_any()
    return replace(dataset, files=(), origins=None)


def read_detections(source: Any, layout: BoxLayout | None) -> RawDetections:
    """Read the annotations of `source` as COCO results. `layout` is the option `boxes`."""
    content = _encode_json(_get_annotations(source), _DETECTIONS_NAME)
    detections = parse_coco_results(content, _DETECTIONS_NAME)
    return replace(select_explicit_layout(detections, layout), files=())


def _unwrap_coco_object(source: Any) -> Any:
    """Return the dictionary of a pycocotools `COCO` object, or else `source`."""
    return source.dataset if hasattr(source, "getAnnIds") else source


def _get_annotations(source: Any) -> list[Any] | None:
    """Return the mapping of each box in `source`, or None if it is no COCO object."""
    source = _unwrap_coco_object(source)
    if isinstance(source, Mapping):
        annotations = source.get("annotations")
        is_valid = isinstance(annotations, list) and all(
            isinstance(row, Mapping) for row in annotations[:1]
        )
        return annotations if is_valid else None
    if not (isinstance(source, list) and source and isinstance(first := source[0], Mapping)):
        return None
    # A mapping for a whole image has a row of coordinates for each box.
    box = first.get("bbox", ())
    is_one_box = hasattr(box, "__len__") and len(box) == 4 and np.ndim(box[0]) == 0
    return source if is_one_box and "image_id" in first else None


def _encode_json(value: Any, name: str) -> bytes:
    def convert_array(item: Any) -> Any:
        if not hasattr(item, "tolist"):
            message = f"{name}: COCO data cannot contain a {type(item).__name__}"
            raise DarkmapError(message, kind="invalid_argument")
        return item.tolist()

    return msgspec.json.encode(value, enc_hook=convert_array)
