"""Read each image once, at reduced size, and keep what identifies it."""

import hashlib
import io
from collections.abc import Callable, Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np

from darkmap import jpeg
from darkmap.auditing.features import (
    FeatureIndex,
    Features,
    create_empty_features,
    estimate_transform,
    extract_features,
)
from darkmap.auditing.similarity import THUMBNAIL_SIZE
from darkmap.boxes import FloatArray
from darkmap.errors import DarkmapError
from darkmap.files import read_bytes
from darkmap.images import MAX_IMAGE_BYTES, ImageHeader, Pixels, decode_image, parse_image_header
from darkmap.opencv import cv2, use_opencv_threads
from darkmap.sources.base import ProgressCallback
from darkmap.system import create_thread_pool

_MAX_BATCH_SIZE = 32
_MIN_DECODED_DIMENSION = 96


class ReducedImage(NamedTuple):
    """A grayscale image, decoded at a fraction of its size with its EXIF orientation applied."""

    pixels: Pixels
    size: tuple[int, int]  # the original width and height
    reduction: int

    def resize(self, width: int, height: int) -> Pixels:
        """Resize by a scale factor, since the last row and column may cover fewer pixels."""
        scale_x, scale_y = np.array([width, height]) * self.reduction / self.size
        resized = cv2.resize(self.pixels, None, None, scale_x, scale_y, cv2.INTER_AREA)
        return np.asarray(resized, np.uint8)[:height, :width]


class RegionMatch(NamedTuple):
    """Two rows of `Fingerprints` whose keypoints agree on an affine map."""

    row: int
    indexed_row: int
    transform: FloatArray  # from `row` to `indexed_row`, in normalized coordinates


class Fingerprints:
    """The thumbnail, size and content digest of each of `paths`, and the regions they share.

    The first `indexed_count` images are searched for regions in common with any other image.
    Only their keypoints are kept, so a large training split needs little memory.
    """

    def __init__(
        self,
        paths: Sequence[str],
        indexed_count: int,
        thread_count: int,
        progress: ProgressCallback = None,
    ) -> None:
        self.paths = paths
        self.thumbnails = np.zeros((len(paths), THUMBNAIL_SIZE, THUMBNAIL_SIZE), np.uint8)
        self.sizes = np.full((len(paths), 2), np.nan)  # width and height; NaN if unreadable
        self.digests = [b""] * len(paths)
        self.errors: dict[int, str] = {}  # why each unreadable row failed
        self.region_matches: list[RegionMatch] = []
        self._extracts_features = indexed_count > 0

        indexed_rows, other_rows = range(indexed_count), range(indexed_count, len(paths))
        self._features = list(map_batches(self._read_batch, indexed_rows, thread_count, progress))
        self._index = FeatureIndex(self._features)
        self.region_matches += map_batches(self._match_indexed_batch, indexed_rows, thread_count)
        self.region_matches += map_batches(self._match_batch, other_rows, thread_count, progress)

    def _read_batch(self, rows: Sequence[int]) -> list[Features]:
        return [self._read_image(row) for row in rows]

    def _read_image(self, row: int) -> Features:
        path = self.paths[row]
        try:
            data = read_bytes(path, MAX_IMAGE_BYTES)
            image = decode_reduced_image(data, path, _MIN_DECODED_DIMENSION)
        except DarkmapError as error:
            self.errors[row] = error.problems[0].message
            return create_empty_features()
        self.thumbnails[row] = image.resize(THUMBNAIL_SIZE, THUMBNAIL_SIZE)
        self.sizes[row], self.digests[row] = image.size, hashlib.sha256(data).digest()
        if self._extracts_features:
            return extract_features(image.pixels)
        return create_empty_features()

    def _match_indexed_batch(self, rows: Sequence[int]) -> list[RegionMatch]:
        return self._match_regions(rows, [self._features[row] for row in rows])

    def _match_batch(self, rows: Sequence[int]) -> list[RegionMatch]:
        return self._match_regions(rows, self._read_batch(rows))

    def _match_regions(self, rows: Sequence[int], features: list[Features]) -> list[RegionMatch]:
        matches = []
        for query_index, indexed_row in self._index.find_candidates(features, rows):
            transform = estimate_transform(features[query_index], self._features[indexed_row])
            if transform is not None:
                matches.append(RegionMatch(rows[query_index], indexed_row, transform))
        return matches


def map_batches[Item, Output](
    function: Callable[[Sequence[Item]], list[Output]],
    items: Sequence[Item],
    thread_count: int,
    progress: ProgressCallback = None,
) -> Iterator[Output]:
    """Call `function` on batches of `items` in parallel, and yield its outputs in order."""
    batch_size = min(_MAX_BATCH_SIZE, len(items) // thread_count + 1)  # keeps every thread busy
    batches = list(batched(items, batch_size, strict=False))
    with use_opencv_threads(1), create_thread_pool(thread_count) as pool:
        for batch, outputs in zip(batches, pool.map(function, batches), strict=True):
            if progress:
                progress(len(batch))
            yield from outputs


def decode_reduced_image(data: bytes, path: str, min_dimension: int) -> ReducedImage:
    """Decode `data` at the largest reduction that leaves `min_dimension` pixels on each axis."""
    match data.startswith(jpeg.SIGNATURE) and jpeg.read_frame_header(io.BytesIO(data)):
        case width, height, exif if not exif:  # this case does not import Pillow
            header = ImageHeader(width, height, format="JPEG")
        case _:
            header = parse_image_header(data, path)
    size = header.width, header.height
    reduction = next((factor for factor in (8, 4, 2) if min(size) >= factor * min_dimension), 1)
    if header.format == "JPEG":
        pixels = decode_image(data, path, grayscale=True, reduction=reduction)
        return ReducedImage(pixels, size, reduction)
    # Only JPEG decodes at reduced size. Average other formats over the same blocks.
    margins = 0, -header.height % reduction, 0, -header.width % reduction
    pixels = decode_image(data, path, grayscale=True)
    padded = cv2.copyMakeBorder(pixels, *margins, cv2.BORDER_REPLICATE)
    reduced = cv2.resize(padded, None, None, 1 / reduction, 1 / reduction, cv2.INTER_AREA)
    return ReducedImage(np.asarray(reduced), size, reduction)
