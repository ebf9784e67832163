"""Check that two results have the same protocol, classes, images and labels, and pair them."""

from collections import Counter
from copy import replace
from dataclasses import fields

import numpy as np

from darkmap.boxes import Detections, FloatArray, IntArray, Truth
from darkmap.errors import DarkmapError, format_count, format_examples
from darkmap.result import Result
from darkmap.scoring.options import ClassSelection

# Labels that were written as text, or in single precision, are still equal.
_PIXEL_TOLERANCE = 0.02
_NORMALIZED_TOLERANCE = 1e-5


class _MismatchError(Exception):
    """Two results differ in `subject`, which is "protocol", "class", "image" or "label"."""

    def __init__(self, property_name: str, detail: str) -> None:
        super().__init__(detail)
        self.subject = property_name


def pair_with_baseline(a: Result, b: Result, label: str) -> Result:
    """Return `b` with its classes, images and objects in the order of `a`, or raise an error.

    `label` is the name of `b` in error messages.
    """
    try:
        _validate_protocols(a, b, label)
        return _pair_classes_and_images(a, b, label)
    except _MismatchError as error:
        message = f"cannot compare A and {label}: {error}"
        raise DarkmapError(message, kind=f"{error.subject}_mismatch") from None


def rescore_result(
    result: Result, truth: Truth, detections: Detections, classes: ClassSelection = None
) -> Result:
    """Score other boxes with the protocol, provenance and, by default, classes of `result`."""
    classes = [row.id for row in result.classes] if classes is None else classes
    rescored = result.from_boxes(
        truth, detections, result.protocol, classes=classes, run=result.run
    )
    return replace(rescored, input_paths=result.input_paths)


def _validate_protocols(a: Result, b: Result, label: str) -> None:
    for name in (field.name for field in fields(a.protocol) if field.name != "quicksort_ties"):
        value_a, value_b = getattr(a.protocol, name), getattr(b.protocol, name)
        if value_a != value_b:
            property_name = "the protocol" if name == "name" else f"the protocol's {name}"
            raise _MismatchError(
                "protocol", f"{property_name} is {value_a} in A and {value_b} in {label}"
            )


def _pair_classes_and_images(a: Result, b: Result, label: str) -> Result:
    names_a, names_b = (
        {row.id: row.name for row in result.classes if row.ap is not None} for result in (a, b)
    )
    if names_a == names_b:
        return _reorder_images_and_objects(a, b, label)
    # Ground truth without a class list is numbered in each source's own class order.
    all_names = (result.truth.class_names for result in (a, b))
    has_unique_names = all(len(set(names)) == len(names) for names in all_names)
    if has_unique_names and set(names_a.values()) == set(names_b.values()):
        try:
            return _reorder_images_and_objects(a, _reorder_classes(a, b), label)
        except _MismatchError as error:
            if error.subject != "label":
                raise
    class_id = min(key for key, _ in names_a.items() ^ names_b.items())
    name_a, name_b = (
        repr(names[class_id]) if class_id in names else "not in the mean"
        for names in (names_a, names_b)
    )
    raise _MismatchError("class", f"class {class_id} is {name_a} in A and {name_b} in {label}")


def _reorder_classes(a: Result, b: Result) -> Result:
    """Number the classes of `b` as those of `a` with the same names, followed by any others."""
    names = list(dict.fromkeys([*a.truth.class_names, *b.truth.class_names]))
    id_by_name = {name: class_id for class_id, name in enumerate(names)}
    new_id = np.array([id_by_name[name] for name in b.truth.class_names], np.int32)
    truth = replace(
        b.truth,
        class_id=new_id[b.truth.class_id],
        class_names=names,
        has_class_list=a.truth.has_class_list and b.truth.has_class_list,
        scored_classes=None,
    )
    detections = replace(b.detections, class_id=new_id[b.detections.class_id])
    class_names = [row.name for row in (*a.classes, *b.classes)]
    return rescore_result(b, truth, detections, class_names)


def _reorder_images_and_objects(a: Result, b: Result, label: str) -> Result:
    truth, detections = b.truth, b.detections
    if (order := _find_image_order(a.truth, truth, label)) is not None:
        new_index = np.argsort(order).astype(np.int32)
        detections = replace(detections, image=new_index[detections.image])
        truth = replace(
            truth,
            image=new_index[truth.image],
            image_names=a.truth.image_names,
            image_paths=[truth.image_paths[index] for index in order] if truth.image_paths else (),
            image_sizes=None if truth.image_sizes is None else truth.image_sizes[order],
        )
    rows = _find_label_order(a.truth, truth, label)
    if order is None and (rows == np.arange(len(rows))).all():
        return b
    return rescore_result(b, truth[rows], detections)


def _find_image_order(a: Truth, b: Truth, label: str) -> list[int] | None:
    """Return the index in `b` of each image of `a`, or None if they are in order or unnamed."""
    if not a.image_names or not b.image_names or list(a.image_names) == list(b.image_names):
        return None
    names_a, names_b = _get_unique_path_suffixes(a, b)
    counts_a, counts_b = Counter(names_a), Counter(names_b)
    for owner, extra in ("A", counts_a - counts_b), (label, counts_b - counts_a):
        if extra:
            count, examples = (
                format_count(extra.total(), "image"),
                format_examples(map(repr, extra)),
            )
            raise _MismatchError("image", f"only {owner} has {count}: {examples}")
    if names_a == names_b:
        return None
    index_by_name = {name: index for index, name in enumerate(names_b)}
    return [index_by_name[name] for name in names_a]


def _get_unique_path_suffixes(a: Truth, b: Truth) -> list[list[str]]:
    """Return the fewest trailing path components that identify the images, which may have moved."""
    paths = [[name.replace("\\", "/").split("/") for name in truth.image_names] for truth in (a, b)]
    max_depth = max(len(components) for dataset in paths for components in dataset)
    for depth in range(1, max_depth + 1):
        names = [["/".join(components[-depth:]) for components in dataset] for dataset in paths]
        if all(len(set(dataset)) == len(dataset) for dataset in names):
            return names
    raise _MismatchError("image", "their image lists differ, and contain duplicates")


def _find_label_order(a: Truth, b: Truth, label: str) -> IntArray:
    """Return the row in `b` of each object of `a`."""
    if len(a) != len(b):
        detail = (
            f"the ground truth has {format_count(len(a), 'object')} in A and {len(b):,} in {label}"
        )
        raise _MismatchError("label", detail)
    image_sizes = b.image_sizes if a.image_sizes is None else a.image_sizes
    is_normalized = a.box_format == b.box_format == "yolo"
    table_a, table_b = (
        _build_label_table(truth, None if is_normalized else image_sizes) for truth in (a, b)
    )
    tolerance = _NORMALIZED_TOLERANCE if is_normalized else _PIXEL_TOLERANCE
    rows = np.arange(len(a))
    if (abs(table_a - table_b) > tolerance).any():
        order_a, order_b = (
            np.lexsort(np.round(table.T[::-1] / tolerance)) for table in (table_a, table_b)
        )
        rows[order_a] = order_b
    if len(mismatched := np.flatnonzero((abs(table_a - table_b[rows]) > tolerance).any(axis=1))):
        image = int(min(a.image[mismatched].min(), b.image[rows[mismatched]].min()))
        name = a.image_names[image] if a.image_names else image
        raise _MismatchError("label", f"their ground truth differs, first in image {name!r}")
    return rows


def _build_label_table(truth: Truth, image_sizes: FloatArray | None) -> FloatArray:
    """Return a row for each object: its image, class, flags and box."""
    flags = (
        np.zeros(len(truth)) if flag is None else flag for flag in (truth.difficult, truth.crowd)
    )
    is_normalized = truth.box_format == "yolo" and image_sizes is None
    boxes = truth.boxes if is_normalized else truth.to_format("xyxy", image_sizes).boxes
    return np.column_stack([truth.image, truth.class_id, *flags, boxes])
