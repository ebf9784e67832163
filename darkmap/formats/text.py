"""Plain text: one file for each image, and one row for each box.

This module reads ground truth and writes detections. `text_detections` reads detections.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from darkmap.boxes import BoxFormat, Detections, Truth
from darkmap.errors import DarkmapError, escape_control_characters
from darkmap.files import StrPath, encode_text
from darkmap.filesystem import is_directory
from darkmap.formats.dataset import Dataset, Origins, ReadContext, SplitFiles
from darkmap.formats.dataset_options import BoxLayout
from darkmap.formats.directories import list_files
from darkmap.formats.indexing import ONLY_CLASS, group_rows, sort_classes
from darkmap.formats.interpretations import (
    Interpretation,
    Layout,
    is_normalized,
    is_normalized_layout,
    list_box_layouts,
)
from darkmap.formats.names import get_short_names, make_file_paths
from darkmap.formats.text_table import Table, format_rows, is_number, iterate_rows, read_table
from darkmap.output import OutputPlan

_ROW_LAYOUT = "[class] x1 y1 x2 y2 [difficult]"
_LABEL_DIRECTORIES = ("Annotations", "annotations", "labels")
_OTHER_FILE_PREFIXES = ("classes.txt", "labelmap.txt", "labels.txt", "readme")
_VOC_RESULTS_NAME = re.compile(r"comp\d.*_det_")


def find_splits(path: Path) -> Mapping[str, SplitFiles] | None:
    """Recognize a .txt file, or a directory of them. Plain text has no splits."""
    if not is_directory(path):
        return {"": SplitFiles(path, [path])} if path.suffix.lower() == ".txt" else None
    for directory in (path / name for name in (*_LABEL_DIRECTORIES, "")):
        if is_directory(directory) and (files := _list_row_files(directory)):
            labels = [file for file in files if not _VOC_RESULTS_NAME.match(file.name)]
            return {"": SplitFiles(directory, labels or files)}
    return None


def read_split(files: SplitFiles, context: ReadContext) -> Dataset:
    """Read the ground truth in `files.label_files`."""
    paths = files.label_files
    if _VOC_RESULTS_NAME.match(paths[0].name):
        message = "these are VOC results; pass the ground truth first and the detections second"
        raise DarkmapError(message, kind="swapped_arguments", file=files.path)
    directory = files.path if is_directory(files.path) else None
    # Of five numbers without a name, the first is a class unless the last is always 0 or 1.
    is_fifth_a_flag = all(_has_flag_digit(row) for row in iterate_rows(paths) if len(row) > 4)
    append_flag = partial(_append_flag, 5 if is_fifth_a_flag else 6)
    table = read_table(paths, "last", _ROW_LAYOUT, append_flag)
    class_id, class_names = sort_classes(table.label_index, get_class_names(table, _ROW_LAYOUT))
    truth = Truth(
        table.file_index,
        class_id,
        table.boxes,
        difficult=table.values != 0,
        class_names=class_names,
        has_class_list=False,
        image_names=get_image_names(paths, directory),
    )
    truth_layout, shared_layout = context.options.get("truth_boxes"), context.options.get("boxes")
    layouts = list_table_layouts(truth, truth_layout or shared_layout, table)
    if shared_layout not in (None, "xyxy") and not truth_layout and len(layouts) == 1:
        # --boxes applies to both sides, but may have been meant for the detections alone.
        with suppress(DarkmapError):
            layouts.append(list_table_layouts(truth, "xyxy", table)[0]._replace(prior_margin=0))
    default_layout = layouts[0].value
    return Dataset(
        default_layout.convert_boxes(),
        "darknet" if default_layout.is_normalized else "voc12",
        paths,
        first_pixel=0 if default_layout.is_normalized else None,
        layouts=layouts,
        origins=Origins(paths, table.file_index, table.line, label_files=[*map(str, paths)]),
    )


def write_text_detections(
    directory: StrPath, detections: Detections, truth: Truth, box_format: BoxFormat = "xyxy"
) -> None:
    """Write one file of `detections` for each image of `truth` to `directory`.

    A row is the class name, score and box. If `box_format` is "yolo", it is the class id, box and
    score.
    """
    boxes = detections.to_format(box_format, truth.image_sizes).boxes
    if box_format == "yolo":
        labels = detections.class_id.astype(str)
        numbers = np.column_stack([boxes, detections.score])
    else:
        labels = np.array(truth.class_names, object)[detections.class_id]
        numbers = np.column_stack([detections.score, boxes])
    paths = get_annotation_paths(directory, truth, ".txt")
    files = {
        path.name: encode_text(format_rows(labels[rows], numbers[rows]))
        for path, rows in zip(paths, group_rows(detections.image, len(paths)), strict=True)
    }
    OutputPlan().write_directory(directory, files, ".darkmap-text-detections")


def get_image_names(paths: Sequence[Path], directory: Path | None = None) -> list[str]:
    """Return the name of the image that each of `paths` describes, relative to `directory`."""
    # get_annotation_paths encodes the slash of a nested image as %2F.
    stems = [unquote(path.stem) if "%2F" in path.stem else path.stem for path in paths]
    if directory is None:
        return stems
    depth = len(directory.parts)
    return [
        "/".join((*path.parts[depth:-1], stem)) for path, stem in zip(paths, stems, strict=True)
    ]


def get_annotation_paths(directory: StrPath, truth: Truth, suffix: str) -> list[Path]:
    """Return a path in `directory`, ending in `suffix`, for each image of `truth`."""
    return make_file_paths(directory, "{}" + suffix, get_short_names(truth.image_names))


def get_class_names(table: Table, layout: str) -> list[str]:
    """Return the class name for each label of `table`, whose rows should follow `layout`.

    A name may contain numbers, as "speed limit 30" does, but an extra column is an error.
    """
    labels = set(table.labels)

    def has_extra_column(label: str) -> bool:
        name, _, last_word = label.rpartition(" ")
        is_column = not last_word.isdecimal() or name in labels or is_number(name.split(" ")[0])
        return bool(name) and is_number(last_word) and is_column

    table.reject_labels(has_extra_column, f"expected only {layout}")
    table.reject_labels(lambda label: label.startswith("#"), "a comment needs a space after its #")
    if len(labels) > 1:
        table.reject_labels(lambda label: not label, f"other rows have one more column: {layout}")
    return [escape_control_characters(label) or ONLY_CLASS for label in table.labels]


def list_table_layouts[Boxes: (Truth, Detections)](
    boxes: Boxes, explicit_layout: BoxLayout | None, table: Table
) -> list[Interpretation[Layout[Boxes]]]:
    """Return the valid layouts of `boxes`, which hold the numbers of `table`.

    An `explicit_layout` in pixels does not apply to normalized boxes, nor the reverse: it describes
    the other side.
    """
    is_applicable = is_normalized_layout(explicit_layout) == is_normalized(boxes.boxes)
    layout = explicit_layout if is_applicable else None
    return list_box_layouts(boxes, layout, table.describe_row, "yolo")


def _list_row_files(directory: Path) -> list[Path]:
    """Return the .txt files in and below `directory`, except class lists and READMEs.

    A directory without such files of its own is searched only if it is named for labels.
    """

    def list_candidates(*, recursive: bool) -> list[Path]:
        files = list_files(directory, ".txt", recursive=recursive)
        return [file for file in files if not file.name.lower().startswith(_OTHER_FILE_PREFIXES)]

    has_labels = directory.name in _LABEL_DIRECTORIES or list_candidates(recursive=False)
    return list_candidates(recursive=True) if has_labels else []


def _has_flag_digit(fields: list[str]) -> bool:
    return len(fields) > 4 and fields[-1] in ("0", "1") and all(map(is_number, fields[-5:]))


def _append_flag(min_field_count: int, fields: list[str]) -> list[str]:
    """Return `fields` with the difficult flag as a final 0 or 1."""
    if len(fields) > 4 and fields[-1].lower() == "difficult":
        return _validate_box(fields[:-1], "1")
    if len(fields) >= min_field_count and _has_flag_digit(fields):
        return fields
    return _validate_box(fields, "0")


def _validate_box(fields: list[str], flag: str) -> list[str]:
    if len(fields) < 4 or not all(map(is_number, fields[-4:])):
        raise ValueError(f"expected {_ROW_LAYOUT}, with finite numbers")
    return [*fields, flag]
