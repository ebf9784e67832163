"""Translation of Darknet layers to an ONNX graph whose outputs are the raw head tensors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from darkmap.models.darknet import layers, nhwc, winograd
from darkmap.models.darknet.activations import ACTIVATION_BUILDERS
from darkmap.models.darknet.layers import INPUT_INDEX, Layer, Network, Window
from darkmap.models.darknet.weights import Parameters, Weights
from darkmap.models.graph import (
    DEFAULT_DIALECT,
    INPUT_NAME,
    WINOGRAD_CONV,
    Attribute,
    Dialect,
    Graph,
)
from darkmap.models.shapes import Shape


@dataclass(frozen=True)
class TranslationContext:
    """The graph under construction, and the input tensors and parameters of one layer."""

    graph: Graph
    batch_size: int
    inputs: list[str]
    shapes: list[Shape]
    parameters: Parameters
    is_nhwc: bool = False  # the layout of the inputs and of the result


# Weights that overflow are reported later, as a network whose output is not finite.
@np.errstate(over="ignore", invalid="ignore")
def translate_network(
    network: Network, weights: Weights, batch_size: int, dialect: Dialect = DEFAULT_DIALECT
) -> Graph:
    """Build the forward pass of `network` for `batch_size` images, with one output per head."""
    graph = Graph((batch_size, *network.input_shape), dialect)
    tensors = {(INPUT_INDEX, False): INPUT_NAME}

    def get_tensor(index: int, is_nhwc: bool) -> str:
        """Return the output of layer `index`, and convert its layout on first use."""
        if (index, is_nhwc) not in tensors:
            convert = nhwc.convert_from_nchw if is_nhwc else nhwc.convert_to_nchw
            source, shape = tensors[index, not is_nhwc], network.get_output_shape(index)
            tensors[index, is_nhwc] = convert(graph, source, shape)
        return tensors[index, is_nhwc]

    for layer in _find_required_layers(network):
        is_nhwc = layer.index in dialect.nhwc_layers or layer.index in dialect.winograd_tiles
        context = TranslationContext(
            graph,
            batch_size,
            [get_tensor(source, is_nhwc) for source in layer.sources],
            [network.get_output_shape(source) for source in layer.sources],
            weights.compute_parameters(layer),
            is_nhwc,
        )
        tensors[layer.index, is_nhwc] = apply_activation(
            layer, graph, translate_layer(layer, context)
        )
    for head in network.heads:
        graph.add_output(get_tensor(head.sources[0], is_nhwc=False), (batch_size, *head.shape))
    return graph


def translate_layer(layer: Layer, context: TranslationContext) -> str:
    """Append the nodes of `layer` up to its activation, and return the result's name."""
    return TRANSLATORS[type(layer)](layer, context)


def apply_activation(layer: Layer, graph: Graph, x: str) -> str:
    x = ACTIVATION_BUILDERS[layer.activation](graph, x)
    return _apply_blur(graph, x, layer.shape, layer.blur) if layer.blur else x


def _find_required_layers(network: Network) -> list[Layer]:
    """Return the layers that a head depends on, which excludes a tracking branch."""
    required_indices = {head.sources[0] for head in network.heads}
    for layer in reversed(network.layers):
        if layer.index in required_indices:
            required_indices.update(layer.sources)
    return [layer for layer in network.layers if layer.index in required_indices]


def translate_convolution(layer: layers.Convolution, context: TranslationContext) -> str:
    graph, x = context.graph, context.inputs[0]
    weights, bias = context.parameters["weights"], context.parameters["bias"]
    if layer.xnor:
        # With inputs of 0 and 1 in place of -1 and 1, the zero padding counts as Darknet's -1.
        x = graph.add_node("Sign", graph.add_node("Relu", x))
        magnitude = np.abs(weights).mean(axis=(1, 2, 3), keepdims=True, dtype=np.float64)
        binary_weights = np.where(weights > 0, magnitude, -magnitude)
        weights, bias = 2 * binary_weights, bias - binary_weights.sum(axis=(1, 2, 3))
    if layer.index in graph.dialect.custom_layers:
        input_shape = context.batch_size, *context.shapes[0]
        return graph.add_node(WINOGRAD_CONV, x, weights, bias, input_shape=input_shape)
    if tile_size := graph.dialect.winograd_tiles.get(layer.index):
        return winograd.convolve(graph, x, context.shapes[0], tile_size, context.parameters)
    if context.is_nhwc:
        return nhwc.convolve(
            graph, x, context.shapes[0], layer.window, {"weights": weights, "bias": bias}
        )
    dilations = [layer.dilation] * 2
    return graph.add_node(
        "Conv",
        x,
        weights,
        bias,
        **_get_window_attributes(layer.window),
        dilations=dilations,
        group=layer.groups,
    )


def translate_pool(layer: layers.Pool, context: TranslationContext) -> str:
    if context.is_nhwc:
        return nhwc.max_pool(context.graph, context.inputs[0], context.shapes[0], layer.window)
    op_type = "AveragePool" if layer.average else "MaxPool"
    return context.graph.add_node(
        op_type, context.inputs[0], **_get_window_attributes(layer.window)
    )


def translate_global_average(layer: Layer, context: TranslationContext) -> str:
    return context.graph.add_node("GlobalAveragePool", context.inputs[0])


def translate_channel_max(layer: Layer, context: TranslationContext) -> str:
    graph, x, (channels, height, width) = context.graph, context.inputs[0], layer.shape
    if remainder := context.shapes[0].channels % channels:
        # Repeating channels fills the last group and changes no maximum.
        x = graph.concat([x, graph.slice_channels(x, remainder, channels)])
    groups = graph.reshape(x, context.batch_size, -1, channels * height, width)
    return graph.reshape(
        graph.add_node("ReduceMax", groups, axes=[1], keepdims=1), context.batch_size, *layer.shape
    )


def translate_route(layer: layers.Route, context: TranslationContext) -> str:
    if layer.groups == 1:
        return context.graph.concat(context.inputs)
    group_channel_counts = [shape.channels // layer.groups for shape in context.shapes]
    return context.graph.concat(
        [
            context.graph.slice_channels(
                x, layer.group_id * channel_count, (layer.group_id + 1) * channel_count
            )
            for x, channel_count in zip(context.inputs, group_channel_counts, strict=True)
        ]
    )


def translate_shortcut(layer: layers.Shortcut, context: TranslationContext) -> str:
    graph, channels = context.graph, layer.shape.channels
    terms = []
    for index, (x, shape) in enumerate(zip(context.inputs, context.shapes, strict=True)):
        if shape.channels > channels:
            x = graph.slice_channels(x, 0, channels)
        if context.parameters:
            weights = context.parameters["weights"][index, : shape.channels]
            x = graph.add_node("Mul", x, weights.reshape(1, -1, 1, 1))
        terms.append((x, min(shape.channels, channels)))

    def add_term(total: str, term: tuple[str, int]) -> str:
        x, channel_count = term
        if channel_count == channels:
            return graph.add_node("Add", total, x)
        overlap_sum = graph.add_node("Add", graph.slice_channels(total, 0, channel_count), x)
        return graph.concat([overlap_sum, graph.slice_channels(total, channel_count, channels)])

    return reduce(add_term, terms[1:], terms[0][0])


def translate_product(layer: Layer, context: TranslationContext) -> str:
    return context.graph.add_node("Mul", *context.inputs)


def translate_upsample(layer: layers.Upsample, context: TranslationContext) -> str:
    graph, x, stride, scale = context.graph, context.inputs[0], abs(layer.stride), layer.scale
    if context.is_nhwc:
        x = nhwc.upsample(graph, x, context.shapes[0], stride)
    elif layer.stride > 0 and graph.dialect.avoids_resize:
        rows = graph.reshape(x, -1, 1, context.shapes[0].width, 1)
        x = graph.reshape(
            graph.add_node("Tile", rows, graph.add_integers([1, stride] * 2)),
            context.batch_size,
            *layer.shape,
        )
    elif layer.stride > 0:
        rounding = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        x = graph.add_node("Resize", x, "", [1, 1, stride, stride], mode="nearest", **rounding)
    else:
        x = graph.add_node("AveragePool", x, kernel_shape=[stride] * 2, strides=[stride] * 2)
        scale *= stride**2
    return x if scale == 1 else graph.add_node("Mul", x, [scale])


def translate_reorg(layer: layers.Reorg, context: TranslationContext) -> str:
    graph, stride, (channels, height, width) = context.graph, layer.stride, context.shapes[0]
    if layer.reverse:
        view_shape, axes = (stride, stride, channels // stride**2, height, width), (3, 4, 1, 5, 2)
    elif layer.space_to_depth:
        view_shape, axes = (
            (channels, height // stride, stride, width // stride, stride),
            (3, 5, 1, 2, 4),
        )
    else:
        view_shape, axes = (channels // stride**2, height, stride, width, stride), (3, 5, 1, 2, 4)
    transposed = graph.add_node(
        "Transpose",
        graph.reshape(context.inputs[0], context.batch_size, *view_shape),
        perm=[0, *axes],
    )
    return graph.reshape(transposed, context.batch_size, *layer.shape)


def translate_batch_norm(layer: Layer, context: TranslationContext) -> str:
    factor, offset = (context.parameters[name].reshape(1, -1, 1, 1) for name in ("weights", "bias"))
    return context.graph.add_node(
        "Add", context.graph.add_node("Mul", context.inputs[0], factor), offset
    )


def translate_implicit(layer: Layer, context: TranslationContext) -> str:
    """Emit the constant as the bias of a zero convolution: OpenCV cannot convolve a constant."""
    graph, values = context.graph, context.parameters["weights"].ravel()
    pooled = graph.add_node("GlobalAveragePool", graph.slice_channels(INPUT_NAME, 0, 1))
    constant = graph.add_node(
        "Conv", pooled, np.zeros((len(values), 1, 1, 1)), values, kernel_shape=[1, 1]
    )
    return graph.reshape(constant, context.batch_size, *layer.shape)


def translate_head(layer: layers.Head, context: TranslationContext) -> str:
    """Apply the head's activations, for a later layer that reads the head's output."""
    graph, x = context.graph, context.inputs[0]
    entry_step = 2 if layer.section.kind == "Gaussian_yolo" else 1
    channel = np.arange(layer.shape.channels).reshape(1, -1, 1, 1)
    entry = channel % (layer.shape.channels // len(layer.anchors))
    is_position = np.isin(entry, (0, entry_step))
    if not layer.new_coords:
        is_size = np.isin(entry, (2 * entry_step, 3 * entry_step))
        x = graph.add_node(
            "Add",
            graph.add_node("Mul", x, is_size),
            graph.add_node("Mul", graph.add_node("Sigmoid", x), ~is_size),
        )
    scale_excess = is_position * (layer.scale_x_y - 1)
    return graph.add_node("Add", graph.add_node("Mul", x, 1 + scale_excess), -scale_excess / 2)


def _apply_blur(graph: Graph, x: str, shape: Shape, window: Window) -> str:
    taps = np.array([1, 2, 1]) / 4 if window.size == (3, 3) else np.array([1, 1]) / 2
    kernel = np.broadcast_to(np.outer(taps, taps), (shape.channels, 1, *window.size))
    return graph.add_node("Conv", x, kernel, group=shape.channels, **_get_window_attributes(window))


def _get_window_attributes(window: Window) -> dict[str, Attribute]:
    return {"kernel_shape": window.size, "strides": window.strides, "pads": window.pads}


TRANSLATORS: dict[type[Layer], Callable[[Any, TranslationContext], str]] = {
    Layer: lambda layer, context: context.inputs[0],
    layers.Convolution: translate_convolution,
    layers.Pool: translate_pool,
    layers.GlobalAverage: translate_global_average,
    layers.ChannelMax: translate_channel_max,
    layers.Route: translate_route,
    layers.Shortcut: translate_shortcut,
    layers.Product: translate_product,
    layers.Upsample: translate_upsample,
    layers.Reorg: translate_reorg,
    layers.BatchNorm: translate_batch_norm,
    layers.Implicit: translate_implicit,
    layers.Head: translate_head,
}
