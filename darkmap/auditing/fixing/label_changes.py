"""Turn accepted findings about labels into edits, after checking them against the dataset."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from darkmap.auditing.findings import Finding, clip_box, format_box
from darkmap.auditing.fixing.edits import ChangeSet, Label, LabelEdit
from darkmap.auditing.fixing.lookup import PathMatcher, create_conflict_error, create_stale_error
from darkmap.auditing.geometry import DUPLICATE_IOU, Box, compute_ious, round_box
from darkmap.auditing.splits import Split
from darkmap.errors import DarkmapError, ProblemList, format_suggestion
from darkmap.formats.indexing import normalize_id

_BOX_TOLERANCE = 2e-6  # findings round their boxes to six decimals
_SAME_LABEL_IOU = 0.8


class ImageLabelPlanner:
    """Adds the accepted findings about the labels of one `image` of `split` to `changes`."""

    def __init__(self, split: Split, image: int, matcher: PathMatcher, changes: ChangeSet) -> None:
        self._split, self._image, self._matcher, self._changes = split, image, matcher, changes
        self._rows = split.rows_by_image[image]
        self._deleted_rows: set[int] = set()
        self._duplicate_rows: set[int] = set()  # those that are deleted as duplicates

    def plan_changes(self, findings: Sequence[Finding], problems: ProblemList) -> Iterator[Finding]:
        """Yield each of `findings` with its current location, or add its error to `problems`."""
        edits = [finding for finding in findings if finding.action != "add_box"]
        candidates = [find_equal_rows(self._split, self._image, finding) for finding in edits]
        unmoved = [
            [row for row in rows if self._has_location(row, finding)]
            for finding, rows in zip(edits, candidates, strict=True)
        ]
        # Line numbers distinguish equal labels, unless other edits have shifted them.
        planned = []
        for finding, rows in zip(edits, unmoved if all(unmoved) else candidates, strict=True):
            with problems.collect():
                planned.append(self._plan_edit(finding, rows))
        for finding in findings:
            if finding.action == "add_box":
                with problems.collect():
                    planned.append(self._plan_addition(finding))
        for finding in planned:
            with problems.collect():
                if finding.kind == "duplicate_box" and finding.action == "delete_box":
                    self._require_remaining_copy(finding)
                yield finding

    def _has_location(self, row: int, finding: Finding) -> bool:
        location = self._split.dataset.get_location(row)
        if finding.annotation_id is not None and location.annotation_id is not None:
            return normalize_id(location.annotation_id) == finding.annotation_id
        return finding.line in (None, location.line)

    def _plan_edit(self, finding: Finding, rows: list[int]) -> Finding:
        if not rows:
            label = f"{finding.class_name!r} at {format_box(finding.box)}"
            raise create_stale_error(finding, f"the label {label} has changed since the audit")
        row = rows[0]
        if finding.action == "delete_box":  # the audit reports all but the first of equal labels
            row = next((row for row in rows[::-1] if row not in self._deleted_rows), rows[0])
            self._deleted_rows.add(row)
            if finding.kind == "duplicate_box":
                self._duplicate_rows.add(row)
        location, origins = self._split.dataset.get_location(row), self._split.dataset.origins
        self._require_file(finding, location.file)
        old_box = round_box(self._split.corners[row])
        assert old_box is not None and origins is not None and location.file is not None
        old_label = self._create_label(finding, self._split.get_class_name(row), old_box)
        old_label = replace(old_label, class_index=int(self._split.truth.class_id[row]))
        new = (
            None if finding.action == "delete_box" else self._create_replacement(finding, old_label)
        )
        is_polygon = origins.is_polygon is not None and bool(origins.is_polygon[row])
        edit = LabelEdit(location.line, location.index, is_polygon, old_label, new)

        # A label file that is listed twice has the same ordinals each time.
        key = location.line, int(np.searchsorted(self._rows, row)), location.index
        finding = replace(finding, file=location.file, line=location.line)
        if self._changes.get_edits(location.file).edits.setdefault(key, edit) != edit:
            reason = f"two findings change the {finding.class_name!r} label in different ways"
            raise create_conflict_error(finding, reason)
        if new is None:
            return finding
        return replace(finding, suggested_class=new.class_name, suggested_box=new.box)

    def _create_replacement(self, finding: Finding, old_label: Label) -> Label:
        box = old_label.box
        if finding.action == "move_box":
            box = _validate_box(finding, finding.suggested_box or old_label.box)
        if finding.suggested_class in (None, old_label.class_name):
            return replace(old_label, box=box)
        return self._create_label(finding, finding.suggested_class, box)

    def _plan_addition(self, finding: Finding) -> Finding:
        split, dataset = self._split, self._split.dataset
        file = split.locate_label_file(self._image)
        self._require_file(finding, file, split.images[self._image])
        label = self._create_label(
            finding, finding.suggested_class, _validate_box(finding, finding.suggested_box)
        )
        finding = replace(finding, file=file, suggested_box=label.box)
        description = f"{label.class_name!r} at {format_box(label.box)}"
        rows = self._rows[split.truth.class_id[self._rows] == label.class_index]
        if (compute_ious(split.corners[rows], label.box) >= _SAME_LABEL_IOU).any():
            raise create_stale_error(finding, f"the image already has the label {description}")
        edits = self._changes.get_edits(file)
        added = self._changes.added_boxes[file, label.image_id]
        if (compute_ious(np.reshape(added, (-1, 4)), label.box) >= DUPLICATE_IOU).any():
            raise create_conflict_error(finding, f"two findings add the box of {description}")
        added.append(label.box)
        edits.additions.append(label)
        if dataset.origins and (is_polygon := dataset.origins.is_polygon) is not None:
            # Ultralytics reads every row of a file as a polygon if one row is.
            edits.adds_polygons = bool(
                is_polygon[self._rows if len(self._rows) else np.s_[:]].any()
            )
        return finding

    def _create_label(self, finding: Finding, class_name: str | None, box: Box) -> Label:
        dataset, class_names = self._split.dataset, self._split.truth.class_names
        class_index = self._split.class_indices.get(class_name or "", -1)
        if class_index < 0 and not self._split.truth.has_class_list and class_name:
            # YOLO labels without names take any number, and VOC takes any name.
            is_yolo = self._split.truth.box_format == "yolo"
            is_number = class_name.isdecimal() and len(class_name) < 6
            class_index = (int(class_name) if is_number else -1) if is_yolo else len(class_names)
        if class_index < 0 or class_name is None:
            suggestion = format_suggestion(class_name or "", class_names)
            message = f"the dataset has no class {class_name!r}{suggestion}"
            raise DarkmapError(message, kind="unknown_class", file=finding.file, line=finding.line)
        width, height = self._split.image_sizes[self._image].tolist()
        if np.isnan(width) and self._split.truth.box_format != "yolo":
            raise create_stale_error(finding, "the size of its image is unknown")
        return Label(
            class_index,
            class_name,
            dataset.category_ids[class_index] if dataset.category_ids else None,
            box,
            dataset.image_ids[self._image] if dataset.image_ids else None,
            None if self._split.truth.box_format == "yolo" else (width, height),
        )

    def _require_file(self, finding: Finding, *files: str | None) -> None:
        if not self._matcher.matches_any(finding.file, files):
            raise create_stale_error(finding, f"the labels of its image are in {files[0]}")

    def _require_remaining_copy(self, finding: Finding) -> None:
        """Reject the deletion of a duplicate if no other copy of the box would remain."""
        assert finding.box is not None
        # The tolerance allows for the rounding of small boxes.
        ious = compute_ious(self._split.corners[self._rows], finding.box)
        duplicate_rows = set(self._rows[ious >= DUPLICATE_IOU - 0.01].tolist())
        if len(duplicate_rows) < 2:
            raise create_stale_error(finding, "the label is no longer a duplicate")
        if duplicate_rows <= self._duplicate_rows:
            raise create_conflict_error(finding, "they delete every copy of a duplicated label")


def find_equal_rows(split: Split, image: int, finding: Finding) -> list[int]:
    """Return the rows of `image` that still have the class and box of `finding`."""
    if finding.box is None:
        return []
    rows = split.rows_by_image[image]
    rows = rows[(np.abs(split.corners[rows] - finding.box) <= _BOX_TOLERANCE).all(axis=1)]
    return [row for row in rows.tolist() if split.get_class_name(row) == finding.class_name]


def _validate_box(finding: Finding, box: Box | None) -> Box:
    """Return the part of `box` inside the image, or raise an error if it is not a valid box."""
    clipped = clip_box(box)
    if box is None or clipped is None or (box != finding.box and max(map(abs, box)) > 2):
        message = (
            f"`suggested_box` is {box and list(box)}; expected left, top, right and bottom, "
            "normalized to the image"
        )
        raise DarkmapError(message, kind="invalid_file", file=finding.file, line=finding.line)
    return clipped
