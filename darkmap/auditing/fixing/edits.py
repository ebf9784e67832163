"""The changes that the format editors apply."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from darkmap.auditing.geometry import Box
from darkmap.auditing.transaction import resolve_parent
from darkmap.errors import DarkmapError

_MAX_PIXEL_ERROR = 0.05


@dataclass(frozen=True)
class Label:
    """A class and a normalized box, with what the formats need to write them."""

    class_index: int
    class_name: str
    category_id: int | str | None  # COCO only
    box: Box
    image_id: int | str | None  # COCO only
    image_size: tuple[float, float] | None  # None for YOLO

    @property
    def pixel_box(self) -> list[float]:
        """Left, top, right and bottom in pixels from 0."""
        assert self.image_size is not None
        corners: list[float] = (np.tile(self.image_size, 2) * self.box).tolist()
        return corners


@dataclass(frozen=True)
class LabelEdit:
    """The replacement of an existing label. `new` is None for a deletion."""

    line: int | None
    index: int | None  # among the file's annotations or objects
    is_polygon: bool
    old: Label
    new: Label | None

    @property
    def changes_class(self) -> bool:
        return self.new is not None and self.new.class_name != self.old.class_name

    @property
    def changes_box(self) -> bool:
        return self.new is not None and self.new.box != self.old.box

    def validate_stored_box(self, corners: list[float], file: str) -> None:
        """Reject a move if the label's box is not the stored `corners`, as when it is rotated."""
        if not (corners and np.allclose(corners, self.old.pixel_box, 1e-5, _MAX_PIXEL_ERROR)):
            raise DarkmapError(
                f"cannot move the {self.old.class_name!r} box, because other fields such as a "
                "rotation determine it; edit it in the labeling tool",
                kind="unsupported_edit",
                file=file,
                line=self.line,
            )


@dataclass
class FileEdits:
    """All changes to one label file."""

    edits: dict[Hashable, LabelEdit] = field(default_factory=dict)  # by the label's position
    additions: list[Label] = field(default_factory=list)
    deleted_lines: set[int] = field(default_factory=set)  # YOLO only
    adds_polygons: bool = False  # YOLO only
    removed_image_ids: set[int | str] = field(default_factory=set)  # COCO only


class ChangeSet:
    """All changes to a dataset, by the paths that its readers use."""

    def __init__(self) -> None:
        self.label_files: dict[str, FileEdits] = {}
        self.list_lines: defaultdict[str, set[int]] = defaultdict(set)  # lines to delete
        self.deleted_files: set[str] = set()
        self.removed_images: defaultdict[str, set[int]] = defaultdict(set)  # by split
        self.added_boxes: defaultdict[Hashable, list[Box]] = defaultdict(list)  # by image
        self._files_by_entry: dict[Path, str] = {}

    def get_edits(self, file: str) -> FileEdits:
        """Return the edits of the label `file`, which two splits may reach by different paths."""
        file = self._files_by_entry.setdefault(resolve_parent(file), file)
        return self.label_files.setdefault(file, FileEdits())
