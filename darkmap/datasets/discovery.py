"""Identify the format and the splits of a path, by the markers of each format in FORMATS."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from darkmap import filesystem
from darkmap.datasets.split_layouts import find_split_lists, list_split_directories
from darkmap.errors import DarkmapError, format_examples
from darkmap.files import read_head, translate_os_errors
from darkmap.formats.dataset import SplitFiles
from darkmap.formats.directories import (
    find_image_directory,
    find_label_directory,
    list_entries,
    list_files,
    list_images,
    list_subdirectories,
)
from darkmap.formats.registry import FORMATS
from darkmap.images import IMAGE_SUFFIXES
from darkmap.paths import get_directory_split_kind, infer_split_kind, select_split_names

_ANNOTATION_DIRECTORIES = ("labels", "annotations")
_DOCUMENT_PREFIXES = ("readme", "license", "thumbs.db", "desktop.ini")
_MAX_WRAPPER_DEPTH = 8
_MARKED_FORMATS = [name for name, entry in FORMATS.items() if not entry.is_fallback]
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".rar", ".7z")
_ARCHIVE_SIGNATURES = {
    b"PK\x03\x04": "a zip archive; add .zip to its name",
    b"Rar!\x1a": "a RAR archive; extract it first",
    b"7z\xbc\xaf": "a 7z archive; extract it first",
    b"\x1f\x8b": "a gzip file; decompress it, or end its name in .tar.gz if it is a tar archive",
}
_EXPECTED_FORMATS = (
    "a .data file, a data.yaml, COCO JSON, CVAT XML, Roboflow CSV, or a directory of "
    "VOC XML, LabelMe JSON, YOLO labels or plain text files"
)


class Discovery(NamedTuple):
    """The `splits` of a dataset in `format`.

    If `format` is None, each split is a directory in which the format has yet to be discovered.
    """

    format: str | None
    splits: Mapping[str, SplitFiles]


def discover_dataset(path: Path) -> Discovery:
    """Discover the dataset in the file, directory or archive `path`."""
    if not filesystem.is_directory(path):
        return _discover_file(path)
    discovery = (
        _discover_directory(path) or _discover_parallel_labels(path) or _discover_subdirectory(path)
    )
    if discovery:
        return discovery
    if archives := list_files(path, *_ARCHIVE_SUFFIXES):
        action = "extract the outer one" if filesystem.find_archive(path) else "pass one of them"
        message = f"no ground truth found, but archives: {format_examples(archives)}; {action}"
        raise DarkmapError(message, kind="unsupported_format", file=path)
    raise _create_unknown_format_error(path)


def _discover_directory(directory: Path) -> Discovery | None:
    # A download often wraps the dataset in one more directory.
    for _ in range(_MAX_WRAPPER_DEPTH):
        subdirectory_names, file_names = list_entries(directory)
        if not _is_wrapper_directory(subdirectory_names, file_names) and (
            discovery := _find_format(directory, _MARKED_FORMATS)
            or _find_split_directories(directory)
            or _find_fallback_format(directory)
        ):
            return _separate_splits(discovery, directory)
        if len(subdirectory_names) != 1:
            break
        directory /= subdirectory_names[0]
    return None


def _separate_splits(discovery: Discovery, root: Path) -> Discovery:
    """Divide label files that their format lists as one split, if `root` marks several."""
    files = discovery.splits.get("")
    if files is None or not files.label_files:
        return discovery
    if directories := list_split_directories(files):
        return Discovery(None, {path.name: SplitFiles(path) for path in directories})
    splits = {path.stem: replace(files, image_list=path) for path in find_split_lists(root, files)}
    return discovery._replace(splits=splits or discovery.splits)


def _discover_parallel_labels(image_directory: Path) -> Discovery | None:
    """Discover the annotations of `image_directory`, such as labels/val for images/val."""
    directory = find_label_directory(image_directory)
    discovery = _discover_directory(directory) if directory else None
    if discovery is None or list(discovery.splits) != [""]:
        return discovery
    files = replace(discovery.splits[""], image_directories=[image_directory])
    return discovery._replace(splits={"": files})


def _discover_subdirectory(directory: Path) -> Discovery | None:
    """Discover the only subdirectory of `directory` that has annotations."""
    subdirectories = [*filter(_has_annotations, list_subdirectories(directory))]
    if len(subdirectories) > 1:
        message = f"it has several datasets: {format_examples(subdirectories)}; pass one of them"
        raise DarkmapError(message, kind="ambiguous_input", file=directory)
    return _discover_directory(subdirectories[0]) if subdirectories else None


def _has_annotations(directory: Path) -> bool:
    try:
        has_splits = bool(select_split_names(list_entries(directory)[0]))
        return has_splits or _find_format(directory, _MARKED_FORMATS) is not None
    except DarkmapError as error:
        return error.kind != "unreadable_file"  # any other error is about its annotations


def _discover_file(path: Path) -> Discovery:
    if not filesystem.exists(path):
        with translate_os_errors(path):
            filesystem.get_size(path)
    suffix = path.suffix.lower()
    if suffix in (".cfg", ".weights", ".onnx"):
        message = "this is a model, not a dataset; run it with `darkmap map DATA CFG WEIGHTS`"
        raise DarkmapError(message, kind="invalid_argument", file=path)
    if suffix in IMAGE_SUFFIXES:
        message = "this is an image, not a dataset; pass its label file or its directory"
        raise DarkmapError(message, kind="invalid_argument", file=path)
    head = read_head(path)
    for signature, description in _ARCHIVE_SIGNATURES.items():
        if head.startswith(signature):
            raise DarkmapError(f"this is {description}", kind="unsupported_format", file=path)
    # The suffix only orders the search, since Darknet and pycocotools accept any file name.
    names = sorted(_MARKED_FORMATS, key=lambda name: suffix not in FORMATS[name].suffixes)
    if discovery := _find_format(path, names) or _find_fallback_format(path):
        return discovery
    raise _create_unknown_format_error(path)


def _find_format(path: Path, format_names: Iterable[str]) -> Discovery | None:
    for name in format_names:
        if splits := FORMATS[name].import_format().find_splits(path):
            return Discovery(name, splits)
    return None


def _is_wrapper_directory(subdirectory_names: list[str], file_names: list[str]) -> bool:
    """Return whether a directory has only documents and one unrecognized subdirectory."""
    if len(subdirectory_names) != 1:
        return False
    [name] = subdirectory_names
    if name.lower() in _ANNOTATION_DIRECTORIES or get_directory_split_kind(name):
        return False
    return all(file_name.lower().startswith(_DOCUMENT_PREFIXES) for file_name in file_names)


def _find_split_directories(directory: Path) -> Discovery | None:
    """Find directories such as train/ and valid/, in `directory` or in its labels/.

    If none is a validation split, a labelled sibling such as holdout/ may be, so it counts too.
    """
    subdirectories = list_subdirectories(directory)
    containers = [path for path in subdirectories if path.name.lower() in _ANNOTATION_DIRECTORIES]
    for paths in (*map(list_subdirectories, containers), subdirectories):
        if not (names := select_split_names([path.name for path in paths])):
            continue
        if "val" not in map(infer_split_kind, names):
            names += [p.name for p in paths if p.name not in names and _has_labelled_images(p)]
        splits = [path for path in paths if path.name in names]
        # val_images/ and val_labels/ are one split.
        splits = [path for path in splits if find_label_directory(path) not in splits]
        labelled_splits = {path.name: SplitFiles(path) for path in splits}
        return Discovery(None, _list_image_splits(splits[0].parent) | labelled_splits)
    return None


def _list_image_splits(label_directory: Path) -> dict[str, SplitFiles]:
    """List the splits in the images/ beside `label_directory`. Some may have no labels."""
    is_container = label_directory.name.lower() in _ANNOTATION_DIRECTORIES
    if not (is_container and (directory := find_image_directory(label_directory))):
        return {}
    return {
        path.name: SplitFiles(path, is_default_candidate=False)
        for path in list_subdirectories(directory)
        if get_directory_split_kind(path.name)
    }


def _has_labelled_images(directory: Path) -> bool:
    is_label_directory = directory.parent.name.lower() in _ANNOTATION_DIRECTORIES
    return _has_annotations(directory) and (is_label_directory or bool(list_images(directory)))


def _find_fallback_format(path: Path) -> Discovery | None:
    """Name an unsupported format, or else try the formats that have no marker."""
    from darkmap.formats.unsupported import identify_unsupported_format

    if format_name := identify_unsupported_format(path):
        message = f"darkmap does not read {format_name}; convert it to {_EXPECTED_FORMATS}"
        raise DarkmapError(message, kind="unsupported_format", file=path)
    if not filesystem.is_directory(path):
        _reject_image_list(path)
    return _find_format(path, (name for name, entry in FORMATS.items() if entry.is_fallback))


def _create_unknown_format_error(path: Path) -> DarkmapError:
    message = f"no ground truth found; expected {_EXPECTED_FORMATS}"
    return DarkmapError(message, kind="unsupported_format", file=path)


def _reject_image_list(path: Path) -> None:
    head = read_head(path).replace(b"\0", b"").decode("latin-1").lower()
    if head.strip().partition("\n")[0].strip().endswith(IMAGE_SUFFIXES):
        message = (
            "this is a list of images; pass the .data file or the label directory as the "
            "dataset, and this list as --image-set"
        )
        raise DarkmapError(message, kind="invalid_argument", file=path)
