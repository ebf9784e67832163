"""Divide the cores and the memory among replicas of a model."""

from math import ceil

from darkmap.errors import DarkmapError
from darkmap.files import MEGABYTE
from darkmap.inference.predictor import Backend, ExecutionPlan
from darkmap.models.base import Model
from darkmap.models.darknet.model import DarknetModel
from darkmap.models.graph import Dialect
from darkmap.system import get_available_memory

# In multiply-adds for one forward pass.
_MIN_EFFICIENT_PASS = 10**8  # below this, the fixed cost of a pass is significant
_MIN_THREADED_PASS = (
    2 * 10**9
)  # below this, synchronizing after each layer costs more than it gains

# The relative cost of a pass with custom layers: reading the weights takes as long as this many
# pixels of the smallest feature map, and each image in the batch adds cache misses.
_WEIGHT_READ_PIXELS, _CACHE_MISS_COST = 50, 0.02

_MAX_BATCH_ACTIVATION_BYTES = 512 * MEGABYTE
_NEGLIGIBLE_BYTES = 256 * MEGABYTE
_LARGE_REPLICA_BYTES = 1024 * MEGABYTE
_MAX_EFFICIENT_THREAD_COUNT = 4  # in one replica
_GPU_REPLICA_COUNT = 4  # while one computes, the others transfer and decode their batches


def select_batch_size(
    model: Model, backend: Backend, dialect: Dialect, max_batch_size: int, views_per_thread: int
) -> int:
    """Return the fastest batch size up to `max_batch_size`, unless `model` has a fixed one.

    On a CPU, one image stays in the cache best. Larger batches amortize the fixed cost of a very
    short pass, or reading the enlarged weights of the custom layers of `dialect`.
    """
    if model.fixed_batch_size:
        return model.fixed_batch_size
    if backend.gpu_index is not None:
        return max_batch_size
    if dialect.custom_layers and isinstance(model, DarknetModel):
        shapes = map(model.network.get_output_shape, dialect.custom_layers)
        min_pixel_count = min(shape.height * shape.width for shape in shapes)

        def estimate_cost(batch_size: int) -> float:
            padded_view_count = batch_size * ceil(views_per_thread / batch_size)
            weight_cost = _WEIGHT_READ_PIXELS / (batch_size * min_pixel_count)
            return padded_view_count * (1 + weight_cost + _CACHE_MISS_COST * batch_size)

        memory_limit = _MAX_BATCH_ACTIVATION_BYTES // (4 * model.peak_activation_count)
        return min(range(1, min(max_batch_size, memory_limit) + 1), key=estimate_cost, default=1)
    return max(1, min(max_batch_size, _MIN_EFFICIENT_PASS // max(model.multiply_adds, 1)))


def plan_execution(
    model: Model,
    backend: Backend,
    *,
    replica_bytes: int,
    thread_count: int,
    batch_size: int,
    view_count: int,
) -> ExecutionPlan:
    """Plan `view_count` passes of `model`, whose weights take `replica_bytes` in each replica.

    Each of the `thread_count` cores gets a replica, since the threads within one replica
    synchronize after every layer. Such threads get only the cores that remain when memory or
    batches run out, or when a second large replica would not pay off.
    """
    batch_count = ceil(view_count / batch_size)
    if backend.gpu_index is not None:
        # A batch size of 1 is a request to save memory.
        replica_count = 1 if batch_size == 1 else min(_GPU_REPLICA_COUNT, batch_count)
        worker_count = min(thread_count + replica_count, batch_count)
        return ExecutionPlan(batch_size, worker_count, replica_count, thread_count=replica_count)
    worker_count = min(thread_count, batch_count)
    prefers_threads = (
        thread_count <= _MAX_EFFICIENT_THREAD_COUNT and replica_bytes > _LARGE_REPLICA_BYTES
    )
    replica_count = _limit_replica_count(
        model, replica_bytes, batch_size, 1 if prefers_threads else worker_count
    )
    if model.multiply_adds * batch_size < _MIN_THREADED_PASS:
        thread_count = replica_count
    return ExecutionPlan(batch_size, worker_count, replica_count, thread_count)


def _limit_replica_count(model: Model, replica_bytes: int, batch_size: int, max_count: int) -> int:
    """Return how many replicas, up to `max_count`, fit in two thirds of the available memory."""
    total_replica_bytes = replica_bytes + 4 * batch_size * model.peak_activation_count
    if max_count * total_replica_bytes <= _NEGLIGIBLE_BYTES:
        return max_count
    available_bytes = get_available_memory()
    if total_replica_bytes > available_bytes:
        raise DarkmapError(
            f"batches of {batch_size} require about {total_replica_bytes // MEGABYTE:,} MB, and "
            f"{available_bytes // MEGABYTE:,} MB are available; lower --batch or the input size",
            kind="limit_exceeded",
            file=model.path,
        )
    return max(1, min(max_count, available_bytes * 2 // 3 // total_replica_bytes))
