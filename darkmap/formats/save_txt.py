"""The rows that Ultralytics' `save_txt` writes for each of its tasks.

A row is a class id; a box, a box and its keypoints, or a polygon; the score if `save_conf` is set;
and the track id if the model tracks. All coordinates are fractions of the image.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from darkmap.boxes import BoolArray, FloatArray
from darkmap.formats.geometry import bound_points
from darkmap.formats.interpretations import MAX_NORMALIZED_COORDINATE
from darkmap.formats.text_table import RowConverter, Table, is_number

MISSING_SCORE = "the row has no score; in Ultralytics, save with save_conf=True"

_BOX_FIELD_COUNT = 6  # class, box and score
_MAX_ORIENTED_BOX_FIELD_COUNT = 11  # class, four points, score and track id
_ROUNDING_TOLERANCE = 0.01
# A pose model may predict keypoints outside its box.
_KEYPOINT_MARGIN = 0.25
_MIN_ENCLOSED_KEYPOINT_RATIO = 0.7
_MIN_CONCLUSIVE_ROW_COUNT = 20
# An unsorted file of this length rarely consists of exactly two descending runs.
_MIN_RUN_FILE_LENGTH, _MIN_RUN_FILE_COUNT, _MIN_TWO_RUN_RATIO = 5, 8, 0.9


class RowLayout(NamedTuple):
    """One interpretation of rows with more than six fields."""

    convert_row: RowConverter  # returns class, x, y, width, height and score
    description: str
    boxes_option: str  # the value of --boxes that selects it
    requires_evidence: bool = False


def list_row_layouts(sample: Sequence[list[str]]) -> list[RowLayout]:
    """Return the valid interpretations of the rows in `sample`, if any has extra fields."""
    long_rows = [fields for fields in sample if len(fields) > _BOX_FIELD_COUNT]
    if not long_rows or not all(map(_is_normalized_row, long_rows)):
        return []
    if all(len(fields) == _BOX_FIELD_COUNT + 1 for fields in long_rows):
        return [RowLayout(_convert_tracked_box, "boxes with track ids", "yolo")]
    polygon = RowLayout(_convert_polygon, "rows as polygons", "xyxyn")
    field_count = min(map(len, sample))
    has_equal_lengths = all(len(_remove_track_id(fields)) <= field_count for fields in sample)
    if not has_equal_lengths or len(long_rows) < len(sample):
        return [polygon]
    values = np.array([fields[1:field_count] for fields in sample], float)
    score_column, resembles_poses = _match_pose_layout(values)
    is_large_sample = len(sample) >= _MIN_CONCLUSIVE_ROW_COUNT
    # The outlines of masks vary in length, so many long rows of one length are likely poses.
    has_fixed_length = is_large_sample and field_count > _MAX_ORIENTED_BOX_FIELD_COUNT
    if score_column is None or not (resembles_poses or has_fixed_length):
        return [polygon]
    pose = RowLayout(partial(_convert_pose, score_column + 1), "rows as pose keypoints", "yolo")
    if score_column % 2 == 0 and score_column < values.shape[1]:
        return [pose, polygon]
    # The alternative is polygons without scores, a few of which may resemble poses by chance.
    return [pose._replace(requires_evidence=not (resembles_poses and is_large_sample))]


def reject_track_ids(table: Table) -> None:
    """Raise an error if the last column of `table` holds track ids instead of scores."""
    last_column = table.values
    if last_column.min(initial=1) < 1 or (last_column % 1).any():
        return
    # A track occurs once in an image, whereas percentages repeat.
    if len(np.unique(np.column_stack([table.file_index, last_column]), axis=0)) == len(last_column):
        message = (
            "the last column looks like track ids; in Ultralytics, save with save_conf=True. "
            "If it holds scores, pass --scores percent or --scores raw"
        )
        table.reject_rows(last_column > 1, message, "missing_score")


def reject_appended_runs(table: Table) -> None:
    """Raise an error if the files of `table` hold the detections of more than one run."""
    hint = "Ultralytics' save_txt appends to existing files, so save into an empty directory"
    starts = np.flatnonzero(np.diff(table.file_index, prepend=-1))
    lengths = np.diff(starts, append=len(table.file_index))
    scores = table.values
    # NMS never keeps two identical boxes, and a repeated run repeats the first row of its file.
    candidates = np.flatnonzero(scores == scores[starts].repeat(lengths))
    first_rows = starts[np.searchsorted(starts, candidates, "right") - 1]
    is_duplicate = np.zeros(len(scores), bool)
    is_duplicate[candidates] = (
        (candidates != first_rows)
        & (table.label_index[candidates] == table.label_index[first_rows])
        & (table.boxes[candidates] == table.boxes[first_rows]).all(axis=1)
    )
    message = f"it is a duplicate of the file's first row. {hint}"
    table.reject_rows(is_duplicate, message, "duplicate_detections")

    # Each run is sorted by descending score, whereas other programs sort by class first.
    is_ascent = np.diff(scores, prepend=np.inf) > 0
    is_ascent[starts] = False
    is_long = lengths >= _MIN_RUN_FILE_LENGTH
    if is_long.sum() < _MIN_RUN_FILE_COUNT:
        return
    has_two_runs = np.add.reduceat(is_ascent, starts, dtype=np.int32)[is_long] == 1
    if has_two_runs.mean() >= _MIN_TWO_RUN_RATIO:
        keeps_class = np.diff(table.label_index, prepend=-1) == 0
        message = f"a second list sorted by score starts here, with duplicate objects. {hint}"
        table.reject_rows(is_ascent & keeps_class, message, "duplicate_detections")


def is_inside_image(boxes: FloatArray) -> BoolArray:
    """Return which of the YOLO `boxes` lie inside the image."""
    extents = np.abs(boxes[:, :2] - 0.5) + boxes[:, 2:] / 2
    return np.asarray((extents <= 0.5 + _ROUNDING_TOLERANCE).all(axis=1))


def _is_normalized_row(fields: list[str]) -> bool:
    return (
        all(map(is_number, fields))
        and all(abs(float(field)) <= MAX_NORMALIZED_COORDINATE for field in fields[1:5])
        and float(fields[0]).is_integer()
    )


def _is_track_id(field: str) -> bool:
    return field.isdecimal() and field != "0"


def _remove_track_id(fields: list[str]) -> list[str]:
    return fields[:-1] if _is_track_id(fields[-1]) else fields


def _convert_tracked_box(fields: list[str]) -> list[str]:
    if len(fields) == _BOX_FIELD_COUNT:  # the tracker has not confirmed the object yet
        return fields
    if len(fields) != _BOX_FIELD_COUNT + 1 or not fields[-1].isdecimal():
        raise ValueError("expected class x y width height score, and optionally a track id")
    return fields[:-1]


def _convert_pose(score_index: int, fields: list[str]) -> list[str]:
    if len(fields) <= score_index:
        raise ValueError(MISSING_SCORE)
    if len(_remove_track_id(fields)) > score_index + 1:
        raise ValueError("expected as many keypoints as in the other rows")
    return [*fields[:5], fields[score_index]]


def _convert_polygon(fields: list[str]) -> list[str]:
    if len(fields) % 2:
        fields = _remove_track_id(fields)
    if len(fields) % 2 or len(fields) < _BOX_FIELD_COUNT:
        raise ValueError(MISSING_SCORE)
    values = [float(field) for field in fields[1:-1]]
    if not np.isfinite(sum(values)):
        raise ValueError("expected finite coordinates")
    left, top, right, bottom = bound_points(list(zip(values[::2], values[1::2], strict=True)))
    box = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    return [fields[0], *map(repr, box), fields[-1]]


def _match_pose_layout(values: FloatArray) -> tuple[int | None, bool]:
    """Interpret each row of `values` as a box and keypoints.

    Return the score column that puts the most keypoints in their box, and whether the boxes and
    keypoints are then plausible. The column is past the end if there is no score, and None if no
    keypoint layout has this many columns.
    """
    centres, sizes = values[:, None, :2], values[:, None, 2:4]
    last_column = values.shape[1] - 1
    # Pairs without a score are omitted: they cannot be told from a polygon without a score.
    candidates = [(last_column, 3), (last_column, 2), (last_column + 1, 3)]
    if not (values[:, -1] % 1).any():  # track ids
        candidates += [(last_column - 1, 3), (last_column - 1, 2)]
    best_column, best_ratio = None, -1.0
    for score_column, dimensions in candidates:
        if score_column > 4 and (score_column - 4) % dimensions == 0:
            points = values[:, 4:score_column].reshape(len(values), -1, dimensions)[:, :, :2]
            is_enclosed = (np.abs(points - centres) <= (0.5 + _KEYPOINT_MARGIN) * sizes).all(axis=2)
            is_hidden = ~points.any(axis=2)
            if (ratio := float((is_enclosed | is_hidden).mean())) > best_ratio:
                best_column, best_ratio = score_column, ratio
    # Ultralytics clips boxes to the image.
    are_boxes = bool(is_inside_image(values[:, :4]).all())
    return best_column, are_boxes and best_ratio > _MIN_ENCLOSED_KEYPOINT_RATIO
