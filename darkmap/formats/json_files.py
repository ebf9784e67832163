"""Parse JSON into typed records, and report errors with their file and line."""

import codecs
import re
from typing import Any

import msgspec

from darkmap.errors import DarkmapError, quote_excerpt
from darkmap.files import MEGABYTE, StrPath, read_bytes, transcode_to_utf8

MAX_JSON_BYTES = 4096 * MEGABYTE

_EXCERPT_BYTES = 25
_ESCAPE_HANDLER = "darkmap.json_backslashreplace"


def _escape_bytes(error: UnicodeError) -> tuple[str | bytes, int]:
    """Replace undecodable bytes as "backslashreplace" does, escaped for a JSON string."""
    replacement, end = codecs.backslashreplace_errors(error)
    return str(replacement).replace("\\", "\\\\"), end


codecs.register_error(_ESCAPE_HANDLER, _escape_bytes)


def read_json(path: StrPath) -> bytes:
    """Return the content of the JSON file at `path` as UTF-8."""
    return transcode_json(read_bytes(path, MAX_JSON_BYTES, is_text=True))


def transcode_json(data: bytes) -> bytes:
    """Return the JSON in `data` as UTF-8, with escapes in place of undecodable bytes."""
    return transcode_to_utf8(data, _ESCAPE_HANDLER)


def parse_json[Record](
    content: bytes, schema: type[Record], path: StrPath, expected: str
) -> Record:
    """Parse `content`, the file at `path`, as `schema`. `expected` describes it in errors.

    A number may be quoted, and an integer may have a zero fraction.
    """
    try:
        return msgspec.json.decode(content, type=schema, strict=False)
    except RecursionError as error:
        message = f"the JSON is nested too deeply; expected {expected}"
        raise DarkmapError(message, kind="limit_exceeded", file=path) from error
    except msgspec.ValidationError as error:
        message = f"{error}; expected {expected}"
        raise DarkmapError(message, kind="invalid_file", file=path) from error
    except msgspec.DecodeError as error:
        position = re.search(r" \(byte (\d+)\)", str(error))
        offset = int(position[1]) if position else len(content)
        message = str(error)[: position.start()] if position else str(error)
        raise make_syntax_error(content, offset, path, message) from error


def make_syntax_error(content: bytes, offset: int, path: StrPath, message: str) -> DarkmapError:
    """Create the error for `message` at byte `offset` of `content`, the file at `path`."""
    if offset >= len(content):
        message = "the JSON is truncated; the program that wrote it may not have finished"
        return DarkmapError(message, kind="truncated_file", file=path)
    if content[offset : offset + 4].lstrip(b"-")[:3].lower() in (b"nan", b"inf"):
        message = "a number is NaN or infinite"
    excerpt = content[max(offset - _EXCERPT_BYTES, 0) : offset + _EXCERPT_BYTES]
    return DarkmapError(
        f"{message}, at byte {offset} in {quote_excerpt(excerpt.decode(errors='replace'))}",
        kind="invalid_file",
        file=path,
        line=content.count(b"\n", 0, offset) + 1,
    )


def encode_records(records: Any) -> bytes:
    """Encode `records`, which may contain msgspec structs, as compact JSON."""
    try:
        return msgspec.json.encode(records)
    except UnicodeError as error:
        message = f"cannot encode an image or class name as JSON: {error}"
        raise DarkmapError(message, kind="write_failed") from error
