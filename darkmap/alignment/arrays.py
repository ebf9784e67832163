"""Ground truth and detections in memory, as the `Dataset` and `RawDetections` of `align`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from darkmap.alignment.array_columns import (
    BoxPair,
    extract_keys,
    make_detections,
    make_key,
    make_swapped_arguments_error,
    read_box_pair,
)
from darkmap.alignment.class_names import are_numeric, load_names_option
from darkmap.boxes import (
    Detections,
    FloatArray,
    Truth,
    compute_areas,
    get_unique_ids,
    make_array_error,
    make_numeric_names,
)
from darkmap.errors import Problem
from darkmap.formats import coco_objects
from darkmap.formats.arrays import (
    get_ultralytics_images,
    is_image_list,
    normalize_container,
    read_columns,
    read_image_id,
)
from darkmap.formats.dataset import Dataset
from darkmap.formats.dataset_options import BoxLayout
from darkmap.formats.indexing import renumber
from darkmap.formats.interpretations import (
    ID_PRIOR_MARGIN,
    Interpretation,
    Layout,
    list_box_layouts,
    make_explicit_layouts,
)
from darkmap.formats.raw_detections import Key, RawDetections


def read_array_pair(
    truth: Any, detections: Any, options: Mapping[str, Any], image_sizes: FloatArray | None = None
) -> tuple[Dataset, RawDetections]:
    """Read `truth` and `detections`, which are both in memory and refer to the same images."""
    truth, detections = normalize_container(truth), normalize_container(detections)
    results = get_ultralytics_images(detections)
    has_image_names = isinstance(truth, Truth) and not are_numeric(truth.image_names)
    if any(map(coco_objects.is_coco_object, (truth, detections))) or (results and has_image_names):
        dataset = read_array_truth(truth, options, image_sizes)
        return dataset, read_array_detections(detections, dataset, options)

    names = load_names_option(options)
    pair = read_box_pair(truth, detections, names)
    if results and not (names or are_numeric(pair.truth.class_names)):
        pair = _add_class_keys(pair, results[0].class_names)
    if results and image_sizes is None and pair.truth.image_sizes is None:
        image_sizes = np.array([image.size for image in results], float)
    if image_sizes is not None:
        pair = pair._replace(truth=replace(pair.truth, image_sizes=image_sizes))
    return make_array_inputs(
        pair,
        get_explicit_layout(truth, options.get("truth_boxes") or options.get("boxes")),
        get_explicit_layout(detections, options.get("boxes")),
        options,
        fills_area=not isinstance(truth, Truth),
    )


def make_array_inputs(
    pair: BoxPair,
    truth_layout: BoxLayout | None,
    detection_layout: BoxLayout | None,
    options: Mapping[str, Any],
    *,
    fills_area: bool,
) -> tuple[Dataset, RawDetections]:
    """Wrap `pair`, whose layouts are None if unknown. See `_make_dataset` for `fills_area`."""
    if pair.class_keys is None and _has_class_options(options, pair.truth):
        pair = _add_class_keys(pair)
    dataset = _make_dataset(pair.truth, truth_layout, fills_area=fills_area)
    layouts = list_array_layouts(pair.detections, detection_layout)
    are_both_corners = dataset.layouts[0].prior_margin and layouts[0].prior_margin
    if are_both_corners and not (truth_layout or detection_layout):  # one program made both
        dataset, layouts = replace(dataset, layouts=dataset.layouts[:1]), layouts[:1]
    if len(layouts) == 1 and not pair.truth.image_names and options.get("image_ids") != "id":
        layouts = _list_image_offsets(layouts[0], pair.truth)
    return dataset, RawDetections(layouts, class_keys=pair.class_keys, is_array=True)


def read_array_truth(
    source: Any, options: Mapping[str, Any], image_sizes: FloatArray | None = None
) -> Dataset:
    """Read the ground truth in `source`, for detections that identify their images themselves."""
    source = normalize_container(source)
    if coco_objects.is_coco_results(source) or get_ultralytics_images(source):
        raise make_swapped_arguments_error()
    if coco_objects.is_coco_object(source):
        dataset = coco_objects.read_truth(source)
        if image_sizes is None:
            return dataset
        return replace(dataset, truth=replace(dataset.truth, image_sizes=image_sizes))
    truth = read_box_pair(source, [], load_names_option(options)).truth
    image_ids = [*map(read_image_id, source)] if is_image_list(source) else [None]
    if None not in image_ids and len(set(image_ids)) == len(image_ids):
        truth = replace(truth, image_names=[*map(str, image_ids)])
    image_count = int(truth.image.max(initial=0)) + 1 if image_sizes is None else len(image_sizes)
    truth = replace(
        truth,
        class_names=truth.class_names or make_numeric_names(int(truth.class_id.max(initial=0)) + 1),
        has_class_list=truth.has_class_list and bool(truth.class_names),
        image_names=truth.image_names or make_numeric_names(image_count),
        image_sizes=truth.image_sizes if image_sizes is None else image_sizes,
    )
    layout = get_explicit_layout(source, options.get("truth_boxes") or options.get("boxes"))
    dataset = _make_dataset(truth, layout, fills_area=not isinstance(source, Truth))
    return dataset if isinstance(source, Truth) else replace(dataset, first_pixel=None)


def read_array_detections(
    source: Any, dataset: Dataset, options: Mapping[str, Any]
) -> RawDetections:
    """Read the detections in `source`, for a `dataset` that was read separately.

    A `Detections` is numbered as the ground truth is. Other containers have ids or names.
    """
    source = normalize_container(source)
    if coco_objects.is_coco_object(source):
        if coco_objects.is_coco_truth(source):
            raise make_swapped_arguments_error()
        return coco_objects.read_detections(source, options.get("boxes"))
    if isinstance(source, Detections):
        pair = BoxPair(dataset.truth, source, None)
        if _has_class_options(options, dataset.truth):
            pair = _add_class_keys(pair)
        # Keyed classes are validated when they are mapped.
        truth = dataset.truth if pair.class_keys is None else replace(dataset.truth, class_names=())
        truth.validate_ids(source)
        layouts = list_array_layouts(pair.detections, source.box_format)
        return RawDetections(layouts, class_keys=pair.class_keys, is_array=True)

    columns, results = read_columns(source, Detections), get_ultralytics_images(source)
    if not {"image", "class_id"} <= columns.keys():
        raise make_array_error("these detections need an image and a class_id for each box")
    class_keys = extract_keys(columns, "class_id")
    if results:
        image_keys = [Key(name=image.path) for image in results]
        class_keys = [Key(key.id, results[0].class_names.get(key.id)) for key in class_keys]
    else:
        image_keys = _read_image_keys(source) or extract_keys(columns, "image")
    layout = get_explicit_layout(source, options.get("boxes"))
    return RawDetections(
        list_array_layouts(make_detections(columns), layout),
        image_keys,
        class_keys,
        has_category_ids=bool(dataset.category_ids) and not results,
        first_pixel=0 if results else None,
        is_array=True,
    )


def get_explicit_layout(source: Any, option: BoxLayout | None) -> BoxLayout | None:
    """Return the layout that the normalized `source` has by its type, or else `option`."""
    if isinstance(source, Truth | Detections):
        return source.box_format
    return "xyxy" if get_ultralytics_images(source) else option


def list_array_layouts[Boxes: (Truth, Detections)](
    boxes: Boxes, explicit_layout: BoxLayout | None
) -> list[Interpretation[Layout[Boxes]]]:
    """List the valid layouts of `boxes`, or only `explicit_layout` if that is given."""
    input_name = "ground truth" if isinstance(boxes, Truth) else "detections"

    def make_problem(row: int, message: str) -> Problem:
        coordinates = boxes.boxes[row].tolist()
        return Problem("bad_row", f"row {row} of the {input_name} is {coordinates}; {message}")

    if boxes.box_format == "yolo":
        return make_explicit_layouts(boxes)
    return list_box_layouts(boxes, explicit_layout, make_problem)


def _make_dataset(truth: Truth, layout: BoxLayout | None, *, fills_area: bool) -> Dataset:
    """If `fills_area`, an area of 0 means that of the box, as it does in torchmetrics."""
    layouts = list_array_layouts(truth, layout)
    if fills_area:
        layouts = [item._replace(value=_fill_area(item.value)) for item in layouts]
    truth = layouts[0].value.convert_boxes()
    return Dataset(truth, "darknet" if truth.box_format == "yolo" else "voc12", layouts=layouts)


def _fill_area(layout: Layout[Truth]) -> Layout[Truth]:
    truth = layout.boxes
    if truth.area is None:
        return layout
    box_area = compute_areas(truth)
    if (layout.is_normalized or truth.box_format == "yolo") and truth.image_sizes is not None:
        box_area = box_area * truth.image_sizes.prod(axis=1)[truth.image]
    area = np.where(truth.area > 0, truth.area, box_area)
    return replace(layout, boxes=replace(truth, area=area))


def _has_class_options(options: Mapping[str, Any], truth: Truth) -> bool:
    """Return whether `options` number the detector's classes differently from those of `truth`."""
    has_other_names = load_names_option(options) not in ([], list(truth.class_names))
    return has_other_names or bool(options.get("rename") or options.get("class_ids"))


def _add_class_keys(pair: BoxPair, names: Mapping[int, str] | None = None) -> BoxPair:
    """Turn the detections' class ids into keys, which have `names` if those are given."""
    if pair.class_keys is None:
        detections, ids = pair.detections, get_unique_ids(pair.detections.class_id)
        index_map = np.searchsorted(ids, range(ids.max(initial=0) + 1)).tolist()
        detections = replace(detections, class_id=renumber(detections.class_id, index_map))
        pair = BoxPair(pair.truth, detections, [*map(Key, ids.tolist())])
    name_by_id: Mapping[Any, str] = names or {}
    keys = [Key(key.id, name_by_id.get(key.id, key.name)) for key in pair.class_keys or ()]
    return pair._replace(class_keys=keys)


def _read_image_keys(source: Any) -> list[Key]:
    """Return the key of each image if `source` is a list of images, and otherwise []."""
    if not is_image_list(source):
        return []
    keys = [make_key(id_) for id_ in map(read_image_id, source) if id_ is not None]
    if len(keys) < len(source):
        raise make_array_error(
            "for this ground truth, each image's detections need an image_id: its id or file name"
        )
    return keys


def _list_image_offsets(
    default: Interpretation[Layout[Detections]], truth: Truth
) -> list[Interpretation[Layout[Detections]]]:
    """Add the case that one side counts its images from 1, if both ends of the range agree."""
    detections = default.value.boxes
    if not (len(truth) and len(detections)):
        return [default]
    offset = int(detections.image.min()) - int(truth.image.min())
    if abs(offset) != 1 or offset != int(detections.image.max()) - int(truth.image.max()):
        return [default]
    shifted = replace(default.value, boxes=replace(detections, image=detections.image - offset))
    return [
        Interpretation(
            default.value, "image ids as the ground truth's", "image_ids='id'", ID_PRIOR_MARGIN
        ),
        Interpretation(shifted, f"image ids with an offset of {offset:+}", "renumbered images"),
    ]
