"""The settings that turn a model's decoded candidates into detections."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from darkmap.boxes import FloatArray, IndexArray
from darkmap.errors import DarkmapError

NmsKind = Literal["iou", "greedynms", "diounms"]

GREEDY_NMS_POWER = 0.6


class Candidates(NamedTuple):
    """The decoded boxes of one image before NMS."""

    boxes: FloatArray  # [box, 4] float32: normalized centre x, centre y, width and height
    scores: FloatArray  # [class, box] float32: 0 where the score is not above the minimum


@dataclass(frozen=True, kw_only=True)
class Postprocessing:
    """A score threshold and NMS settings. The defaults are those of `darknet detector map`."""

    min_score: float = 0.005
    nms_kind: NmsKind | Literal["none"] = "iou"  # "none": the graph outputs final detections
    nms_threshold: float = 0.45
    beta_nms: float = GREEDY_NMS_POWER  # the exponent of diounms
    max_detections: int | None = None  # for each image, after NMS
    clips_boxes: bool = False  # to the image, after NMS
    graph_min_score: float = 0  # a threshold inside the graph, which cannot be lowered

    def __post_init__(self) -> None:
        if self.min_score < self.graph_min_score:
            raise DarkmapError(
                f"--min-score {self.min_score:g} is below the score threshold inside the model's "
                f"graph, {self.graph_min_score:g}; export it again with a lower `conf`",
                kind="invalid_option",
            )

    @property
    def distance_power(self) -> float | None:
        """The exponent of the centre distance that NMS subtracts from IoU, or None for no term."""
        return {"greedynms": GREEDY_NMS_POWER, "diounms": self.beta_nms}.get(self.nms_kind)

    def describe(self) -> dict[str, Any]:
        """Return the entries of `Result.run` for these settings."""
        return {
            "nms": None if self.nms_kind == "none" else self.nms_threshold,
            "nms_kind": self.nms_kind,
            **({"beta_nms": self.beta_nms} if self.nms_kind == "diounms" else {}),
            "min_score": self.min_score,
        }

    def finalize_detections(
        self, class_id: IndexArray, boxes: FloatArray, score: FloatArray
    ) -> tuple[IndexArray, FloatArray, FloatArray]:
        """Apply `max_detections` and `clips_boxes` to one image's detections after NMS."""
        if self.max_detections is not None and len(score) > self.max_detections:
            top_indices = np.argsort(-score, kind="stable")[: self.max_detections]
            class_id, boxes, score = class_id[top_indices], boxes[top_indices], score[top_indices]
        if self.clips_boxes:
            centres, half_sizes = boxes[:, :2], boxes[:, 2:] / 2
            corners = np.hstack([centres - half_sizes, centres + half_sizes])
            boxes = convert_corners_to_centres(corners.clip(0, 1))
        return class_id, boxes, score


def convert_corners_to_centres(corners: FloatArray) -> FloatArray:
    """Convert the [n, 4] xyxy boxes `corners` to cxcywh, in the same units and dtype."""
    top_left, bottom_right = corners[:, :2], corners[:, 2:]
    return np.hstack([(top_left + bottom_right) / 2, bottom_right - top_left])


def scatter_scores(class_id: IndexArray, score: FloatArray, class_count: int) -> FloatArray:
    """Build `Candidates.scores` for boxes that each have one `class_id` and one `score`."""
    scores = np.zeros((class_count, len(score)), np.float32)
    scores[class_id, np.arange(len(score))] = score
    return scores
