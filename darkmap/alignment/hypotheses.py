"""The boxes that result from one combination of interpretations."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from darkmap.alignment.class_ids import ClassMap
from darkmap.alignment.evidence import Fit, measure_fit, select_confident_rows
from darkmap.boxes import Detections, IntArray, Truth
from darkmap.formats.dataset import Dataset
from darkmap.formats.indexing import renumber, shift_boxes
from darkmap.formats.interpretations import Interpretation, Layout
from darkmap.formats.raw_detections import RawDetections


class Hypothesis(NamedTuple):
    """One interpretation of each part of the input that can be ambiguous."""

    truth_layout: Interpretation[Layout[Truth]]
    detection_layout: Interpretation[Layout[Detections]]
    image_map: Interpretation[Sequence[int] | None]  # the truth's image for each image key, or -1
    class_map: Interpretation[ClassMap | None]


class HypothesisEvaluator:
    """Applies hypotheses to `dataset` and `raw_detections`, and measures their fit."""

    def __init__(self, dataset: Dataset, raw_detections: RawDetections) -> None:
        self._truth = dataset.truth
        self._first_pixels = dataset.first_pixel, raw_detections.first_pixel
        self._both_may_be_corners = any(
            layout.value.boxes.box_format == "xyxy" for layout in dataset.layouts
        ) and any(layout.value.boxes.box_format == "xyxy" for layout in raw_detections.layouts)
        self._select_sample_rows = cache(
            lambda detections: select_confident_rows(detections, 2 * len(dataset.truth))
        )

    def get_boxes(
        self, hypothesis: Hypothesis, rows: IntArray | None = None
    ) -> tuple[Truth, Detections]:
        """Return the truth and `rows` of the detections, whose classes are not yet mapped.

        Detections on images that are not evaluated are dropped.
        """
        truth = self._convert_truth(hypothesis.truth_layout.value)
        detections = hypothesis.detection_layout.value.convert_boxes(rows)
        if (image_map := hypothesis.image_map.value) is not None:
            detections = map_column(detections, "image", image_map)
        # Pixels without a defined origin count as the other side's do.
        if self._first_pixels == (None, 1) and truth.box_format != "yolo":
            truth = replace(shift_boxes(truth, -1), first_pixel=1)
        if self._first_pixels == (1, None) and detections.box_format != "yolo":
            detections = shift_boxes(detections, -1)
        return truth, detections

    def get_sample(self, hypothesis: Hypothesis) -> tuple[Truth, Detections]:
        """As `get_boxes`, for the most confident detections, in the units of the truth."""
        rows = self._select_sample_rows(hypothesis.detection_layout.value.boxes)
        truth, sample = self.get_boxes(hypothesis, rows)
        has_other_units = (truth.box_format == "yolo") != (sample.box_format == "yolo")
        if has_other_units and truth.image_sizes is not None:
            sample = sample.to_format(truth.box_format, truth.image_sizes)
        return truth, sample

    def measure_hypothesis(self, hypothesis: Hypothesis) -> Fit | None:
        """Return the fit of `hypothesis`, or None if overlap would overrate it."""
        truth_layout, detection_layout, _, class_map = hypothesis
        # Corners that are read as sizes give larger boxes, which overlap more on both sides.
        formats = truth_layout.value.boxes.box_format, detection_layout.value.boxes.box_format
        if "xyxy" not in formats and self._both_may_be_corners and not truth_layout.prior_margin:
            return None
        truth, sample = self.get_sample(hypothesis)
        if class_map.value is not None:
            sample = map_column(sample, "class_id", class_map.value.truth_ids)
        sample_size = len(self._select_sample_rows(detection_layout.value.boxes))
        return measure_fit(truth, sample, min(len(truth), sample_size))

    def measure_localization(self, hypothesis: Hypothesis) -> Fit:
        """Return the fit of the boxes of `hypothesis`, whatever their classes."""
        truth, sample = self.get_sample(hypothesis)
        truth = replace(truth, class_id=np.zeros_like(truth.class_id))
        sample = replace(sample, class_id=np.zeros_like(sample.class_id))
        return measure_fit(truth, sample, min(len(truth), len(sample)))

    def _convert_truth(self, layout: Layout[Truth]) -> Truth:
        """Combine the boxes of `layout` with the truth's final classes."""
        truth = self._truth
        if layout.boxes is truth:
            return truth
        converted = layout.convert_boxes()
        return replace(
            truth,
            boxes=converted.boxes,
            box_format=converted.box_format,
            area=converted.area,
            image_sizes=truth.image_sizes
            if converted.image_sizes is None
            else converted.image_sizes,
        )


def map_column(detections: Detections, column: str, index_map: Sequence[int]) -> Detections:
    """Replace each value of `column` by its entry in `index_map`, and drop rows that map to -1."""
    original = getattr(detections, column)
    mapped = renumber(original, index_map)
    if -1 in index_map:
        detections, mapped = detections[mapped >= 0], mapped[mapped >= 0]
    return detections if mapped is original else replace(detections, **{column: mapped})  # type: ignore[arg-type]
