"""The interface of an engine, with default implementations."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib.util import find_spec
from pathlib import Path

from darkmap.inference.predictor import Backend, EnginePredictor, ExecutionPlan, Predictor, Runner
from darkmap.models.base import Model
from darkmap.models.darknet import winograd
from darkmap.models.darknet.layers import Network
from darkmap.models.graph import DEFAULT_DIALECT, Dialect, Graph, SerializedGraph
from darkmap.opencv import cv2
from darkmap.system import get_available_memory

type AnyGraph = Graph | SerializedGraph

_MAX_SMALL_NETWORK_WEIGHTS = 20_000_000
# The minimum output side for Winograd tiles of 2 and of 4 pixels, which enlarge the weights.
_LARGE_NETWORK_MIN_SIDES = {2: 20, 4: 32}
_SMALL_NETWORK_MIN_SIDES = {2: 18, 4: 24}
_MIN_CUSTOM_LAYER_SIDE = 10
_CPU_AVX512_SKX = 256


class Engine(ABC):
    """A library that can run a model's graph."""

    package: str
    install_command: str
    supports_half_on_cpu = False

    def is_installed(self) -> bool:
        """Return whether the library can be imported, without importing it."""
        return bool(find_spec(self.package))

    def has_file(self, pattern: str) -> bool:
        """Return whether a file of the package matches `pattern`, without importing it."""
        spec = find_spec(self.package)
        return bool(spec and spec.origin and any(Path(spec.origin).parent.glob(pattern)))

    def supports_model(self, model: Model) -> bool:
        """Return whether the engine can load the kind of graph that `model` builds."""
        return True

    def has_gpu(self, gpu_index: int) -> bool:
        """Return whether the engine can use the CUDA device `gpu_index`."""
        return False

    def estimate_gpu_startup_seconds(self) -> float:
        """Return the start-up time. `auto` uses the CPU for a workload that takes less."""
        return 0

    def preload_gpu(self, gpu_index: int) -> None:  # noqa: B027 (overriding it is optional)
        """Begin any slow start-up for the CUDA device `gpu_index` in the background."""

    def is_faster_on_cpu(self, model: Model, view_count: int, half: bool) -> bool:
        """Return whether `auto` should prefer it to OpenCV, for `view_count` passes of `model`."""
        return False

    def select_dialect(self, backend: Backend, network: Network) -> Dialect:
        """Return the form of graph in which `backend` runs `network` fastest."""
        if backend.gpu_index is not None or backend.half:  # Winograd requires single precision
            return DEFAULT_DIALECT
        return Dialect(winograd_tiles=select_winograd_tiles(network, min_channels=64))

    def count_replica_bytes(self, graph: AnyGraph) -> int:
        """Return the bytes of weights in each replica of `graph`. Most engines share them."""
        return 0

    @abstractmethod
    def open_runners(
        self, graph: AnyGraph, backend: Backend, plan: ExecutionPlan
    ) -> AbstractContextManager[list[Runner]]:
        """Return a context with a runner for each replica. It consumes the graph's constants."""

    @contextmanager
    def open_predictor(
        self, model: Model, min_score: float, graph: AnyGraph, backend: Backend, plan: ExecutionPlan
    ) -> Iterator[Predictor]:
        """Load `graph`, built from `model`. Override this to resize or filter on the device."""
        with self.open_runners(graph, backend, plan) as runners:
            predictor = EnginePredictor(model, min_score, backend, plan, runners)
            # A lack of GPU memory or an unsupported operator may show only in the first pass.
            if backend.gpu_index is not None:
                predictor.warm_up_replicas(plan.replica_count)
            elif isinstance(graph, SerializedGraph):
                predictor.warm_up_replicas(1)
            yield predictor


def has_avx512() -> bool:
    """Return whether the processor supports AVX-512."""
    return cv2.checkHardwareSupport(_CPU_AVX512_SKX)


def select_custom_layers(network: Network, min_channels: int) -> frozenset[int]:
    """Return the 3×3 layers of `network` with at least `min_channels`, as far as memory allows."""
    max_weights = winograd.MAX_WEIGHTS
    if network.weight_count > _MAX_SMALL_NETWORK_WEIGHTS:  # then use up to a third of the memory
        max_weights = min(max_weights, get_available_memory() // 3 // 4)
    min_pixels = {4: _MIN_CUSTOM_LAYER_SIDE**2}
    return frozenset(winograd.select_tile_sizes(network, min_pixels, min_channels, max_weights))


def select_winograd_tiles(network: Network, min_channels: int) -> dict[int, int]:
    """Return the tile size for each layer of `network` that has at least `min_channels`."""
    is_small = network.weight_count <= _MAX_SMALL_NETWORK_WEIGHTS
    min_sides = _SMALL_NETWORK_MIN_SIDES if is_small else _LARGE_NETWORK_MIN_SIDES
    min_pixels = {tile_size: side**2 for tile_size, side in min_sides.items()}
    return winograd.select_tile_sizes(network, min_pixels, min_channels)
