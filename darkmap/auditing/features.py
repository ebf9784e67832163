"""Local image features, which match images that share only a region."""

import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkmap.boxes import BoolArray, FloatArray, IntArray
from darkmap.images import Pixels
from darkmap.opencv import cv2

FEATURE_COUNT = 96  # the maximum for each image
FEATURE_IMAGE_SIZE = 128  # images are scaled to the area of this square

_MIN_DIMENSION = 32
_MAX_MATCH_DISTANCE = 40  # bits, of 256
_MAX_VOTE_DISTANCE = 32
_MIN_VOTE_COUNT = 4
_MAX_CANDIDATE_COUNT = 3  # for each query image
_MIN_INLIER_COUNT = 7
_MAX_ANGLE_DIFFERENCE = 15  # degrees
_ANGLE_BIN_COUNT = 6
_TABLE_COUNT = 16
_MIN_SLOT_BITS = 16
_CHUNK_SIZE = 1 << 14

_AUGMENTED_IMAGE_SIZE = 320
_MIN_AUGMENTED_INLIER_COUNT = 12


class Features(NamedTuple):
    """The ORB keypoints of one image."""

    points: FloatArray  # (x, y), normalized to the image
    angles: FloatArray  # in degrees. Cropping and padding do not change them
    descriptors: NDArray[np.uint64]  # 256 bits in 4 words


def extract_features(image: Pixels) -> Features:
    """Detect up to FEATURE_COUNT keypoints in the grayscale `image`."""
    image = resize_to_area(image, FEATURE_IMAGE_SIZE**2)
    if min(image.shape) >= _MIN_DIMENSION:
        detector = cv2.ORB.create(
            FEATURE_COUNT, 1.25, nlevels=5, edgeThreshold=10, patchSize=19, fastThreshold=5
        )
        keypoints, descriptors = detector.detectAndCompute(image, None)
        if keypoints:
            points = (np.asarray(cv2.KeyPoint.convert(keypoints)) + 0.5) / image.shape[::-1]
            angles = np.array([keypoint.angle for keypoint in keypoints], np.float32)
            columns = points.astype(np.float32), angles, descriptors.view(np.uint64)
            return Features._make(column[:FEATURE_COUNT] for column in columns)
    return create_empty_features()


def create_empty_features() -> Features:
    """Return the features of a blank or unreadable image."""
    return Features(
        np.zeros((0, 2), np.float32), np.zeros(0, np.float32), np.zeros((0, 4), np.uint64)
    )


def resize_to_area(image: Pixels, pixel_count: int) -> Pixels:
    """Scale `image` to about `pixel_count` pixels, keeping its aspect ratio."""
    scale = (pixel_count / image.size) ** 0.5
    width, height = (max(round(dimension * scale), 1) for dimension in image.shape[::-1])
    interpolation = cv2.INTER_AREA if scale < 0.75 else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(image, (width, height), interpolation=interpolation))


class FeatureIndex:
    """A locality-sensitive hash of the descriptors of several images.

    Each table hashes a keypoint's angle and a random subset of its descriptor, and keeps one
    keypoint in each slot, so a query takes constant time however many images are alike.
    """

    def __init__(self, features: Sequence[Features]) -> None:
        self._angles, self._descriptors, self._image_indices = _concatenate_features(features)
        slot_bits = max(len(self._descriptors).bit_length(), _MIN_SLOT_BITS)
        generator = random.Random(0)  # numpy.random is slow to import

        def draw_integers(count: int) -> NDArray[np.uint64]:
            return np.frombuffer(generator.randbytes(8 * count), "<u8")

        is_key_bit = draw_integers(_TABLE_COUNT * 256).reshape(-1, 256).argsort() < slot_bits
        self._masks = np.packbits(is_key_bit, axis=1).view(np.uint64)
        self._multipliers = draw_integers(5) | np.uint64(1)
        self._shift = np.uint64(64 - slot_bits)
        self._tables = np.zeros((_TABLE_COUNT, 1 << slot_bits), np.int32)
        # A random order gives every image an equal chance of keeping a contested slot.
        for start in range(0, len(self._angles), _CHUNK_SIZE):
            chunk = slice(start, start + _CHUNK_SIZE)
            slots = self._compute_slots(self._angles[chunk], self._descriptors[chunk])
            for table, table_slots in zip(self._tables, slots.T, strict=True):
                order = draw_integers(len(slots)).argsort()
                table[table_slots[order]] = start + order

    def find_candidates(
        self, queries: Sequence[Features], excluded_images: Sequence[int]
    ) -> list[tuple[int, int]]:
        """Return (query index, image index) pairs that share several descriptors.

        `excluded_images` has an image index for each of `queries`, so that none matches itself.
        """
        angles, descriptors, query_indices = _concatenate_features(queries)
        if not (len(descriptors) and len(self._descriptors)):
            return []
        rows = self._tables[np.arange(_TABLE_COUNT), self._compute_slots(angles, descriptors)]
        distances = _count_different_bits(
            self._descriptors.take(rows, axis=0), descriptors[:, None]
        )
        is_excluded = self._image_indices[rows] == np.take(excluded_images, query_indices)[:, None]
        is_parallel = _are_parallel(self._angles[rows], angles[:, None])
        voters, tables = np.nonzero((distances <= _MAX_VOTE_DISTANCE) & is_parallel & ~is_excluded)
        # Without counts, np.unique imports numpy.ma.
        votes = np.unique_counts(voters << 32 | self._image_indices[rows[voters, tables]]).values
        pairs, vote_counts = np.unique(
            query_indices[votes >> 32] << 32 | votes & 0xFFFFFFFF, return_counts=True
        )
        order = np.lexsort((-vote_counts, pairs >> 32))
        query, image = np.divmod(pairs[order[vote_counts[order] >= _MIN_VOTE_COUNT]], 1 << 32)
        is_top_candidate = (
            np.arange(len(query)) - np.searchsorted(query, query) < _MAX_CANDIDATE_COUNT
        )
        return list(
            zip(query[is_top_candidate].tolist(), image[is_top_candidate].tolist(), strict=True)
        )

    def _compute_slots(self, angles: FloatArray, descriptors: NDArray[np.uint64]) -> IntArray:
        """Hash each keypoint for each table, by multiply-shift. Angle bins vary by table."""
        offsets = np.arange(_TABLE_COUNT) / _TABLE_COUNT
        bins = (angles[:, None] * (_ANGLE_BIN_COUNT / 360) + offsets).astype(np.uint64)
        keys = (descriptors[:, None] & self._masks) @ self._multipliers[:4]
        return np.asarray((keys + bins % _ANGLE_BIN_COUNT * self._multipliers[4]) >> self._shift)


def _concatenate_features(
    features: Sequence[Features],
) -> tuple[FloatArray, NDArray[np.uint64], IntArray]:
    """Return the angle and descriptor of every keypoint, and its index in `features`."""
    _, angles, descriptors = zip(*features, create_empty_features(), strict=True)
    indices = np.repeat(np.arange(len(angles)), [*map(len, angles)])
    return np.concatenate(angles), np.vstack(descriptors), indices


def _are_parallel(angles: FloatArray, other_angles: FloatArray) -> BoolArray:
    return np.abs(np.abs(angles - other_angles) - 180) >= 180 - _MAX_ANGLE_DIFFERENCE


def _count_different_bits(first: NDArray[np.uint64], second: NDArray[np.uint64]) -> IntArray:
    return np.asarray(np.bitwise_count(first ^ second) @ np.ones(4, np.uint16))


def estimate_transform(source: Features, target: Features) -> FloatArray | None:
    """Fit a 2 x 3 affine map from `source` to `target` points, or return None if none fits."""
    rows, columns = np.nonzero(_are_parallel(source.angles[:, None], target.angles))
    distances = np.full((len(source.angles), len(target.angles)), _MAX_MATCH_DISTANCE + 1)
    distances[rows, columns] = _count_different_bits(
        source.descriptors[rows], target.descriptors[columns]
    )
    source_rows = np.arange(len(distances))
    target_rows = distances.argmin(axis=1)
    is_mutual = distances.argmin(axis=0)[target_rows] == source_rows
    is_match = is_mutual & (distances[source_rows, target_rows] <= _MAX_MATCH_DISTANCE)
    if is_match.sum() < _MIN_INLIER_COUNT:
        return None
    transform, is_inlier = cv2.estimateAffine2D(
        source.points[is_match],
        target.points[target_rows[is_match]],
        ransacReprojThreshold=2.5 / FEATURE_IMAGE_SIZE,
        maxIters=200,
    )
    if transform is None or is_inlier.sum() < _MIN_INLIER_COUNT:
        return None
    return np.asarray(transform, np.float64)


def has_common_source(first: Pixels, second: Pixels) -> bool:
    """Return whether two grayscale images share a region under any affine map or flip."""
    first, second = (resize_to_area(image, _AUGMENTED_IMAGE_SIZE**2) for image in (first, second))
    detector = cv2.SIFT.create(400, contrastThreshold=0.02)
    keypoints, descriptors = detector.detectAndCompute(first, None)
    for variant in (second, cv2.flip(second, 1)):
        other_keypoints, other_descriptors = detector.detectAndCompute(variant, None)
        if min(len(keypoints), len(other_keypoints)) < _MIN_AUGMENTED_INLIER_COUNT:
            return False
        # Lowe's ratio test. The keys leave one match for each target position.
        points = {
            other_keypoints[best.trainIdx].pt: keypoints[best.queryIdx].pt
            for best, second_best in cv2.BFMatcher().knnMatch(descriptors, other_descriptors, 2)
            if best.distance < 0.75 * second_best.distance
        }
        if len(points) >= _MIN_AUGMENTED_INLIER_COUNT:
            _, is_inlier = cv2.estimateAffine2D(np.array([*points.values()]), np.array([*points]))
            if is_inlier.sum() >= _MIN_AUGMENTED_INLIER_COUNT:
                return True
    return False
