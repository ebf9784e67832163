"""Split a large image into overlapping tiles, and merge the tiles' detections."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np

from darkmap.boxes import BoolArray, FloatArray, IndexArray, IntArray
from darkmap.errors import DarkmapError
from darkmap.inference.nms import ImageDetections
from darkmap.models.shapes import Size

MAX_TILES_PER_IMAGE = 100_000

# A box that ends within this fraction of a tile's side from an inner border may be truncated.
_BORDER_MARGIN = 0.02
_MAX_DUPLICATE_IOU = 0.5
_EDGE_DIRECTIONS = np.array([-1, -1, 1, 1], np.float32)  # outward, for left, top, right, bottom


@dataclass(frozen=True)
class Tiling:
    """The size and overlap of tiles."""

    tile_size: Size  # in the image's pixels
    overlap: float  # the minimum fraction of a tile's side that the next tile also covers
    follows_input_size: bool = False  # no tile size was specified

    def with_input_size(self, input_size: Size) -> Tiling:
        """Return the tiling for a model with `input_size`."""
        return copy.replace(self, tile_size=input_size) if self.follows_input_size else self

    def create_grid(self, image_size: Size, path: str) -> TileGrid:
        """Return the fewest evenly spaced tiles that cover the image at `path` with the overlap."""
        tile_size = Size(*map(min, self.tile_size, image_size, strict=True))
        tile_counts = [
            ceil((image_side - tile_side) / max(int(tile_side * (1 - self.overlap)), 1)) + 1
            for image_side, tile_side in zip(image_size, tile_size, strict=True)
        ]
        if (tile_count := tile_counts[0] * tile_counts[1]) > MAX_TILES_PER_IMAGE:
            raise DarkmapError(
                f"the image requires {tile_count:,} tiles of {tile_size}, and the limit is "
                f"{MAX_TILES_PER_IMAGE:,}; raise --tile or lower --tile-overlap",
                kind="limit_exceeded",
                file=path,
            )
        lefts, tops = (
            np.linspace(0, image_side - tile_side, count).round().astype(np.int32)
            for image_side, tile_side, count in zip(image_size, tile_size, tile_counts, strict=True)
        )
        return TileGrid(image_size, tile_size, lefts, tops)


class TileGrid:
    """The views of one image: its tiles in row-major order, then the full image."""

    def __init__(
        self, image_size: Size, tile_size: Size, lefts: IndexArray, tops: IndexArray
    ) -> None:
        self.image_size, self.tile_size, self._tile_starts = image_size, tile_size, (lefts, tops)
        corners = np.stack(np.meshgrid(lefts, tops), axis=-1).reshape(-1, 2)
        tiles = np.hstack([corners, corners + tile_size])
        full_view = np.array([[0, 0, *image_size]])
        # Each row is left, top, right, bottom. The full image is for large objects.
        self.views = full_view if tile_size == image_size else np.vstack([tiles, full_view])
        self._margins = (_BORDER_MARGIN * np.tile(tile_size, 2)).astype(np.float32)

    def merge_detections(
        self, view_detections: Sequence[ImageDetections], nms_threshold: float
    ) -> ImageDetections:
        """Merge `view_detections` into one box for each object, normalized to the image."""
        if len(self.views) == 1:
            return view_detections[0]
        from darkmap.inference._tile_merging import merge_boxes

        class_id, boxes, score = map(np.concatenate, zip(*view_detections, strict=True))
        detection_counts = [len(detections.score) for detections in view_detections]
        view_index = np.repeat(np.arange(len(view_detections)), detection_counts)
        edges, is_truncated = self._compute_image_edges(boxes, view_index)
        rows = np.flatnonzero(~self._find_redundant_boxes(edges, is_truncated, view_index))
        rows = rows[class_id[rows].argsort(kind="stable")]
        class_id, edges, score = class_id[rows], edges[rows], score[rows]

        is_kept = merge_boxes(
            edges,
            is_truncated[rows].view(np.uint8),
            score,
            class_id,
            view_index[rows].astype(np.int32),
            self.views[:-1, :2].astype(np.int32),
            np.add(self.tile_size, self._margins[:2]).tolist(),
            min(nms_threshold, _MAX_DUPLICATE_IOU),
        )
        top_left, bottom_right = edges[is_kept, :2], edges[is_kept, 2:]
        boxes = np.hstack([(top_left + bottom_right) / 2, bottom_right - top_left])
        normalized_boxes = (boxes / np.tile(self.image_size, 2)).astype(np.float32)
        return ImageDetections(class_id[is_kept], normalized_boxes, score[is_kept])

    def _compute_image_edges(
        self, boxes: FloatArray, view_index: IntArray
    ) -> tuple[FloatArray, BoolArray]:
        """Return the edges of `boxes` in image pixels, and which a tile border has truncated."""
        views = self.views[view_index].astype(np.float32)
        center, half_size = np.tile(boxes[:, :2], 2), np.tile(boxes[:, 2:] / 2, 2)
        origin, extent = np.tile(views[:, :2], 2), np.tile(views[:, 2:] - views[:, :2], 2)
        edges = origin + extent * (center + _EDGE_DIRECTIONS * half_size)
        overshoot = _EDGE_DIRECTIONS * (edges - views)
        is_truncated = (views != self.views[-1]) & (overshoot > -self._margins)
        # Two fragments of one object must intersect, even if their tiles do not overlap.
        extension = is_truncated * _EDGE_DIRECTIONS * np.maximum(self._margins - overshoot, 0)
        return edges + extension, is_truncated

    def _find_redundant_boxes(
        self, edges: FloatArray, is_truncated: BoolArray, view_index: IntArray
    ) -> BoolArray:
        """Mark fragments that an adjacent tile covers better, and the full view's small boxes."""
        is_full_view = view_index == len(self.views) - 1
        is_in_adjacent_tile, is_small = np.zeros(len(view_index), bool), is_full_view.copy()
        tile_index = np.where(is_full_view, 0, view_index)
        grid_indices = np.divmod(tile_index, len(self._tile_starts[0]))[::-1]
        for axis, (starts, index) in enumerate(zip(self._tile_starts, grid_indices, strict=True)):
            box_start, box_end = edges[:, axis], edges[:, axis + 2]
            tile_side, margin = self.tile_size[axis], self._margins[axis]
            previous_end = starts.take(index - 1, mode="clip") + tile_side
            next_start = starts.take(index + 1, mode="clip")
            is_in_adjacent_tile |= is_truncated[:, axis] & (box_end < previous_end - margin)
            is_in_adjacent_tile |= is_truncated[:, axis + 2] & (box_start > next_start + margin)
            if len(starts) > 1:
                is_small &= box_end - box_start < tile_side - starts[1] - 2 * margin
        return np.asarray(is_in_adjacent_tile | is_small)
