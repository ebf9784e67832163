"""Parsing and validation of a .cfg file as a Network."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from math import ceil, floor, lcm, prod

from darkmap.errors import DarkmapError, ProblemList, format_suggestion, get_logger, quote_excerpt
from darkmap.files import StrPath
from darkmap.models.darknet import parse_heads, parse_layers
from darkmap.models.darknet.layers import INPUT_INDEX, Convolution, Layer, LayerContext, Network
from darkmap.models.darknet.sections import Section, read_sections
from darkmap.models.darknet.training_keys import get_training_keys
from darkmap.models.shapes import Shape, Size

log = get_logger(__name__)

MIN_INPUT_DIMENSION, MAX_INPUT_DIMENSION = 2, 8192
MAX_LAYERS = 5000
MAX_LAYER_OUTPUTS = 250_000_000
MAX_OUTPUTS = 5_000_000_000
MAX_WEIGHTS = 500_000_000  # an ONNX graph holds at most 2 GB
MAX_MULTIPLY_ADDS = 10_000_000_000_000
MAX_UNKNOWN_KEY_WARNINGS = 20

_PROBE_DIMENSION = 768  # 3 x 256, a multiple of every common stride

PARSERS: dict[str, Callable[[LayerContext], Layer]] = {
    "convolutional": parse_layers.parse_convolutional,
    "connected": parse_layers.parse_connected,
    "maxpool": parse_layers.parse_maxpool,
    "local_avgpool": parse_layers.parse_local_avgpool,
    "avgpool": parse_layers.parse_avgpool,
    "route": parse_layers.parse_route,
    "shortcut": parse_layers.parse_shortcut,
    "sam": parse_layers.parse_sam,
    "scale_channels": parse_layers.parse_scale_channels,
    "upsample": parse_layers.parse_upsample,
    "reorg": parse_layers.parse_reorg,
    "reorg3d": parse_layers.parse_reorg,
    "batchnorm": parse_layers.parse_batchnorm,
    "implicit": parse_layers.parse_implicit,
    "activation": parse_layers.parse_activation,
    "dropout": parse_layers.parse_identity,
    "empty": parse_layers.parse_identity,
    "contrastive": parse_layers.parse_identity,
    "yolo": parse_heads.parse_yolo,
    "Gaussian_yolo": parse_heads.parse_gaussian_yolo,
    "region": parse_heads.parse_region,
}

_UNSUPPORTED_SECTIONS = {
    **dict.fromkeys(
        ("crnn", "conv_lstm", "rnn", "gru", "lstm", "history"),
        "is recurrent: its state carries over from image to image, so mAP would depend "
        "on the order of the images",
    ),
    **dict.fromkeys(("softmax", "cost"), "belongs to a classifier; darkmap evaluates detectors"),
    **dict.fromkeys(
        ("detection", "local", "crop", "normalization"), "is from before YOLOv2 and not supported"
    ),
    "net": "must be the first section",
}


def read_cfg(path: StrPath) -> Network:
    """Parse the .cfg at `path`, and log a warning for each key that has no effect."""
    net_section, *layer_sections = sections = read_sections(path)
    if len(layer_sections) > MAX_LAYERS:
        raise DarkmapError(
            f"{len(layer_sections):,} layers; the limit is {MAX_LAYERS:,}",
            kind="limit_exceeded",
            file=path,
        )
    size = Size(
        *(
            net_section.get_integer(dimension_key, 0, MIN_INPUT_DIMENSION, MAX_INPUT_DIMENSION)
            for dimension_key in Size._fields
        )
    )
    try:
        network = _build_network(sections, size)
    except DarkmapError as error:
        if hint := _suggest_valid_sizes(sections, size):
            problem = error.problems[0]
            raise DarkmapError.from_problems(
                [replace(problem, message=f"{problem.message}. {hint}")]
            ) from error
        raise
    for section in sections:
        section.log_warnings()
    _warn_about_unknown_keys(sections)
    return network


def resize_network(network: Network, size: Size) -> Network:
    """Rebuild `network` as if its .cfg had the width and height of `size`."""
    if size == network.input_shape.size:
        return network
    try:
        resized_network = _build_network(network.sections, size)
    except DarkmapError as error:
        hint = _suggest_valid_sizes(network.sections, size) or f"Its default is {network.cfg_size}"
        raise DarkmapError(
            f"the network cannot take the size {size}: {error.problems[0].message}. {hint}",
            kind="invalid_option",
            file=error.file,
            line=error.line,
        ) from error
    if resized_network.weight_count != network.weight_count:
        raise DarkmapError(
            f"the network cannot take the size {size}: it has a [connected] layer, "
            f"whose weights fit only {network.input_shape.size}",
            kind="invalid_option",
            file=network.path,
        )
    return resized_network


def compute_max_stride(sections: list[Section]) -> int:
    """Compute the stride of the coarsest layer. Its multiples are valid input sizes."""
    layers = _build_network(sections, Size(_PROBE_DIMENSION, _PROBE_DIMENSION)).layers
    grid_dimensions = [
        dimension for layer in layers if layer.shape.width > 1 for dimension in layer.shape.size
    ]
    return lcm(
        *(
            _PROBE_DIMENSION // dimension
            for dimension in grid_dimensions
            if _PROBE_DIMENSION % dimension == 0
        )
    )


def _suggest_valid_sizes(sections: list[Section], size: Size) -> str | None:
    """Suggest the valid input sizes nearest to `size`, or return None if there is none."""
    try:
        max_stride = compute_max_stride(sections)
    except DarkmapError:
        return None
    valid_sizes: dict[str, None] = {}
    for rounding in (floor, ceil):
        dimensions = (
            min(max(rounding(dimension / max_stride), 1), MAX_INPUT_DIMENSION // max_stride)
            * max_stride
            for dimension in size
        )
        with suppress(DarkmapError):
            valid_sizes[str(_build_network(sections, Size(*dimensions)).input_shape.size)] = None
    if not valid_sizes:
        return None
    return (
        f"Its width and height should be multiples of {max_stride}: use {' or '.join(valid_sizes)}"
    )


def _build_network(sections: list[Section], size: Size) -> Network:
    net_section = sections[0]
    input_shape = Shape(net_section.get_integer("channels", 0, maximum=3), size.height, size.width)
    if input_shape.channels == 2:
        raise net_section.create_error("channels must be 1 or 3; found 2", "channels")
    if not MIN_INPUT_DIMENSION <= min(size) <= max(size) <= MAX_INPUT_DIMENSION:
        raise net_section.create_error(
            f"width and height must be from {MIN_INPUT_DIMENSION} to {MAX_INPUT_DIMENSION:,}",
            "width",
        )
    layers = _remove_binary_activations(_parse_layers(sections[1:], input_shape))
    network = Network(net_section, input_shape, net_section.get_flag("letter_box"), layers)
    _validate_heads(network)
    _validate_limits(network)
    return network


def _parse_layers(sections: list[Section], input_shape: Shape) -> list[Layer]:
    problems = ProblemList()
    layers: list[Layer] = []
    for section in sections:
        context = LayerContext(section, input_shape, layers)
        with problems.collect():
            layers.append(_parse_layer(context))
            continue
        # A head does not change the shape, so the layers after an invalid one can be validated.
        if section.kind not in ("yolo", "Gaussian_yolo", "region"):
            break
        layers.append(parse_layers.parse_identity(context))
    problems.raise_if_any()
    return layers


def _parse_layer(context: LayerContext) -> Layer:
    section = context.section
    if section.kind not in PARSERS:
        hint = format_suggestion(section.kind.lower(), PARSERS)
        message = _UNSUPPORTED_SECTIONS.get(section.kind, f"is not a Darknet section{hint}")
        raise section.create_error(message, kind="unsupported_layer")
    layer = PARSERS[section.kind](context)
    if section.get_flag("dontload") and layer.parameter_shapes:
        raise section.create_error(
            "with dontload=1 would run on random weights; remove it",
            "dontload",
            kind="unsupported_layer",
        )
    if min(layer.shape) < 1:
        raise section.create_error(f"has an empty output for its {context.input_shape} input")
    if prod(layer.shape) > MAX_LAYER_OUTPUTS:
        raise section.create_error(
            f"outputs {layer.shape} values; the limit is {MAX_LAYER_OUTPUTS:,}",
            kind="limit_exceeded",
        )
    for source in (context.previous_layers[i].section for i in layer.sources if i != INPUT_INDEX):
        if source.kind in ("region", "contrastive"):
            raise section.create_error(
                f"reads the layer on line {source.line}, whose output is not a feature map",
                kind="unsupported_layer",
            )
    return layer


def _remove_binary_activations(layers: list[Layer]) -> tuple[Layer, ...]:
    """Apply `bin_output`, which removes a layer's activation unless a later layer refers to it."""
    referenced_indices = {
        reference if reference >= 0 else layer.index + reference
        for layer in layers
        for key in ("layers", "from")
        if key in layer.section.accessed_keys
        for reference in layer.section.get_integers(key)
    }
    return tuple(
        replace(layer, activation="linear")
        if isinstance(layer, Convolution)
        and layer.binary_output
        and layer.index not in referenced_indices
        else layer
        for layer in layers
    )


def _validate_heads(network: Network) -> None:
    if not network.heads:
        raise DarkmapError(
            "no [yolo], [Gaussian_yolo] or [region] section, so the network is not a detector",
            kind="invalid_file",
            file=network.path,
        )
    first_head, *other_heads = network.heads
    for head in other_heads:
        if head.class_count != first_head.class_count:
            line = first_head.section.get_line("classes")
            raise head.section.create_error(
                f"has classes={head.class_count}, but line {line} has {first_head.class_count}; "
                "every head needs the same number",
                "classes",
                kind="class_count_mismatch",
            )


def _validate_limits(network: Network) -> None:
    layers = network.layers
    # The graph holds a copy of shared weights for each layer that uses them.
    shared_weight_count = sum(
        prod(layer.kernel_shape)
        for layer in layers
        if isinstance(layer, Convolution) and not layer.parameter_shapes
    )
    for total, quantity, limit in (
        (network.weight_count + shared_weight_count, "weights", MAX_WEIGHTS),
        (sum(prod(head.shape) for head in network.heads), "values in heads", MAX_LAYER_OUTPUTS),
        (sum(prod(layer.shape) for layer in layers), "values in all layers", MAX_OUTPUTS),
        (network.multiply_adds, "multiply-adds for each image", MAX_MULTIPLY_ADDS),
    ):
        if total > limit:
            raise DarkmapError(
                f"{total:,} {quantity}; the limit is {limit:,}",
                kind="limit_exceeded",
                file=network.path,
            )


def _warn_about_unknown_keys(sections: list[Section]) -> None:
    """Log each unknown key once for each kind of section."""
    unknown_keys: dict[tuple[str, str], Section] = {}
    for section in sections:
        known_keys = section.accessed_keys | get_training_keys(section.kind)
        for key in section.entries:
            if key not in known_keys:
                unknown_keys.setdefault((section.kind, key), section)
    for (kind, key), section in islice(unknown_keys.items(), MAX_UNKNOWN_KEY_WARNINGS):
        hint = format_suggestion(
            key.lower(), sorted(section.accessed_keys | get_training_keys(kind))
        )
        log.warning(
            f"{section.format_location(key)}: [{kind}] ignores the key {quote_excerpt(key)}{hint}"
        )
    if (omitted_count := len(unknown_keys) - MAX_UNKNOWN_KEY_WARNINGS) > 0:
        log.warning(f"{sections[0].path}: and {omitted_count:,} more unknown keys")
