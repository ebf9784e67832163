"""A 3×3 convolution as Winograd's matrix products, on NHWC tensors.

Tiles of 4×4 pixels take a quarter of the multiplications, and four times the weights. Tiles of
2×2 take 4/9 of the multiplications, and 16/9 of the weights.
"""

from collections.abc import Mapping
from functools import cache
from math import prod

import numpy as np
from numpy.typing import NDArray

from darkmap.boxes import FloatArray
from darkmap.models.darknet import nhwc
from darkmap.models.darknet.layers import Convolution, Network, Window
from darkmap.models.darknet.weights import Parameters
from darkmap.models.graph import Graph
from darkmap.models.shapes import Shape

_SAME_3X3 = Window((3, 3), (1, 1), (1, 1, 1, 1))
MAX_WEIGHTS = 250_000_000  # after the transform: half of what an ONNX file can hold

# Infinity is the last point. For F(4, 3), these give less rounding error than 0, ±1 and ±2.
_INTERPOLATION_POINTS = {2: (0, 1, -1), 4: (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)}


def select_tile_sizes(
    network: Network,
    min_pixels: Mapping[int, int],
    min_channels: int,
    max_weights: int = MAX_WEIGHTS,
) -> dict[int, int]:
    """Map each eligible convolution to the largest tile size whose `min_pixels` its output has.

    A weight is loaded from memory once for each image and used once for each tile, so layers with
    small outputs would be bound by memory. Below `min_channels`, the transforms cost more than the
    multiplications that they save. The network keeps to `max_weights` after the transform.
    """
    convolutions = [layer for layer in network.layers if isinstance(layer, Convolution)]
    tile_sizes_by_layer, weight_count = {}, network.weight_count
    for layer in sorted(convolutions, key=lambda layer: -prod(layer.shape[1:])):
        tile_sizes = [
            tile_size
            for tile_size, min_pixel_count in min_pixels.items()
            if prod(layer.shape[1:]) >= min_pixel_count
        ]
        if (
            tile_sizes
            and _supports_winograd(layer, network)
            and min(layer.kernel_shape[:2]) >= min_channels
        ):
            weight_count += ((max(tile_sizes) + 2) ** 2 - 9) * prod(layer.kernel_shape[:2])
            if weight_count <= max_weights:
                tile_sizes_by_layer[layer.index] = max(tile_sizes)
    return tile_sizes_by_layer


def _supports_winograd(layer: Convolution, network: Network) -> bool:
    """Exclude xnor layers, which amplify rounding errors."""
    return nhwc.supports_nhwc(layer, network) and layer.window == _SAME_3X3 and not layer.xnor


def convolve(graph: Graph, x: str, shape: Shape, tile_size: int, parameters: Parameters) -> str:
    kernel_transform, input_transform, output_transform = _compute_transforms(tile_size)
    patch_area, filter_count = len(input_transform), len(parameters["bias"])
    weights = kernel_transform @ parameters["weights"].transpose(2, 3, 1, 0).reshape(9, -1)
    kernels = graph.add_constant(weights.reshape(patch_area, -1, filter_count))
    pads = (1, 1, 1 + -shape.height % tile_size, 1 + -shape.width % tile_size)
    patches = nhwc.compute_window_indices(
        graph, shape, Window((tile_size + 2, tile_size + 2), (tile_size, tile_size), pads)
    )
    bands = nhwc.split_into_bands(
        patches, patch_area * max(filter_count, shape.channels), min_windows=200
    )
    source, results = nhwc.append_padding_row(graph, x, shape), []
    for band in bands:
        x = graph.add_node(
            "Gemm", input_transform, graph.reshape(graph.gather(source, band.T), patch_area, -1)
        )
        x = graph.add_node("MatMul", graph.reshape(x, patch_area, -1, shape.channels), kernels)
        x = graph.add_node("Gemm", output_transform, graph.reshape(x, patch_area, -1))
        results.append(
            graph.add_node("Add", graph.reshape(x, -1, filter_count), parameters["bias"])
        )
    order = _compute_output_order(
        graph.input_shape[0], shape, tile_size, [len(band) for band in bands]
    )
    return graph.gather(graph.concat(results, axis=0), order)


def _compute_output_order(
    batch_size: int, shape: Shape, tile_size: int, band_lengths: list[int]
) -> NDArray[np.intp]:
    """Return each pixel's row in the results, which are ordered by band, offset and tile."""
    band_indices = np.split(
        np.arange(tile_size**2 * sum(band_lengths)),
        tile_size**2 * np.cumsum(band_lengths[:-1], dtype=int),
    )
    tile_row_count = -(-shape.height // tile_size)
    order = np.hstack([indices.reshape(tile_size**2, -1) for indices in band_indices])
    order = order.reshape(tile_size, tile_size, batch_size, tile_row_count, -1).transpose(
        2, 3, 0, 4, 1
    )
    return order.reshape(batch_size, tile_row_count * tile_size, -1)[
        :, : shape.height, : shape.width
    ]


def compute_transform_matrices(tile_size: int) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the one-dimensional float64 matrices G, B^T and A^T of F(`tile_size`, 3)."""

    def build_evaluation_matrix(coefficient_count: int) -> FloatArray:
        """Map a polynomial's coefficients to its values at the interpolation points."""
        vandermonde = np.vander(
            _INTERPOLATION_POINTS[tile_size], coefficient_count, increasing=True
        )
        return np.vstack([vandermonde, np.eye(coefficient_count)[-1]])

    return (
        build_evaluation_matrix(3),
        np.linalg.inv(build_evaluation_matrix(tile_size + 2)).T,
        build_evaluation_matrix(tile_size).T,
    )


@cache
def _compute_transforms(tile_size: int) -> list[FloatArray]:
    """Return the transforms of a flattened kernel, input patch and output tile."""
    matrices = compute_transform_matrices(tile_size)
    return [np.kron(matrix, matrix).astype(np.float32) for matrix in matrices]
