"""Rules that decide whether an existing file may be replaced by an output."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from darkmap.files import MAX_TEXT_BYTES, decode_text, is_binary, read_bytes, read_head

_RESULT_HEADER_PATTERN = re.compile(r'\s*\{\s*"format":\s*\d+,\s*"darkmap":')
_REVIEW_DECISION_PATTERN = re.compile(r'"decision"\s*:\s*"')
# The keys under which annotation tools and detectors store boxes, and rows of plain numbers.
_BOX_DATA_PATTERN = re.compile(
    r'"(annotations|categories|file_name|image_id|frame_id|shapes|regions|objects|labels'
    r"|predictions|detections|bbox|bboxes|box|boxes|box2d|bounding_box|rect|points|coordinates"
    r'|xmin|x_min|x1)"\s*:|\[\s*(-?[\d.]+\s*,\s*){3}-?\d',
    re.IGNORECASE,
)


class FileKind(NamedTuple):
    """A kind of output file.

    Attributes
    ----------
    description
        The name of the kind in error messages.
    can_replace
        Returns whether an existing file, which is not empty, may be replaced by this kind.
    """

    description: str
    can_replace: Callable[[Path], bool]


def is_replaceable_json(path: Path) -> bool:
    """Return whether `path` is a JSON result, or a .json file without labels or detections.

    An audit that records the decisions of a review is the user's work, and is not replaceable.
    """
    head = read_head(path)
    is_result = bool(_RESULT_HEADER_PATTERN.match(decode_text(head, errors="ignore")))
    if is_binary(head) or not (is_result or path.suffix.lower() == ".json"):
        return False
    if path.stat().st_size > MAX_TEXT_BYTES:
        return False
    text = decode_text(read_bytes(path, MAX_TEXT_BYTES), errors="ignore")
    return not (_REVIEW_DECISION_PATTERN if is_result else _BOX_DATA_PATTERN).search(text)


RESULT_FILE = FileKind("darkmap's JSON", is_replaceable_json)
