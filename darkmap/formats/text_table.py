"""Text files whose rows are an optional label, a box, and one more value, such as a score."""

import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from darkmap.boxes import FloatArray, IndexArray
from darkmap.errors import DarkmapError, Problem, ProblemList, quote_excerpt
from darkmap.files import MEGABYTE, decode_text, read_bytes
from darkmap.formats._scanner import ScanError, scan_text_rows
from darkmap.formats.indexing import Numbering, renumber
from darkmap.formats.yolo_rows import split_fields

MAX_TABLE_BYTES = 1024 * MEGABYTE

# Maps the fields of a row to those that `read_table` parses. It may raise ValueError.
type RowConverter = Callable[[list[str]], list[str]]
# Whether the value follows the label, or the box.
type ValueColumn = Literal["second", "last"]

_NUMBER_COUNT = 5
_CHUNK_LENGTH = 1 << 20
_NUMBER = re.compile(r"[-+]?(?:\d++(?:\.\d*+)?|\.\d++)(?:[eE][-+]?\d++)?")
# A label may contain separators, as "C#" and "photo, copy" do.
_LABEL_THEN_NUMBERS = re.compile(rf'(?!"|# ).*[^\d\s,;"]\d*+(?:\s++{_NUMBER.pattern}){{4,6}}')
_PUNCTUATION = '#,;"'
_OTHER_WHITESPACE = "\v\f\x1c\x1d\x1e\x1f"  # ASCII separators that the scanner does not know


@dataclass(frozen=True, eq=False)
class Table:
    """The rows of several files."""

    paths: Sequence[Path]
    file_index: IndexArray
    line: IndexArray
    label_index: IndexArray
    labels: list[str]  # "" for a row without a label
    boxes: FloatArray
    values: FloatArray
    value_column: ValueColumn

    def get_end_columns(self) -> tuple[FloatArray, FloatArray]:
        """Return the first and the last number of each row."""
        if self.value_column == "second":
            return self.values, self.boxes[:, 3]
        return self.boxes[:, 0], self.values

    def reinterpret(self, value_column: ValueColumn) -> Table:
        """Return the same rows with the value in `value_column`. A change copies the boxes."""
        if value_column == self.value_column:
            return self
        first, last_column = self.get_end_columns()
        if value_column == "second":
            boxes, values = np.column_stack([self.boxes[:, 1:], last_column]), first.copy()
        else:
            boxes, values = np.column_stack([first, self.boxes[:, :3]]), last_column.copy()
        return replace(self, boxes=boxes, values=values, value_column=value_column)

    def sample_rows(self, row_count: int) -> Table:
        """Return between `row_count` and twice as many evenly spaced rows, or else all."""
        rows = slice(None, None, max(len(self.values) // row_count, 1))
        return replace(
            self,
            file_index=self.file_index[rows],
            line=self.line[rows],
            label_index=self.label_index[rows],
            boxes=self.boxes[rows],
            values=self.values[rows],
        )

    def describe_row(self, row: int, message: str) -> Problem:
        """Return the problem `message` for `row`, with the row's content, file and line."""
        value_index = 0 if self.value_column == "second" else 4
        numbers = np.insert(self.boxes[row], value_index, self.values[row])
        fields = self.labels[self.label_index[row]], *(f"{number:g}" for number in numbers)
        content = " ".join(fields).strip()
        path, line = self.paths[self.file_index[row]], int(self.line[row])
        return _describe_line(path, line, content, message)

    def reject_rows(self, is_invalid: ArrayLike, message: str, kind: str = "bad_row") -> None:
        """Raise `message` for the first row for which `is_invalid` is true, if there is one."""
        if np.any(is_invalid):
            problem = self.describe_row(int(np.argmax(is_invalid)), message)
            raise DarkmapError(problem.message, kind=kind, file=problem.file, line=problem.line)

    def reject_labels(self, is_invalid: Callable[[str], bool], message: str) -> None:
        """Raise `message` for the first row whose label `is_invalid`, if there is one."""
        if any(flags := [is_invalid(label) for label in self.labels]):
            self.reject_rows(np.array(flags)[self.label_index], message)


def read_table(
    paths: Sequence[Path],
    value_column: ValueColumn,
    layout: str,
    convert_row: RowConverter | None = None,
) -> Table:
    """Read the rows of `paths`. `layout` describes a valid row in errors.

    The last five fields of a row are its numbers, so its label may contain spaces.
    """
    box_columns, value_index = (slice(1, 5), 0) if value_column == "second" else (slice(4), 4)
    problems = ProblemList()
    raw_labels: Numbering[bytes] = Numbering()
    # These buffers grow in place, whereas concatenating the chunks would double the memory.
    file_index, lines, label_index = array("i"), array("i"), array("i")
    boxes, values = array("d"), array("d")
    for index, path in enumerate(paths):
        with problems.collect():
            for first_line, chunk in _read_chunks(path, convert_row):
                offsets, indices, numbers, names = _scan_chunk(chunk, layout, path, first_line)
                file_index.extend(array("i", [index]) * len(numbers))
                lines.frombytes((offsets + first_line).tobytes())
                label_index.frombytes(raw_labels(names)[indices].tobytes())
                boxes.frombytes(numbers[:, box_columns].tobytes())
                values.frombytes(numbers[:, value_index].tobytes())
    problems.raise_if_any()
    labels: Numbering[str] = Numbering()
    label_map = labels(" ".join(label.decode().split()) for label in raw_labels.values)
    return Table(
        paths,
        np.asarray(file_index),
        np.asarray(lines),
        renumber(np.asarray(label_index), label_map.tolist()),
        labels.values,
        np.asarray(boxes).reshape(-1, 4),
        np.asarray(values),
        value_column,
    )


def iterate_rows(paths: Iterable[Path]) -> Iterator[list[str]]:
    """Yield the fields of each row of `paths` that is not blank."""
    for path in paths:
        for _, chunk in _read_chunks(path, None):
            yield from filter(None, map(str.split, chunk.split("\n")))


def is_number(field: str) -> bool:
    """Return whether `field` is a decimal number."""
    return bool(_NUMBER.fullmatch(field))


def format_rows(labels: Iterable[str], numbers: FloatArray) -> str:
    """Format each of `labels` and its row of `numbers`, with enough digits for a round trip."""
    rows = zip(labels, numbers.tolist(), strict=True)
    return "".join(f"{label} {' '.join(map(repr, values))}\n" for label, values in rows)


def _read_chunks(path: Path, convert_row: RowConverter | None) -> Iterator[tuple[int, str]]:
    """Yield the first line number and the text of each chunk, with fields separated by blanks."""
    text = decode_text(read_bytes(path, MAX_TABLE_BYTES, is_text=True), "backslashreplace")
    line_ending = "\n" if "\n" in text else "\r"
    start, first_line = 0, 1
    while start < len(text):
        end = text.find(line_ending, start + _CHUNK_LENGTH) + 1 or len(text)
        chunk = text[start:end]
        if convert_row or not _is_blank_separated(chunk):
            chunk = "".join(_normalize_lines(chunk, convert_row, path, first_line))
        yield first_line, chunk
        start, first_line = end, first_line + chunk.count("\n")


def _scan_chunk(
    chunk: str, layout: str, path: Path, first_line: int
) -> tuple[IndexArray, IndexArray, FloatArray, list[bytes]]:
    try:
        return scan_text_rows(chunk, _NUMBER_COUNT)
    except ScanError as error:
        offset = error.args[2]
        content = " ".join(chunk.split("\n")[offset].split())
        message = f"expected {layout}, with finite numbers"
        problem = _describe_line(path, first_line + offset, content, message)
        raise DarkmapError.from_problems([problem]) from error


def _is_blank_separated(chunk: str) -> bool:
    return (
        chunk.isascii()
        and not any(character in chunk for character in _PUNCTUATION + _OTHER_WHITESPACE)
        and ("\r" not in chunk or chunk.count("\r") == chunk.count("\r\n"))
    )


def _normalize_lines(
    chunk: str, convert_row: RowConverter | None, path: Path, first_line: int
) -> Iterator[str]:
    has_punctuation = any(character in chunk for character in _PUNCTUATION)
    split_line = _split_punctuated_line if has_punctuation else str.split
    for line, text in enumerate(chunk.splitlines(), first_line):
        fields = split_line(text)
        try:
            yield " ".join(convert_row(fields) if convert_row and fields else fields) + "\n"
        except ValueError as error:
            problem = _describe_line(path, line, " ".join(fields), str(error))
            raise DarkmapError.from_problems([problem]) from error


def _split_punctuated_line(line: str) -> list[str]:
    line = line.strip()
    if " # " not in line and _LABEL_THEN_NUMBERS.fullmatch(line):
        return line.split()
    return split_fields(line)


def _describe_line(path: Path, line: int, content: str, message: str) -> Problem:
    return Problem("bad_row", f"found {quote_excerpt(content, 100)}; {message}", str(path), line)
