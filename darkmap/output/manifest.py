"""Directories in which a manifest records the files that darkmap wrote."""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from darkmap.errors import DarkmapError, format_examples
from darkmap.files import (
    TEMPORARY_NAME_PATTERN,
    StrPath,
    compute_sha256,
    encode_text,
    read_lines,
    translate_os_errors,
    write_bytes,
    write_files_atomically,
)


class ManifestEntry(NamedTuple):
    name: str  # relative to the directory
    sha256: str


class ManagedDirectory:
    """A directory with a manifest that lists the name and SHA-256 of each file that darkmap wrote.

    darkmap owns a file only while its hash matches the manifest, so an edited file is the user's.
    """

    def __init__(self, path: StrPath, manifest_name: str) -> None:
        self.path = Path(path)
        self.manifest_path = self.path / manifest_name
        lines = read_lines(self.manifest_path) if self.manifest_path.exists() else []
        fields = (line.partition("  ") for _, line in lines)
        self._entries = {
            ManifestEntry(name, sha256) for sha256, _, name in fields if self._contains_name(name)
        }

    @property
    def listed_paths(self) -> list[Path]:
        return sorted({self.path / entry.name for entry in self._entries})

    def owns_file(self, name: str) -> bool:
        """Return whether the file `name` exists, and is unchanged since darkmap wrote it."""
        return self._read_entry(name) in self._entries

    def validate_names(self, names: Collection[str]) -> None:
        """Raise an error if any of `names` exists and is not owned by darkmap."""
        existing_entries = filter(None, map(self._read_entry, names))
        if conflicts := [entry.name for entry in existing_entries if entry not in self._entries]:
            raise DarkmapError(
                "this would overwrite files that darkmap did not write, or that were edited "
                f"since: {format_examples(conflicts, 5)}; move them or choose another directory",
                kind="output_conflict",
                file=self.path,
            )

    def replace_files(self, files: Mapping[str, bytes]) -> None:
        """Replace all the files that darkmap owns with `files`, or change nothing."""
        stale_paths = [
            self.path / entry.name
            for entry in self._entries
            if entry.name not in files and self._read_entry(entry.name) == entry
        ]
        new_entries = {
            ManifestEntry(name, hashlib.sha256(data).hexdigest()) for name, data in files.items()
        }
        self._entries |= new_entries
        self.validate_names(files)
        contents = {self.path / name: data for name, data in files.items()}
        self._remove_stale_temporary_files(
            {path.parent for path in (*contents, *self.listed_paths)}
        )
        # The manifest lists old and new files until the end, so that a killed run orphans none.
        write_files_atomically(
            {self.manifest_path: _encode_manifest(self._entries), **contents}, stale_paths
        )
        write_bytes(self.manifest_path, _encode_manifest(new_entries))
        self._entries = new_entries
        for directory in {path.parent for path in stale_paths}:
            with suppress(OSError):  # it is not empty
                directory.rmdir()

    def _remove_stale_temporary_files(self, directories: Iterable[Path]) -> None:
        """Delete the temporary files in `directories` that a killed process left behind."""
        owned_hashes = {entry.sha256 for entry in self._entries}
        for path in (path for directory in directories for path in directory.glob(".darkmap-*")):
            match = TEMPORARY_NAME_PATTERN.fullmatch(path.name)
            if not match or _is_running(int(match["pid"])):
                continue
            # A backup of anything but an earlier output could be the only copy of that file.
            if match["role"] == "partial" or compute_sha256(path) in owned_hashes:
                with translate_os_errors(path, "delete"):
                    path.unlink(missing_ok=True)

    def _contains_name(self, name: str) -> bool:
        """Return whether `name` stays inside the directory. A manifest may have been downloaded."""
        with suppress(OSError, ValueError):
            return self.path.resolve() in (self.path / name).resolve().parents
        return False

    def _read_entry(self, name: str) -> ManifestEntry | None:
        """Return the entry that describes the current file `name`, or None if it does not exist."""
        path = self.path / name
        with translate_os_errors(path):
            if path.is_symlink() or (path.exists() and not path.is_file()):
                return ManifestEntry(name, "not a regular file")
        sha256 = compute_sha256(path)
        return ManifestEntry(name, sha256) if sha256 else None


def _encode_manifest(entries: Iterable[ManifestEntry]) -> bytes:
    return encode_text("".join(f"{entry.sha256}  {entry.name}\n" for entry in sorted(entries)))


def _is_running(process_id: int) -> bool:
    import psutil

    return psutil.pid_exists(process_id)
