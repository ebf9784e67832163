"""Detector: run a model on image files, on every core, and return its detections."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import batched
from typing import Any, Unpack

import numpy as np

from darkmap.boxes import Detections, FloatArray
from darkmap.errors import DarkmapError, ImageError, get_logger
from darkmap.inference.backends import select_backend
from darkmap.inference.image_cache import ImageCache
from darkmap.inference.image_reader import ImageReader
from darkmap.inference.loading import PredictorCache, PredictorSettings, open_predictor
from darkmap.inference.nms import concatenate_detections
from darkmap.inference.options import (
    DetectorOptions,
    parse_size,
    resolve_thread_count,
    validate_fraction,
    validate_nms_kind,
    validate_nms_threshold,
)
from darkmap.inference.predictor import Backend, Predictor, SelfHostedModel
from darkmap.inference.tiling import Tiling
from darkmap.inference.worker import ImageOutcome, ImagePrediction, Worker
from darkmap.models.base import Model
from darkmap.models.darknet.model import DarknetModel
from darkmap.models.postprocessing import Postprocessing
from darkmap.models.shapes import Size
from darkmap.opencv import use_opencv_threads
from darkmap.options import validate_count
from darkmap.system import create_thread_pool

log = get_logger(__name__)

DEFAULT_BATCH_SIZE = 4
MAX_BATCH_SIZE = 256
DEFAULT_TILE_OVERLAP = 0.5
MAX_TILE_OVERLAP = 0.9

_ESTIMATED_TILES_PER_IMAGE = 32  # the backend is selected before any image is opened

ProgressCallback = Callable[[int], object] | None  # receives the number of newly finished images


@dataclass(frozen=True)
class InferenceResult:
    """The detections of one run. The readable images are numbered consecutively."""

    detections: Detections
    image_sizes: FloatArray
    unreadable_images: dict[int, str]  # the error message, by index in the list of paths
    detector: Detector  # as it ran, such as on the CPU if the GPU was full
    views_per_image: float  # forward passes: more than 1 with tiles
    seconds_per_image: float  # without decoding the file, with all threads running


@dataclass(frozen=True)
class Detector:
    """A model, with the settings for running it. It is independent of the ground truth."""

    model: Model
    postprocessing: Postprocessing
    backend: Backend
    batch_size: int = DEFAULT_BATCH_SIZE
    thread_count: int = 1
    skip_unreadable: bool = False
    tiling: Tiling | None = None
    image_cache: ImageCache | None = None
    predictor_cache: PredictorCache | None = None

    def with_model(self, model: Model) -> Detector:
        """Return a copy that runs `model`, such as another checkpoint of the same network."""
        return copy.replace(self, model=model)

    def with_input_size(self, size: Size) -> Detector:
        """Return a copy with the input `size`. Tiles of the default size follow it."""
        tiling = self.tiling and self.tiling.with_input_size(size)
        return copy.replace(self, model=self.model.with_input_size(size), tiling=tiling)

    def with_image_cache(self, cache: ImageCache) -> Detector:
        """Return a copy that reads through `cache`. Attach all detectors before running any."""
        if not self._needs_pixels:
            cache.preprocessors.add(self.model.preprocessor)
        return copy.replace(self, image_cache=cache)

    def with_cpu_fallback(self) -> Detector:
        """Return a copy that falls back to the CPU even if the options named a GPU."""
        return copy.replace(self, backend=copy.replace(self.backend, is_device_auto=True))

    @contextmanager
    def keep_loaded(self) -> Iterator[Detector]:
        """Yield a copy that keeps its graph on the GPU, and replaces only the weights."""
        with closing(PredictorCache()) as cache:
            yield copy.replace(self, predictor_cache=cache)

    def detect(self, paths: Sequence[str], progress: ProgressCallback = None) -> InferenceResult:
        """Run the model on the image files at `paths`."""
        thresholds = [self.postprocessing.nms_threshold]
        return self.detect_with_nms_thresholds(thresholds, paths, progress)[0]

    def detect_with_nms_thresholds(
        self, thresholds: Sequence[float], paths: Sequence[str], progress: ProgressCallback = None
    ) -> list[InferenceResult]:
        """Run the model once on `paths`, and return a result for each of the NMS `thresholds`."""
        postprocessings = [
            copy.replace(self.postprocessing, nms_threshold=threshold) for threshold in thresholds
        ]
        reader = ImageReader(
            self.model.preprocessor,
            self.image_cache,
            needs_pixels=self._needs_pixels,
            skip_unreadable=self.skip_unreadable,
        )
        with ExitStack() as stack:
            if not isinstance(self.model, SelfHostedModel):
                stack.enter_context(use_opencv_threads(1))
            predictor = self._load_predictor(reader, paths, stack)
            worker = Worker(self.model, predictor, reader, postprocessings)
            outcomes = self._run_worker(worker, predictor, paths, progress)
        return [
            _collect_result(
                outcomes,
                index,
                copy.replace(self, postprocessing=postprocessing, backend=predictor.backend),
                predictor.worker_count,
            )
            for index, postprocessing in enumerate(postprocessings)
        ]

    def describe(self) -> dict[str, Any]:
        """Return the model and its settings, as the `run` of a result records them."""
        return {
            **self.model.describe(),
            **self.postprocessing.describe(),
            "tile": list(self.tiling.tile_size) if self.tiling else None,
            "tile_overlap": self.tiling.overlap if self.tiling else None,
            "engine": self.backend.engine,
            "device": self.backend.device,
            "half": self.backend.half,
        }

    @property
    def non_default_options(self) -> dict[str, str | float]:
        """The options whose values differ from the model's defaults."""
        options: dict[str, str | float] = {}
        if self.model.input_shape.size != self.model.default_size:
            options["size"] = str(self.model.input_shape.size)
        for option, (field, _) in _POSTPROCESSING_OPTIONS.items():
            value = getattr(self.postprocessing, field)
            if value != getattr(self.model.postprocessing, field):
                options[option] = value
        if self.tiling:
            options |= {"tile": str(self.tiling.tile_size), "tile_overlap": self.tiling.overlap}
        return options

    @property
    def _needs_pixels(self) -> bool:
        return self.tiling is not None or isinstance(self.model, SelfHostedModel)

    def _load_predictor(
        self, reader: ImageReader, paths: Sequence[str], stack: ExitStack
    ) -> Predictor:
        """Load the model until `stack` closes. While a GPU starts, `reader` decodes `paths`."""
        settings = PredictorSettings(
            self.backend,
            self.postprocessing.min_score,
            self.batch_size,
            self.thread_count,
            _estimate_view_count(len(paths), self.tiling),
        )
        open_model = self.predictor_cache.open_predictor if self.predictor_cache else open_predictor
        if self.backend.gpu_index is None:
            return stack.enter_context(open_model(self.model, settings))
        with reader.prefetch_images(paths, max(self.thread_count // 2, 1)):
            return stack.enter_context(open_model(self.model, settings))

    def _run_worker(
        self, worker: Worker, predictor: Predictor, paths: Sequence[str], progress: ProgressCallback
    ) -> list[ImageOutcome]:
        outcomes: list[ImageOutcome] = []
        batches: Iterator[list[ImageOutcome]]
        pool_size = max(predictor.worker_count, self.thread_count)
        with (
            create_thread_pool(pool_size) as image_pool,
            create_thread_pool(pool_size) as tile_pool,
        ):
            path_batches = batched(paths, predictor.batch_size, strict=False)
            # A user's function may depend on thread-local state, so it runs on the calling thread.
            is_function = isinstance(self.model, SelfHostedModel)
            if self.tiling and is_function:
                batches = map(partial(worker.detect_tiles, self.tiling, map), paths)
            elif self.tiling:
                detect_tiles = partial(worker.detect_tiles, self.tiling, tile_pool.map)
                batches = image_pool.map(detect_tiles, paths)
            elif is_function:
                image_batches = image_pool.map(
                    worker.read_batch, path_batches, buffersize=pool_size
                )
                batches = map(worker.detect_images, image_batches)
            else:
                batches = image_pool.map(worker.detect_batch, path_batches)
            for batch in batches:
                outcomes += batch
                if progress:
                    progress(len(batch))
        return outcomes


# The field of `Postprocessing` that each option sets, and its validator.
_POSTPROCESSING_OPTIONS: dict[str, tuple[str, Callable[[object], Any]]] = {
    "nms": ("nms_threshold", validate_nms_threshold),
    "nms_kind": ("nms_kind", validate_nms_kind),
    "min_score": ("min_score", partial(validate_fraction, "min_score", minimum=0, maximum=1)),
}


def create_detector(
    model: Model, image_count: int, run_count: int = 1, **options: Unpack[DetectorOptions]
) -> Detector:
    """Create a detector on the backend that suits `run_count` runs over `image_count` images."""
    batch_size = validate_count("batch", options.get("batch", DEFAULT_BATCH_SIZE), MAX_BATCH_SIZE)
    thread_count = resolve_thread_count(options.get("threads"))
    model, postprocessing = apply_model_options(model, options)
    tiling = _create_tiling(model, options)
    if isinstance(model, SelfHostedModel):
        backend = Backend("python")
    else:
        view_count = _estimate_view_count(image_count, tiling)
        backend = select_backend(model, view_count, run_count, options)
        log.info(f"running {backend}, in {_describe_precision(model, backend)}")
    return Detector(
        model,
        postprocessing,
        backend,
        batch_size,
        thread_count,
        options.get("skip_unreadable", False),
        tiling,
    )


def apply_model_options[M: Model](model: M, options: Mapping[str, Any]) -> tuple[M, Postprocessing]:
    """Return `model` at the input size in `options`, and its postprocessing under `options`.

    An option that `model` does not support is ignored, since it may be meant for another source.
    """
    if (size := options.get("size")) is not None and "size" in model.supported_options:
        model = model.with_input_size(parse_size("size", size))
    overrides = {
        field: validate_value(value)
        for option, (field, validate_value) in _POSTPROCESSING_OPTIONS.items()
        if (value := options.get(option)) is not None and option in model.supported_options
    }
    return model, copy.replace(model.postprocessing, **overrides)


def _describe_precision(model: Model, backend: Backend) -> str:
    if backend.half:
        return "reduced precision, so the metrics are approximate"
    return "FP32" if isinstance(model, DarknetModel) else "the model's own precision"


def _create_tiling(model: Model, options: DetectorOptions) -> Tiling | None:
    tile, overlap = options.get("tile"), options.get("tile_overlap")
    if tile is None or tile is False:
        if overlap is not None:
            raise DarkmapError("--tile-overlap requires --tile", kind="inapplicable_option")
        return None
    overlap = DEFAULT_TILE_OVERLAP if overlap is None else overlap
    overlap = validate_fraction("tile_overlap", overlap, 0, MAX_TILE_OVERLAP)
    if tile is not True:
        return Tiling(parse_size("tile", tile), overlap)
    if isinstance(model, SelfHostedModel):
        raise DarkmapError(
            "a function has no input size, so tile must be a size such as 640x480",
            kind="invalid_option",
        )
    return Tiling(model.input_shape.size, overlap, follows_input_size=True)


def _estimate_view_count(image_count: int, tiling: Tiling | None) -> int:
    return image_count * _ESTIMATED_TILES_PER_IMAGE if tiling else image_count


def _collect_result(
    outcomes: list[ImageOutcome], threshold_index: int, detector: Detector, worker_count: int
) -> InferenceResult:
    """Collect the detections for the NMS threshold at `threshold_index` from `outcomes`."""
    unreadable_images = {
        index: outcome for index, outcome in enumerate(outcomes) if isinstance(outcome, str)
    }
    predictions = [outcome for outcome in outcomes if isinstance(outcome, ImagePrediction)]
    if not predictions:
        raise ImageError(
            f"no image could be read; the first error is {unreadable_images[0]}",
            kind="unreadable_file",
        )
    image_detections = [prediction.detections[threshold_index] for prediction in predictions]
    views_per_image = sum(prediction.view_count for prediction in predictions) / len(predictions)
    # The median excludes an engine's slow first batches.
    timings = sorted(prediction.seconds_per_view[threshold_index] for prediction in predictions)
    seconds_per_view = timings[len(timings) // 2]
    return InferenceResult(
        concatenate_detections(image_detections, np.arange(len(predictions), dtype=np.int32)),
        np.array([prediction.image_size for prediction in predictions], np.float64),
        unreadable_images,
        detector,
        views_per_image,
        seconds_per_view * views_per_image / worker_count,
    )
