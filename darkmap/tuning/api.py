"""The entry points of tuning."""

from collections.abc import Sequence
from typing import Any, Unpack

from darkmap.analysis.result_warnings import log_result_warnings
from darkmap.errors import DarkmapError
from darkmap.evaluation import create_grouper, evaluate_source, load_inputs
from darkmap.files import StrPath
from darkmap.options import get_option_names, reject_inapplicable_options, reject_unknown_options
from darkmap.result import Result
from darkmap.sources import parse_sources
from darkmap.sources.base import Options, ProgressCallback
from darkmap.tuning.command import build_arguments
from darkmap.tuning.options import (
    SearchOptions,
    TuningOptions,
    parse_nms_thresholds,
    parse_objective,
    parse_sizes,
)
from darkmap.tuning.result import Tuning
from darkmap.tuning.settings import Setting

_DEFAULT_SIZE_COUNT = 3


def tune(
    truth: Any, source: Any, weights: StrPath | None = None, **options: Unpack[TuningOptions]
) -> Tuning:
    """Select the input size, NMS threshold and score thresholds to deploy, as `darkmap tune` does.

    Parameters
    ----------
    truth, source, weights
        A dataset and a model, as `evaluate` takes them: a .cfg and weights, an .onnx file, or a
        function. Or, for the score thresholds alone, anything that `score` takes.
    **options
        Lists of `size` and `nms`; `min_precision` or `min_recall`; `by` with `resample_groups`;
        and the options of `evaluate` or `score`.

    Examples
    --------
    >>> model = "cfg/shapes.data", "cfg/shapes.cfg", "cfg/shapes.weights"
    >>> tuning = darkmap.tune(*model, size=[64, "128x96"], nms=[0.3, 0.45], min_precision=0.8)
    >>> tuning.chosen.width, tuning.threshold.min_precision >= 0.8
    (128, True)
    """
    reject_unknown_options(options, TuningOptions)
    return TuningJob(truth, [source] if weights is None else [source, weights], options).run()


class TuningJob:
    """The tuning of one source on a dataset. The constructor validates them, and `run` is slow."""

    def __init__(self, data: Any, source_arguments: Sequence[object], options: Options) -> None:
        _validate_options(options)
        self._objective = parse_objective(options)
        sizes, nms_thresholds = (
            parse_sizes(options.get("size")),
            parse_nms_thresholds(options.get("nms")),
        )
        if any(isinstance(argument, Result) for argument in (data, *source_arguments)):
            raise DarkmapError(
                "tune does not take a Result; pass result.truth and result.detections, or a "
                "dataset and a model",
                kind="invalid_argument",
            )
        specs = parse_sources(source_arguments)
        if len(specs) != 1:
            raise DarkmapError(
                f"tune takes one model or one set of saved detections; found {len(specs)}",
                kind="invalid_argument",
            )
        # The engine is selected for the largest size.
        largest_setting = {
            "size": sizes[-1] if sizes else None,
            "nms": max(nms_thresholds, default=None),
        }
        self.inputs = load_inputs(
            data, specs, {**options, **largest_setting}, run_count=len(sizes) or _DEFAULT_SIZE_COUNT
        )
        self._apply_groups = create_grouper(
            self.inputs.options.get("by"), self.inputs.dataset.truth
        )
        self._search = None
        if specs[0].kind.is_model:
            from darkmap.tuning.search import GridSearch  # it imports OpenCV

            self._search = GridSearch(self.inputs, sizes, nms_thresholds)
        search_names = get_option_names(SearchOptions)
        self._command_arguments = build_arguments(
            "map" if self._search else "score",
            [data, *source_arguments],
            {
                name: value
                for name, value in self.inputs.options.items()
                if name not in search_names
            },
        )

    @property
    def image_count(self) -> int:
        """The number of images that the model runs on, at all sizes together."""
        return self.inputs.image_count * len(self._search.sources) if self._search else 0

    def run(self, progress: ProgressCallback = None) -> Tuning:
        if self._search:
            settings = self._search.run(self._objective, self._apply_groups, progress)
        else:
            result = evaluate_source(self.inputs, self.inputs.sources[0])
            settings = [Setting(self._apply_groups(result))]
        tuning = Tuning(settings, self._objective, self._command_arguments)
        log_result_warnings(tuning.chosen.result)
        return tuning


def _validate_options(options: Options) -> None:
    reason = "does not apply to tune, which selects it; pass --min-precision or --min-recall"
    reject_inapplicable_options(options, ["thresh", "thresholds"], reason)
    if not options.get("resample_groups"):
        reject_inapplicable_options(options, ["by"], "applies to tune only with --resample-groups")
    if options.get("by") is None:
        reject_inapplicable_options(options, ["resample_groups"], "requires --by")
