"""Interpret an audit's model arguments: an optional .cfg file, and an optional source."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from darkmap.boxes import FloatArray
from darkmap.errors import DarkmapError, format_examples
from darkmap.files import StrPath, is_path
from darkmap.filesystem import is_directory
from darkmap.inference.options import parse_size
from darkmap.sources import DetectionSource, SourceSpec, parse_sources

if TYPE_CHECKING:
    from darkmap.models.preprocessing import Preprocessor

CFG_OPTION_NAMES = ("size", "letter_box", "tile")

_NON_MODEL_SUFFIXES = (".json", ".txt", ".zip", ".names")


class NetworkInput(NamedTuple):
    """How a network resizes an image, or each of its tiles."""

    preprocessor: Preprocessor
    tile_size: tuple[int, int] | None

    def compute_image_sizes(self, image_sizes: FloatArray) -> FloatArray:
        """Return the size of each image in input pixels. An unknown size fills the input."""
        sizes = np.where(np.isnan(image_sizes), self.preprocessor.shape.size, image_sizes)
        view_sizes = sizes if self.tile_size is None else np.array([self.tile_size])
        return sizes * self.preprocessor.compute_scales(view_sizes)


def split_source_arguments(arguments: Sequence[object]) -> tuple[StrPath | None, list[SourceSpec]]:
    """Return a .cfg file that no model follows, which gives only the input size, and the source."""
    cfg = None
    match arguments:
        case [first, *others] if _get_suffix(first) == ".cfg" and not any(
            map(_is_model_file, others)
        ):
            cfg, arguments = str(first), others
    specs = parse_sources(arguments)
    if len(specs) > 1:
        actual_sources = format_examples(
            spec.value if is_path(spec.value) else "arrays" for spec in specs
        )
        message = f"expected one model or one set of detections; found {actual_sources}"
        raise DarkmapError(message, kind="invalid_argument")
    return cfg, specs


def get_network_input(
    cfg: StrPath | None, source: DetectionSource | None, options: Mapping[str, Any]
) -> NetworkInput | None:
    """Describe the input of the model `source`, or else of the network in `cfg`."""
    if cfg is None and not (source and source.is_model):
        return None
    # An audit without a network does not load these modules.
    from darkmap.inference.predictor import SelfHostedModel
    from darkmap.models.darknet.model import load_darknet_model
    from darkmap.sources.model import ModelSource

    if isinstance(source, ModelSource) and not isinstance(source.detector.model, SelfHostedModel):
        tiling = source.detector.tiling
        return NetworkInput(
            source.detector.model.preprocessor, tiling.tile_size if tiling else None
        )
    if cfg is None:
        return None
    fork, letter_box = options.get("fork") or "alexeyab", options.get("letter_box", False)
    model = load_darknet_model(cfg, fork=fork, letter_box=letter_box)
    if (size := options.get("size")) is not None:
        model = model.with_input_size(parse_size("size", size))
    tile = options.get("tile") or None
    tile_size = model.input_shape.size if tile is True else tile and parse_size("tile", tile)
    return NetworkInput(model.preprocessor, tile_size)


def describe_sources(cfg: StrPath | None, specs: Sequence[SourceSpec]) -> dict[str, str]:
    """Return the paths of the model or detections, by their keys in the audit's `run`."""
    paths: dict[str, object] = {"cfg": cfg}
    for spec in specs:
        paths = {
            "cfg": cfg or spec.cfg,
            "weights" if spec.kind.is_model else "detections": spec.value,
        }
    return {key: str(path) for key, path in paths.items() if is_path(path)}


def _get_suffix(argument: object) -> str:
    return Path(argument).suffix.lower() if is_path(argument) else ""


def _is_model_file(argument: object) -> bool:
    """Return whether `argument`, after a .cfg file, is a model. Weights may have any suffix."""
    if not is_path(argument) or is_directory(argument):
        return False
    return _get_suffix(argument) not in _NON_MODEL_SUFFIXES
