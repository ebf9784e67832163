"""CVAT's XML for images and for video."""

import pytest
from support.formats import get_corners, get_error, get_origin, load_files

VIDEO = (
    "<task><mode>interpolation</mode><start_frame>10</start_frame><stop_frame>16</stop_frame>"
    "<frame_filter>step=2</frame_filter>"
    "<original_size><width>100</width><height>80</height></original_size></task>"
)


def format_box(corners=(10, 10, 50, 50), attributes='label="cat"'):
    return '<box xtl="{}" ytl="{}" xbr="{}" ybr="{}" {}/>'.format(*corners, attributes)


def format_image(*shapes, attributes='name="a.jpg"'):
    return "\n".join([f'<image {attributes} width="100" height="100">', *shapes, "</image>"])


def format_track(*outside_by_frame):
    boxes = (
        format_box((frame, 0, 40, 40), f'frame="{frame}" outside="{outside}"')
        for frame, outside in outside_by_frame
    )
    return f'<track id="0" label="cat">{"".join(boxes)}</track>'


def load_xml(directory, *elements, metadata="", **options):
    text = f"<annotations><meta>{metadata}</meta>{''.join(elements)}</annotations>"
    return load_files(directory, {"annotations.xml": text}, **options)


@pytest.mark.parametrize(
    "shape",
    [
        format_box((40, 20, 60, 80)),
        format_box((20, 40, 80, 60), 'label="cat" rotation="90.00"'),
        '<polygon label="cat" points="40,20;60,50;45,80"/>',
        '<ellipse label="cat" cx="50" cy="50" rx="30" ry="10" rotation="270"/>',
        '<mask label="cat" rle="0, 1200" left="40" top="20" width="20" height="60"/>',
    ],
    ids=range(5),
)
def test_shape_counts_as_its_bounding_box(tmp_path, shape):
    assert get_corners(load_xml(tmp_path, format_image(shape)).truth) == [[40, 20, 60, 80]]


def test_oblique_rotation(tmp_path):
    shape = format_box((40, 40, 60, 60), 'label="cat" rotation="45"')
    [corners] = get_corners(load_xml(tmp_path, format_image(shape)).truth)
    assert corners == pytest.approx([50 - 200**0.5] * 2 + [50 + 200**0.5] * 2)


def test_grouped_shapes_of_one_class_are_one_object(tmp_path):
    image = format_image(
        '<polygon label="cat" points="0,0;9,0;9,9" group_id="1"/>',
        '<polygon label="cat" points="20,0;30,0;30,20" group_id="1"/>',
        format_box((1, 1, 5, 5), 'label="hat" group_id="1"'),
        '<polygon label="cat" points="49,49;71,49;71,71" group_id="2"/>',
        format_box((50, 50, 70, 70), 'label="cat" group_id="2"'),
        format_box(),
        format_box(),
    )
    dataset = load_xml(tmp_path, image)
    expected = [[0, 0, 30, 20], [1, 1, 5, 5], [50, 50, 70, 70], *[[10, 10, 50, 50]] * 2]
    assert get_corners(dataset.truth) == expected
    assert [dataset.get_location(row).line for row in range(5)] == [2, 4, 6, 7, 8]


def test_shapes_without_area_are_counted(tmp_path, caplog):
    shapes = '<points label="eye" points="1,1"/>', '<polyline label="road" points="1,1;2,2"/>'
    label_types = {"eye": "points", "dog": "rectangle", "cat": "any"}
    labels = "".join(
        f"<label><name>{name}</name><type>{label_type}</type></label>"
        for name, label_type in label_types.items()
    )
    image = format_image(format_box(), *shapes)
    dataset = load_xml(tmp_path, image, metadata=f"<task><labels>{labels}</labels></task>")
    assert (len(dataset.truth), dataset.truth.class_names) == (1, ["dog", "cat"])
    assert "1 points, 1 polyline" in caplog.text


@pytest.mark.parametrize(
    "shape",
    [
        format_box(attributes=""),
        format_box((50, 10, 10, 50), 'label="cat" rotation="30"'),
        format_box((1, 1, "9" * 5000, 9)),
        '<polygon label="cat" points="1,2;3"/>',
    ],
    ids=range(4),
)
def test_invalid_shape_is_reported_with_its_line(tmp_path, shape):
    error = get_error(load_xml, tmp_path, format_image(format_box(), shape))
    assert get_origin(error) == ("bad_row", "annotations.xml", 3)


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, ["b.jpg"]), ({"valid": "train"}, ["a.jpg"]), ({"valid": "R&D"}, ["c.jpg"])],
)
def test_subsets_of_a_project_are_its_splits(tmp_path, options, expected):
    images = (
        format_image(format_box(), attributes=f'name="{name}.jpg" subset="{subset}"')
        for name, subset in zip("abc", ["Train", "Validation", "R&amp;D"], strict=True)
    )
    dataset = load_xml(tmp_path, *images, metadata="<project></project>", **options)
    assert dataset.truth.image_names == expected


def test_tracks_give_a_box_for_each_frame_until_they_are_outside(tmp_path):
    truth = load_xml(tmp_path, format_track((10, 0), (12, 1), (16, 0)), metadata=VIDEO).truth
    assert truth.image_names == [f"frame_0000{number}" for number in (10, 12, 14, 16)]
    assert truth.image.tolist() == [0, 3]
    assert get_corners(truth) == [[10, 0, 40, 40], [16, 0, 40, 40]]
    assert truth.image_sizes[0].tolist() == [100, 80]


@pytest.mark.parametrize(
    ("track", "metadata"),
    [
        (format_track((10, 0), (16, 0)), VIDEO),  # keyframes only
        (format_track((11, 0)), VIDEO),
        (format_track((10, 0)), VIDEO.replace("interpolation", "annotation")),
        (format_track((10, 0)), VIDEO.replace("16", "9" * 300)),
    ],
    ids=range(4),
)
def test_tracks_whose_frames_are_unknown_are_rejected(tmp_path, track, metadata):
    error = get_error(load_xml, tmp_path, track, metadata=metadata)
    assert get_origin(error) == ("unsupported_format", "annotations.xml", None)
