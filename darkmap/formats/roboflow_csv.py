"""CSV with one row for each box, as Roboflow exports it for TensorFlow and for RetinaNet."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from darkmap.errors import DarkmapError, Problem, ProblemList, quote_excerpt
from darkmap.files import read_text
from darkmap.filesystem import is_directory
from darkmap.formats.annotations import (
    AnnotatedImage,
    Annotation,
    build_dataset,
    parse_flag,
    parse_number,
    parse_size,
    validate_class_name,
    validate_corners,
)
from darkmap.formats.dataset import Dataset, ReadContext, SplitFiles
from darkmap.formats.directories import list_files, list_images
from darkmap.formats.interpretations import Layout, is_normalized
from darkmap.formats.names import match_paths
from darkmap.formats.signatures import read_text_head
from darkmap.formats.split_names import assign_split_names
from darkmap.formats.text_table import MAX_TABLE_BYTES, is_number
from darkmap.images import IMAGE_SUFFIXES, read_image_sizes

_EXPORT_NAME = "_annotations.csv"
_CORNER_COLUMNS = ("xmin", "ymin", "xmax", "ymax")
_REQUIRED_COLUMNS = ("filename", *_CORNER_COLUMNS, "class")  # in RetinaNet's order
_DELIMITERS = ",;\t|"
_GROUPED_INTEGER = re.compile(r"[1-9]\d?[.,]\d{3}")
_MAX_HEADER_LINE = 20


class _Header(NamedTuple):
    delimiter: str
    columns: list[str]
    line: int  # 0 for RetinaNet's layout, which has no header


def find_splits(path: Path) -> Mapping[str, SplitFiles] | None:
    """Recognize a CSV file of boxes, or a directory with one for each split."""
    candidates = list_files(path, ".csv") if is_directory(path) else [path]
    candidates = [file for file in candidates if file.name == _EXPORT_NAME] or candidates
    files = [
        file
        for file in candidates
        if file.name == _EXPORT_NAME
        or (file.suffix.lower() in (".csv", ".tsv") and _find_header(read_text_head(file)))
    ]
    return {name: SplitFiles(file) for name, file in assign_split_names(files).items()} or None


def read_split(files: SplitFiles, context: ReadContext) -> Dataset:
    """Read `files.path`. In Roboflow's export, an image without a row is background."""
    path, problems = files.path, context.problems
    images: dict[str, AnnotatedImage] = {}
    rows = list(_read_rows(path, problems))
    _reject_thousands_separators(rows, path)
    for index, (line, row) in enumerate(rows):
        try:
            _add_row(images, row, line, index)
        except ValueError as error:
            problems.append(Problem("bad_row", str(error), str(path), line))
    if path.name == _EXPORT_NAME:
        with problems.collect():
            images |= {image.name: image for image in _find_background_images(path, list(images))}
    # Roboflow's rows are in no particular order, and tied scores rank by image.
    sorted_images = [images[name] for name in sorted(images)]
    dataset = build_dataset(sorted_images, [path], has_file_per_image=False)
    if is_normalized(dataset.truth.boxes):
        return replace(dataset, truth=Layout(dataset.truth, is_normalized=True).convert_boxes())
    return dataset


def _find_header(text: str) -> _Header | None:
    """Find the delimiter and the columns of `text`, whose header may follow some title rows."""
    for line, content in enumerate(islice(io.StringIO(text, newline=None), _MAX_HEADER_LINE), 1):
        for delimiter in _DELIMITERS:
            cells = [cell.strip().strip('"') for cell in content.split(delimiter)]
            columns = [re.sub(r"[\s_-]", "", cell).lower() for cell in cells]
            if set(columns).issuperset(_REQUIRED_COLUMNS):
                return _Header(delimiter, columns, line)
            is_box = len(cells) == len(_REQUIRED_COLUMNS) and all(map(is_number, cells[1:5]))
            if is_box and cells[0].lower().endswith(IMAGE_SUFFIXES):
                return _Header(delimiter, list(_REQUIRED_COLUMNS), 0)
    return None


def _read_rows(path: Path, problems: ProblemList) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the line and the cells, by column name, of each data row in `path`."""
    text = read_text(path, MAX_TABLE_BYTES)
    header = _validate_header(_find_header(text), path)
    columns = header.columns
    column_count = max(index for index, name in enumerate(columns, 1) if name)
    stream = io.StringIO(text, newline="")
    reader = csv.reader(stream, delimiter=header.delimiter, skipinitialspace=True)
    try:
        for raw_cells in reader:
            cells = [cell.strip() for cell in raw_cells]
            if reader.line_num <= header.line or not any(cells):
                continue
            if len(cells) < column_count or any(cells[column_count:]):
                actual_header = quote_excerpt(header.delimiter.join(cells), 100)
                message = f"expected {column_count} columns; found {actual_header}"
                problems.append(Problem("bad_row", message, str(path), reader.line_num))
            elif cells[columns.index("xmin")].lower() != "xmin":  # joined files repeat the header
                yield reader.line_num, dict(zip(columns, cells, strict=False))
    except csv.Error as error:
        message = f"cannot parse the CSV: {error}"
        raise DarkmapError(message, kind="invalid_file", file=path, line=reader.line_num) from error


def _validate_header(header: _Header | None, path: Path) -> _Header:
    if header is None:
        message = f"expected a header with the columns {', '.join(_REQUIRED_COLUMNS)}"
        raise DarkmapError(message, kind="invalid_file", file=path)
    for name in _REQUIRED_COLUMNS:
        if header.columns.count(name) > 1:
            message = f"the header has more than one column named {name}"
            raise DarkmapError(message, kind="ambiguous_input", file=path, line=header.line)
    return header


def _reject_thousands_separators(rows: list[tuple[int, dict[str, str]]], path: Path) -> None:
    """Raise an error if every coordinate with a separator could be an integer such as 1,100."""
    cells = ((line, row[column]) for line, row in rows for column in _CORNER_COLUMNS)
    first_match = None
    for line, cell in cells:
        if _GROUPED_INTEGER.fullmatch(cell):
            first_match = first_match or (line, cell)
        elif "." in cell or "," in cell:
            return
    if first_match:
        line, cell = first_match
        message = f"{cell} could be a fraction or have a thousands separator; save plain numbers"
        raise DarkmapError(message, kind="ambiguous_input", file=path, line=line)


def _add_row(images: dict[str, AnnotatedImage], row: dict[str, str], line: int, index: int) -> None:
    """Add `row`, the data row `index` at `line`, to its entry in `images`."""
    if not (name := row["filename"]):
        raise ValueError("expected an image in the column filename")
    size = parse_size(row.get("width"), row.get("height"))
    image = images.setdefault(name, AnnotatedImage(name, size, []))
    if size != image.size:
        sizes = (f"{width:g} × {height:g}" for width, height in (size, image.size))
        raise ValueError("the image size is {}, but {} in an earlier row".format(*sizes))
    if not any(row[column] for column in (*_CORNER_COLUMNS, "class")):
        return  # a background image
    for column in ("rotation", "angle"):
        if row.get(column) and parse_number(row[column], f"the column {column}"):
            raise ValueError(f"{column} is {row[column]}, in an unknown unit; remove the rotation")
    corners = [parse_number(row[column], f"the column {column}") for column in _CORNER_COLUMNS]
    class_name = validate_class_name(row["class"], "the column class")
    is_difficult = parse_flag(row.get("difficult"), "the column difficult")
    image.annotations.append(
        Annotation(class_name, validate_corners(corners), is_difficult, line, index)
    )


def _find_background_images(path: Path, annotated_names: list[str]) -> list[AnnotatedImage]:
    """Return the images beside `path` that are not among `annotated_names`."""
    files = list_images(path.parent, recursive=False)
    annotated = {index for indices in match_paths(annotated_names, files) for index in indices}
    backgrounds = [file for index, file in enumerate(files) if index not in annotated]
    sizes = read_image_sizes(backgrounds).tolist()
    return [
        AnnotatedImage(Path(file).name, (width, height), [])
        for file, (width, height) in zip(backgrounds, sizes, strict=True)
    ]
