"""Locate and replace values in a JSON text, so that the rest of the text stays as it is."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

_DECODER = json.JSONDecoder()
_SEPARATOR = re.compile(r"[\s,:]*")


class Span(NamedTuple):
    """A JSON value and its offsets. `key` is None for an element of an array."""

    key: str | None
    value: Any
    start: int
    end: int


def parse_children(text: str) -> list[Span]:
    """Return the members or elements of `text`, a valid JSON object or array."""

    def skip_separator(offset: int) -> int:
        match = _SEPARATOR.match(text, offset)
        return match.end() if match else offset

    opening_offset = skip_separator(0)
    children, start = [], skip_separator(opening_offset + 1)
    while text[start] not in "]}":
        key = None
        if text[opening_offset] == "{":
            key, key_end = _DECODER.raw_decode(text, start)
            start = skip_separator(key_end)
        value, end = _DECODER.raw_decode(text, start)
        children.append(Span(key, value, start, end))
        start = skip_separator(end)
    return children


def replace_spans(text: str, replacements: Iterable[tuple[Span, str]]) -> str:
    """Return `text` with the new text of each span in `replacements`."""
    segments, offset = list[str](), 0
    for span, replacement in sorted(replacements, key=lambda pair: pair[0].start):
        segments += text[offset : span.start], replacement
        offset = span.end
    return "".join([*segments, text[offset:]])


def replace_elements(
    text: str, elements: Sequence[Span], new_texts: Sequence[str | None], additions: Sequence[Any]
) -> str:
    """Give the `elements` of the array `text` their `new_texts`, and append `additions`.

    A new text of None deletes the element. Additions are formatted like the last element.
    """
    if not elements:
        return json.dumps(additions) if additions else text
    starts = [0, *(element.end for element in elements[:-1])]
    prefixes = [text[start : span.start] for start, span in zip(starts, elements, strict=True)]
    first_prefix, last_element = prefixes[0], elements[-1]
    separator = prefixes[-1] if len(elements) > 1 else f",{first_prefix[1:]}"
    pairs = [(prefix, new) for prefix, new in zip(prefixes, new_texts, strict=True) if new]
    template = text[last_element.start : last_element.end]
    pairs += [(separator, _serialize_like(value, template)) for value in additions]
    if not pairs:
        return "[]"
    pairs[0] = first_prefix, pairs[0][1]
    return "".join([*(prefix + new for prefix, new in pairs), text[last_element.end :]])


def _serialize_like(value: object, template: str) -> str:
    """Serialize `value` with the indentation and separators of the JSON object `template`."""
    key_separator = ": " if re.match(r'\{\s*"[^"]*":\s', template) else ":"
    first_line = re.match(r"\{[ \t]*([\r\n]+[ \t]*)", template)
    if not first_line:
        return json.dumps(value, separators=(key_separator.replace(":", ","), key_separator))
    last_line = template[len(template[:-1].rstrip()) : -1]
    indentation = first_line[1].removeprefix(last_line).lstrip("\r\n")
    serialized = json.dumps(value, indent=indentation, separators=(",", key_separator))
    return serialized.replace("\n", last_line)
