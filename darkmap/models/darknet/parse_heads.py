"""Parsers of the detection heads: [yolo], [Gaussian_yolo] and [region]."""

import re
from pathlib import Path
from typing import Any

from darkmap.boxes import MAX_CLASSES
from darkmap.errors import DarkmapError, format_count, quote_excerpt
from darkmap.files import read_lines
from darkmap.models.darknet.layers import Convolution, Head, Layer, LayerContext
from darkmap.models.darknet.parse_layers import get_common_fields
from darkmap.models.darknet.sections import Section
from darkmap.models.postprocessing import GREEDY_NMS_POWER
from darkmap.paths import PathResolver

MAX_ANCHORS = 1000

_POINT_SHIFTS = {"center": 0.0, "left_top": 0.5, "right_bottom": -0.5}
_NMS_KINDS = {"default": "iou", "greedynms": "greedynms", "diounms": "diounms", "cornersnms": "iou"}
_MISSING_COMMA = re.compile(r"(?<!\d)\d+\s+\d+")


def parse_yolo(context: LayerContext) -> Layer:
    section = context.section
    return Head(
        **_parse_head_fields(context, section.get_integers("mask"), box_entry_count=5),
        scale_x_y=section.get_number("scale_x_y", 1),
        new_coords=section.get_flag("new_coords"),
        **_parse_nms_fields(section),
    )


def parse_gaussian_yolo(context: LayerContext) -> Layer:
    section = context.section
    return Head(
        **_parse_head_fields(context, section.get_integers("mask"), box_entry_count=9),
        scale_x_y=section.get_number("scale_x_y", 1),
        point_shift=_POINT_SHIFTS[section.get_choice("yolo_point", "center", _POINT_SHIFTS)],
        **_parse_nms_fields(section),
    )


def parse_region(context: LayerContext) -> Layer:
    section = context.section
    section.get_integer("coords", 4, minimum=4, maximum=4)
    fields = _parse_head_fields(context, [], box_entry_count=5)
    return Head(
        **fields,
        softmax=section.get_flag("softmax"),
        min_objectness=0.5 if section.get_integer("classfix", 0, minimum=-1) == -1 else 0.0,
        parents=_read_tree(section, fields["class_count"]),
    )


def _parse_head_fields(
    context: LayerContext, mask: list[int], box_entry_count: int
) -> dict[str, Any]:
    """Parse the fields that all heads have, including the anchors that `mask` selects."""
    section = context.section
    class_count = section.get_integer("classes", 20, maximum=MAX_CLASSES)
    anchor_count = section.get_integer("num", 1, maximum=MAX_ANCHORS)
    mask = mask or list(range(anchor_count))
    expected_channels = len(mask) * (box_entry_count + class_count)
    if context.input_shape.channels != expected_channels:
        message = (
            f"with {format_count(len(mask), 'anchor')} and "
            f"{format_count(class_count, 'class')} needs {expected_channels} input channels, "
            f"found {context.input_shape.channels}"
        )
        previous_layer = context.previous_layers[-1] if context.previous_layers else None
        if isinstance(previous_layer, Convolution):
            line = previous_layer.section.get_line("filters")
            message += f"; set filters={expected_channels} on line {line}"
        raise section.create_error(message)
    anchors = _parse_anchors(section, mask, anchor_count)
    return {
        **get_common_fields(context, context.input_shape),
        "class_count": class_count,
        "anchors": anchors,
    }


def _parse_anchors(
    section: Section, mask: list[int], anchor_count: int
) -> tuple[tuple[float, float], ...]:
    """Parse the anchors. Published .cfg files have the errors that only give a warning here."""
    if min(mask) < 0:
        raise section.create_error(f"mask counts anchors from 0; found {min(mask)}", "mask")
    anchor_values = _parse_anchor_values(section)
    if len(anchor_values) < 2 * min(max(mask) + 1, anchor_count):
        section.add_warning(
            f"num={anchor_count} needs {2 * anchor_count} numbers in anchors, "
            f"found {len(anchor_values)}; as in Darknet, the rest are 0.5",
            "anchors",
        )
        anchor_values += [0.5] * 2 * anchor_count
    if max(mask) >= anchor_count:
        section.add_warning(
            f"mask selects anchor {max(mask)}, but num={anchor_count}; as in Darknet, "
            "that anchor has a size of 0",
            "mask",
        )
    return tuple(
        (anchor_values[2 * i], anchor_values[2 * i + 1]) if i < anchor_count else (0.0, 0.0)
        for i in mask
    )


def _parse_anchor_values(section: Section) -> list[float]:
    if match := _MISSING_COMMA.search((section.get_text("anchors") or "").partition("//")[0]):
        section.add_warning(
            f"anchors has no comma in {quote_excerpt(match[0])}; "
            "as in Darknet, the digits are read as one number",
            "anchors",
        )
    return section.get_numbers("anchors", ignore_spaces=True)


def _parse_nms_fields(section: Section) -> dict[str, Any]:
    return {
        "beta_nms": section.get_number("beta_nms", GREEDY_NMS_POWER),
        "nms_kind": _NMS_KINDS[section.get_choice("nms_kind", "default", _NMS_KINDS)],
    }


def _read_tree(section: Section, class_count: int) -> tuple[int, ...]:
    if (name := section.get_text("tree")) is None:
        return ()
    path = PathResolver([Path(section.path)]).resolve(name, section.path, section.get_line("tree"))
    parents: list[int] = []
    for line_number, line in read_lines(path):
        parent = line.split()[-1]
        is_integer = parent.removeprefix("-").isdecimal() and len(parent) < 10
        if not is_integer or not -1 <= int(parent) < len(parents):
            raise DarkmapError(
                "expected a name and its parent, which is -1 or the id of an earlier class; "
                f"found {quote_excerpt(line)}",
                kind="invalid_file",
                file=path,
                line=line_number,
            )
        parents.append(int(parent))
    if len(parents) != class_count:
        raise section.create_error(
            f"has classes={class_count}, but {path} lists {len(parents)}", "tree"
        )
    return tuple(parents)
