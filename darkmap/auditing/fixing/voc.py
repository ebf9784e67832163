"""Edit a VOC annotation file. Only the bytes of the edited elements change."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat
from xml.sax.saxutils import escape

import numpy as np

from darkmap.auditing.fixing.edits import FileEdits, Label
from darkmap.auditing.fixing.text_files import decode_for_editing, detect_newline, encode_edited
from darkmap.errors import DarkmapError
from darkmap.formats.annotations import parse_number
from darkmap.formats.voc import MAX_XML_BYTES, get_first_pixel
from darkmap.formats.xml_files import read_xml

_CORNER_TAGS = ("xmin", "ymin", "xmax", "ymax")
_START_TAG = re.compile(rb"""<(?:[^>"']|"[^"]*"|'[^']*')*>""")
_DECLARED_ENCODING = re.compile(r"""\s*<\?xml[^>]*encoding\s*=\s*["'](?!utf)""", re.IGNORECASE)

type Splice = tuple[int, int, bytes]  # start, end and replacement


@dataclass
class _Element:
    """An XML element and its byte offsets."""

    tag: str
    start: int
    content_start: int
    content_end: int = 0
    end: int = 0
    children: list[_Element] = field(default_factory=list)

    def find_child(self, tag: str) -> _Element:
        return next(child for child in self.children if child.tag == tag)


def edit_voc_file(data: bytes, changes: FileEdits, file: str) -> bytes:
    """Apply `changes` to `data`, the contents of `file`."""
    text, encoding = decode_for_editing(data)
    source = encode_edited(text, "utf-8")
    root = _parse_offsets(source, file)
    objects = [child for child in root.children if child.tag == "object"]
    name_encoding = "ascii" if _DECLARED_ENCODING.match(text) else "utf-8"
    # Many training scripts parse the corners with int().
    has_decimals = re.search(rb"<[xy]m(?:in|ax)>\s*-?\d*\.", source) is not None

    root_element = read_xml(Path(file), MAX_XML_BYTES, ["object"]).root
    first_pixel = get_first_pixel(root_element)

    def format_name(label: Label) -> bytes:
        return escape(label.class_name).encode(name_encoding, "xmlcharrefreplace")

    def format_corners(label: Label) -> list[bytes]:
        decimals = 2 if has_decimals else 0
        assert label.image_size is not None
        # Trainers reject a corner that exceeds the image's width or height.
        edges = np.minimum(np.add(label.pixel_box, first_pixel), label.image_size * 2)
        return [f"{edge:z.{decimals}f}".encode() for edge in edges]

    splices: list[Splice] = []
    for edit in changes.edits.values():
        element = objects[edit.index or 0]
        if edit.new is None:
            splices.append((_skip_space_before(source, element.start), element.end, b""))
            continue
        if edit.changes_class:
            name = element.find_child("name")
            splices.append((name.content_start, name.content_end, format_name(edit.new)))
        if edit.changes_box:
            stored_box = root_element.findall("object")[edit.index or 0].find("bndbox")
            texts = [] if stored_box is None else map(stored_box.findtext, _CORNER_TAGS)
            edit.validate_stored_box([parse_number(text, "") - first_pixel for text in texts], file)
            corners = [element.find_child("bndbox").find_child(tag) for tag in _CORNER_TAGS]
            spans = [(corner.content_start, corner.content_end) for corner in corners]
            for span, value in zip(spans, format_corners(edit.new), strict=True):
                splices.append((*span, value))

    position = _skip_space_before(source, root.content_end)
    indentation = re.match(rb"[ \t]*(?:[\r\n]+([ \t]*))?", source[root.content_start :])
    unit = indentation[1] if indentation else None
    for label in changes.additions:
        rows = _format_object(format_name(label), format_corners(label))
        newline = b"" if unit is None else detect_newline(text).encode()
        markup = b"".join(newline + (unit or b"") * depth + row for depth, row in rows)
        splices.append((position, position, markup))

    splices.sort(key=lambda splice: splice[:2])
    for start, end, replacement in reversed(splices):
        source = source[:start] + replacement + source[end:]
    return encode_edited(source.decode("utf-8", "surrogateescape"), encoding)


def _format_object(name: bytes, corners: list[bytes]) -> list[tuple[int, bytes]]:
    """Return the rows of a new <object>, each with its indentation depth."""
    tags = map(str.encode, _CORNER_TAGS)
    return [
        (1, b"<object>"),
        (2, b"<name>%b</name>" % name),
        (2, b"<pose>Unspecified</pose>"),
        (2, b"<truncated>0</truncated>"),
        (2, b"<difficult>0</difficult>"),
        (2, b"<bndbox>"),
        *((3, b"<%b>%b</%b>" % (tag, edge, tag)) for tag, edge in zip(tags, corners, strict=True)),
        (2, b"</bndbox>"),
        (1, b"</object>"),
    ]


def _skip_space_before(source: bytes, offset: int) -> int:
    return len(source[:offset].rstrip())


def _parse_offsets(source: bytes, file: str) -> _Element:
    """Return the root element of `source`."""
    # Only offsets are needed, and Latin-1 accepts any bytes in the text.
    parser = expat.ParserCreate("iso-8859-1")
    leading_size = len(source) - len(source.lstrip())
    stack = [_Element("", 0, 0)]

    def find_tag_end(start: int) -> int:
        match = _START_TAG.match(source, start)
        return match.end() if match else start

    def open_element(tag: str, _attributes: object) -> None:
        start = leading_size + parser.CurrentByteIndex
        stack[-1].children.append(element := _Element(tag.lower(), start, find_tag_end(start)))
        stack.append(element)

    def close_element(_tag: str) -> None:
        element = stack.pop()
        element.content_end = leading_size + parser.CurrentByteIndex
        is_empty_tag = source.endswith(b"/>", element.start, element.content_start)
        element.end = element.content_start if is_empty_tag else find_tag_end(element.content_end)

    parser.StartElementHandler, parser.EndElementHandler = open_element, close_element
    try:
        parser.Parse(source[leading_size:], True)
    except expat.ExpatError as error:
        message = f"cannot edit the XML: {error}"
        raise DarkmapError(message, kind="invalid_file", file=file) from error
    return stack[0].children[0]
