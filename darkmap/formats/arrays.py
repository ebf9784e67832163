"""Columns of boxes from the containers that training code uses: mappings, tables and lists."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkmap.boxes import FLAG_COLUMNS, Detections, Truth, make_array_error
from darkmap.errors import DarkmapError, format_examples
from darkmap.formats.indexing import normalize_id

type Columns = dict[str, NDArray[Any]]  # by field of Truth or Detections
type BoxesType = type[Truth | Detections]

IMAGE_ID_KEYS = ("image_id", "image_ids")

# The keys of torchvision, COCO, Ultralytics and others for each column, by precedence.
_COMMON_KEYS = {
    "image": ("image", "image_id", "images", "image_ids", "batch_idx"),
    "class_id": (
        *("class_id", "class_ids", "labels", "label"),
        *("category_id", "classes", "class", "cls"),
    ),
    "boxes": ("boxes", "bbox", "bboxes", "box"),
}
_SCORE_KEYS = ("score", "scores", "confidence", "conf")
_COLUMN_KEYS: dict[BoxesType, dict[str, tuple[str, ...]]] = {
    Truth: _COMMON_KEYS
    | {"difficult": ("difficult",), "crowd": ("crowd", "iscrowd"), "area": ("area",)},
    Detections: _COMMON_KEYS | {"score": _SCORE_KEYS},
}
_CORNER_KEYS = (("x1", "y1", "x2", "y2"), ("xmin", "ymin", "xmax", "ymax"))
_INPUT_NAMES: dict[BoxesType, str] = {Truth: "ground truth", Detections: "detections"}
_DETECTION_TABLE_WIDTH = 7


class UltralyticsImage(dict[str, Any]):
    """The detections in one of Ultralytics' `Results`, without its pixels."""

    def __init__(self, result: Any) -> None:
        if result.boxes is None:
            raise make_array_error("these Ultralytics results have no axis-aligned boxes")
        super().__init__(boxes=result.boxes.xyxy, score=result.boxes.conf, cls=result.boxes.cls)
        self.path, self.class_names = str(result.path), result.names
        self.size = result.orig_shape[::-1]


def normalize_container(source: Any) -> Any:
    """Convert Ultralytics' results and N x 6 arrays in `source` to one mapping for each image."""
    if _is_result_object(source):
        source = [source]
    elif isinstance(source, Iterator):  # as from `predict(stream=True)`
        source = [*map(_normalize_image, source)]
    elif getattr(source, "ndim", 0) == 3:
        source = list(to_array(source, "detections"))
    if isinstance(source, list | tuple) and any(map(_is_image_entry, source[:1])):
        return [*map(_normalize_image, source)]
    return source


def read_image_detections(source: Any) -> Detections:
    """Read the xyxy detections of one image. Without a class column, every class is 0."""
    columns = _read_mapping(_normalize_image(source), Detections, skip="image")
    zeros = np.zeros(len(columns["boxes"]), np.int32)
    return Detections(zeros, columns.get("class_id", zeros), columns["boxes"], columns["score"])


def _is_result_object(item: Any) -> bool:
    """Return whether `item` is Ultralytics' `Results` or supervision's `Detections`."""
    return (hasattr(item, "orig_shape") and hasattr(item, "path")) or (
        hasattr(item, "xyxy") and hasattr(item, "confidence")
    )


def _is_image_entry(item: Any) -> bool:
    # YOLOv5's NMS gave None for an image without detections.
    return item is None or _is_result_object(item) or getattr(item, "ndim", 0) == 2


def _normalize_image(item: Any) -> Any:
    if hasattr(item, "orig_shape") and hasattr(item, "path"):
        return UltralyticsImage(item)
    if hasattr(item, "keys"):
        return item
    if hasattr(item, "confidence"):
        columns = {"boxes": item.xyxy, "score": item.confidence, "class_id": item.class_id}
        return {name: column for name, column in columns.items() if column is not None}
    table = to_array(() if item is None else item, "an image's detections")
    table = table if table.size else np.empty((0, 6))
    if table.ndim != 2 or table.shape[1] != 6:
        raise make_array_error(
            "an image's array must have the 6 columns of detections: x1, y1, x2, y2, score and "
            f"class; found shape {table.shape}. Pass ground truth as a mapping of boxes and labels"
        )
    return {"boxes": table[:, :4], "score": table[:, 4], "class_id": table[:, 5]}


def is_image_list(source: Any) -> bool:
    """Return whether `source` is a list with one mapping for each image."""
    return isinstance(source, list | tuple) and bool(source) and hasattr(source[0], "keys")


def get_ultralytics_images(source: Any) -> Sequence[UltralyticsImage]:
    """Return the normalized `source` if it holds Ultralytics' results, and otherwise ()."""
    is_results = is_image_list(source) and all(type(item) is UltralyticsImage for item in source)
    return source if is_results else ()


def has_scores(source: Any) -> bool:
    """Return whether the normalized `source` has a score for each box."""
    if isinstance(source, Truth | Detections):
        return isinstance(source, Detections)
    if is_image_list(source):
        source = source[0]
    if hasattr(source, "keys"):
        return not set(source.keys()).isdisjoint(_SCORE_KEYS)
    return tuple(getattr(source, "shape", ()))[1:] == (_DETECTION_TABLE_WIDTH,)


def read_image_id(image: Any, keys: Sequence[str] = _COMMON_KEYS["image"]) -> int | str | None:
    """Return the one id that the mapping `image` has under one of `keys`, or None."""
    values = (image[key] for key in keys if hasattr(image, "keys") and key in image)
    # The key "image" may hold the pixels instead.
    value = next((value for value in values if getattr(value, "ndim", 0) < 2), None)
    ids = set() if value is None else set(to_array(value, "image_id").ravel().tolist())
    id_ = ids.pop() if len(ids) == 1 else None
    return normalize_id(id_) if isinstance(id_, int | float | str) else None


def read_columns(source: Any, boxes_type: BoxesType) -> Columns:
    """Read the normalized `source`: a mapping of columns, a list of those by image, or a table."""
    if isinstance(source, boxes_type):
        return {"image": source.image, "class_id": source.class_id}
    if isinstance(source, Truth | Detections):
        raise DarkmapError(
            f"expected the {_INPUT_NAMES[boxes_type]}, but found a {type(source).__name__}; the "
            "arguments may be swapped: the ground truth comes first",
            kind="swapped_arguments",
        )
    if hasattr(source, "keys"):
        columns = _read_mapping(source, boxes_type)
    elif is_image_list(source):
        columns = _join_images([_read_mapping(image, boxes_type, skip="image") for image in source])
    else:
        columns = _read_table(to_array(source, _INPUT_NAMES[boxes_type]), boxes_type)
    for name in ("image", "class_id"):
        if name in columns and columns[name].size == 1:
            columns[name] = columns[name].repeat(len(columns["boxes"]))
    return columns


def _read_mapping(source: Any, boxes_type: BoxesType, skip: str | None = None) -> Columns:
    input_name = _INPUT_NAMES[boxes_type]
    if not hasattr(source, "keys"):
        raise make_array_error(
            f"each image of the {input_name} must be a mapping; found {type(source).__name__}"
        )
    keys, columns = dict.fromkeys(source.keys()), {}
    for name, column_keys in _COLUMN_KEYS[boxes_type].items():
        if name != skip and (key := next(filter(keys.__contains__, column_keys), None)):
            column = to_array(source[key], key)
            columns[name] = column[:, 0] if column.shape[1:] == (1,) else column
    for corner_keys in _CORNER_KEYS:
        if "boxes" not in columns and keys.keys() >= set(corner_keys):
            columns["boxes"] = np.column_stack([to_array(source[key], key) for key in corner_keys])
    for name in ("boxes",) if boxes_type is Truth else ("boxes", "score"):
        if name not in columns:
            raise make_array_error(
                f"no {name!r} in the {input_name}; its keys are {format_examples(keys, 8)}"
            )
    if columns["boxes"].shape == (4,):
        raise make_array_error(
            f"boxes of the {input_name} must have shape (n, 4); found (4,). A mapping holds "
            "columns, not one box"
        )
    return columns


def _join_images(images: list[Columns]) -> Columns:
    """Concatenate `images`, and number each by its index in the list."""
    columns_by_image = {
        index: columns for index, columns in enumerate(images) if columns["boxes"].size
    }
    if not columns_by_image:
        return {name: np.empty(0) for name in ("image", *images[0])}
    names = dict.fromkeys(name for columns in columns_by_image.values() for name in columns)
    box_counts = [len(columns["boxes"]) for columns in columns_by_image.values()]
    for (index, columns), box_count in zip(columns_by_image.items(), box_counts, strict=True):
        for name in names:
            if name not in columns and name in (*FLAG_COLUMNS, "area"):
                columns[name] = np.zeros(box_count)
            if name not in columns or len(columns[name]) != box_count:
                raise make_array_error(
                    f"image {index} needs a {name!r} for each of its {box_count} boxes"
                )
    try:
        joined = {
            name: np.concatenate(
                [image_columns[name] for image_columns in columns_by_image.values()]
            )
            for name in names
        }
    except ValueError as error:
        raise make_array_error(f"the images' arrays differ in shape: {error}") from error
    return joined | {"image": np.repeat(list(columns_by_image), box_counts)}


def _read_table(table: NDArray[Any], boxes_type: BoxesType) -> Columns:
    names = ["image", "class_id"] if boxes_type is Truth else ["image", "class_id", "score"]
    table = table if table.size else table.reshape(0, len(names) + 4)
    if table.ndim != 2 or table.shape[1] != len(names) + 4 or table.dtype.kind not in "iuf":
        hint = ""
        if boxes_type is Detections and table.shape[1:] == (6,):
            hint = ". For rows of x1, y1, x2, y2, score and class, pass a list of arrays by image"
        raise make_array_error(
            f"a table of {_INPUT_NAMES[boxes_type]} needs a row of numbers for each box: "
            f"{', '.join(names)} and 4 coordinates; "
            f"found {table.dtype} of shape {table.shape}{hint}"
        )
    return {**dict(zip(names, table.T, strict=False)), "boxes": table[:, -4:]}


def to_array(values: Any, name: str) -> NDArray[Any]:
    """Convert `values`, which may be a PyTorch tensor on any device. Errors mention `name`."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if str(values.dtype).startswith(("torch.bfloat16", "torch.float8")):  # NumPy lacks these
            values = values.float()
    try:
        array = np.atleast_1d(np.asarray(values))
        if array.dtype == object:
            array = np.array(array.tolist())
    except (TypeError, ValueError, RuntimeError) as error:
        raise make_array_error(f"{name} cannot be converted to an array: {error}") from error
    # The bfloat16 of JAX and TensorFlow is a NumPy extension type.
    is_bfloat16 = array.dtype.kind == "V" and array.dtype.name == "bfloat16"
    return array.astype(np.float32) if is_bfloat16 else array
