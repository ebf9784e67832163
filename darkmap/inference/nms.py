"""Reduce a model's candidate boxes to one image's detections."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from darkmap.boxes import Detections, FloatArray, IndexArray
from darkmap.inference._nms import suppress_overlaps
from darkmap.models.postprocessing import Candidates, Postprocessing, scatter_scores


class ImageDetections(NamedTuple):
    """The detections of one image or tile. Boxes are center and size, normalized to it."""

    class_id: IndexArray
    boxes: FloatArray
    score: FloatArray


def apply_nms(candidates: Candidates, postprocessing: Postprocessing) -> ImageDetections:
    """Apply the per-class NMS and the detection limit of `postprocessing` to `candidates`."""
    threshold = 1 if postprocessing.nms_kind == "none" else postprocessing.nms_threshold
    columns = suppress_overlaps(
        candidates.boxes, candidates.scores, threshold, postprocessing.distance_power
    )
    return ImageDetections(*postprocessing.finalize_detections(*columns))


def suppress_detections(detections: Detections, postprocessing: Postprocessing) -> Detections:
    """Repeat the NMS of `postprocessing` on a model's `detections`, after classes were merged."""
    if not len(detections):
        return detections
    order = np.argsort(detections.image, kind="stable")
    image_indices, starts = np.unique(detections.image[order], return_index=True)
    image_detections = []
    for rows in np.split(order, starts[1:]):
        class_ids, class_indices = np.unique(detections.class_id[rows], return_inverse=True)
        scores = scatter_scores(
            class_indices.astype(np.int32), detections.score[rows], len(class_ids)
        )
        candidates = Candidates(np.ascontiguousarray(detections.boxes[rows], np.float32), scores)
        kept = apply_nms(candidates, postprocessing)
        image_detections.append(kept._replace(class_id=class_ids[kept.class_id]))
    return concatenate_detections(image_detections, image_indices)


def concatenate_detections(
    image_detections: Sequence[ImageDetections], image_indices: IndexArray
) -> Detections:
    """Join `image_detections`, which belong to the images `image_indices`."""
    image = np.repeat(image_indices, [len(detections.score) for detections in image_detections])
    class_id, boxes, score = map(np.concatenate, zip(*image_detections, strict=True))
    return Detections(image, class_id, boxes, score, box_format="yolo")
