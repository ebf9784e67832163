"""Run Winograd layers inside an OpenCV network, as custom Python layers."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from math import ceil, prod
from typing import Any

import numpy as np

from darkmap.boxes import FloatArray
from darkmap.inference.engines.winograd_layer import (
    WinogradLayer,
    get_scratch_buffer,
    open_winograd_layers,
)
from darkmap.inference.predictor import ExecutionPlan
from darkmap.models.graph import Graph, Node
from darkmap.opencv import cv2

_LAYER_TYPE = "DarkmapWinogradConv"

_layers_by_id: dict[int, WinogradLayer] = {}  # OpenCV passes only attributes to a custom layer
_layer_ids = count()


class _CustomLayer:
    """The interface that OpenCV calls. The output must have the shape of the only input."""

    def __init__(self, attributes: dict[str, Any], blobs: object) -> None:
        self._layer_id = attributes["layer_id"]

    def forward(self, inputs: list[FloatArray]) -> list[FloatArray]:
        layer, x = _layers_by_id[self._layer_id], inputs[0].ravel()
        output = get_scratch_buffer("output", x.size)
        layer.convolve(x[: prod(layer.input_shape)], output[: prod(layer.output_shape)])
        return [output.reshape(inputs[0].shape)]


cv2.dnn_registerLayer(_LAYER_TYPE, _CustomLayer)  # type: ignore[arg-type]


@contextmanager
def install_custom_layers(graph: Graph, plan: ExecutionPlan) -> Iterator[None]:
    """Rewrite the WINOGRAD_CONV nodes of `graph` as custom layers, which work in the context."""
    with open_winograd_layers(graph, plan) as layers:
        layer_ids = {name: next(_layer_ids) for name in layers}
        nodes, graph.nodes = graph.nodes, []
        for node in nodes:
            if node.output in layers:
                _append_custom_layer(graph, node, layers[node.output], layer_ids[node.output])
            else:
                graph.nodes.append(node)
        try:
            _layers_by_id.update({layer_ids[name]: layer for name, layer in layers.items()})
            yield
        finally:
            for layer_id in layer_ids.values():
                del _layers_by_id[layer_id]


def _append_custom_layer(graph: Graph, node: Node, layer: WinogradLayer, layer_id: int) -> None:
    """Append `layer` in place of `node`, on a flat tensor with room for its input and output."""
    input_size, output_size = prod(layer.input_shape), prod(layer.output_shape)
    repeat_count, x = ceil(output_size / input_size), node.inputs[0]

    def append_node(op_type: str, inputs: list[str], *integers: Any, **attributes: int) -> str:
        name = f"{node.output}_{len(graph.nodes)}"
        for index, values in enumerate(integers):
            graph.constants[f"{name}_{index}"] = np.array(values, "<i8")
            inputs.append(f"{name}_{index}")
        graph.nodes.append(Node(op_type, inputs, name, {**attributes}))
        return name

    x = append_node("Reshape", [x], [1, input_size])
    if repeat_count > 1:
        x = append_node("Concat", [x] * repeat_count, axis=1)
    x = append_node(_LAYER_TYPE, [x], layer_id=layer_id)
    if repeat_count * input_size > output_size:
        x = append_node("Slice", [x], [0], [output_size], [1])
    append_node("Reshape", [x], layer.output_shape)
    graph.nodes[-1] = graph.nodes[-1]._replace(output=node.output)
