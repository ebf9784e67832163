"""Keep decoded images between runs, for commands that run several models on one dataset."""

import threading
from pathlib import Path
from typing import NamedTuple

from darkmap.files import MEGABYTE, translate_os_errors
from darkmap.filesystem import find_archive
from darkmap.images import Pixels
from darkmap.inference.image_inputs import (
    ImageInput,
    ResizedImage,
    count_tensor_bytes,
    resize_image,
)
from darkmap.models.preprocessing import Preprocessor
from darkmap.system import get_available_memory

MAX_CACHE_BYTES = 2048 * MEGABYTE
MAX_AVAILABLE_MEMORY_FRACTION = 0.25

type _Key = tuple[str, bool]  # the path, and whether the image is decoded as grayscale
type _FileSignature = tuple[int, ...]


class _Entry(NamedTuple):
    """An image's pixels or its tensor for each preprocessor, whichever is smaller."""

    signature: _FileSignature
    pixels: Pixels | None
    resized_images: dict[Preprocessor, ResizedImage]

    @property
    def nbytes(self) -> int:
        if self.pixels is not None:
            return self.pixels.nbytes
        return sum(image.nbytes for image in self.resized_images.values())


class ImageCache:
    """Holds up to `max_bytes` of images. The images that do not fit are decoded on every run.

    No entry is evicted: every run reads the images in the same order, so none would be reused.
    """

    def __init__(self, max_bytes: int | None = None) -> None:
        self.max_bytes = compute_image_memory_limit() if max_bytes is None else max_bytes
        self.used_bytes = 0
        self.preprocessors: set[Preprocessor] = set()  # all that will request images
        self._entries: dict[_Key, _Entry] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the cache without its images."""
        return ImageCache, (self.max_bytes,), {"preprocessors": self.preprocessors}

    def read_image(
        self, path: str, preprocessor: Preprocessor, *, needs_pixels: bool
    ) -> ImageInput:
        """Return the image at `path`: its pixels or, unless `needs_pixels`, perhaps its tensor."""
        key, signature = (path, preprocessor.decodes_gray), read_file_signature(path)
        if entry := self._get_entry(key, signature):
            if entry.pixels is not None:
                return entry.pixels
            if not needs_pixels and preprocessor in entry.resized_images:
                return entry.resized_images[preprocessor]
        pixels = preprocessor.read_image(path)
        preprocessors = {preprocessor} | {
            other for other in self.preprocessors if other.decodes_gray == preprocessor.decodes_gray
        }
        if needs_pixels or pixels.nbytes <= (size := sum(map(count_tensor_bytes, preprocessors))):
            self._add_entry(key, _Entry(signature, pixels, {}))
        elif entry is None and self.used_bytes + size <= self.max_bytes:
            resized_images = {other: resize_image(pixels, other) for other in preprocessors}
            self._add_entry(key, _Entry(signature, None, resized_images))
            return resized_images[preprocessor]
        return pixels

    def _get_entry(self, key: _Key, signature: _FileSignature) -> _Entry | None:
        """Return the entry for `key`, or discard it if the file's `signature` has changed."""
        with self._lock:
            if key in self._entries and self._entries[key].signature != signature:
                self.used_bytes -= self._entries.pop(key).nbytes
            return self._entries.get(key)

    def _add_entry(self, key: _Key, entry: _Entry) -> None:
        with self._lock:
            if key not in self._entries and self.used_bytes + entry.nbytes <= self.max_bytes:
                self._entries[key] = entry
                self.used_bytes += entry.nbytes


def compute_image_memory_limit() -> int:
    """Return the bytes that decoded images may occupy."""
    return min(MAX_CACHE_BYTES, int(MAX_AVAILABLE_MEMORY_FRACTION * get_available_memory()))


def read_file_signature(path: str) -> _FileSignature:
    """Return metadata that changes with the file at `path`, or with the archive that holds it."""
    with translate_os_errors(path):
        status = Path(find_archive(path) or path).stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
