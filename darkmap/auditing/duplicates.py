"""Find the images that are copies of other images, or similar to them."""

import io
import posixpath
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from darkmap.auditing import crops, similarity
from darkmap.auditing.features import has_common_source
from darkmap.auditing.fingerprints import (
    Fingerprints,
    ReducedImage,
    RegionMatch,
    decode_reduced_image,
    map_batches,
)
from darkmap.boxes import IntArray
from darkmap.files import read_bytes
from darkmap.images import MAX_IMAGE_BYTES, Pixels, decode_image, parse_image_header
from darkmap.opencv import cv2

_MAX_COMPARISON_COUNT = 3  # for each image and search method
_MAX_COMPARISON_SIZE = 256  # pixels
_UNKNOWN_STEP = 16.0  # assumed for lossy formats that expose no quantization table
_ROBOFLOW_NAME = re.compile(r"(.+)\.rf\.[0-9A-Za-z]{16,}\.\w+")


class Relation(StrEnum):
    """How an image relates to another. Each value completes "A ... B"."""

    IDENTICAL = "is identical to"
    REENCODED = "is a re-encoded copy of"
    RESIZED = "is a resized copy of"
    REORIENTED = "is a flipped or rotated copy of"
    CROPPED = "is a cropped or padded copy of"
    AUGMENTED = "is an augmented version of the same photo as"
    SIMILAR = "is similar to"
    SAME_NAME = "has the same Roboflow source name as"


class Match(NamedTuple):
    """An image and the image that it repeats."""

    image: int
    other_image: int
    relation: Relation
    similarity: float = 1.0  # from 0 to 1

    @property
    def is_copy(self) -> bool:
        return self.relation not in (Relation.SIMILAR, Relation.SAME_NAME)

    def reverse(self) -> Match:
        return self._replace(image=self.other_image, other_image=self.image)


def get_roboflow_source(path: str) -> str | None:
    """Return the uploaded file's name if `path` is named as in a Roboflow export."""
    match = _ROBOFLOW_NAME.fullmatch(posixpath.basename(path))
    return match[1] if match else None


class DuplicateFinder:
    """Searches lists of `fingerprints` rows. Results hold indices into those lists."""

    def __init__(self, fingerprints: Fingerprints, thread_count: int) -> None:
        self._fingerprints, self._thread_count = fingerprints, thread_count
        self._spectra = similarity.compute_spectra(fingerprints.thumbnails)
        # Consecutive video frames are compared with each other, so a small cache suffices.
        self._get_reduced_image = lru_cache(16 * thread_count)(self._read_reduced_image)
        self._get_luminance = lru_cache(4 * thread_count)(_read_luminance)

    def find_across(self, rows: IntArray, other_rows: IntArray) -> list[Match]:
        """Return the best match among `other_rows` for each of `rows` that has one."""
        first_indices = self._index_by_digest(rows)
        other_indices = self._index_by_digest(other_rows)
        unique_indices = [i for digest, i in first_indices.items() if digest not in other_indices]
        best_matches: dict[int, Match] = {}
        for match in self._compare_images(
            rows, unique_indices, other_rows, [*other_indices.values()]
        ):
            if not (best := best_matches.get(match.image)) or match.is_copy > best.is_copy:
                best_matches[match.image] = match
        matches = []
        for index, digest in self._list_digests(rows):
            if digest in other_indices:
                matches.append(Match(index, other_indices[digest], Relation.IDENTICAL))
            elif best := best_matches.get(first_indices[digest]):
                matches.append(best._replace(image=index))
        return matches

    def find_within(self, rows: IntArray, *, is_training: bool = False) -> list[Match]:
        """Match all but one of each group of copies, and images similar to an earlier one.

        If `is_training`, augmentations and similar images are expected and are not matched.
        """
        first_indices = self._index_by_digest(rows)
        indices = [*first_indices.values()]
        pairs = self._compare_images(rows, indices, rows, indices, is_training=is_training)
        matches = {
            index: Match(index, first_indices[digest], Relation.IDENTICAL)
            for index, digest in self._list_digests(rows)
            if index != first_indices[digest]
            and not (
                is_training and self._has_same_source(rows[index], rows[first_indices[digest]])
            )
        }
        matches |= _build_spanning_forest(pair for pair in pairs if pair.is_copy)
        for pair in pairs:
            if not (pair.is_copy or is_training):
                match = pair if pair.image > pair.other_image else pair.reverse()
                matches.setdefault(match.image, match)
        return sorted(matches.values())

    def _list_digests(self, rows: IntArray) -> list[tuple[int, bytes]]:
        """Return the index and digest of each of `rows` that is readable."""
        digests = (self._fingerprints.digests[row] for row in rows.tolist())
        return [(index, digest) for index, digest in enumerate(digests) if digest]

    def _index_by_digest(self, rows: IntArray) -> dict[bytes, int]:
        first_indices: dict[bytes, int] = {}
        for index, digest in self._list_digests(rows):
            first_indices.setdefault(digest, index)
        return first_indices

    def _has_same_source(self, row: int, other_row: int) -> bool:
        paths = self._fingerprints.paths
        source = get_roboflow_source(paths[row])
        return source is not None and source == get_roboflow_source(paths[other_row])

    def _compare_images(
        self,
        rows: IntArray,
        indices: list[int],
        other_rows: IntArray,
        other_indices: list[int],
        *,
        is_training: bool = False,
    ) -> list[Match]:
        """Match `rows[indices]` with `other_rows[other_indices]`, by the cheapest method first."""
        index_by_row = dict(zip(rows[indices].tolist(), indices, strict=True))
        other_index_by_row = dict(
            zip(other_rows[other_indices].tolist(), other_indices, strict=True)
        )
        matches = self._match_thumbnails(rows[indices], other_rows[other_indices], is_training)
        if not is_training:
            for match_remaining in (self._match_crops, self._match_roboflow_sources):
                copied_rows = {match.image for match in matches if match.is_copy}
                matches += match_remaining(index_by_row.keys() - copied_rows, {*other_index_by_row})
        return [
            Match(index_by_row[row], other_index_by_row[other_row], relation, correlation)
            for row, other_row, relation, correlation in matches
        ]

    def _verify_all[Candidate](
        self, verify: Callable[[Candidate], Match | None], candidates: Sequence[Candidate]
    ) -> list[Match]:
        """Call `verify` on all `candidates` in parallel, and return the matches."""

        def verify_batch(batch: Sequence[Candidate]) -> list[Match]:
            return [match for match in map(verify, batch) if match]

        return list(map_batches(verify_batch, candidates, self._thread_count))

    def _match_thumbnails(
        self, rows: IntArray, other_rows: IntArray, is_training: bool
    ) -> list[Match]:
        pairs = similarity.find_similar_pairs(self._spectra, rows, other_rows, self._thread_count)
        ranks = np.arange(len(pairs.first)) - np.searchsorted(pairs.first, pairs.first)
        columns = (column[ranks < _MAX_COMPARISON_COUNT].tolist() for column in pairs)
        candidates = [
            (row, other_row, orientation, correlation)
            for row, other_row, orientation, correlation in zip(*columns, strict=True)
            if not (is_training and (orientation or self._has_same_source(row, other_row)))
        ]

        def verify_pair(candidate: tuple[int, int, int, float]) -> Match | None:
            row, other_row, orientation, correlation = candidate
            relation = self._classify_pair(row, other_row, orientation)
            if orientation and relation is Relation.SIMILAR:
                return None
            return Match(row, other_row, relation, correlation)

        return self._verify_all(verify_pair, candidates)

    def _classify_pair(self, row: int, other_row: int, orientation: int) -> Relation:
        """Compare two similar images in detail, with `orientation` applied to the second."""
        thumbnails, sizes = self._fingerprints.thumbnails, self._fingerprints.sizes
        axes = slice(None, None, -1 if orientation & 4 else 1)
        is_resized = bool((sizes[row] != sizes[other_row, axes]).any())
        other_thumbnail = similarity.apply_orientation(thumbnails[other_row], orientation)
        if orientation and not similarity.has_texture(thumbnails[row]):
            return Relation.SIMILAR
        if not is_resized and similarity.has_local_difference(thumbnails[row], other_thumbnail):
            return Relation.SIMILAR
        min_size = np.minimum(sizes[row], sizes[other_row, axes])
        size = np.clip(min_size // 2, 1, _MAX_COMPARISON_SIZE).astype(int)
        image = self._get_reduced_image(row).resize(*size)
        other_image = self._get_reduced_image(other_row).resize(*size[axes])
        other_image = similarity.apply_orientation(other_image, orientation)
        if not similarity.is_same_image(
            image, other_image, is_resized=is_resized, scale=min_size / size
        ):
            return Relation.SIMILAR
        if orientation or is_resized:
            return Relation.REORIENTED if orientation else Relation.RESIZED
        return Relation.REENCODED if self._is_reencoded(row, other_row) else Relation.SIMILAR

    def _is_reencoded(self, row: int, other_row: int) -> bool:
        """Distinguish a copy from an adjacent video frame, at full resolution."""
        (image, step), (other_image, other_step) = (
            self._get_luminance(self._fingerprints.paths[index]) for index in (row, other_row)
        )
        return similarity.is_compression_error(image, other_image, (step, other_step))

    def _match_crops(self, rows: set[int], other_rows: set[int]) -> list[Match]:
        candidates: defaultdict[int, list[tuple[int, RegionMatch]]] = defaultdict(list)
        for region in map(_orient_inner_first, self._fingerprints.region_matches):
            for row, other_row in (region[:2], region[1::-1]):
                if row in rows and other_row in other_rows and crops.may_be_crop(region.transform):
                    candidates[row].append((row, region))
                    break

        def verify_region(candidate: tuple[int, RegionMatch]) -> Match | None:
            row, (inner_row, outer_row, transform) = candidate
            inner, outer = map(self._get_reduced_image, (inner_row, outer_row))
            overlap = crops.verify_crop(
                inner.pixels, outer.pixels, transform, has_equal_size=inner.size == outer.size
            )
            if overlap is None:
                return None
            relation = Relation.CROPPED if overlap.is_copy else Relation.SIMILAR
            match = Match(inner_row, outer_row, relation, overlap.correlation)
            return match if row == inner_row else match.reverse()

        top_candidates = [
            item for items in candidates.values() for item in items[:_MAX_COMPARISON_COUNT]
        ]
        return self._verify_all(verify_region, top_candidates)

    def _match_roboflow_sources(self, rows: set[int], other_rows: set[int]) -> list[Match]:
        """Verify equal source names on pixels, since different uploads may share a name."""
        paths = self._fingerprints.paths
        rows_by_source: defaultdict[str | None, list[int]] = defaultdict(list)
        for other_row in sorted(other_rows):
            if source := get_roboflow_source(paths[other_row]):
                rows_by_source[source].append(other_row)

        def verify_source(row: int) -> Match | None:
            versions = rows_by_source.get(get_roboflow_source(paths[row]), [])
            versions = [
                version_row
                for version_row in versions[: 2 * _MAX_COMPARISON_COUNT]
                if version_row != row
            ]
            for other_row in versions:
                if has_common_source(
                    self._get_reduced_image(row).pixels, self._get_reduced_image(other_row).pixels
                ):
                    return Match(row, other_row, Relation.AUGMENTED)
            return Match(row, versions[0], Relation.SAME_NAME, 0.7) if versions else None

        return self._verify_all(verify_source, sorted(rows)) if rows_by_source else []

    def _read_reduced_image(self, row: int) -> ReducedImage:
        path = self._fingerprints.paths[row]
        return decode_reduced_image(read_bytes(path, MAX_IMAGE_BYTES), path, _MAX_COMPARISON_SIZE)


def _orient_inner_first(region: RegionMatch) -> RegionMatch:
    """Reverse `region` if necessary, so that it maps the smaller area into the larger one."""
    if crops.compute_coverage(region.transform) <= 1:
        return region
    inverse = np.asarray(cv2.invertAffineTransform(region.transform), np.float64)
    return RegionMatch(region.indexed_row, region.row, inverse)


def _read_luminance(path: str) -> tuple[Pixels, float]:
    """Return the luminance of the image at `path`, and its low-frequency quantization step."""
    from PIL import JpegImagePlugin  # most audits compare no images at full resolution

    data = read_bytes(path, MAX_IMAGE_BYTES)
    luminance = np.asarray(cv2.cvtColor(decode_image(data, path), cv2.COLOR_BGR2GRAY), np.uint8)
    image_format = parse_image_header(data, path).format
    if image_format != "JPEG":
        return luminance, _UNKNOWN_STEP if image_format in ("WEBP", "AVIF") else 0.0
    table = next(iter(JpegImagePlugin.JpegImageFile(io.BytesIO(data)).quantization.values()))
    return luminance, float(np.reshape(table, (8, 8))[:3, :3].mean())


def _build_spanning_forest(duplicate_matches: Iterable[Match]) -> dict[int, Match]:
    """Keep the first image of each group, and link each other image to one that it matched."""
    edges: defaultdict[int, list[Match]] = defaultdict(list)
    for match in duplicate_matches:
        edges[match.other_image].append(match)
        edges[match.image].append(match.reverse())
    forest = {}
    for root in sorted(edges):
        queue = deque(edges.pop(root, ()))
        while queue:
            if (match := queue.popleft()).image in edges:
                forest[match.image] = match
                queue += edges.pop(match.image)
    return forest
