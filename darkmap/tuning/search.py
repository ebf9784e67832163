"""Evaluate one model at several input sizes and NMS thresholds."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from darkmap.errors import DarkmapError
from darkmap.evaluation import Inputs, score_output
from darkmap.inference.image_cache import ImageCache
from darkmap.inference.predictor import SelfHostedModel
from darkmap.models.base import Model
from darkmap.models.shapes import Size
from darkmap.result import Result
from darkmap.sources import SourceOutput
from darkmap.sources.base import ProgressCallback
from darkmap.sources.model import ModelSource
from darkmap.tuning.options import sort_sizes
from darkmap.tuning.settings import Setting, release_unselected_results
from darkmap.tuning.thresholds import Objective

_DEFAULT_NMS_THRESHOLDS = (0.3, 0.45, 0.6)


class GridSearch:
    """The model of `inputs` runs once for each size, and each image is decoded once for all.

    Empty `sizes` or `nms_thresholds` select the defaults, where the model supports the option.
    """

    def __init__(
        self, inputs: Inputs, sizes: Sequence[Size], nms_thresholds: Sequence[float]
    ) -> None:
        (source,) = inputs.sources
        assert isinstance(source, ModelSource)
        detector, model = source.detector, source.detector.model
        detectors = [detector]
        if "size" in model.supported_options:
            detectors = list(map(detector.with_input_size, sizes or _list_default_sizes(model)))
        if len(detectors) > 1:
            cache = ImageCache()
            detectors = [item.with_image_cache(cache) for item in detectors]
        self.sources = list(map(source.with_detector, detectors))
        self._inputs = inputs
        self._has_nms = (
            "nms" in model.supported_options and detector.postprocessing.nms_kind != "none"
        )
        default_nms = model.postprocessing.nms_threshold
        default_thresholds = {default_nms, *(_DEFAULT_NMS_THRESHOLDS if self._has_nms else ())}
        self._nms_thresholds = nms_thresholds or sorted(default_thresholds)

    def run(
        self,
        objective: Objective,
        apply_groups: Callable[[Result], Result],
        progress: ProgressCallback,
    ) -> list[Setting]:
        """Return every setting. Only one of each size retains its result, to save memory."""
        settings: list[Setting] = []
        skipped_image_sets = set()
        for source in self.sources:
            with _suppress_repeated_messages("darkmap.sources", is_repeated=bool(settings)):
                outputs = source.read_detections_by_nms(
                    self._inputs.dataset, self._nms_thresholds, progress
                )
            skipped_image_sets.add(tuple(outputs[0].info.skipped_images or ()))
            if len(skipped_image_sets) > 1:
                raise DarkmapError(
                    "images changed during the run, so the sizes cannot be compared",
                    kind="unreadable_file",
                )
            for output in outputs:
                with _suppress_repeated_messages("darkmap", is_repeated=bool(settings)):
                    result = apply_groups(score_output(output, self._inputs.protocol))
                settings.append(self._create_setting(output, result))
            release_unselected_results(settings[-len(outputs) :], objective)
        return settings

    def _create_setting(self, output: SourceOutput, result: Result) -> Setting:
        assert output.inference is not None
        inference, model = output.inference, output.inference.detector.model
        nms = inference.detector.postprocessing.nms_threshold
        is_function = isinstance(model, SelfHostedModel)
        size = None if is_function else model.input_shape.size
        return Setting(
            result,
            width=size.width if size else None,
            height=size.height if size else None,
            nms=nms if self._has_nms else None,
            milliseconds=1000 * inference.seconds_per_image,
            multiply_adds=0 if is_function else model.multiply_adds * inference.views_per_image,
            is_default_size=size in (None, model.default_size),
            is_default_nms=nms == model.postprocessing.nms_threshold,
            is_size_fixed="size" not in model.supported_options,
        )


def _list_default_sizes(model: Model) -> list[Size]:
    """Return the size of `model`, and the valid sizes closest to a quarter less and more."""
    sizes = [model.input_shape.size]
    for sign in (-1, 1):
        with suppress(DarkmapError):
            stride = model.max_stride
            cell_counts = [round(dimension / stride) for dimension in model.input_shape.size]
            dimensions = (
                stride * (count + sign * max(round(count / 4), 1)) for count in cell_counts
            )
            sizes.append(model.with_input_size(Size(*dimensions)).input_shape.size)
    return sort_sizes(sizes)


@contextmanager
def _suppress_repeated_messages(logger_name: str, *, is_repeated: bool) -> Iterator[None]:
    """Messages on the dataset are the same for every setting, so only the first logs them."""
    logger = logging.getLogger(logger_name)
    level = logger.level
    logger.setLevel(logging.ERROR if is_repeated else level)
    try:
        yield
    finally:
        logger.setLevel(level)
