"""The output layouts of ONNX detectors, and a decoder for each.

N is the number of boxes and C the number of classes. A decoder receives the outputs for one image,
and returns None if they are not finite.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from darkmap.boxes import FloatArray
from darkmap.models.postprocessing import Candidates, convert_corners_to_centres, scatter_scores
from darkmap.models.shapes import Size

MAX_ULTRALYTICS_CANDIDATES = 30_000  # pairs of a box and a class that enter NMS


class ClassAxis(NamedTuple):
    """An axis with `leading_entry_count` entries, followed by one entry for each class."""

    leading_entry_count: int


class DecodingContext(NamedTuple):
    input_size: Size
    class_count: int
    min_score: float


class OutputLayout(NamedTuple):
    shapes: list[tuple[int | ClassAxis | None, ...]]  # without the batch axis; None is any length
    decode: Callable[[Sequence[FloatArray], DecodingContext], Candidates | None]

    def matches_shapes(self, shapes: Sequence[Sequence[int | None]], class_count: int) -> bool:
        """Return whether outputs with `shapes`, without the batch axis, fit this layout."""
        patterns = [
            [
                class_count + axis.leading_entry_count if isinstance(axis, ClassAxis) else axis
                for axis in shape
            ]
            for shape in self.shapes
        ]
        return list(map(len, shapes)) == list(map(len, patterns)) and all(
            None in (actual, expected) or actual == expected
            for shape, pattern in zip(shapes, patterns, strict=True)
            for actual, expected in zip(shape, pattern, strict=True)
        )


def decode_confs_and_boxes(
    outputs: Sequence[FloatArray], context: DecodingContext
) -> Candidates | None:
    """Decode [N, C] scores and [N, 1, 4] normalized xyxy boxes."""
    scores, corners = outputs
    candidates = _select_candidates(corners[:, 0], scores.T, context.min_score)
    return candidates and candidates._replace(boxes=convert_corners_to_centres(candidates.boxes))


def decode_ultralytics(
    outputs: Sequence[FloatArray], context: DecodingContext
) -> Candidates | None:
    """Decode [4 + C, N]: cxcywh in input pixels, then the class scores."""
    (output,) = outputs
    return _select_ultralytics_candidates(output[:4].T, output[4:], context)


def decode_yolov5(outputs: Sequence[FloatArray], context: DecodingContext) -> Candidates | None:
    """Decode [N, 5 + C]: cxcywh in input pixels, objectness, then the class probabilities."""
    (output,) = outputs
    rows = output[~(output[:, 4] <= context.min_score)]  # keeps NaN, which is then reported
    with np.errstate(over="ignore", invalid="ignore"):
        scores = rows[:, 5:] * rows[:, 4:5]
    return _select_ultralytics_candidates(rows[:, :4], scores.T, context)


def decode_end_to_end(outputs: Sequence[FloatArray], context: DecodingContext) -> Candidates | None:
    """Decode [N, 6]: xyxy in input pixels, score and class id. Padding rows have a score of 0."""
    candidates = decode_rt_detr(outputs, context)
    if candidates is None:
        return None
    boxes = convert_corners_to_centres(candidates.boxes)
    return Candidates(_normalize_boxes(boxes, context.input_size), candidates.scores)


def decode_rt_detr(outputs: Sequence[FloatArray], context: DecodingContext) -> Candidates | None:
    """Decode [N, 6]: normalized cxcywh, score and class id."""
    (output,) = outputs
    if not np.isfinite(output).all():
        return None
    rows = output[output[:, 4] > context.min_score]
    class_id = np.rint(rows[:, 5])
    if invalid_ids := class_id[(class_id < 0) | (class_id >= context.class_count)].tolist():
        raise ValueError(f"class id {invalid_ids[0]:g} is not below {context.class_count}")
    scores = scatter_scores(class_id.astype(np.int32), rows[:, 4], context.class_count)
    return Candidates(np.ascontiguousarray(rows[:, :4]), scores)


def _select_candidates(
    boxes: FloatArray, scores: FloatArray, min_score: float
) -> Candidates | None:
    """Keep the [N, 4] `boxes` that have one of their [C, N] `scores` above `min_score`."""
    max_scores = scores.max(axis=0)
    indices = np.flatnonzero(max_scores > min_score)
    boxes, scores = np.ascontiguousarray(boxes[indices]), np.ascontiguousarray(scores[:, indices])
    if not (np.isfinite(max_scores).all() and np.isfinite(boxes).all()):
        return None
    return Candidates(boxes, np.where(scores > min_score, scores, np.float32(0)))


def _select_ultralytics_candidates(
    boxes: FloatArray, scores: FloatArray, context: DecodingContext
) -> Candidates | None:
    candidates = _select_candidates(boxes, scores, context.min_score)
    if candidates is None:
        return None
    flat_scores = candidates.scores.reshape(-1)
    if np.count_nonzero(flat_scores) > MAX_ULTRALYTICS_CANDIDATES:
        order = np.argpartition(flat_scores, -MAX_ULTRALYTICS_CANDIDATES)
        flat_scores[order[:-MAX_ULTRALYTICS_CANDIDATES]] = 0
    return Candidates(_normalize_boxes(candidates.boxes, context.input_size), candidates.scores)


def _normalize_boxes(boxes: FloatArray, input_size: Size) -> FloatArray:
    normalized: FloatArray = np.divide(boxes, np.tile(input_size, 2), dtype=np.float32)
    return normalized


CONFS_AND_BOXES = OutputLayout([(None, ClassAxis(0)), (None, 1, 4)], decode_confs_and_boxes)
ULTRALYTICS = OutputLayout([(ClassAxis(4), None)], decode_ultralytics)
YOLOV5 = OutputLayout([(None, ClassAxis(5))], decode_yolov5)
END_TO_END = OutputLayout([(None, 6)], decode_end_to_end)
RT_DETR = OutputLayout([(None, 6)], decode_rt_detr)
