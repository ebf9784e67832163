"""Query input paths, where an archive is a directory: `set.zip/images/1.jpg` is a file."""

# A Path object for each image would dominate the cost of reading a dataset.
# ruff: noqa: PTH110, PTH112, PTH113, PTH123, PTH202

import errno
import os
import posixpath
import re
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    from darkmap.archives import Archive

type _Path = str | os.PathLike[str]

_ARCHIVE_SUFFIX = re.compile(
    r"\.(?:zip|tar(?:\.(?:gz|bz2|xz|zst))?|tgz|tbz2|txz)(?=[/\\]|$)", re.IGNORECASE
)


def find_archive(path: _Path) -> str | None:
    """Return the archive that `path` names or is inside of, or None."""
    path = os.fspath(path)
    for match in _ARCHIVE_SUFFIX.finditer(path):
        if os.path.isfile(path[: match.end()]):
            return path[: match.end()]
    return None


def is_archive_member(path: _Path) -> bool:
    """Return whether `path` is below an archive, so that the operating system cannot open it."""
    return find_archive(path) not in (None, os.fspath(path))


def is_file(path: _Path) -> bool:
    if (member := _locate_member(path)) is None:
        return os.path.isfile(path)
    archive, name = member
    return name in archive.file_sizes


def is_directory(path: _Path) -> bool:
    if (member := _locate_member(path)) is None:
        return os.path.isdir(path or ".")
    archive, name = member
    return name in archive.directories


def exists(path: _Path) -> bool:
    return os.path.exists(path) or is_file(path) or is_directory(path)


def get_size(path: _Path) -> int:
    """Return the size of the file `path` in bytes. Raise OSError if there is none."""
    if not is_archive_member(path):
        return os.path.getsize(path)
    archive, name = _require_member_file(path)
    return archive.file_sizes[name]


def open_binary(path: _Path, buffer_size: int = -1) -> BinaryIO:
    """Open the file `path` for reading and seeking. Raise OSError if there is none.

    `buffer_size` is the `buffering` of `open`.
    """
    if not is_archive_member(path):
        return open(path, "rb", buffer_size)
    archive, name = _require_member_file(path)
    return archive.open_member(name)


def list_directory(path: _Path) -> tuple[list[str], list[str]]:
    """Return the names of the subdirectories and of the other entries of `path`, unsorted.

    Raise OSError if `path` cannot be listed.
    """
    if (member := _locate_member(path)) is not None:
        archive, name = member
        if name not in archive.directories:
            raise _make_missing_file_error(path)
        return list(archive.directories[name][0]), list(archive.directories[name][1])
    directory_names: list[str] = []
    file_names: list[str] = []
    # Without the slash, Windows takes "D:" for the working directory on that drive.
    with os.scandir(f"{path or '.'}/") as entries:
        for entry in entries:
            is_subdirectory = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
            (directory_names if is_subdirectory else file_names).append(entry.name)
    return directory_names, file_names


def _locate_member(path: _Path) -> tuple[Archive, str] | None:
    """Split `path` into its archive and the name within it, or return None for a plain path."""
    if (archive_path := find_archive(path)) is None:
        return None
    from darkmap.archives import open_archive

    name = os.fspath(path)[len(archive_path) :].replace("\\", "/").lstrip("/")
    name = posixpath.normpath(name)
    return open_archive(archive_path), "" if name == "." else name


def _require_member_file(path: _Path) -> tuple[Archive, str]:
    member = _locate_member(path)
    if member is None or member[1] not in member[0].file_sizes:
        raise _make_missing_file_error(path)
    return member


def _make_missing_file_error(path: _Path) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))
