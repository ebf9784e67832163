"""Parse XML annotation files, and find the line numbers of their elements."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from darkmap.errors import DarkmapError
from darkmap.files import decode_text, read_bytes

# Expat does not implement the multi-byte encodings that XML files may declare, such as GB18030.
_DECLARED_ENCODING = re.compile(rb"""(?i)\s*<\?xml[^>]*encoding\s*=\s*["'](?!utf)([\w.-]+)""")


class XmlDocument(NamedTuple):
    root: Element  # with all tags in lower case
    lines: dict[Element, int]


def read_xml(path: Path, max_bytes: int, located_tags: Collection[str]) -> XmlDocument:
    """Parse the file at `path`, and record the line of each element in `located_tags`."""
    data = read_bytes(path, max_bytes)
    declaration = _DECLARED_ENCODING.match(data)
    try:
        if declaration:
            text = data.decode(declaration[1].decode(), "backslashreplace")
        else:
            text = decode_text(data, "backslashreplace")
        root = ElementTree.fromstring(text.lstrip())
    except (ElementTree.ParseError, LookupError, UnicodeError) as error:
        line = error.position[0] if isinstance(error, ElementTree.ParseError) else None
        message = f"cannot parse the XML: {error}"
        raise DarkmapError(message, kind="unreadable_file", file=path, line=line) from error
    for element in root.iter():
        element.tag = element.tag.lower()
    elements = [element for element in root.iter() if element.tag in located_tags]
    lines = _find_start_tag_lines(text, located_tags)
    # The counts differ if an entity expands to elements.
    has_all_lines = len(lines) == len(elements)
    return XmlDocument(root, dict(zip(elements, lines, strict=True)) if has_all_lines else {})


def _find_start_tag_lines(text: str, tags: Collection[str]) -> list[int]:
    """Return the line of each start tag in `tags`, outside comments and CDATA sections."""
    pattern = rf"(?is)<(?:!--.*?-->|!\[CDATA\[.*?\]\]>|({'|'.join(tags)})[\s/>])"
    lines, line, offset = [], 1, 0
    for match in re.finditer(pattern, text):
        if match[1]:
            line += text.count("\n", offset, match.start())
            offset = match.start()
            lines.append(line)
    return lines
