"""Pascal VOC results: one text file for each class, with 1-based pixel coordinates."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from darkmap.boxes import Detections, Truth
from darkmap.errors import DarkmapError, escape_control_characters
from darkmap.files import StrPath, encode_text
from darkmap.formats.indexing import group_rows
from darkmap.formats.interpretations import Interpretation, Layout, is_normalized
from darkmap.formats.names import get_short_names, make_file_paths, match_paths
from darkmap.formats.raw_detections import Key, RawDetections
from darkmap.formats.text_table import format_rows, read_table
from darkmap.output import OutputPlan

# py-faster-rcnn puts a random id after "comp4_", and some SSD ports omit that prefix.
_FILE_STEM = re.compile(r"(?:comp\d.*?_)?det_[^_]+_(.+)")
_ROW_LAYOUT = "image score x1 y1 x2 y2"
# Darknet's clipping inverts a box that lies outside the image, so some inverted boxes are valid.
_MAX_INVERTED_RATIO = 0.25


def find_class_files(files: Sequence[Path], truth: Truth) -> dict[Path, str]:
    """Map those of `files` that are VOC results to their class names.

    The mapping is empty if `files` are named after the images of `truth`.
    """
    matches = ((file, _FILE_STEM.fullmatch(file.stem)) for file in files)
    class_files = {file: unquote(match[1]) for file, match in matches if match}
    # These may have been saved among label files, which are named after the images.
    if any(file.name.startswith("comp4_det_") for file in class_files):
        return class_files
    class_files = class_files or _find_prefixed_files(files, truth.class_names)
    if class_files and any(match_paths([file.stem for file in files], truth.image_names)):
        return {}
    return class_files


def read_voc_results(class_files: Mapping[Path, str]) -> RawDetections:
    """Read `class_files`, which maps each results file to its class name."""
    first_files: dict[str, Path] = {}
    for path, name in class_files.items():
        if first_files.setdefault(name, path) != path:
            message = (
                f"{first_files[name].name} also has results for class {name!r}; "
                "use a separate directory for each run"
            )
            raise DarkmapError(message, kind="ambiguous_input", file=path)
    table = read_table(list(class_files), "second", _ROW_LAYOUT)
    table.reject_labels(lambda label: not label, f"expected {_ROW_LAYOUT}")
    boxes = table.boxes
    is_inverted = (boxes[:, 2:] < boxes[:, :2]).any(axis=1)
    if is_inverted.sum() > _MAX_INVERTED_RATIO * len(boxes):
        table.reject_rows(is_inverted, "VOC results hold corners, but x2 < x1 or y2 < y1")
    has_normalized_boxes = is_normalized(boxes)
    if not has_normalized_boxes:
        boxes -= 1
    detections = Detections(table.label_index, table.file_index, boxes, table.values)
    return RawDetections(
        [Interpretation(Layout(detections, has_normalized_boxes))],
        [Key(name=label) for label in table.labels],
        [Key(name=escape_control_characters(name)) for name in class_files.values()],
        table.paths,
        first_pixel=1,
        is_voc_results=True,
    )


def get_results_paths(directory: StrPath, truth: Truth) -> list[Path]:
    """Return the results file in `directory` for each scored class of `truth`."""
    names = [truth.class_names[class_id] for class_id in _list_scored_classes(truth)]
    return make_file_paths(directory, "comp4_det_test_{}.txt", names)


def encode_voc_results(
    directory: StrPath, detections: Detections, truth: Truth
) -> dict[Path, bytes]:
    """Return the content of each results file in `directory` for `detections`."""
    boxes = detections.to_format("xyxy", truth.image_sizes).boxes.astype(float) + 1
    numbers = np.column_stack([detections.score, boxes])
    image_names = np.array(get_short_names(truth.image_names), object)[detections.image]
    rows_by_class = group_rows(detections.class_id, len(truth.class_names))
    row_groups = (rows_by_class[class_id] for class_id in _list_scored_classes(truth))
    return {
        path: encode_text(format_rows(image_names[rows], numbers[rows]))
        for path, rows in zip(get_results_paths(directory, truth), row_groups, strict=True)
    }


def write_voc_results(directory: StrPath, detections: Detections, truth: Truth) -> None:
    """Write `detections` to `directory`, with the class and image names of `truth`."""
    contents = encode_voc_results(directory, detections, truth)
    files = {path.name: content for path, content in contents.items()}
    OutputPlan().write_directory(directory, files, ".darkmap-detections")


def _list_scored_classes(truth: Truth) -> Sequence[int]:
    return truth.scored_classes or range(len(truth.class_names))


def _find_prefixed_files(files: Sequence[Path], class_names: Sequence[str]) -> dict[Path, str]:
    """Recognize the output of `darknet detector valid -out PREFIX`: PREFIX and a class name."""
    stems = [file.stem for file in files]
    for name in class_names:
        for prefix in (stem.removesuffix(name) for stem in stems if stem.endswith(name)):
            if not name.isdecimal() and all(stem.startswith(prefix) for stem in stems):
                return {file: file.stem.removeprefix(prefix) for file in files}
    return {}
