"""Layers on NHWC tensors, which are stored as [pixel, channel] matrices.

A convolution is then a gather of its windows and one matrix product. The channels are axis 1 in
both NHWC and NCHW, so concatenations and activations are the same in either layout.
"""

from functools import reduce
from math import prod

import numpy as np
from numpy.typing import NDArray

from darkmap.models.darknet import layers
from darkmap.models.darknet.layers import Layer, Network, Window
from darkmap.models.darknet.weights import Parameters
from darkmap.models.graph import Graph
from darkmap.models.shapes import Shape

_POINTWISE = Window((1, 1), (1, 1), (0, 0, 0, 0))
_MAX_POOL_WINDOW_AREA = 9  # each element of the window is one pass over the output
# Below this, converting the layout costs more time than NHWC saves.
_MIN_MULTIPLY_ADDS_PER_ELEMENT = 50
_MAX_CONVERTED_ELEMENTS = 10**7  # a conversion holds the tensor in memory twice
# Windows are gathered a band at a time, so that they are still in the cache when they are used.
_BAND_ELEMENT_COUNT = 500_000


def select_nhwc_layers(network: Network) -> frozenset[int]:
    """Select the layers that are faster in NHWC, and their successors that support it."""
    selected_indices: set[int] = set()
    for layer in network.layers:
        element_count = sum(
            prod(network.get_output_shape(index)) for index in (*layer.sources, layer.index)
        )
        is_faster = element_count <= min(
            layer.multiply_adds / _MIN_MULTIPLY_ADDS_PER_ELEMENT, _MAX_CONVERTED_ELEMENTS
        )
        if supports_nhwc(layer, network) and (
            is_faster or not selected_indices.isdisjoint(layer.sources)
        ):
            selected_indices.add(layer.index)
    return frozenset(selected_indices)


def supports_nhwc(layer: Layer, network: Network) -> bool:
    if layer.blur:
        return False
    match layer:
        case layers.Convolution():
            return layer.groups == layer.dilation == 1
        case layers.Pool():
            return not layer.average and prod(layer.window.size) <= _MAX_POOL_WINDOW_AREA
        case layers.Upsample():
            return layer.stride > 0
        case layers.Shortcut() | layers.Product():
            sizes = {network.get_output_shape(source)[1:] for source in layer.sources}
            return len(sizes) == 1 and not layer.parameter_shapes
    return type(layer) in (Layer, layers.Route)


def convert_from_nchw(graph: Graph, x: str, shape: Shape) -> str:
    return graph.reshape(graph.add_node("Transpose", x, perm=[0, 2, 3, 1]), -1, shape.channels)


def convert_to_nchw(graph: Graph, x: str, shape: Shape) -> str:
    x = graph.reshape(x, -1, shape.height, shape.width, shape.channels)
    return graph.add_node("Transpose", x, perm=[0, 3, 1, 2])


def convolve(graph: Graph, x: str, shape: Shape, window: Window, parameters: Parameters) -> str:
    weights = parameters["weights"]
    matrix = graph.add_constant(weights.transpose(0, 2, 3, 1).reshape(len(weights), -1))

    def apply_weights(x: str) -> str:
        # Given the bias, OpenCV's Gemm would keep a copy of it for each pixel.
        return graph.add_node(
            "Add", graph.add_node("Gemm", x, matrix, transB=1), parameters["bias"]
        )

    if window == _POINTWISE:
        return apply_weights(x)
    x, window_length = append_padding_row(graph, x, shape), weights[0].size
    bands = split_into_bands(
        compute_window_indices(graph, shape, window), window_length, min_windows=1024
    )
    return graph.concat(
        [
            apply_weights(graph.reshape(graph.gather(x, window_indices), -1, window_length))
            for window_indices in bands
        ],
        axis=0,
    )


def max_pool(graph: Graph, x: str, shape: Shape, window: Window) -> str:
    window_indices = compute_window_indices(graph, shape, window)
    # Instead of the padding, a window reads one of its own pixels again.
    window_indices = np.where(
        window_indices == _get_pixel_indices(graph, shape).size,
        window_indices.min(axis=1, keepdims=True),
        window_indices,
    )
    return reduce(
        lambda a, b: graph.add_node("Max", a, b),
        (graph.gather(x, pixel_indices) for pixel_indices in window_indices.T),
    )


def upsample(graph: Graph, x: str, shape: Shape, stride: int) -> str:
    return graph.gather(
        x, _get_pixel_indices(graph, shape).repeat(stride, axis=1).repeat(stride, axis=2)
    )


def compute_window_indices(graph: Graph, shape: Shape, window: Window) -> NDArray[np.int32]:
    """Return the pixel index at each [window, offset]. Padding maps to the row after the last."""
    (stride_y, stride_x), (top, left, bottom, right) = window.strides, window.pads
    pixel_indices = _get_pixel_indices(graph, shape)
    padded = np.pad(
        pixel_indices, [(0, 0), (top, bottom), (left, right)], constant_values=pixel_indices.size
    )
    views = np.lib.stride_tricks.sliding_window_view(padded, window.size, axis=(1, 2))
    return views[:, ::stride_y, ::stride_x].reshape(-1, prod(window.size))


def append_padding_row(graph: Graph, x: str, shape: Shape) -> str:
    return graph.add_node("Concat", x, np.zeros((1, shape.channels)), axis=0)


def split_into_bands(
    window_indices: NDArray[np.int32], elements_per_window: int, min_windows: int
) -> list[NDArray[np.int32]]:
    """Split `window_indices` into cache-sized bands. Each band reads the weights once."""
    band_count = min(
        len(window_indices) * elements_per_window // _BAND_ELEMENT_COUNT,
        len(window_indices) // min_windows,
    )
    return np.array_split(window_indices, max(band_count, 1))


def _get_pixel_indices(graph: Graph, shape: Shape) -> NDArray[np.int32]:
    size = (graph.input_shape[0], shape.height, shape.width)
    return np.arange(prod(size), dtype=np.int32).reshape(size)
