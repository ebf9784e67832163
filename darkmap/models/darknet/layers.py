"""The layers of a parsed Darknet network."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from math import prod
from typing import NamedTuple

from darkmap.files import StrPath
from darkmap.models.darknet.sections import Section
from darkmap.models.postprocessing import GREEDY_NMS_POWER, NmsKind
from darkmap.models.shapes import Shape, Size

INPUT_INDEX = -1  # the source of layer 0
MAX_SOURCES = 100

ACTIVATIONS = (
    *("linear", "leaky", "logistic", "mish", "swish", "relu", "relu6", "revleaky", "relie"),
    *("ramp", "loggy", "tanh", "hard_mish", "gelu", "elu", "selu", "hardtan", "lhtan", "plse"),
    *("stair", "normalize_channels", "normalize_channels_softmax"),
    "normalize_channels_softmax_maxval",
)


class Window(NamedTuple):
    """A kernel's size, strides (y, x) and padding (top, left, bottom, right)."""

    size: tuple[int, int]
    strides: tuple[int, int]
    pads: tuple[int, int, int, int]


@dataclass(frozen=True, kw_only=True)
class Layer:
    """The base class of all layers. An instance of it only applies `activation` to its source."""

    section: Section
    index: int
    sources: tuple[int, ...]
    shape: Shape
    activation: str = "linear"
    # In the order of the .weights file.
    parameter_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    blur: Window | None = None  # antialiasing, after the activation

    @property
    def multiply_adds(self) -> int:
        """The approximate cost for one image."""
        strides = self.blur.strides if self.blur else (1, 1)
        return prod(self.shape) * prod(strides) * self._operations_per_output

    @property
    def _operations_per_output(self) -> int:
        return len(self.sources)


@dataclass(frozen=True, kw_only=True)
class Convolution(Layer):
    kernel_shape: tuple[int, ...]  # also set if the weights are shared
    window: Window
    dilation: int = 1
    groups: int = 1
    batch_normalize: bool
    xnor: bool = False
    binary_output: bool = False
    flipped: bool = False
    shared_layer_index: int | None = None

    @property
    def _operations_per_output(self) -> int:
        return prod(self.kernel_shape[1:])


@dataclass(frozen=True, kw_only=True)
class Pool(Layer):
    window: Window
    average: bool

    @property
    def _operations_per_output(self) -> int:
        return prod(self.window.size)


class GlobalAverage(Layer):
    pass


class ChannelMax(Layer):
    pass


class BatchNorm(Layer):
    pass


class Implicit(Layer):
    pass


class Product(Layer):
    pass


@dataclass(frozen=True, kw_only=True)
class Route(Layer):
    groups: int
    group_id: int


@dataclass(frozen=True, kw_only=True)
class Shortcut(Layer):
    normalization: str


@dataclass(frozen=True, kw_only=True)
class Upsample(Layer):
    stride: int
    scale: float


@dataclass(frozen=True, kw_only=True)
class Reorg(Layer):
    stride: int
    reverse: bool
    space_to_depth: bool


@dataclass(frozen=True, kw_only=True)
class Head(Layer):
    """[yolo], [Gaussian_yolo] or [region]."""

    class_count: int
    anchors: tuple[tuple[float, float], ...]  # one for each box of a cell
    scale_x_y: float = 1.0
    new_coords: bool = False
    point_shift: float = 0.0  # from the predicted point to the centre, in box sizes
    softmax: bool = False
    min_objectness: float = 0.0
    parents: tuple[int, ...] = ()  # the parent id of each class, if there is a tree
    nms_kind: NmsKind = "iou"
    beta_nms: float = GREEDY_NMS_POWER

    @property
    def box_count(self) -> int:
        return len(self.anchors) * self.shape.height * self.shape.width


@dataclass(frozen=True)
class Network:
    net_section: Section
    input_shape: Shape
    letter_box: bool
    layers: tuple[Layer, ...]

    @property
    def path(self) -> StrPath:
        """The .cfg file."""
        return self.net_section.path

    @property
    def sections(self) -> list[Section]:
        return [self.net_section, *(layer.section for layer in self.layers)]

    @property
    def cfg_size(self) -> Size:
        """The size in the .cfg, which `resize_network` does not change."""
        return Size(
            self.net_section.get_integer("width", 0), self.net_section.get_integer("height", 0)
        )

    @property
    def heads(self) -> list[Head]:
        return [layer for layer in self.layers if isinstance(layer, Head)]

    @property
    def class_count(self) -> int:
        return self.heads[-1].class_count

    @cached_property
    def weight_offsets(self) -> list[int]:
        """The offset of each layer's weights, followed by the total count."""
        counts = (sum(map(prod, layer.parameter_shapes.values())) for layer in self.layers)
        return list(accumulate(counts, initial=0))

    @property
    def weight_count(self) -> int:
        return self.weight_offsets[-1]

    @property
    def multiply_adds(self) -> int:
        """The approximate cost of a forward pass on one image."""
        return sum(layer.multiply_adds for layer in self.layers)

    def get_output_shape(self, index: int) -> Shape:
        return self.input_shape if index == INPUT_INDEX else self.layers[index].shape


@dataclass(frozen=True)
class LayerContext:
    """The section that is being parsed, and the layers before it."""

    section: Section
    network_input_shape: Shape
    previous_layers: list[Layer]

    @property
    def previous_index(self) -> int:
        return len(self.previous_layers) - 1

    @property
    def input_shape(self) -> Shape:
        """The output shape of the previous layer."""
        return self.previous_layers[-1].shape if self.previous_layers else self.network_input_shape

    def get_referenced_layers(self, key: str) -> list[Layer]:
        """Return the previous layers whose indices `key` lists."""
        section, index = self.section, len(self.previous_layers)
        references = section.get_integers(key)
        if not references:
            raise section.create_error(f"needs {key}=")
        if len(references) > MAX_SOURCES:
            raise section.create_error(
                f"names {len(references):,} layers; the limit is {MAX_SOURCES}",
                key,
                kind="limit_exceeded",
            )
        for reference in references:
            if not -index <= reference < index:
                raise section.create_error(
                    f"is layer {index}, and {key} names {reference}, which is not an earlier one",
                    key,
                )
        return [self.previous_layers[reference] for reference in references]

    def get_source_layers(self, key: str) -> list[Layer]:
        """Return the layers that `key` lists, which the current layer reads."""
        layers = self.get_referenced_layers(key)
        for layer in layers:
            if layer.blur and layer.blur[:2] != ((3, 3), (1, 1)):
                raise self.section.create_error(
                    f"reads the antialiased layer on line {layer.section.line}, "
                    "whose size Darknet miscalculates for every layer except the next",
                    key,
                    kind="unsupported_layer",
                )
        return layers
