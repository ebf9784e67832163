"""`Truth` and `Detections` from two containers in memory, with their images numbered together."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from darkmap.boxes import (
    MAX_CLASSES,
    MAX_IMAGES,
    Detections,
    Truth,
    make_array_error,
    make_numeric_names,
)
from darkmap.errors import DarkmapError, format_examples
from darkmap.formats.arrays import Columns, has_scores, is_image_list, read_columns, read_image_id
from darkmap.formats.indexing import normalize_id
from darkmap.formats.raw_detections import Key


class BoxPair(NamedTuple):
    """Plain arrays are labelled xyxy until their layout is resolved."""

    truth: Truth
    detections: Detections
    class_keys: list[Key] | None  # set if the detections' class ids index these, not the truth's


def read_box_pair(truth: Any, detections: Any, names: Sequence[str] = ()) -> BoxPair:
    """Read two normalized containers. Arrays of a suitable type and layout are not copied."""
    if has_scores(truth) and not has_scores(detections) and not _is_empty_list(detections):
        raise make_swapped_arguments_error()
    image_count = max(
        (len(box_input) for box_input in (truth, detections) if is_image_list(box_input)), default=0
    )
    if is_image_list(truth) and is_image_list(detections):
        detections = _order_like_truth(truth, detections)
    truth_columns, columns = read_columns(truth, Truth), read_columns(detections, Detections)
    for name in ("image", "class_id"):
        _fill_missing_column(truth_columns, columns, name)

    has_truth_keys = False
    if isinstance(truth, Truth):
        _replace_names_with_indices(columns, "image", truth.image_names)
        truth = truth if truth.class_names else replace(truth, class_names=names)
    else:
        fields: dict[str, Any] = {"class_names": names}
        if not isinstance(detections, Detections):
            image_names = _assign_image_indices(truth_columns, columns)
            fields["image_names"] = image_names or make_numeric_names(image_count)
        labels = truth_columns["class_id"]
        if labels.dtype.kind == "U" and set(labels.tolist()) <= set(names):
            _replace_names_with_indices(truth_columns, "class_id", names)
        if has_truth_keys := _needs_keys(truth_columns):
            keys = extract_keys(truth_columns, "class_id")
            fields["class_names"] = [str(key.name or key.id) for key in keys]
            fields["has_class_list"] = False
        fields |= truth_columns
        truth = Truth(**fields)
    if isinstance(detections, Detections):
        return BoxPair(truth, detections, None)
    has_keys = has_truth_keys or _needs_keys(columns)
    class_keys = extract_keys(columns, "class_id") if has_keys else None
    if not truth.class_names and any(key.name for key in class_keys or ()):
        raise make_array_error("class_id has names on one side and numbers on the other")
    return BoxPair(truth, make_detections(columns), class_keys)


def make_detections(columns: Columns) -> Detections:
    return Detections(columns["image"], columns["class_id"], columns["boxes"], columns["score"])


def make_swapped_arguments_error() -> DarkmapError:
    return DarkmapError(
        "the arguments are swapped: pass the ground truth first, and then the detections, which "
        "have the scores",
        kind="swapped_arguments",
    )


def extract_keys(columns: Columns, name: str) -> list[Key]:
    """Return the distinct values of column `name`, and replace the column with their indices."""
    values, columns[name] = np.unique(columns[name], return_inverse=True)
    return [make_key(value) for value in values.tolist()]


def make_key(value: int | float | str) -> Key:
    return Key(name=value) if isinstance(value, str) else Key(normalize_id(value))


def _is_empty_list(source: Any) -> bool:
    return isinstance(source, list | tuple) and not source


def _order_like_truth(truth: Sequence[Any], detections: Sequence[Any]) -> Sequence[Any]:
    """Pair two lists by index, unless both give their images the same set of unique ids."""
    if len(truth) != len(detections):
        raise make_array_error(
            f"the ground truth lists {len(truth):,} images and the detections "
            f"{len(detections):,}; pass an entry for each image, even if it has no boxes"
        )
    image_by_id = {read_image_id(image): image for image in detections}
    if len(image_by_id) < len(truth) or None in image_by_id:
        return detections
    truth_ids = [*map(read_image_id, truth)]
    has_same_ids = image_by_id.keys() == set(truth_ids)
    return [image_by_id[image_id] for image_id in truth_ids] if has_same_ids else detections


def _fill_missing_column(truth_columns: Columns, detection_columns: Columns, name: str) -> None:
    """Add the column `name` to a side that omits it, which is valid if it has only one value."""
    for columns, other_columns in (
        (truth_columns, detection_columns),
        (detection_columns, truth_columns),
    ):
        if name not in columns:
            values, box_count = np.unique(other_columns.get(name, [])), len(columns["boxes"])
            if len(values) > 1 and box_count:
                raise make_array_error(
                    f"only one of the ground truth and the detections has {name!r}"
                )
            columns[name] = np.full(box_count, values[0] if len(values) else 0)


def _replace_names_with_indices(columns: Columns, name: str, names: Sequence[str]) -> None:
    """If the column `name` has strings, replace each with its index in `names`."""
    if not names or columns[name].dtype.kind != "U":
        return
    values, inverse = np.unique(columns[name], return_inverse=True)
    index_by_name = {value: index for index, value in enumerate(names)}
    if unknown_values := [value for value in values.tolist() if value not in index_by_name]:
        raise make_array_error(
            f"{name} {format_examples(map(repr, unknown_values))} is not among "
            f"{format_examples(map(repr, names))}"
        )
    columns[name] = np.array([index_by_name[value] for value in values.tolist()], np.int32)[inverse]


def _needs_keys(columns: Columns) -> bool:
    """Return whether the classes are names, or ids too large to use as indices."""
    values = columns["class_id"]
    if values.dtype.kind in "iu":
        return bool(values.max(initial=0) >= MAX_CLASSES)
    return values.dtype.kind == "U" and values.size > 0


def _assign_image_indices(truth_columns: Columns, detection_columns: Columns) -> list[str]:
    """Replace image names, and ids too large to use as indices. Return the original values."""
    column_sets = truth_columns, detection_columns
    arrays = [columns["image"] for columns in column_sets if columns["image"].size]
    is_text = {array.dtype.kind == "U" for array in arrays}
    if len(is_text) > 1:
        raise make_array_error("image has names on one side and numbers on the other")
    is_large = any(array.dtype.kind in "iu" and array.max() >= MAX_IMAGES for array in arrays)
    if not (any(is_text) or is_large):
        return []
    unique_arrays = [np.unique(array) for array in arrays]
    if len(unique_arrays) == 2 and not np.isin(unique_arrays[0], unique_arrays[1]).any():
        raise DarkmapError(
            f"no image is on both sides: the ground truth has {format_examples(unique_arrays[0])} "
            f"and the detections have {format_examples(unique_arrays[1])}",
            kind="unknown_image",
        )
    all_values = np.unique(np.concatenate(unique_arrays))
    for columns in column_sets:
        columns["image"] = np.searchsorted(all_values, columns["image"]).astype(np.int32)
    return [str(value) for value in all_values]
