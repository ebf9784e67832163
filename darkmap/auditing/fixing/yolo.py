"""Edit a YOLO label file. Rows that are not edited keep their bytes."""

import re
from collections import defaultdict
from itertools import batched

import numpy as np

from darkmap.auditing.fixing.edits import FileEdits, Label, LabelEdit
from darkmap.auditing.fixing.text_files import append_lines, replace_lines
from darkmap.files import decode_text
from darkmap.formats.yolo_rows import split_fields

_BOX_FIELD_COUNT = 5
_FIELD = re.compile(r'[^\s,;"]+')


def edit_yolo_file(data: bytes, changes: FileEdits, keypoint_value_count: int = 0) -> bytes:
    """Apply `changes` to `data`. Pose rows have `keypoint_value_count` values after the box."""
    lines = decode_text(data).splitlines()
    edits_by_line = defaultdict(list)
    for edit in changes.edits.values():
        edits_by_line[edit.line or 0].append(edit)
    replacements: dict[int, str | None] = {
        number: _edit_row(lines[number - 1], edits, keypoint_value_count)
        for number, edits in edits_by_line.items()
    }
    replacements |= dict.fromkeys(changes.deleted_lines)
    new_rows = [
        _format_new_row(label, changes.adds_polygons, keypoint_value_count)
        for label in changes.additions
    ]
    return append_lines(replace_lines(data, replacements), new_rows)


def _edit_row(line: str, edits: list[LabelEdit], keypoint_value_count: int) -> str | None:
    """Return `line` with `edits` applied, or None if no label remains on it."""
    fields = split_fields(line)
    groups = [list(fields)]
    extra_count = len(fields) - _BOX_FIELD_COUNT - keypoint_value_count  # 1 is a track id
    if extra_count > 1 and not edits[0].is_polygon:  # Darknet accepts several boxes on one line
        groups = [list(group) for group in batched(fields, _BOX_FIELD_COUNT, strict=False)]
    unedited_groups = groups[::-1]
    for edit in edits:
        expected = [edit.old.class_index, *map(float, _format_box(edit.old))]
        group = min(
            unedited_groups,
            key=lambda group: np.abs(np.array(group[:_BOX_FIELD_COUNT], float) - expected).max(),
        )
        unedited_groups = [
            other_group for other_group in unedited_groups if other_group is not group
        ]
        _edit_fields(group, edit)
    new_fields = [field for group in groups for field in group]
    old_row, marker, comment = line.partition("#")
    if len(new_fields) == len(fields) and _FIELD.findall(old_row) == fields:
        values = iter(new_fields)  # the separators stay as they are
        return _FIELD.sub(lambda _: next(values), old_row) + marker + comment
    row = " ".join(new_fields)
    return (f"{row} #{comment}" if marker else row) if row else None


def _edit_fields(fields: list[str], edit: LabelEdit) -> None:
    """Apply `edit` to the `fields` of one label. Keypoints and track ids are kept."""
    if edit.new is None:
        fields.clear()
        return
    if edit.changes_class:
        fields[0] = str(edit.new.class_index)
    if edit.changes_box and edit.is_polygon:
        coordinates = slice(1, len(fields) - 1 + len(fields) % 2)
        fields[coordinates] = _move_polygon(fields[coordinates], edit.new)
    elif edit.changes_box:
        fields[1:_BOX_FIELD_COUNT] = _format_box(edit.new)


def _move_polygon(coordinates: list[str], label: Label) -> list[str]:
    """Scale and shift the polygon so that its bounding box becomes that of `label`."""
    points = np.array(coordinates, float).reshape(-1, 2)
    if not (extent := np.ptp(points, axis=0)).all():
        return _format_rectangle(label)
    top_left, bottom_right = np.reshape(label.box, (2, 2))
    moved = top_left + (points - points.min(axis=0)) / extent * (bottom_right - top_left)
    return _format_numbers(*moved.ravel())


def _format_new_row(label: Label, is_polygon: bool, keypoint_value_count: int) -> str:
    geometry = _format_rectangle(label) if is_polygon else _format_box(label)
    return " ".join([str(label.class_index), *geometry, *["0"] * keypoint_value_count])


def _format_box(label: Label) -> list[str]:
    left, top, right, bottom = label.box
    return _format_numbers((left + right) / 2, (top + bottom) / 2, right - left, bottom - top)


def _format_rectangle(label: Label) -> list[str]:
    left, top, right, bottom = label.box
    return _format_numbers(left, top, right, top, right, bottom, left, bottom)


def _format_numbers(*numbers: float) -> list[str]:
    return [f"{number:.6f}" for number in numbers]
