"""Read the members of zip and tar archives in place, without extracting them to named files."""

import errno
import io
import lzma
import os
import posixpath
import shutil
import tarfile
import tempfile
import threading
import weakref
import zipfile
import zlib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Buffer, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, BinaryIO

from darkmap.errors import DarkmapError

_CHUNK_BYTES = 1 << 20
_MAX_OPEN_ARCHIVES = 4
_MAX_MEMBER_DEPTH = 256
_MAX_LINKED_MEMBERS = 2_000_000
_ENCRYPTED_FLAG, _DEFLATE64_METHOD = 0x1, 9
_OPEN_LOCK = threading.Lock()


class Archive:
    """The directory tree of the archive at `path`. Member names are relative POSIX paths."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.file_sizes: dict[str, int] = {}
        # The names of the subdirectories and of the files in each directory. The root is "".
        self.directories: dict[str, tuple[set[str], set[str]]] = {}

    def open_member(self, name: str) -> BinaryIO:
        raise NotImplementedError

    def _build_tree(self, directory_names: list[str]) -> None:
        """Index `file_sizes`, and `directory_names`, which may have no files."""
        if not self.file_sizes:
            raise DarkmapError("the archive has no files", kind="invalid_file", file=self.path)
        tree = defaultdict[str, tuple[set[str], set[str]]](lambda: (set(), set()))
        for name in self.file_sizes:
            directory, _, file_name = name.rpartition("/")
            tree[directory][1].add(file_name)
        for directory in [*tree, *directory_names]:
            tree.setdefault(directory, (set(), set()))
            while directory:
                directory, _, child_name = directory.rpartition("/")
                tree[directory][0].add(child_name)
        self.directories = dict(tree)

    def _normalize_name(self, name: str) -> str:
        """Return the path at which extraction would create the member `name`."""
        components = [
            component
            for component in name.replace("\\", "/").split("/")
            if component not in ("", ".", "..")
        ]
        if len(components) > _MAX_MEMBER_DEPTH:
            message = f"a member is nested more than {_MAX_MEMBER_DEPTH} directories deep"
            raise DarkmapError(message, kind="limit_exceeded", file=self.path)
        return "/".join(components)


class _ZipArchive(Archive):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        try:
            # macOS and Linux write UTF-8 names without the flag that declares the encoding.
            self._zip_file = zipfile.ZipFile(path, metadata_encoding="utf-8")
        except UnicodeDecodeError:
            self._zip_file = zipfile.ZipFile(path)
        self._members: dict[str, zipfile.ZipInfo] = {}
        directory_names = []
        for member in self._zip_file.infolist():
            name = self._normalize_name(member.filename)
            if member.filename.endswith(("/", "\\")):
                directory_names.append(name)
            elif name:
                self._members[name], self.file_sizes[name] = member, member.file_size
        self._lock = threading.Lock()
        self._build_tree(directory_names)

    def open_member(self, name: str) -> BinaryIO:
        path, member = f"{self.path}/{name}", self._members[name]
        is_encrypted = member.flag_bits & _ENCRYPTED_FLAG
        if is_encrypted or member.compress_type == _DEFLATE64_METHOD:
            cause = "encrypted" if is_encrypted else "compressed with Deflate64"
            message = f"cannot unpack it: it is {cause}; extract the archive first"
            raise DarkmapError(message, kind="unsupported_format", file=path)
        with self._lock, _translate_archive_errors(path):
            stream = self._zip_file.open(member)
        return io.BufferedReader(_ZipMemberReader(stream, path, self._lock))


class _ZipMemberReader(io.RawIOBase):
    """A zip member's `stream`, whose decompression errors are reported for `path`."""

    def __init__(self, stream: IO[bytes], path: str, archive_lock: threading.Lock) -> None:
        self._stream, self._path, self._archive_lock = stream, path, archive_lock

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readall(self) -> bytes:
        with _translate_archive_errors(self._path):
            return self._stream.read()

    def readinto(self, buffer: Buffer) -> int:
        view = memoryview(buffer)
        with _translate_archive_errors(self._path):
            data = self._stream.read(len(view))
        view[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        with _translate_archive_errors(self._path):
            return self._stream.seek(offset, whence)

    def close(self) -> None:
        # ZipFile counts its open members without a lock of its own.
        with self._archive_lock:
            self._stream.close()
        super().close()


class _TarArchive(Archive):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._file = _open_uncompressed_tar(path)
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        with tarfile.open(fileobj=self._file, mode="r:", encoding="utf-8") as tar_file:
            members = {self._normalize_name(member.name): member for member in tar_file}
        self._offsets: dict[str, int] = {}
        for name, member in members.items():
            target = members.get(_get_link_target(name, member), member)
            if target.isreg() and not target.issparse():
                self._offsets[name], self.file_sizes[name] = target.offset_data, target.size
        self._add_linked_directories(members)
        self._build_tree([name for name, member in members.items() if member.isdir()])

    def _add_linked_directories(self, members: dict[str, tarfile.TarInfo]) -> None:
        """Index the files below each of `members` that is a link to a directory, under its name."""
        file_names, linked_count = sorted(self._offsets), 0
        for name, member in members.items():
            prefix = f"{_get_link_target(name, member)}/"
            if not member.issym() or name.startswith(prefix):  # a link to a parent is a cycle
                continue
            # "0" follows "/", so this range has the names that start with `prefix`.
            start, end = (bisect_left(file_names, key) for key in (prefix, f"{prefix[:-1]}0"))
            if (linked_count := linked_count + end - start) > _MAX_LINKED_MEMBERS:
                message = f"its links to directories lead to over {_MAX_LINKED_MEMBERS:,} files"
                raise DarkmapError(message, kind="limit_exceeded", file=self.path)
            for target in file_names[start:end]:
                alias = f"{name}/{target.removeprefix(prefix)}"
                self._offsets[alias] = self._offsets[target]
                self.file_sizes[alias] = self.file_sizes[target]

    def open_member(self, name: str) -> BinaryIO:
        with self._lock:
            self._file.seek(self._offsets[name])
            return io.BytesIO(self._file.read(self.file_sizes[name]))


def open_archive(path: str) -> Archive:
    """Return the archive at `path`. It is indexed again only if the file has changed."""
    with _OPEN_LOCK, _translate_archive_errors(path):
        status = os.stat(path)  # noqa: PTH116 (no Path for each member)
        # A forked process must not share its parent's file position.
        version = os.getpid(), status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
        return _open_archive_version(path, version)


@lru_cache(_MAX_OPEN_ARCHIVES)
def _open_archive_version(path: str, version: tuple[int, ...]) -> Archive:
    return _ZipArchive(path) if path.lower().endswith(".zip") else _TarArchive(path)


def _get_link_target(name: str, member: tarfile.TarInfo) -> str:
    """Return the member name that the link `member` refers to, or `name` for any other member."""
    if member.issym():
        return posixpath.normpath(posixpath.join(posixpath.dirname(name), member.linkname))
    return posixpath.normpath(member.linkname) if member.islnk() else name


def _open_uncompressed_tar(path: str) -> BinaryIO:
    """Open the tar at `path` for random access.

    A compressed tar is decompressed into an anonymous temporary file, which the operating system
    deletes when the process ends, however it ends.
    """
    with tarfile.open(path) as tar_file:
        source = tar_file.fileobj
        if isinstance(source, io.BufferedReader):
            return open(path, "rb")  # noqa: PTH123 (the archive owns it)
        max_bytes = shutil.disk_usage(tempfile.gettempdir()).free // 2
        source.seek(0)
        temporary_file = tempfile.TemporaryFile()  # noqa: SIM115 (the archive owns it)
        try:
            while chunk := source.read(_CHUNK_BYTES):
                temporary_file.write(chunk)
                if temporary_file.tell() > max_bytes:
                    raise OSError(errno.ENOSPC, "it needs over half of the free temporary space")
        except BaseException:
            temporary_file.close()
            raise
    temporary_file.seek(0)
    return temporary_file


@contextmanager
def _translate_archive_errors(path: str) -> Iterator[None]:
    """Report the errors of every decompressor as a DarkmapError for `path`."""
    try:
        yield
    except Exception as error:
        library_errors = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError)
        # RuntimeError covers unsupported compression methods. zstd is an optional module.
        is_expected = isinstance(
            error, (*library_errors, OSError, EOFError, ValueError, RuntimeError)
        )
        if not is_expected and type(error).__name__ != "ZstdError":
            raise
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0].rstrip(":")
        message = f"cannot unpack it: {reason or 'the archive is truncated'}"
        raise DarkmapError(message, kind="unreadable_file", file=path) from error
