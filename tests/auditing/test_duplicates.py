from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support.photos import add_noise, create_photo, rotate_image, write_image

from darkmap.auditing.duplicates import DuplicateFinder, Relation
from darkmap.auditing.fingerprints import Fingerprints, decode_reduced_image
from darkmap.auditing.similarity import compute_spectra, find_similar_pairs

EXAMPLE_IMAGES = sorted((Path(__file__).parents[2] / "cfg/shapes").glob("*.jpg"))


def write_images(directory, prefix, images, suffix=".jpg", quality=90):
    return [
        write_image(directory / f"{prefix}{index}{suffix}", image, quality)
        for index, image in enumerate(images)
    ]


def find_matches(paths, other_paths=(), **options):
    """Match `paths` with `other_paths`, or else with each other."""
    finder = DuplicateFinder(Fingerprints([*map(str, [*paths, *other_paths])], len(paths), 2), 2)
    rows = np.arange(len(paths))
    if other_paths:
        return finder.find_across(rows, len(rows) + np.arange(len(other_paths)))
    return finder.find_within(rows, **options)


def list_copies(matches):
    return [(match.image, match.other_image) for match in matches if match.is_copy]


def pad_image(image, top, left, **border):
    return cv2.copyMakeBorder(image, top, top, left, left, **border)


COPY_METHODS = {
    "quality 10": (lambda image: image, ".jpg", 10),
    "png": (lambda image: image, ".png", 0),
    "webp": (lambda image: image, ".webp", 0),
    "aliased": (lambda image: cv2.resize(image, None, fx=0.3, fy=0.3), ".jpg", 50),
    "nearest": (lambda image: cv2.resize(image, (170, 120), interpolation=0), ".png", 0),
    "stretched": (lambda image: cv2.resize(image, (608, 608)), ".jpg", 40),
    "cropped": (lambda image: image[20:-35, 40:-15], ".jpg", 75),
    "cropped by 3 %": (lambda image: image[8:, :-8], ".jpg", 75),
    "cropped and stretched": (lambda image: cv2.resize(image[30:, :-50], (416, 416)), ".jpg", 75),
    "letterboxed": (
        lambda image: pad_image(image, 50, 0, borderType=0, value=[114] * 3),
        ".jpg",
        75,
    ),
    "framed": (lambda image: pad_image(image, 30, 40, borderType=0), ".png", 0),
}


@pytest.mark.parametrize("method", COPY_METHODS)
def test_each_copy_matches_its_original(tmp_path, method):
    transform, suffix, quality = COPY_METHODS[method]
    originals = [*write_images(tmp_path, "a", map(create_photo, range(4))), *EXAMPLE_IMAGES]
    images = [transform(cv2.imread(str(path))) for path in originals[:8]]
    matches = find_matches(write_images(tmp_path, "b", images, suffix, quality), originals)
    assert list_copies(matches) == [(index, index) for index in range(8)]


def test_crop_is_found_within_one_list(tmp_path):
    images = [create_photo(0)[40:, 60:], create_photo(1), create_photo(0)]
    (match,) = find_matches(write_images(tmp_path, "a", images))
    assert match[:3] == (2, 0, Relation.CROPPED)


@pytest.mark.parametrize("transposition", Image.Transpose)
def test_flipped_or_rotated_copy_is_found_except_in_training(tmp_path, transposition):
    originals = write_images(tmp_path, "a", map(create_photo, range(3)))
    with Image.open(originals[1]) as image:
        image.transpose(transposition).save(copy := tmp_path / "b.jpg")
    (match,) = find_matches([copy], originals)
    assert (match.other_image, match.relation) == (1, Relation.REORIENTED)
    assert find_matches([copy, *originals], is_training=True) == []


def test_exif_orientation_is_applied_before_comparison(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    rotated = Image.fromarray(create_photo(0)).transpose(Image.Transpose.ROTATE_90)
    rotated.save(tmp_path / "a.jpg", exif=exif)
    original = write_image(tmp_path / "b.jpg", create_photo(0)[..., ::-1])
    (match,) = find_matches([tmp_path / "a.jpg"], [original])
    assert match.relation is Relation.REENCODED


def test_roboflow_source_names_are_verified_on_pixels(tmp_path):
    def write_version(name, number, image):
        return write_image(tmp_path / f"{name}_jpg.rf.{number:032x}.jpg", image)

    validation = [
        write_version("cup", 0, rotate_image(create_photo(0), -12)),
        write_version("download", 1, create_photo(1)),
    ]
    training = [
        write_version("cup", 2, rotate_image(create_photo(0), 25)[:, ::-1] // 2),
        write_version("download", 3, create_photo(2)),
    ]
    relations = [match[:3] for match in find_matches(validation, training)]
    assert relations == [(0, 0, Relation.AUGMENTED), (1, 1, Relation.SAME_NAME)]
    versions = [
        write_version("mug", number, create_photo(3) // (1 + number // 2)) for number in range(3)
    ]
    assert find_matches(versions, is_training=True) == []


@settings(max_examples=30)
@given(st.integers(1, 900), st.integers(1, 900), st.sampled_from([".jpg", ".png"]))
def test_image_of_any_size_has_its_size_and_a_full_thumbnail(width, height, suffix):
    data = cv2.imencode(suffix, np.zeros((height, width), np.uint8))[1].tobytes()
    image = decode_reduced_image(data, "a", 48)
    assert image.size == (width, height)
    assert image.resize(32, 32).shape == (32, 32)


def test_extreme_aspect_ratios_do_not_fail(tmp_path):
    images = [create_photo(0, width, height) for width, height in ((1, 1), (3000, 2), (40, 600))]
    assert find_matches(write_images(tmp_path, "a", images)) == []


@pytest.mark.parametrize(("side", "speed"), [(6, 5), (30, 5), (30, 1), (0, 0)])
def test_frames_of_a_fixed_camera_are_similar_but_not_copies(tmp_path, side, speed):
    frames = [create_photo(0) for _ in range(20)]
    for index, frame in enumerate(frames):
        frame[100 : 100 + side, speed * index : speed * index + side] = 255
    paths = write_images(tmp_path, "a", map(add_noise, frames, range(20), strict=True), quality=95)
    matches = find_matches(paths[::2], paths[1::2])
    assert (len(matches), list_copies(matches)) == (10, [])
    if speed > 1:
        copy = write_images(tmp_path, "b", [cv2.imread(paths[7])], quality=80)
        assert list_copies(find_matches(copy, paths)) == [(0, 7)]


@pytest.mark.parametrize(
    "select_view",
    [
        lambda step: np.s_[:, 2 * step : 380 + 2 * step],
        lambda step: np.s_[step : 300 - step, step : 400 - step],
    ],
    ids=["panning", "zooming"],
)
def test_frames_of_a_moving_camera_are_similar_but_not_copies(tmp_path, select_view):
    frames = [cv2.resize(create_photo(0)[select_view(2 * step)], (380, 300)) for step in range(6)]
    matches = find_matches(write_images(tmp_path, "a", frames))
    assert (len(matches), list_copies(matches)) == (5, [])


def test_featureless_images_are_not_copies(tmp_path):
    gradient = np.tile(np.linspace(40, 200, 160), (120, 1))
    squares = [np.zeros((120, 160), np.uint8) for _ in range(2)]
    squares[0][20:40, 20:40] = squares[1][20:40, -40:-20] = 255
    images = [
        *(np.full((120, 160), 3 * level, np.uint8) for level in range(10)),
        *(add_noise(np.full((120, 160), 8), seed) for seed in range(10)),
        *(add_noise(gradient, seed, 15) for seed in range(10)),
        *(create_photo(seed) // 12 for seed in range(10)),
        *squares,
    ]
    assert list_copies(find_matches([*write_images(tmp_path, "a", images), *EXAMPLE_IMAGES])) == []


def test_group_of_copies_matches_all_but_its_first_image(tmp_path):
    images = [cv2.resize(create_photo(0), (200 + 5 * index, 150)) for index in range(20)]
    paths = [*write_images(tmp_path, "a", images), *[EXAMPLE_IMAGES[0]] * 200]
    assert [image for image, _ in list_copies(find_matches(paths))] == [
        *range(1, 20),
        *range(21, 220),
    ]


@settings(max_examples=40)
@given(st.integers(1, 8) | st.integers(250, 600), st.integers(1, 600))
def test_search_finds_an_equal_thumbnail_at_any_count(image_count, unique_count):
    generator = np.random.default_rng(image_count)
    thumbnails = generator.integers(0, 256, (unique_count, 32, 32), np.uint8)
    rows = np.arange(image_count)
    spectra = compute_spectra(thumbnails[np.tile(rows % unique_count, 2)])
    pairs = find_similar_pairs(spectra, image_count + rows, rows, 2)
    assert set(pairs.first - image_count) == set(rows)
    assert np.array_equal((pairs.first - image_count) % unique_count, pairs.second % unique_count)


def test_real_photos_match_only_their_planted_copies(tmp_path, corpus):
    photos = sorted(corpus.glob("*/img/*.jpg"))
    halves = [cv2.resize(cv2.imread(str(path)), None, fx=0.5, fy=0.5) for path in photos[::10]]
    matches = find_matches([*photos, *write_images(tmp_path, "a", halves, quality=40)])
    assert [match[:2] for match in matches] == [(306 + index, 10 * index) for index in range(31)]
    assert all(match.is_copy for match in matches)
