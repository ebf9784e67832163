"""The options that control how a model is run. Importing this loads neither OpenCV nor engines."""

import re
from numbers import Real
from typing import Annotated, Literal, TypedDict, cast, get_args

from darkmap.errors import DarkmapError
from darkmap.models.darknet.forks import ForkName
from darkmap.models.postprocessing import NmsKind
from darkmap.models.shapes import Size
from darkmap.options import Flag, validate_count
from darkmap.system import get_usable_core_count

MAX_THREAD_COUNT = 1024
MIN_NMS_THRESHOLD = 0.01

# In the order in which `auto` tries them.
EngineName = Literal["opencv", "openvino", "torch", "onnxruntime"]

SizeLike = int | str | tuple[int, int]

_SIZE_PATTERN = re.compile(r"\s*([1-9][0-9]{0,8})\s*(?:[xX\xd7*]\s*([1-9][0-9]{0,8})\s*)?")


class ImageOptions(TypedDict, total=False):
    """The model options that `tune` does not search over."""

    fork: Annotated[ForkName, Flag("the Darknet fork to reproduce (alexeyab)")]
    letter_box: Annotated[
        bool,
        Flag("keep each image's aspect ratio, regardless of the cfg", darknet_flag="-letter_box"),
    ]
    skip_unreadable: Annotated[bool, Flag("exclude missing and corrupt images, and list them")]
    tile: Annotated[
        bool | SizeLike | None,
        Flag("run on overlapping tiles of this size in pixels (the model's input size)", "WxH"),
    ]
    tile_overlap: Annotated[
        float | None, Flag("the fraction of a tile that overlaps the next tile (0.5)", "FRACTION")
    ]
    nms_kind: Annotated[
        NmsKind | None, Flag("the overlap measure of NMS (the cfg's or the model family's)")
    ]
    min_score: Annotated[
        float | None,
        Flag("discard detections up to this score (Darknet 0.005, Ultralytics 0.001)", "SCORE"),
    ]


class ModelOptions(ImageOptions, total=False):
    """The options that change a model's detections."""

    size: Annotated[SizeLike | None, Flag("the model's input size (the cfg's)", "WxH")]
    nms: Annotated[
        float | None,
        Flag("the IoU threshold of NMS (Darknet 0.45, Ultralytics 0.7)", "IOU"),
    ]


class HardwareOptions(TypedDict, total=False):
    """The options that select the engine and its resources."""

    device: Annotated[str, Flag("the device that runs the model", "auto|cpu|cuda[:N]")]
    engine: Annotated[
        Literal["auto"] | EngineName,
        Flag("the library that runs the model (auto: the fastest installed)"),
    ]
    half: Annotated[bool, Flag("use reduced precision: faster, but approximate")]
    batch: Annotated[int, Flag("the maximum batch size (4)", "N")]
    threads: Annotated[int | None, Flag("the number of CPU cores to use (all available)", "N")]


class DetectorOptions(ModelOptions, HardwareOptions, total=False):
    """All options of a `Detector`."""


def parse_size(name: str, value: object) -> Size:
    """Parse `value`, of the option `name`, as a width and height. One number is a square."""
    text = "x".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
    if not (match := _SIZE_PATTERN.fullmatch(text)):
        raise DarkmapError(
            f"{name} must be a number of pixels, or a width and height such as 608x352; "
            f"found {value!r}",
            kind="invalid_option",
        )
    return Size(int(match[1]), int(match[2] or match[1]))


def validate_fraction(
    name: str, value: object, minimum: float, maximum: float, hint: str = ""
) -> float:
    """Return `value`, of the option `name`, if it is a number from `minimum` to `maximum`."""
    if not isinstance(value, Real) or not minimum <= float(value) <= maximum:
        raise DarkmapError(
            f"{name} must be a fraction from {minimum:g} to {maximum:g}{hint}; found {value!r}",
            kind="invalid_option",
        )
    return float(value)


def validate_nms_threshold(value: object) -> float:
    """Return `value` if it is a valid IoU threshold for NMS."""
    return validate_fraction("nms", value, MIN_NMS_THRESHOLD, 1, ", which disables NMS")


def validate_nms_kind(value: object) -> NmsKind:
    """Return `value` if it names an overlap measure of NMS."""
    if value not in (kinds := get_args(NmsKind)):
        raise DarkmapError(
            f"nms_kind must be one of {', '.join(kinds)}; found {value!r}", kind="invalid_option"
        )
    return cast(NmsKind, value)


def resolve_thread_count(value: int | None) -> int:
    """Return `value` if it is a valid thread count, or the number of usable cores for None."""
    thread_count = get_usable_core_count() if value is None else value
    return validate_count("threads", thread_count, MAX_THREAD_COUNT)
