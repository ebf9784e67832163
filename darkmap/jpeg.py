"""Read a JPEG's frame header, and distinguish a missing end marker from truncation."""

import io
import re
import struct
from typing import BinaryIO

SIGNATURE, END_MARKER = b"\xff\xd8\xff", b"\xff\xd9"

_START_OF_SCAN, _APP1 = b"\xff\xda", b"\xff\xe1"
_FRAME_MARKERS = (b"\xff\xc0", b"\xff\xc1", b"\xff\xc2")  # baseline, extended and progressive
_MAX_SEGMENT_COUNT = 256
_SCAN_HEADER = re.compile(
    _START_OF_SCAN + rb"\0.(\x01..|\x02.{4}|\x03.{6}|\x04.{8})(...)", re.DOTALL
)
# Arbitrary data, repeated after each restart marker that a decoder could expect next.
_PADDING = b"".join(bytes([*range(170, 0, -1), 0xFF, marker]) for marker in range(0xD0, 0xD9))[:-2]


def read_frame_header(file: BinaryIO) -> tuple[int, int, bytes] | None:
    """Return the stored width and height of the JPEG in `file`, and its EXIF segment.

    This costs a fraction of opening the file with Pillow. Return None unless it is a well-formed
    8-bit JPEG.
    """
    if file.read(2) != SIGNATURE[:2]:
        return None
    precision = width = height = 0
    exif = b""
    for _ in range(_MAX_SEGMENT_COUNT):
        header = file.read(4)
        marker, length = header[:2], int.from_bytes(header[2:]) - 2
        if not b"\xff\xc0" <= marker < b"\xff\xff" or length < 0:
            break
        if marker == _START_OF_SCAN:
            return (width, height, exif) if precision == 8 and width and height else None
        if marker in _FRAME_MARKERS:
            precision, height, width = struct.unpack(">BHH", file.read(length)[:5].ljust(5, b"\0"))
        elif marker == _APP1 and not exif:
            content = file.read(length)
            exif = content if content.startswith(b"Exif\0\0") else b""
        else:
            file.seek(length, io.SEEK_CUR)
    return None


def lacks_only_end_marker(data: bytes) -> bool:
    """Return whether `data` has all its scans, and bytes appended to it change no pixel.

    Some cameras write such files.
    """
    if not data.startswith(SIGNATURE):
        return False
    from PIL import Image  # unlike OpenCV, it prints no warning about the padding

    data = data.rstrip(b"\xff")
    terminated, padded = io.BytesIO(data + END_MARKER), io.BytesIO(data + _PADDING + END_MARKER)
    try:
        image = Image.open(terminated, formats=["JPEG"])
        first_scan_offset = data.rfind(_START_OF_SCAN, 0, terminated.tell())  # after any thumbnail
        return (
            _count_complete_coefficients(data, first_scan_offset) == 64 * len(image.getbands())
            and image.tobytes() == Image.open(padded, formats=["JPEG"]).tobytes()
        )
    except OSError, Image.DecompressionBombError:
        return False


def _count_complete_coefficients(data: bytes, start_offset: int) -> int:
    """Count the coefficients whose lowest bit is in a scan after `start_offset`.

    A progressive scan holds a band of the coefficients of some channels, down to a stated bit.
    """
    return sum(
        channels[0] * (last_coefficient - first + 1)
        for channels, (first, last_coefficient, bits) in _SCAN_HEADER.findall(data, start_offset)
        if bits & 0xF == 0
    )
