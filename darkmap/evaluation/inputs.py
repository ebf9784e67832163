"""Loads and validates a run's dataset and sources, so that errors precede the slow work."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from darkmap.alignment.arrays import read_array_pair, read_array_truth
from darkmap.datasets import find_training_overlap, load_dataset, require_images
from darkmap.errors import DarkmapError, ProblemList, format_examples, get_logger
from darkmap.evaluation.options import select_protocol
from darkmap.evaluation.thresholds import load_thresholds
from darkmap.files import StrPath, is_path
from darkmap.formats.dataset import Dataset
from darkmap.formats.dataset_options import DatasetOptions
from darkmap.options import get_option_names, reject_inapplicable_options
from darkmap.scoring import Protocol
from darkmap.sources import (
    DetectionSource,
    SourceKind,
    SourceSpec,
    parse_sources,
    start_loading_sources,
    validate_options,
)
from darkmap.sources.base import Options
from darkmap.sources.parsing import ExpectedSources
from darkmap.sources.saved import ArraySource
from darkmap.sources.validation import BOX_LAYOUT_OPTION_NAMES

log = get_logger(__name__)

_PATH_OPTION_NAMES = ("valid", "image_set", "names")
_DATASET_FILE_OPTION_NAMES = get_option_names(DatasetOptions) - BOX_LAYOUT_OPTION_NAMES


@dataclass(frozen=True)
class Inputs:
    """A dataset, the sources of detections on it, and the rules for scoring them."""

    dataset: Dataset
    sources: Sequence[DetectionSource]
    protocol: Protocol
    options: Options

    @property
    def input_paths(self) -> list[StrPath]:
        """Every file that the run reads, which no output may replace."""
        source_paths = (path for source in self.sources for path in source.input_paths)
        return [*list_dataset_paths(self.dataset, self.options), *source_paths]

    @property
    def image_count(self) -> int:
        """The number of images that the models run on, which is the total of `progress`."""
        model_count = sum(source.is_model for source in self.sources)
        return model_count * len(self.dataset.truth.image_paths)


def load_inputs(
    data: Any,
    source_arguments: Sequence[object],
    options: Options,
    *,
    expected: ExpectedSources = "any",
    extra_options: Collection[str] = (),
    run_count: int = 1,
    image_sizes: ArrayLike | None = None,
) -> Inputs:
    """Load `data` and the sources in `source_arguments`, and validate `options` against them.

    Parameters
    ----------
    data
        A path, a Dataset, or ground truth in memory.
    source_arguments, expected
        As `parse_sources` takes them.
    options
        The run's options. Keys that no stage declares are ignored.
    extra_options
        The names of source-specific options that the caller itself applies.
    run_count
        The expected number of passes of each model, which influences the choice of engine.
    image_sizes
        Each image's width and height, for boxes that are given without them.
    """
    options = _materialize_options(options)
    specs = parse_sources(source_arguments, expected)
    has_model = any(spec.kind.is_model for spec in specs)
    select_protocol(options, "darknet")  # rejects invalid settings before any file is read
    sizes = None if image_sizes is None else _convert_image_sizes(image_sizes)
    if _is_in_memory(data):
        reason = "applies only to a dataset that is read from files, not to arrays"
        reject_inapplicable_options(options, _DATASET_FILE_OPTION_NAMES, reason)
    is_array_pair = [(spec.kind, spec.names) for spec in specs] == [(SourceKind.ARRAYS, None)]
    if _is_in_memory(data) and is_array_pair:
        dataset, detections = read_array_pair(data, specs[0].value, options, sizes)
        sources: list[DetectionSource] = [ArraySource(specs[0].value, options, dataset, detections)]
    else:
        dataset, sources = _load_dataset_and_sources(data, specs, options, run_count, sizes)
    validate_options(sources, options, extra_options)
    protocol = select_protocol(options, "darknet" if has_model else dataset.protocol)
    return Inputs(dataset, sources, protocol, options)


def list_dataset_paths(dataset: Dataset, options: Options) -> list[StrPath]:
    """Return the files of `dataset`, its images, and the files that `options` name."""
    named_paths = [dataset.info.path, *map(options.get, _PATH_OPTION_NAMES)]
    if thresholds := options.get("thresholds"):
        named_paths.append(thresholds.path)
    return [*filter(is_path, named_paths), *dataset.files, *dataset.truth.image_paths]


def _materialize_options(options: Options) -> Options:
    """Return `options` with every value in a form that can be read more than once."""
    materialized = {
        name: list(value) if isinstance(value, Iterator) else value
        for name, value in options.items()
    }
    if materialized.get("thresholds") is not None:
        materialized["thresholds"] = load_thresholds(materialized["thresholds"])
    return materialized


def _convert_image_sizes(image_sizes: ArrayLike) -> NDArray[Any]:
    try:
        return np.asarray(image_sizes)
    except ValueError as error:
        message = "image_sizes must have one width and one height for each image"
        raise DarkmapError(message, kind="invalid_array") from error


def _load_dataset_and_sources(
    data: Any, specs: Sequence[SourceSpec], options: Options, run_count: int, image_sizes: Any
) -> tuple[Dataset, list[DetectionSource]]:
    """Load both, and report the problems of the models and of the dataset in one error."""
    has_model = any(spec.kind.is_model for spec in specs)
    problems = ProblemList()
    with problems.collect():
        source_factories = start_loading_sources(specs, options, run_count)
    with problems.collect():
        dataset = _load_dataset(data, options, image_sizes)
        if has_model:
            require_images(dataset)
    problems.raise_if_any()
    if has_model and is_path(data) and (leaked_images := find_training_overlap(dataset, options)):
        log.warning(
            f"{len(leaked_images):,} of the {len(dataset.truth.image_paths):,} images are also in "
            f"the training list, which inflates the mAP: {format_examples(leaked_images)}"
        )
    return dataset, [create_source(dataset) for create_source in source_factories]


def _load_dataset(data: Any, options: Options, image_sizes: Any) -> Dataset:
    if _is_in_memory(data):
        return read_array_truth(data, options, image_sizes)
    dataset: Dataset = load_dataset(data, options) if is_path(data) else data
    if image_sizes is None:
        return dataset
    return replace(dataset, truth=replace(dataset.truth, image_sizes=image_sizes))


def _is_in_memory(data: object) -> bool:
    return not (is_path(data) or isinstance(data, Dataset))
