"""Edit a text file without changing its encoding, line endings or other lines."""

import json
from collections.abc import Collection


def decode_for_editing(data: bytes) -> tuple[str, str]:
    """Return the text of `data` and the encoding that `encode_edited` needs to restore it."""
    encoding = json.detect_encoding(data)
    return data.decode(encoding, "surrogateescape"), encoding


def encode_edited(text: str, encoding: str) -> bytes:
    """Encode `text` as the file that it was decoded from."""
    return text.encode(encoding, "surrogateescape")


def detect_newline(text: str) -> str:
    """Return the line ending that `text` uses."""
    return next((newline for newline in ("\r\n", "\r") if newline in text), "\n")


def replace_lines(data: bytes, replacements: dict[int, str | None]) -> bytes:
    """Replace lines of `data` by 1-based number. None deletes the line."""
    text, encoding = decode_for_editing(data)
    lines = text.splitlines(keepends=True)
    for number, replacement in replacements.items():
        line_terminator = lines[number - 1].removeprefix(lines[number - 1].splitlines()[0])
        lines[number - 1] = "" if replacement is None else replacement + line_terminator
    return encode_edited("".join(lines), encoding)


def delete_lines(data: bytes, line_numbers: Collection[int]) -> bytes:
    """Delete the 1-based `line_numbers` from `data`."""
    return replace_lines(data, dict.fromkeys(line_numbers))


def append_lines(data: bytes, new_lines: Collection[str]) -> bytes:
    """Append `new_lines` to `data`, after ending its last line."""
    text, encoding = decode_for_editing(data)
    newline = detect_newline(text)
    if new_lines and text and not text.endswith(("\n", "\r")):
        text += newline
    return encode_edited(text + "".join(line + newline for line in new_lines), encoding)
