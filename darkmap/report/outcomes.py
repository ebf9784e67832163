"""Boxes with their matching outcomes, as table columns and as an annotated image."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from darkmap.analysis import Analysis
from darkmap.analysis.error_analysis import BoxErrors
from darkmap.boxes import Detections, FloatArray, IntArray, Truth
from darkmap.report.annotated_images import (
    AnnotatedBox,
    AnnotatedImage,
    Role,
    compute_edges,
    get_frame_size,
)
from darkmap.scoring import Protocol
from darkmap.scoring.matching import Outcome

MAX_BOXES_PER_ROLE = 400  # drawn on one image


class BoxColumns(NamedTuple):
    """Detections or objects. `BoxErrors` defines a box's counterpart."""

    image: IntArray
    class_id: IntArray
    edges: FloatArray
    kind: IntArray
    score: FloatArray  # for an object, its counterpart's score, or NaN
    iou: FloatArray  # with the counterpart
    counterpart_class_id: IntArray  # -1 if there is no counterpart

    def select_rows(self, indices: IntArray) -> BoxColumns:
        return BoxColumns._make(column[indices] for column in self)


def format_threshold(protocol: Protocol) -> str:
    """Describe the score threshold of `protocol`, to follow the word "above"."""
    return "the per-class thresholds" if protocol.class_thresholds else f"score {protocol.thresh:g}"


def get_detection_columns(result: Analysis, rows: IntArray) -> BoxColumns:
    errors = result.mistakes.all_detections[rows]
    return _build_columns(result, errors, result.detections, result.truth, rows)


def get_object_columns(result: Analysis, rows: IntArray) -> BoxColumns:
    errors = result.mistakes.all_objects[rows]
    return _build_columns(result, errors, result.truth, result.detections, errors.counterpart_row)


class ImageOutcomes:
    """The boxes of some `images` of `result`.

    Their columns are built once, because every selection from `Truth` or `Detections` is validated.
    """

    def __init__(self, result: Analysis, images: Sequence[int]) -> None:
        self.result = result
        self._object_rows = np.flatnonzero(np.isin(result.truth.image, images))
        self._detection_rows = np.flatnonzero(
            np.isin(result.detections.image, images) & (result.outcome != Outcome.IGNORED)
        )
        self._objects = get_object_columns(result, self._object_rows)
        self._detections = get_detection_columns(result, self._detection_rows)

    def find_object_rows(self, image: int) -> IntArray:
        return np.asarray(self._object_rows[self._objects.image == image])

    def find_detection_rows(self, image: int) -> IntArray:
        """Return the rows of the TPs and FPs of `image` at any score, highest score first."""
        rows = self._detection_rows[self._detections.image == image]
        return np.asarray(rows[np.argsort(-self.result.detections.score[rows], kind="stable")])

    def select_objects(self, rows: IntArray) -> BoxColumns:
        return self._objects.select_rows(np.searchsorted(self._object_rows, rows))

    def select_detections(self, rows: IntArray) -> BoxColumns:
        return self._detections.select_rows(np.searchsorted(self._detection_rows, rows))

    def annotate_image(self, image: int) -> AnnotatedImage:
        """Annotate `image` with its ground truth, and its TPs, FPs and FNs at the threshold."""
        result, truth = self.result, self.result.truth
        object_rows, detection_rows = self.find_object_rows(image), self.find_detection_rows(image)
        is_counted = result.matches.is_counted[object_rows, 0]
        detection_rows = detection_rows[result.is_above_threshold[detection_rows]]
        rows_by_role: dict[Role, IntArray] = {
            "ignored": object_rows[~is_counted],
            "truth": object_rows[result.is_detected[object_rows]],
            "fn": object_rows[is_counted & ~result.is_detected[object_rows]],
            "tp": detection_rows[result.outcome[detection_rows] == Outcome.TP],
            "fp": detection_rows[result.outcome[detection_rows] == Outcome.FP],
        }
        boxes = []
        for role, rows in rows_by_role.items():
            is_detection = role in ("tp", "fp")
            select_columns = self.select_detections if is_detection else self.select_objects
            columns = select_columns(rows[:MAX_BOXES_PER_ROLE])
            for edges, class_id, score in zip(
                columns.edges.tolist(), columns.class_id, columns.score, strict=True
            ):
                name = truth.class_names[class_id]
                caption = f"{name} {score:.2f}" if is_detection else name
                boxes.append(AnnotatedBox(role, edges, caption))
        return AnnotatedImage(truth.image_paths[image], boxes, get_frame_size(truth, image))


def annotate_outcomes(result: Analysis, image: int) -> AnnotatedImage:
    """Annotate a single `image` of `result`, as `ImageOutcomes.annotate_image` does."""
    return ImageOutcomes(result, [image]).annotate_image(image)


def _build_columns(
    result: Analysis,
    errors: BoxErrors,
    all_boxes: Truth | Detections,
    all_counterparts: Truth | Detections,
    score_rows: IntArray,
) -> BoxColumns:
    boxes = all_boxes[errors.row]
    scores, counterpart_class_ids = np.full(len(boxes), np.nan), np.full(len(boxes), -1)
    has_score, has_counterpart = score_rows >= 0, errors.counterpart_row >= 0
    scores[has_score] = result.detections.score[score_rows[has_score]]
    counterpart_rows = errors.counterpart_row[has_counterpart]
    counterpart_class_ids[has_counterpart] = all_counterparts.class_id[counterpart_rows]
    edges = compute_edges(boxes, result.truth)
    return BoxColumns(
        boxes.image, boxes.class_id, edges, errors.kind, scores, errors.iou, counterpart_class_ids
    )
