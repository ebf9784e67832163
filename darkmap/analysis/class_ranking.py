"""Rank classes by AP, with the classes that have few objects in a separate list."""

from collections.abc import Sequence
from typing import NamedTuple

from darkmap.scoring import ClassResult

MIN_OBJECTS = 10  # below this count, one object changes a class's recall by more than 10 points


class ClassRanking(NamedTuple):
    """Indices into `Result.classes`, in descending order of AP. Empty classes are omitted."""

    common_indices: list[int]  # classes with at least MIN_OBJECTS objects
    rare_indices: list[int]

    def select_extremes(self, max_count: int) -> list[int]:
        """Return the best and worst common classes, then rare classes, up to `max_count`."""
        indices = _select_head_and_tail(self.common_indices, max_count)
        return indices + _select_head_and_tail(self.rare_indices, max_count - len(indices))


def rank_classes(classes: Sequence[ClassResult], ap: Sequence[float] | None = None) -> ClassRanking:
    """Rank `classes` by `ap`, which defaults to their own AP, and then by object count."""
    values = [row.ap or 0.0 for row in classes] if ap is None else ap
    order = sorted(range(len(classes)), key=lambda index: (-values[index], -classes[index].truths))
    return ClassRanking(
        [index for index in order if classes[index].truths >= MIN_OBJECTS],
        [index for index in order if 0 < classes[index].truths < MIN_OBJECTS],
    )


def _select_head_and_tail(indices: list[int], max_count: int) -> list[int]:
    if len(indices) <= max_count:
        return indices
    return indices[: (max_count + 1) // 2] + indices[len(indices) - max_count // 2 :]
