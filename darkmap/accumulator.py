"""`Accumulator`, which collects boxes batch by batch in a training loop or on several workers."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple, Self, Unpack

import numpy as np

from darkmap.alignment import align
from darkmap.alignment.array_columns import BoxPair, read_box_pair
from darkmap.alignment.arrays import get_explicit_layout, list_array_layouts, make_array_inputs
from darkmap.alignment.class_names import load_names_option
from darkmap.boxes import Detections, FloatArray, Truth, concatenate_boxes, make_numeric_names
from darkmap.errors import DarkmapError, format_examples
from darkmap.evaluation.options import select_protocol
from darkmap.evaluation.thresholds import ThresholdOptions
from darkmap.formats.arrays import (
    IMAGE_ID_KEYS,
    get_ultralytics_images,
    is_image_list,
    normalize_container,
    read_image_id,
)
from darkmap.formats.dataset_options import BoxLayout
from darkmap.formats.indexing import group_rows, renumber
from darkmap.options import reject_unknown_options
from darkmap.result import Result
from darkmap.scoring.options import ProtocolName, ScoringOptions
from darkmap.scoring.protocols import Protocol


class AccumulatorOptions(ScoringOptions, ThresholdOptions, total=False):
    """The keyword options of `Accumulator`."""


class _Batch(NamedTuple):
    """The images of one update, numbered from 0. It is immutable, so accumulators can share it."""

    truth: Truth
    detections: Detections
    image_ids: Sequence[str | None]  # one for each image
    image_sizes: FloatArray | None
    truth_layout: BoxLayout | None  # None if unknown
    detection_layout: BoxLayout | None
    is_array_truth: bool  # not from a `Truth`


class Accumulator:
    """Call `update` for each batch, then `compute`. It can be pickled, and merged with others.

    Parameters
    ----------
    protocol
        The scoring rules.
    boxes
        The layout of plain arrays, if it is not xyxy.
    names
        The class names: a list in order, or a dictionary by id.
    **options
        The scoring options of `darkmap.score`, such as `iou_thresh`, `thresholds` and `classes`.

    Examples
    --------
    >>> metric = darkmap.Accumulator("coco")
    >>> metric.update([{"boxes": [[0, 0, 9, 9]]}], [{"boxes": [[0, 0, 9, 9]], "scores": [0.9]}])
    >>> metric.compute().map
    1.0
    """

    def __init__(
        self,
        protocol: ProtocolName | Protocol = "voc12",
        *,
        boxes: BoxLayout | None = None,
        names: Sequence[str] | Mapping[int, str] = (),
        **options: Unpack[AccumulatorOptions],
    ) -> None:
        reject_unknown_options(options, AccumulatorOptions)
        self.protocol = select_protocol({**options, "protocol": protocol}, "voc12")
        self.box_format, self.names = boxes, load_names_option({"names": names})
        classes = options.get("classes")
        self.classes = classes if classes is None or isinstance(classes, str) else list(classes)
        self._batches: list[_Batch] = []

    def update(self, truth: Any, detections: Any) -> None:
        """Add whole images, as tensors on any device or as arrays. The data is copied.

        Parameters
        ----------
        truth
            A mapping with `boxes` and `labels` for each image, or another form that
            `darkmap.score` takes as arrays. An `image_id` identifies an image across calls, and
            a repeated one counts once. An `image` column applies only within this call.
        detections
            The same, with `scores`; an N x 6 array for each image; or Ultralytics' results.
        """
        truth, detections = normalize_container(truth), normalize_container(detections)
        pair = read_box_pair(truth, detections, self.names)
        is_array_truth = not isinstance(truth, Truth)
        if pair.truth.class_names and is_array_truth and not self.names:
            raise DarkmapError(
                "to pass classes by name, list them all: Accumulator(names=[...])",
                kind="missing_class_names",
            )
        self._adopt_names(pair.truth.class_names)
        if pair.class_keys is not None:
            class_ids = [self._get_class_id(str(key.name or key.id)) for key in pair.class_keys]
            class_id = renumber(pair.detections.class_id, class_ids)
            pair = pair._replace(detections=replace(pair.detections, class_id=class_id))
        indices, image_ids = _identify_images(truth, detections, pair)
        selected_truth = pair.truth.select_images(indices)
        image_sizes = selected_truth.image_sizes
        if image_sizes is None and (results := get_ultralytics_images(detections)):
            image_sizes = np.array([image.size for image in results], float)
        self._batches.append(
            _Batch(
                replace(
                    selected_truth, class_names=(), image_names=(), image_paths=(), image_sizes=None
                ),
                pair.detections.select_images(indices),
                image_ids,
                image_sizes,
                get_explicit_layout(truth, self.box_format),
                get_explicit_layout(detections, self.box_format),
                is_array_truth,
            )
        )

    def merge(self, *others: Accumulator) -> Self:
        """Append the images of `others` to this accumulator, and return it."""
        for other in others:
            if other.protocol != self.protocol:
                raise DarkmapError(
                    "accumulators must have the same protocol and settings to be merged",
                    kind="invalid_argument",
                )
            self._adopt_names(other.names)
        self._batches += [batch for other in others for batch in other._batches]
        return self

    def reset(self) -> None:
        """Discard all images, as at the start of an epoch."""
        self._batches = []

    def compute(self, *, distributed: bool = False, process_group: Any = None) -> Result:
        """Score all images so far. More can be added afterwards.

        Parameters
        ----------
        distributed
            Whether to gather the images of all ranks through `torch.distributed`. Every rank must
            then call this, and gets the same result. Without a process group, it has no effect.
        process_group
            The group to gather from, if not the default one. It implies `distributed`.
        """
        if distributed or process_group is not None:
            return self._gather_ranks(process_group).compute()
        batches = [batch for batch in self._batches if batch.image_ids]
        if not batches:
            raise DarkmapError(
                "there is nothing to score: update() has received no images", kind="empty_input"
            )
        truth, truth_layout = _join_batches(
            batches, _get_truth_parts(batches), [batch.truth_layout for batch in batches]
        )
        detections, detection_layout = _join_batches(
            batches,
            [batch.detections for batch in batches],
            [batch.detection_layout for batch in batches],
        )
        image_ids = [image_id for batch in batches for image_id in batch.image_ids]
        sizes = [batch.image_sizes for batch in batches if batch.image_sizes is not None]
        truth = replace(
            truth,
            class_names=self.names,
            image_names=make_numeric_names(len(image_ids)),
            image_sizes=np.concatenate(sizes) if len(sizes) == len(batches) else None,
        )
        pair = BoxPair(*_deduplicate_images(truth, detections, image_ids), None)
        fills_area = any(batch.is_array_truth for batch in batches)
        inputs = make_array_inputs(pair, truth_layout, detection_layout, {}, fills_area=fills_area)
        alignment = align(*inputs, {"classes": self.classes})
        return Result.from_boxes(*alignment.prepare_scoring(self.protocol), classes=self.classes)

    def _gather_ranks(self, process_group: Any) -> Accumulator:
        """Return a new accumulator with the images of every rank, in rank order."""
        try:
            from torch import distributed
        except ImportError as error:
            raise DarkmapError(
                "distributed=True requires PyTorch: pip install torch", kind="missing_dependency"
            ) from error
        if not (distributed.is_available() and distributed.is_initialized()):
            return self
        shards: list[Any] = [None] * distributed.get_world_size(process_group)
        distributed.all_gather_object(shards, self, process_group)
        combined_accumulator = copy(self)
        combined_accumulator.reset()
        return combined_accumulator.merge(*shards)

    def _get_class_id(self, name: str) -> int:
        try:
            return self.names.index(name)
        except ValueError:
            raise DarkmapError(
                f"class {name!r} is not among {format_examples(map(repr, self.names))}; "
                "add it to names",
                kind="unknown_class",
            ) from None

    def _adopt_names(self, names: Sequence[str]) -> None:
        if names and self.names and list(names) != self.names:
            raise DarkmapError(
                f"the classes were {format_examples(self.names, 8)}, "
                f"and are now {format_examples(names, 8)}",
                kind="class_names_mismatch",
            )
        self.names = self.names or list(names)


def _identify_images(
    truth: Any, detections: Any, pair: BoxPair
) -> tuple[list[int], list[str | None]]:
    """Return the indices in `pair` of the images of one update, and their `image_id`s or None."""
    if image_lists := [box_input for box_input in (truth, detections) if is_image_list(box_input)]:
        for images in image_lists:
            image_ids = _format_ids(read_image_id(image, IMAGE_ID_KEYS) for image in images)
            if any(image_ids):
                break
        return list(range(len(image_ids))), image_ids
    indices = np.union1d(pair.truth.image, pair.detections.image).tolist()
    mappings = [box_input for box_input in (truth, detections) if hasattr(box_input, "keys")]
    id_mapping: Any = next((m for m in mappings if any(key in m for key in IMAGE_ID_KEYS)), {})
    if len(indices) <= 1 and hasattr(truth, "keys"):  # one image, which may have no boxes
        return indices or [0], _format_ids([read_image_id(id_mapping, IMAGE_ID_KEYS)])
    if not len(id_mapping) or "image" in id_mapping:
        return indices, [None] * len(indices)
    names = pair.truth.image_names
    return indices, [names[index] if names else str(index) for index in indices]


def _format_ids(image_ids: Iterable[int | str | None]) -> list[str | None]:
    return [None if image_id is None else str(image_id) for image_id in image_ids]


def _get_truth_parts(batches: list[_Batch]) -> list[Truth]:
    """Fill missing areas with 0, which becomes that of the box once its layout is known."""
    has_areas = any(batch.truth.area is not None for batch in batches)
    return [
        replace(batch.truth, area=np.zeros(len(batch.truth)))
        if has_areas and batch.is_array_truth and batch.truth.area is None
        else batch.truth
        for batch in batches
    ]


def _join_batches[Boxes: (Truth, Detections)](
    batches: list[_Batch], box_sets: list[Boxes], layouts: list[BoxLayout | None]
) -> tuple[Boxes, BoxLayout | None]:
    """Concatenate one side's `box_sets`, which have `layouts`. Also return the resulting layout."""
    layout = layouts[0]
    if len({*zip(layouts, (box_set.box_format for box_set in box_sets), strict=True)}) > 1:
        box_sets = [
            list_array_layouts(box_set, batch_layout or "xyxy")[0].value.convert_boxes()
            for box_set, batch_layout in zip(box_sets, layouts, strict=True)
        ]
        if len({box_set.box_format for box_set in box_sets}) > 1:
            sizes = [batch.image_sizes for batch in batches]
            box_sets = [
                box_set.to_format("xyxy", size)
                for box_set, size in zip(box_sets, sizes, strict=True)
            ]
        layout = box_sets[0].box_format
    starts = list(accumulate((len(batch.image_ids) for batch in batches), initial=0))
    joined = concatenate_boxes(box_sets)
    offsets = np.repeat(starts[:-1], [len(box_set) for box_set in box_sets])
    return replace(joined, image=joined.image + offsets), layout


def _deduplicate_images(
    truth: Truth, detections: Detections, image_ids: Sequence[str | None]
) -> tuple[Truth, Detections]:
    """Keep the first image with each of `image_ids`, and sort by id if every image has one.

    Equal scores rank by image, so sorting makes the result independent of the sharding.
    """
    first_index: dict[str | int, int] = {}
    originals = [
        first_index.setdefault(index if image_id is None else image_id, index)
        for index, image_id in enumerate(image_ids)
    ]
    if len(first_index) < len(image_ids):
        _validate_repeats(truth, originals, image_ids)
    keys = list(first_index)
    if None not in image_ids:
        keys.sort(key=lambda key: str(key).zfill(20) if str(key).isdecimal() else str(key))
    order = [first_index[key] for key in keys]
    new_index = np.full(len(image_ids), -1, np.int32)
    new_index[order] = np.arange(len(order))
    if len(order) < len(image_ids):
        truth = truth[new_index[truth.image] >= 0]
        detections = detections[new_index[detections.image] >= 0]
    truth = replace(
        truth,
        image=new_index[truth.image],
        image_names=[*map(str, keys)],
        image_sizes=None if truth.image_sizes is None else truth.image_sizes[order],
    )
    return truth, replace(detections, image=new_index[detections.image])


def _validate_repeats(
    truth: Truth, originals: Sequence[int], image_ids: Sequence[str | None]
) -> None:
    """Raise an error if an image's ground truth differs from that of its entry in `originals`."""
    rows = group_rows(truth.image, len(originals))
    for index, original in enumerate(originals):
        if index != original and not all(
            np.array_equal(column[rows[index]], column[rows[original]])
            for column in (truth.class_id, truth.boxes)
        ):
            raise DarkmapError(
                f"image_id {image_ids[index]} was added twice with different ground truth. Call "
                "reset() between epochs; for ids that are local to a batch, use the key 'image'",
                kind="duplicate_image",
            )
