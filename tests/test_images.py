import io
import struct
import subprocess
import sys
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from darkmap.errors import DarkmapError, ImageError
from darkmap.images import (
    MAX_IMAGE_BYTES,
    ImageWarningLog,
    decode_image,
    open_oriented_image,
    orient_corners,
    parse_image_header,
    read_image,
    read_image_header,
    read_image_sizes,
)
from darkmap.jpeg import read_frame_header
from darkmap.opencv import cv2

RGB = np.random.default_rng(0).integers(0, 256, (32, 48, 3), np.uint8)
BGR, GRAY = RGB[..., ::-1], RGB[..., 0]
JPEG_PARAMETERS = {
    "baseline": [],
    "progressive": [cv2.IMWRITE_JPEG_PROGRESSIVE, 1],
    "restarts": [cv2.IMWRITE_JPEG_RST_INTERVAL, 1],
}


def encode_with_opencv(suffix, pixels, parameters=()):
    return cv2.imencode(suffix, pixels, parameters)[1].tobytes()


def encode_with_pillow(pixels, image_format, orientation=1):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x112] = orientation
    Image.fromarray(pixels).save(file, image_format, exif=exif)
    return file.getvalue()


def encode_png_chunk(name, content):
    checksum = struct.pack(">I", zlib.crc32(name + content))
    return struct.pack(">I", len(content)) + name + content + checksum


def make_png_of_declared_size(width, height):
    data = encode_with_opencv(".png", BGR)
    header = encode_png_chunk(b"IHDR", struct.pack(">II", width, height) + data[24:29])
    return data[:8] + header + data[33:]


@pytest.mark.parametrize("suffix", [".png", ".bmp", ".ppm", ".pam", ".tiff", ".webp", ".ras"])
def test_format_is_identified_by_content(suffix, tmp_path, caplog):
    path = str(tmp_path / "фото 1.jpg")
    Path(path).write_bytes(encode_with_opencv(suffix, BGR))
    assert np.array_equal(read_image(path, warning_log=ImageWarningLog()), BGR)
    assert read_image_sizes([path]).tolist() == [[48, 32]]
    assert not caplog.messages


def test_grayscale_is_repeated_in_three_channels():
    pixels = decode_image(encode_with_opencv(".png", GRAY), "a.png")
    assert np.array_equal(pixels, np.dstack([GRAY] * 3))


@pytest.mark.parametrize(("image_format", "orientation"), [("PNG", 1), ("TIFF", 1), ("TIFF", 3)])
def test_alpha_is_dropped_without_blending(image_format, orientation):
    data = encode_with_pillow(np.dstack([RGB, GRAY]), image_format, orientation)
    assert np.array_equal(decode_image(data, "a"), np.rot90(BGR, orientation - 1))


@pytest.mark.parametrize("suffix", [".png", ".tiff", ".ppm"])
def test_16_bit_images_are_reduced_with_one_warning(suffix, caplog):
    warning_log = ImageWarningLog()
    for _ in range(2):
        data = encode_with_opencv(suffix, BGR.astype(np.uint16) * 257)
        assert np.array_equal(decode_image(data, "a", warning_log=warning_log), BGR)
    assert caplog.text.count("16 bits") == 1


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_header_pixels_and_boxes_agree_on_the_orientation(image_format, orientation, caplog):
    stored = np.zeros((32, 48, 3), np.uint8)
    stored[8:16, 8:32] = 255
    data = encode_with_pillow(stored, image_format, orientation)
    pixels = decode_image(data, "a", warning_log=ImageWarningLog())
    header = parse_image_header(data, "a")
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert np.array_equal(pixels > 128, expected > 128)
    assert (header.height, header.width, header.orientation) == (*pixels.shape[:2], orientation)
    rows, columns = np.nonzero(pixels[..., 0] > 128)
    expected_corners = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert orient_corners(np.array([[8.0, 8, 32, 16]]), header).tolist() == [expected_corners]
    assert ("EXIF" in caplog.text) == (orientation != 1)


def make_images_with_unusual_metadata():
    exif = Image.Exif()
    exif[0x112] = 6
    png, jpeg = encode_with_opencv(".png", BGR), encode_with_opencv(".jpg", BGR)
    exif_chunk = encode_png_chunk(b"eXIf", exif.tobytes()[6:])
    xmp = b'http://ns.adobe.com/xap/1.0/\0<x tiff:Orientation="6"/>'

    def insert_segments(*contents):
        segments = (b"\xff\xe1" + struct.pack(">H", len(c) + 2) + c for c in contents)
        return jpeg[:2] + b"".join(segments) + jpeg[2:]

    return {
        "png-exif-after-pixels": png[:-12] + exif_chunk + png[-12:],
        "jpeg-fill-bytes": jpeg[:2] + b"\xff\xff" + jpeg[2:],
        "jpeg-xmp-only": insert_segments(xmp),
        "jpeg-xmp-before-exif": insert_segments(xmp, exif.tobytes()),
        "jpeg-truncated-exif": insert_segments(exif.tobytes()[:18]),
        "jpeg-orientation-out-of-range": encode_with_pillow(RGB, "JPEG", 9),
    }


@pytest.mark.parametrize("name", make_images_with_unusual_metadata())
def test_header_size_equals_decoded_size_for_unusual_metadata(name, tmp_path):
    data = make_images_with_unusual_metadata()[name]
    (tmp_path / "a.jpg").write_bytes(data)
    assert parse_image_header(data, name)[1::-1] == decode_image(data, name).shape[:2]
    assert read_image_header(str(tmp_path / "a.jpg")) == parse_image_header(data, name)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_jpeg_frame_header_agrees_with_pillow_and_is_rejected_if_truncated(orientation, tmp_path):
    data = encode_with_pillow(RGB, "JPEG", orientation)
    (tmp_path / "a.jpg").write_bytes(data)
    assert read_image_header(str(tmp_path / "a.jpg")) == parse_image_header(data, "a.jpg")
    assert read_frame_header(io.BytesIO(data))[1::-1] == RGB.shape[:2]
    for length in range(data.index(b"\xff\xda")):
        assert read_frame_header(io.BytesIO(data[:length])) is None


def test_oriented_image_is_reduced_no_further_than_max_side(tmp_path):
    (tmp_path / "a.jpg").write_bytes(encode_with_pillow(np.full_like(RGB, (200, 0, 0)), "JPEG", 6))
    image = open_oriented_image(str(tmp_path / "a.jpg"), max_dimension=20)
    assert image.size == (16, 24)
    assert image.getpixel((5, 5)) == pytest.approx((200, 0, 0), abs=5)


@pytest.mark.parametrize(
    "data",
    [b"", b"<html>404</html>", b"\xff\xd8\xff", encode_with_pillow(RGB, "PNG")[:3000]],
    ids=len,
)
def test_undecodable_data_is_an_error(data):
    with pytest.raises(ImageError) as exc_info:
        decode_image(data, "a.jpg")
    assert (exc_info.value.kind, exc_info.value.file) == ("unreadable_image", "a.jpg")


def test_unsupported_format_is_named(caplog):
    with pytest.raises(ImageError, match=r"\.heic files"):
        decode_image(b"\0\0\0\x18ftypheic" + bytes(40), "a.heic")
    decode_image(encode_with_opencv(".tiff", BGR), "a.dng", warning_log=ImageWarningLog())
    assert "a.dng" in caplog.text


@pytest.mark.parametrize("missing_byte_count", [1, 2])
@pytest.mark.parametrize("kind", JPEG_PARAMETERS)
def test_jpeg_without_an_end_marker_is_decoded(kind, missing_byte_count, capfd):
    data = encode_with_opencv(".jpg", BGR, JPEG_PARAMETERS[kind])
    assert np.array_equal(decode_image(data[:-missing_byte_count], "a"), decode_image(data, "a"))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("kind", JPEG_PARAMETERS)
def test_jpeg_truncated_at_any_offset_is_an_error(kind):
    data = encode_with_opencv(".jpg", BGR, JPEG_PARAMETERS[kind])
    for length in range(3, len(data) - 8):
        with pytest.raises(ImageError):
            decode_image(data[:length], "a.jpg")


def test_header_of_an_image_above_pillows_pixel_limit_is_read(tmp_path):
    (tmp_path / "a.png").write_bytes(make_png_of_declared_size(20_000, 12_000))
    assert read_image_header(str(tmp_path / "a.png"))[:2] == (20_000, 12_000)


def test_oversized_file_is_rejected_before_it_is_read(tmp_path):
    with (tmp_path / "a.jpg").open("wb") as file:
        file.truncate(MAX_IMAGE_BYTES + 1)
    tracemalloc.start()
    try:
        with pytest.raises(DarkmapError, match="1,024 MB"):
            read_image(file.name)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()
        Path(file.name).unlink()


def test_image_above_the_pixel_limit_is_rejected_from_its_header(tmp_path):
    (tmp_path / "a.png").write_bytes(make_png_of_declared_size(20_000, 20_000))
    # OpenCV reads its limit only on import, which may have preceded darkmap's in this process.
    code = "import sys, darkmap.images; darkmap.images.read_image(sys.argv[1])"
    command = [sys.executable, "-c", code, tmp_path / "a.png"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "limit of 250,000,000 pixels" in process.stderr.splitlines()[-1]
