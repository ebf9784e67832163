"""The public functions `evaluate` and `score`, and the `Evaluator` class."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack, cast

from numpy.typing import ArrayLike

from darkmap.analysis.result_warnings import log_result_warnings
from darkmap.errors import DarkmapError
from darkmap.evaluation.inputs import load_inputs
from darkmap.evaluation.options import EvaluationOptions, SavedDetectionOptions, SourceOptions
from darkmap.evaluation.stages import evaluate_source
from darkmap.files import StrPath, is_path
from darkmap.formats.dataset import Dataset
from darkmap.options import reject_unknown_options, validate_count
from darkmap.result import Result
from darkmap.scoring import Protocol
from darkmap.scoring.options import ProtocolName
from darkmap.sources import SourceKind, SourceSpec
from darkmap.sources.base import Options, ProgressCallback
from darkmap.sources.parsing import ExpectedSources

if TYPE_CHECKING:
    from darkmap.inference.detector import Detector
    from darkmap.models.darknet.model import DarknetModel
    from darkmap.models.darknet.weights import Weights
    from darkmap.sources.model import ModelSource


def evaluate(
    data: StrPath,
    *model: Any,
    cfg: StrPath | None = None,
    weights: StrPath | None = None,
    **options: Unpack[EvaluationOptions],
) -> Result:
    """Run a model on a dataset and score its detections, as `darkmap map` does.

    Parameters
    ----------
    data
        The path of the dataset, in any supported format.
    *model
        A .cfg and a .weights file; an .onnx file; or a function from images to boxes.
    cfg, weights
        The two files of a Darknet model, as keywords.
    **options
        The options of `darkmap map`, such as `protocol`, `iou_thresh`, `valid` and `device`.

    Examples
    --------
    >>> darkmap.evaluate("cfg/shapes.data", "cfg/shapes.cfg", "cfg/shapes.weights")
    Result(protocol='darknet', map=0.8833, tp=170, fp=58, fn=27, classes=3)
    """
    source_arguments = [argument for argument in (cfg, *model, weights) if argument is not None]
    return _evaluate_one_source(data, source_arguments, options, "model")


def score(
    truth: Any,
    detections: Any,
    protocol: ProtocolName | Protocol | None = None,
    *,
    image_sizes: ArrayLike | None = None,
    **options: Unpack[SavedDetectionOptions],
) -> Result:
    """Score saved detections, as `darkmap score` does.

    Parameters
    ----------
    truth, detections
        Each is a path; a `Truth` or `Detections`; a mapping of columns (image, class_id, boxes,
        score); a list with one such mapping for each image; an array whose rows are image,
        class, score (detections only) and box; or loaded COCO data.
    protocol
        The scoring rules. The default depends on the format of `truth`.
    image_sizes
        Each image's width and height, for arrays that need them.
    **options
        The options of `darkmap score`, such as `iou_thresh`, `classes`, `boxes` and `names`.

    Examples
    --------
    >>> truth = {"boxes": [[10, 10, 50, 50], [60, 60, 90, 90]]}
    >>> darkmap.score(truth, {"boxes": [[12, 10, 50, 48]], "score": [0.9]}).map
    0.5
    """
    all_options = {**options, "protocol": protocol}
    return _evaluate_one_source(truth, [detections], all_options, "detections", image_sizes)


def _evaluate_one_source(
    data: Any,
    source_arguments: Sequence[object],
    options: Options,
    expected: ExpectedSources,
    image_sizes: ArrayLike | None = None,
) -> Result:
    reject_unknown_options(options, SourceOptions)
    inputs = load_inputs(
        data, source_arguments, options, expected=expected, image_sizes=image_sizes
    )
    result = evaluate_source(inputs, inputs.sources[0])
    log_result_warnings(result)
    return result


class Evaluator:
    """Loads and validates a dataset and a .cfg once, then scores any number of weights files.

    Parameters
    ----------
    data, cfg
        The path of the dataset, and of the network's .cfg file.
    runs
        The expected number of weights files, which influences the choice of engine.
    **options
        The options of `darkmap map`, such as `protocol`, `iou_thresh`, `valid` and `device`.

    Examples
    --------
    >>> evaluator = darkmap.Evaluator("cfg/shapes.data", "cfg/shapes.cfg", iou_thresh=0.75)
    >>> evaluator.evaluate("cfg/shapes.weights").protocol.iou_thresh
    0.75
    """

    def __init__(
        self,
        data: StrPath | Dataset,
        cfg: StrPath,
        *,
        runs: int = 1,
        **options: Unpack[EvaluationOptions],
    ) -> None:
        reject_unknown_options(options, SourceOptions)
        if not is_path(cfg):
            message = f"cfg must be the path of a .cfg file; found {type(cfg).__name__}"
            raise DarkmapError(message, kind="invalid_argument")
        spec = SourceSpec(SourceKind.WEIGHTS, None, cfg)
        self.inputs = load_inputs(data, [spec], options, run_count=validate_count("runs", runs))
        self.source = cast("ModelSource", self.inputs.sources[0])

    @property
    def dataset(self) -> Dataset:
        return self.inputs.dataset

    @property
    def protocol(self) -> Protocol:
        return self.inputs.protocol

    @property
    def detector(self) -> Detector:
        return self.source.detector

    @detector.setter
    def detector(self, detector: Detector) -> None:
        self.source = self.source.with_detector(detector)

    @property
    def model(self) -> DarknetModel:
        """The network, without weights."""
        return cast("DarknetModel", self.detector.model)

    def evaluate(self, weights: StrPath | Weights, progress: ProgressCallback = None) -> Result:
        """Score one weights file.

        Parameters
        ----------
        weights
            The path of the file.
        progress
            A function that is called with the number of images finished since its last call.
        """
        detector = self.detector.with_model(self.model.with_weights(weights))
        return evaluate_source(self.inputs, self.source.with_detector(detector), progress)
