"""Contract: how a family of ONNX exports must be run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from darkmap.files import StrPath
from darkmap.models.darknet.cfg import MAX_INPUT_DIMENSION
from darkmap.models.darknet.forks import Fork
from darkmap.models.darknet.layers import Network
from darkmap.models.onnx.layouts import OutputLayout
from darkmap.models.onnx.reading import OnnxFile
from darkmap.models.postprocessing import Postprocessing
from darkmap.models.preprocessing import Preprocessor
from darkmap.models.shapes import Shape, Size


class DarknetSettings(NamedTuple):
    """The user's settings that apply only to an export of a Darknet network."""

    network: Network | None = None
    fork: Fork | None = None
    letter_box: bool = False


@dataclass(frozen=True, kw_only=True)
class Contract:
    """The preprocessing, output layout and postprocessing that one ONNX file expects."""

    family: str
    preprocessor: Preprocessor
    postprocessing: Postprocessing
    layout: OutputLayout
    output_names: list[str]  # in the order that `layout` decodes them
    class_count: int
    class_names: Sequence[str] = ()
    max_stride: int = 1  # a dynamic input size must be a multiple of this
    batch_size: int | None = None  # set where a dynamic batch axis still has a limit
    family_options: frozenset[str] = frozenset()
    cfg_path: StrPath | None = None  # the .cfg that supplied the settings
    fork_name: str | None = None


def resolve_input_shape(file: OnnxFile, default_size: Size | None) -> Shape:
    """Return the input shape of `file`, with `default_size` for dynamic dimensions."""
    _, channels, height, width = file.inputs[0].shape
    if default_size is not None:
        width, height = width or default_size.width, height or default_size.height
    if width is None or height is None:
        raise file.create_layout_error("the input size is dynamic, so pass the .cfg before it")
    if max(width, height) > MAX_INPUT_DIMENSION:
        raise file.create_error(
            f"the input size is {width}x{height}; the limit for each side is "
            f"{MAX_INPUT_DIMENSION:,}",
            "limit_exceeded",
        )
    return Shape(channels or 3, height, width)
