"""Number, renumber and group the ids of images and classes."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from darkmap.boxes import Detections, IndexArray, Truth

ONLY_CLASS = "object"  # the class name for files that have no class column


class Numbering[Value: Hashable]:
    """Assigns each distinct value an index, in order of first appearance."""

    def __init__(self) -> None:
        self._indices: defaultdict[Value, int] = defaultdict(count().__next__)

    def __call__(self, values: Iterable[Value], length: int = -1) -> IndexArray:
        return np.fromiter(map(self._indices.__getitem__, values), np.int32, length)

    @property
    def values(self) -> list[Value]:
        return list(self._indices)


def normalize_id(id_: int | float | str) -> int | str:
    """Convert a float `id_` such as 42.0, which NumPy users often save, to an integer."""
    if isinstance(id_, float):
        return int(id_) if id_.is_integer() else str(id_)
    return id_


def renumber(indices: IndexArray, index_map: Sequence[int]) -> IndexArray:
    """Replace each of `indices` with its entry in `index_map`."""
    table = np.array(index_map, np.int32)
    return indices if np.array_equal(table, np.arange(len(table))) else table[indices]


def sort_classes(class_id: IndexArray, names: Sequence[str]) -> tuple[IndexArray, list[str]]:
    """Sort `names` alphabetically, with 2 before 10, and renumber `class_id` to match."""
    sorted_names = sorted(names, key=lambda name: name.zfill(20) if name.isdecimal() else name)
    index_by_name = {name: index for index, name in enumerate(sorted_names)}
    return renumber(class_id, [index_by_name[name] for name in names]), sorted_names


def shift_boxes[Boxes: (Truth, Detections)](boxes: Boxes, pixels: int) -> Boxes:
    """Move `boxes` right and down by `pixels`."""
    corner_offset = pixels if boxes.box_format == "xyxy" else 0
    offsets = np.array([pixels, pixels, corner_offset, corner_offset])
    return replace(boxes, boxes=boxes.boxes + offsets)


def group_rows(group_ids: IndexArray, group_count: int) -> list[IndexArray]:
    """Return the row indices of each of `group_count` images or classes."""
    order = np.argsort(group_ids, kind="stable").astype(np.int32)
    return np.split(order, np.searchsorted(group_ids[order], np.arange(1, group_count)))
