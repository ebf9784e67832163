"""Ultralytics datasets, which Roboflow, CVAT and Datumaro also export."""

import os
import posixpath
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from darkmap import filesystem
from darkmap.errors import DarkmapError, quote_excerpt
from darkmap.formats.dataset import Dataset, ReadContext, SplitFiles
from darkmap.formats.directories import list_files, select_only_file
from darkmap.formats.image_lists import (
    ImageEntry,
    ImageLister,
    reject_training_images,
    validate_relocation,
)
from darkmap.formats.yolo_labels import LabelLocator
from darkmap.formats.yolo_rows import RowSyntax
from darkmap.formats.yolo_splits import YoloSplitReader
from darkmap.paths import PathResolver, get_split_kind, is_absolute, iterate_tails

if TYPE_CHECKING:
    from darkmap.formats.dataset_yaml import DatasetYaml

_SUFFIXES = (".yaml", ".yml")
_EXPORTED_STEMS = ("data", "dataset")  # an exporter writes these into the dataset's directory


class _SplitLocator:
    """Resolves the paths of the splits in `settings`."""

    def __init__(self, settings: DatasetYaml, root: Path | None) -> None:
        self._settings, self._directory = settings, settings.path.parent.as_posix()
        self._resolver = PathResolver([settings.path], root)
        find_directory = self._resolver.directories.find_directory
        is_export = any(
            find_directory(f"{self._directory}/labels/{key}") for key in settings.list_splits
        )
        export_root = settings.path.parent if is_export else None
        self.lister = ImageLister(self._resolver, export_root, has_list_relative_paths=True)

    def resolve_split(self, key: str) -> list[Path]:
        return [self._resolve_path(key, path) for path in self._settings.get_split_paths(key)]

    def _resolve_path(self, key: str, path: str) -> Path:
        for candidates in self._iterate_candidate_groups(key, path):
            if existing_paths := self._find_existing(candidates):
                if len(existing_paths) > 1:
                    message = (
                        f"`{key}` could refer to both {existing_paths[0]} and {existing_paths[1]}; "
                        "correct the path, or pass --valid"
                    )
                    raise DarkmapError(message, kind="ambiguous_input", file=self._settings.path)
                return Path(existing_paths[0])
        root, file = self._settings.get_root(), self._settings.path
        if is_absolute(path) or root == ".":
            resolver = PathResolver([file], self._resolver.root)
            if resolved_path := resolver.resolve_all([path], file, keep_parent=True)[0]:
                other_paths = self._list_other_paths(key)
                if not self._is_relocated_export(path, other_paths, resolver):
                    validate_relocation(path, Path(resolved_path), resolver, other_paths, file)
                return Path(resolved_path)
        full_path = path if root == "." or is_absolute(path) else posixpath.join(root, path)
        similar_paths = self._find_existing([(self._directory, path)])
        suggestion = f". To use {similar_paths[0]}, remove `path`" if similar_paths else ""
        message = (
            f"cannot find `{key}`, {quote_excerpt(full_path, 200)}; "
            f"correct it or `path`, or pass --valid{suggestion}"
        )
        raise DarkmapError(message, kind="missing_file", file=file)

    def _is_relocated_export(
        self, path: str, other_paths: list[str], resolver: PathResolver
    ) -> bool:
        """Return whether this is an export's own file, all of whose paths have one stale prefix."""
        is_export = self._settings.path.stem.lower() in _EXPORTED_STEMS
        prefixes = tuple(f"{prefix}/" for prefix in resolver.stale_prefixes)
        has_one_prefix = all(split_path.startswith(prefixes) for split_path in (path, *other_paths))
        return is_export and bool(other_paths) and has_one_prefix

    def _iterate_candidate_groups(self, key: str, path: str) -> Iterator[list[tuple[str, ...]]]:
        """Yield groups of paths, in components, in order of precedence."""
        directory, root = self._directory, self._settings.get_root()
        # Ultralytics drops the ../ that Roboflow writes, if the path does not exist with it.
        inner_path = path.removeprefix("../")
        if self._resolver.root is not None and not is_absolute(path):
            # A directory or archive that is given as the dataset is self-contained.
            for components in ((directory, root, inner_path), (directory, inner_path)):
                if self._resolver.is_inside_root(posixpath.join(*components)):
                    yield [components]
        yield [(directory, root, path), (directory, root, inner_path)]
        if is_absolute(path):
            return
        # `path` starts at the working directory or at Ultralytics' datasets directory. Without
        # `path`, YOLOv5 and YOLOv7 start at the working directory.
        bases = ["."] if root == "." else [".", "datasets", f"{directory}/../datasets"]
        yield [(base, root, path) for base in bases]
        other_paths = self._list_other_paths(key)
        if root == "." or self._find_existing(
            (base, root, other_path)
            for base in (directory, *bases)
            for other_path in other_paths or ["."]
            if not is_absolute(other_path)
        ):
            return
        # `path` is stale, since the dataset was downloaded or moved with this file.
        for _, tail in iterate_tails(root):
            if tail and not is_absolute(tail):
                yield [(base, tail, inner_path) for base in (directory, f"{directory}/..")]
                yield [(directory, "datasets", tail, inner_path)]
        if self._settings.path.stem.lower() in _EXPORTED_STEMS or self._find_existing(
            (directory, other_path.removeprefix("../")) for other_path in other_paths
        ):
            yield [(directory, inner_path)]

    def _find_existing(self, candidates: Iterable[tuple[str, ...]]) -> list[str]:
        """Return the distinct existing files among `candidates`, which are in components."""
        paths_by_target: dict[str, str] = {}
        for components in candidates:
            path = posixpath.normpath(posixpath.join(*components))
            if self._resolver.is_accessible(path) and (
                actual_path := self._resolver.directories.find_file(*posixpath.split(path))
            ):
                paths_by_target.setdefault(os.path.realpath(actual_path), actual_path)
        return list(paths_by_target.values())

    def _list_other_paths(self, key: str) -> list[str]:
        paths = []
        for other_key in self._settings.splits:
            with suppress(DarkmapError):
                paths += self._settings.get_split_paths(other_key)[:1] if other_key != key else []
        return paths


def find_splits(path: Path) -> dict[str, SplitFiles] | None:
    if filesystem.is_directory(path):
        settings = find_dataset_yaml(path)
        if settings is None or not settings.splits:
            return None
    elif path.suffix.lower() in _SUFFIXES:
        settings = _read_settings(path)
    else:
        return None
    # CVAT exports only the subsets that a task has, and calls the default one `train`.
    is_export = settings.splits == settings.list_splits
    default_keys = [key for key in settings.splits if is_export or get_split_kind(key) == "val"]
    if "val" in default_keys:  # Ultralytics ignores its synonyms
        default_keys = ["val"]
    splits = {
        key: SplitFiles(settings.path, subset=key, is_default_candidate=key in default_keys)
        for key in settings.splits
    }
    return splits or {"": SplitFiles(settings.path, is_default_candidate=False)}


def read_split(files: SplitFiles, context: ReadContext) -> Dataset:
    settings = _read_settings(files.path)
    class_names, locator = settings.read_class_names(), _SplitLocator(settings, context.root)
    sources = [files.image_list] if files.image_list else locator.resolve_split(files.subset or "")
    entries, (resolver, export_root, _) = locator.lister.list_entries(sources), locator.lister
    label_locator = LabelLocator(
        context.fork,
        prefers_labels_directory=True,
        export_root=export_root.as_posix() if export_root else None,
    )
    syntax = RowSyntax(keypoint_value_count=settings.get_keypoint_value_count())
    reader = YoloSplitReader(class_names, resolver, label_locator, syntax, context)
    dataset = reader.read_dataset(entries, sources[0])
    resolver.log_resolutions()
    if get_split_kind(files.subset or "") != "train":
        reject_training_images(
            entries, resolver, lambda names: list_training_entries(files, context, names)
        )
    return replace(
        dataset,
        files=[files.path, *dataset.files],
        info=replace(dataset.info, names_file=files.path),
    )


def list_training_entries(
    files: SplitFiles, context: ReadContext, file_names: Collection[str]
) -> list[ImageEntry]:
    """List the training images with `file_names`. There are none if the split is not here."""
    settings = _read_settings(files.path)
    locator = _SplitLocator(settings, context.root)
    with suppress(DarkmapError):
        keys = [key for key in settings.splits if get_split_kind(key) == "train"]
        sources = [source for key in keys for source in locator.resolve_split(key)]
        return locator.lister.list_entries(sources, file_names)
    return []


def find_dataset_yaml(directory: Path) -> DatasetYaml | None:
    """Find the YAML file in `directory` that lists classes. Others, such as args.yaml, do not."""
    candidates = {}
    for file in list_files(directory, *_SUFFIXES):
        try:
            settings = _read_settings(file)
        except DarkmapError:
            if file.stem.lower() in _EXPORTED_STEMS:
                raise
            continue
        if settings.has_classes or file.stem.lower() == "data":
            candidates[file] = settings
    if not candidates:
        return None
    files = [file for file in candidates if file.name.lower() == "data.yaml"]
    files = files or [file for file in candidates if file.stem == directory.absolute().stem]
    return candidates[select_only_file(files or list(candidates), directory)]


def _read_settings(path: Path) -> DatasetYaml:
    from darkmap.formats.dataset_yaml import DatasetYaml  # PyYAML loads only if a file needs it

    return DatasetYaml(path)
