"""Parse YOLO label files, whose rows are boxes, polygons or poses."""

import re
from array import array
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np

from darkmap.boxes import BoolArray, FloatArray, Truth
from darkmap.errors import DarkmapError, Problem, ProblemList, format_count, quote_excerpt
from darkmap.files import MEGABYTE, StrPath, read_text
from darkmap.formats.dataset import Origins
from darkmap.formats.interpretations import MAX_NORMALIZED_COORDINATE, exceeds_image_bounds
from darkmap.formats.joined_rows import has_joined_fields, has_overlong_heights, resembles_boxes

MAX_LABEL_BYTES = 16 * MEGABYTE

_EXPECTED_ROW = "expected five numbers: class x y width height"
_PUNCTUATION = re.compile('[#,;"]')
_COMMENT = re.compile("#(?!N/A|[A-Z/0]+[!?]).*")  # but not a spreadsheet's #N/A or #DIV/0!
_QUOTED_DECIMAL = re.compile(r'"(-?\d+),(\d[\dEe+-]*)"')
_SAMPLED_ROW_COUNT = 200


class RowSyntax(NamedTuple):
    """The rows that a dataset's format allows besides `class x y width height` and polygons."""

    is_token_stream: bool = False  # Darknet's: a line may have several boxes, and no track id
    keypoint_value_count: int = 0  # the numbers that follow each box in a pose dataset


class _LabelTable:
    """Accumulates the boxes of many label files."""

    def __init__(self, class_count: int, syntax: RowSyntax, problems: ProblemList) -> None:
        self.class_count, self.syntax, self.problems = class_count, syntax, problems
        self.numbers, self.lines = array("d"), array("i")
        self.polygon_rows: list[int] = []
        self.ambiguous_rows: list[Problem] = []

    def add_file(self, path: str) -> None:
        text = read_text(path, MAX_LABEL_BYTES)
        lines = text.splitlines()
        # Nearly every file has five plain columns, which need no Python code for each row.
        if {5}.issuperset(map(len, map(str.split, lines))):
            with suppress(ValueError):
                self.numbers.extend([*map(float, text.split())])
                self.lines.extend(range(1, len(lines) + 1))
                return
        for line, fields in enumerate(map(split_fields, lines), start=1):
            try:
                self._add_row(fields, path, line)
            except ValueError as error:
                message = f"found {quote_excerpt(' '.join(fields))}; {error}"
                self.problems.append(Problem("bad_row", message, path, line))

    def _add_row(self, fields: list[str], path: str, line: int) -> None:
        try:
            numbers = [*map(float, fields)]
        except ValueError:
            raise ValueError(_EXPECTED_ROW) from None
        count, pose_count = len(fields), 5 + self.syntax.keypoint_value_count
        # CVAT's track exports end each row with an integer id.
        has_track_id = count > 5 and fields[-1].isdecimal() and not self.syntax.is_token_stream
        is_box_sequence = count % 5 == 0 and all(map(str.isdecimal, fields[::5]))
        is_polygon = count % 2 == 1 and not self.syntax.is_token_stream
        if count in (5, pose_count) or (has_track_id and count in (6, pose_count + 1)):
            numbers = numbers[:5]
        elif pose_count > 5 and fields:
            raise ValueError(f"`kpt_shape` requires {pose_count} columns, not {count}")
        elif not is_box_sequence or (is_polygon and max(numbers[5::5]) <= 1):
            polygon = numbers[:-1] if has_track_id and count % 2 == 0 else numbers
            box = _get_bounding_box(polygon, fields)
            self._validate_polygon(fields, numbers, path, line)
            self.polygon_rows.append(len(self.lines))
            numbers = box
        self.numbers.extend(numbers)
        self.lines.extend([line] * (len(numbers) // 5))

    def _validate_polygon(
        self, fields: list[str], numbers: list[float], path: str, line: int
    ) -> None:
        """Reject `fields` if they are joined boxes, and record them if they may be no polygon."""
        count = len(fields)
        if has_joined_fields(fields, self.class_count):
            boxes = f"{count // 4} boxes with no newline between them"
            if has_overlong_heights(fields):
                raise ValueError(f"these {count} columns are {boxes}; add the newlines")
            if resembles_boxes(numbers[1:]):
                alternative = (
                    f"{boxes}. Add the newlines, or close the polygon by repeating its first point"
                )
                self._add_ambiguous_row(fields, alternative, path, line)
        elif count % 3 == 2 and count > 8 and {0, 1}.issuperset(numbers[7::3]):
            alternative = "a box and keypoints, which need a data.yaml with `kpt_shape`"
            self._add_ambiguous_row(fields, alternative, path, line)

    def _add_ambiguous_row(self, fields: list[str], alternative: str, path: str, line: int) -> None:
        message = (
            f"found {quote_excerpt(' '.join(fields))}; these {len(fields)} columns could be a "
            f"polygon, or {alternative}"
        )
        self.ambiguous_rows.append(Problem("bad_row", message, path, line))

    def report_ambiguous_rows(self) -> list[Problem]:
        """Return the rows that may be no polygons, unless most polygons are unambiguous."""
        return self.ambiguous_rows if 2 * len(self.ambiguous_rows) > len(self.polygon_rows) else []


def read_label_files(
    paths: Sequence[str | None], class_count: int, problems: ProblemList, syntax: RowSyntax
) -> tuple[Truth, Origins]:
    """Read the valid rows of `paths`, which has a label file or None for each image.

    Invalid rows go to `problems`. All rows are validated at once, since NumPy is slow on many
    small tables.
    """
    labels, row_counts = _LabelTable(class_count, syntax, problems), []
    for path in paths:
        first_row = len(labels.lines)
        if path:
            with problems.collect():
                labels.add_file(path)
        row_counts.append(len(labels.lines) - first_row)
    table, lines = np.array(labels.numbers).reshape(-1, 5), np.array(labels.lines, np.int32)
    image = np.repeat(np.arange(len(paths), dtype=np.int32), row_counts)
    is_valid, is_polygon = np.ones(len(table), bool), np.zeros(len(table), bool)
    is_polygon[labels.polygon_rows] = True
    problems.extend(labels.report_ambiguous_rows())

    for rule, is_violation in _find_invalid_rows(table, class_count).items():
        for row in np.flatnonzero(is_violation & is_valid).tolist():
            excerpt = quote_excerpt(" ".join(f"{number:g}" for number in table[row]))
            location = paths[image[row]], int(lines[row])
            problems.append(Problem("bad_row", f"found {excerpt}; {rule}", *location))
        is_valid &= ~is_violation
    table, image = table[is_valid], image[is_valid]
    truth = Truth(image, table[:, 0].astype(np.int32), table[:, 1:].astype("f4"), box_format="yolo")
    origins = Origins(
        paths, image, lines[is_valid], is_polygon=is_polygon[is_valid], label_files=paths
    )
    return truth, origins


def is_label_file(path: StrPath) -> bool:
    """Return whether the file `path` is readable and its rows look like YOLO labels."""
    with suppress(DarkmapError):
        return are_label_files([path])
    return False


def are_label_files(paths: Iterable[StrPath]) -> bool:
    """Return whether most of the first rows of `paths` are a class id and a normalized box."""
    lines = (line for path in paths for line in read_text(path).splitlines())
    rows = list(islice(filter(None, map(split_fields, lines)), _SAMPLED_ROW_COUNT))
    label_rows = [numbers for fields in rows if (numbers := _parse_normalized_row(fields))]
    boxes = np.array([row[1:] for row in label_rows if len(row) == 5]).reshape(-1, 4)
    are_corners = (boxes[:, 2:] > boxes[:, :2]).all() and exceeds_image_bounds(boxes, 1)
    return 2 * len(label_rows) > len(rows) and not are_corners


def split_fields(line: str) -> list[str]:
    """Split `line` at spaces, tabs, semicolons or commas.

    Together with another separator, a comma between digits is a decimal comma.
    """
    if not _PUNCTUATION.search(line):
        return line.split()
    line = _QUOTED_DECIMAL.sub(r"\1.\2", _COMMENT.sub("", line)).replace('"', "").strip()
    if ";" in line or ("." not in line and ", " not in line and len(line.split()) > 1):
        return line.replace(",", ".").replace(";", " ").split()
    return line.replace(",", " ").split()


def _parse_normalized_row(fields: list[str]) -> list[float] | None:
    with suppress(ValueError):
        numbers = [*map(float, fields)]
        if len(numbers) >= 5 and all(abs(n) <= MAX_NORMALIZED_COORDINATE for n in numbers[1:5]):
            return numbers
    return None


def _get_bounding_box(polygon: list[float], fields: list[str]) -> list[float]:
    """Convert `polygon`, a class and its points, to a box row. `fields` is the row's text."""
    class_id, *points = polygon
    is_normalized = all(abs(value) < MAX_NORMALIZED_COORDINATE for value in points)
    if len(points) >= 6 and len(points) % 2 == 0 and is_normalized:
        (left, right), (top, bottom) = ((min(points[i::2]), max(points[i::2])) for i in (0, 1))
        return [class_id, (left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
    hint = "complete the line or remove it"
    if len(fields) > 5:
        hint = (
            "remove the extra columns. Keypoints and track ids need a data.yaml, with `kpt_shape` "
            "for keypoints; detections with scores go to `darkmap score`"
        )
    column_count = format_count(len(fields), "column")
    raise ValueError(f"{_EXPECTED_ROW}, or a polygon; found {column_count}, so {hint}")


def _find_invalid_rows(table: FloatArray, class_count: int) -> dict[str, BoolArray]:
    """Return, for each rule, a mask of the rows of `table` that violate it."""
    class_id, boxes = table[:, 0], table[:, 1:]
    return {
        _EXPECTED_ROW: ~np.isfinite(table).all(axis=1),
        f"the class must be an integer from 0 to {class_count - 1}": (
            (class_id < 0) | (class_id >= class_count) | (class_id != np.floor(class_id))
        ),
        "these values look like pixels; divide them by the image's width and height": np.any(
            np.abs(boxes) > MAX_NORMALIZED_COORDINATE, axis=1
        ),
        "width and height cannot be negative": np.any(boxes[:, 2:] < 0, axis=1),
    }
