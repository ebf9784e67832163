"""ModelSource: detections from running a model on a dataset's images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, cast

from darkmap.alignment import resolve_model_names
from darkmap.errors import DarkmapError, format_count, format_examples, get_logger
from darkmap.files import StrPath, is_path
from darkmap.formats.dataset import Dataset
from darkmap.formats.raw_detections import ModelClasses, RawDetections
from darkmap.inference.backends import preload_engine
from darkmap.inference.detector import Detector, InferenceResult, create_detector
from darkmap.inference.options import DetectorOptions, HardwareOptions
from darkmap.inference.predictor import SelfHostedModel
from darkmap.models.base import Model
from darkmap.models.darknet.cfg import read_cfg
from darkmap.models.darknet.layers import Network
from darkmap.models.darknet.model import load_darknet_model
from darkmap.options import get_option_names, select_options
from darkmap.sources.base import Options, ProgressCallback, SourceInfo, SourceOutput
from darkmap.sources.function import FunctionModel
from darkmap.sources.parsing import SourceKind, SourceSpec
from darkmap.sources.validation import CLASS_OPTION_NAMES, get_dataset_layout_options

log = get_logger(__name__)

# The Detector applies these to every model. A model lists the others that it supports.
_DETECTOR_OPTION_NAMES = frozenset({"skip_unreadable", "tile", "tile_overlap"})


@dataclass(frozen=True)
class ModelSource:
    """A model with its detector. `class_names` is empty if its classes are the dataset's."""

    detector: Detector
    options: Options
    supported_options: frozenset[str]
    class_names: Sequence[str]

    is_model = True

    @classmethod
    def create(cls, model: Model, options: Options, run_count: int, dataset: Dataset) -> Self:
        """Validate `model` against the classes of `dataset`, and select its engine."""
        image_count = len(dataset.truth.image_paths)
        detector = create_detector(
            model, image_count, run_count, **select_options(options, DetectorOptions)
        )
        class_names = resolve_model_names(dataset, _describe_classes(detector), options)
        is_function = isinstance(model, SelfHostedModel)  # which selects its own hardware
        supported_options = (
            model.supported_options
            | _DETECTOR_OPTION_NAMES
            | ({"batch"} if is_function else get_option_names(HardwareOptions))
            | CLASS_OPTION_NAMES
            | get_dataset_layout_options(dataset)
        )
        return cls(detector, options, supported_options, class_names)

    @property
    def name(self) -> str:
        model = self.detector.model
        return str(model.files[0] if model.files else model.path)

    @property
    def input_paths(self) -> Sequence[StrPath]:
        names = self.options.get("names")
        return [*self.detector.model.files, *([names] if is_path(names) else [])]

    def with_detector(self, detector: Detector) -> Self:
        """Return this source with `detector`, whose model must have the same classes."""
        return replace(self, detector=detector)

    def read_detections(self, dataset: Dataset, progress: ProgressCallback = None) -> SourceOutput:
        inference = self.detector.detect(dataset.truth.image_paths, progress)
        return self._create_outputs(dataset, [inference])[0]

    def read_detections_by_nms(
        self, dataset: Dataset, nms_thresholds: Sequence[float], progress: ProgressCallback = None
    ) -> list[SourceOutput]:
        """Return one output for each of `nms_thresholds`, from a single pass over the images."""
        inferences = self.detector.detect_with_nms_thresholds(
            nms_thresholds, dataset.truth.image_paths, progress
        )
        return self._create_outputs(dataset, inferences)

    def _create_outputs(
        self, dataset: Dataset, inferences: Sequence[InferenceResult]
    ) -> list[SourceOutput]:
        image_paths, unreadable_images = dataset.truth.image_paths, inferences[0].unreadable_images
        skipped_images = [*dataset.missing_images, *(image_paths[i] for i in unreadable_images)]
        if skipped_images:
            log.warning(
                f"skipped {format_count(len(skipped_images), 'missing or unreadable image')}, "
                f"with their labels: {format_examples(skipped_images, 10)}"
            )
        if unreadable_images:
            dataset = dataset.select_images(
                [index for index in range(len(image_paths)) if index not in unreadable_images]
            )
        dataset_files = {
            key: path
            for key, path in (
                ("data", dataset.info.path),
                ("valid", dataset.info.list_file or dataset.info.path),
            )
            if path is not None
        }
        return [
            SourceOutput(
                dataset,
                RawDetections.from_model(
                    inference.detections,
                    _describe_classes(inference.detector),
                    inference.image_sizes,
                ),
                SourceInfo(dataset_files, inference.detector.describe(), skipped_images),
                self.options,
                self.input_paths,
                inference,
            )
            for inference in inferences
        ]


def load_models(specs: Sequence[SourceSpec], options: Options) -> list[Model]:
    """Load the model of each of `specs`. A .cfg that several of them share is parsed once."""
    if any(spec.kind is SourceKind.WEIGHTS for spec in specs):  # PyTorch runs no other kind
        preload_engine(select_options(options, HardwareOptions))
    networks = {
        cfg: read_cfg(cfg) for cfg in dict.fromkeys(s.cfg for s in specs) if cfg is not None
    }
    models = [
        _load_model(spec, networks[spec.cfg] if spec.cfg else None, options) for spec in specs
    ]
    used_files = {str(path) for model in models for path in model.files}
    for spec in specs:
        if spec.cfg is not None and str(spec.cfg) not in used_files:
            raise DarkmapError(
                f"a .cfg does not apply to {spec.value}, which is not an export of a Darknet "
                "network; omit it",
                kind="invalid_argument",
                file=spec.cfg,
            )
    return models


def _load_model(spec: SourceSpec, network: Network | None, options: Options) -> Model:
    fork, letter_box = options.get("fork"), options.get("letter_box", False)
    if spec.kind is SourceKind.ONNX:
        from darkmap.models.onnx.model import load_onnx_model  # it imports the onnx library

        return load_onnx_model(spec.value, network, fork=fork, letter_box=letter_box)
    if spec.kind is SourceKind.FUNCTION:
        # A Detector never builds the graph of a SelfHostedModel, so it needs only part of Model.
        return cast(Model, FunctionModel(spec.value))
    assert network is not None  # parse_sources rejects weights without a .cfg
    return load_darknet_model(network, spec.value, fork=fork or "alexeyab", letter_box=letter_box)


def _describe_classes(detector: Detector) -> ModelClasses:
    model = detector.model
    return ModelClasses(
        model.class_count, model.class_names, *model.class_count_location, detector.postprocessing
    )
