"""Size-limited reading and atomic writing of files. All file errors become DarkmapErrors."""

import hashlib
import io
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from stat import S_IMODE, S_ISREG
from typing import BinaryIO, TypeIs

from darkmap import filesystem
from darkmap.errors import DarkmapError

StrPath = str | os.PathLike[str]

MEGABYTE = 1 << 20
MAX_TEXT_BYTES = 256 * MEGABYTE
MAX_PIPE_BYTES = 512 * MEGABYTE

# The process id in the name tells a file left by a killed process from one that is in use.
TEMPORARY_NAME_PATTERN = re.compile(r"\.darkmap-(?P<pid>\d{1,9})-\w+\.(?P<role>partial|backup)")

_HEAD_BYTES = 1 << 16
_BINARY_CHECK_MIN_BYTES = 16 * MEGABYTE  # for a smaller file, the parser's error is more specific
_WRITER_THREAD_COUNT = 8  # the threads mostly wait for the disk
_UNDECODED_BYTE_PATTERN = re.compile("[\udc80-\udcff]")
_WINDOWS_FILE_IN_USE_CODES = (5, 32)  # replacing an open file also gives 5, "Access is denied"


def is_path(value: object) -> TypeIs[StrPath]:
    return isinstance(value, str | os.PathLike)


@contextmanager
def translate_os_errors(path: StrPath, action: str = "read") -> Iterator[None]:
    """Convert an OSError in the block to a DarkmapError that names `path` and `action`."""
    try:
        yield
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        is_in_use = getattr(error, "winerror", None) in _WINDOWS_FILE_IN_USE_CODES
        hint = "; if another program has it open, close it there" if is_in_use else ""
        kind = "unreadable_file" if action == "read" else "write_failed"
        raise DarkmapError(f"cannot {action} it: {reason}{hint}", kind=kind, file=path) from error


def read_bytes(path: StrPath, limit: int, *, is_text: bool = False) -> bytes:
    """Read a file or pipe of at most `limit` bytes. With `is_text`, reject large binary input."""
    with translate_os_errors(path):
        is_member = filesystem.is_archive_member(path)
        if is_member and filesystem.get_size(path) > limit:
            raise _create_size_error(path, limit)
        with filesystem.open_binary(path) as file:
            if is_member:
                return file.read()
            status = os.fstat(file.fileno())
            if not S_ISREG(status.st_mode):
                return _read_pipe(file, path, limit, is_text)
            if status.st_size > limit:
                raise _create_size_error(path, limit)
            if is_text and status.st_size > _BINARY_CHECK_MIN_BYTES:
                _reject_binary(file.read(_HEAD_BYTES), path)
                file.seek(0)
            return file.read()


def _read_pipe(file: BinaryIO, path: StrPath, limit: int, is_text: bool) -> bytes:
    """Read in chunks up to `limit`, because a pipe or a device reports no size."""
    buffer = io.BytesIO()
    while chunk := file.read(_HEAD_BYTES):
        if is_text and not buffer.tell():
            _reject_binary(chunk, path)
        buffer.write(chunk)
        if buffer.tell() > limit:
            raise _create_size_error(path, limit)
        if buffer.tell() > MAX_PIPE_BYTES:
            raise _create_size_error(path, MAX_PIPE_BYTES, " for a pipe; save it as a file")
    return buffer.getvalue()


def _create_size_error(path: StrPath, limit: int, hint: str = "") -> DarkmapError:
    message = f"larger than the limit of {limit // MEGABYTE:,} MB{hint}"
    return DarkmapError(message, kind="unreadable_file", file=path)


def _reject_binary(head: bytes, path: StrPath) -> None:
    """Raise an error for binary data, so that a video given by mistake is not read to its end."""
    if is_binary(head):
        raise DarkmapError("it is binary data, not text", kind="unreadable_file", file=path)


def is_binary(head: bytes) -> bool:
    """Return whether `head`, the first bytes of a file, contains a NUL character."""
    return "\0" in decode_text(head, errors="ignore")


def read_head(path: StrPath) -> bytes:
    """Return the first 64 kB of a file, or no bytes for a pipe, which can be read only once."""
    with translate_os_errors(path):
        if not filesystem.is_file(path):
            return b""
        with filesystem.open_binary(path) as file:
            return file.read(_HEAD_BYTES)


def compute_sha256(path: Path) -> str | None:
    """Return the SHA-256 digest of the file at `path`, or None if it is not a file."""
    with translate_os_errors(path):
        if not path.is_file():
            return None
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


def decode_text(data: bytes, errors: str = "surrogateescape") -> str:
    """Decode UTF-8, UTF-16 or UTF-32. By default, invalid bytes in paths and comments are kept."""
    text = data.decode(json.detect_encoding(data), errors)
    # Concatenated files have byte-order marks in the middle.
    return text.replace("\ufeff", "")


def transcode_to_utf8(data: bytes, errors: str) -> bytes:
    """Return the text of `data` as UTF-8. ASCII is returned as it is, which saves two copies."""
    if data.isascii() and json.detect_encoding(data) == "utf-8":
        return data
    return decode_text(data, errors).encode()


def read_text(path: StrPath, limit: int = MAX_TEXT_BYTES) -> str:
    return _decode_file(read_bytes(path, limit, is_text=True), path)


def read_stdin() -> str:
    name = "standard input"
    if sys.stdin is None:
        raise DarkmapError("it is closed", kind="unreadable_file", file=name)
    with translate_os_errors(name):
        return _decode_file(_read_pipe(sys.stdin.buffer, name, sys.maxsize, is_text=True), name)


def _decode_file(data: bytes, path: StrPath) -> str:
    try:
        return decode_text(data)
    except UnicodeError as error:
        message = "cannot decode it: it is not text, or it is truncated"
        raise DarkmapError(message, kind="unreadable_file", file=path) from error


def read_lines(path: StrPath, limit: int = MAX_TEXT_BYTES) -> list[tuple[int, str]]:
    """Return the line number and the stripped text of each line that is not blank."""
    lines = enumerate(map(str.strip, read_text(path, limit).splitlines()), start=1)
    return [(line_number, line) for line_number, line in lines if line]


def is_unicode(text: str) -> bool:
    """Return whether `text` is free of bytes that `decode_text` could not decode."""
    return not _UNDECODED_BYTE_PATTERN.search(text)


@contextmanager
def open_atomically(path: StrPath) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` if the block exits without an exception."""
    with translate_os_errors(path, "write"):
        if is_stream(Path(path)):
            with Path(path).open("ab") as stream:
                yield stream
            return
        target = Path(path).resolve()
        temporary_path = _create_temporary_path(target, "partial")
        try:
            with _open_temporary_file(temporary_path, target) as file:
                yield file
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)


def write_files_atomically(files: Mapping[Path, bytes], remove: Iterable[Path] = ()) -> None:
    """Write `files` and delete `remove`. An exception or Ctrl-C rolls back every change."""
    from concurrent.futures import ThreadPoolExecutor

    targets = {path: path.resolve() for path in (*files, *remove)}
    temporary_paths = {path: _create_temporary_path(targets[path], "partial") for path in files}
    backup_paths = {
        path: _create_temporary_path(target, "backup")
        for path, target in targets.items()
        if target.is_file()
    }

    def write_temporary_file(path: Path) -> None:
        with (
            translate_os_errors(path, "write"),
            _open_temporary_file(temporary_paths[path], targets[path]) as file,
        ):
            file.write(files[path])

    try:
        with ThreadPoolExecutor(_WRITER_THREAD_COUNT) as pool:
            list(pool.map(write_temporary_file, files))
        with ExitStack() as rollback:
            for path, target in targets.items():
                with translate_os_errors(path, "write"):
                    if path in backup_paths:
                        _move_with_rollback(target, backup_paths[path], rollback)
                    if path in temporary_paths:
                        _move_with_rollback(temporary_paths[path], target, rollback)
            rollback.pop_all()
        for backup_path in backup_paths.values():
            backup_path.unlink()
    finally:
        for path in filter(os.path.exists, temporary_paths.values()):
            path.unlink()


def _move_with_rollback(source: Path, target: Path, rollback: ExitStack) -> None:
    # The rollback is registered first, because Ctrl-C can arrive right after the rename.
    rollback.callback(lambda: source.exists() or target.replace(source))
    source.replace(target)


def is_stream(path: Path) -> bool:
    """Return whether `path` is a pipe or a device, which is appended to and never replaced."""
    return str(path) in ("/dev/stdout", "/dev/stderr") or path.is_char_device() or path.is_fifo()


def _create_temporary_path(target: Path, role: str) -> Path:
    return target.with_name(f".darkmap-{os.getpid()}-{os.urandom(6).hex()}.{role}")


@contextmanager
def _open_temporary_file(temporary_path: Path, target: Path) -> Iterator[BinaryIO]:
    """Create `temporary_path` with the permissions of `target`, and sync it on exit."""
    temporary_path.parent.mkdir(parents=True, exist_ok=True)
    with temporary_path.open("xb") as file:
        with suppress(OSError):  # `target` does not exist, or the file system has no permissions
            temporary_path.chmod(S_IMODE(target.stat().st_mode))
        yield file
        file.flush()
        os.fsync(file.fileno())


def write_bytes(path: StrPath, data: bytes) -> None:
    with open_atomically(path) as file:
        file.write(data)


def encode_text(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")


def encode_json(value: object) -> bytes:
    return encode_text(json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def write_text(path: StrPath, text: str) -> None:
    write_bytes(path, encode_text(text))
