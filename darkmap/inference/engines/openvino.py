"""OpenVINO, on the CPU."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from darkmap.boxes import FloatArray
from darkmap.inference.engines.base import AnyGraph, Engine, has_avx512, select_custom_layers
from darkmap.inference.predictor import Backend, ExecutionPlan, Runner
from darkmap.models.base import Model
from darkmap.models.darknet.layers import Network
from darkmap.models.darknet.model import DarknetModel
from darkmap.models.graph import WINOGRAD_CONV, Dialect, Graph
from darkmap.models.serialization import serialize_graph

_MIN_MULTIPLY_ADDS = 3e10  # a smaller workload saves less than the start-up time


class OpenVINOEngine(Engine):
    package, install_command = "openvino", "pip install openvino"
    supports_half_on_cpu = True

    def is_faster_on_cpu(self, model: Model, view_count: int, half: bool) -> bool:
        if not isinstance(model, DarknetModel):  # on exported files, it gains nothing in FP32
            return half
        return half or model.multiply_adds * view_count >= _MIN_MULTIPLY_ADDS

    def select_dialect(self, backend: Backend, network: Network) -> Dialect:
        if backend.half or has_avx512():
            return super().select_dialect(backend, network)
        return Dialect(custom_layers=select_custom_layers(network, min_channels=64))

    @contextmanager
    def open_runners(
        self, graph: AnyGraph, backend: Backend, plan: ExecutionPlan
    ) -> Iterator[list[Runner]]:
        openvino = _import_openvino()
        core = openvino.Core()
        settings = {
            "NUM_STREAMS": plan.replica_count,
            "INFERENCE_NUM_THREADS": plan.thread_count,
            "ENABLE_CPU_PINNING": False,
            # Its default is bf16 or f16 on a processor that supports them.
            **({} if backend.half else {"INFERENCE_PRECISION_HINT": "f32"}),
        }
        with ExitStack() as stack:
            if isinstance(graph, Graph) and graph.has_operator(WINOGRAD_CONV):
                from darkmap.inference.engines import openvino_layers, winograd_layer

                layers = stack.enter_context(winograd_layer.open_winograd_layers(graph, plan))
                openvino_layers.insert_placeholders(graph, layers)
                model = _read_model(openvino, core, graph)
                openvino_layers.replace_placeholders(model, layers)
            else:
                model = _read_model(openvino, core, graph)
            compiled_model = core.compile_model(model, "CPU", settings)
            yield [_create_runner(compiled_model, graph.outputs) for _ in range(plan.replica_count)]


ENGINE = OpenVINOEngine()


def _import_openvino() -> Any:
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    # Older telemetry packages ignore that variable, but OpenVINO loads without the package.
    modules: dict[str, Any] = sys.modules
    modules.setdefault("openvino_telemetry", None)
    import openvino

    return openvino


def _read_model(openvino: Any, core: Any, graph: AnyGraph) -> Any:
    """Share the weights of a `Graph` with OpenVINO, which would copy serialized weights twice."""
    if not isinstance(graph, Graph):
        return core.read_model(graph.data)
    data, weights = serialize_graph(graph, "Conv", "MatMul")
    model = core.read_model(data)
    for parameter in model.get_parameters()[1:]:
        constant = openvino.op.Constant(weights[parameter.friendly_name], shared_memory=True)
        parameter.output(0).replace(constant.output(0))
        model.remove_parameter(parameter)
    return model


def _create_runner(compiled_model: Any, output_names: list[str]) -> Runner:
    request = compiled_model.create_infer_request()

    def run_batch(input_batch: FloatArray) -> list[FloatArray]:
        outputs = request.infer(input_batch, share_inputs=True)
        return [outputs[name] for name in output_names]

    return run_batch
