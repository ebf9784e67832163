"""Point the keys of a .data file or data.yaml at new paths, keeping all other lines."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

import yaml

from darkmap.auditing.fixing.text_files import (
    decode_for_editing,
    detect_newline,
    encode_edited,
    replace_lines,
)
from darkmap.errors import DarkmapError
from darkmap.files import decode_text


def edit_data_file(data: bytes, values: Mapping[str, str]) -> bytes:
    """Set the lowercase keys of `values` in the .data file `data`."""
    replacements: dict[int, str | None] = {}
    for number, line in enumerate(decode_text(data).splitlines(), start=1):
        match = re.match(r"([^=]*)=[ \t]*", line)
        if match and (value := values.get(match[1].strip().lower())):
            replacements[number] = match[0] + value
    return replace_lines(data, replacements)


def read_yaml_scalar(data: bytes, key: str) -> str | None:
    """Return the value of the top-level `key` in the YAML `data`, if it is a scalar."""
    for key_node, node in _compose_yaml(decode_for_editing(data)[0]).value:
        if key_node.value.lower() == key and isinstance(node, yaml.ScalarNode):
            return str(node.value)
    return None


def edit_yaml_file(data: bytes, values: Mapping[str, str | list[str]], file: Path) -> bytes:
    """Set the lowercase top-level keys of `values` in `data`. A missing key is added first."""
    text, encoding = decode_for_editing(data)
    document = _compose_yaml(text)
    missing_keys = dict(values)
    for key_node, node in reversed(document.value):
        if (key := key_node.value.lower()) not in values:
            continue
        if text[node.start_mark.index] == "&" or node.start_mark.index < key_node.end_mark.index:
            message = f"cannot rewrite `{key}`, which uses a YAML anchor; write its path in full"
            raise DarkmapError(message, kind="unsupported_edit", file=file)
        # A block sequence extends to the next key, over any comments.
        is_block_sequence = isinstance(node, yaml.SequenceNode) and not node.flow_style
        end = (node.value[-1] if is_block_sequence else node).end_mark.index
        text = f"{text[: key_node.end_mark.index]}: {_format_yaml(values[key])}{text[end:]}"
        missing_keys.pop(key, None)
    first_key = document.value[0][0].start_mark
    separator = ", " if document.flow_style else detect_newline(text) + " " * first_key.column
    entries = (f"{key}: {_format_yaml(value)}{separator}" for key, value in missing_keys.items())
    return encode_edited(
        "".join((text[: first_key.index], *entries, text[first_key.index :])), encoding
    )


def _compose_yaml(text: str) -> yaml.MappingNode:
    # The reader accepts these characters. Replacing them one for one keeps every offset.
    text = re.sub("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)
    document = yaml.compose(re.sub("[\t\xa0\ufeff]", " ", text), yaml.BaseLoader)
    assert isinstance(document, yaml.MappingNode)  # the reader has validated it
    return document


def _format_yaml(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)  # JSON is valid YAML
