"""Load a model into a predictor, with fallbacks, and keep it loaded between checkpoints."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from math import ceil

from darkmap.errors import EngineError, get_logger
from darkmap.inference.backends import find_fallback_backends
from darkmap.inference.engines import ENGINES
from darkmap.inference.planning import plan_execution, select_batch_size
from darkmap.inference.predictor import (
    ENGINE_FAILURE_HINT,
    Backend,
    Predictor,
    ReusablePredictor,
    SelfHostedModel,
    translate_engine_errors,
)
from darkmap.models.base import Model
from darkmap.models.darknet.model import DarknetModel
from darkmap.models.graph import DEFAULT_DIALECT, Dialect

log = get_logger(__name__)


@dataclass(frozen=True)
class PredictorSettings:
    """Everything but the model that determines a predictor."""

    backend: Backend
    min_score: float
    max_batch_size: int
    thread_count: int
    view_count: int  # the expected number of images or tiles


@contextmanager
def open_predictor(model: Model, settings: PredictorSettings) -> Iterator[Predictor]:
    """Load `model` with `settings`.

    If that fails, as on a GPU that a training process has filled, try a batch size of 1 and then
    the other backends that the options allow.
    """
    if isinstance(model, SelfHostedModel):
        with model.open_predictor(settings.max_batch_size, settings.min_score) as predictor:
            yield predictor
        return
    failure_messages: list[str] = []
    for backend, dialect, batch_size in _generate_attempts(model, settings):
        with ExitStack() as stack:
            try:
                predictor = _load_predictor(model, settings, backend, dialect, batch_size, stack)
            except EngineError as error:
                failure_messages.append(str(error))  # its traceback would keep memory allocated
                continue
            if failure_messages:
                cause = failure_messages[0].removesuffix(f"; {ENGINE_FAILURE_HINT}")
                log.warning(f"{cause}; running {backend} instead, with batch size {batch_size}")
            yield predictor
            return
    raise EngineError(failure_messages[0], kind="engine_failed", file=model.path)


def _generate_attempts(
    model: Model, settings: PredictorSettings
) -> Iterator[tuple[Backend, Dialect, int]]:
    """Yield each backend, dialect and batch size to try, in order."""
    max_batch_size = min(settings.max_batch_size, settings.view_count)
    views_per_thread = ceil(settings.view_count / settings.thread_count)
    fallbacks = find_fallback_backends(settings.backend, model, settings.view_count)
    tried_backends = set()
    for backend in chain([settings.backend], fallbacks):
        if backend not in tried_backends:
            tried_backends.add(backend)
            dialect = DEFAULT_DIALECT
            if isinstance(model, DarknetModel):
                dialect = ENGINES[backend.engine].select_dialect(backend, model.network)
            batch_size = select_batch_size(
                model, backend, dialect, max_batch_size, views_per_thread
            )
            yield backend, dialect, batch_size
            if backend.gpu_index is not None and batch_size > 1 and not model.fixed_batch_size:
                yield backend, dialect, 1


def _load_predictor(
    model: Model,
    settings: PredictorSettings,
    backend: Backend,
    dialect: Dialect,
    batch_size: int,
    stack: ExitStack,
) -> Predictor:
    """Load `model` on `backend`. Closing `stack` unloads it."""
    engine, graph = ENGINES[backend.engine], model.build_graph(batch_size, dialect)
    plan = plan_execution(
        model,
        backend,
        replica_bytes=engine.count_replica_bytes(graph),
        thread_count=settings.thread_count,
        batch_size=batch_size,
        view_count=settings.view_count,
    )
    with translate_engine_errors(backend):
        return stack.enter_context(
            engine.open_predictor(model, settings.min_score, graph, backend, plan)
        )


class PredictorCache:
    """Keeps the last `ReusablePredictor` loaded, for further checkpoints of its network."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._key: object = None
        self._predictor: Predictor | None = None

    @contextmanager
    def open_predictor(self, model: Model, settings: PredictorSettings) -> Iterator[Predictor]:
        """Do what the function `open_predictor` does, but replace only the weights if possible."""
        key = _get_cache_key(model, settings)
        try:
            if key == self._key and isinstance(self._predictor, ReusablePredictor):
                self._predictor.replace_weights(model)
            else:
                self.close()
                self._predictor = self._stack.enter_context(open_predictor(model, settings))
            yield self._predictor
        except BaseException:
            self.close()
            raise
        self._key = key
        if not isinstance(self._predictor, ReusablePredictor):
            self.close()  # after a fallback to the CPU, the next run tries the GPU again

    def close(self) -> None:
        """Unload the predictor."""
        self._key = self._predictor = None
        self._stack.close()


def _get_cache_key(model: Model, settings: PredictorSettings) -> object:
    """Return a value that is equal for models and settings that differ only in the weights."""
    architecture = model.network if isinstance(model, DarknetModel) else model
    return architecture, model.preprocessor, copy.replace(settings, view_count=0)
