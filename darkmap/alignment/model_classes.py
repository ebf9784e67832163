"""The class names of a model, which its outputs only number."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from darkmap.alignment.class_names import (
    NAMES_HINT,
    are_numeric,
    assign_truth_class_names,
    load_names_option,
    parse_rename,
    resolve_rename_targets,
)
from darkmap.boxes import Truth, make_numeric_names
from darkmap.errors import DarkmapError, format_count, get_logger
from darkmap.formats.class_names import load_names
from darkmap.formats.dataset import Dataset
from darkmap.formats.names import normalize_class_name
from darkmap.formats.raw_detections import ModelClasses
from darkmap.scoring.selection import resolve_class_selection

log = get_logger(__name__)


def resolve_model_names(
    dataset: Dataset, model: ModelClasses, options: Mapping[str, Any]
) -> list[str]:
    """Return the class names of `model`, or [] if its class ids are those of `dataset`.

    This raises every class error that does not depend on the boxes, so call it before inference.
    """
    names, truth = resolve_model_classes(dataset, model, options)
    if not options.get("names") and are_numeric(model.names) and _find_model_names(dataset, model):
        log.info(f"reading the model's class names from {_get_names_path(model)}")
    resolve_class_selection(truth.class_names, options.get("classes"))
    resolve_rename_targets(parse_rename(options.get("rename")), names, truth.class_names)
    return names


def resolve_model_classes(
    dataset: Dataset, model: ModelClasses, options: Mapping[str, Any], max_class_id: int = 0
) -> tuple[list[str], Truth]:
    """Return the names as `resolve_model_names` does, and the truth with its final classes.

    `max_class_id` is the highest that the model has detected.
    """
    truth, declared_count = dataset.truth, model.class_count
    if names := load_names_option(options, model.class_count):
        _validate_name_count(names, model, "--names")
        return names, assign_truth_class_names(dataset, names)
    if model.class_count is None:
        model = replace(model, class_count=len(model.names or truth.class_names))
    if names := _find_model_names(dataset, model):
        return names, assign_truth_class_names(dataset, names)
    if not truth.has_class_list and are_numeric(truth.class_names):
        class_count = declared_count or max([max_class_id, *map(int, truth.class_names)]) + 1
        truth = assign_truth_class_names(dataset, make_numeric_names(class_count))
    else:
        _validate_dataset_order(dataset, model)
    return list(truth.class_names) if options.get("rename") else [], truth


def _find_model_names(dataset: Dataset, model: ModelClasses) -> list[str]:
    """Return the names in the model's metadata or names file, or [] if they do not apply."""
    truth = dataset.truth
    has_model_indices = not truth.has_class_list and truth.box_format == "yolo"
    if has_model_indices or model.class_count == len(truth.class_names) == 1:
        return []
    if not are_numeric(model.names):
        return list(model.names)
    path = _get_names_path(model)
    # Darknet takes the names from the .data file alone.
    if path is None or not path.is_file() or dataset.info.format == "darknet":
        return []
    names = load_names(path, model.class_count)
    if dataset.info.has_model_class_order and len(truth.class_names) == model.class_count:
        # Both lists claim the model's order. The file decides only where they contradict.
        truth_ids = {normalize_class_name(n): index for index, n in enumerate(truth.class_names)}
        is_same_order = list(truth.class_names) == names or all(
            truth_ids.get(normalize_class_name(name), index) == index
            for index, name in enumerate(names)
        )
        if is_same_order or len(names) != model.class_count:
            return []
    _validate_name_count(names, model, str(path))
    return names


def _validate_dataset_order(dataset: Dataset, model: ModelClasses) -> None:
    """Raise an error unless the class list of `dataset` is in the order of the model's outputs."""
    info, truth = dataset.info, dataset.truth
    hint = NAMES_HINT
    if (path := _get_names_path(model)) and info.format != "darknet":
        hint += f", or save that file as {path}"
    if len(truth.class_names) != model.class_count:
        raise DarkmapError(
            f"{format_count(len(truth.class_names), 'name')}, but {_describe_class_count(model)}; "
            f"to match the classes by name, {hint}",
            kind="class_count_mismatch",
            file=info.names_file or info.path,
        )
    if model.class_count != 1 and not (info.has_model_class_order and truth.has_class_list):
        raise DarkmapError(
            f"this format does not give the order of the model's classes; {hint}",
            kind="missing_class_names",
            file=info.path,
        )


def _validate_name_count(names: list[str], model: ModelClasses, origin: str) -> None:
    if model.class_count not in (None, len(names)):
        raise DarkmapError(
            f"{origin} gives {format_count(len(names), 'name')}, "
            f"but {_describe_class_count(model)}",
            kind="class_count_mismatch",
        )


def _describe_class_count(model: ModelClasses) -> str:
    if model.line is None:
        return f"{model.file or 'the model'} has {format_count(model.class_count or 0, 'class')}"
    return f"{model.file}:{model.line} has classes={model.class_count}"


def _get_names_path(model: ModelClasses) -> Path | None:
    return None if model.file is None else Path(model.file).with_suffix(".names")
