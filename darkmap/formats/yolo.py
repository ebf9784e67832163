"""A directory of YOLO label files, with no .data file or data.yaml that lists their images."""

import posixpath
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from darkmap import filesystem
from darkmap.boxes import MAX_CLASSES, make_numeric_names
from darkmap.errors import DarkmapError, format_examples
from darkmap.formats.class_names import read_names
from darkmap.formats.dataset import Dataset, DatasetInfo, Exclusion, ReadContext, SplitFiles
from darkmap.formats.directories import (
    list_file_paths,
    list_files,
    list_images,
    list_subdirectories,
)
from darkmap.formats.text import get_image_names
from darkmap.formats.ultralytics import find_dataset_yaml
from darkmap.formats.yolo_rows import RowSyntax, are_label_files, is_label_file, read_label_files
from darkmap.paths import (
    get_directory_split_kind,
    get_split_kind,
    make_absolute,
    select_split_names,
)

if TYPE_CHECKING:
    from darkmap.formats.dataset_yaml import DatasetYaml

NAMES_FILE = "classes.txt"  # LabelImg and Label Studio write it

_LABEL_DIRECTORIES = ("labels", "annotations")
_NON_LABEL_PREFIXES = (NAMES_FILE, "labelmap.txt", "labels.txt", "readme", "comp4_det_test_")
_MAX_LABEL_DEPTH = 4  # components from labels/ to a directory in it, as in labels/val/day/camera1


class _Classes(NamedTuple):
    file: Path | None = None
    names: list[str] = []  # noqa: RUF012 (never modified)
    keypoint_value_count: int = 0


def find_splits(path: Path) -> dict[str, SplitFiles] | None:
    if not filesystem.is_directory(path):
        is_labels = path.suffix.lower() == ".txt" and is_label_file(path)
        return {"": SplitFiles(path, [path])} if is_labels else None
    children = {child.name.lower(): child for child in list_subdirectories(path)}
    label_directories = [children[name] for name in _LABEL_DIRECTORIES if name in children]
    for directory in (*label_directories, path):
        files = _list_label_files(directory)
        if files and are_label_files(files):
            _reject_mixed_splits(directory, files)
            images = [path / "images"] if directory != path else []
            return {"": SplitFiles(directory, files, image_directories=images)}
    return None


def read_split(files: SplitFiles, context: ReadContext) -> Dataset:
    paths = files.label_files
    directory = files.path if filesystem.is_directory(files.path) else files.path.parent
    classes = _find_classes(directory)
    class_count = len(classes.names) or MAX_CLASSES
    syntax = RowSyntax(keypoint_value_count=classes.keypoint_value_count)
    truth, origins = read_label_files([*map(str, paths)], class_count, context.problems, syntax)
    truth = replace(
        truth,
        class_names=classes.names or make_numeric_names(int(truth.class_id.max(initial=0)) + 1),
        has_class_list=bool(classes.names),
        image_names=get_image_names(paths, directory),
    )
    return Dataset(
        truth,
        "darknet",
        [*paths, *filter(None, [classes.file])],
        origins=origins,
        exclusions=_exclude_nested_datasets(files),
        info=DatasetInfo(names_file=classes.file, has_model_class_order=True),
    )


def _exclude_nested_datasets(files: SplitFiles) -> list[Exclusion]:
    """List the label files that are in the given directory, but not in its own labels/."""
    if files.image_directories != [files.path.parent / "images"]:
        return []
    return [
        Exclusion(path, "label file of a nested dataset")
        for directory in list_subdirectories(files.path.parent)
        if all(filesystem.is_directory(directory / name) for name in ("images", "labels"))
        for path in list_file_paths(directory / "labels", (".txt",), recursive=True)
    ]


def _list_label_files(directory: Path) -> list[Path]:
    """List the label files in `directory`, and in its subdirectories that are not splits.

    Outside a `labels` tree, a subdirectory counts only if it has labels beside their images.
    """
    files = list_files(directory, ".txt")
    subdirectories = list_subdirectories(directory)
    is_labels_tree = _is_in_labels_tree(directory)
    if select_split_names([path.name for path in subdirectories]):
        return [file for file in files if _is_label_name(file)]
    for subdirectory in subdirectories:
        paths = list_file_paths(subdirectory, (".txt",), recursive=True)
        if paths and (is_labels_tree or _has_labelled_images(subdirectory, paths)):
            files += map(Path, paths)
    return [file for file in files if _is_label_name(file)]


def _has_labelled_images(directory: Path, text_files: list[str]) -> bool:
    """Return whether `text_files` label images in `directory`, which is no dataset of its own."""
    if list_files(directory, ".data", ".yaml", ".yml"):
        return False
    stems = {posixpath.splitext(image)[0] for image in list_images(directory)}
    return any(posixpath.splitext(file)[0] in stems for file in text_files)


def _is_label_name(file: Path) -> bool:
    """Return False for names files, notes, and image lists such as train.txt."""
    is_list_name = file.stem.isalpha() and get_split_kind(file.stem)
    is_reserved = is_list_name or file.name.lower().startswith(_NON_LABEL_PREFIXES)
    return not is_reserved or is_label_file(file)


def _is_in_labels_tree(directory: Path) -> bool:
    names = make_absolute(directory.as_posix()).lower().split("/")[-2:]
    return not set(_LABEL_DIRECTORIES).isdisjoint([*names, *names[-1].split("_")])


def _reject_mixed_splits(directory: Path, files: list[Path]) -> None:
    """Reject `files` if they are in several splits, or if `directory` has splits besides them."""
    depth = len(directory.parts)
    names = {name for parent in {file.parent for file in files} for name in parent.parts[depth:]}
    split_names = sorted(filter(get_directory_split_kind, names))
    if len({*map(get_directory_split_kind, split_names)}) > 1:
        message = f"it has labels of the splits {format_examples(split_names)}; pass one of them"
        raise DarkmapError(message, kind="ambiguous_input", file=directory)
    for name in select_split_names([path.name for path in list_subdirectories(directory)]):
        if are_label_files(_list_label_files(directory / name)):
            message = (
                f"it has label files of its own, and more in {name}/; pass that "
                "directory, move the labels into splits, or list their images in a .data file"
            )
            raise DarkmapError(message, kind="ambiguous_input", file=directory)


def _find_classes(directory: Path) -> _Classes:
    """Find the class names for the labels in `directory`: in it or above it, or in a data.yaml."""
    components = make_absolute(directory.as_posix()).lower().split("/")[::-1][:_MAX_LABEL_DEPTH]
    depth = components.index("labels") + 1 if "labels" in components else 0
    depths = range(1, max(depth, 2) + 1)
    parents = [Path(posixpath.normpath(directory.as_posix() + "/.." * n)) for n in depths]
    if archive := filesystem.find_archive(directory):
        parents = [parent for parent in parents if filesystem.find_archive(parent) == archive]
    is_labels_tree, from_yaml = _is_in_labels_tree(directory), _Classes()
    is_split = bool(get_directory_split_kind(components[0]))
    yaml_parents = parents if is_labels_tree or depth else parents[:1] if is_split else []
    for candidate in (directory, *yaml_parents):
        if (settings := _find_associated_yaml(candidate, directory)) and settings.has_classes:
            names = settings.read_class_names()
            from_yaml = _Classes(settings.path, names, settings.get_keypoint_value_count())
            break
    for candidate in (directory, *parents[: 2 if is_labels_tree else 1]):
        if names_files := _list_names_files(candidate):
            name_lists = {tuple(read_names(file)) for file in names_files}
            if len(name_lists) > 1:  # copies of one file count as one
                break
            return from_yaml._replace(file=names_files[0], names=list(name_lists.pop()))
        if from_yaml.file and from_yaml.file.parent == candidate:
            break
    return from_yaml


def _find_associated_yaml(parent: Path, label_directory: Path) -> DatasetYaml | None:
    """Find the data.yaml in `parent`. Outside a `labels` tree, several belong to other datasets."""
    try:
        return find_dataset_yaml(parent)
    except DarkmapError:
        if _is_in_labels_tree(label_directory):
            raise
        return None


def _list_names_files(directory: Path) -> list[Path]:
    with suppress(DarkmapError):  # a parent directory may be unreadable
        files = list_files(directory, ".names", ".labels", NAMES_FILE)
        return [file for file in files if file.suffix != ".txt" or file.name.lower() == NAMES_FILE]
    return []
