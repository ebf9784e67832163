"""Check the labels of one split: its boxes, its classes, and their agreement with detections."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from darkmap.analysis.class_ranking import MIN_OBJECTS
from darkmap.auditing.findings import (
    LIKELY_CERTAINTY,
    LOW_CERTAINTY,
    SPLIT_TITLES,
    Finding,
    clip_box,
    format_box,
)
from darkmap.auditing.geometry import (
    DUPLICATE_IOU,
    compute_areas,
    convert_to_corners,
    find_earlier_overlaps,
    normalize_boxes,
    round_box,
)
from darkmap.auditing.label_errors import ERROR_KINDS, find_class_swaps, find_label_errors
from darkmap.auditing.splits import Split
from darkmap.boxes import Detections, FloatArray, Truth
from darkmap.errors import format_count
from darkmap.formats.indexing import normalize_id
from darkmap.scoring import Scores

MIN_OBJECT_SIZE = 8  # in network input pixels, of a square with the object's area

_ROUNDING_PIXELS, _ROUNDING_FRACTION = 2, 0.01  # the overhang that labeling tools leave
_MAX_OUTSIDE_FRACTION = 0.1  # less may be a truncated object that was labeled in full
_CLASS_SWAP_CERTAINTY = 0.999


class LabelChecker:
    """Checks the labels of `split`.

    A label gets at most one finding, so the checks run in order of precedence.
    """

    def __init__(self, split: Split) -> None:
        self._split, self._truth = split, split.truth
        self._is_reported = np.zeros(len(split.truth), bool)
        self._is_invalid = np.zeros(len(split.truth), bool)  # empty, or a duplicate

    def check_labels(self, scores: Scores | None, input_sizes: FloatArray | None) -> list[Finding]:
        """Run every check that the arguments allow.

        `scores` has the split's detections. `input_sizes` has each image's width and height in
        the network's input pixels.
        """
        return [
            *self._check_box_areas(),
            *self._check_duplicates(),
            *self._check_bounds(is_severe=True),
            *(self._check_detections(scores) if scores else ()),
            *self._check_bounds(is_severe=False),
            *(self._check_object_sizes(input_sizes) if input_sizes is not None else ()),
            *self._check_class_counts(),
        ]

    def _report_label(
        self, kind: str, row: int, predicate: str, certainty: float = 1.0, **fields: Any
    ) -> Iterator[Finding]:
        """Yield a finding about the label at `row`, unless it has one already."""
        if self._is_reported[row]:
            return
        self._is_reported[row] = True
        split, location = self._split, self._split.dataset.get_location(row)
        class_name, box = split.get_class_name(row), round_box(split.corners[row])
        has_position = location.line or location.annotation_id is not None
        label_description = (
            repr(class_name) if has_position else f"{class_name!r} at {format_box(box)}"
        )
        annotation_id = location.annotation_id
        yield Finding(
            kind,
            f"{label_description} {predicate}",
            location.file,
            location.line,
            split.images[self._truth.image[row]],
            split.role,
            certainty,
            class_name=class_name,
            box=box,
            annotation_id=annotation_id if annotation_id is None else normalize_id(annotation_id),
            **fields,
        )

    def _describe_label(self, row: int) -> str:
        class_name, location = (
            self._split.get_class_name(row),
            self._split.dataset.get_location(row),
        )
        if location.annotation_id is not None:
            return f"the {class_name!r} of annotation {location.annotation_id}"
        return f"the {class_name!r} of line {location.line}" if location.line else repr(class_name)

    def _check_box_areas(self) -> Iterator[Finding]:
        self._is_invalid |= compute_areas(convert_to_corners(self._truth).boxes) == 0
        for row in np.flatnonzero(self._is_invalid).tolist():
            yield from self._report_label("empty_box", row, "has no area")

    def _check_duplicates(self) -> Iterator[Finding]:
        corners, images = convert_to_corners(self._truth).boxes, self._truth.image.astype(np.int64)
        originals = find_earlier_overlaps(
            corners, images << 32 | self._truth.class_id, DUPLICATE_IOU
        )
        self._is_invalid |= originals >= 0
        for row in np.flatnonzero(originals >= 0).tolist():
            predicate = f"duplicates {self._describe_label(originals[row])}"
            yield from self._report_label("duplicate_box", row, predicate)
        rows = np.flatnonzero(originals < 0)
        overlapping_indices = find_earlier_overlaps(corners[rows], images[rows], DUPLICATE_IOU)
        for row, other_row in zip(
            rows[overlapping_indices >= 0],
            rows[overlapping_indices[overlapping_indices >= 0]],
            strict=True,
        ):
            predicate = f"has the same box as {self._describe_label(other_row)}"
            yield from self._report_label("duplicate_box", row, predicate, LIKELY_CERTAINTY)

    def _check_bounds(self, *, is_severe: bool) -> Iterator[Finding]:
        corners, clipped = self._split.corners, self._split.corners.clip(0, 1)
        tolerances = np.fmax(_ROUNDING_PIXELS / self._split.image_sizes, _ROUNDING_FRACTION)
        overhangs = np.abs(corners - clipped) > np.tile(tolerances, 2)[self._truth.image]
        is_outside = overhangs.any(axis=1) | (compute_areas(clipped) == 0)
        rows = np.flatnonzero(is_outside & ~self._is_invalid)
        fractions = 1 - compute_areas(clipped[rows]) / compute_areas(corners[rows])
        for row, fraction in zip(rows.tolist(), fractions.tolist(), strict=True):
            if (fraction > _MAX_OUTSIDE_FRACTION) == is_severe:
                yield from self._report_label(
                    "box_outside_image",
                    row,
                    f"has {fraction:.0%} of its area outside the image",
                    1.0 if is_severe else LOW_CERTAINTY,
                    suggested_box=clip_box(round_box(corners[row])),
                )

    def _check_object_sizes(self, input_sizes: FloatArray) -> Iterator[Finding]:
        corners = self._split.corners
        sizes = (corners[:, 2:] - corners[:, :2]) * input_sizes[self._truth.image]
        for row in np.flatnonzero(sizes.prod(axis=1) < MIN_OBJECT_SIZE**2).tolist():
            predicate = "is {:.1f} x {:.1f} pixels at the network's input".format(*sizes[row])
            yield from self._report_label("small_object", row, predicate, LOW_CERTAINTY)

    def _check_class_counts(self) -> Iterator[Finding]:
        """Report classes with too few objects to evaluate, or none to train on."""
        role, class_names = self._split.role, self._truth.class_names
        if not len(self._truth):
            return
        counts = np.bincount(self._truth.class_id, minlength=len(class_names)).tolist()
        for class_name, count in zip(class_names, counts, strict=False):
            if count < (1 if role == "train" else MIN_OBJECTS):
                objects = format_count(count, "object")
                yield self._create_class_finding(
                    "rare_class" if count else "absent_class",
                    f"{class_name!r} has {objects} in the {SPLIT_TITLES[role]} split",
                    LOW_CERTAINTY if count else LIKELY_CERTAINTY,
                    class_name,
                )

    def _create_class_finding(
        self, kind: str, message: str, certainty: float, class_name: str
    ) -> Finding:
        info = self._split.dataset.info
        file, role = str(info.names_file or info.file), self._split.role
        return Finding(kind, message, file, split=role, certainty=certainty, class_name=class_name)

    def _check_detections(self, scores: Scores) -> Iterator[Finding]:
        split = self._split
        detections, class_names = _convert_detections(scores, split)
        rows = np.flatnonzero(~self._is_invalid)
        truth = _normalize_truth(self._truth, split.image_sizes, class_names)[rows]

        for swap in find_class_swaps(truth, detections):
            name, other_name = class_names[swap.class_id], class_names[swap.other_class_id]
            message = (
                f"{name!r} and {other_name!r} may be swapped: the model detects "
                f"{swap.swapped_count:,} of {swap.detected_count:,} labels as the other class"
            )
            finding = self._create_class_finding(
                "swapped_classes", message, _CLASS_SWAP_CERTAINTY, name
            )
            yield replace(finding, suggested_class=other_name)

        is_normalized = np.isfinite(split.image_sizes[:, 0]) | (self._truth.box_format == "yolo")
        for kind, certainty, index, label in zip(
            *find_label_errors(truth, detections), strict=True
        ):
            image, class_name = detections.image[index], class_names[detections.class_id[index]]
            box = clip_box(round_box(detections.boxes[index])) if is_normalized[image] else None
            certainty, score = round(float(certainty), 6), f"(score {detections.score[index]:.2f})"
            suggestion: dict[str, Any] = {"suggested_class": class_name, "suggested_box": box}
            if label >= 0:
                is_misplaced = ERROR_KINDS[kind] == "poor_box"
                description = (
                    f"may belong at {format_box(box)}" if is_misplaced else f"may be {class_name!r}"
                )
                yield from self._report_label(
                    ERROR_KINDS[kind],
                    rows[label],
                    f"{description} {score}",
                    certainty,
                    **suggestion,
                )
                continue
            message = f"the model detects {class_name!r} at {format_box(box)} {score}"
            path = split.images[image]
            location = split.dataset.get_label_file(image) or path, None, path
            yield Finding("missing_label", message, *location, split.role, certainty, **suggestion)


def _normalize_truth(truth: Truth, image_sizes: FloatArray, class_names: Sequence[str]) -> Truth:
    """Return `truth` as normalized xyxy. Boxes stay in pixels where the image size is unknown."""
    corners = normalize_boxes(truth, np.nan_to_num(image_sizes, nan=1))
    return replace(truth, boxes=corners, box_format="xyxy", class_names=class_names)


def _convert_detections(scores: Scores, split: Split) -> tuple[Detections, list[str]]:
    """Return the detections of `scores` in the indices of `split`, and the names of its classes.

    `scores` may lack some images, and may have further classes that only the model has.
    """
    detections, scored_truth = scores.detections, scores.truth
    scored_images = scored_truth.image_paths or scored_truth.image_names
    image_indices = np.array([split.image_indices[image] for image in scored_images], np.int32)
    sizes = scored_truth.image_sizes
    if sizes is None:
        sizes = np.nan_to_num(split.image_sizes[image_indices], nan=1)

    class_names, scored_names = [*split.truth.class_names], scored_truth.class_names
    class_indices = np.arange(len(scored_names))
    if set(class_names) <= set(scored_names) and class_names != scored_names[: len(class_names)]:
        class_names += [name for name in scored_names if name not in split.truth.class_names]
        index_by_name = {name: index for index, name in enumerate(class_names)}
        class_indices = np.array([index_by_name[name] for name in scored_names])
    elif all(map(str.isdecimal, class_names)) and not split.truth.has_class_list:
        class_names += map(str, range(len(class_names), len(scored_names)))
    else:
        class_names += scored_names[len(class_names) :]

    converted = Detections(
        image_indices[detections.image],
        class_indices[detections.class_id].astype(np.int32),
        normalize_boxes(detections, sizes),
        detections.score,
    )
    # A repeated list entry repeats the detections, and the labels belong to its first entry.
    is_comparable = np.zeros(len(image_indices), bool)
    is_comparable[np.unique(image_indices, return_index=True)[1]] = True
    if split.measured_sizes is not None:
        # Labels that were drawn before the EXIF rotation have other coordinates.
        declared_sizes, measured = (
            split.image_sizes[image_indices],
            split.measured_sizes[image_indices],
        )
        is_comparable &= ~(
            (declared_sizes == measured[:, ::-1]) & (declared_sizes != measured)
        ).all(axis=1)
    return converted[is_comparable[detections.image]], class_names
