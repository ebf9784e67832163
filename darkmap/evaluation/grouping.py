"""Reads the groups of `--by` before a run, and applies them to its results."""

from collections.abc import Callable

from darkmap.boxes import Truth
from darkmap.datasets.groups import GroupSpec, read_groups
from darkmap.result import Result


def create_grouper(by: GroupSpec | None, truth: Truth) -> Callable[[Result], Result]:
    """Validate `by` against `truth`, and return a function that adds its groups to a result.

    The result may cover only some of the images of `truth`.
    """
    if by is None:
        return lambda result: result
    if not truth.image_names:
        return lambda result: result.by(by)
    group_by_image = dict(zip(truth.image_names, read_groups(by, truth), strict=True))
    return lambda result: result.by([group_by_image[name] for name in result.truth.image_names])
