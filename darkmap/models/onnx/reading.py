"""Reading an ONNX file with the onnx library, and adapting its graph for an engine."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from math import prod
from pathlib import Path
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    external_data_helper,
)

from darkmap.errors import DarkmapError, quote_excerpt
from darkmap.files import StrPath, read_bytes, read_head
from darkmap.models.graph import SerializedGraph
from darkmap.models.signatures import identify_non_model_file

MAX_ONNX_BYTES = 2**31 - 1  # protobuf's limit for one message, including external data

_QUANTIZED_OP_TYPES = {"ConvInteger", "MatMulInteger", "QLinearConv", "DequantizeLinear"}
_CONVOLUTION_WEIGHT_OPERANDS = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3}
_DATA_TYPE_NAMES = {number: name.lower() for name, number in TensorProto.DataType.items()}
_INFERENCE_ERRORS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError)
_SHAPE_PROPAGATION_OPSET = 14  # the first in which inference follows a computed Reshape
_MAX_SHAPE_TENSOR_SIZE = 64  # shape inference needs the values of small constants only


class TensorInfo(NamedTuple):
    """A declared input or output. A dynamic dimension is None."""

    name: str
    data_type: str  # in lower case, as in "float" and "float16"
    shape: tuple[int | None, ...]

    def __str__(self) -> str:
        dimensions = ", ".join("?" if length is None else str(length) for length in self.shape)
        return f"{quote_excerpt(self.name)} {self.data_type} [{dimensions}]"


class GraphAnalysis(NamedTuple):
    """The results of shape inference for one input shape."""

    outputs: list[TensorInfo]
    multiply_adds: int  # of the convolutions, for one image
    tensor_sizes: list[int]  # the element count of each intermediate tensor, for one image


@dataclass(frozen=True, eq=False)
class OnnxFile:
    """The contents of an ONNX file, with any external data embedded."""

    path: StrPath
    data: bytes
    sha256: str
    skeleton: ModelProto  # the model with each large constant replaced by a graph input
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    metadata: Mapping[str, str]
    weight_count: int

    @property
    def is_quantized(self) -> bool:
        return any(node.op_type in _QUANTIZED_OP_TYPES for node in self.skeleton.graph.node)

    def create_error(self, message: str, kind: str = "invalid_file") -> DarkmapError:
        return DarkmapError(message, kind=kind, file=self.path)

    def create_layout_error(self, reason: str) -> DarkmapError:
        """Create the error for an unsupported model, which gives `reason` and lists the tensors."""
        inputs, outputs = (
            ", ".join(map(str, tensors[:10])) or "none" for tensors in (self.inputs, self.outputs)
        )
        return self.create_error(
            f"{reason}. Inputs: {inputs}. Outputs: {outputs}. To evaluate another kind of "
            "detector, pass a Python function to darkmap.evaluate",
            "unsupported_format",
        )

    def find_comparison_constants(self, op_type: str) -> set[float]:
        """Return the scalar constants that are the second operand of an `op_type` node."""
        graph = self.skeleton.graph
        constants = {tensor.name: tensor for tensor in graph.initializer} | {
            node.output[0]: attribute.t
            for node in graph.node
            if node.op_type == "Constant" and node.output
            for attribute in node.attribute
            if attribute.name == "value"
        }
        names = {name for node in graph.node if node.op_type == op_type for name in node.input[1:]}
        tensors = [constants[name] for name in names & constants.keys()]
        return {float(onnx.numpy_helper.to_array(t).item()) for t in tensors if prod(t.dims) == 1}

    def analyze_graph(self, input_shape: Sequence[int]) -> GraphAnalysis:
        """Infer the tensors' shapes for the NCHW `input_shape`. Unknown shapes count as empty."""
        model = ModelProto()
        model.CopyFrom(self.skeleton)
        _set_input_shape(model.graph, self.inputs[0].name, input_shape)
        opset = max(entry.version for entry in model.opset_import)
        if opset < _SHAPE_PROPAGATION_OPSET and None in self.inputs[0].shape:
            with suppress(RuntimeError, onnx.version_converter.ConvertError, *_INFERENCE_ERRORS):
                model = onnx.version_converter.convert_version(model, _SHAPE_PROPAGATION_OPSET)
        try:
            graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
        except _INFERENCE_ERRORS as error:
            raise self.create_error(f"the graph is invalid: {error}") from error
        shapes = {
            value.name: [length or 0 for length in _read_tensor_info(value).shape]
            for value in (*graph.input, *graph.value_info)
        } | {tensor.name: list(tensor.dims) for tensor in graph.initializer}
        sizes = {name: prod(shape[1:]) if shape else 0 for name, shape in shapes.items()}
        multiply_adds = sum(
            sizes.get(output, 0) * sizes.get(node.input[index], 0)
            for node in graph.node
            if 0 < (index := _CONVOLUTION_WEIGHT_OPERANDS.get(node.op_type, 0)) < len(node.input)
            for output in node.output
        )
        tensor_sizes = [sizes.get(name, 0) for node in graph.node for name in node.output]
        outputs = [_read_tensor_info(value) for value in graph.output]
        return GraphAnalysis(outputs, multiply_adds, [prod(input_shape[1:]), *tensor_sizes])

    def build_graph(self, input_shape: Sequence[int], output_names: list[str]) -> SerializedGraph:
        """Return the graph with the static `input_shape`, and float32 input and outputs."""
        input_name = self.inputs[0].name
        is_float32 = all(tensor.data_type == "float" for tensor in (*self.inputs, *self.outputs))
        if is_float32 and self.inputs[0].shape == tuple(input_shape):
            return SerializedGraph(self.data, input_name, input_shape, output_names)
        model = onnx.load_model_from_string(self.data)
        _set_input_shape(model.graph, input_name, input_shape)
        new_names = _cast_interface_to_float32(model.graph, {input_name, *output_names})
        outputs = [new_names[name] for name in output_names]
        data = model.SerializeToString()
        return SerializedGraph(data, new_names[input_name], input_shape, outputs)


def read_onnx_file(path: StrPath) -> OnnxFile:
    """Parse the file at `path`. Nothing in it is executed."""
    if description := identify_non_model_file(read_head(path)):
        raise DarkmapError(
            f"expected an ONNX model, found {description}", kind="invalid_file", file=path
        )
    data = read_bytes(path, MAX_ONNX_BYTES)
    try:
        model = onnx.load_model_from_string(data)
        tensors = list(_find_tensors(model))
    except DecodeError:
        model, tensors = ModelProto(), []
    # The operator sets follow the graph in the file, so their absence also reveals truncation.
    if not (model.graph.node and model.opset_import):
        raise DarkmapError(
            "cannot parse the ONNX model: the file is truncated, corrupt or of another format",
            kind="invalid_file",
            file=path,
        )
    graph, sha256 = model.graph, hashlib.sha256(data).hexdigest()
    external_tensors = list(filter(external_data_helper.uses_external_data, tensors))
    _embed_external_data(external_tensors, path, len(data))
    if _sort_nodes(graph, path) or external_tensors:
        data = model.SerializeToString()
    if external_tensors:  # the digest must identify the weights
        sha256 = hashlib.sha256(data).hexdigest()
    constant_sizes = {tensor.name: prod(tensor.dims) for tensor in graph.initializer}
    inputs = [_read_tensor_info(value) for value in graph.input if value.name not in constant_sizes]
    return OnnxFile(
        path,
        data,
        sha256,
        skeleton=_create_skeleton(model),
        inputs=inputs,
        outputs=[_read_tensor_info(value) for value in graph.output],
        metadata={entry.key: entry.value for entry in model.metadata_props},
        weight_count=sum(constant_sizes.values()),
    )


def _read_tensor_info(value: ValueInfoProto) -> TensorInfo:
    tensor_type = value.type.tensor_type
    shape = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in tensor_type.shape.dim)
    return TensorInfo(value.name, _DATA_TYPE_NAMES.get(tensor_type.elem_type, "undefined"), shape)


def _find_tensors(message: Message) -> Iterator[TensorProto]:
    """Yield every tensor in `message`, including those of subgraphs, functions and attributes.

    Raise DecodeError for a string that is not UTF-8, which protobuf would return as bytes.
    """
    if isinstance(message, TensorProto):
        yield message
        # ListFields would copy the tensor's data.
        children, strings = [*message.external_data], [message.name]
    else:
        children, strings = [], []
        for field, value in message.ListFields():
            if field.type in (field.TYPE_MESSAGE, field.TYPE_STRING):
                items = value if field.is_repeated else [value]
                (children if field.type == field.TYPE_MESSAGE else strings).extend(items)
    if not all(isinstance(string, str) for string in strings):
        raise DecodeError
    for child in children:
        yield from _find_tensors(child)


def _embed_external_data(tensors: list[TensorProto], path: StrPath, byte_count: int) -> None:
    """Load the external data of `tensors`, for the model at `path` with `byte_count` bytes.

    The onnx library rejects a location outside the model's directory. Engines receive the model
    with no external reference left, so they open no file.
    """
    try:
        for tensor in tensors:
            item_size = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
            byte_count += prod(tensor.dims) * item_size
        if byte_count > MAX_ONNX_BYTES:
            raise DarkmapError(
                f"the model has {byte_count:,} bytes with its external data; "
                f"the limit is {MAX_ONNX_BYTES:,}",
                kind="limit_exceeded",
                file=path,
            )
        for tensor in tensors:
            external_data_helper.load_external_data_for_tensor(tensor, str(Path(path).parent))
            tensor.data_location = TensorProto.DEFAULT
            del tensor.external_data[:]
    except (onnx.checker.ValidationError, OSError, ValueError, KeyError) as error:
        raise DarkmapError(
            f"cannot read its external data, which must be in the model's directory: {error}",
            kind="invalid_file",
            file=path,
        ) from error


def _iterate_node_inputs(node: NodeProto) -> Iterator[str]:
    """Yield the names that `node` reads, including from inside its subgraphs."""
    yield from node.input
    for attribute in node.attribute:
        for inner_node in attribute.g.node:
            yield from _iterate_node_inputs(inner_node)


def _sort_nodes(graph: GraphProto, path: StrPath) -> bool:
    """Sort the nodes of `graph` topologically, and return whether they were out of order.

    ONNX Runtime's float16 converter appends its casts out of order, which OpenCV rejects.
    """
    producers = {name: i for i, node in enumerate(graph.node) for name in node.output if name}
    dependencies = {
        index: [producers[name] for name in _iterate_node_inputs(node) if name in producers]
        for index, node in enumerate(graph.node)
    }
    if all(source < index for index, sources in dependencies.items() for source in sources):
        return False
    try:
        nodes = [graph.node[index] for index in TopologicalSorter(dependencies).static_order()]
    except CycleError as error:
        raise DarkmapError("the graph has a cycle", kind="invalid_file", file=path) from error
    del graph.node[:]
    graph.node.extend(nodes)
    return True


def _create_skeleton(model: ModelProto) -> ModelProto:
    """Copy `model` without the values of its large constants."""
    graph = model.graph
    skeleton = ModelProto(
        ir_version=model.ir_version,
        producer_name=model.producer_name,
        opset_import=model.opset_import,
        functions=model.functions,
        graph=GraphProto(node=graph.node, input=graph.input, output=graph.output),
    )
    input_names = {value.name for value in graph.input}
    for tensor in graph.initializer:
        if prod(tensor.dims) <= _MAX_SHAPE_TENSOR_SIZE:
            skeleton.graph.initializer.append(tensor)
        elif tensor.name not in input_names:
            value = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            skeleton.graph.input.append(value)
    return skeleton


def _set_input_shape(graph: GraphProto, input_name: str, shape: Sequence[int]) -> None:
    del graph.value_info[:]  # the shapes that the exporter recorded may be for another input
    for value in graph.input:
        if value.name == input_name:
            for dimension, length in zip(value.type.tensor_type.shape.dim, shape, strict=True):
                dimension.dim_value = length


def _cast_interface_to_float32(graph: GraphProto, names: set[str]) -> dict[str, str]:
    """Make the inputs and outputs in `names` float32, and map each name to its new name."""
    new_names = {name: name for name in names}
    for is_input, values in ((True, graph.input), (False, graph.output)):
        for value in values:
            data_type, name = value.type.tensor_type.elem_type, value.name
            if name not in names or data_type == TensorProto.FLOAT:
                continue
            value.name = new_names[name] = f"{name}_as_float32"
            value.type.tensor_type.elem_type = TensorProto.FLOAT
            if is_input:
                node = onnx.helper.make_node("Cast", [value.name], [name], to=data_type)
                graph.node.insert(0, node)
            else:
                node = onnx.helper.make_node("Cast", [name], [value.name], to=TensorProto.FLOAT)
                graph.node.append(node)
    return new_names
