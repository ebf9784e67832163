import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from darkmap.images import decode_image, read_image
from darkmap.report.annotated_images import AnnotatedBox, AnnotatedImage, render_images
from darkmap.report.thumbnails import DecodedImage

QUADRANT_PIXELS = np.kron(np.array([[0, 80], [160, 240]], np.uint8), np.ones((32, 48), np.uint8))


def render_file(path, max_bytes, **fields):
    (rendered,), files = render_images([AnnotatedImage(str(path), **fields)], max_bytes)
    return rendered, files


def decode_jpeg(jpeg):
    return np.asarray(Image.open(io.BytesIO(jpeg))).astype(int)


def assert_thumbnail_matches_decoder(path):
    expected = decode_image(path.read_bytes(), str(path))[..., ::-1]
    rendered, files = render_file(path, 100_000)
    assert rendered["view"][2:] == expected.shape[1::-1]
    assert np.abs(decode_jpeg(files[rendered["source"]]) - expected).mean() < 3


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("orientation", range(1, 10))
def test_exif_orientation_is_applied(orientation, suffix, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(QUADRANT_PIXELS).convert("RGB").save(tmp_path / f"a.{suffix}", exif=exif)
    assert_thumbnail_matches_decoder(tmp_path / f"a.{suffix}")


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("grey.jpg", "L", {}),
        ("cmyk.jpg", "CMYK", {}),
        ("alpha.png", "LA", {}),
        ("palette.png", "P", {"transparency": bytes([10, 200])}),
        ("xmp.jpg", "RGB", {"xmp": b'<x tiff:Orientation="6"/>'}),
        ("damaged-exif.jpg", "RGB", {"exif": b"Exif\0\0nonsense"}),
    ],
)
def test_color_modes_and_metadata(name, mode, options, tmp_path):
    Image.fromarray(QUADRANT_PIXELS).convert(mode).save(tmp_path / name, **options)
    assert_thumbnail_matches_decoder(tmp_path / name)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_sixteen_bit_image(suffix, tmp_path):
    Image.fromarray(QUADRANT_PIXELS.astype(np.uint16) * 257).save(tmp_path / f"a.{suffix}")
    assert_thumbnail_matches_decoder(tmp_path / f"a.{suffix}")


def test_incompressible_image_is_downscaled_to_the_byte_budget(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (600, 1200, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / "a.bmp")
    boxes = [AnnotatedBox("fn", (x, 300, x + 9, 309)) for x in range(0, 1100, 50)]
    rendered, files = render_file(tmp_path / "a.bmp", 20_000, boxes=boxes)
    assert rendered["view"] == (0, 0, 1200, 600)
    assert len(files) == 2
    assert 10_000 < sum(map(len, files.values())) <= 20_000


def test_small_object_has_full_resolution_in_close_up_and_crop(tmp_path):
    image = np.zeros((3000, 4000), np.uint8)
    image[1000:1020, 3980:4000:2] = 255  # stripes that any reduction would turn gray
    Image.fromarray(image).save(tmp_path / "a.jpg", quality=95)
    box, region = AnnotatedBox("fn", (0.995, 1 / 3, 1, 0.34)), (3920, 970, 4000, 1050)
    full_view, files = render_file(tmp_path / "a.jpg", 40_000, boxes=[box], frame=(1, 1))
    crop, crop_files = render_file(tmp_path / "a.jpg", 40_000, focus=box.edges, frame=(1, 1))
    assert full_view["boxes"][0]["edges"] == [3980, 1000, 4000, 1020]
    assert full_view["closeUps"]["regions"] == [crop["view"]] == [region]
    for jpeg in (files[full_view["closeUps"]["source"]], crop_files[crop["source"]]):
        assert np.abs(decode_jpeg(jpeg)[..., 0] - image[970:1050, 3920:]).max() < 80


def test_unreadable_file_gets_a_placeholder(tmp_path):
    (tmp_path / "a.jpg").write_text("<html>")
    assert render_file(tmp_path / "a.jpg", 20_000) == ({"view": (0, 0, 640, 480), "boxes": []}, {})


@pytest.mark.parametrize(("box_side", "expected_width"), [(1000, 500), (150, 1000), (20, 4000)])
def test_large_photo_is_decoded_once_at_the_lowest_sufficient_resolution(
    tmp_path, monkeypatch, box_side, expected_width
):
    def record_decode(path, reduction):
        image = read_image(path, reduction=reduction)
        decoded_widths.append(image.shape[1])
        return image

    decoded_widths = []
    monkeypatch.setattr("darkmap.report.annotated_images.read_image", record_decode)
    Image.new("RGB", (4000, 3000)).save(tmp_path / "a.jpg")
    render_file(tmp_path / "a.jpg", 40_000, boxes=[AnnotatedBox("fn", (0, 0, box_side, box_side))])
    assert decoded_widths == [expected_width]


def test_close_ups_of_large_photos_are_limited_to_the_first_images(tmp_path, monkeypatch):
    monkeypatch.setattr("darkmap.report.annotated_images.MAX_CLOSE_UP_DECODE_PIXELS", 5e6)
    paths = [tmp_path / name for name in ("a.jpg", "b.jpg", "c.png")]
    for path in paths:
        Image.new("RGB", (2400, 1600)).save(path)
    boxes = [AnnotatedBox("fn", (0, 0, 20, 20))]
    rendered, _ = render_images([AnnotatedImage(str(path), boxes) for path in paths], 120_000)
    # A PNG is decoded at its full resolution in any case.
    assert ["closeUps" in image for image in rendered] == [True, False, True]


def test_downscaled_thumbnail_and_crop_keep_the_channel_order():
    decoded = DecodedImage(np.full((301, 1001, 3), (10, 20, 200), np.uint8), (1001, 301))
    thumbnail, crop = decoded.create_thumbnail(100), decoded.crop_region((991, 281, 1001, 301))
    assert (thumbnail.size, crop.size) == ((100, 30), (10, 20))
    assert thumbnail.getpixel((0, 0)) == crop.getpixel((0, 0)) == (200, 20, 10)
