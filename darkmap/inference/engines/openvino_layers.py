"""Run Winograd layers inside an OpenVINO model, as custom Python operations."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import openvino

from darkmap.inference.engines.winograd_layer import WinogradLayer
from darkmap.models.graph import Graph, Node


class _CustomOperation(openvino.Op):  # type: ignore[misc]
    """The interface that OpenVINO calls, for `layer` on `inputs`."""

    def __init__(self, inputs: Any, layer: WinogradLayer) -> None:
        super().__init__(self)
        self._layer = layer
        self.set_arguments(inputs)
        self.constructor_validate_and_infer_types()

    def validate_and_infer_types(self) -> None:
        self.set_output_type(0, openvino.Type.f32, openvino.PartialShape(self._layer.output_shape))

    def clone_with_new_inputs(self, inputs: Any) -> Any:
        return _CustomOperation(inputs, self._layer)

    def visit_attributes(self, visitor: Any) -> bool:
        return True

    def has_evaluate(self) -> bool:
        return True

    def evaluate(self, outputs: Any, inputs: Any) -> bool:
        self._layer.convolve(inputs[0].data, outputs[0].data)
        return True


def insert_placeholders(graph: Graph, layers: Mapping[str, WinogradLayer]) -> None:
    """Replace the nodes of `layers` in `graph` with standard operators of the same shapes."""
    for index, node in enumerate(graph.nodes):
        if layer := layers.get(node.output):
            weights_name = f"{node.output}_placeholder"
            shape = layer.output_shape[1], layer.input_shape[1], 1, 1
            graph.constants[weights_name] = np.zeros(shape, "<f4")
            graph.nodes[index] = Node("Conv", [*node.inputs, weights_name], node.output, {})


def replace_placeholders(model: Any, layers: Mapping[str, WinogradLayer]) -> None:
    """Replace the placeholders in the OpenVINO `model` with `layers`."""
    for operation in model.get_ordered_ops():
        if operation.get_type_name() == "Convolution":
            output = operation.output(0)
            for name in output.get_names() & layers.keys():
                custom_operation = _CustomOperation([operation.input_value(0)], layers[name])
                output.replace(custom_operation.output(0))
