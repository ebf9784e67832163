"""NMS for the classes that `rename` merges.

A detector suppresses duplicates within each of its own classes. Once car and truck are both
vehicle, the two boxes on one object are duplicates, and the second would count as an FP.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from darkmap.alignment.hypotheses import map_column
from darkmap.boxes import Detections, concatenate_boxes
from darkmap.formats.indexing import group_rows
from darkmap.models.postprocessing import Candidates, Postprocessing
from darkmap.scoring.spatial import find_overlapping_pairs


def merge_classes(
    detections: Detections, truth_ids: Sequence[int], postprocessing: Postprocessing | None
) -> Detections:
    """Map the classes of `detections` to `truth_ids`, and apply NMS to those that share an id.

    `postprocessing` has the detector's NMS settings, if they are known.
    """
    key_counts = Counter(truth_ids)
    is_merged_key = np.array([truth_id >= 0 and key_counts[truth_id] > 1 for truth_id in truth_ids])
    if not is_merged_key.any():
        return map_column(detections, "class_id", truth_ids)
    is_merged = is_merged_key[detections.class_id]
    merged = detections[is_merged]
    if postprocessing is not None and postprocessing.nms_kind != "none":
        merged = _apply_model_nms(map_column(merged, "class_id", truth_ids), postprocessing)
    else:
        merged = map_column(_suppress_across_classes(merged, truth_ids), "class_id", truth_ids)
    return concatenate_boxes([map_column(detections[~is_merged], "class_id", truth_ids), merged])


def _apply_model_nms(detections: Detections, postprocessing: Postprocessing) -> Detections:
    """Apply the NMS of `postprocessing` to each image and class of the normalized `detections`."""
    from darkmap.inference.nms import apply_nms

    settings = replace(postprocessing, max_detections=None, clips_boxes=False)
    groups = detections.image.astype(np.int64) << 32 | detections.class_id
    unique_groups, group_ids = np.unique(groups, return_inverse=True)
    boxes, scores = detections.boxes.astype(np.float32), detections.score.astype(np.float32)
    detection_sets = [detections[:0]]
    for rows in group_rows(group_ids.astype(np.int32), len(unique_groups)) if len(groups) else ():
        nms_output = apply_nms(Candidates(boxes[rows], scores[None, rows]), settings)
        detection_sets.append(
            replace(
                detections[rows[: len(nms_output.score)]],
                boxes=nms_output.boxes,
                score=nms_output.score,
            )
        )
    return concatenate_boxes(detection_sets)


def _suppress_across_classes(detections: Detections, truth_ids: Sequence[int]) -> Detections:
    """Apply greedy NMS between different classes that map to one of `truth_ids`.

    The threshold is Darknet's. The detector's own is unknown and may be higher, so boxes of one
    class never suppress each other.
    """
    order = np.argsort(-detections.score, kind="stable")
    ranked = detections[order]
    if ranked.box_format == "yolo":  # IoU does not depend on the scale of either axis
        ranked = replace(ranked, box_format="cxcywh")
    corners = ranked.to_format("xyxy").boxes
    groups = ranked.image.astype(np.int64) << 32 | np.asarray(truth_ids)[ranked.class_id]
    threshold = Postprocessing().nms_threshold
    first, second, iou = find_overlapping_pairs(corners, groups, corners, groups, threshold)
    is_overlapping = (first < second) & (iou > threshold)
    is_overlapping &= ranked.class_id[first] != ranked.class_id[second]
    is_retained = [True] * len(ranked)
    for higher, lower in zip(
        first[is_overlapping].tolist(), second[is_overlapping].tolist(), strict=True
    ):
        if is_retained[higher]:
            is_retained[lower] = False
    return detections[np.sort(order[np.array(is_retained, bool)])]
