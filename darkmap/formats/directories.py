"""List the input files of a directory, without hidden files and darkmap's own output."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from darkmap import filesystem
from darkmap.errors import DarkmapError, format_examples
from darkmap.files import StrPath, read_lines
from darkmap.images import IMAGE_SUFFIXES
from darkmap.output.plan import REPORT_MANIFEST
from darkmap.output.reports import INDEX_PAGE
from darkmap.paths import make_absolute

_HIDDEN_PREFIXES = (".", "__MACOSX")
_IMAGE_WORD = re.compile("(?<![a-z])(?:jpeg)?images(?![a-z])", re.IGNORECASE)
_LABEL_WORD = re.compile("(?<![a-z])(?:labels|annotations)(?![a-z])", re.IGNORECASE)


def list_entries(directory: StrPath) -> tuple[list[str], list[str]]:
    """Return the sorted names of the visible subdirectories and files of `directory`."""
    subdirectory_names, file_names = _list_directory(directory)
    output_names = _list_output_files(directory, file_names)
    return _sort_visible(subdirectory_names), _sort_visible(file_names, output_names)


def list_subdirectories(directory: StrPath) -> list[Path]:
    return [Path(directory, name) for name in _sort_visible(_list_directory(directory)[0])]


def list_files(directory: StrPath, *suffixes: str, recursive: bool = False) -> list[Path]:
    """Return the sorted files in `directory` whose lowercase names end in one of `suffixes`."""
    return [Path(path) for path in list_file_paths(directory, suffixes, recursive=recursive)]


def list_images(directory: StrPath, *, recursive: bool = True) -> list[str]:
    """Return the sorted POSIX paths of the images in `directory`."""
    return list_file_paths(directory, IMAGE_SUFFIXES, recursive=recursive)


def list_file_paths(directory: StrPath, suffixes: tuple[str, ...], *, recursive: bool) -> list[str]:
    """Return the files of `list_files` as POSIX paths, which are cheaper than Path objects."""
    root = Path(directory).as_posix()
    paths = _iterate_files("" if root == "." else root, recursive)
    return sorted(path for path in paths if path.lower().endswith(suffixes))


def select_only_file(files: list[Path], directory: Path) -> Path:
    """Return the one dataset file among `files`, which are in `directory`."""
    if len(files) > 1:
        message = f"the dataset could be any of {format_examples(files)}; pass one of them"
        raise DarkmapError(message, kind="ambiguous_input", file=directory)
    return files[0]


def find_label_directory(image_directory: Path) -> Path | None:
    """Find the directory that is parallel to `image_directory`, as labels/val is to images/val."""
    directory_names = ("labels", "Labels", "annotations", "Annotations")
    return _find_parallel_directory(image_directory, _IMAGE_WORD, directory_names)


def find_image_directory(label_directory: Path) -> Path | None:
    """Find the directory that is parallel to `label_directory`, as images/val is to labels/val."""
    directory_names = ("images", "Images", "JPEGImages")
    return _find_parallel_directory(label_directory, _LABEL_WORD, directory_names)


def _find_parallel_directory(
    directory: Path, pattern: re.Pattern[str], directory_names: Sequence[str]
) -> Path | None:
    """Replace the last `pattern` in `directory` by the first of `directory_names` that exists."""
    archive = filesystem.find_archive(directory)
    # The working directory may itself be inside images/ or labels/.
    for path in (directory.as_posix(), make_absolute(directory.as_posix())):
        if matches := list(pattern.finditer(path, len(archive or ""))):
            prefix, suffix = path[: matches[-1].start()], path[matches[-1].end() :]
            candidates = (
                Path(prefix + directory_name + suffix) for directory_name in directory_names
            )
            return next(filter(filesystem.is_directory, candidates), None)
        if archive:
            break
    return None


def _iterate_files(root: str, recursive: bool) -> Iterator[str]:
    pending_directories, visited_directories = [root], set()
    output_paths: set[str] = set()
    while pending_directories:
        directory = pending_directories.pop()
        # A symbolic link may lead back to a parent directory.
        if (real_path := os.path.realpath(directory)) in visited_directories:
            continue
        visited_directories.add(real_path)
        subdirectory_names, file_names = _list_directory(directory)
        prefix = posixpath.join(directory, "")
        output_paths.update(prefix + name for name in _list_output_files(directory, file_names))
        paths = (prefix + name for name in file_names if not name.startswith(_HIDDEN_PREFIXES))
        yield from (path for path in paths if path not in output_paths)
        if recursive:
            pending_directories += [prefix + n for n in _sort_visible(subdirectory_names)[::-1]]


def _list_directory(directory: StrPath) -> tuple[list[str], list[str]]:
    try:
        return filesystem.list_directory(directory)
    except (OSError, ValueError) as error:
        message = f"cannot list the directory: {getattr(error, 'strerror', None) or error}"
        raise DarkmapError(message, kind="unreadable_file", file=directory or ".") from error


def _sort_visible(names: list[str], excluded_names: frozenset[str] = frozenset()) -> list[str]:
    visible_names = (name for name in names if not name.startswith(_HIDDEN_PREFIXES))
    return sorted(name for name in visible_names if name not in excluded_names)


def _list_output_files(directory: StrPath, file_names: list[str]) -> frozenset[str]:
    """Return the relative paths that a report or `watch` wrote in `directory`."""
    if REPORT_MANIFEST in file_names:
        lines = read_lines(Path(directory, REPORT_MANIFEST))
        paths = frozenset(line.partition("  ")[2] for _, line in lines)
        return paths if INDEX_PAGE in paths else frozenset()
    return frozenset(["chart.png"] if "history.jsonl" in file_names else [])
