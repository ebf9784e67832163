"""Decode images, and read their size and EXIF orientation. OpenCV and Pillow load on first use."""

import io
import posixpath
import struct
import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from darkmap import filesystem, jpeg
from darkmap.errors import ImageError, ProblemList, get_logger
from darkmap.files import MEGABYTE, read_bytes

if TYPE_CHECKING:
    from PIL.Image import Image

log = get_logger(__name__)

type Pixels = NDArray[np.uint8]

MAX_IMAGE_BYTES = 1024 * MEGABYTE

# OpenCV has no decoder for these. They count as images, so that none is skipped silently.
UNSUPPORTED_IMAGE_SUFFIXES = (".heic", ".heif", ".dng", ".jxl")
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".dib", ".tif", ".tiff", ".webp"),
    *(".avif", ".gif", ".jp2", ".pbm", ".pgm", ".ppm", ".pnm", ".pam", ".pfm", ".sr", ".ras"),
    *(".hdr", *UNSUPPORTED_IMAGE_SUFFIXES),
)

# For each EXIF orientation, the steps from stored to displayed pixels, in this order: whether to
# swap x and y, whether to mirror x, and whether to mirror y.
_ORIENTATION_STEPS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
_EXIF_ORIENTATION_TAG, _TIFF_BITS_PER_SAMPLE_TAG = 0x0112, 0x0102
_MAX_METADATA_BYTES = 1 << 16
_SIGNATURE_BYTES = 32
_HEADER_BUFFER_BYTES = 4096  # the default of 128 kB would read most of a typical JPEG
_PNG_FIRST_CHUNK_OFFSET, _PNG_BIT_DEPTH_OFFSET = 8, 24
_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000", "SUN")
_PILLOW_ERRORS = (OSError, ValueError, SyntaxError, IndexError, TypeError, EOFError, struct.error)
_WARNINGS_LOCK = threading.Lock()  # catch_warnings changes the state of the whole process


class ImageHeader(NamedTuple):
    """An image's properties. `width` and `height` are those after `orientation` is applied."""

    width: int
    height: int
    orientation: int = 1
    format: str = ""
    bit_depth: int = 8
    has_alpha: bool = False

    @property
    def is_transposed(self) -> bool:
        """Whether the stored width and height are swapped."""
        return _ORIENTATION_STEPS[self.orientation][0]


class ImageWarningLog:
    """Logs each kind of warning about images once. Threads may share it."""

    def __init__(self) -> None:
        self._first_calls: dict[str, object] = {}

    def warn_once(self, path: str, message: str) -> None:
        call = object()
        # setdefault is atomic, so only one thread gets its own object back.
        if self._first_calls.setdefault(message, call) is call:
            log.warning(f"images such as {path} {message}")


def read_image(
    path: str,
    *,
    grayscale: bool = False,
    reduction: int = 1,
    warning_log: ImageWarningLog | None = None,
) -> Pixels:
    """Read the file `path` and decode it with `decode_image`."""
    data = read_bytes(path, MAX_IMAGE_BYTES)
    return decode_image(
        data, path, grayscale=grayscale, reduction=reduction, warning_log=warning_log
    )


def decode_image(
    data: bytes,
    path: str,
    *,
    grayscale: bool = False,
    reduction: int = 1,
    warning_log: ImageWarningLog | None = None,
) -> Pixels:
    """Decode `data` to 8-bit BGR or grayscale pixels, with its orientation applied.

    `reduction` (1, 2, 4 or 8) divides each side, which makes a JPEG decode faster. `path` names
    the file in errors, and in the warnings that go to `warning_log`.
    """
    header = None
    # OpenCV orients a JPEG itself, so only a warning can need the header of one.
    if not data.startswith(jpeg.SIGNATURE) or (
        warning_log and data.find(b"Exif\0\0", 0, _MAX_METADATA_BYTES) >= 0
    ):
        header = _parse_header(io.BytesIO(data))
    if header and header.format == "TIFF" and header.has_alpha and header.bit_depth == 8:
        data = _remove_tiff_alpha(data, path)
    if header and header.format == "AVIF":  # OpenCV ignores AVIF's rotation and mirror properties
        pixels = _decode_with_opencv(data, path, grayscale, reduction, applies_orientation=False)
        pixels = _orient_pixels(pixels, header.orientation)
    else:
        pixels = _decode_with_opencv(data, path, grayscale, reduction)
    if warning_log:
        _log_warnings(path, header, warning_log)
    return pixels


def open_oriented_image(path: str, max_dimension: float | None = None) -> Image:
    """Return `path` as an RGB image whose longer side may shrink to `max_dimension`."""
    from PIL import Image

    data, reduction = read_bytes(path, MAX_IMAGE_BYTES), 1
    if max_dimension and data.startswith(jpeg.SIGNATURE):
        longer_dimension = max(parse_image_header(data, path)[:2])
        reduction = next((n for n in (8, 4, 2) if longer_dimension >= n * max_dimension), 1)
    pixels = decode_image(data, path, reduction=reduction)
    return Image.frombytes("RGB", (pixels.shape[1], pixels.shape[0]), pixels.data, "raw", "BGR")


def read_image_header(path: str) -> ImageHeader:
    """Read the header of the file `path`. Its size is that of `read_image(path)`."""
    with suppress(OSError, ValueError):
        if path.lower().endswith((".jpg", ".jpeg")) and (header := _read_jpeg_header(path)):
            return header
        with filesystem.open_binary(path) as file:
            if header := _parse_header(file):
                return header
    return parse_image_header(read_bytes(path, MAX_IMAGE_BYTES), path)


def parse_image_header(data: bytes, path: str) -> ImageHeader:
    """Parse the header of `data`, or decode it if only OpenCV knows its format."""
    if header := _parse_header(io.BytesIO(data)):
        return header
    height, width = decode_image(data, path).shape[:2]
    return ImageHeader(width, height)


def read_image_sizes(paths: Sequence[str]) -> NDArray[np.float64]:
    """Return the width and height of each of `paths`, and report all failures in one error."""
    problems, sizes = ProblemList(), []
    for path in paths:
        with problems.collect():
            sizes.append(read_image_header(path)[:2])
    problems.raise_if_any()
    return np.array(sizes, float).reshape(-1, 2)


def orient_corners(corners: NDArray[np.float64], header: ImageHeader) -> NDArray[np.float64]:
    """Convert xyxy `corners` from the stored pixels of an image to its displayed pixels."""
    swaps_axes, *mirrors_axis = _ORIENTATION_STEPS[header.orientation]
    corners = corners[:, [1, 0, 3, 2]] if swaps_axes else corners.copy()
    for axis, dimension in enumerate(header[:2]):
        if mirrors_axis[axis]:
            corners[:, [axis, axis + 2]] = dimension - corners[:, [axis + 2, axis]]
    return corners


def _orient_pixels(pixels: Pixels, orientation: int) -> Pixels:
    swaps_axes, mirrors_x, mirrors_y = _ORIENTATION_STEPS[orientation]
    pixels = pixels.swapaxes(0, 1) if swaps_axes else pixels
    return np.ascontiguousarray(pixels[:: -1 if mirrors_y else 1, :: -1 if mirrors_x else 1])


def _decode_with_opencv(
    data: bytes, path: str, grayscale: bool, reduction: int, *, applies_orientation: bool = True
) -> Pixels:
    from darkmap.opencv import MAX_PIXELS, cv2

    flags = cv2.IMREAD_GRAYSCALE if grayscale else cv2.IMREAD_COLOR
    if reduction > 1:
        flags |= getattr(cv2, f"IMREAD_REDUCED_GRAYSCALE_{reduction}")
    if not applies_orientation:
        flags |= cv2.IMREAD_IGNORE_ORIENTATION
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags) if data else None
        if pixels is None and jpeg.lacks_only_end_marker(data):
            pixels = cv2.imdecode(np.frombuffer(data + jpeg.END_MARKER, np.uint8), flags)
    except cv2.error as error:
        if "MAX_IMAGE" in str(error):
            message = f"cannot decode the image: over the limit of {MAX_PIXELS:,} pixels"
            raise ImageError(message, kind="limit_exceeded", file=path, image=path) from error
        raise _make_decode_error(path) from error
    if pixels is None:
        raise _make_decode_error(path)
    return cast("Pixels", pixels)


def _make_decode_error(path: str) -> ImageError:
    reason = "it is corrupt, truncated or in an unknown format"
    if path.lower().endswith(UNSUPPORTED_IMAGE_SUFFIXES):
        suffix = posixpath.splitext(path)[1]
        reason = f"OpenCV has no decoder for {suffix} files; convert it to JPEG or PNG"
    message = f"cannot decode the image: {reason}"
    return ImageError(message, kind="unreadable_image", file=path, image=path)


def _remove_tiff_alpha(data: bytes, path: str) -> bytes:
    """Encode a TIFF again without its alpha channel, by which OpenCV would multiply the colors."""
    from PIL import Image

    output = io.BytesIO()
    try:
        with _WARNINGS_LOCK, warnings.catch_warnings(action="ignore"):
            Image.open(io.BytesIO(data), formats=["TIFF"]).convert("RGB").save(output, "BMP")
    except (*_PILLOW_ERRORS, Image.DecompressionBombError) as error:
        raise _make_decode_error(path) from error
    return output.getvalue()


def _log_warnings(path: str, header: ImageHeader | None, warning_log: ImageWarningLog) -> None:
    if header and header.orientation != 1:
        message = "are rotated or mirrored by their EXIF orientation, as in Darknet's OpenCV build"
        warning_log.warn_once(path, f"{message}; YOLO labels must describe the displayed image")
    if header and header.bit_depth == 16:
        message = "have 16 bits per channel; as in Darknet, only the top 8 are used"
        warning_log.warn_once(path, message)
    if path.lower().endswith(UNSUPPORTED_IMAGE_SUFFIXES):
        message = "have the extension of an unsupported format, and were decoded as JPEG or TIFF"
        warning_log.warn_once(path, f"{message} data; from a raw file, that is only its preview")


def _read_jpeg_header(path: str) -> ImageHeader | None:
    with filesystem.open_binary(path, _HEADER_BUFFER_BYTES) as file:
        if (frame_header := jpeg.read_frame_header(file)) is None:
            return None
    width, height, exif = frame_header
    if not exif:
        return ImageHeader(width, height, 1, "JPEG")
    with _WARNINGS_LOCK, warnings.catch_warnings(action="ignore"):
        orientation = _parse_exif_orientation(exif)
    if _ORIENTATION_STEPS[orientation][0]:
        width, height = height, width
    return ImageHeader(width, height, orientation, "JPEG")


def _parse_header(file: BinaryIO) -> ImageHeader | None:
    """Parse the header of `file`, or return None if Pillow cannot."""
    from PIL import Image

    signature = file.read(_SIGNATURE_BYTES)
    # Image.open rejects large images, and Pillow warns of odd metadata. Neither affects a header.
    with _WARNINGS_LOCK, warnings.catch_warnings(action="ignore"):
        Image.preinit()
        for format_name in _PILLOW_FORMATS:
            if format_name not in Image.OPEN:
                Image.init()
            open_image, accepts_signature = Image.OPEN[format_name]
            with suppress(*_PILLOW_ERRORS, RuntimeError, Image.DecompressionBombError):
                if accepts_signature and accepts_signature(signature) is True:
                    file.seek(0)
                    image = open_image(file, "")
                    if format_name == "PNG" and "exif" not in image.info:
                        image.info["exif"] = _read_png_exif(file)
                    return _get_header(image, signature)
    return None


def _read_png_exif(file: BinaryIO) -> bytes:
    """Read the eXIf chunk of `file`. After the pixels, Pillow finds it only by decoding them."""
    file.seek(_PNG_FIRST_CHUNK_OFFSET)
    while len(chunk_header := file.read(8)) == 8:
        length, chunk_type = struct.unpack(">I4s", chunk_header)
        if chunk_type in (b"eXIf", b"IEND"):
            return file.read(min(length, _MAX_METADATA_BYTES))
        file.seek(length + 4, io.SEEK_CUR)  # the data and its checksum
    return b""


def _get_header(image: Image, signature: bytes) -> ImageHeader:
    width, height = image.size
    bit_depth = 16 if image.mode.startswith("I") else 8
    if image.format == "TIFF":  # Pillow reports its size after orientation
        tags = image.tag_v2  # type: ignore[attr-defined]
        orientation = tags.get(_EXIF_ORIENTATION_TAG, 1)
        bit_depth = max(tags.get(_TIFF_BITS_PER_SAMPLE_TAG, (8,)))
    else:
        orientation = _parse_exif_orientation(image.info.get("exif"))
        if _ORIENTATION_STEPS[orientation][0]:
            width, height = height, width
    if image.format == "PNG":
        bit_depth = signature[_PNG_BIT_DEPTH_OFFSET]
    elif image.format == "PPM" and b"65535" in signature.split():  # the maximum sample value
        bit_depth = 16
    orientation = orientation if orientation in _ORIENTATION_STEPS else 1
    has_alpha = image.mode in ("RGBA", "LA", "PA")
    return ImageHeader(width, height, orientation, image.format or "", bit_depth, has_alpha)


def _parse_exif_orientation(data: bytes | None) -> int:
    """Return the orientation in the EXIF `data`, or 1 if that is absent or corrupt, as OpenCV does.

    Pillow's `getexif` would also obey XMP.
    """
    from PIL.Image import Exif

    if not data:
        return 1
    exif = Exif()
    with suppress(*_PILLOW_ERRORS):
        exif.load(data)
        if (orientation := int(exif.get(_EXIF_ORIENTATION_TAG, 1))) in _ORIENTATION_STEPS:
            return orientation
    return 1
