"""Whole-image similarity: a nearest-neighbour search on thumbnails, and pixel comparisons."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkmap.boxes import FloatArray, IntArray
from darkmap.images import Pixels
from darkmap.opencv import cv2

THUMBNAIL_SIZE = 32
MIN_CORRELATION = 0.85  # unrelated photos reach about 0.6

_FREQUENCY_COUNT = 12  # of the cosine transform, along each axis
_INDEXED_FREQUENCY_COUNT = 8  # the lowest frequencies, which form the search key
_MIN_CONTRAST = 0.5  # standard deviation in gray levels; flatter thumbnails are not searched
_MIN_EDGE_CORRELATION = 0.4
_ORIENTATION_COUNT = 8
_IDENTITY_MARGIN = 0.02  # breaks ties between the orientations of a symmetric image
_NEIGHBOR_COUNT = 10
_TREE_COUNT, _CHECK_COUNT = 4, 64
_MIN_FOREST_SIZE = 256
_FLANN_LINEAR, _FLANN_KD_FOREST = 0, 1
_CHUNK_SIZE = 512


class SimilarPairs(NamedTuple):
    """Image pairs, sorted by `first` and then by descending `correlation`."""

    first: IntArray
    second: IntArray
    orientation: IntArray  # applied to `second`; see `apply_orientation`
    correlation: FloatArray


class _Tolerances(NamedTuple):
    """Maximum differences between two copies of an image, relative to local contrast."""

    mean: float
    peak: float
    peak_to_mean: float
    shift: float  # in pixels of the smaller image


# The error of JPEG at quality 5. Video frames have equal sizes, so these apply to them.
_REENCODING_TOLERANCES = _Tolerances(mean=0.35, peak=1.0, peak_to_mean=13, shift=0.4)
# Nearest-neighbour and aliased resizing also move edges.
_RESIZING_TOLERANCES = _Tolerances(mean=0.35, peak=2.5, peak_to_mean=22, shift=1.0)


def apply_orientation(image: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Flip `image` horizontally for bit 0 and vertically for bit 1, then transpose for bit 2."""
    image = image[:: -1 if orientation & 2 else 1, :: -1 if orientation & 1 else 1]
    return image.T if orientation & 4 else image


def compute_spectra(thumbnails: Pixels) -> FloatArray:
    """Return the unit-length low-frequency DCT of each thumbnail, or zeros if it is blank.

    Coefficients are weighted by frequency. Otherwise any two landscapes would correlate.
    """
    frequencies = np.arange(_FREQUENCY_COUNT, dtype=np.float32)
    centers = (np.arange(THUMBNAIL_SIZE, dtype=np.float32) + 0.5) / THUMBNAIL_SIZE
    basis = np.cos(np.pi * np.outer(frequencies, centers))
    weights = np.hypot(*np.ix_(frequencies, frequencies))
    spectra = np.zeros((len(thumbnails), _FREQUENCY_COUNT, _FREQUENCY_COUNT), np.float32)
    for start in range(0, len(thumbnails), _CHUNK_SIZE):
        chunk = thumbnails[start : start + _CHUNK_SIZE].astype(np.float32)
        coefficients = basis @ chunk @ basis.T * weights
        norms = np.linalg.norm(coefficients, axis=(1, 2), keepdims=True)
        has_contrast = (chunk.std(axis=(1, 2), keepdims=True) >= _MIN_CONTRAST) & (norms > 0)
        np.divide(coefficients, norms, out=spectra[start : start + _CHUNK_SIZE], where=has_contrast)
    return spectra


def find_similar_pairs(
    spectra: FloatArray, query_rows: IntArray, target_rows: IntArray, thread_count: int
) -> SimilarPairs:
    """Find the few `target_rows` of `spectra` that are most similar to each of `query_rows`.

    A k-d forest takes a fixed number of steps for each query. Unlike hash buckets, it separates
    the frames of one camera as finely as unrelated photos.
    """
    has_contrast = np.asarray(spectra.any(axis=(1, 2)))
    query_rows = np.sort(query_rows[has_contrast[query_rows]])
    target_rows = target_rows[has_contrast[target_rows]]
    if not (len(query_rows) and len(target_rows)):
        return SimilarPairs(query_rows[:0], target_rows[:0], target_rows[:0], np.zeros(0))
    cv2.setRNGSeed(0)
    target_keys = _compute_search_keys(spectra[target_rows])  # the index does not copy them
    # FLANN's forest fails when a query asks for most of its points.
    algorithm = _FLANN_KD_FOREST if len(target_rows) >= _MIN_FOREST_SIZE else _FLANN_LINEAR
    index = cv2.flann.Index(target_keys, {"algorithm": algorithm, "trees": _TREE_COUNT})
    neighbor_count = min(_NEIGHBOR_COUNT, len(target_rows))

    def search_chunk(rows: IntArray) -> SimilarPairs:
        keys = _compute_search_keys(spectra[rows])
        neighbors, _ = index.knnSearch(keys, neighbor_count, params={"checks": _CHECK_COUNT})
        return _select_correlated_pairs(spectra, rows, target_rows[neighbors.astype(int)])

    chunks = np.split(query_rows, range(_CHUNK_SIZE, len(query_rows), _CHUNK_SIZE))
    with ThreadPoolExecutor(thread_count) as pool:
        pairs_by_chunk = list(pool.map(search_chunk, chunks))
    return SimilarPairs(*map(np.concatenate, zip(*pairs_by_chunk, strict=True)))


def _compute_search_keys(spectra: FloatArray) -> FloatArray:
    """Return orientation-invariant keys. A flip changes only the signs of `spectra`."""
    magnitudes = np.abs(spectra[:, :_INDEXED_FREQUENCY_COUNT, :_INDEXED_FREQUENCY_COUNT])
    transposed = magnitudes.swapaxes(1, 2)
    is_lower_triangle = np.tri(_INDEXED_FREQUENCY_COUNT, dtype=bool)
    keys = np.where(
        is_lower_triangle, np.maximum(magnitudes, transposed), np.minimum(magnitudes, transposed)
    )
    return keys.reshape(len(keys), -1)


def _select_correlated_pairs(
    spectra: FloatArray, rows: IntArray, neighbor_rows: IntArray
) -> SimilarPairs:
    """Keep the pairs of `rows` and `neighbor_rows` that correlate in their best orientation."""
    y_frequency, x_frequency = np.indices(spectra.shape[1:]).reshape(2, -1, 1)
    flips = np.arange(4)
    is_negated = (x_frequency * (flips & 1) + y_frequency * (flips >> 1)) % 2
    signs = np.where(is_negated, -1, 1).astype(np.float32)
    queries, neighbors = spectra[rows, None], spectra[neighbor_rows]
    correlations = np.hstack(
        [
            (oriented * neighbors).reshape(-1, len(signs)) @ signs
            for oriented in (queries, queries.swapaxes(2, 3))
        ]
    )
    margins = _IDENTITY_MARGIN * (np.arange(_ORIENTATION_COUNT) == 0)
    orientation = np.argmax(correlations + margins, axis=1)
    correlation = correlations[np.arange(len(orientation)), orientation]
    first, second = rows.repeat(neighbor_rows.shape[1]), neighbor_rows.ravel()
    selected_indices = np.flatnonzero((correlation >= MIN_CORRELATION) & (first != second))
    selected_indices = selected_indices[
        np.lexsort((-correlation[selected_indices], first[selected_indices]))
    ]
    return SimilarPairs(
        first[selected_indices],
        second[selected_indices],
        orientation[selected_indices],
        correlation[selected_indices],
    )


def has_texture(thumbnail: Pixels) -> bool:
    """Return False for a simple figure on a uniform background, which flips match by chance."""
    return bool(np.mean(np.abs(cv2.Laplacian(thumbnail, cv2.CV_32F)) > 3) > 0.25)


def has_local_difference(first: Pixels, second: Pixels) -> bool:
    """Return whether two thumbnails differ in one region, as most video frames do."""
    difference = cv2.absdiff(first, np.ascontiguousarray(second))
    return bool(difference.max() > 8 + 15 * difference.mean())


def is_same_image(first: Pixels, second: Pixels, *, is_resized: bool, scale: FloatArray) -> bool:
    """Return whether two grayscale images of one shape differ only by compression and resizing.

    Those leave small differences everywhere. A moving object leaves a peak, and a moving camera
    a shift. `scale` is the (x, y) size of one pixel here, in pixels of the smaller original.
    """
    tolerances = _RESIZING_TOLERANCES if is_resized else _REENCODING_TOLERANCES
    blurred = [cv2.GaussianBlur(image.astype(np.float32), (0, 0), 1.4) for image in (first, second)]
    difference = blurred[0] - blurred[1]
    contrast = np.minimum(
        *(cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((3, 3))) for image in blurred)
    )
    relative_difference = np.abs(difference) / (contrast + 20)
    mean, peak = relative_difference.mean(), relative_difference.max()
    max_peak = min(tolerances.peak, tolerances.peak_to_mean * (mean + 0.02))
    if mean > tolerances.mean or peak > max_peak:
        return False
    gradients = [_compute_gradients(image) for image in blurred]
    gradient = (gradients[0] + gradients[1]) / 2
    shift = np.linalg.solve(gradient @ gradient.T + np.eye(2), gradient @ difference.ravel())
    # Independent noise over one smooth background passes every other test.
    first_edges, second_edges = (
        values - values.mean(axis=1, keepdims=True) for values in gradients
    )
    norm_product = np.linalg.norm(first_edges) * np.linalg.norm(second_edges)
    shares_edges = np.vdot(first_edges, second_edges) >= _MIN_EDGE_CORRELATION * norm_product
    return bool(shares_edges and np.abs(shift * scale).max() <= tolerances.shift)


def is_compression_error(first: Pixels, second: Pixels, steps: tuple[float, float]) -> bool:
    """Return whether quantization explains the difference between two full-size images.

    `steps` holds the low-frequency quantization step of each file. A larger local difference is
    motion. Between files of one encoder setting, a larger mean difference is sensor noise.
    """
    difference = np.asarray(cv2.blur(first.astype(np.float32) - second, (4, 4)), np.float32)
    difference -= difference.mean()
    step, rms = np.hypot(*steps), difference.std()
    if steps[0] == steps[1] and rms > 0.35 + 0.13 * step:
        return False
    # The second limit admits the error of an intermediate copy, whose step is unknown.
    return bool(np.abs(difference).max() <= max(8 + step, 8 * rms))


def _compute_gradients(image: NDArray[Any]) -> FloatArray:
    """Return the x and y gradients of `image`, with shape (2, pixel count)."""
    gradients = (cv2.Sobel(image, -1, dx, 1 - dx, ksize=1, scale=0.5) for dx in (1, 0))
    return np.stack([gradient.ravel() for gradient in gradients])
