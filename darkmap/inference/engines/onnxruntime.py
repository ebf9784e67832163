"""ONNX Runtime, on the CPU or CUDA."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import numpy as np

from darkmap.boxes import FloatArray
from darkmap.errors import get_logger
from darkmap.inference.engines.base import AnyGraph, Engine
from darkmap.inference.engines.cuda_driver import has_cuda_device
from darkmap.inference.predictor import Backend, ExecutionPlan, Runner, create_engine_error
from darkmap.models.base import Model
from darkmap.models.darknet.model import DarknetModel
from darkmap.models.graph import INPUT_NAME, Graph
from darkmap.models.serialization import serialize_graph

log = get_logger(__name__)

_CPU_PROVIDER, _CUDA_PROVIDER = "CPUExecutionProvider", "CUDAExecutionProvider"
_LOG_FATAL_ONLY = 4  # its errors are also raised as exceptions


class OnnxRuntimeEngine(Engine):
    package, install_command = "onnxruntime", "pip install onnxruntime"

    def has_gpu(self, gpu_index: int) -> bool:
        """Run a convolution, since the CUDA provider is listed even without a driver or cuDNN."""
        if not (self.has_file("capi/*_cuda.*") and has_cuda_device(gpu_index)):
            return False
        ones = np.ones((1, 1, 3, 3), np.float32)
        graph = Graph(ones.shape)
        graph.add_output(graph.add_node("Conv", INPUT_NAME, ones), (1, 1, 1, 1))
        try:
            _create_runner(graph, Backend("onnxruntime", gpu_index), thread_count=1)(ones)
        except Exception:  # its exceptions have no narrower base class
            log.warning(f"ONNX Runtime was built for CUDA, but cannot start on cuda:{gpu_index}")
            return False
        return True

    def is_faster_on_cpu(self, model: Model, view_count: int, half: bool) -> bool:
        return not isinstance(model, DarknetModel)

    @contextmanager
    def open_runners(
        self, graph: AnyGraph, backend: Backend, plan: ExecutionPlan
    ) -> Iterator[list[Runner]]:
        # One session accepts concurrent calls, which share its thread pool.
        runner = _create_runner(graph, backend, plan.thread_count - plan.replica_count + 1)
        yield [runner] * plan.replica_count


ENGINE = OnnxRuntimeEngine()


def _import_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def _create_runner(graph: AnyGraph, backend: Backend, thread_count: int) -> Runner:
    data = serialize_graph(graph)[0] if isinstance(graph, Graph) else graph.data
    session = _create_session(data, backend, thread_count)
    input_name = session.get_inputs()[0].name

    def run_batch(input_batch: FloatArray) -> list[FloatArray]:
        return list(session.run(graph.outputs, {input_name: input_batch}))

    return run_batch


def _create_session(data: bytes, backend: Backend, thread_count: int) -> Any:
    onnxruntime = _import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = thread_count, _LOG_FATAL_ONLY
    if backend.gpu_index is None:
        return onnxruntime.InferenceSession(data, options, providers=[_CPU_PROVIDER])
    provider = _CUDA_PROVIDER, {"device_id": backend.gpu_index, "use_tf32": int(backend.half)}
    with redirect_stdout(sys.stderr):  # it prints warnings, and stdout is reserved for results
        onnxruntime.preload_dlls()
        session = onnxruntime.InferenceSession(data, options, providers=[provider])
    if _CUDA_PROVIDER not in session.get_providers():
        raise create_engine_error(backend, "its CUDA provider did not start")
    session.disable_fallback()
    return session
