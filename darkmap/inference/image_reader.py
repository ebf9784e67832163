"""Read the images of one run: from the cache, from the prefetch buffer or from their files."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from darkmap.errors import DarkmapError, ImageError
from darkmap.inference.image_cache import ImageCache, compute_image_memory_limit
from darkmap.inference.image_inputs import ImageInput, compact_image
from darkmap.models.preprocessing import Preprocessor
from darkmap.system import create_thread_pool


class ImageReader:
    """Reads images for `preprocessor`. With `needs_pixels`, it never resizes one in advance."""

    def __init__(
        self,
        preprocessor: Preprocessor,
        cache: ImageCache | None,
        *,
        needs_pixels: bool,
        skip_unreadable: bool,
    ) -> None:
        self._preprocessor, self._cache = preprocessor, cache
        self._needs_pixels, self._skip_unreadable = needs_pixels, skip_unreadable
        self._prefetched_images: dict[str, ImageInput] = {}

    def read_image(self, path: str) -> ImageInput | str:
        """Return the image at `path`, or the error message if unreadable images are skipped."""
        if (image := self._prefetched_images.pop(path, None)) is not None:
            return image
        try:
            return self._decode_image(path)
        except DarkmapError as error:
            if self._skip_unreadable:
                return str(error)
            raise ImageError(
                f"{error.problems[0].message}; replace it, or pass --skip-unreadable",
                kind=error.kind,
                file=error.file or path,
            ) from error

    @contextmanager
    def prefetch_images(self, paths: Sequence[str], thread_count: int) -> Iterator[None]:
        """Decode `paths` in order on `thread_count` threads, until the context exits.

        Prefetching stops at the memory limit for images. It leaves errors to `read_image`.
        """
        remaining_paths, remaining_bytes = iter(paths), compute_image_memory_limit()
        lock, stop_event = threading.Lock(), threading.Event()

        def decode_remaining_images() -> None:
            nonlocal remaining_bytes
            for path in remaining_paths:
                if stop_event.is_set() or remaining_bytes <= 0:
                    return
                with suppress(DarkmapError):
                    image = self._prefetched_images[path] = self._decode_image(path)
                    with lock:
                        remaining_bytes -= image.nbytes

        with create_thread_pool(thread_count) as pool:
            try:
                for _ in range(thread_count):
                    pool.submit(decode_remaining_images)
                yield
            finally:
                stop_event.set()

    def _decode_image(self, path: str) -> ImageInput:
        if self._cache:
            image = self._cache.read_image(
                path, self._preprocessor, needs_pixels=self._needs_pixels
            )
        else:
            image = self._preprocessor.read_image(path)
        return image if self._needs_pixels else compact_image(image, self._preprocessor)
