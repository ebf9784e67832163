"""The similarity of consecutive images' labels, which distinguishes video frames from photos."""

from typing import NamedTuple

import numpy as np

from darkmap.boxes import BoolArray, FloatArray, IntArray, Truth

_MAX_COORDINATE = 1e100  # keeps areas finite
_MIN_REPEAT_IOU = 0.7
_MIN_CLIP_LENGTH = 10
# Labels that recur this often between distant images are typical of the dataset, not of a clip.
_MAX_DISTANT_REPEAT_RATIO = 0.25


class _Signatures(NamedTuple):
    """A summary of each image's labels."""

    object_counts: IntArray
    class_hashes: FloatArray  # equal for images with the same number of objects of each class
    largest_boxes: FloatArray
    largest_areas: FloatArray

    def compare_at_lag(self, images: IntArray, lag: int) -> tuple[FloatArray, BoolArray]:
        """Compare each of `images` with the one `lag` before it, cyclically.

        Return the IoU of their largest boxes, and whether they have the same objects by class.
        """
        lagged_images = np.roll(images, lag)
        first, second = self.largest_boxes[images], self.largest_boxes[lagged_images]
        intersection_sizes = np.minimum(first[:, 2:], second[:, 2:]) - np.maximum(
            first[:, :2], second[:, :2]
        )
        intersections = intersection_sizes.clip(0).prod(axis=1)
        unions = self.largest_areas[images] + self.largest_areas[lagged_images] - intersections
        return intersections / unions, self.class_hashes[images] == self.class_hashes[lagged_images]


def measure_label_similarity(truth: Truth, orders: IntArray) -> tuple[FloatArray, BoolArray]:
    """Compare the labels of adjacent images in each of `orders` with those of distant images.

    Return how much more similar they are on average, by order; and which images continue a clip,
    by [order, position]. A clip is a long run of images that each repeat the previous labels.
    """
    signatures = _compute_signatures(truth, orders.shape[1])
    similarities, continues_clip = np.zeros(len(orders)), np.zeros(orders.shape, bool)
    for index, order in enumerate(orders):
        is_labeled = signatures.largest_areas[order] > 0
        if not len(images := order[is_labeled]):
            continue
        adjacent, distant = (
            signatures.compare_at_lag(images, lag) for lag in (1, len(images) // 2)
        )
        similarities[index] = (np.mean(adjacent, axis=1) - np.mean(distant, axis=1)).max()
        # One object of the same class is no repeat by itself: the dataset may be sorted by class.
        has_several_objects = signatures.object_counts[images] > 1
        repeats_adjacent, repeats_distant = (
            has_same_classes & (has_several_objects | (iou >= _MIN_REPEAT_IOU))
            for iou, has_same_classes in (adjacent, distant)
        )
        if repeats_distant.mean() <= _MAX_DISTANT_REPEAT_RATIO:
            continues_clip[index, is_labeled] = repeats_adjacent
            continues_clip[index] = _remove_short_runs(continues_clip[index])
    return similarities, continues_clip


def _remove_short_runs(is_repeat: BoolArray) -> BoolArray:
    is_repeat[0] = False
    run_index = np.cumsum(~is_repeat)
    return np.asarray(is_repeat & (np.bincount(run_index)[run_index] >= _MIN_CLIP_LENGTH))


def _compute_signatures(truth: Truth, image_count: int) -> _Signatures:
    corners = truth.to_format("xyxy", np.ones((image_count, 2))).boxes.astype(float)
    corners = corners.clip(-_MAX_COORDINATE, _MAX_COORDINATE)
    areas = (corners[:, 2] - corners[:, 0]) * (corners[:, 3] - corners[:, 1])
    largest_areas, largest_boxes = np.zeros(image_count), np.zeros((image_count, 4))
    np.maximum.at(largest_areas, truth.image, areas)
    is_largest = areas == largest_areas[truth.image]
    largest_boxes[truth.image[is_largest]] = corners[is_largest]
    return _Signatures(
        np.bincount(truth.image, minlength=image_count),
        np.bincount(truth.image, np.log(truth.class_id + np.pi), image_count).round(6),
        largest_boxes,
        largest_areas,
    )
