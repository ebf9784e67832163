"""Change a dataset's files in place: all of them or none, with a backup.

The original files and a journal are made durable before the first change. Each file is then
replaced atomically. A journal that is still pending belongs to a process that was killed, and
`roll_back_pending` restores its files.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import msgspec

from darkmap.datasets import Dataset
from darkmap.errors import DarkmapError
from darkmap.files import (
    StrPath,
    compute_sha256,
    encode_json,
    open_atomically,
    read_text,
    translate_os_errors,
    write_bytes,
)

BACKUP_DIRECTORY = ".darkmap-backup"

_PENDING_JOURNAL, _COMMITTED_JOURNAL = "pending.json", "changes.json"


class _Entry(msgspec.Struct):
    """One changed file. A digest is None where the file does not exist."""

    path: str  # relative to the dataset's root
    backup: str  # relative to the journal
    old_sha256: str | None
    new_sha256: str | None
    link_target: str | None = None  # if the file was a symbolic link


def get_backup_root(dataset: Dataset) -> Path:
    """Return the directory whose BACKUP_DIRECTORY holds the backups of `dataset`."""
    path = Path(dataset.info.file or ".")
    directory = path if path.is_dir() else path.parent
    # Training scripts often take every entry of these directories for a label file.
    is_label_directory = directory.name.lower() in ("annotations", "labels")
    return directory.parent if is_label_directory else directory


def resolve_parent(path: StrPath) -> Path:
    """Resolve the directories of `path` only. Links to one file remain distinct entries."""
    return Path(path).parent.resolve() / Path(path).name


@contextmanager
def lock_dataset(root: Path) -> Iterator[None]:
    """Exclude other fixes in place from `root`. The lock is released if the process is killed."""
    from filelock import FileLock, Timeout

    directory = root / BACKUP_DIRECTORY
    lock = FileLock(directory / ".lock")
    with translate_os_errors(directory, "write"):
        directory.mkdir(exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            message = "another `darkmap fix --in-place` is editing this dataset; wait for it"
            raise DarkmapError(message, kind="output_conflict", file=root) from None
    try:
        yield
    finally:
        lock.release()


def apply_in_place(root: Path, contents: Mapping[Path, bytes | None]) -> Path:
    """Write `contents`, where None deletes a file, and return the backup directory in `root`."""
    with translate_os_errors(root / BACKUP_DIRECTORY, "write"):
        name = f"{datetime.now():%Y-%m-%d-%H%M%S}-{os.urandom(4).hex()}"
        (backup := root / BACKUP_DIRECTORY / name).mkdir(parents=True)
        shutil.copymode(root, backup)
    try:
        entries = [_back_up_file(root, backup, path, data) for path, data in contents.items()]
        write_bytes(backup / _PENDING_JOURNAL, encode_json(msgspec.to_builtins(entries)))
        for path, data in contents.items():
            if data is None:
                with translate_os_errors(path, "write"):
                    path.unlink()
            else:
                _replace_file(path, data)
        with translate_os_errors(backup, "write"):
            (backup / _PENDING_JOURNAL).replace(backup / _COMMITTED_JOURNAL)
    except BaseException:
        if (backup / _PENDING_JOURNAL).exists():
            _restore_files(root, backup, _read_journal(backup))
        if not (backup / _COMMITTED_JOURNAL).exists():
            shutil.rmtree(backup, ignore_errors=True)
        raise
    return backup


def find_pending_backups(root: Path) -> list[Path]:
    """Return the backup directories in `root` of fixes that did not finish."""
    return sorted(path.parent for path in root.glob(f"{BACKUP_DIRECTORY}/*/{_PENDING_JOURNAL}"))


def roll_back_pending(root: Path, backup: Path, is_in_dataset: Callable[[Path], bool]) -> None:
    """Restore the files of the unfinished fix whose journal is in `backup`."""
    entries = _read_journal(backup)
    for entry in entries:
        is_in_backup = (backup / entry.backup).resolve().is_relative_to(backup.resolve())
        if not (is_in_backup and is_in_dataset(root / entry.path)):
            message = f"{entry.path!r} is outside the dataset; restore the backup manually"
            raise DarkmapError(message, kind="invalid_file", file=backup / _PENDING_JOURNAL)
    _restore_files(root, backup, entries)
    shutil.rmtree(backup, ignore_errors=True)


def _back_up_file(root: Path, backup: Path, path: Path, data: bytes | None) -> _Entry:
    relative_path = Path(os.path.relpath(resolve_parent(path), root.resolve()))
    backup_path = Path(
        *("_" if component == ".." else component for component in relative_path.parts)
    )
    if old_sha256 := compute_sha256(path):
        _copy_durably(path, backup / backup_path)
    new_sha256 = None if data is None else hashlib.sha256(data).hexdigest()
    link_target = str(path.readlink()) if path.is_symlink() else None
    paths = relative_path.as_posix(), backup_path.as_posix()
    return _Entry(*paths, old_sha256, new_sha256, link_target)


def _replace_file(path: Path, data: bytes) -> None:
    """Write `data` to `path`. A symbolic link is replaced, as other files may share its target."""
    if not path.is_symlink():
        write_bytes(path, data)
        return
    with _replace_entry(path) as temporary_path:
        write_bytes(temporary_path, data)


@contextmanager
def _replace_entry(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and then rename it to `path` without following a link."""
    temporary_path = path.with_name(f".darkmap-{os.urandom(8).hex()}.partial")
    with translate_os_errors(path, "write"):
        try:
            yield temporary_path
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)


def _copy_durably(source: Path, target: Path) -> None:
    with (
        translate_os_errors(source),
        source.open("rb") as reader,
        open_atomically(target) as writer,
    ):
        shutil.copyfileobj(reader, writer)


def _read_journal(backup: Path) -> list[_Entry]:
    journal = backup / _PENDING_JOURNAL
    try:
        return msgspec.convert(json.loads(read_text(journal)), list[_Entry])
    except (ValueError, msgspec.ValidationError) as error:
        raise DarkmapError(
            f"invalid journal: {error}", kind="invalid_file", file=journal
        ) from error


def _restore_files(root: Path, backup: Path, entries: list[_Entry]) -> None:
    """Undo `entries`, unless a file has other changes that this would lose."""
    changed_entries = []
    for entry in entries:
        if entry.link_target and (root / entry.path).is_symlink():
            continue  # it has not been replaced
        digest = compute_sha256(root / entry.path)
        if digest not in (entry.old_sha256, entry.new_sha256):
            raise DarkmapError(
                f"it was edited after an interrupted fix. Restore what you need from {backup}, "
                "then delete that directory",
                kind="interrupted_fix",
                file=root / entry.path,
            )
        if digest != entry.old_sha256 or entry.link_target:
            changed_entries.append(entry)
    for entry in changed_entries:
        if entry.link_target:
            with _replace_entry(root / entry.path) as temporary_path:
                temporary_path.symlink_to(entry.link_target)
        elif entry.old_sha256 is None:
            with translate_os_errors(root / entry.path, "write"):
                (root / entry.path).unlink()
        else:
            _copy_durably(backup / entry.backup, root / entry.path)
    (backup / _PENDING_JOURNAL).unlink()
