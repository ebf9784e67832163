"""LabelMe annotations, which X-AnyLabeling also writes: one JSON file for each image."""

import math
import os
import posixpath
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import Raw, Struct

from darkmap.errors import DarkmapError, Problem, ProblemList, quote_excerpt
from darkmap.filesystem import is_directory, is_file
from darkmap.formats.annotations import (
    AnnotatedImage,
    Annotation,
    build_dataset,
    group_shapes,
    merge_shapes,
    parse_size,
    validate_class_name,
    warn_of_excluded_shapes,
)
from darkmap.formats.dataset import Dataset, Exclusion, ReadContext, SplitFiles
from darkmap.formats.directories import list_files
from darkmap.formats.geometry import Corners, bound_ellipse, bound_points
from darkmap.formats.json_files import parse_json, read_json
from darkmap.formats.names import get_image_stem
from darkmap.formats.signatures import LABELME_SIGNATURE, has_signature, read_text_head
from darkmap.formats.text import get_image_names

_EXPECTED = "LabelMe annotations: an object with shapes, each with a label and points"
_IMAGE_DIRECTORY = re.compile(r'"imagePath"\s*:\s*"(\.\.[^"]*)[/\\]')
_ANNOTATION_DIRECTORIES = ("", "annotations", "labels")
# The minimum point count of each shape type that has a bounding box.
_MIN_POINT_COUNTS = {
    "rectangle": 2,
    "circle": 2,
    "mask": 2,
    "polygon": 3,
    "oriented_rectangle": 4,
    "rotation": 4,
    "quadrilateral": 4,
}
_SHAPES_WITHOUT_AREA = ("point", "points", "line", "linestrip")
# LabelMe's converters reserve these labels for regions that are not objects.
_RESERVED_LABELS = ("__ignore__", "_background_")


class _Shape(Struct, gc=False):
    label: str | int | None = None
    points: list[tuple[float, float]] = []
    shape_type: str | None = None
    group_id: int | str | None = None
    difficult: bool | int | None = None  # X-AnyLabeling
    flags: dict[str, Any] | None = None


class _Document(Struct, gc=False, rename="camel"):
    shapes: list[_Shape] | None = None
    image_path: str | None = None
    image_width: float | str | None = None
    image_height: float | str | None = None


def find_splits(path: Path) -> Mapping[str, SplitFiles] | None:
    """Recognize a LabelMe file, or a directory of them. LabelMe has no splits."""
    if not is_directory(path):
        is_labelme = path.suffix.lower() == ".json" and has_signature([path], LABELME_SIGNATURE)
        return _make_splits(path, [path]) if is_labelme else None
    for directory in filter(is_directory, (path / name for name in _ANNOTATION_DIRECTORIES)):
        if has_signature(list_files(directory, ".json"), LABELME_SIGNATURE):
            return _make_splits(directory, list_files(directory, ".json", recursive=True))
    return None


def read_split(files: SplitFiles, context: ReadContext) -> Dataset:
    """Read `files.label_files`. A shape counts as its bounding box."""
    directory = files.path if is_directory(files.path) else files.path.parent
    images, paths, exclusions = [], [], []
    excluded_shapes: Counter[str] = Counter()
    names = get_image_names(files.label_files, directory)
    for path, name in zip(files.label_files, names, strict=True):
        with context.problems.collect():
            if (document := _read_document(path)) is None:
                exclusions.append(Exclusion(str(path), "not a LabelMe annotation file"))
                continue
            objects = _read_objects(document.shapes or [], path, excluded_shapes, context.problems)
            size = parse_size(document.image_width, document.image_height)
            images.append(AnnotatedImage(_get_image_name(document, path, name), size, objects))
            paths.append(path)
    warn_of_excluded_shapes(files.path, excluded_shapes)
    return replace(build_dataset(images, paths, has_file_per_image=True), exclusions=exclusions)


def _make_splits(path: Path, files: list[Path]) -> dict[str, SplitFiles]:
    """Return the only split. LabelMe's --output separates `files` from the images they refer to."""
    match = _IMAGE_DIRECTORY.search(read_text_head(files[0]))
    directories = [files[0].parent / re.sub(r"\\+", "/", match[1])] if match else []
    image_directories = [Path(os.path.normpath(directory)) for directory in directories]
    return {"": SplitFiles(path, files, image_directories=image_directories)}


def _read_document(path: Path) -> _Document | None:
    """Return the annotations in `path`, or None if it is valid JSON of another kind."""
    schema: Any = _Document | list[Raw]
    document = parse_json(read_json(path), schema, path, _EXPECTED)
    if not isinstance(document, _Document) or (document.shapes is None and not document.image_path):
        return None
    if document.shapes is None:
        raise DarkmapError(f"expected {_EXPECTED}", kind="invalid_file", file=path)
    return document


def _get_image_name(document: _Document, path: Path, default_name: str) -> str:
    """Return the image that `imagePath` names, or `default_name` if that path is stale."""
    image_path = (document.image_path or "").replace("\\", "/")
    if get_image_stem(image_path) in ("", path.stem) or not is_file(path.parent / image_path):
        return default_name
    return posixpath.normpath(posixpath.join(posixpath.dirname(default_name), image_path))


def _read_objects(
    shapes: list[_Shape], path: Path, excluded_shapes: Counter[str], problems: ProblemList
) -> list[Annotation]:
    """Return one annotation for each label and group id, as LabelMe's COCO converter does."""
    shape_annotations = []
    for index, shape in enumerate(shapes):
        if shape.shape_type in _SHAPES_WITHOUT_AREA:
            excluded_shapes[shape.shape_type] += 1
            continue
        if shape.label in _RESERVED_LABELS:
            excluded_shapes[shape.label] += 1
            continue
        try:
            name = validate_class_name(None if shape.label is None else str(shape.label), "`label`")
            corners = _bound_shape(shape.shape_type or "polygon", shape.points)
        except ValueError as error:
            problems.append(Problem("bad_row", f"shapes[{index}]: {error}", str(path)))
            continue
        is_difficult = bool(shape.difficult or (shape.flags or {}).get("difficult"))
        shape_annotations.append(
            (Annotation(name, corners, is_difficult, record_index=index), shape.group_id)
        )
    return [merge_shapes(group) for group in group_shapes(shape_annotations)]


def _bound_shape(shape_type: str, points: list[tuple[float, float]]) -> Corners:
    if shape_type not in _MIN_POINT_COUNTS:
        raise ValueError(f"unknown shape_type {quote_excerpt(shape_type)}")
    if len(points) < (min_count := _MIN_POINT_COUNTS[shape_type]):
        raise ValueError(f"a {shape_type} needs {min_count} points; found {len(points)}")
    if not all(math.isfinite(value) for point in points for value in point):
        raise ValueError("expected finite numbers in `points`")
    if shape_type == "circle":  # the centre, and a point on the circumference
        radius = math.dist(points[0], points[1])
        return bound_ellipse(*points[0], radius, radius, 0)
    left, top, right, bottom = bound_points(points)
    # The points of a mask are its first and last pixel.
    extent = int(shape_type == "mask")
    return left, top, right + extent, bottom + extent
