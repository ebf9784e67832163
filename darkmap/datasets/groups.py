"""Assign each image to a group, such as its camera or day: by directory, or from a CSV file."""

import csv
import io
import os
import posixpath
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from darkmap.boxes import Truth
from darkmap.errors import (
    DarkmapError,
    escape_control_characters,
    format_count,
    format_examples,
    get_logger,
    quote_excerpt,
)
from darkmap.files import StrPath, read_text
from darkmap.filesystem import exists
from darkmap.formats.names import match_paths
from darkmap.images import IMAGE_SUFFIXES
from darkmap.paths import normalize_path

log = get_logger(__name__)

BY_DIRECTORY = "folder"
NO_GROUP = "(no group)"

GroupSpec = StrPath | Mapping[str, object] | Iterable[object]

type _Table = Sequence[Sequence[str]]

_DELIMITERS = ",;\t|"
_IMAGE_HEADINGS = ("image", "file", "filename", "file_name", "path", "name", "frame")
_INDEX_HEADINGS = ("", "unnamed: 0", "index")  # as pandas and R write a row index


class _ImageColumn(NamedTuple):
    """The column of `table` at `column_index`, interpreted as naming the images."""

    table: _Table
    column_index: int
    rows_by_image: list[list[int]]

    def list_matched_rows(self) -> list[int]:
        return sorted(row for rows in self.rows_by_image for row in rows)

    def get_rank(self) -> tuple[bool, bool, int, bool]:
        """Rank file names above bare stems, which a row index or a numeric group also matches."""
        cells = [self.table[row][self.column_index] for row in self.list_matched_rows()]
        heading = self.get_headings().get(self.column_index)
        return (
            any(cell.lower().endswith(IMAGE_SUFFIXES) for cell in cells),
            bool(cells) and heading in _IMAGE_HEADINGS,
            sum(map(bool, self.rows_by_image)),
            heading not in _INDEX_HEADINGS,
        )

    def get_headings(self) -> dict[int, str]:
        """Return the lowercase cells of the header: the first full row above the matched ones."""
        if not (matched_rows := self.list_matched_rows()):
            return {}
        width = len(self.table[matched_rows[0]])
        rows = (row for row in self.table[: matched_rows[0]] if sum(map(bool, row)) > 1)
        header = next((row for row in rows if len(row) >= width), ())
        return {index: cell.lower() for index, cell in enumerate(header)}


def read_groups(by: GroupSpec, truth: Truth) -> list[str]:
    """Return the group of each image of `truth`.

    `by` is "folder", a CSV file, a mapping from image to group, or one group for each image.
    """
    if not isinstance(by, str | os.PathLike | Mapping):
        return [escape_control_characters(str(name)) for name in by]
    images = [normalize_path(name) for name in truth.image_paths or truth.image_names]
    if not images:
        message = "these images have no names; pass a list with the group of each image"
        raise DarkmapError(message, kind="invalid_argument")
    if isinstance(by, Mapping):
        table = [(str(image), str(group)) for image, group in by.items()]
        return _get_image_groups(_match_column(table, 0, images), images, None)
    if by == BY_DIRECTORY:
        return _group_by_directory(images)
    if not (exists(by) or Path(by).suffix):
        message = f"expected {BY_DIRECTORY!r} or a CSV file of groups; found {os.fspath(by)!r}"
        raise DarkmapError(message, kind="invalid_option")
    text = read_text(by)
    try:
        tables = [_parse_csv(text, delimiter) for delimiter in _DELIMITERS if delimiter in text]
    except csv.Error as error:
        raise DarkmapError(
            f"cannot parse the CSV: {error}", kind="invalid_file", file=by
        ) from error
    return _get_image_groups(_select_image_column(tables, images, by), images, by)


def _group_by_directory(images: Sequence[str]) -> list[str]:
    """Return the directory of each of `images`, without the components that all share."""
    directories = [posixpath.normpath(posixpath.dirname(image)).split("/") for image in images]
    is_shared = [len(set(names)) == 1 for names in zip(*directories, strict=False)]
    shared_count = [*is_shared, False].index(False)
    if all(len(components) == shared_count for components in directories):
        log.warning("all the images are in one directory; a CSV file can assign their groups")
    start = max(min(shared_count, min(map(len, directories)) - 1), 0)
    return [escape_control_characters("/".join(components[start:])) for components in directories]


def _parse_csv(text: str, delimiter: str) -> list[list[str]]:
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    return [[cell.strip("\0").strip() for cell in row] for row in rows]


def _match_column(table: _Table, column_index: int, images: Sequence[str]) -> _ImageColumn:
    """Match `images` to the rows of `table`. Headings and other splits' images match none."""
    cells = [normalize_path(row[column_index]) if row[column_index:] else "" for row in table]
    return _ImageColumn(table, column_index, match_paths(images, cells))


def _select_image_column(
    tables: Iterable[_Table], images: Sequence[str], file: StrPath
) -> _ImageColumn:
    """Select the column that names `images`, among the `tables` that each delimiter gives."""
    columns = [
        _match_column(table, index, images)
        for table in tables
        for index, _ in enumerate(zip_longest(*table))
    ]
    ranks = [column.get_rank() for column in columns]
    best_rank = max(ranks, default=None)
    candidates = [column for column, rank in zip(columns, ranks, strict=True) if rank == best_rank]
    best, *alternatives = candidates or [_match_column([], 0, images)]
    for alternative in alternatives:
        if alternative.table is best.table and alternative.rows_by_image != best.rows_by_image:
            message = (
                f"columns {best.column_index + 1} and {alternative.column_index + 1} could "
                "both name the "
                'images; add the file extensions, or the heading "image"'
            )
            raise DarkmapError(message, kind="ambiguous_input", file=file)
    return best


def _get_image_groups(
    column: _ImageColumn, images: Sequence[str], file: StrPath | None
) -> list[str]:
    if not any(column.rows_by_image):
        example = quote_excerpt(posixpath.basename(images[0]) + ",camera 1")
        message = f"no row has one of the images and its group, as in {example}"
        raise DarkmapError(message, kind="invalid_file" if file else "invalid_argument", file=file)
    _reject_shared_rows(column, images, file)
    index, groups = _select_group_column(column, file), []
    for image, rows in zip(images, column.rows_by_image, strict=True):
        cells = (cell for row in rows for cell in column.table[row][index : index + 1] if cell)
        names = sorted({*map(_normalize_group_name, cells)})
        if len(names) > 1:
            message = (
                f"{quote_excerpt(image)} is in more than one group: "
                f"{format_examples(map(quote_excerpt, names))}"
            )
            raise DarkmapError(message, kind="ambiguous_input", file=file)
        groups.append(escape_control_characters(names[0]) if names else NO_GROUP)
    if ungrouped := [image for image, g in zip(images, groups, strict=True) if g is NO_GROUP]:
        image_count = format_count(len(ungrouped), "image")
        log.warning(f"{file or 'by'}: no group for {image_count}: {format_examples(ungrouped)}")
    _warn_of_similar_names(groups, file)
    return groups


def _normalize_group_name(name: str) -> str:
    """Normalize the whitespace of `name`, and its Unicode form to NFC."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def _warn_of_similar_names(groups: Iterable[str], file: StrPath | None) -> None:
    first_names: dict[str, str] = {}
    for name in dict.fromkeys(groups):
        key = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if (first_name := first_names.setdefault(key, name)) != name:
            log.warning(
                f"{file or 'by'}: {quote_excerpt(first_name)} and {quote_excerpt(name)} are "
                "separate groups; if they are the same group, use identical names"
            )


def _reject_shared_rows(column: _ImageColumn, images: Sequence[str], file: StrPath | None) -> None:
    images_by_row: dict[int, str] = {}
    for image, rows in zip(images, column.rows_by_image, strict=True):
        if rows and (other_image := images_by_row.setdefault(rows[0], image)) != image:
            message = (
                f"{quote_excerpt(column.table[rows[0]][column.column_index])} could be "
                f"{quote_excerpt(other_image)} or {quote_excerpt(image)}; give each a "
                "row, with its "
                "directory"
            )
            raise DarkmapError(message, kind="ambiguous_input", file=file)


def _select_group_column(column: _ImageColumn, file: StrPath | None) -> int:
    """Select the column headed "group", or else the only other one that is not a row index."""
    rows, headings = column.list_matched_rows(), column.get_headings()
    indices = {index for row in rows for index, cell in enumerate(column.table[row]) if cell}
    indices.remove(column.column_index)
    headed_indices = {index for index in indices if headings.get(index) == "group"}
    if headings.get(0) in _INDEX_HEADINGS:
        indices.discard(0)
    if len(headed_indices or indices) != 1:
        message = (
            f"found {format_count(len(indices), 'column')} besides the images; "
            'keep one, or give the one to use the heading "group"'
        )
        raise DarkmapError(message, kind="ambiguous_input", file=file)
    return (headed_indices or indices).pop()
