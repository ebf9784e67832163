"""ImageSet: identifies the validation images by their contents, which may change during a run."""

import hashlib
from collections.abc import Collection, Sequence
from contextlib import suppress

from darkmap import filesystem
from darkmap.errors import DarkmapError, ImageError
from darkmap.images import read_image
from darkmap.inference.image_cache import read_file_signature
from darkmap.system import create_thread_pool, get_usable_core_count


class ImageSet:
    """The hashes of the files at `paths`. A file is hashed again only if its metadata changes."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._signatures = {path: _get_signature(path) for path in paths}
        with create_thread_pool(get_usable_core_count()) as executor:
            self._digests = dict(zip(paths, executor.map(_hash_file, paths), strict=True))

    @property
    def sha256(self) -> str:
        digests = (digest or "unreadable" for digest in self._digests.values())
        return hashlib.sha256(",".join(digests).encode()).hexdigest()

    def refresh(self) -> None:
        """Hash the files that changed. An unreachable file keeps its hash, as it may return."""
        for path, old_signature in self._signatures.items():
            signature = _get_signature(path)
            is_outdated = signature != old_signature or self._digests[path] is None
            if is_outdated and (digest := _hash_file(path)):
                self._signatures[path], self._digests[path] = signature, digest

    def validate_skipped(self, skipped_paths: Collection[str]) -> None:
        """Raise ImageError unless each of `skipped_paths` was skipped because of its contents.

        A result that skipped an image after a temporary read error covers other images than
        `sha256` identifies.
        """
        for path in filter(self._digests.get, skipped_paths):
            if _hash_file(path) is None or _is_decodable(path):
                raise ImageError("cannot read the image", kind="unreadable_image", file=path)


def _get_signature(path: str) -> tuple[int, ...] | None:
    with suppress(DarkmapError):
        return read_file_signature(path)
    return None


def _hash_file(path: str) -> str | None:
    with suppress(OSError, DarkmapError), filesystem.open_binary(path) as file:
        return hashlib.sha256(file.read()).hexdigest()
    return None


def _is_decodable(path: str) -> bool:
    with suppress(DarkmapError):
        read_image(path)
        return True
    return False
