"""OutputPlan: validates a run's outputs before the work starts, and again when they are written."""

import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from darkmap.errors import DarkmapError
from darkmap.files import (
    StrPath,
    is_stream,
    read_head,
    translate_os_errors,
    write_bytes,
    write_files_atomically,
)
from darkmap.filesystem import find_archive
from darkmap.output.file_kinds import FileKind
from darkmap.output.manifest import ManagedDirectory
from darkmap.output.reports import INDEX_PAGE, ReportKind

REPORT_MANIFEST = ".darkmap-report"

type _FileIdentity = tuple[int, int]


class OutputPlan:
    """The files that a run reads and writes.

    The `add_*` methods raise an error for an output that cannot be written, that collides with
    another output, or that would replace an input or a file that is not an earlier output. Call
    them before the slow part of a run. The `write_*` methods repeat the validation, so they are
    also safe on their own, and write atomically.
    """

    def __init__(self, input_paths: Iterable[StrPath] = ()) -> None:
        self._input_paths = list(input_paths)
        self._reserved_paths: set[Path] = set()
        self._reserved_files: set[Path] = set()
        self._parent_directories: set[Path] = set()
        self._replaced_paths: dict[_FileIdentity, Path] = {}

    def add_inputs(self, paths: Iterable[StrPath]) -> None:
        """Protect `paths` as well. Raise an error if a planned output would replace one of them."""
        paths = list(paths)
        self._input_paths += paths
        _reject_replaced_inputs(self._replaced_paths, paths)

    def add_file(self, path: StrPath, kind: FileKind) -> None:
        """Plan to write a file of `kind` at `path`."""
        self._validate_file(path, kind)
        self._reserve_path(path, is_directory=False)

    def add_directory(
        self, directory: StrPath, file_names: Collection[str], manifest_name: str
    ) -> None:
        """Plan to write `file_names` in `directory`, replacing the files in its manifest."""
        self._open_directory(directory, manifest_name).validate_names(file_names)
        self._reserve_path(directory, is_directory=True)
        for name in file_names:
            self._reserve_path(Path(directory, name), is_directory=False)

    def add_empty_directory(self, directory: StrPath) -> None:
        """Plan to fill `directory`, which must be empty or must not exist."""
        _validate_writable(directory, is_directory=True)
        if Path(directory).is_dir() and any(Path(directory).iterdir()):
            message = "it is not empty; delete it or choose another directory"
            raise _create_conflict_error(message, directory)
        self._reserve_path(directory, is_directory=True)

    def add_report(
        self, directory: StrPath, kind: ReportKind, file_names: Collection[str] = ()
    ) -> None:
        """Plan a report of `kind` in `directory`. `file_names` are its other known files."""
        self._open_report(directory, kind)
        names = dict.fromkeys([INDEX_PAGE, kind.json_name, *file_names])
        self.add_directory(directory, names, REPORT_MANIFEST)

    def write_file(self, path: StrPath, data: bytes, kind: FileKind) -> None:
        """Write `data`, which is of `kind`, to `path`."""
        self._validate_file(path, kind)
        write_bytes(path, data)

    def write_files(self, files: Mapping[Path, bytes], kind: FileKind) -> None:
        """Write all of `files`, which are of `kind`, or none of them."""
        for path in files:
            self._validate_file(path, kind)
        write_files_atomically(files)

    def write_directory(
        self, directory: StrPath, files: Mapping[str, bytes], manifest_name: str
    ) -> None:
        """Replace the files in the manifest of `directory` with `files`, or change nothing."""
        self._open_directory(directory, manifest_name).replace_files(files)

    def write_report(
        self, directory: StrPath, kind: ReportKind, files: Mapping[str, bytes]
    ) -> Path:
        """Replace any earlier report of `kind` in `directory`. Return the path of its page."""
        self._open_report(directory, kind).replace_files(files)
        return Path(directory, INDEX_PAGE)

    def _validate_file(self, path: StrPath, kind: FileKind) -> None:
        _validate_writable(path, is_directory=False)
        path = Path(path)
        if not path.is_file() or is_stream(path):
            return
        self._add_replaced_paths([path])
        is_empty = not read_head(path).strip()
        if path.suffix.lower() == ".weights" or not (is_empty or kind.can_replace(path)):
            raise _create_conflict_error(
                f"it contains something other than {kind.description}, or was edited since it "
                "was written, and would be lost; delete it or write to another file",
                path,
            )

    def _open_directory(self, directory: StrPath, manifest_name: str) -> ManagedDirectory:
        _validate_writable(directory, is_directory=True)
        managed_directory = ManagedDirectory(directory, manifest_name)
        self._add_replaced_paths(managed_directory.listed_paths)
        return managed_directory

    def _open_report(self, directory: StrPath, kind: ReportKind) -> ManagedDirectory:
        """Reject a directory with another kind of report, which may have taken hours to make."""
        managed_directory = self._open_directory(directory, REPORT_MANIFEST)
        for other_kind in ReportKind:
            if other_kind is not kind and managed_directory.owns_file(other_kind.json_name):
                raise _create_conflict_error(
                    f"this would replace a report from {other_kind.commands}; "
                    "delete that report or choose another directory",
                    directory,
                )
        return managed_directory

    def _add_replaced_paths(self, paths: Iterable[Path]) -> None:
        new_paths = {
            identity: path
            for path in paths
            if (identity := _get_file_identity(path)) and identity not in self._replaced_paths
        }
        _reject_replaced_inputs(new_paths, self._input_paths)
        self._replaced_paths |= new_paths

    def _reserve_path(self, path: StrPath, *, is_directory: bool) -> None:
        """Reject `path` if it is another output, or if a file would have to be a directory."""
        real_path = Path(os.path.realpath(path))
        if real_path in self._reserved_paths:
            raise _create_conflict_error("two outputs would be written to it; rename one", path)
        self._reserved_paths.add(real_path)
        self._parent_directories.update(real_path.parents)
        if not is_directory:
            self._reserved_files.add(real_path)
        for candidate in (real_path, *real_path.parents):
            if candidate in self._reserved_files and candidate in self._parent_directories:
                message = "one output is this file, and another is inside it; rename one"
                raise _create_conflict_error(message, candidate)


def _validate_writable(path: StrPath, *, is_directory: bool) -> None:
    if not os.fspath(path):  # as from an unset shell variable; Path would read it as "."
        message = "an output path is empty; name a file or directory"
        raise DarkmapError(message, kind="invalid_option")
    path = Path(path)
    if "-" in path.parts[:1]:
        raise DarkmapError(
            "only --json takes - for the standard output; name a file or directory",
            kind="invalid_option",
        )
    with translate_os_errors(path, "write"):
        existing_path = next(
            candidate for candidate in (path, *path.absolute().parents) if candidate.exists()
        )
        if existing_path == path and not is_directory:
            if path.is_dir():
                raise _create_conflict_error("it is a directory; name a file to write", path)
            # A file is replaced by a rename, which needs write permission on its directory.
            existing_path = path.resolve().parent if path.is_file() else path
        elif not existing_path.is_dir():
            raise _create_conflict_error(
                f"cannot write there: {existing_path} is a file, not a directory", path
            )
    if not os.access(existing_path, os.W_OK):
        message = f"cannot write it: no permission to write to {existing_path}"
        raise DarkmapError(message, kind="write_failed", file=path)


def _reject_replaced_inputs(
    replaced_paths: Mapping[_FileIdentity, Path], input_paths: Iterable[StrPath]
) -> None:
    for input_path in input_paths if replaced_paths else ():
        identity = _get_file_identity(find_archive(input_path) or input_path)
        if identity and identity in replaced_paths:
            raise _create_conflict_error(
                "it is an input of this run; write to another path", replaced_paths[identity]
            )


def _get_file_identity(path: StrPath) -> _FileIdentity | None:
    """Return the device and inode of `path`, which all links to one file share."""
    with suppress(OSError, ValueError):
        status = os.stat(path)  # noqa: PTH116 (faster than Path, and called for every image)
        return status.st_dev, status.st_ino
    return None


def _create_conflict_error(message: str, path: StrPath) -> DarkmapError:
    return DarkmapError(message, kind="output_conflict", file=path)
