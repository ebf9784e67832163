"""The rules by which Ultralytics filters YOLO labels before it evaluates them."""

from collections.abc import Sequence

import numpy as np

from darkmap.boxes import BoolArray, Detections, Truth
from darkmap.errors import format_count, format_examples, get_logger
from darkmap.files import read_text
from darkmap.formats.dataset import Dataset
from darkmap.formats.yolo_rows import split_fields
from darkmap.images import read_image_sizes

log = get_logger(__name__)

_MIN_COORDINATE, _MAX_COORDINATE = -0.01, 1.01
_MIN_IMAGE_DIMENSION = 10


def apply_label_rules(
    dataset: Dataset, truth: Truth, detections: Detections, protocol_name: str
) -> tuple[Truth, Detections]:
    """Under the ultralytics protocol, remove what that package's `verify_image_label` removes.

    It keeps one of several identical rows. It ignores an image, with its detections, if it is
    tiny, if a value is out of range, or if its file has both boxes and polygons. `truth` has the
    rows of `dataset.truth` in their order.
    """
    origins = dataset.origins
    if protocol_name != "ultralytics" or origins is None or origins.is_polygon is None:
        return truth, detections
    labels = dataset.truth
    is_out_of_range = ((labels.boxes < _MIN_COORDINATE) | (labels.boxes > _MAX_COORDINATE)).any(1)
    is_mixed = origins.is_polygon & np.isin(labels.image, labels.image[~origins.is_polygon])
    reasons = f"a value outside {_MIN_COORDINATE} to {_MAX_COORDINATE}", "both boxes and polygons"
    for is_invalid, reason in zip((is_out_of_range, is_mixed), reasons, strict=True):
        rows = np.flatnonzero(is_invalid)
        rows = rows[np.unique(labels.image[rows], return_index=True)[1]]
        _log_rows(dataset, rows.tolist(), "image", f" with {reason}")
    ignored_images = np.union1d(labels.image[is_out_of_range | is_mixed], _find_tiny_images(truth))
    is_ignored = np.isin(labels.image, ignored_images)
    is_duplicate = _find_duplicate_rows(dataset, origins.is_polygon) & ~is_ignored
    _log_rows(dataset, np.flatnonzero(is_duplicate).tolist(), "duplicate label row")
    if len(ignored_images):
        detections = detections[~np.isin(detections.image, ignored_images)]
    return truth[~(is_ignored | is_duplicate)], detections


def _find_tiny_images(truth: Truth) -> list[int]:
    sizes = truth.image_sizes
    if sizes is None:
        sizes = read_image_sizes(truth.image_paths)
    images: list[int] = np.flatnonzero(sizes.min(axis=1) < _MIN_IMAGE_DIMENSION).tolist()
    if images:
        log.warning(
            f"as in Ultralytics, ignoring {format_count(len(images), 'image')} with a side under "
            f"{_MIN_IMAGE_DIMENSION} pixels: "
            f"{format_examples(truth.image_names[i] for i in images)}"
        )
    return images


def _find_duplicate_rows(dataset: Dataset, is_polygon: BoolArray) -> BoolArray:
    """Mark each row that repeats an earlier one. Polygons with one bounding box may differ."""
    labels = dataset.truth
    table = np.column_stack([labels.image, labels.class_id, labels.boxes])
    _, group_ids, counts = np.unique(table, axis=0, return_inverse=True, return_counts=True)
    is_duplicate, visited_rows = np.zeros(len(labels), bool), set()
    current_file, lines = None, list[str]()
    for row in np.flatnonzero(counts[group_ids] > 1).tolist():
        file, line = dataset.get_location(row)[:2]
        points: tuple[float, ...] = ()
        if is_polygon[row] and file and line:
            if file != current_file:
                current_file, lines = file, read_text(file).splitlines()
            points = tuple(map(float, split_fields(lines[line - 1])))
        is_duplicate[row] = (group_ids[row], points) in visited_rows
        visited_rows.add((group_ids[row], points))
    return is_duplicate


def _log_rows(dataset: Dataset, rows: Sequence[int], noun: str, qualifier: str = "") -> None:
    if rows:
        locations = ("{}:{}".format(*dataset.get_location(row)[:2]) for row in rows)
        log.warning(
            f"as in Ultralytics, ignoring {format_count(len(rows), noun)}{qualifier}: "
            f"{format_examples(locations)}"
        )
