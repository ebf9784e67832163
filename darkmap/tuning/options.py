"""The options of `tune`, and their parsers."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Annotated, TypedDict

from darkmap.datasets.groups import GroupSpec
from darkmap.errors import DarkmapError
from darkmap.evaluation import ScoreOptions
from darkmap.inference.options import (
    HardwareOptions,
    ImageOptions,
    SizeLike,
    parse_size,
    validate_fraction,
    validate_nms_threshold,
)
from darkmap.models.shapes import Size
from darkmap.options import Flag
from darkmap.sources.base import Options
from darkmap.tuning.thresholds import Objective

MAX_LIST_LENGTH = 16


class SearchOptions(TypedDict, total=False):
    """The options that only `tune` has, or that take lists there."""

    size: Annotated[
        SizeLike | Sequence[SizeLike] | None,
        Flag("the input sizes to try (the model's, and a quarter less and more)", "WxH,..."),
    ]
    nms: Annotated[
        str | float | Sequence[float] | None,
        Flag("the NMS thresholds to try (0.3,0.45,0.6 and the model's)", "IOU,..."),
    ]
    min_precision: Annotated[float | None, Flag("maximize recall at this precision or more", "P")]
    min_recall: Annotated[float | None, Flag("maximize precision at this recall or more", "R")]
    by: Annotated[
        GroupSpec | None,
        Flag("the groups for --resample-groups: directories, or a CSV file", "folder|FILE.csv"),
    ]
    resample_groups: Annotated[
        bool, Flag("treat each group of --by, such as a video, as one independent unit")
    ]


class TuningOptions(SearchOptions, ScoreOptions, ImageOptions, HardwareOptions, total=False):
    """All options of `tune`."""


def parse_objective(options: Options) -> Objective:
    """Return the objective that `min_precision` or `min_recall` in `options` states."""
    precision, recall = options.get("min_precision"), options.get("min_recall")
    if precision is not None and recall is not None:
        raise DarkmapError(
            "--min-precision and --min-recall are different objectives; pass only one",
            kind="conflicting_options",
        )
    if precision is not None:
        return Objective("precision", validate_fraction("--min-precision", precision, 0, 1))
    if recall is not None:
        return Objective("recall", validate_fraction("--min-recall", recall, 0, 1))
    return Objective()


def parse_sizes(value: object) -> list[Size]:
    """Return the distinct sizes in `value`, smallest first; an empty list for None."""
    if isinstance(value, tuple) and [isinstance(item, Integral) for item in value] == [True] * 2:
        raise DarkmapError(
            f"size={value} is ambiguous; pass {list(value)} for two sizes, "
            f"or '{Size(*value)}' for one",
            kind="invalid_option",
        )
    return sort_sizes(parse_size("size", item) for item in _split_list("size", value))


def sort_sizes(sizes: Iterable[Size]) -> list[Size]:
    return sorted(set(sizes), key=lambda size: (size.width * size.height, size))


def parse_nms_thresholds(value: object) -> list[float]:
    """Return the distinct NMS thresholds in `value`, in ascending order; an empty list for None."""

    def parse_number(item: object) -> object:
        with suppress(ValueError):
            return float(item) if isinstance(item, str) else item
        return item

    return sorted(
        {validate_nms_threshold(parse_number(item)) for item in _split_list("nms", value)}
    )


def _split_list(name: str, value: object) -> list[object]:
    if value is None:
        return []
    if isinstance(value, str):
        value = filter(str.strip, value.split(","))
    items = list(value) if isinstance(value, Iterable) else [value]
    if not 1 <= len(items) <= MAX_LIST_LENGTH:
        raise DarkmapError(
            f"{name} takes from 1 to {MAX_LIST_LENGTH} values; found {len(items):,}",
            kind="limit_exceeded" if items else "invalid_option",
        )
    return items
