"""From a source of detections to a Result."""

from collections.abc import Sequence
from dataclasses import replace

from darkmap.alignment import align
from darkmap.alignment.class_names import parse_rename
from darkmap.evaluation.inputs import Inputs, list_dataset_paths
from darkmap.evaluation.thresholds import log_pipeline_mismatch
from darkmap.formats.dataset import Dataset
from darkmap.result import Result
from darkmap.scoring import Protocol
from darkmap.sources import DetectionSource, SourceOutput
from darkmap.sources.base import ProgressCallback


def evaluate_source(
    inputs: Inputs, source: DetectionSource, progress: ProgressCallback = None
) -> Result:
    """Score the detections of `source` on the dataset of `inputs`."""
    return score_output(source.read_detections(inputs.dataset, progress), inputs.protocol)


def evaluate_sources(inputs: Inputs, progress: ProgressCallback = None) -> list[Result]:
    """Score every source of `inputs` on the same images. Return the results in their order."""
    sources = dict(enumerate(_share_image_cache(inputs.sources)))
    model_sources = {index: source for index, source in sources.items() if source.is_model}
    saved_sources = {index: source for index, source in sources.items() if not source.is_model}

    def evaluate_all(selected: dict[int, DetectionSource], dataset: Dataset) -> dict[int, Result]:
        selected_inputs = replace(inputs, dataset=dataset)
        return {
            index: evaluate_source(selected_inputs, source, progress)
            for index, source in selected.items()
        }

    if inputs.options.get("skip_unreadable"):
        # The models determine which images are readable, so they must run first.
        results = evaluate_all(model_sources, inputs.dataset)
        skipped_paths = {path for result in results.values() for path in result.run["skipped"]}
        results |= evaluate_all(saved_sources, _exclude_images(inputs.dataset, skipped_paths))
    else:
        # Saved detections come first, so that an error in them does not waste a model's run.
        results = evaluate_all(saved_sources | model_sources, inputs.dataset)
    return [results[index] for index in sources]


def score_output(
    output: SourceOutput, protocol: Protocol, *, check_class_order: bool = True
) -> Result:
    """Align `output` with its ground truth and score it under `protocol`.

    With `check_class_order`, it is an error if another class order fits the boxes far better.
    """
    return score_under_protocols(output, [protocol], check_class_order=check_class_order)[0]


def score_under_protocols(
    output: SourceOutput, protocols: Sequence[Protocol], *, check_class_order: bool = True
) -> list[Result]:
    """Align `output` with its ground truth once, and score it under each of `protocols`."""
    dataset, options = output.dataset, output.options
    alignment = align(dataset, output.detections, options, check_class_order=check_class_order)
    run = output.info.to_dict()
    if output.inference is not None and alignment.model_names:
        run |= {"names": list(alignment.model_names), "rename": parse_rename(options.get("rename"))}
    if dataset.info.path is not None:
        run["dataset"] = dataset.describe()
    if run:
        run["images"] = len(alignment.truth.image_names)
    if thresholds := options.get("thresholds"):
        log_pipeline_mismatch(thresholds, run)
    input_paths = [*list_dataset_paths(dataset, options), *output.input_paths]
    classes = options.get("classes")
    return [
        replace(
            Result.from_boxes(*alignment.prepare_scoring(protocol), classes=classes, run=run),
            input_paths=input_paths,
        )
        for protocol in protocols
    ]


def _share_image_cache(sources: Sequence[DetectionSource]) -> Sequence[DetectionSource]:
    """Give the models among `sources` one image cache, so that each image is decoded once."""
    if sum(source.is_model for source in sources) < 2:
        return sources
    from darkmap.inference.image_cache import ImageCache
    from darkmap.sources.model import ModelSource

    cache = ImageCache()
    return [
        source.with_detector(source.detector.with_image_cache(cache))
        if isinstance(source, ModelSource)
        else source
        for source in sources
    ]


def _exclude_images(dataset: Dataset, excluded_paths: set[str]) -> Dataset:
    if not excluded_paths:
        return dataset
    image_paths = enumerate(dataset.truth.image_paths)
    return dataset.select_images([i for i, path in image_paths if path not in excluded_paths])
