"""PyTorch, on CUDA or the CPU. It is imported only when it is about to be used."""

import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from importlib import import_module

from darkmap.inference.engines.base import AnyGraph, Engine
from darkmap.inference.engines.cuda_driver import has_cuda_device
from darkmap.inference.predictor import Backend, ExecutionPlan, Predictor, Runner
from darkmap.models.base import Model
from darkmap.models.darknet.layers import Network
from darkmap.models.darknet.model import DarknetModel
from darkmap.models.graph import Dialect, Graph


class TorchEngine(Engine):
    package, install_command = "torch", "pip install torch"

    def supports_model(self, model: Model) -> bool:
        return isinstance(model, DarknetModel)

    def has_gpu(self, gpu_index: int) -> bool:
        """Ask the driver, since PyPI's PyTorch includes CUDA even on a computer with no GPU."""
        return self.has_file("lib/*torch_cuda.*") and has_cuda_device(gpu_index)

    def estimate_gpu_startup_seconds(self) -> float:
        return 1 if "torch" in sys.modules else 5

    def preload_gpu(self, gpu_index: int) -> None:
        _start_background_import()

    def select_dialect(self, backend: Backend, network: Network) -> Dialect:
        return Dialect(supports_mish=True)

    def open_runners(
        self, graph: AnyGraph, backend: Backend, plan: ExecutionPlan
    ) -> AbstractContextManager[list[Runner]]:
        from darkmap.inference.engines.torch_runners import open_torch_runners

        assert isinstance(graph, Graph)
        return open_torch_runners(graph, backend, plan)

    @contextmanager
    def open_predictor(
        self, model: Model, min_score: float, graph: AnyGraph, backend: Backend, plan: ExecutionPlan
    ) -> Iterator[Predictor]:
        from darkmap.inference.engines.torch_predictor import open_torch_predictor

        assert isinstance(model, DarknetModel) and isinstance(graph, Graph)
        # On the CPU, the compiled resize is faster and there is nothing to download.
        open_model = super().open_predictor if backend.gpu_index is None else open_torch_predictor
        with open_model(model, min_score, graph, backend, plan) as predictor:
            yield predictor


ENGINE = TorchEngine()


@cache
def _start_background_import() -> None:
    def import_torch() -> None:
        with suppress(Exception):  # loading the model repeats the import and reports the error
            import_module("torch")

    threading.Thread(target=import_torch, name="darkmap-preload").start()
