"""Serialization of a Graph as an ONNX file. The integers are field numbers from onnx.proto.

The onnx package writes the same bytes, but it copies the weights three times and takes as long
to import as NumPy, which every evaluation of a Darknet model would pay for.
"""

import struct
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from darkmap.models.graph import INPUT_NAME, Attribute, Constants, Graph, Node
from darkmap.version import __version__

PRODUCER_NAME = "darkmap"

_OPSET_VERSION = 13
_IR_VERSION = 8
_HEADER_FIELDS = ((1, _IR_VERSION), (2, PRODUCER_NAME))
_DATA_TYPES = {"<f4": 1, "<i4": 6, "<i8": 7}

type _Chunks = list[bytes | memoryview]


def serialize_graph(
    graph: Graph, *external_op_types: str, metadata: Mapping[str, str] | None = None
) -> tuple[bytes, Constants]:
    """Return the ONNX file for `graph`, and the constants that it declares as extra inputs.

    Those are the constant operands of `external_op_types`. All constants are removed from
    `graph`, so that they are not held in memory twice.
    """
    external_names = graph.find_constant_operands(*external_op_types)
    constants, graph.constants = graph.constants, {}
    external = {name: array for name, array in constants.items() if name in external_names}
    embedded = {name: array for name, array in constants.items() if name not in external_names}
    graph_message = _encode_message(
        *((1, _encode_node(node)) for node in graph.nodes),
        (2, "darknet"),
        *((5, _encode_tensor(name, array)) for name, array in embedded.items()),
        (11, _encode_value_info(INPUT_NAME, graph.input_shape)),
        *((11, _encode_value_info(name, array.shape)) for name, array in external.items()),
        *((12, _encode_value_info(name, shape)) for name, shape in graph.output_shapes.items()),
    )
    model_message = _encode_message(
        *_HEADER_FIELDS,
        (3, __version__),
        (7, graph_message),
        (8, _encode_message((2, _OPSET_VERSION))),
        *((14, _encode_message((1, key), (2, value))) for key, value in (metadata or {}).items()),
    )
    return b"".join(model_message), external


def has_darkmap_header(prefix: bytes) -> bool:
    """Return whether a file that starts with `prefix` was written by `serialize_graph`."""
    return prefix.startswith(b"".join(_encode_message(*_HEADER_FIELDS)))


def _encode_node(node: Node) -> _Chunks:
    return _encode_message(
        *((1, name) for name in node.inputs),
        (2, node.output),
        (3, node.output),
        (4, node.op_type),
        *((5, _encode_attribute(name, value)) for name, value in node.attributes.items()),
    )


def _encode_attribute(name: str, value: Attribute) -> _Chunks:
    if isinstance(value, float):
        return _encode_message((1, name), (2, value), (20, 1))
    if isinstance(value, int):
        return _encode_message((1, name), (3, value), (20, 2))
    if isinstance(value, str):
        return _encode_message((1, name), (4, value), (20, 3))
    return _encode_message((1, name), *((8, number) for number in value), (20, 7))


def _encode_tensor(name: str, array: NDArray[Any]) -> _Chunks:
    return _encode_message(
        *((1, length) for length in array.shape),
        (2, _DATA_TYPES[array.dtype.str]),
        (8, name),
        (9, [array.ravel().data.cast("B")]),
    )


def _encode_value_info(name: str, shape: Sequence[int]) -> _Chunks:
    dimensions = _encode_message(*((1, _encode_message((1, length))) for length in shape))
    tensor_type = _encode_message((1, _DATA_TYPES["<f4"]), (2, dimensions))
    return _encode_message((1, name), (2, _encode_message((1, tensor_type))))


def _encode_message(*fields: tuple[int, int | float | str | _Chunks]) -> _Chunks:
    """Encode (field number, value) pairs in chunks, so that only the final join copies weights."""
    chunks: _Chunks = []
    for number, value in fields:
        if isinstance(value, int):
            chunks.append(_encode_varint(number << 3) + _encode_varint(value))
        elif isinstance(value, float):
            chunks.append(_encode_varint(number << 3 | 5) + struct.pack("<f", value))
        else:
            payload: _Chunks = [value.encode()] if isinstance(value, str) else value
            length = sum(map(len, payload))
            chunks += [_encode_varint(number << 3 | 2) + _encode_varint(length), *payload]
    return chunks


def _encode_varint(number: int) -> bytes:
    if number < 128:
        return bytes([number])
    return bytes([number & 127 | 128]) + _encode_varint(number >> 7)
