"""Darknet's .data file, which CVAT and Datumaro also export."""

import posixpath
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from darkmap import filesystem
from darkmap.errors import DarkmapError, ProblemList, format_count, get_logger, quote_excerpt
from darkmap.files import StrPath, read_head, read_lines
from darkmap.formats.class_names import MAX_SETTINGS_BYTES, read_names
from darkmap.formats.dataset import Dataset, ReadContext, SplitFiles
from darkmap.formats.directories import list_entries, list_files, select_only_file
from darkmap.formats.image_lists import (
    ImageEntry,
    ImageLister,
    read_list_lines,
    reject_training_images,
    validate_relocation,
)
from darkmap.formats.yolo_labels import LabelLocator
from darkmap.formats.yolo_rows import RowSyntax, read_label_files
from darkmap.formats.yolo_splits import YoloSplitReader
from darkmap.images import IMAGE_SUFFIXES
from darkmap.paths import PathResolver, get_split_kind, is_absolute, normalize_path

log = get_logger(__name__)

_NON_SPLIT_KEYS = (
    *("classes", "names", "backup", "difficult", "eval"),
    *("map", "results", "labels", "top", "tree"),
)
_TRAILING_COMMENT = re.compile(r"(^|\s)[#;].*")
_DATA_FILE_LINE = re.compile(rb"(?im)^[ \t]*(names|valid)[ \t]*=")


class DataFile:
    """The key=value lines of the .data file `path`. As in Darknet, a key's first line wins."""

    def __init__(self, path: StrPath, root: Path | None = None) -> None:
        self.path = Path(path)
        self.resolver = PathResolver([self.path], root)
        self._entries: dict[str, list[tuple[int, str]]] = {}
        self._spellings: dict[str, str] = {}
        for line, text in read_lines(path, MAX_SETTINGS_BYTES):
            key, _, value = map(str.strip, text.partition("="))
            if _remove_comment(value) and not key.startswith(("#", ";")):
                self._entries.setdefault(key.lower(), []).append((line, value))
                self._spellings.setdefault(key.lower(), key)
        self.splits = [key for name, key in self._spellings.items() if name not in _NON_SPLIT_KEYS]
        # CVAT and Datumaro write each subset's images and labels to obj_<subset>_data.
        find_file, directory = self.resolver.directories.find_file, self.path.parent.as_posix()
        self.exported_splits = [k for k in self.splits if find_file(directory, f"obj_{k}_data")]
        self.lister = ImageLister(self.resolver, self.path.parent if self.exported_splits else None)

    def get_value(self, key: str) -> str | None:
        entries = self._entries.get(key.lower())
        return _remove_comment(entries[0][1]) if entries else None

    def resolve_key(self, key: str, description: str) -> Path:
        """Resolve the path that `key` gives. `description` says what it names, for errors."""
        if key.lower() not in self._entries:
            message = f"no `{key} =` line; add one that names {description}"
            raise DarkmapError(message, kind="invalid_file", file=self.path)
        (line, full_value), *repeats = self._entries[key.lower()]
        value = _remove_comment(full_value)
        if ignored_lines := [n for n, text in repeats if _remove_comment(text) != value]:
            message = f"as in Darknet, this `{key}` takes precedence over line {ignored_lines[0]}"
            log.warning(f"{self.path}:{line}: {message}")
        # What looks like a comment may be part of the path, as in "run #2/valid.txt".
        if self.resolver.exists(full_value) or not (
            posixpath.splitext(normalize_path(value))[1] or self.resolver.exists(value)
        ):
            value = full_value
        exported_path = self.lister.find_exported_path(normalize_path(value))
        if exported_path and filesystem.exists(exported_path):
            return Path(exported_path)
        keep_parent = not self._has_common_prefix(value)
        return self.resolver.resolve(value, self.path, line, keep_parent=keep_parent)

    def resolve_split(self, key: str) -> Path:
        """Resolve the image list or directory of the split `key`."""
        path = self.resolve_key(key, "a list of images")
        line, value = self._entries[key.lower()][0]
        other_values = [
            self.get_value(other_key) or "" for other_key in ("names", "train") if other_key != key
        ]
        validate_relocation(
            normalize_path(value), path, self.resolver, other_values, self.path, line
        )
        return path

    def _has_common_prefix(self, value: str) -> bool:
        """Return whether the directory in `value` may be an old name of the project's directory.

        If it precedes only one file, as in fold2/valid.txt, ./valid.txt is some other list.
        """
        values = (value, self.get_value("names"), self.get_value("valid"))
        paths = [normalize_path(path) for path in values if path]
        return is_absolute(paths[0]) or len({*map(posixpath.dirname, paths)}) == 1


def is_data_file(path: StrPath) -> bool:
    """Return whether `path` is a .data file, which Darknet accepts under any name."""
    if filesystem.is_directory(path):
        return False
    return Path(path).suffix.lower() == ".data" or bool(_DATA_FILE_LINE.search(read_head(path)))


def find_splits(path: Path) -> dict[str, SplitFiles] | None:
    if filesystem.is_directory(path):
        if not (files := _list_data_files(path)):
            return None
        path = select_only_file(files, path)
    elif not is_data_file(path):
        return None
    data_file = DataFile(path)
    default_keys = [key for key in data_file.splits if key.lower() == "valid"]
    default_keys = default_keys or data_file.exported_splits
    default_keys = default_keys or [k for k in data_file.splits if get_split_kind(k) == "val"]
    splits = {
        key: SplitFiles(path, subset=key, is_default_candidate=key in default_keys)
        for key in data_file.splits
    }
    return splits or {"": SplitFiles(path, is_default_candidate=False)}


def read_split(files: SplitFiles, context: ReadContext) -> Dataset:
    data_file, fatal_problems = DataFile(files.path, context.root), ProblemList()
    with fatal_problems.collect():
        names_file = data_file.resolve_key("names", "the file of class names")
        class_names = _read_class_names(data_file, names_file)
    with fatal_problems.collect():
        source = files.image_list or data_file.resolve_split(files.subset or "valid")
    fatal_problems.raise_if_any()

    entries = data_file.lister.list_entries([source])
    label_locator, syntax = LabelLocator(context.fork), RowSyntax(is_token_stream=True)
    reader = YoloSplitReader(class_names, data_file.resolver, label_locator, syntax, context)
    dataset = reader.read_dataset(entries, source)
    is_training_split = get_split_kind(files.subset or "") == "train"
    if data_file.get_value("difficult") and not is_training_split:
        if (files.subset or "").lower() != "valid":
            log.warning(f"{files.path}: ignoring `difficult`, which is paired with `valid`")
        elif not context.fork.reads_difficult:
            log.warning(f"{files.path}: ignoring `difficult`, as the {context.fork.name} fork does")
        else:
            with context.problems.collect():
                dataset = _add_difficult_boxes(dataset, data_file, entries, reader)
    data_file.resolver.log_resolutions()
    if not is_training_split:
        reject_training_images(
            entries, data_file.resolver, lambda names: list_training_entries(files, context, names)
        )
    return replace(
        dataset,
        files=[files.path, names_file, *dataset.files],
        info=replace(dataset.info, names_file=names_file),
    )


def list_training_entries(
    files: SplitFiles, context: ReadContext, file_names: Collection[str]
) -> list[ImageEntry]:
    """List the training images with `file_names`. There are none if the list is not here."""
    with suppress(DarkmapError):
        data_file = DataFile(files.path, context.root)
        return data_file.lister.list_entries([data_file.resolve_split("train")], file_names)
    return []


def find_backup_directory(path: StrPath) -> Path:
    """Return the directory in which the .data file `path` tells Darknet to save checkpoints."""
    data_file = DataFile(path)
    backup = normalize_path(data_file.get_value("backup") or "")
    # A stale `backup` has moved with the project's files. DarkMark's is the project's directory.
    for key in ("names", "valid") if backup and not data_file.resolver.exists(backup) else ():
        parents = PurePosixPath(normalize_path(data_file.get_value(key) or "")).parents
        with suppress(DarkmapError):
            new_parents = data_file.resolve_key(key, "a file").parents
            for old_parent, new_parent in zip(parents[:-1], new_parents, strict=False):
                if PurePosixPath(backup).is_relative_to(old_parent):
                    directory = new_parent / PurePosixPath(backup).relative_to(old_parent)
                    if filesystem.is_directory(directory):
                        return directory
                    break
    return data_file.resolve_key("backup", "Darknet's checkpoint directory")


def _list_data_files(directory: Path) -> list[Path]:
    """List the .data files in `directory`, or in its cfg/ and data/ if it is a Darknet project."""
    subdirectory_names, file_names = list_entries(directory)
    files = list_files(directory, ".data")
    contains_dataset = any(
        name.lower() in ("labels", "annotations") or get_split_kind(name)
        for name in subdirectory_names
    ) or any(
        name.lower().endswith((".xml", ".json", ".csv", *IMAGE_SUFFIXES)) for name in file_names
    )
    if not (files or contains_dataset):
        names = [name for name in ("cfg", "data") if name in subdirectory_names]
        files = [file for name in names for file in list_files(directory / name, ".data")]
    return [file for file in files if DataFile(file).get_value("names")]


def _remove_comment(value: str) -> str:
    return _TRAILING_COMMENT.sub("", value).rstrip()


def _read_class_names(data_file: DataFile, names_file: Path) -> list[str]:
    count_text = data_file.get_value("classes") or ""
    is_count = count_text.isdecimal() and len(count_text) < 10
    names = read_names(names_file, int(count_text) if is_count else None)
    if count_text not in ("", str(len(names))):
        log.warning(
            f"{data_file.path}: classes = {count_text if is_count else quote_excerpt(count_text)}, "
            f"but {names_file} has {format_count(len(names), 'name')}; as in Darknet, the names "
            "take precedence"
        )
    return names


def _add_difficult_boxes(
    dataset: Dataset, data_file: DataFile, entries: list[ImageEntry], reader: YoloSplitReader
) -> Dataset:
    """Add the boxes of the `difficult` list, which pairs with `entries` line by line."""
    label_files = _find_difficult_files(data_file, entries, reader)
    if dataset.selection:
        label_files = [label_files[index] for index in dataset.selection.indices]
    truth, origins, problems = dataset.truth, dataset.origins, reader.context.problems
    assert origins is not None and origins.is_polygon is not None
    extra, extra_origins = read_label_files(
        label_files, len(truth.class_names), problems, reader.syntax
    )
    truth = replace(
        truth,
        image=np.append(truth.image, extra.image),
        class_id=np.append(truth.class_id, extra.class_id),
        boxes=np.vstack([truth.boxes, extra.boxes]),
        difficult=np.arange(len(truth) + len(extra)) >= len(truth),
    )
    origins = replace(
        origins,
        files=[*origins.files, *label_files],
        file_index=np.append(origins.file_index, extra_origins.file_index + len(origins.files)),
        line=np.append(origins.line, extra_origins.line),
        is_polygon=np.append(origins.is_polygon, np.zeros(len(extra), bool)),
    )
    # Difficult label files have no image of their own name.
    is_read = {*label_files}.__contains__
    problems[:] = [p for p in problems if not (p.kind == "label_without_image" and is_read(p.file))]
    return replace(
        dataset,
        truth=truth,
        origins=origins,
        files=[*dataset.files, *filter(None, label_files)],
        exclusions=[exclusion for exclusion in dataset.exclusions if not is_read(exclusion.name)],
    )


def _find_difficult_files(
    data_file: DataFile, valid_entries: list[ImageEntry], reader: YoloSplitReader
) -> list[str | None]:
    """Find the label file for each line of the `difficult` list, whose images need not exist."""
    path = data_file.resolve_key("difficult", "a list")
    lines = read_list_lines(path, data_file.resolver)
    entries = [ImageEntry(str(path), line, text, None) for line, text in lines]
    if valid_entries[0].line is None or len(entries) != len(valid_entries):
        valid = "is a directory" if valid_entries[0].line is None else f"has {len(valid_entries):,}"
        message = (
            f"{format_count(len(entries), 'line')}, but `valid` {valid}; "
            "the two lists pair line by line"
        )
        raise DarkmapError(message, kind="invalid_file", file=path)
    data_file.resolver.add_referring_file(path)
    if not any(label_files := reader.find_labels_without_images(entries)):
        example = quote_excerpt(entries[0].text, 200)
        message = f"none of its images, such as {example}, has a label file"
        raise DarkmapError(message, kind="missing_file", file=path)
    return label_files
