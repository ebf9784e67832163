"""CVAT's own export, `CVAT for images` or `CVAT for video`: one XML file for all images."""

import html
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import batched
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from darkmap.errors import DarkmapError, Problem, ProblemList
from darkmap.files import MEGABYTE, read_text
from darkmap.filesystem import is_directory
from darkmap.formats.annotations import (
    AnnotatedImage,
    Annotation,
    build_dataset,
    group_shapes,
    merge_shapes,
    parse_flag,
    parse_number,
    parse_size,
    validate_class_name,
    validate_corners,
    warn_of_excluded_shapes,
)
from darkmap.formats.dataset import Dataset, ReadContext, SplitFiles
from darkmap.formats.directories import list_files
from darkmap.formats.geometry import (
    Corners,
    bound_ellipse,
    bound_points,
    bound_rotated_box,
)
from darkmap.formats.signatures import get_xml_root_tag, read_text_head
from darkmap.formats.xml_files import XmlDocument, read_xml

MAX_CVAT_BYTES = 1024 * MEGABYTE
MAX_FRAME_COUNT = 10_000_000

_SUBSET_ATTRIBUTE = re.compile(r"""<image\s[^>]*?\bsubset=(["'])(.*?)\1""")
_BOX_SHAPES = ("box", "polygon", "ellipse", "mask")
_BOX_LABEL_TYPES = (None, "any", "rectangle", *_BOX_SHAPES)


class _Shape(NamedTuple):
    element: Element
    owner: Element  # has the label and the group id: the shape itself, or its <track>
    record_index: int  # among the children of its <image> or <track>


class _Frame(NamedTuple):
    name: str
    size: tuple[float, float]
    shapes: list[_Shape]


def find_splits(path: Path) -> Mapping[str, SplitFiles] | None:
    """Recognize a CVAT XML file or its directory. The subsets of a project are its splits."""
    if is_directory(path):
        directories = filter(is_directory, (path, path / "annotations"))
        files = [file for directory in directories for file in list_files(directory, ".xml")]
        files = [file for file in files if file.name == "annotations.xml"] or files
        root = path
    else:
        files, root = [path], path.parent
    if not files or get_xml_root_tag(files[0]) != "annotations":
        return None
    if len(files) > 1:  # Datumaro writes one file for each subset
        return {file.stem: _make_split_files(file, root, file.stem, None) for file in files}
    subsets = _list_subsets(files[0])
    splits = {name: _make_split_files(files[0], root, name, name) for name in subsets}
    return splits or {"": _make_split_files(files[0], root, "", None)}


def read_split(files: SplitFiles, context: ReadContext) -> Dataset:
    """Read the subset `files.subset` of `files.path`. A shape counts as its bounding box."""
    path = files.path
    document = read_xml(path, MAX_CVAT_BYTES, _BOX_SHAPES)
    root = document.root
    if root.find("track") is None:
        frames = _list_image_frames(root, files.subset)
    else:
        frames = _list_video_frames(root, path)
    images = [
        AnnotatedImage(name, size, _read_objects(shapes, document, path, context.problems))
        for name, size, shapes in frames
    ]
    tags = (shape.element.tag for frame in frames for shape in frame.shapes)
    warn_of_excluded_shapes(path, Counter(tag for tag in tags if tag not in (*_BOX_SHAPES, "tag")))
    class_names = [
        label.findtext("name", "").strip()
        for label in root.iterfind("meta//labels/label")
        if label.findtext("type") in _BOX_LABEL_TYPES and not label.findtext("parent")
    ]
    return build_dataset(images, [path], has_file_per_image=False, class_names=class_names)


def _make_split_files(path: Path, root: Path, name: str, subset: str | None) -> SplitFiles:
    return SplitFiles(path, subset=subset, image_directories=[root / "images" / name])


def _list_subsets(path: Path) -> list[str]:
    """Return the `subset` attributes of the images in `path`; only a project's have them."""
    head = read_text_head(path)
    if "<project>" not in head and not _SUBSET_ATTRIBUTE.search(head):
        return []
    matches = _SUBSET_ATTRIBUTE.finditer(read_text(path, MAX_CVAT_BYTES))
    return list(dict.fromkeys(html.unescape(match[2]) for match in matches))


def _list_image_frames(root: Element, subset: str | None) -> list[_Frame]:
    """Return the images of `subset`. An image that states no subset belongs to every one."""
    return [
        _Frame(
            image.get("name", ""),
            parse_size(image.get("width"), image.get("height")),
            [_Shape(element, element, index) for index, element in enumerate(image)],
        )
        for image in root.iterfind("image")
        if subset is None or image.get("subset", subset) == subset
    ]


def _list_video_frames(root: Element, path: Path) -> list[_Frame]:
    """Return every frame of a video with the shapes of its tracks, which CVAT has interpolated."""
    size = parse_size(
        root.findtext("meta//original_size/width"), root.findtext("meta//original_size/height")
    )
    try:
        numbers = _get_frame_numbers(root)
        shapes_by_frame: dict[int, list[_Shape]] = {number: [] for number in numbers}
        for track in root.iterfind("track"):
            for number, shape in _list_visible_shapes(track, numbers):
                shapes_by_frame[number].append(shape)
    except ValueError as error:
        message = f"cannot read the tracks: {error}; export as `CVAT for images`"
        raise DarkmapError(message, kind="unsupported_format", file=path) from error
    return [
        _Frame(f"frame_{number:06}", size, shapes) for number, shapes in shapes_by_frame.items()
    ]


def _get_frame_numbers(root: Element) -> range:
    """Return the numbers of the exported frames, from the metadata of a task or job."""
    metadata = next(iter([*root.findall("meta/task"), *root.findall("meta/job")]), None)
    if metadata is None or metadata.findtext("mode") != "interpolation" or root.findall("image"):
        raise ValueError("they do not belong to a single video, so their images have no names")
    start, stop = (
        int(parse_number(metadata.findtext(tag), f"<{tag}>"))
        for tag in ("start_frame", "stop_frame")
    )
    step = re.search(r"step\s*=\s*([1-9]\d{0,8})", metadata.findtext("frame_filter", ""))
    if stop - start > MAX_FRAME_COUNT:
        raise ValueError(f"the video has more than {MAX_FRAME_COUNT:,} frames")
    return range(start, stop + 1, int(step[1]) if step else 1)


def _list_visible_shapes(track: Element, numbers: range) -> Iterable[tuple[int, _Shape]]:
    """Yield the frame number and shape for each frame of `numbers` in which `track` is visible."""
    next_number = None
    for index, element in enumerate(track):
        number = int(parse_number(element.get("frame"), "`frame`"))
        if next_number not in (None, number):
            raise ValueError(f"track {track.get('id')} has no shape in frame {next_number}")
        next_number = None
        if not parse_flag(element.get("outside"), "`outside`"):
            if number not in numbers:
                raise ValueError(f"frame {number} is not among the frames in <meta>")
            next_number = number + numbers.step
            yield number, _Shape(element, track, index)


def _read_objects(
    shapes: list[_Shape], document: XmlDocument, path: Path, problems: ProblemList
) -> list[Annotation]:
    """Return one annotation for each group of `shapes`, as CVAT's COCO export does.

    If a group has rectangles, they define its box; otherwise all of its shapes do.
    """
    shape_annotations, rectangles = [], set()
    for element, owner, index in shapes:
        if element.tag not in _BOX_SHAPES:
            continue
        line = document.lines.get(element)
        try:
            annotation = Annotation(
                validate_class_name(owner.get("label"), "`label`"),
                validate_corners(_read_corners(element)),
                _is_difficult(element),
                line or 0,
                index,
            )
        except ValueError as error:
            problems.append(Problem("bad_row", f"<{element.tag}>: {error}", str(path), line))
            continue
        group_id = owner.get("group_id", "0")
        shape_annotations.append((annotation, None if group_id in ("", "0") else group_id))
        if element.tag == "box":
            rectangles.add(annotation)
    groups = (
        [shape_annotation for shape_annotation in group if shape_annotation in rectangles] or group
        for group in group_shapes(shape_annotations)
    )
    return [merge_shapes(group) for group in groups]


def _is_difficult(shape: Element) -> bool:
    values = (child.text for child in shape if child.get("name") == "difficult")
    return (next(values, None) or "").strip().lower() in ("true", "1")


def _read_corners(shape: Element) -> Corners:
    def read_numbers(*names: str) -> list[float]:
        return [parse_number(shape.get(name), f"`{name}`") for name in names]

    if shape.tag == "polygon":
        fields = re.split("[;,]", shape.get("points", ""))
        if len(fields) % 2:
            raise ValueError("expected pairs of x,y in `points`")
        values = (parse_number(field, "`points`") for field in fields)
        return bound_points(list(batched(values, 2, strict=True)))
    if shape.tag == "mask":
        left, top, width, height = read_numbers("left", "top", "width", "height")
        return left, top, left + width, top + height
    degrees = parse_number(shape.get("rotation", "0"), "`rotation`")
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = read_numbers("cx", "cy", "rx", "ry")
        return bound_ellipse(x, y, radius_x, radius_y, degrees)
    return bound_rotated_box(validate_corners(read_numbers("xtl", "ytl", "xbr", "ybr")), degrees)
