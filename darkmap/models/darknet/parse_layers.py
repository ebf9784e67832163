"""One parser for each kind of .cfg section except the heads."""

from typing import Any

from darkmap.models.darknet.layers import (
    ACTIVATIONS,
    BatchNorm,
    ChannelMax,
    Convolution,
    GlobalAverage,
    Implicit,
    Layer,
    LayerContext,
    Pool,
    Product,
    Reorg,
    Route,
    Shortcut,
    Upsample,
    Window,
)
from darkmap.models.darknet.sections import Section
from darkmap.models.shapes import Shape

MAX_WINDOW = 128


def get_common_fields(
    context: LayerContext, shape: Shape, sources: list[int] | None = None
) -> dict[str, Any]:
    """Return the fields of `Layer`. `sources` defaults to the previous layer."""
    return {
        "section": context.section,
        "index": len(context.previous_layers),
        "sources": (context.previous_index,) if sources is None else tuple(sources),
        "shape": shape,
    }


def parse_convolutional(context: LayerContext) -> Layer:
    section, input_shape = context.section, context.input_shape
    filters, size = section.get_integer("filters", 1), _get_window_extent(section, "size", 1)
    xnor, groups = section.get_flag("xnor"), section.get_integer("groups", 1, minimum=0)
    groups = 1 if xnor else max(groups, 1)
    dilation = _get_window_extent(section, "dilation", 1)
    padding = _get_window_extent(section, "padding", 0, minimum=0)
    dilation = 1 if size == 1 else dilation
    padding = size // 2 if section.get_flag("pad") else padding
    strides, blur = _parse_antialiasing(section, _get_strides(section))
    shape = _compute_output_shape(input_shape, filters, size, strides, 2 * padding)

    if input_shape.channels % groups or filters % groups:
        raise section.create_error(
            f"groups={groups} must divide the {input_shape.channels} input channels "
            f"and the {filters} filters",
            "groups",
        )
    if (dilation > 1 and 2 * padding != size - 1) or (
        size == 1 and strides[1] == 1 and (padding or strides[0] > 1)
    ):
        raise section.create_error(
            "Darknet misaligns this combination of size, stride, padding and dilation",
            kind="unsupported_layer",
        )
    keeps_size = shape[1:] == input_shape[1:] and padding == 1
    if xnor and (dilation > 1 or strides[0] != strides[1]):
        raise section.create_error(
            "Darknet's xnor supports neither dilation nor unequal strides",
            "xnor",
            kind="unsupported_layer",
        )
    if xnor and input_shape.channels % 32 and not keeps_size:
        raise section.create_error(
            "Darknet's xnor needs a multiple of 32 input channels, or size=3, stride=1 and pad=1",
            "xnor",
            kind="unsupported_layer",
        )
    for key in ("binary", "coordconv"):
        if section.get_flag(key):
            section.add_warning(f"{key} is ignored, as by Darknet on the CPU", key)

    batch_normalize = section.get_flag("batch_normalize") | section.get_flag("cbn")
    kernel_shape = (filters, input_shape.channels // groups, size, size)
    shared_layer_index = _get_shared_layer_index(context, kernel_shape)
    parameter_shapes = {
        "bias": (filters,),
        **_get_batch_norm_shapes(section, filters, batch_normalize),
    }
    return Convolution(
        **get_common_fields(context, _compute_blurred_shape(shape, blur)),
        activation=section.get_choice("activation", "logistic", ACTIVATIONS),
        parameter_shapes={**parameter_shapes, "weights": kernel_shape}
        if shared_layer_index is None
        else {},
        blur=blur,
        kernel_shape=kernel_shape,
        window=Window((size, size), strides, (padding * dilation,) * 4),
        dilation=dilation,
        groups=groups,
        batch_normalize=batch_normalize,
        xnor=xnor,
        binary_output=section.get_flag("bin_output") and xnor,
        flipped=section.get_flag("flipped"),
        shared_layer_index=shared_layer_index,
    )


def parse_connected(context: LayerContext) -> Layer:
    """Parse [connected] as a convolution whose kernel has the size of its input."""
    section, input_shape = context.section, context.input_shape
    output_count, batch_normalize = (
        section.get_integer("output", 1),
        section.get_flag("batch_normalize"),
    )
    return Convolution(
        **get_common_fields(context, Shape(output_count, 1, 1)),
        activation=section.get_choice("activation", "logistic", ACTIVATIONS),
        parameter_shapes={
            "bias": (output_count,),
            "weights": (output_count, *input_shape),
            **_get_batch_norm_shapes(section, output_count, batch_normalize),
        },
        kernel_shape=(output_count, *input_shape),
        window=Window((input_shape.height, input_shape.width), (1, 1), (0, 0, 0, 0)),
        batch_normalize=batch_normalize,
    )


def parse_maxpool(context: LayerContext) -> Layer:
    section, input_shape = context.section, context.input_shape
    channels = section.get_integer("out_channels", 1, maximum=input_shape.channels)
    if not section.get_flag("maxpool_depth"):
        return _parse_pool(
            context, *_parse_antialiasing(section, _get_strides(section)), average=False
        )
    section.accessed_keys |= {"size", "stride", "padding"}
    if section.get_flag("antialiasing"):
        raise section.create_error(
            "cannot have both maxpool_depth and antialiasing", "antialiasing"
        )
    return ChannelMax(**get_common_fields(context, input_shape._replace(channels=channels)))


def parse_local_avgpool(context: LayerContext) -> Layer:
    return _parse_pool(context, _get_strides(context.section), None, average=True)


def parse_avgpool(context: LayerContext) -> Layer:
    return GlobalAverage(**get_common_fields(context, Shape(context.input_shape.channels, 1, 1)))


def parse_route(context: LayerContext) -> Layer:
    section, sources = context.section, context.get_source_layers("layers")
    groups = section.get_integer("groups", 1)
    for source in sources:
        _require_same_grid(section, "layers", sources[0].shape, source)
        if source.shape.channels % groups:
            raise section.create_error(
                f"groups must divide {source.shape.channels} channels", "groups"
            )
    channels = sum(source.shape.channels for source in sources) // groups
    return Route(
        **get_common_fields(
            context,
            sources[0].shape._replace(channels=channels),
            [source.index for source in sources],
        ),
        groups=groups,
        group_id=section.get_integer("group_id", 0, minimum=0, maximum=groups - 1),
    )


def parse_shortcut(context: LayerContext) -> Layer:
    section, sources = context.section, context.get_source_layers("from")
    for source in sources:
        _require_same_grid(section, "from", context.input_shape, source)
    weight_counts = {
        "none": 0,
        "per_feature": 1,
        "per_layer": 1,
        "per_channel": context.input_shape.channels,
    }
    weight_count = weight_counts[section.get_choice("weights_type", "none", weight_counts)]
    return Shortcut(
        **get_common_fields(
            context,
            context.input_shape,
            [context.previous_index, *(source.index for source in sources)],
        ),
        activation=_get_activation(section),
        parameter_shapes={"weights": (len(sources) + 1, weight_count)} if weight_count else {},
        normalization=section.get_choice(
            "weights_normalization", "none", ("none", "relu", "avg_relu", "softmax")
        ),
    )


def parse_sam(context: LayerContext) -> Layer:
    source = context.get_source_layers("from")[0]
    return _create_product_layer(context, source, source.shape)


def parse_scale_channels(context: LayerContext) -> Layer:
    source = context.get_source_layers("from")[0]
    if context.section.get_flag("scale_wh"):
        return _create_product_layer(context, source, source.shape._replace(channels=1))
    return _create_product_layer(context, source, Shape(source.shape.channels, 1, 1))


def parse_upsample(context: LayerContext) -> Layer:
    section, (channels, height, width) = context.section, context.input_shape
    stride = _get_window_extent(section, "stride", 2, minimum=-MAX_WINDOW)
    if stride > 0:
        shape = Shape(channels, height * stride, width * stride)
    elif stride and not (height % stride or width % stride):
        shape = Shape(channels, height // -stride, width // -stride)
    else:
        raise section.create_error(
            f"stride={stride} does not divide {context.input_shape}", "stride"
        )
    return Upsample(
        **get_common_fields(context, shape), stride=stride, scale=section.get_number("scale", 1)
    )


def parse_reorg(context: LayerContext) -> Layer:
    section, (channels, height, width) = context.section, context.input_shape
    stride, reverse = _get_window_extent(section, "stride", 1), section.get_flag("reverse")
    space_to_depth = section.kind == "reorg3d"
    if reverse and space_to_depth:
        raise section.create_error(
            "with reverse=1 is computed incorrectly by Darknet; use [reorg]",
            "reverse",
            kind="unsupported_layer",
        )
    if (not space_to_depth and channels % stride**2) or (
        not reverse and (height % stride or width % stride)
    ):
        raise section.create_error(
            f"stride={stride} does not divide {context.input_shape}", "stride"
        )
    if reverse:
        shape = Shape(channels // stride**2, height * stride, width * stride)
    else:
        shape = Shape(channels * stride**2, height // stride, width // stride)
    return Reorg(
        **get_common_fields(context, shape),
        stride=stride,
        reverse=reverse,
        space_to_depth=space_to_depth,
    )


def parse_batchnorm(context: LayerContext) -> Layer:
    parameter_shapes = dict.fromkeys(
        ("bias", "scale", "mean", "variance"), (context.input_shape.channels,)
    )
    return BatchNorm(
        **get_common_fields(context, context.input_shape), parameter_shapes=parameter_shapes
    )


def parse_implicit(context: LayerContext) -> Layer:
    shape = Shape(
        context.section.get_integer("filters", 128), context.section.get_integer("atoms", 1), 1
    )
    return Implicit(**get_common_fields(context, shape, []), parameter_shapes={"weights": shape})


def parse_activation(context: LayerContext) -> Layer:
    return Layer(
        **get_common_fields(context, context.input_shape),
        activation=_get_activation(context.section),
    )


def parse_identity(context: LayerContext) -> Layer:
    return Layer(**get_common_fields(context, context.input_shape))


def _get_activation(section: Section) -> str:
    return section.get_choice("activation", "linear", ACTIVATIONS)


def _get_window_extent(section: Section, key: str, default: int, minimum: int = 1) -> int:
    return section.get_integer(key, default, minimum, MAX_WINDOW)


def _get_strides(section: Section) -> tuple[int, int]:
    stride = _get_window_extent(section, "stride", 1)
    stride_y = _get_window_extent(section, "stride_y", stride)
    stride_x = _get_window_extent(section, "stride_x", stride)
    return stride_y, stride_x


def _compute_output_shape(
    input_shape: Shape, channels: int, size: int, strides: tuple[int, int], total_padding: int
) -> Shape:
    """Compute the output shape of a sliding window. `total_padding` is the sum of both sides."""
    height = (input_shape.height + total_padding - size) // strides[0] + 1
    return Shape(channels, height, (input_shape.width + total_padding - size) // strides[1] + 1)


def _parse_antialiasing(
    section: Section, strides: tuple[int, int]
) -> tuple[tuple[int, int], Window | None]:
    """Return the layer's strides and its blur. With antialiasing, the blur applies `strides`."""
    match section.get_integer("antialiasing", 0, minimum=0):
        case 0:
            return strides, None
        case 2:
            return (1, 1), Window((2, 2), strides, (0, 0, 0, 0))
        case _:
            return (1, 1), Window((3, 3), strides, (1, 1, 1, 1))


def _compute_blurred_shape(shape: Shape, blur: Window | None) -> Shape:
    if blur is None:
        return shape
    return _compute_output_shape(
        shape, shape.channels, blur.size[0], blur.strides, 2 * blur.pads[0]
    )


def _parse_pool(
    context: LayerContext, strides: tuple[int, int], blur: Window | None, *, average: bool
) -> Layer:
    section, input_shape = context.section, context.input_shape
    size = _get_window_extent(section, "size", _get_window_extent(section, "stride", 1))
    total_padding = section.get_integer("padding", size - 1, minimum=0, maximum=2 * size - 2)
    shape = _compute_output_shape(input_shape, input_shape.channels, size, strides, total_padding)
    # Engines round the output size in different ways, so pad only what the last window reaches,
    # but at least the leading padding: with less, OpenCV on CUDA pads with zeros.
    leading_padding = total_padding // 2
    bottom = max(
        (shape.height - 1) * strides[0] + size - input_shape.height - leading_padding,
        leading_padding,
    )
    right = max(
        (shape.width - 1) * strides[1] + size - input_shape.width - leading_padding, leading_padding
    )
    return Pool(
        **get_common_fields(context, _compute_blurred_shape(shape, blur)),
        blur=blur,
        window=Window((size, size), strides, (leading_padding, leading_padding, bottom, right)),
        average=average,
    )


def _get_batch_norm_shapes(
    section: Section, channel_count: int, batch_normalize: bool
) -> dict[str, tuple[int, ...]]:
    has_statistics = not section.get_flag("dontloadscales") and batch_normalize
    return dict.fromkeys(("scale", "mean", "variance"), (channel_count,)) if has_statistics else {}


def _get_shared_layer_index(context: LayerContext, kernel_shape: tuple[int, ...]) -> int | None:
    if context.section.get_text("share_index") is None:
        return None
    shared_layer = context.get_referenced_layers("share_index")[0]
    if isinstance(shared_layer, Convolution) and shared_layer.shared_layer_index is not None:
        shared_layer = context.previous_layers[shared_layer.shared_layer_index]
    if not isinstance(shared_layer, Convolution) or shared_layer.kernel_shape != kernel_shape:
        raise context.section.create_error(
            f"shares weights with line {shared_layer.section.line}, which is not a convolution "
            "of the same filters, size and input channels",
            "share_index",
        )
    return shared_layer.index


def _create_product_layer(context: LayerContext, source: Layer, factor_shape: Shape) -> Layer:
    if context.input_shape != factor_shape:
        raise context.section.create_error(
            f"needs {factor_shape} from the previous layer to scale line {source.section.line}; "
            f"found {context.input_shape}",
            "from",
        )
    return Product(
        **get_common_fields(context, source.shape, [source.index, context.previous_index]),
        activation=_get_activation(context.section),
    )


def _require_same_grid(section: Section, key: str, shape: Shape, source: Layer) -> None:
    if source.shape[1:] != shape[1:]:
        raise section.create_error(
            f"combines {shape} with {source.shape} from line {source.section.line}; "
            "their widths and heights must be equal",
            key,
        )
