"""A builder of ONNX graphs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

INPUT_NAME = "image"
WINOGRAD_CONV = "WinogradConv"  # not ONNX: a 3×3 Conv that the engine runs as a custom layer

type Attribute = int | float | str | Sequence[int]
type Constants = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Dialect:
    """Equivalent formulations of layers, for an engine that requires them or runs them faster."""

    nhwc_layers: frozenset[int] = frozenset()  # the layer indices to compute as [pixel, channel]
    winograd_tiles: Mapping[int, int] = field(default_factory=dict)  # tile size by layer index
    custom_layers: frozenset[int] = frozenset()  # the layer indices to emit as WINOGRAD_CONV
    avoids_resize: bool = False
    supports_mish: bool = False  # as one operator, which is newer than the serialized opset


DEFAULT_DIALECT = Dialect()


class Node(NamedTuple):
    op_type: str
    inputs: list[str]
    output: str
    attributes: dict[str, Attribute]


class SerializedGraph(NamedTuple):
    """A self-contained ONNX file whose input and outputs are float32."""

    data: bytes
    input_name: str
    input_shape: Sequence[int]
    outputs: list[str]


class Graph:
    """A graph with one input, `INPUT_NAME`. Tensors are identified by name."""

    def __init__(self, input_shape: Sequence[int], dialect: Dialect = DEFAULT_DIALECT) -> None:
        self.input_shape, self.dialect = input_shape, dialect
        self.nodes: list[Node] = []
        self.constants: Constants = {}
        self.outputs: list[str] = []  # one for each head; two heads may share a tensor
        self.output_shapes: dict[str, Sequence[int]] = {}

    def add_node(self, op_type: str, *operands: str | ArrayLike, **attributes: Attribute) -> str:
        """Append an operator and return its output's name. Numeric `operands` become float32."""
        inputs = [x if isinstance(x, str) else self.add_constant(x) for x in operands]
        self.nodes.append(Node(op_type, inputs, f"{op_type}_{len(self.nodes)}", attributes))
        return self.nodes[-1].output

    def add_constant(self, values: ArrayLike) -> str:
        return self._add_array(values, "<f4")

    def add_integers(self, values: ArrayLike) -> str:
        return self._add_array(values, "<i8")

    def reshape(self, x: str, *shape: int) -> str:
        return self.add_node("Reshape", x, self.add_integers(shape))

    def slice_axis(self, x: str, axis: int, start: int, end: int) -> str:
        bounds = [self.add_integers([value]) for value in (start, end, axis)]
        return self.add_node("Slice", x, *bounds)

    def slice_channels(self, x: str, start: int, end: int) -> str:
        return self.slice_axis(x, 1, start, end)

    def concat(self, tensors: Sequence[str], axis: int = 1) -> str:
        return tensors[0] if len(tensors) == 1 else self.add_node("Concat", *tensors, axis=axis)

    def gather(self, x: str, indices: ArrayLike) -> str:
        return self.add_node("Gather", x, self._add_array(np.ravel(indices), "<i4"))

    def has_operator(self, op_type: str) -> bool:
        return any(node.op_type == op_type for node in self.nodes)

    def add_output(self, x: str, shape: Sequence[int]) -> None:
        self.outputs.append(x)
        self.output_shapes[x] = shape

    def replace_outputs(self, outputs: Mapping[str, tuple[str, Sequence[int]]]) -> None:
        """Replace the outputs. `outputs` maps each new name to a tensor and its shape."""
        self.outputs, self.output_shapes = [], {}
        for name, (x, shape) in outputs.items():
            self.nodes.append(Node("Identity", [x], name, {}))
            self.add_output(name, shape)

    def find_constant_operands(self, *op_types: str) -> set[str]:
        """Return the names of the constants that operators of `op_types` read."""
        inputs = {x for node in self.nodes if node.op_type in op_types for x in node.inputs}
        return inputs & self.constants.keys()

    def _add_array(self, values: ArrayLike, dtype: str) -> str:
        name = f"constant_{len(self.constants)}"
        # Engines that share an array's memory require it to be writable.
        self.constants[name] = np.require(values, dtype, ["C", "W"])
        return name
