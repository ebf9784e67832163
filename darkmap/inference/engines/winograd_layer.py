"""A 3×3 convolution that an engine calls as a custom layer: Winograd's F(4,3) around BLAS.

All replicas share one copy of the transformed weights, which are four times the original size.
"""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from math import ceil
from typing import cast

import numpy as np
from threadpoolctl import ThreadpoolController

from darkmap.boxes import FloatArray
from darkmap.inference.engines._winograd import transform_input, transform_output
from darkmap.inference.predictor import ExecutionPlan
from darkmap.models.darknet.winograd import compute_transform_matrices
from darkmap.models.graph import WINOGRAD_CONV, Graph, Node
from darkmap.shared_setting import SharedSetting
from darkmap.system import create_thread_pool

TILE_SIZE = 4

_POINT_COUNT = (TILE_SIZE + 2) ** 2
# Tiles are processed in bands that stay in the cache, but each band reads all the weights.
_BAND_ELEMENT_COUNT, _MIN_BAND_TILES = 500_000, 128
# BLAS rounds differently for each matrix shape. Bands therefore span images only if the weights
# are too large for the cache, so that other layers give identical results for any batch size.
_MIN_BATCHED_WEIGHT_BYTES = 4 << 20
_ROW_PADDING = 16  # keeps the 36 rows of a transformed tensor in different cache sets

_BLAS_THREAD_COUNTS = [
    SharedSetting(library.get_num_threads, library.set_num_threads)
    for library in ThreadpoolController().select(user_api="blas").lib_controllers
]
_thread_state = threading.local()


class WinogradLayer:
    """A convolution with `weights` and `bias` on `input_shape`, then a leaky ReLU with `slope`."""

    def __init__(
        self, weights: FloatArray, bias: FloatArray, slope: float, input_shape: tuple[int, ...]
    ) -> None:
        filter_count, channel_count = weights.shape[:2]
        self.input_shape = input_shape
        self.output_shape = input_shape[0], filter_count, *input_shape[2:]
        filter_matrix, *data_matrices = compute_transform_matrices(TILE_SIZE)
        self._input_matrix, self._output_matrix = (
            np.ascontiguousarray(matrix, np.float32) for matrix in data_matrices
        )
        filter_transform = np.kron(filter_matrix, filter_matrix).astype(np.float32)
        with np.errstate(over="ignore", invalid="ignore"):  # reported as a non-finite output
            transformed_weights = filter_transform @ weights.reshape(-1, 9).T
        self._weights = transformed_weights.reshape(_POINT_COUNT, filter_count, channel_count)
        self._bias, self._slope = bias, slope

    @np.errstate(over="ignore", invalid="ignore")
    def convolve(self, x: FloatArray, output: FloatArray) -> None:
        """Write the layer's result for `x` to `output`. Both are contiguous, and may be flat."""
        x, output = x.reshape(self.input_shape), output.reshape(self.output_shape)
        (batch_size, channel_count, height, width), filter_count = x.shape, output.shape[1]
        rows_per_image, column_count = ceil(height / TILE_SIZE), ceil(width / TILE_SIZE)
        has_large_weights = self._weights.nbytes >= _MIN_BATCHED_WEIGHT_BYTES
        row_count = rows_per_image * (batch_size if has_large_weights else 1)
        elements_per_tile = _POINT_COUNT * max(channel_count, filter_count)
        tiles_per_band = max(_BAND_ELEMENT_COUNT // elements_per_tile, _MIN_BAND_TILES)
        band_count = min(max(row_count * column_count // tiles_per_band, 1), row_count)
        total_band_count = band_count * batch_size * rows_per_image // row_count
        for first_row, end_row in pairwise(
            row_count * i // band_count for i in range(total_band_count + 1)
        ):
            tile_count = (end_row - first_row) * column_count
            points, point_matrices = _get_scratch_tensor("points", channel_count, tile_count)
            products, product_matrices = _get_scratch_tensor("products", filter_count, tile_count)
            transform_input(x, first_row, end_row, self._input_matrix, points)
            np.matmul(self._weights, point_matrices, out=product_matrices)
            transform_output(
                products, first_row, end_row, self._output_matrix, self._bias, self._slope, output
            )


def get_scratch_buffer(name: str, size: int) -> FloatArray:
    """Return `size` elements of the calling thread's buffer `name`, which is reused."""
    if len(getattr(_thread_state, name, ())) < size:
        setattr(_thread_state, name, np.empty(size, np.float32))
    buffer: FloatArray = getattr(_thread_state, name)
    return buffer[:size]


def _get_scratch_tensor(name: str, channels: int, tile_count: int) -> tuple[FloatArray, FloatArray]:
    """Return the thread's buffer `name` with padded rows, and as [point, channel, tile]."""
    row_length = channels * tile_count
    buffer = get_scratch_buffer(name, _POINT_COUNT * (row_length + _ROW_PADDING))
    rows = buffer.reshape(_POINT_COUNT, -1)
    return rows, rows[:, :row_length].reshape(_POINT_COUNT, channels, tile_count)


@contextmanager
def open_winograd_layers(graph: Graph, plan: ExecutionPlan) -> Iterator[dict[str, WinogradLayer]]:
    """Create a layer for each WINOGRAD_CONV node of `graph`, by the name of the node's output.

    Each such node absorbs a following LeakyRelu, and keeps only its data input. In the context,
    BLAS is single-threaded, since its idle threads would spin on the engine's cores.
    """
    _fuse_leaky_relus(graph)
    nodes = [node for node in graph.nodes if node.op_type == WINOGRAD_CONV]

    def create_layer(node: Node) -> WinogradLayer:
        weights, bias = (graph.constants.pop(name) for name in node.inputs[1:])
        del node.inputs[1:]
        input_shape = cast(tuple[int, ...], node.attributes.pop("input_shape"))
        slope = cast(float, node.attributes.pop("alpha", 1.0))
        return WinogradLayer(weights, bias, slope, input_shape)

    with ExitStack() as stack:
        for thread_count in _BLAS_THREAD_COUNTS:
            stack.enter_context(thread_count.override(1))
        with create_thread_pool(plan.thread_count) as pool:
            layers = list(pool.map(create_layer, nodes))
        yield {node.output: layer for node, layer in zip(nodes, layers, strict=True)}


def _fuse_leaky_relus(graph: Graph) -> None:
    reader_counts = Counter(
        [*graph.outputs, *(name for node in graph.nodes for name in node.inputs)]
    )
    nodes: list[Node] = []
    for node in graph.nodes:
        if (
            node.op_type == "LeakyRelu"
            and nodes
            and (nodes[-1].op_type, nodes[-1].output) == (WINOGRAD_CONV, node.inputs[0])
            and reader_counts[node.inputs[0]] == 1
            and "alpha" not in nodes[-1].attributes
        ):
            attributes = nodes[-1].attributes | node.attributes
            nodes[-1] = nodes[-1]._replace(output=node.output, attributes=attributes)
        else:
            nodes.append(node)
    graph.nodes = nodes
