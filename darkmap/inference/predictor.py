"""Predictor: the interface between the shared pipeline and whatever runs a model."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Protocol, runtime_checkable

import numpy as np

from darkmap.boxes import FloatArray
from darkmap.errors import DarkmapError, EngineError
from darkmap.inference.image_inputs import ImageInput, ResizedImage, get_image_size
from darkmap.models.base import Model
from darkmap.models.postprocessing import Candidates

ENGINE_FAILURE_HINT = "try a lower --batch, or another --device or --engine"
_MAX_MESSAGE_LENGTH = 500

# Maps an input batch to the graph's outputs. Only one thread at a time may call a runner.
type Runner = Callable[[FloatArray], Sequence[FloatArray]]


@dataclass(frozen=True)
class Backend:
    """An engine, with its device and precision."""

    engine: str
    gpu_index: int | None = None
    half: bool = False
    # A choice that was left to `auto` may change if this backend fails.
    is_engine_auto: bool = field(default=False, compare=False)
    is_device_auto: bool = field(default=False, compare=False)

    @property
    def device(self) -> str:
        return "cpu" if self.gpu_index is None else f"cuda:{self.gpu_index}"

    def __str__(self) -> str:
        return f"{self.engine} on {self.device}"


@dataclass(frozen=True)
class ExecutionPlan:
    """The resources with which an engine runs a model."""

    batch_size: int = 1
    worker_count: int = 1  # threads that each take whole batches from files to detections
    replica_count: int = 1  # loaded instances of the graph, which the workers share
    thread_count: int = 1  # the engine's compute threads, for all replicas together


class Predictor(Protocol):
    """A loaded model. It may resize images and filter outputs on its own device."""

    backend: Backend
    batch_size: int
    worker_count: int  # the number of threads that should call `predict_batch` concurrently

    def predict_batch(self, images: Sequence[ImageInput]) -> list[Candidates | None]:
        """Return the candidates for each of up to `batch_size` `images`, before NMS.

        Boxes are normalized to each image. None means that the output is not finite.
        """


@runtime_checkable
class ReusablePredictor(Protocol):
    """A predictor that can stay loaded between the checkpoints of one network."""

    def replace_weights(self, model: Model) -> None:
        """Run `model`, which differs from the loaded model only in its weights."""


@runtime_checkable
class SelfHostedModel(Protocol):
    """A model that needs no engine, such as a Python function. It receives only pixels."""

    def open_predictor(
        self, batch_size: int, min_score: float
    ) -> AbstractContextManager[Predictor]:
        """Return a context that holds a predictor for batches of up to `batch_size` images."""


class EnginePredictor:
    """Preprocesses and decodes on the CPU, around one of an engine's `runners`."""

    def __init__(
        self,
        model: Model,
        min_score: float,
        backend: Backend,
        plan: ExecutionPlan,
        runners: Sequence[Runner],
    ) -> None:
        self.backend = backend
        self.batch_size, self.worker_count = plan.batch_size, plan.worker_count
        self._model, self._min_score, self._runners = model, min_score, runners
        self._replica_pool = ReplicaPool(len(runners))
        self._thread_state = threading.local()

    def predict_batch(self, images: Sequence[ImageInput]) -> list[Candidates | None]:
        """Return the candidates for each of `images`; see `Predictor`."""
        input_batch = self._get_input_batch()
        for image, tensor in zip(images, input_batch, strict=False):
            if isinstance(image, ResizedImage):
                tensor[...] = image.tensor
            else:
                self._model.preprocessor.fill_tensor(image, tensor)
        return decode_batch(self._model, self._min_score, self.run_forward(input_batch), images)

    def run_forward(self, input_batch: FloatArray) -> list[FloatArray]:
        """Return the graph's outputs for `input_batch`, from the next idle replica."""
        with self._replica_pool.acquire_index() as index, translate_engine_errors(self.backend):
            outputs = self._runners[index](input_batch)
        return [np.ascontiguousarray(output, np.float32) for output in outputs]

    def warm_up_replicas(self, replica_count: int) -> None:
        """Run the first `replica_count` replicas once."""
        for runner in self._runners[:replica_count]:
            runner(self._get_input_batch())

    def _get_input_batch(self) -> FloatArray:
        """Return the calling thread's input buffer."""
        if not hasattr(self._thread_state, "input_batch"):
            shape = (self.batch_size, *self._model.input_shape)
            self._thread_state.input_batch = np.zeros(shape, np.float32)
        input_batch: FloatArray = self._thread_state.input_batch
        return input_batch


class ReplicaPool:
    """Grants threads exclusive use of `replica_count` replicas, by index."""

    def __init__(self, replica_count: int) -> None:
        self._idle_indices: SimpleQueue[int] = SimpleQueue()
        for index in range(replica_count):
            self._idle_indices.put(index)

    @contextmanager
    def acquire_index(self) -> Iterator[int]:
        """Wait for an idle replica, and reserve it for the duration of the context."""
        index = self._idle_indices.get()
        try:
            yield index
        finally:
            self._idle_indices.put(index)


def decode_batch(
    model: Model, min_score: float, outputs: Sequence[FloatArray], images: Sequence[ImageInput]
) -> list[Candidates | None]:
    """Decode the batched `outputs` of `model` into candidates that are normalized to `images`."""
    batch_candidates = []
    for index, image in enumerate(images):
        candidates = model.decode_outputs([output[index] for output in outputs], min_score)
        if candidates is not None:
            model.preprocessor.restore_boxes(candidates.boxes, get_image_size(image))
        batch_candidates.append(candidates)
    return batch_candidates


@contextmanager
def translate_engine_errors(backend: Backend) -> Iterator[None]:
    """Convert the exceptions of the library behind `backend` to `EngineError`."""
    try:
        yield
    except MemoryError, DarkmapError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:_MAX_MESSAGE_LENGTH]
        raise create_engine_error(backend, cause) from error


def create_engine_error(backend: Backend, cause: str) -> EngineError:
    """Return the error for a failure of `backend` with the given `cause`."""
    return EngineError(
        f"{backend.engine} failed on {backend.device}: {cause}; {ENGINE_FAILURE_HINT}",
        kind="engine_failed",
    )
