"""Identify a file's format from its first bytes, so that a large file is not read to its end."""

import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from darkmap.files import StrPath, decode_text, read_head
from darkmap.filesystem import is_directory, is_file

LABELME_SIGNATURE = re.compile(r'"imagePath"\s*:|"shapes"\s*:\s*\[')

_MAX_SAMPLED_FILES = 10
_XML_ROOT = re.compile(r"(?s)(?:[^<]|<!--.*?-->|<[?!][^>]*+>)*+<([\w.-]+)")


def read_text_head(path: StrPath) -> str:
    """Return the start of the file at `path`, or "" unless it is a regular file."""
    return decode_text(read_head(path), errors="replace")


def has_signature(paths: Iterable[Path], signature: re.Pattern[str]) -> bool:
    """Return whether `signature` occurs at the start of one of the first few `paths`."""
    return any(signature.search(read_text_head(path)) for path in islice(paths, _MAX_SAMPLED_FILES))


def get_xml_root_tag(path: Path) -> str | None:
    """Return the lowercase tag of the first element in the file at `path`, if it has one."""
    match = _XML_ROOT.match(read_text_head(path))
    return match and match[1].lower()


def is_json_file(path: Path) -> bool:
    """Return whether `path` is JSON by its suffix or its start. A pipe is assumed to be JSON."""
    if not is_file(path):
        return not is_directory(path)
    return path.suffix.lower() == ".json" or read_text_head(path).lstrip().startswith(("[", "{"))
