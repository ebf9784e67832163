"""Identify the format of saved detections, and read them."""

import posixpath
import re
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple, NoReturn

from darkmap.boxes import Truth
from darkmap.errors import DarkmapError
from darkmap.files import StrPath
from darkmap.filesystem import exists, is_directory, is_file
from darkmap.formats.coco import parse_scored_annotations
from darkmap.formats.coco_results import (
    parse_coco_results,
    select_explicit_layout,
    stream_coco_results,
)
from darkmap.formats.darknet_json import parse_darknet_json
from darkmap.formats.dataset import Dataset
from darkmap.formats.directories import list_files, list_subdirectories
from darkmap.formats.hank_json import parse_hank_json
from darkmap.formats.json_files import read_json
from darkmap.formats.options import FileOptions
from darkmap.formats.raw_detections import RawDetections
from darkmap.formats.signatures import is_json_file, read_text_head
from darkmap.formats.unsupported import identify_unsupported_format

_EXPECTED = "COCO results, Darknet's JSON output, or a directory of .txt files"
_DARKNET_CONSOLE_OUTPUT = r"Predicted in [\d.]+|\(left_x: |Enter Image Path"


class JsonFormat(NamedTuple):
    signature: bytes  # a regular expression that matches the start of the document
    parse: Callable[[bytes, StrPath], RawDetections]


def _reject_result(content: bytes, path: StrPath) -> NoReturn:
    message = "this is a --json result, which has no boxes; save those with --save-detections"
    raise DarkmapError(message, kind="unsupported_format", file=path)


# The first format whose signature matches is used.
JSON_FORMATS = (
    JsonFormat(rb'\s*\[\s*\{[^{]*"objects"\s*:\s*\[', parse_darknet_json),
    JsonFormat(rb'\s*\{\s*"file"\s*:\s*\[', parse_hank_json),
    JsonFormat(rb'\s*\{\s*"format": \d+,\s*"darkmap":', _reject_result),
    JsonFormat(rb"\s*\{", parse_scored_annotations),
    JsonFormat(b"", parse_coco_results),
)


class DetectionReader:
    """Reads the detections at `path`, starting on a thread while the caller loads the dataset."""

    def __init__(self, path: StrPath) -> None:
        self._path = Path(path)
        self._json_detections: Future[RawDetections | None] = Future()
        self._has_started = is_file(path)  # a pipe might block, so it is read only on demand
        if self._has_started:
            threading.Thread(target=self._parse_json, daemon=True).start()

    def read(self, dataset: Dataset, options: FileOptions) -> RawDetections:
        """Return the detections. `dataset` tells per-class text files from per-image ones."""
        if not self._has_started:
            self._has_started = True
            self._parse_json()
        detections = self._json_detections.result()
        if detections is None:
            detections = _read_text_files(self._path, dataset.truth, options)
        elif dataset.first_pixel is not None:  # otherwise --boxes describes the ground truth
            detections = select_explicit_layout(detections, options.get("boxes"))
        return replace(detections, source_name=str(self._path))

    def _parse_json(self) -> None:
        try:
            self._json_detections.set_result(_read_json_detections(self._path))
        except Exception as error:
            self._json_detections.set_exception(error)


def _read_json_detections(path: Path) -> RawDetections | None:
    """Return the detections in `path`, or None if it is not a JSON file."""
    if not exists(path):
        raise DarkmapError("no such file or directory", kind="missing_file", file=path)
    if not is_json_file(path):
        return None
    if path.is_file() and (detections := stream_coco_results(path)):
        return detections
    content = read_json(path)
    parse = next(parse for signature, parse in JSON_FORMATS if re.match(signature, content))
    try:
        return parse(content, path)
    except DarkmapError:
        _reject_unsupported_format(path)
        raise


def _read_text_files(path: Path, truth: Truth, options: FileOptions) -> RawDetections:
    from darkmap.formats.text_detections import read_text_detections
    from darkmap.formats.voc_results import find_class_files, read_voc_results

    directory, files = _find_text_files(path, truth)
    if class_files := find_class_files(files, truth):
        return read_voc_results(class_files)
    _reject_unsupported_format(path)
    if files and re.search(_DARKNET_CONSOLE_OUTPUT, read_text_head(files[0])):
        message = (
            "this is the output of `darknet detector test -ext_output`, whose scores and boxes "
            "are rounded; add `-out result.json -thresh 0.005` and score that file"
        )
        raise DarkmapError(message, kind="unsupported_format", file=files[0])
    if not files and is_directory(path):
        message = "no .txt files in this directory; for JSON, pass the file itself"
        raise DarkmapError(message, kind="missing_file", file=path)
    if not files or files[0].suffix.lower() != ".txt":
        message = f"expected detections: {_EXPECTED}"
        raise DarkmapError(message, kind="unsupported_format", file=path)
    return read_text_detections(files, directory, options)


def _find_text_files(path: Path, truth: Truth) -> tuple[Path, list[Path]]:
    """Return the text files at `path`, and the directory that their image names start from."""
    from darkmap.formats.yolo import NAMES_FILE

    if not is_directory(path):
        return path.parent, [path]
    subdirectories = _list_image_subdirectories(truth.image_names)
    # Ultralytics saves its text in labels/, beside the annotated images.
    for root in (path, path / "labels"):
        directories = filter(is_directory, (root / name for name in subdirectories))
        files = [file for directory in directories for file in list_files(directory, ".txt")]
        if files := [file for file in files if file.name.lower() != NAMES_FILE]:
            return root, files
    children = list_subdirectories(path)
    is_wrapper = len(children) == 1 and not children[0].is_symlink()
    return _find_text_files(children[0], truth) if is_wrapper else (path, [])


def _list_image_subdirectories(image_names: Sequence[str]) -> list[str]:
    """Return "." and the directories of `image_names`, relative to their common directory."""
    directories = {posixpath.dirname(name.replace("\\", "/")) for name in image_names}
    path_components = [Path(directory).parts for directory in directories]
    levels = zip(*path_components, strict=False)
    depth = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    relative_paths = (Path(*components[depth:]) for components in path_components)
    nested = (path for path in relative_paths if not path.anchor and ".." not in path.parts)
    return sorted({".", *map(str, nested)})


def _reject_unsupported_format(path: Path) -> None:
    if name := identify_unsupported_format(path):
        message = f"this is the {name} format, which darkmap does not read; expected {_EXPECTED}"
        raise DarkmapError(message, kind="unsupported_format", file=path)
