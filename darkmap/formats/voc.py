"""Pascal VOC annotations: one XML file for each image, and split lists in ImageSets."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from darkmap.boxes import BoolArray, Truth
from darkmap.errors import DarkmapError, Problem, ProblemList, quote_excerpt
from darkmap.files import MEGABYTE, StrPath, encode_text
from darkmap.filesystem import is_directory, is_file
from darkmap.formats.annotations import (
    AnnotatedImage,
    Annotation,
    build_dataset,
    parse_flag,
    parse_number,
    parse_size,
    validate_class_name,
    validate_corners,
)
from darkmap.formats.dataset import Dataset, ReadContext, SplitFiles
from darkmap.formats.directories import list_files, list_subdirectories
from darkmap.formats.geometry import Corners, bound_rotated_box, make_centred_box
from darkmap.formats.indexing import group_rows, shift_boxes
from darkmap.formats.signatures import get_xml_root_tag, has_signature
from darkmap.formats.text import get_annotation_paths, get_image_names
from darkmap.formats.xml_files import read_xml
from darkmap.output import OutputPlan
from darkmap.paths import get_split_kind

MAX_XML_BYTES = 16 * MEGABYTE

_SIGNATURE = re.compile(r"<annotation[\s/>]", re.IGNORECASE)
_ANNOTATION_DIRECTORIES = ("Annotations", "annotations", "labels")
_CORNER_TAGS = ("xmin", "ymin", "xmax", "ymax")
_SOURCE_TAGS = ("database", "annotation", "image")


def find_splits(path: Path) -> Mapping[str, SplitFiles] | None:
    """Recognize a VOC root, a directory of XML files, one XML file, or a list in ImageSets."""
    if not is_directory(path):
        return _find_file_splits(path)
    for directory in filter(is_directory, (path / name for name in _ANNOTATION_DIRECTORIES)):
        if files := _list_annotation_files(directory):
            lists = _list_image_sets(path / "ImageSets" / "Main")
            return _make_listed_splits(directory, files, lists) or _split_files(directory, files)
    if path.name in _ANNOTATION_DIRECTORIES or has_signature(list_files(path, ".xml"), _SIGNATURE):
        files = _list_annotation_files(path)
        return _split_files(path, files) if files else None
    return None


def read_split(files: SplitFiles, context: ReadContext) -> Dataset:
    """Read `files.label_files`. As in VOC's own tools, an image is named after its XML file."""
    paths, images, first_pixels = files.label_files, [], []
    directory = files.path if is_directory(files.path) else files.path.parent
    for path, name in zip(paths, get_image_names(paths, directory), strict=True):
        image = AnnotatedImage(name, (0, 0), [])
        with context.problems.collect():
            image, first_pixel = _read_image(path, name, context.problems)
            first_pixels.append(first_pixel)
        images.append(image)
    dataset = build_dataset(images, paths, has_file_per_image=True)
    first_pixel = int(2 * sum(first_pixels) >= len(first_pixels))
    truth = replace(dataset.truth, first_pixel=first_pixel)
    return replace(dataset, truth=truth, first_pixel=first_pixel)


def get_first_pixel(root: Element) -> int:
    """Return the coordinate of the top left pixel in the annotation `root`.

    It is 1 in VOC, but Datumaro (and so CVAT) and LabelMe's labelme2voc.py add no offset.
    """
    is_datumaro = all(root.findtext(f"source/{tag}") == "Unknown" for tag in _SOURCE_TAGS)
    is_labelme = all(root.find(tag) is not None for tag in _SOURCE_TAGS)
    return 0 if is_datumaro or is_labelme else 1


def write_voc_truth(directory: StrPath, truth: Truth) -> None:
    """Write one XML file for each image of `truth` to `directory`."""
    truth = shift_boxes(truth.to_format("xyxy", truth.image_sizes), 1)
    is_difficult = get_ignored_mask(truth)
    paths = get_annotation_paths(directory, truth, ".xml")
    files = {}
    for image, rows in enumerate(group_rows(truth.image, len(paths))):
        root = Element("annotation")
        SubElement(root, "filename").text = Path(truth.image_names[image]).name
        if truth.image_sizes is not None:
            _add_numbers(root, "size", ("width", "height"), truth.image_sizes[image].tolist())
        for row in rows:
            element = SubElement(root, "object")
            SubElement(element, "name").text = truth.class_names[truth.class_id[row]]
            SubElement(element, "difficult").text = str(int(is_difficult[row]))
            _add_numbers(element, "bndbox", _CORNER_TAGS, truth.boxes[row].tolist())
        ElementTree.indent(root)
        files[paths[image].name] = encode_text(ElementTree.tostring(root, "unicode") + "\n")
    OutputPlan().write_directory(directory, files, ".darkmap-annotations")


def get_ignored_mask(truth: Truth) -> BoolArray:
    """Return which rows of `truth` VOC's rules ignore: the difficult ones and the crowds."""
    flags = [flag for flag in (truth.difficult, truth.crowd, truth.ignore) if flag is not None]
    return np.asarray(np.any([np.zeros(len(truth), bool), *flags], axis=0))


def _find_file_splits(path: Path) -> dict[str, SplitFiles] | None:
    if path.suffix.lower() == ".xml":
        is_voc = get_xml_root_tag(path) in ("annotation", None)  # None: report the syntax error
        return {"": SplitFiles(path, [path])} if is_voc else None
    image_sets = path.absolute().parent.parent
    if image_sets.name != "ImageSets" or not is_file(path):
        return None
    root = path.parents[2] if len(path.parents) > 2 else image_sets.parent
    files = list_files(root / "Annotations", ".xml", recursive=True)
    splits = _make_listed_splits(
        root / "Annotations", files, [*_list_image_sets(path.parent), path]
    )
    return {
        name: replace(split, is_default_candidate=name == path.stem)
        for name, split in splits.items()
    }


def _list_annotation_files(directory: Path) -> list[Path]:
    files = list_files(directory, ".xml", recursive=True)
    return files if has_signature(files, _SIGNATURE) else []


def _list_image_sets(directory: Path) -> list[Path]:
    """Return the split lists in `directory`, without the per-class lists CLASS_SPLIT.txt."""
    lists = list_files(directory, ".txt") if is_directory(directory) else []
    suffixes = tuple(f"_{path.stem}" for path in lists)
    return [path for path in lists if not path.stem.endswith(suffixes)]


def _make_listed_splits(
    directory: Path, files: list[Path], lists: Sequence[Path]
) -> dict[str, SplitFiles]:
    image_directories = [directory.parent / "JPEGImages"]
    return {
        path.stem: SplitFiles(
            directory, files, image_list=path, image_directories=image_directories
        )
        for path in lists
    }


def _split_files(directory: Path, files: list[Path]) -> dict[str, SplitFiles]:
    """Return the subdirectories of `directory` as splits if they are named so, or else one."""
    has_splits = any(get_split_kind(path.name) for path in list_subdirectories(directory))
    if not has_splits or any(file.parent == directory for file in files):
        return {"": SplitFiles(directory, files)}
    files_by_split: dict[str, list[Path]] = {}
    for file in files:
        files_by_split.setdefault(file.parts[len(directory.parts)], []).append(file)
    return {name: SplitFiles(directory / name, paths) for name, paths in files_by_split.items()}


def _read_image(path: Path, name: str, problems: ProblemList) -> tuple[AnnotatedImage, int]:
    """Return the image `name` that `path` annotates, and the file's first pixel."""
    root, lines = read_xml(path, MAX_XML_BYTES, ["object"])
    if root.tag != "annotation":
        message = f"expected VOC's <annotation> as the root; found {quote_excerpt(root.tag)}"
        raise DarkmapError(message, kind="invalid_file", file=path)
    first_pixel = get_first_pixel(root)
    annotations = []
    elements = root.findall("object")
    if not elements and lines:
        message = "an <object> is nested in another element; expected it in <annotation>"
        raise DarkmapError(message, kind="invalid_file", file=path, line=min(lines.values()))
    for index, element in enumerate(elements):
        line = lines.get(element)
        try:
            class_name = validate_class_name(element.findtext("name"), "<name>")
            left, top, right, bottom = (edge - first_pixel for edge in _read_corners(element))
            is_difficult = parse_flag(element.findtext("difficult"), "<difficult>")
        except ValueError as error:
            problems.append(Problem("bad_row", f"object {index + 1}: {error}", str(path), line))
        else:
            corners = left, top, right, bottom
            annotations.append(Annotation(class_name, corners, is_difficult, line or 0, index))
    size = root.find("size")
    width, height = (None if size is None else size.findtext(tag) for tag in ("width", "height"))
    return AnnotatedImage(name, parse_size(width, height), annotations), first_pixel


def _read_corners(element: Element) -> Corners:
    """Return the bounding box of the <object> `element`, after any rotation."""
    if (rotated_box := element.find("robndbox")) is not None:  # roLabelImg
        x, y, width, height, radians = _read_numbers(rotated_box, ("cx", "cy", "w", "h", "angle"))
        corners = validate_corners(make_centred_box(x, y, width / 2, height / 2))
        return bound_rotated_box(corners, math.degrees(radians))
    boxes = element.findall("bndbox")
    if not boxes and element.find("polygon/pt") is not None:
        raise ValueError("has no <bndbox>; this is the XML of MIT's LabelMe, which is unsupported")
    if len(boxes) != 1:
        raise ValueError(f"expected one <bndbox>; found {len(boxes)}")
    for field in (*element, *boxes[0]):
        text = (field.text or "").strip()
        if field.tag in ("rotation", "angle") and text and parse_number(text, f"<{field.tag}>"):
            raise ValueError(f"<{field.tag}> is {text}, in an unknown unit; remove the rotation")
    corners = validate_corners(_read_numbers(boxes[0], _CORNER_TAGS))
    for attributes in element.findall("attributes"):
        for attribute in attributes:
            if attribute.findtext("name") == "rotation":  # CVAT
                degrees = parse_number(attribute.findtext("value"), "the rotation attribute")
                return bound_rotated_box(corners, degrees)
    return corners


def _read_numbers(parent: Element, tags: Sequence[str]) -> list[float]:
    return [parse_number(parent.findtext(tag), f"<{parent.tag}><{tag}>") for tag in tags]


def _add_numbers(parent: Element, tag: str, child_tags: Sequence[str], values: list[float]) -> None:
    element = SubElement(parent, tag)
    for child_tag, value in zip(child_tags, values, strict=True):
        SubElement(element, child_tag).text = repr(value).removesuffix(".0")
