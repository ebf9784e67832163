"""`Truth` and `Detections`: parallel arrays with one row for each box."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from darkmap.errors import DarkmapError

FloatArray = NDArray[np.floating[Any]]
IndexArray = NDArray[np.int32]
BoolArray = NDArray[np.bool_]
IntArray = NDArray[np.integer]

# All are in pixels except "yolo", which is centre and size, normalized by the image size.
BoxFormat = Literal["xyxy", "xywh", "cxcywh", "yolo"]

MAX_IMAGES = 50_000_000
MAX_CLASSES = 100_000
MAX_BOXES = 2**31 - 1

FLAG_COLUMNS = ("difficult", "crowd", "ignore")


@dataclass(frozen=True, eq=False)
class _Boxes:
    image: IndexArray
    class_id: IndexArray
    boxes: FloatArray
    _: KW_ONLY
    box_format: BoxFormat = "xyxy"

    _columns: ClassVar[tuple[str, ...]] = ("image", "class_id", "boxes")

    def __post_init__(self) -> None:
        if self.box_format not in get_args(BoxFormat):
            choices = ", ".join(get_args(BoxFormat))
            raise make_array_error(
                f"box_format must be one of {choices}; found {self.box_format!r}"
            )
        self._set_field("boxes", _validate_floats("boxes", self.boxes, (None, 4)))
        for name, limit in (("image", MAX_IMAGES), ("class_id", MAX_CLASSES)):
            self._set_field(name, validate_indices(name, getattr(self, name), len(self), limit))

    def _set_field(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: NDArray[Any] | slice) -> Self:
        """Filter or reorder every column by `rows`: `detections[detections.score > 0.25]`."""
        columns: dict[str, Any] = {
            name: column[rows]
            for name in self._columns
            if (column := getattr(self, name)) is not None
        }
        return replace(self, **columns)

    def to_format(self, box_format: BoxFormat, image_sizes: FloatArray | None = None) -> Self:
        """Convert the boxes to `box_format`. Converting to or from "yolo" needs `image_sizes`."""
        if box_format == self.box_format:
            return self
        boxes = self.boxes.astype(np.float64)
        point, size, xy_pairs = boxes[:, :2], boxes[:, 2:], boxes.reshape(-1, 2, 2)
        if self.box_format == "yolo":
            np.multiply(xy_pairs, self._get_scale(image_sizes), out=xy_pairs)
        if self.box_format == "xyxy":
            size -= point
        elif self.box_format != "xywh":
            point -= size / 2
        if box_format == "xyxy":
            size += point
        elif box_format != "xywh":
            point += size / 2
        if box_format == "yolo":
            np.divide(xy_pairs, self._get_scale(image_sizes), out=xy_pairs)
        return replace(self, boxes=boxes, box_format=box_format)

    def select_images(self, indices: Sequence[int]) -> Self:
        """Keep the rows of the images at the ascending `indices`, and renumber those from 0."""
        selected = self[np.isin(self.image, indices)]
        return replace(selected, image=np.searchsorted(indices, selected.image).astype(np.int32))

    def _get_scale(self, image_sizes: FloatArray | None) -> FloatArray:
        if image_sizes is None:
            raise DarkmapError(
                "converting between normalized boxes and pixels requires the image sizes; supply "
                "the images (image_sizes in Python), or use the darknet protocol",
                kind="missing_image_sizes",
            )
        return np.take(image_sizes, self.image, axis=0)[:, None]


@dataclass(frozen=True, eq=False)
class Detections(_Boxes):
    """The output of a detector, as parallel arrays with one row for each box.

    Parameters
    ----------
    image, class_id
        Each box's image and class, counted from 0 as in the `Truth`.
    boxes
        Four coordinates for each box.
    score
        The detector's confidence in each box.
    box_format
        "xyxy", "xywh" or "cxcywh" in pixels, or "yolo", which is normalized cxcywh.

    Examples
    --------
    >>> detections = darkmap.Detections([0, 0], [1, 1], [[0, 0, 9, 9], [5, 5, 8, 8]], [0.9, 0.1])
    >>> len(detections[detections.score > 0.25])
    1
    """

    score: FloatArray

    _columns = (*_Boxes._columns, "score")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_field("score", _validate_floats("score", self.score, (len(self),)))


@dataclass(frozen=True, eq=False, kw_only=True)
class Truth(_Boxes):
    """The ground truth: the labelled objects, and what is known of their classes and images.

    Parameters
    ----------
    image, class_id, boxes, box_format
        As in `Detections`.
    difficult, crowd
        Flags for objects that are no FN when missed, and whose detections are no FP.
    ignore
        COCO's flag of that name. It means `difficult`, except under the coco protocol.
    area
        COCO's area in square pixels, if it differs from that of the box.
    class_names, image_names, image_paths, image_sizes
        One entry for each class, or for each image. A size is a width and a height.

    Examples
    --------
    >>> truth = darkmap.Truth([0], [0], [[10, 10, 50, 30]], class_names=["cat"])
    >>> truth.to_format("xywh").boxes.tolist()
    [[10.0, 10.0, 40.0, 20.0]]
    """

    difficult: BoolArray | None = None
    crowd: BoolArray | None = None
    ignore: BoolArray | None = None
    area: FloatArray | None = None
    class_names: Sequence[str] = ()
    image_names: Sequence[str] = ()
    image_paths: Sequence[str] = ()  # empty unless the image files were found
    image_sizes: FloatArray | None = None
    has_class_list: bool = True  # otherwise the names are those in the labels, or numerals
    scored_classes: Sequence[int] | None = None  # set if the other classes' boxes were dropped
    first_pixel: int = 0  # in its files; 1 for VOC, whose boxes are stored shifted by -1

    _columns = (*_Boxes._columns, *FLAG_COLUMNS, "area")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in FLAG_COLUMNS:
            if (flags := getattr(self, name)) is not None:
                self._set_field(name, _validate_floats(name, flags, (len(self),)) != 0)
        if self.area is not None:
            self._set_field("area", _validate_floats("area", self.area, (len(self),)))
        if self.image_sizes is not None:
            shape = len(self.image_names) or None, 2
            sizes = _validate_floats("image_sizes", self.image_sizes, shape)
            if sizes.min(initial=1) <= 0:
                raise make_array_error(f"image_sizes must be positive; found {sizes.min():g}")
            self._set_field("image_sizes", sizes)
        self.validate_ids(self)

    def select_images(self, indices: Sequence[int]) -> Self:
        return replace(
            super().select_images(indices),
            image_names=[self.image_names[image] for image in indices] if self.image_names else (),
            image_paths=[self.image_paths[image] for image in indices] if self.image_paths else (),
            image_sizes=None if self.image_sizes is None else self.image_sizes[list(indices)],
        )

    def validate_ids(self, boxes: _Boxes) -> None:
        """Raise an error if `boxes` refers to a class or image past those listed here."""
        images = self.image_names if self.image_sizes is None else self.image_sizes
        for name, count in (("class_id", len(self.class_names)), ("image", len(images))):
            if count and (max_id := getattr(boxes, name).max(initial=0)) >= count:
                raise DarkmapError(
                    f"{name} {max_id} is out of range; the ground truth has 0 to {count - 1}",
                    kind="id_out_of_range",
                )


def concatenate_boxes[Boxes: (Truth, Detections)](box_sets: Sequence[Boxes]) -> Boxes:
    """Join the rows of `box_sets`, which have one box format. Other fields are the first part's."""
    box_sets = [box_set for box_set in box_sets if len(box_set)] or box_sets[:1]
    columns: dict[str, Any] = {
        name: np.concatenate([_get_column_or_default(box_set, name) for box_set in box_sets])
        for name in box_sets[0]._columns
        if any(getattr(box_set, name) is not None for box_set in box_sets)
    }
    return replace(box_sets[0], **columns)


def compute_areas(boxes: Truth | Detections) -> FloatArray:
    """Return the area of each of `boxes`, in the square of their own units."""
    sizes = boxes.boxes[:, 2:]
    if boxes.box_format == "xyxy":
        sizes = sizes.astype(np.float64) - boxes.boxes[:, :2]
    return np.asarray(sizes.prod(axis=1))


def _get_column_or_default(boxes: Truth | Detections, name: str) -> NDArray[Any]:
    if (column := getattr(boxes, name)) is not None:
        return np.asarray(column)
    return compute_areas(boxes) if name == "area" else np.zeros(len(boxes), bool)


def make_array_error(message: str) -> DarkmapError:
    """Return the error for an array of the wrong shape, type or range."""
    return DarkmapError(message, kind="invalid_array")


def _validate_numbers(name: str, values: ArrayLike, shape: tuple[int | None, ...]) -> NDArray[Any]:
    """Return `values` as a numeric array of `shape`, in which None stands for any length."""
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise make_array_error(f"{name} cannot be converted to an array: {error}") from error
    if array.shape == (0,):
        array = array.reshape(0, *(length or 0 for length in shape[1:]))
    if array.dtype.kind not in "biuf":
        raise make_array_error(f"{name} must be numeric; found {array.dtype}")
    if array.ndim != len(shape) or any(
        expected not in (None, actual) for expected, actual in zip(shape, array.shape, strict=True)
    ):
        expected_shape = str(shape).replace("None", "n")
        raise make_array_error(f"{name} must have shape {expected_shape}; found {array.shape}")
    if len(array) > MAX_BOXES:
        raise DarkmapError(
            f"{name} has {len(array):,} rows; the limit is {MAX_BOXES:,}", kind="limit_exceeded"
        )
    return array


def _validate_floats(name: str, values: ArrayLike, shape: tuple[int | None, ...]) -> FloatArray:
    """Return `values` as finite floats. Contiguous float32 and float64 arrays are not copied."""
    array = _validate_numbers(name, values, shape)
    dtype = np.float32 if array.dtype == np.float32 else np.float64
    array = np.require(array, dtype, ("C", "A", "E"))
    if not np.isfinite([array.min(initial=0), array.max(initial=0)]).all():
        row = np.argwhere(~np.isfinite(array))[0, 0]
        raise make_array_error(f"{name} must be finite; row {row} is {array[row]}")
    return array


def validate_indices(name: str, values: ArrayLike, length: int, limit: int) -> IndexArray:
    """Return `values` as `length` integers from 0 to below `limit`. Errors mention `name`."""
    array = _validate_numbers(name, values, (length,))
    for bound in (array.min(initial=0), array.max(initial=0)):
        if not 0 <= float(bound) < limit:
            raise make_array_error(f"{name} must be from 0 to {limit - 1:,}; found {bound}")
    indices: IndexArray = np.require(array, np.int32, ("C", "A", "E"))
    if array.dtype.kind == "f" and (non_integers := array[indices != array]).size:
        raise make_array_error(f"{name} must be integers; found {non_integers[0]}")
    return indices


def get_unique_ids(ids: IndexArray) -> IntArray:
    """Return np.unique(ids), without its sort or the 64-bit copy that np.bincount makes."""
    is_used = np.zeros(ids.max(initial=-1) + 1, bool)
    is_used[ids] = True
    return np.flatnonzero(is_used)


def make_numeric_names(count: int) -> list[str]:
    """Return the names "0", "1", ... for `count` unnamed classes or images."""
    return [str(number) for number in range(count)]
