"""COCO annotations, including the exports of CVAT, Roboflow and Label Studio."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw, Struct

from darkmap.boxes import BoolArray, Detections, FloatArray, IndexArray, Truth
from darkmap.errors import (
    DarkmapError,
    Problem,
    ProblemList,
    escape_control_characters,
    format_count,
    format_examples,
    get_logger,
    quote_excerpt,
)
from darkmap.files import StrPath, write_bytes
from darkmap.filesystem import is_directory
from darkmap.formats.annotations import parse_flag, parse_number, parse_size
from darkmap.formats.dataset import Dataset, Origins, ReadContext, SplitFiles
from darkmap.formats.directories import list_files
from darkmap.formats.geometry import Corners, bound_points, bound_rotated_box
from darkmap.formats.indexing import Numbering, normalize_id
from darkmap.formats.interpretations import Layout, is_normalized, list_coco_layouts
from darkmap.formats.json_files import encode_records, parse_json, read_json
from darkmap.formats.names import COCO_IDS, get_image_stem, is_background
from darkmap.formats.raw_detections import Key, RawDetections
from darkmap.formats.signatures import LABELME_SIGNATURE, has_signature, is_json_file
from darkmap.formats.split_names import COCO_PREFIX, assign_split_names
from darkmap.formats.unsupported import identify_unsupported_format
from darkmap.scoring.options import ProtocolName

log = get_logger(__name__)

type _Id = int | float | str
type _Flag = bool | float | str | None

_EXPECTED = "COCO annotations: an object with images, annotations and categories"
_SIGNATURE = re.compile(r'"(?:images|annotations|categories|licenses)"\s*:\s*\[')
_ANNOTATION_DIRECTORIES = ("annotations", "Annotations", "")
_MAX_ID_DIGITS = 15
_POLYGON_TOLERANCE = 1.0  # pixels
_INVALID_BOX = (np.nan,) * 4


class _Image(Struct, gc=False):
    id: _Id
    file_name: _Id | None = None
    width: _Id | None = None
    height: _Id | None = None
    neg_category_ids: list[_Id] | None = None  # only in LVIS


class _Category(Struct, gc=False, omit_defaults=True):
    id: _Id
    name: str | int | None = None
    supercategory: str | int | None = None


class _Attributes(Struct, gc=False):
    """The attributes that CVAT writes. It gives every shape `occluded`."""

    occluded: _Flag = None
    rotation: _Flag = None  # in degrees, about the centre of `bbox`
    difficult: _Flag = None


class _Annotation(Struct, gc=False):
    image_id: _Id
    category_id: _Id
    id: _Id | None = None
    bbox: tuple[float, ...] | None = None
    segmentation: Raw = Raw()  # parsed only if `bbox` is absent or rotated
    area: float | None = None
    iscrowd: bool | float | None = None
    ignore: bool | float | None = None
    difficult: bool | float | None = None
    score: float | None = None
    rotation: _Flag = None
    angle: _Flag = None
    attributes: _Attributes | list[Raw] | str | None = None


class _Document(Struct, gc=False):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def find_splits(path: Path) -> Mapping[str, SplitFiles] | None:
    """Recognize a JSON file, or a directory with one COCO file for each split."""
    if not is_directory(path):
        return _make_splits([path]) if is_json_file(path) and not _has_other_format(path) else None
    for directory in filter(is_directory, (path / name for name in _ANNOTATION_DIRECTORIES)):
        if files := _list_annotation_files(directory):
            return _make_splits(files)
    return None


def read_split(files: SplitFiles, context: ReadContext) -> Dataset:
    """Read the annotation file `files.path`."""
    return parse_coco_truth(read_json(files.path), files.path, context.problems)


def parse_coco_truth(content: bytes, path: StrPath, problems: ProblemList) -> Dataset:
    """Parse `content`, the file at `path`, and append its invalid annotations to `problems`.

    Images and classes are numbered in the order of their ids, by which pycocotools ranks ties.
    """
    document = _parse_truth_document(content, path)
    images, annotations = sorted(document.images, key=_get_sort_key), document.annotations
    categories = _remove_root_category(sorted(document.categories, key=_get_sort_key), annotations)
    image_index = _find_indices([row.image_id for row in annotations], images, path, "images")
    class_id = _find_indices(
        [row.category_id for row in annotations], categories, path, "categories"
    )
    boxes = _read_boxes(annotations, path, problems)
    is_crowd = np.array([row.iscrowd for row in annotations], bool)
    _validate_crowds(is_crowd, annotations, path, problems)
    is_difficult = [_is_difficult(row) if row.attributes else row.difficult for row in annotations]
    is_ignored = np.array([row.ignore for row in annotations], bool)
    area = np.array([row.area for row in annotations], float)
    sizes = np.array([parse_size(image.width, image.height) for image in images])
    rows = np.flatnonzero(np.isfinite(boxes[:, 0]) & (image_index >= 0) & (class_id >= 0))
    truth = Truth(
        image_index[rows],
        class_id[rows],
        boxes[rows],
        box_format="xywh",
        area=np.where(np.isnan(area), boxes[:, 2] * boxes[:, 3], area)[rows],
        crowd=is_crowd[rows],
        difficult=np.array(is_difficult, bool)[rows],
        ignore=is_ignored[rows] if is_ignored.any() else None,
        class_names=[escape_control_characters(_get_name(category)) for category in categories],
        image_names=[str(image.file_name or normalize_id(image.id)) for image in images],
        image_sizes=sizes if sizes.size and (sizes > 0).all() else None,
    )
    if is_normalized(truth.boxes):
        truth = replace(Layout(truth, is_normalized=True).convert_boxes(), area=None)
    origins = Origins(
        [path],
        np.zeros(len(rows), np.int32),
        np.zeros(len(rows), np.int32),
        index=rows.astype(np.int32),
        annotation_ids=[annotations[row].id for row in rows.tolist()],
        stated_sizes=sizes,
    )
    return Dataset(
        truth,
        "coco",
        [path],
        [normalize_id(image.id) for image in images],
        [normalize_id(category.id) for category in categories],
        origins=origins,
        notes=_describe_pycocotools_differences(annotations, path),
    )


def parse_scored_annotations(content: bytes, path: StrPath) -> RawDetections:
    """Parse detections that `path` stores as an annotation file with a score on each box."""
    document = parse_json(content, _Document, path, f"COCO results, or scored {_EXPECTED}")
    annotations = document.annotations
    for index, annotation in enumerate(annotations):
        if annotation.score is None:
            message = (
                f"annotations[{index}] has no score, so this looks like ground truth; "
                "pass the ground truth first and the detections second"
            )
            raise DarkmapError(message, kind="swapped_arguments", file=path)
    problems = ProblemList()
    boxes = _read_boxes(annotations, path, problems)
    problems.raise_if_any()
    image_names = {image.id: str(image.file_name) for image in document.images if image.file_name}
    class_names = {item.id: str(item.name) for item in document.categories if item.name is not None}
    images: Numbering[_Id] = Numbering()
    classes: Numbering[_Id] = Numbering()
    detections = Detections(
        images(annotation.image_id for annotation in annotations),
        classes(annotation.category_id for annotation in annotations),
        boxes,
        np.array([annotation.score for annotation in annotations], float),
        box_format="xywh",
    )
    return RawDetections(
        list_coco_layouts(detections),
        [Key(normalize_id(id_), image_names.get(id_)) for id_ in images.values],
        [Key(normalize_id(id_), class_names.get(id_)) for id_ in classes.values],
        [path],
        has_category_ids=True,
    )


def encode_coco_truth(truth: Truth) -> bytes:
    """Return `truth` as COCO JSON, whose first field is an empty `info`."""
    truth = truth.to_format("xywh", truth.image_sizes)
    image_ids, category_ids = assign_coco_ids(truth)
    images: list[dict[str, Any]] = [
        {"id": image_id, "file_name": name}
        for image_id, name in zip(image_ids, truth.image_names, strict=True)
    ]
    if truth.image_sizes is not None:
        for image, (width, height) in zip(images, truth.image_sizes.tolist(), strict=True):
            image.update(width=round(width), height=round(height))
    optional_flags = {"difficult": truth.difficult, "ignore": truth.ignore}
    columns = {
        "id": np.arange(len(truth)) + 1,
        "image_id": np.array(image_ids)[truth.image],
        "category_id": np.array(category_ids)[truth.class_id],
        "bbox": truth.boxes,
        "area": truth.boxes[:, 2:].prod(axis=1, dtype=float) if truth.area is None else truth.area,
        "iscrowd": np.zeros(len(truth), int) if truth.crowd is None else truth.crowd.astype(int),
        **{name: flags.astype(int) for name, flags in optional_flags.items() if flags is not None},
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    document = {
        "info": {},
        "images": images,
        "categories": [
            _Category(category_ids[class_id], truth.class_names[class_id])
            for class_id in truth.scored_classes or range(len(category_ids))
        ],
        "annotations": [dict(zip(columns, row, strict=True)) for row in rows],
    }
    return encode_records(document) + b"\n"


def write_coco_truth(path: StrPath, truth: Truth) -> None:
    """Write `truth` to `path` as COCO JSON."""
    write_bytes(path, encode_coco_truth(truth))


def assign_coco_ids(truth: Truth) -> tuple[list[int], list[int]]:
    """Return image ids and category ids for `truth`: those of the COCO dataset where they apply.

    Image ids must ascend, because pycocotools ranks ties by them.
    """
    stems = [get_image_stem(name) for name in truth.image_names]
    image_ids = [int(stem) for stem in stems if stem.isdecimal() and len(stem) <= _MAX_ID_DIGITS]
    if len(image_ids) < len(stems) or image_ids != sorted(set(image_ids)):
        image_ids = list(range(1, len(stems) + 1))
    class_count = len(truth.class_names)
    return image_ids, COCO_IDS if class_count == len(COCO_IDS) else list(range(1, class_count + 1))


def _list_annotation_files(directory: Path) -> list[Path]:
    """Return the COCO files in `directory`, except those that --save-detections writes."""
    files = [file for file in list_files(directory, ".json") if not file.stem.endswith(".truth")]
    # COCO and CVAT put captions and keypoints beside the instances.
    files = [file for file in files if file.name.startswith(COCO_PREFIX)] or files
    if not has_signature(files, _SIGNATURE):
        return []
    return [
        file for file in files if has_signature([file], _SIGNATURE) and not _has_other_format(file)
    ]


def _has_other_format(path: Path) -> bool:
    return has_signature([path], LABELME_SIGNATURE) or bool(identify_unsupported_format(path))


def _make_splits(files: Sequence[Path]) -> dict[str, SplitFiles]:
    return {
        name: SplitFiles(file, image_directories=_list_image_directories(file, name))
        for name, file in assign_split_names(files).items()
    }


def _list_image_directories(file: Path, split: str) -> list[Path]:
    if file.parent.name.lower() != "annotations":
        return []
    root = file.parent.parent
    return [root / "images" / split, root / split] if split else [root / "images"]


def _parse_truth_document(content: bytes, path: StrPath) -> _Document:
    if re.match(rb"\s*\[", content):
        message = (
            f"this is a JSON array; expected {_EXPECTED}. If it holds detections, pass the "
            "ground truth first and the detections second"
        )
        raise DarkmapError(message, kind="swapped_arguments", file=path)
    try:
        document = parse_json(content, _Document, path, _EXPECTED)
    except DarkmapError as error:
        # These keys follow the list of images, so they are not at the start of a large file.
        for key, task in ((b'"segments_info"', "panoptic"), (b'"caption"', "captions")):
            if "missing required field `category_id`" in str(error) and key in content:
                message = f"darkmap does not read COCO {task}; pass the instances file"
                raise DarkmapError(message, kind="unsupported_format", file=path) from error
        raise
    if any(image.neg_category_ids is not None for image in document.images):
        message = (
            "this is LVIS, which labels each image for only some classes; no protocol of darkmap "
            "implements that, so use the lvis package"
        )
        raise DarkmapError(message, kind="unsupported_format", file=path)
    return document


def _find_indices(
    ids: list[_Id], entries: Sequence[_Image | _Category], path: StrPath, key: str
) -> IndexArray:
    """Return the index of each of `ids` in `entries`, the array `key`, or -1 if it is absent."""
    index_by_id = {entry.id: index for index, entry in enumerate(entries)}
    if len(index_by_id) < len(entries):
        counts = Counter(entry.id for entry in entries)
        duplicates = format_examples(repr(id_) for id_, count in counts.items() if count > 1)
        message = f"several {key} share an id: {duplicates}"
        raise DarkmapError(message, kind="duplicate_id", file=path)
    indices = np.fromiter(map(index_by_id.get, ids, repeat(-1)), np.int32, len(ids))
    if (unlisted_rows := np.flatnonzero(indices < 0)).size:
        unlisted_id = ids[unlisted_rows[0]]
        message = (
            f"annotations[{unlisted_rows[0]}] refers to id {unlisted_id!r:.60}, "
            f"which is not among the {key} ({format_examples(map(repr, index_by_id))})"
        )
        # An id that is listed with another type is a mistake, not the selection of a subset.
        if len(unlisted_rows) == len(ids) or str(unlisted_id) in map(str, index_by_id):
            raise DarkmapError(message, kind="unknown_id", file=path)
        count = format_count(len(unlisted_rows), "such annotation")
        log.warning(f"{path}: {message}; excluding {count}, as pycocotools does")
    return indices


def _remove_root_category(
    categories: list[_Category], annotations: list[_Annotation]
) -> list[_Category]:
    """Remove an unused category 0 that is Roboflow's supercategory or a background class."""
    if len(categories) < 2 or categories[0].id != 0:
        return categories
    if any(annotation.category_id == 0 for annotation in annotations):
        return categories
    root, *other_categories = categories
    is_parent = any(
        root.name in (other_category.name, other_category.supercategory)
        for other_category in other_categories
    )
    return (
        other_categories
        if root.name and (is_parent or is_background(str(root.name)))
        else categories
    )


def _read_boxes(annotations: list[_Annotation], path: StrPath, problems: ProblemList) -> FloatArray:
    """Return the xywh box of each of `annotations`, or NaN with an entry in `problems`."""
    boxes: list[Sequence[float]] = []
    for annotation in annotations:
        box = annotation.bbox or ()
        may_be_rotated = annotation.attributes or annotation.rotation or annotation.angle
        try:
            boxes.append(_read_box(annotation) if may_be_rotated or len(box) != 4 else box)
        except ValueError as error:
            problems.append(Problem("bad_row", f"annotations[{len(boxes)}]: {error}", str(path)))
            boxes.append(_INVALID_BOX)
    table = np.fromiter(chain.from_iterable(boxes), float, 4 * len(boxes)).reshape(-1, 4)
    for row in np.flatnonzero(~np.isfinite(table).all(axis=1)).tolist():
        if boxes[row] is not _INVALID_BOX:  # a string such as "NaN"
            message = f"annotations[{row}]: expected finite numbers; found {list(boxes[row])}"
            problems.append(Problem("bad_row", message, str(path)))
            table[row] = np.nan
    return table


def _read_box(annotation: _Annotation) -> Sequence[float]:
    """Return `annotation`'s box after any rotation, or else the bounding box of its polygon."""
    box = annotation.bbox
    for name, value in (("rotation", annotation.rotation), ("angle", annotation.angle)):
        if value and parse_number(str(value), name):
            raise ValueError(f"`{name}` is {value}, in an unknown unit; export axis-aligned boxes")
    if not box:
        if corners := _bound_polygons(annotation):
            return _convert_to_xywh(corners)
        raise ValueError("expected a bbox of four numbers, or a polygon")
    if len(box) != 4:
        raise ValueError(f"expected a bbox of four numbers; found {quote_excerpt(str(list(box)))}")
    if not (degrees := _get_rotation(annotation)):
        return box
    corners = box[0], box[1], box[0] + box[2], box[1] + box[3]
    # CVAT rotates an ellipse before it converts it to a mask or a polygon, but keeps the attribute.
    outline = _bound_polygons(annotation)
    is_mask = bytes(annotation.segmentation).startswith(b"{")
    if is_mask or (outline and np.allclose(outline, corners, 0, _POLYGON_TOLERANCE)):
        return box
    return _convert_to_xywh(bound_rotated_box(corners, degrees))


def _get_rotation(annotation: _Annotation) -> float:
    attributes = annotation.attributes
    if isinstance(attributes, _Attributes) and attributes.rotation:
        return parse_number(str(attributes.rotation), "attributes.rotation")
    return 0


def _bound_polygons(annotation: _Annotation) -> Corners | None:
    """Return the bounding box of `annotation`'s polygons, or None unless it has valid ones."""
    try:
        polygons = msgspec.json.decode(annotation.segmentation, type=list[list[float]])
        return bound_points(np.concatenate(polygons).reshape(-1, 2).tolist())
    except ValueError, msgspec.DecodeError:
        return None


def _convert_to_xywh(corners: Corners) -> Sequence[float]:
    left, top, right, bottom = corners
    return left, top, right - left, bottom - top


def _is_difficult(annotation: _Annotation) -> bool:
    if isinstance(attributes := annotation.attributes, _Attributes) and attributes.difficult:
        with suppress(ValueError):
            return parse_flag(str(attributes.difficult), "attributes.difficult")
    return bool(annotation.difficult)


def _validate_crowds(
    is_crowd: BoolArray, annotations: list[_Annotation], path: StrPath, problems: ProblemList
) -> None:
    """Report `is_crowd` flags that may only mean that an object has a mask."""
    rows = np.flatnonzero(is_crowd).tolist()
    attributes = (annotations[row].attributes for row in rows)
    if any(isinstance(item, _Attributes) and item.occluded is not None for item in attributes):
        message = (
            f"{format_count(len(rows), 'annotation')} with iscrowd=1, which CVAT sets on every "
            "mask and ellipse; a crowd is never counted as an object. Export as `CVAT for images`, "
            "or set iscrowd to 0 on single objects and remove `attributes` from crowds"
        )
    elif rows and len(rows) == len(annotations):
        message = (
            "every annotation has iscrowd=1, so there is no object to detect; some tools set it on "
            "every mask. Set iscrowd to 0 on single objects"
        )
    else:
        return
    problems.append(Problem("ambiguous_input", message, str(path)))


def _describe_pycocotools_differences(
    annotations: list[_Annotation], path: StrPath
) -> dict[ProtocolName, str]:
    """Return a note for the coco protocol if pycocotools misreads `annotations`."""
    ids = [annotation.id for annotation in annotations if annotation.id is not None]
    attributes = [annotation.attributes for annotation in annotations if annotation.attributes]
    if len(set(ids)) < len(ids):
        reason = "several annotations share an id, and it keeps only one of them"
    elif 0 in ids:
        reason = "an annotation has id 0, and it counts a match with that as a false positive"
    elif any(isinstance(item, _Attributes) and item.rotation for item in attributes):
        reason = "some boxes have a rotation attribute, which it ignores"
    else:
        return {}
    return {"coco": f"{path}: pycocotools may report different metrics: {reason}"}


def _get_name(category: _Category) -> str:
    return str(normalize_id(category.id) if category.name is None else category.name)


def _get_sort_key(entry: _Image | _Category) -> tuple[bool, _Id]:
    return isinstance(entry.id, str), entry.id
