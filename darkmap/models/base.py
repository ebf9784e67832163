"""The interface between a model family and the code that runs it."""

from collections.abc import Sequence
from typing import Any, Protocol, Self

from darkmap.boxes import FloatArray
from darkmap.files import StrPath
from darkmap.models.graph import Dialect, Graph, SerializedGraph
from darkmap.models.postprocessing import Candidates, Postprocessing
from darkmap.models.preprocessing import Preprocessor
from darkmap.models.shapes import Shape, Size

# An engine reuses its buffers, so it holds about this many of the largest tensors at once.
_LIVE_TENSOR_COUNT = 8


class Model(Protocol):
    """An immutable detection model at one input size, independent of any engine."""

    @property
    def path(self) -> StrPath:
        """The file that holds the weights."""

    @property
    def files(self) -> Sequence[StrPath]:
        """The files that the model was read from, starting with the weights."""

    @property
    def input_shape(self) -> Shape: ...

    @property
    def default_size(self) -> Size:
        """The input size that the model's files specify."""

    @property
    def max_stride(self) -> int:
        """The number whose multiples are valid as the input's width and height."""

    @property
    def class_count(self) -> int: ...

    @property
    def class_count_location(self) -> tuple[StrPath, int | None]:
        """The file, and the line if there is one, that sets `class_count`."""

    @property
    def class_names(self) -> Sequence[str]:
        """The names in the model's metadata. Empty if it has none."""

    @property
    def preprocessor(self) -> Preprocessor: ...

    @property
    def postprocessing(self) -> Postprocessing:
        """The default score threshold and NMS settings of the model's family."""

    @property
    def supported_options(self) -> frozenset[str]:
        """The applicable subset of fork, letter_box, size, nms, nms_kind and min_score."""

    @property
    def multiply_adds(self) -> int:
        """The approximate cost of a forward pass on one image."""

    @property
    def weight_count(self) -> int: ...

    @property
    def peak_activation_count(self) -> int:
        """The approximate number of intermediate values that one image holds in memory."""

    @property
    def fixed_batch_size(self) -> int | None:
        """The only batch size that `build_graph` accepts, or None if it accepts any."""

    @property
    def is_quantized(self) -> bool:
        """Whether the graph computes with integer weights."""

    def with_input_size(self, size: Size) -> Self:
        """Return the model at the input `size`. Raise DarkmapError if it does not support it."""

    def describe(self) -> dict[str, Any]:
        """Return the entries of `Result.run` that identify the model and its preprocessing."""

    def build_graph(self, batch_size: int, dialect: Dialect) -> Graph | SerializedGraph:
        """Build the forward pass for `batch_size` images, in `dialect` where there is a choice."""

    def decode_outputs(self, outputs: Sequence[FloatArray], min_score: float) -> Candidates | None:
        """Decode the graph's `outputs` for one image, and keep the scores above `min_score`.

        Return None if the outputs are not finite. Several threads may call this at once.
        """


def estimate_peak_activation_count(tensor_sizes: Sequence[int]) -> int:
    """Estimate `Model.peak_activation_count` from the element counts in `tensor_sizes`."""
    return sum(sorted(tensor_sizes)[-_LIVE_TENSOR_COUNT:])
