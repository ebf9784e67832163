"""The valid interpretations of an ambiguous input. The `alignment` package selects one."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkmap.boxes import BoolArray, BoxFormat, Detections, FloatArray, Truth
from darkmap.errors import DarkmapError, Problem
from darkmap.formats.dataset_options import BoxLayout

# A box may extend past the image, but a coordinate beyond this is not normalized.
MAX_NORMALIZED_COORDINATE = 2

# The number of objects by which an alternative must lead to displace the default. Four
# coordinates rarely agree by chance, whereas ids that are all valid are strong evidence.
LAYOUT_PRIOR_MARGIN = 0.75
ID_PRIOR_MARGIN = 3.0

_PIXEL_LAYOUTS: dict[BoxLayout, BoxFormat] = {"xyxy": "xyxy", "xywh": "xywh", "cxcywh": "cxcywh"}
_NORMALIZED_LAYOUTS: dict[BoxLayout, BoxFormat] = {
    "xyxyn": "xyxy",
    "ltwhn": "xywh",
    "yolo": "cxcywh",
}
_FORMAT_DESCRIPTIONS = {
    "xyxy": "corners",
    "xywh": "left, top and size",
    "cxcywh": "centre and size",
}
# Clipping inverts a detection that lies entirely outside the image.
_MAX_INVERTED_RATIO = 0.05
_SAMPLE_ROW_COUNT = 1000


class Interpretation[Value](NamedTuple):
    """One meaning of an input. In a list of interpretations, the default comes first."""

    value: Value
    description: str = ""
    option: str = ""  # the command-line option that selects it
    prior_margin: float = 0  # positive only for the default
    requires_evidence: bool = False  # even if it is the only valid interpretation
    is_convention: bool = False  # the format defines it


@dataclass(frozen=True)
class Layout[Boxes: (Truth, Detections)]:
    """Boxes with the coordinates of their source, which are converted only when used."""

    boxes: Boxes
    is_normalized: bool = False  # overrides the units of `boxes.box_format`
    default_problem: Problem | None = None  # why the default layout is invalid
    affected_images: Sequence[int] | None = None  # if the alternatives differ only on these

    def convert_boxes(self, rows: NDArray[Any] | None = None) -> Boxes:
        """Return `rows` (by default all) with a `box_format` that has the true units."""
        boxes = self.boxes if rows is None else self.boxes[rows]
        if not self.is_normalized:
            return boxes
        return replace(boxes.to_format("cxcywh"), box_format="yolo")


def make_explicit_layouts[Boxes: (Truth, Detections)](
    boxes: Boxes,
) -> list[Interpretation[Layout[Boxes]]]:
    """Return the only interpretation of `boxes` whose format is known."""
    return [Interpretation(Layout(boxes))]


def list_coco_layouts(detections: Detections) -> list[Interpretation[Layout[Detections]]]:
    """List the layouts of COCO results: xywh by the format, or corners by a common error."""
    normalized = is_normalized(detections.boxes)
    default = Layout(detections, normalized)
    layouts = [Interpretation(default, "boxes as sizes", "--boxes xywh", ID_PRIOR_MARGIN)]
    if len(detections) and not _find_inverted(_sample_rows(detections.boxes), "xyxy").any():
        corners = Layout(_set_box_format(detections, "xyxy"), normalized)
        layouts.append(Interpretation(corners, "boxes as corners", "--boxes xyxy"))
    return layouts


def list_box_layouts[Boxes: (Truth, Detections)](
    boxes: Boxes,
    explicit_layout: BoxLayout | None,
    make_problem: Callable[[int, str], Problem],
    normalized_default: BoxLayout = "xyxyn",
) -> list[Interpretation[Layout[Boxes]]]:
    """List the valid layouts of `boxes`, whose source does not say what the coordinates are.

    `make_problem(row, message)` adds the location of a row to an error message.
    """
    coordinates, is_truth = boxes.boxes, isinstance(boxes, Truth)
    normalized = is_normalized_layout(explicit_layout) or is_normalized(coordinates)
    if normalized:
        _validate_normalized(coordinates, make_problem)
    formats = _NORMALIZED_LAYOUTS if normalized else _PIXEL_LAYOUTS
    default = normalized_default if normalized else "xyxy"
    if explicit_layout:
        explicit_format = _get_box_format(explicit_layout)
        default = next(name for name in formats if formats[name] == explicit_format)
        formats = {default: explicit_format}

    max_inverted_count = 0 if is_truth else _MAX_INVERTED_RATIO * len(boxes)
    is_inverted = {name: _find_inverted(coordinates, formats[name]) for name in formats}
    valid = [name for name in formats if np.count_nonzero(is_inverted[name]) <= max_inverted_count]
    # If corners are invalid, normalized labels stay YOLO's however far they exceed the image.
    may_exclude_centres = is_truth and len(valid) > 1 and (not normalized or "xyxyn" in valid)
    if may_exclude_centres and exceeds_image_bounds(coordinates, 1 if normalized else np.inf):
        valid = [name for name in valid if formats[name] != "cxcywh"]

    default_problem = None
    if default not in valid and is_inverted[default].any():
        row, message = int(is_inverted[default].argmax()), "width and height cannot be negative"
        if formats[default] == "xyxy":
            message = "these cannot be corners, since x2 < x1 or y2 < y1"
        if not valid:
            hint = "; for left, top, width and height, pass --boxes xywh"
            problem = make_problem(row, message + (hint if explicit_layout == "xyxy" else ""))
            raise DarkmapError.from_problems([problem])
        default_problem = make_problem(row, message)
    input_name, flag = ("ground-truth", "--truth-boxes") if is_truth else ("detection", "--boxes")
    return [
        Interpretation(
            Layout(_set_box_format(boxes, formats[name]), normalized, default_problem),
            f"{input_name} boxes as {_FORMAT_DESCRIPTIONS[formats[name]]}",
            f"{flag} {name}",
            LAYOUT_PRIOR_MARGIN if name == default else 0,
        )
        for name in sorted(valid, key=lambda name: name != default)
    ]


def is_normalized(coordinates: FloatArray) -> bool:
    """Test most rows, since an untrained model's boxes can be many times the image's size."""
    sample = np.abs(_sample_rows(coordinates))
    small_rows = sample[(sample <= MAX_NORMALIZED_COORDINATE).all(axis=1)]
    return 2 * len(small_rows) > len(sample) and bool((small_rows % 1).any())


def is_normalized_layout(layout: BoxLayout | None) -> bool:
    return layout in _NORMALIZED_LAYOUTS


def deduplicate[Item](items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[Item]:
    """Return the first of `items` for each value of `key`."""
    first_items: dict[Hashable, Item] = {}
    for item in items:
        first_items.setdefault(key(item), item)
    return list(first_items.values())


def exceeds_image_bounds(coordinates: FloatArray, image_dimension: float) -> bool:
    """Return whether many of `coordinates`, read as cxcywh, would exceed `image_dimension`."""
    edge_distance = np.minimum(coordinates[:, :2], image_dimension - coordinates[:, :2])
    is_outside = (edge_distance < 0.4 * coordinates[:, 2:]).any(axis=1)
    return bool(4 * is_outside.sum() > len(coordinates))


def _validate_normalized(
    coordinates: FloatArray, make_problem: Callable[[int, str], Problem]
) -> None:
    is_in_pixels = (np.abs(coordinates[:, :2]) > MAX_NORMALIZED_COORDINATE).any(axis=1)
    if is_in_pixels.any():
        message = "expected normalized coordinates, but these are pixels"
        raise DarkmapError.from_problems([make_problem(int(is_in_pixels.argmax()), message)])


def _get_box_format(layout: BoxLayout) -> BoxFormat:
    formats = _PIXEL_LAYOUTS | _NORMALIZED_LAYOUTS
    if layout not in formats:
        raise DarkmapError(
            f"boxes must be one of {', '.join(formats)}; found {layout!r}", kind="invalid_option"
        )
    return formats[layout]


def _sample_rows(coordinates: FloatArray) -> FloatArray:
    return coordinates[:: len(coordinates) // _SAMPLE_ROW_COUNT + 1]


def _set_box_format[Boxes: (Truth, Detections)](boxes: Boxes, box_format: BoxFormat) -> Boxes:
    return boxes if boxes.box_format == box_format else replace(boxes, box_format=box_format)


def _find_inverted(coordinates: FloatArray, box_format: BoxFormat) -> BoolArray:
    """Mark the rows that have a negative width or height in `box_format`."""
    left, top = (coordinates[:, 0], coordinates[:, 1]) if box_format == "xyxy" else (0, 0)
    return np.asarray((coordinates[:, 2] < left) | (coordinates[:, 3] < top))
