"""List the images of a split that is defined by image lists and directories."""

import os
import posixpath
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from darkmap import filesystem
from darkmap.errors import DarkmapError, format_examples, quote_excerpt
from darkmap.files import StrPath, read_lines
from darkmap.formats.dataset import DatasetFormat, ReadContext, SplitFiles
from darkmap.formats.directories import find_image_directory, list_images
from darkmap.images import IMAGE_SUFFIXES
from darkmap.paths import PathResolver, is_absolute, make_absolute, normalize_path

# These prefixes do not identify a project. The second is Colab's working directory.
_GENERIC_ROOT = re.compile("([A-Za-z]:)?|/content")


class ImageEntry(NamedTuple):
    """An image that the list or directory `file` names as `text`."""

    file: str
    line: int | None  # None for a directory
    text: str
    path: str | None  # None if the image does not exist
    declared_path: str | None = None  # if the format defines where `text` starts


class ImageListFormat(DatasetFormat, Protocol):
    """A format whose row in FORMATS has `lists_images`."""

    def list_training_entries(
        self, files: SplitFiles, context: ReadContext, file_names: Collection[str], /
    ) -> list[ImageEntry]:
        """List at least those training images of the dataset in `files` that have `file_names`."""


class ImageLister(NamedTuple):
    """Reads image lists with `resolver`, except where the format defines the base directory.

    The paths of a CVAT or Datumaro export start at `export_root`, after an optional `data/`. In
    Ultralytics, which `has_list_relative_paths`, a leading `./` is the list's directory.
    """

    resolver: PathResolver
    export_root: Path | None = None
    has_list_relative_paths: bool = False

    def list_entries(
        self, sources: Sequence[Path], file_names: Collection[str] | None = None
    ) -> list[ImageEntry]:
        """List the images of `sources`: lists, directories and images.

        If `file_names` is given, only the list lines that end in one of them are resolved.
        """
        entries = []
        for source in sources:
            path = source.as_posix()
            self.resolver.add_referring_file(source)
            if filesystem.is_directory(source):
                # A directory of labels stands for the parallel directory of images.
                images = list_images(source) or list_images(find_image_directory(source) or source)
                entries += [ImageEntry(path, None, image, image) for image in images]
            elif self.has_list_relative_paths and path.lower().endswith(IMAGE_SUFFIXES):
                entries.append(ImageEntry(path, None, path, path))
            else:
                lines = read_list_lines(source, self.resolver)
                if file_names is not None:
                    lines = [line for line in lines if get_file_name(line[1]) in file_names]
                entries += self._resolve_lines(source, lines)
        return entries

    def find_exported_path(self, path: str) -> str | None:
        """Return `path` from `export_root`, if its first component is in the export."""
        if self.export_root is None or is_absolute(path):
            return None
        root, relative_path = self.export_root.as_posix(), path.removeprefix("./")
        relative_path = relative_path.removeprefix("data/")
        first_component = relative_path.partition("/")[0]
        # An export without images has labels/ but no images/.
        name = "labels" if first_component == "images" else first_component
        if name == ".." or not self.resolver.directories.find_file(root, name):
            return None
        return posixpath.normpath(f"{root}/{relative_path}")

    def _resolve_lines(self, file: Path, lines: list[tuple[int, str]]) -> list[ImageEntry]:
        list_directory, file_name = file.parent.as_posix(), str(file)
        declared_paths = [self._find_declared_path(text, list_directory) for _, text in lines]
        texts = [text for (_, text), path in zip(lines, declared_paths, strict=True) if not path]
        resolved_paths = iter(self.resolver.resolve_all(texts, file))
        return [
            ImageEntry(file_name, line, text, self._find_file(path), path)
            if path
            else ImageEntry(file_name, line, text, next(resolved_paths))
            for (line, text), path in zip(lines, declared_paths, strict=True)
        ]

    def _find_declared_path(self, text: str, list_directory: str) -> str | None:
        if self.export_root is None and not self.has_list_relative_paths:
            return None
        path = normalize_path(text)
        if not (self.has_list_relative_paths and path.startswith("./")):
            return self.find_exported_path(path)
        # YOLOv3's lists have the same prefix, but start at the directory above their own.
        first_component = path.split("/")[1]
        names = (first_component, "labels" if first_component == "images" else first_component)
        bases = (list_directory, posixpath.normpath(f"{list_directory}/.."))
        find_file = self.resolver.directories.find_file
        base = next((base for base in bases if any(find_file(base, name) for name in names)), None)
        # If neither has that directory, the list was written elsewhere, as by `find .`.
        return base and posixpath.normpath(f"{base}/{path}")

    def _find_file(self, path: str) -> str | None:
        if ".." in path and not self.resolver.is_accessible(path):
            return None
        return self.resolver.directories.find_file(*posixpath.split(path))


def read_list_lines(path: Path, resolver: PathResolver) -> list[tuple[int, str]]:
    """Read the numbered lines of the list `path`, without comments. A path may start with #."""
    if path.suffix.lower() in IMAGE_SUFFIXES:
        message = "this is an image; expected a list or directory of images"
        raise DarkmapError(message, kind="invalid_file", file=path)
    lines = read_lines(path)
    return [(line, text) for line, text in lines if text[0] != "#" or resolver.exists(text)]


def get_file_name(path: str) -> str:
    return posixpath.basename(normalize_path(path))


def validate_relocation(
    text: str,
    resolved_path: Path,
    resolver: PathResolver,
    other_paths: Sequence[str],
    file: StrPath,
    line: int | None = None,
) -> None:
    """Accept `resolved_path` for the stale path `text` only if the whole project has moved.

    It has moved if the new directory has the old one's name, or if the old directory also held
    the list's images or `other_paths`, which have moved too.
    """
    prefixes = (prefix for prefix in resolver.stale_prefixes if text.startswith(f"{prefix}/"))
    if (old_root := next(prefixes, None)) is None or resolver.exists(text):
        return
    if is_absolute(text) and resolver.is_inside_root(resolved_path.as_posix()):
        return  # a directory or archive that is given as the dataset is self-contained
    tail = text.removeprefix(f"{old_root}/")
    new_root = make_absolute(resolved_path.as_posix()).removesuffix(tail).rstrip("/")
    is_directory = filesystem.is_directory(resolved_path)
    first_lines = [] if is_directory else read_list_lines(resolved_path, resolver)[:1]
    paths = map(normalize_path, [*other_paths, *(image for _, image in first_lines)])
    siblings = [path for path in paths if path.startswith(f"{old_root}/") and path != text]
    if not (
        (_GENERIC_ROOT.fullmatch(old_root) and ("/" in tail or is_directory))
        or posixpath.basename(new_root) == posixpath.basename(old_root)
        or any(PathResolver([resolved_path]).resolve_all([path], file)[0] for path in siblings)
        or any(filesystem.exists(new_root + path.removeprefix(old_root)) for path in siblings)
    ):
        message = (
            f"cannot find {quote_excerpt(text, 200)}, and no other path indicates that the "
            f"project has moved; to use {resolved_path}, correct the path"
        )
        raise DarkmapError(message, kind="missing_file", file=file, line=line)


def reject_training_images(
    entries: Sequence[ImageEntry],
    resolver: PathResolver,
    list_training_entries: Callable[[Collection[str]], list[ImageEntry]],
) -> None:
    """Reject stale `entries` that resolve to images which the training split lists otherwise."""
    prefixes = tuple(f"{prefix}/" for prefix in resolver.stale_prefixes)
    relocated = [e for e in entries if e.path and normalize_path(e.text).startswith(prefixes)]
    if not relocated:
        return
    training_entries = list_training_entries({get_file_name(entry.text) for entry in relocated})
    training_texts = {normalize_path(entry.text) for entry in training_entries}
    training_paths = {os.path.realpath(entry.path) for entry in training_entries if entry.path}
    conflicts = [
        entry
        for entry in (relocated if training_paths else ())
        if normalize_path(entry.text) not in training_texts
        and os.path.realpath(entry.path or "") in training_paths
    ]
    if conflicts:
        message = (
            f"cannot find {format_examples(quote_excerpt(e.text, 200) for e in conflicts)}; the "
            f"files with those names, such as {conflicts[0].path}, are training images. "
            "Correct the list"
        )
        first = conflicts[0]
        raise DarkmapError(message, kind="missing_image", file=first.file, line=first.line)
