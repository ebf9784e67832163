"""The `Finding` record, and the advice and default fix for each kind."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, Literal, NamedTuple

from darkmap.auditing.geometry import Box
from darkmap.errors import Problem

type Action = Literal[
    "add_box", "relabel_box", "move_box", "delete_box", "delete_row", "remove_image"
]
type Decision = Literal["accept", "reject"]

SPLIT_TITLES = {"valid": "validation", "train": "training"}
LOW_CERTAINTY = 0.01  # of a condition that is true but rarely a mistake
LIKELY_CERTAINTY = 0.5  # of one that is a mistake about as often as not


class Kind(NamedTuple):
    """What to do about one kind of finding."""

    advice: str
    action: Action | None = None  # what `fix` does if the finding is accepted


# Findings of equal certainty are listed in this order.
KINDS = {
    "skipped_check": Kind("Correct the path, then run the audit again."),
    "leak": Kind(
        "Remove it from one split. If that is the training split, retrain.", "remove_image"
    ),
    "duplicate_image": Kind("Keep one copy.", "remove_image"),
    "similar_image": Kind("Keep all frames of a video in one split.", "remove_image"),
    "missing_image": Kind("Restore the image, or remove its entry.", "remove_image"),
    "unreadable_image": Kind("Replace the image, or remove its entry.", "remove_image"),
    "wrong_size": Kind("Check that the boxes fit the image, then correct the stated size."),
    "label_without_image": Kind("Restore the image, or delete the label file.", "remove_image"),
    "image_without_label": Kind("Label it, or add an empty label file if it has no objects."),
    "bad_row": Kind("Correct the row or delete it.", "delete_row"),
    "duplicate_box": Kind("Delete one of the two boxes.", "delete_box"),
    "empty_box": Kind("Redraw the box or delete it.", "delete_box"),
    "box_outside_image": Kind("Clip the box to the image, or delete it.", "move_box"),
    "swapped_classes": Kind("Check the order of the class names, for the labels and the model."),
    "missing_label": Kind("If the object is there, add the label.", "add_box"),
    "wrong_class": Kind("If the model is right, change the class.", "relabel_box"),
    "poor_box": Kind("If the model is right, move the box.", "move_box"),
    "absent_class": Kind("Add images of the class, or exclude it from the mAP with --classes."),
    "rare_class": Kind("Add images of the class before relying on its AP."),
    "small_object": Kind("Increase the network's input size, or use --tile."),
}
_OTHER_KIND = Kind("Correct the file, then run the audit again.")


@dataclass(frozen=True)
class Finding(Problem):
    """An error or a warning about a dataset.

    Attributes
    ----------
    id
        Identifies the finding across audits. Edits to other labels do not change it.
    kind, message, advice
        The check that reported it, its description, and what to do.
    file, line, annotation_id, image, split
        Its location, where known. `split` is "valid" or "train".
    certainty
        1 for an error (`is_fault`). Lower values rank the warnings.
    other_image, other_split
        The image that this one repeats, and its split.
    image_digest, other_image_digest
        The first digits of each image file's SHA-256, by which `fix` detects a replaced image.
    class_name, box, suggested_class, suggested_box
        The existing label and the proposed one. A box is left, top, right and bottom, normalized
        to the image's width and height.
    action
        The change that `fix` makes if the finding is accepted, or None if it needs a manual fix.
    decision
        "accept" or "reject" in a review, otherwise None.

    Examples
    --------
    >>> audit = darkmap.audit("cfg/shapes.data", "cfg/shapes.cfg", "cfg/shapes.weights")
    >>> audit.findings[0].kind, audit.findings[0].action, audit.findings[0].is_fault
    ('wrong_class', 'relabel_box', False)
    """

    split: str = "valid"
    certainty: float = 1.0
    other_image: str | None = None
    class_name: str | None = None
    box: Box | None = None
    suggested_class: str | None = None
    suggested_box: Box | None = None
    other_split: str | None = None
    annotation_id: int | str | None = None
    id: str = ""
    action: Action | None = None
    decision: Decision | None = None
    image_digest: str | None = None
    other_image_digest: str | None = None

    @property
    def is_fault(self) -> bool:
        """Whether this is an error rather than a warning."""
        return self.certainty == 1

    @property
    def advice(self) -> str:
        return get_advice(self.kind)

    @property
    def location(self) -> str:
        """The file with its line or annotation id."""
        if self.annotation_id is not None:
            return f"{self.file}: annotation {self.annotation_id}"
        return ":".join(
            str(component) for component in (self.file, self.line) if component is not None
        )

    @property
    def description(self) -> str:
        """The message, followed by the image unless the message or the file name shows it."""
        image = self.image or ""
        is_named = image in self.message or PurePath(self.file or "").stem == PurePath(image).stem
        return self.message if is_named else f"{self.message}, in {image}"

    def __str__(self) -> str:
        return f"{self.location}: {self.description}" if self.location else self.description

    def to_dict(self) -> dict[str, Any]:
        """Return the finding's entry in the audit's JSON."""
        return {"id": self.id, **vars(self), "is_fault": self.is_fault, "advice": self.advice}


def get_advice(kind: str) -> str:
    """Return what to do about a finding of `kind`."""
    return KINDS.get(kind, _OTHER_KIND).advice


def get_default_action(finding: Finding) -> Action | None:
    """Return the change that accepting `finding` makes, unless the reviewer selects another."""
    action = KINDS.get(finding.kind, _OTHER_KIND).action
    if action == "delete_row":
        is_yolo_row = finding.line and (finding.file or "").lower().endswith(".txt")
        return action if is_yolo_row else None
    if action == "remove_image":
        return action
    if not (finding.suggested_box if action == "add_box" else finding.box):
        return None  # the image's size is unknown
    if finding.kind == "box_outside_image" and clip_box(finding.box) is None:
        return "delete_box"
    return action


def clip_box(box: Box | None) -> Box | None:
    """Return the part of the normalized `box` inside the image, or None if it has no area."""
    left, top, right, bottom = (min(max(edge, 0.0), 1.0) for edge in box or (0, 0, 0, 0))
    return (left, top, right, bottom) if left < right and top < bottom else None


def format_box(box: Box | None) -> str:
    """Format the normalized `box` for a message."""
    return "[{:.3f}, {:.3f}, {:.3f}, {:.3f}]".format(*box) if box else "an unknown position"


def sort_findings(findings: Iterable[Finding]) -> list[Finding]:
    """Sort `findings` by descending certainty, then by kind."""
    ranks = {kind: rank for rank, kind in enumerate(KINDS)}
    return sorted(findings, key=lambda finding: (-finding.certainty, ranks.get(finding.kind, -1)))


def group_by_kind(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    """Group `findings` by kind, keeping their order."""
    groups = defaultdict(list)
    for finding in findings:
        groups[finding.kind].append(finding)
    return dict(groups)
