"""Creates DetectionSources from their specs."""

from collections.abc import Callable, Sequence
from functools import partial

from darkmap.formats.dataset import Dataset
from darkmap.options import reject_inapplicable_options
from darkmap.sources.base import DetectionSource, Options
from darkmap.sources.parsing import SourceKind, SourceSpec
from darkmap.sources.saved import ArraySource, FileSource

type SourceFactory = Callable[[Dataset], DetectionSource]


def start_loading_sources(
    specs: Sequence[SourceSpec], options: Options, run_count: int = 1
) -> list[SourceFactory]:
    """Do the loading that needs no dataset. Return a function for each spec that completes it.

    The split lets engines import and files parse while the caller reads the dataset. `run_count`
    is the expected number of passes of each model over the images.
    """
    factories: dict[int, SourceFactory] = {}
    specs = list(specs)
    if model_specs := {index: spec for index, spec in enumerate(specs) if spec.kind.is_model}:
        # These modules import OpenCV, which saved detections do not need.
        from darkmap.sources.model import ModelSource, load_models

        models = load_models(list(model_specs.values()), options)
        for (index, spec), model in zip(model_specs.items(), models, strict=True):
            # An ONNX file that is not a Darknet export uses neither the .cfg nor its names.
            if spec.has_cfg_names and str(spec.cfg) not in map(str, model.files):
                specs[index] = spec._replace(names=None)
            source_options = _get_source_options(specs[index], options)
            factories[index] = partial(ModelSource.create, model, source_options, run_count)
    if specs and all(spec.names is not None for spec in specs):
        reason = "does not apply, because each source has a .names file among the arguments"
        reject_inapplicable_options(options, ["names"], reason)
    for index, spec in enumerate(specs):
        source_options = _get_source_options(spec, options)
        if spec.kind is SourceKind.FILE:
            factories[index] = FileSource.start_reading(spec.value, source_options)
        elif spec.kind is SourceKind.ARRAYS:
            factories[index] = partial(ArraySource.create, spec.value, source_options)
    return [factories[index] for index in range(len(specs))]


def _get_source_options(spec: SourceSpec, options: Options) -> Options:
    return options if spec.names is None else {**options, "names": spec.names}
