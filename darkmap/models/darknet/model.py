"""DarknetModel: a .cfg and a .weights file as a `Model`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, Self

import numpy as np

from darkmap.boxes import FloatArray
from darkmap.errors import get_logger
from darkmap.files import StrPath
from darkmap.models.base import estimate_peak_activation_count
from darkmap.models.darknet._heads import HeadDecoder
from darkmap.models.darknet.cfg import compute_max_stride, read_cfg, resize_network
from darkmap.models.darknet.forks import Fork, get_fork
from darkmap.models.darknet.layers import Network
from darkmap.models.darknet.translation import translate_network
from darkmap.models.darknet.weights import Weights, read_weights
from darkmap.models.graph import DEFAULT_DIALECT, Dialect, Graph
from darkmap.models.postprocessing import Candidates, Postprocessing
from darkmap.models.preprocessing import Preprocessor, ResizeMethod
from darkmap.models.shapes import Shape, Size

log = get_logger(__name__)


@dataclass(frozen=True, eq=False)
class DarknetModel:
    """A Darknet network, run as `fork` runs it.

    A model without `weights` supports everything except `path`, `describe` and `build_graph`.
    That lets a caller validate a .cfg once and then evaluate many checkpoints.
    """

    network: Network
    fork: Fork
    preprocessor: Preprocessor
    weights: Weights | None = None
    _decoders_by_min_score: dict[float, list[HeadDecoder]] = field(
        default_factory=dict, init=False, repr=False
    )

    class_names: Sequence[str] = field(default=(), init=False)
    fixed_batch_size = None
    is_quantized = False
    supported_options = frozenset({"fork", "letter_box", "size", "nms", "nms_kind", "min_score"})

    def __reduce__(self) -> tuple[object, ...]:
        """Omit the cached decoders, which cannot be pickled."""
        return type(self), (self.network, self.fork, self.preprocessor, self.weights)

    @property
    def path(self) -> StrPath:
        return self._require_weights().path

    @property
    def files(self) -> Sequence[StrPath]:
        return [self.weights.path, self.network.path] if self.weights else [self.network.path]

    @property
    def input_shape(self) -> Shape:
        return self.network.input_shape

    @property
    def default_size(self) -> Size:
        return self.network.cfg_size

    @property
    def max_stride(self) -> int:
        return compute_max_stride(self.network.sections)

    @property
    def class_count(self) -> int:
        return self.network.class_count

    @property
    def class_count_location(self) -> tuple[StrPath, int | None]:
        return self.network.path, self.network.heads[-1].section.get_line("classes")

    @property
    def postprocessing(self) -> Postprocessing:
        return create_darknet_postprocessing(self.network)

    @property
    def multiply_adds(self) -> int:
        return self.network.multiply_adds

    @property
    def weight_count(self) -> int:
        return self.network.weight_count

    @property
    def peak_activation_count(self) -> int:
        shapes = [self.input_shape, *(layer.shape for layer in self.network.layers)]
        return estimate_peak_activation_count([prod(shape) for shape in shapes])

    def with_weights(self, weights: StrPath | Weights) -> Self:
        """Return the model with `weights`, which are read if they are a path."""
        if not isinstance(weights, Weights):
            weights = read_weights(weights, self.network)
        return replace(self, weights=replace(weights, network=self.network))

    def with_input_size(self, size: Size) -> Self:
        network = resize_network(self.network, size)
        return replace(
            self,
            network=network,
            preprocessor=replace(self.preprocessor, shape=network.input_shape),
            weights=self.weights and replace(self.weights, network=network),
        )

    def describe(self) -> dict[str, Any]:
        weights = self._require_weights()
        return {
            "cfg": str(self.network.path),
            "weights": str(weights.path),
            "weights_sha256": weights.sha256,
            "model_family": "darknet",
            "fork": self.fork.name,
            **self.preprocessor.describe(),
        }

    def build_graph(self, batch_size: int, dialect: Dialect = DEFAULT_DIALECT) -> Graph:
        return translate_network(self.network, self._require_weights(), batch_size, dialect)

    def get_decoders(self, min_score: float) -> list[HeadDecoder]:
        """Return one decoder for each head, which keeps the scores above `min_score`."""
        if min_score not in self._decoders_by_min_score:
            self._decoders_by_min_score[min_score] = [
                HeadDecoder(head, self.input_shape, min_score) for head in self.network.heads
            ]
        return self._decoders_by_min_score[min_score]

    def decode_outputs(self, outputs: Sequence[FloatArray], min_score: float) -> Candidates | None:
        boxes, scores = [], []
        for decoder, output in zip(self.get_decoders(min_score), outputs, strict=True):
            decoded = decoder.decode(np.ascontiguousarray(output, np.float32).ravel())
            if decoded is None:
                return None
            boxes.append(decoded[0])
            scores.append(decoded[1])
        return Candidates(np.concatenate(boxes), np.concatenate(scores, axis=1))

    def _require_weights(self) -> Weights:
        if self.weights is None:
            raise ValueError("the model has no weights; call with_weights first")
        return self.weights


def load_darknet_model(
    cfg: StrPath | Network,
    weights: StrPath | Weights | None = None,
    *,
    fork: str = "alexeyab",
    letter_box: bool = False,
) -> DarknetModel:
    """Read `cfg` and, if given, `weights`. `letter_box` overrides the .cfg's setting."""
    network = cfg if isinstance(cfg, Network) else read_cfg(cfg)
    resolved_fork = get_fork(fork)
    preprocessor = create_darknet_preprocessor(network, resolved_fork, letter_box)
    model = DarknetModel(network, resolved_fork, preprocessor)
    return model if weights is None else model.with_weights(weights)


def create_darknet_preprocessor(network: Network, fork: Fork, letter_box: bool) -> Preprocessor:
    """Create the preprocessor that `fork` applies to `network`, or a letterbox if `letter_box`."""
    darknet_letterboxes = network.letter_box and fork.supports_letter_box
    if letter_box and not darknet_letterboxes:
        hint = "needs letter_box=1 in the cfg" if fork.supports_letter_box else "has no option"
        log.warning(f"letterboxing. Darknet ignores -letter_box, and {hint} to do the same")
    elif network.letter_box and not darknet_letterboxes:
        log.warning(f"stretching images in spite of letter_box=1, as the {fork.name} fork does")
    return Preprocessor(
        network.input_shape,
        get_resize_method(fork),
        letter_box=letter_box or darknet_letterboxes,
        corrects_boxes=letter_box or network.letter_box,
    )


def create_darknet_postprocessing(network: Network) -> Postprocessing:
    """Create the settings of `darknet detector map`, which takes NMS from the last head."""
    last_head = network.heads[-1]
    return Postprocessing(nms_kind=last_head.nms_kind, beta_nms=last_head.beta_nms)


def get_resize_method(fork: Fork) -> ResizeMethod:
    return "opencv-exact" if fork.uses_opencv_resize else "darknet"
