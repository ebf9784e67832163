"""Load a dataset's training split, and find the evaluated images that are also in it."""

import os
import posixpath
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from darkmap import filesystem
from darkmap.boxes import Truth
from darkmap.datasets.discovery import discover_dataset
from darkmap.datasets.image_sets import read_image_set
from darkmap.datasets.loading import create_context, load_split
from darkmap.datasets.splits import SelectedSplit, find_split_names, select_split
from darkmap.errors import DarkmapError, ProblemList
from darkmap.files import StrPath
from darkmap.formats.dataset import Dataset, DatasetInfo, SplitFiles
from darkmap.formats.directories import list_entries, list_images
from darkmap.formats.image_lists import ImageListFormat
from darkmap.formats.registry import FORMATS
from darkmap.paths import get_directory_split_kind, get_split_kind, infer_split_kind


def load_training_split(
    path: StrPath,
    train: StrPath | None = None,
    options: Mapping[str, Any] | None = None,
    *,
    problems: ProblemList | None = None,
) -> Dataset | None:
    """Load the training split of the dataset `path`, whose evaluated split `options` selects.

    `train` is a split name, a list or directory of images, or another dataset. Without it, return
    None if no training split is declared, or if that is the evaluated split. A declared split
    that cannot be read is an error. Images without annotations give an empty ground truth.
    """
    options = options or {}
    evaluated = select_split(Path(path), options.get("valid"), image_set=options.get("image_set"))
    if not (source := _locate_training_split(Path(path), evaluated, train)):
        return None
    training_path, request = source
    training_options = {key: options.get(key) for key in ("fork", "boxes", "truth_boxes")}
    try:
        split = select_split(training_path, request)
    except DarkmapError as error:
        directory = training_path
        if isinstance(request, str):
            directory = discover_dataset(training_path).splits[request].path
        if error.kind != "unsupported_format" or not (images := _list_split_images(directory)):
            raise
        return _make_unlabelled_dataset(directory, images)
    if split.files.path == evaluated.files.path and not FORMATS[split.format].lists_images:
        training_options["images"] = options.get("images")
    context = create_context(training_path, training_options, problems)
    return load_split(training_path, split, context)


def find_training_overlap(dataset: Dataset, options: Mapping[str, Any] | None = None) -> list[str]:
    """Return the images of `dataset` that are the same files as images of its training split.

    Only the training split's image list is read. If it is missing, the result is empty.
    """
    info, paths = dataset.info, dataset.truth.image_paths
    training_names = find_split_names(list(info.splits), "train")
    if not (info.path and info.file and info.format and training_names):
        return []
    if info.split in training_names:
        return []
    entry = FORMATS[info.format]
    if not entry.lists_images:
        splits = discover_dataset(Path(info.path)).splits
        image_list = splits[training_names[0]].image_list
        names = {name for _, name in read_image_set(image_list)} if image_list else set()
        return [
            p for p, name in zip(paths, dataset.truth.image_names, strict=False) if name in names
        ]
    entries = cast("ImageListFormat", entry.import_format()).list_training_entries(
        SplitFiles(info.file),
        create_context(info.path, options or {}),
        {posixpath.basename(path) for path in paths},
    )
    training_paths = [entry.path for entry in entries if entry.path]
    file_names = {*map(posixpath.basename, training_paths)}
    candidates = [path for path in paths if posixpath.basename(path) in file_names]
    real_paths = {*map(os.path.realpath, training_paths)} if candidates else set()
    return [path for path in candidates if os.path.realpath(path) in real_paths]


def _locate_training_split(
    path: Path, evaluated: SelectedSplit, train: StrPath | None
) -> tuple[Path, StrPath | None] | None:
    """Return the dataset and the split request that select the training split."""
    if train is None:
        names = find_split_names(evaluated.all_names, "train")
        if len(names) > 1:
            message = f"the training split could be {', '.join(names)}; select one with --train"
            raise DarkmapError(message, kind="ambiguous_input", file=path)
        names = names or find_split_names(evaluated.all_names, "trainval")
        # VOC's trainval includes val.
        if names == ["trainval"] and get_directory_split_kind(evaluated.name or "") != "test":
            return None
        if names:
            return None if names == [evaluated.name] else (path, names[0])
        sibling = _find_training_sibling(path)
        return (sibling, None) if sibling else None
    if isinstance(train, str):
        names = find_split_names(evaluated.all_names, train)
        if train in names or (len(names) == 1 and not filesystem.exists(train)):
            return path, train if train in names else names[0]
    if not filesystem.exists(train):
        splits = ", ".join(evaluated.all_names) or "none"
        message = f"--train {train} is neither a file, a directory nor a split (it has {splits})"
        raise DarkmapError(message, kind="missing_file", file=path)
    is_list = filesystem.is_file(train) and Path(train).suffix.lower() in (".txt", ".list", "")
    is_image_directory = filesystem.is_directory(train) and not filesystem.find_archive(train)
    if is_list or (is_image_directory and FORMATS[evaluated.format].lists_images):
        return path, Path(train)
    return Path(train), None


def _find_training_sibling(path: Path) -> Path | None:
    """Return `path` with train in place of val or test, as for export/valid/labels."""
    for component in (path, *path.parents[:2]):
        name = component.stem if filesystem.is_file(component) else component.name
        if infer_split_kind(name) not in ("val", "test"):
            continue
        directory_names, file_names = list_entries(component.parent)
        for other_name in directory_names if name == component.name else file_names:
            sibling_path = component.with_name(other_name)
            stem = other_name if name == component.name else sibling_path.stem
            is_training = infer_split_kind(stem) == "train"
            if is_training and _remove_split_words(stem) == _remove_split_words(name):
                parallel_path = sibling_path / path.relative_to(component)
                return parallel_path if filesystem.exists(parallel_path) else sibling_path
    return None


def _remove_split_words(name: str) -> list[str]:
    tokens = [] if get_split_kind(name) else re.split(r"[\s_.-]", name)
    return [token for token in tokens if not get_split_kind(token)]


def _list_split_images(directory: Path) -> list[str]:
    return list_images(directory) if filesystem.is_directory(directory) else []


def _make_unlabelled_dataset(directory: Path, images: list[str]) -> Dataset:
    no_rows = np.zeros(0, np.int32)
    truth = Truth(no_rows, no_rows, np.zeros((0, 4)), box_format="yolo")
    truth = replace(truth, image_names=images, image_paths=images)
    return Dataset(truth, "darknet", info=DatasetInfo(path=directory, file=directory))
