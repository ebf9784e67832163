"""OpenCV's DNN module, on the CPU or CUDA."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import repeat
from typing import cast

import numpy as np

from darkmap.boxes import FloatArray
from darkmap.inference.engines.base import (
    AnyGraph,
    Engine,
    has_avx512,
    select_custom_layers,
    select_winograd_tiles,
)
from darkmap.inference.predictor import Backend, ExecutionPlan, Runner, create_engine_error
from darkmap.models.darknet import nhwc
from darkmap.models.darknet.layers import Network
from darkmap.models.graph import INPUT_NAME, WINOGRAD_CONV, Dialect, Graph
from darkmap.models.serialization import serialize_graph
from darkmap.opencv import cv2, use_opencv_threads

_CONV_WEIGHT_COPIES = 2  # OpenCV keeps the original and a repacked form


class OpenCVEngine(Engine):
    package, install_command = "cv2", "pip install opencv-python-headless"

    def has_gpu(self, gpu_index: int) -> bool:
        if gpu_index >= cv2.cuda.getCudaEnabledDeviceCount():
            return False
        return cv2.dnn.DNN_TARGET_CUDA in cv2.dnn.getAvailableTargets(cv2.dnn.DNN_BACKEND_CUDA)

    def select_dialect(self, backend: Backend, network: Network) -> Dialect:
        if backend.gpu_index is not None:
            return Dialect(avoids_resize=True)  # Resize would move the whole graph to the CPU
        # Its convolutions use at most AVX2, while its matrix products use AVX-512.
        if has_avx512():
            winograd_tiles = select_winograd_tiles(network, min_channels=32)
            return Dialect(nhwc.select_nhwc_layers(network), winograd_tiles)
        return Dialect(custom_layers=select_custom_layers(network, min_channels=32))

    def count_replica_bytes(self, graph: AnyGraph) -> int:
        if not isinstance(graph, Graph):
            return _CONV_WEIGHT_COPIES * len(graph.data)
        conv_weights = graph.find_constant_operands("Conv")
        shared_weights = graph.find_constant_operands(WINOGRAD_CONV)
        return sum(
            array.nbytes * (_CONV_WEIGHT_COPIES if name in conv_weights else 1)
            for name, array in graph.constants.items()
            if name not in shared_weights
        )

    @contextmanager
    def open_runners(
        self, graph: AnyGraph, backend: Backend, plan: ExecutionPlan
    ) -> Iterator[list[Runner]]:
        input_name = INPUT_NAME if isinstance(graph, Graph) else graph.input_name
        # One replica at a time uses the thread pool, and the others run single-threaded.
        with use_opencv_threads(plan.thread_count - plan.replica_count + 1), ExitStack() as stack:
            if isinstance(graph, Graph) and graph.has_operator(WINOGRAD_CONV):
                from darkmap.inference.engines.opencv_layers import install_custom_layers

                stack.enter_context(install_custom_layers(graph, plan))
            nets = _load_nets(graph, plan.replica_count)
            yield [_create_runner(net, input_name, graph.outputs, backend) for net in nets]


ENGINE = OpenCVEngine()


def _load_nets(graph: AnyGraph, replica_count: int) -> list[cv2.dnn.Net]:
    """Pass matrices as inputs: as constants they are stored three times, and skip AVX-512."""
    if isinstance(graph, Graph):
        data, matrices = serialize_graph(graph, "Gemm", "MatMul")
    else:
        data, matrices = graph.data, {}
    with ThreadPoolExecutor(replica_count) as pool:
        buffers = [np.frombuffer(data, np.uint8)] * replica_count
        nets = list(pool.map(cv2.dnn.readNetFromONNX, buffers))
        while matrices:
            name, matrix = matrices.popitem()
            pending_calls = pool.map(cv2.dnn.Net.setInput, nets[1:], repeat(matrix), repeat(name))
            nets[0].setInput(matrix, name)  # only this thread can reuse the freed memory
            list(pending_calls)
    return nets


def _create_runner(
    net: cv2.dnn.Net, input_name: str, output_names: list[str], backend: Backend
) -> Runner:
    unique_names = [*dict.fromkeys(output_names)]
    needs_device_check = backend.gpu_index is not None
    if backend.gpu_index is not None:
        _move_to_gpu(net, backend.gpu_index, backend.half)

    def run_batch(input_batch: FloatArray) -> list[FloatArray]:
        nonlocal needs_device_check
        if backend.gpu_index is not None:
            cv2.cuda.setDevice(backend.gpu_index)  # each thread has its own current device
        net.setInput(input_batch, input_name)
        outputs = cast(list[FloatArray], net.forward(unique_names))
        if needs_device_check and not _is_on_gpu(net):
            version = cv2.getVersionString()
            raise create_engine_error(backend, f"version {version} has no CUDA code for a layer")
        needs_device_check = False
        return [outputs[unique_names.index(name)] for name in output_names]

    return run_batch


def _move_to_gpu(net: cv2.dnn.Net, gpu_index: int, half: bool) -> None:
    cv2.cuda.setDevice(gpu_index)
    net.setPreferableBackend(cv2.dnn.DNN_BACKEND_CUDA)
    net.setPreferableTarget(cv2.dnn.DNN_TARGET_CUDA_FP16 if half else cv2.dnn.DNN_TARGET_CUDA)
    if hasattr(net, "enableTF32"):  # added in 5.1, where TF32 is the default
        net.enableTF32(half)


def _is_on_gpu(net: cv2.dnn.Net) -> bool:
    """Detect OpenCV's silent fallback: it inserts layout changes only on the CPU."""
    return "TransformLayout" not in net.dump()
