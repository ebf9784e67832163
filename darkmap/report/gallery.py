"""Select the gallery's images, and serialize their boxes for every threshold."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from darkmap.analysis import Analysis
from darkmap.analysis.error_analysis import ErrorKind
from darkmap.analysis.sweep import ThresholdSweep
from darkmap.boxes import BoolArray, FloatArray, IntArray
from darkmap.errors import escape_control_characters
from darkmap.files import StrPath
from darkmap.report.annotated_images import (
    RenderedImage,
    compute_pixel_scale,
    get_frame_size,
    render_images,
)
from darkmap.report.outcomes import MAX_BOXES_PER_ROLE, BoxColumns, ImageOutcomes
from darkmap.report.tables import get_image_names
from darkmap.scoring.matching import Outcome

MAX_IMAGES = 200
MAX_OMITTED_IMAGE_NAMES = 10_000  # images outside the gallery that the page's search can find
MAX_MISCLASSIFICATIONS = 12  # rows of the page's misclassification table

# The number of images selected from each list, relative to one from each class's list.
_WORST_IMAGE_WEIGHT = 30
_CONFIDENT_FP_WEIGHT = 20
_ERROR_KIND_WEIGHT = 4
_TABLE_ROW_WEIGHT = 2  # groups, and listed misclassifications
_LOW_PRIORITY_WEIGHT = 0.5


@dataclass(frozen=True)
class Gallery:
    images: list[dict[str, Any]]  # in descending order of severity
    omitted_images: list[tuple[str, list[int]]]  # each name, with its TP, FP and FN counts
    files: dict[str, bytes]


def build_gallery(result: Analysis, sweep: ThresholdSweep, directory: StrPath) -> Gallery | None:
    """Build the gallery for a page in `directory`. Return None if `result` has no image paths."""
    paths = result.truth.image_paths
    candidates = np.flatnonzero(list(map(bool, paths)))
    if not len(candidates):
        return None
    severity_order = np.argsort(-result.mistakes.severity, kind="stable")
    ranks = _compute_selection_ranks(result, sweep, severity_order)
    candidates = candidates[np.argsort(ranks[candidates], kind="stable")]
    selected_images, names = candidates[:MAX_IMAGES].tolist(), get_image_names(result)
    outcomes = ImageOutcomes(result, selected_images)
    rendered_images, files = render_images(list(map(outcomes.annotate_image, selected_images)))
    rendered_by_image = dict(zip(selected_images, rendered_images, strict=True))
    is_selected = np.isin(severity_order, selected_images)
    entries = [
        {
            "name": escape_control_characters(names[image]),
            "original": _get_relative_url(paths[image], directory),
            **_serialize_image(outcomes, sweep, image, rendered_by_image[image]),
        }
        for image in severity_order[is_selected].tolist()
    ]
    omitted_images = [
        (escape_control_characters(names[image]), result.mistakes.by_image[image].tolist())
        for image in severity_order[~is_selected][:MAX_OMITTED_IMAGE_NAMES]
    ]
    return Gallery(entries, omitted_images, files)


def _get_relative_url(path: str, directory: StrPath) -> str | None:
    """Return the URL of `path` relative to `directory`, or None if a browser cannot load it."""
    with suppress(OSError, ValueError):  # ValueError: the paths are on different Windows drives
        if Path(path).is_file():  # false for a member of an archive
            relative_path = os.path.relpath(os.path.realpath(path), os.path.realpath(directory))
            return quote(os.fsencode(Path(relative_path).as_posix()))
    return None


def _compute_selection_ranks(
    result: Analysis, sweep: ThresholdSweep, severity_order: IntArray
) -> FloatArray:
    """Rank the images by a weighted round-robin over the page's filters; lower ranks go first.

    Every link on the page then finds some images in the gallery.
    """
    truth, detections, errors = result.truth, result.detections, result.mistakes
    fp, fn = detections[errors.fp.row], truth[errors.fn.row]
    error_images, ranks = np.append(fp.image, fn.image), np.full(result.images, np.inf)

    def add_list(images: IntArray, weight: float) -> None:
        np.minimum.at(ranks, images, np.arange(1, len(images) + 1) / weight)

    def add_list_per_key(images: IntArray, keys: IntArray, weight: float) -> None:
        images, positions = _rank_images_per_key(keys, images)
        np.minimum.at(ranks, images, (positions + 1) / weight)

    add_list(severity_order, _WORST_IMAGE_WEIGHT)
    add_list(fp.image, _CONFIDENT_FP_WEIGHT)
    add_list(fp.image[errors.fp.kind == ErrorKind.BACKGROUND], _CONFIDENT_FP_WEIGHT)
    add_list_per_key(error_images, np.append(fp.class_id, fn.class_id), 1)
    add_list_per_key(error_images, np.append(errors.fp.kind, errors.fn.kind), _ERROR_KIND_WEIGHT)
    add_list_per_key(truth.image[errors.tp], truth.class_id[errors.tp], _LOW_PRIORITY_WEIGHT)
    if result.grouping:
        error_groups = result.grouping.group_of_image[error_images]
        add_list_per_key(error_images, error_groups, _TABLE_ROW_WEIGHT)

    pairs = sweep.misclassifications[sweep.misclassifications[:, 3] > sweep.run_step]
    class_pairs = np.column_stack([truth.class_id[pairs[:, 0]], detections.class_id[pairs[:, 1]]])
    _, cells, counts = np.unique(class_pairs, axis=0, return_inverse=True, return_counts=True)
    cells, pair_images = cells.ravel(), truth.image[pairs[:, 0]]
    is_listed = np.isin(cells, np.argsort(-counts, kind="stable")[:MAX_MISCLASSIFICATIONS])
    add_list_per_key(pair_images[is_listed], cells[is_listed], _TABLE_ROW_WEIGHT)
    add_list_per_key(pair_images, cells, _LOW_PRIORITY_WEIGHT)
    return ranks


def _rank_images_per_key(keys: IntArray, images: IntArray) -> tuple[IntArray, IntArray]:
    """Return the distinct images of each key, and their ranks by descending box count."""
    image_count = int(images.max(initial=0)) + 1
    pairs, counts = np.unique(keys.astype(np.int64) * image_count + images, return_counts=True)
    pairs = pairs[np.lexsort((-counts, pairs // image_count))]
    sorted_keys = pairs // image_count
    return pairs % image_count, np.arange(len(pairs)) - np.searchsorted(sorted_keys, sorted_keys)


def _serialize_image(
    outcomes: ImageOutcomes, sweep: ThresholdSweep, image: int, rendered_image: RenderedImage
) -> dict[str, Any]:
    """Serialize `image` for gallery.js. The counts include boxes beyond the drawing limit."""
    result = outcomes.result
    scale = compute_pixel_scale(get_frame_size(result.truth, image), rendered_image["view"][2:])
    object_rows = outcomes.find_object_rows(image)
    is_counted = result.matches.is_counted[object_rows, 0]
    ignored_rows, object_rows = object_rows[~is_counted], object_rows[is_counted]
    detection_rows = outcomes.find_detection_rows(image)
    is_tp = result.outcome[detection_rows] == Outcome.TP
    tp_rows, fp_rows = detection_rows[is_tp], detection_rows[~is_tp]

    def count_by_step(rows: IntArray) -> list[int]:
        histogram = np.bincount(sweep.detection_end_steps[rows], minlength=sweep.run_step + 1)
        return [
            *histogram[:0:-1].cumsum()[::-1].tolist(),
            int(result.is_above_threshold[rows].sum()),
        ]

    def serialize_objects(rows: IntArray) -> list[list[float]]:
        columns, end_steps = outcomes.select_objects(rows), sweep.object_end_steps[rows]
        return _serialize_boxes(columns, scale, end_steps, result.is_detected[rows])

    def serialize_detections(rows: IntArray) -> list[list[float]]:
        columns, end_steps = outcomes.select_detections(rows), sweep.detection_end_steps[rows]
        return _serialize_boxes(columns, scale, end_steps, result.is_above_threshold[rows])

    # Above the limit, draw the objects that become FNs at the lowest thresholds.
    fn_order = np.argsort(sweep.object_end_steps[object_rows], kind="stable")
    drawn_objects = object_rows[fn_order[: 2 * MAX_BOXES_PER_ROLE]]
    drawn_fps = fp_rows[:MAX_BOXES_PER_ROLE]
    pairs = sweep.misclassifications
    pairs = pairs[np.isin(pairs[:, 0], drawn_objects) & np.isin(pairs[:, 1], drawn_fps)]
    pairs[:, 0] = _find_indices(drawn_objects, pairs[:, 0])
    pairs[:, 1] = _find_indices(drawn_fps, pairs[:, 1])
    return {
        **rendered_image,
        "group": int(result.grouping.group_of_image[image]) if result.grouping else None,
        "counts": {
            "objects": len(object_rows),
            "tp": count_by_step(tp_rows),
            "fp": count_by_step(fp_rows),
        },
        "boxes": {
            "ignored": serialize_objects(ignored_rows[:MAX_BOXES_PER_ROLE]),
            "objects": serialize_objects(drawn_objects),
            "tp": serialize_detections(tp_rows[:MAX_BOXES_PER_ROLE]),
            "fp": serialize_detections(drawn_fps),
        },
        "misclassifications": pairs.tolist(),
    }


def _find_indices(array: IntArray, values: IntArray) -> IntArray:
    order = np.argsort(array)
    return order[np.searchsorted(array, values, sorter=order)]


def _serialize_boxes(
    boxes: BoxColumns, scale: FloatArray, end_steps: IntArray, is_above_threshold: BoolArray
) -> list[list[float]]:
    """Return a row for each of `boxes`.

    The columns are the four edges in pixels, class id, error kind, score, IoU, the counterpart's
    class id, the end step, and whether the box is above its threshold at the run step.
    """
    details = boxes.class_id, boxes.kind, boxes.score, boxes.iou, boxes.counterpart_class_id
    columns = np.column_stack([*details, end_steps, is_above_threshold]).round(3)
    rows = np.nan_to_num(np.hstack([(scale * boxes.edges).round(1), columns])).tolist()
    return [[int(value) if value.is_integer() else value for value in row] for row in rows]
