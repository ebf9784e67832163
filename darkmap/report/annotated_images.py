"""Render images with boxes for annotated_images.js, within a total byte budget."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from darkmap.boxes import Detections, FloatArray, Truth
from darkmap.errors import DarkmapError, format_count, format_examples, get_logger
from darkmap.files import MEGABYTE
from darkmap.images import ImageHeader, read_image, read_image_header
from darkmap.report.thumbnails import (
    CLOSE_UP_SIZE,
    DecodedImage,
    Edges,
    Region,
    Size,
    compute_context_region,
    encode_close_ups,
    encode_jpeg,
    select_close_up_regions,
)
from darkmap.system import get_usable_core_count

log = get_logger(__name__)

MAX_TOTAL_BYTES = 8 * MEGABYTE
MAX_THUMBNAIL_DIMENSION = 2048
MAX_CROP_DIMENSION = 384
# Close-ups need a large JPEG at a high resolution, which takes up to three times as long to decode.
MAX_CLOSE_UP_DECODE_PIXELS = 150e6

_PLACEHOLDER_SIZE = (640, 480)  # of an unreadable image whose size is unknown
_PIXELS_PER_SQRT_BYTE = 3.2  # a photo of side 3.2 * sqrt(N) compresses to about N bytes
_CLOSE_UP_BYTE_RATIO = 0.3  # of an image's budget
# The decoded resolution may be this far below the output's, which allows a faster JPEG scale.
_MIN_RESOLUTION_RATIO = 0.6

type Role = Literal["truth", "ignored", "tp", "fp", "fn", "label", "suggestion"]
type RenderedImage = dict[str, Any]  # {view, boxes, source?, width?, closeUps?}


class AnnotatedBox(NamedTuple):
    role: Role
    edges: Edges
    caption: str = ""


@dataclass(frozen=True)
class AnnotatedImage:
    path: str
    boxes: Sequence[AnnotatedBox] = ()
    frame: Size | None = None  # the image's size in the boxes' units; None for its own pixels
    focus: Edges | None = None  # show only a crop around these edges


def compute_edges(boxes: Truth | Detections, truth: Truth) -> FloatArray:
    """Return the xyxy edges of `boxes`: in pixels, or normalized if `has_normalized_edges`."""
    image_sizes = truth.image_sizes
    if image_sizes is None:
        image_sizes = np.ones((boxes.image.max(initial=0) + 1, 2))
    return boxes.to_format("xyxy", image_sizes).boxes.astype(float)


def has_normalized_edges(truth: Truth) -> bool:
    return truth.box_format == "yolo" and truth.image_sizes is None


def get_frame_size(truth: Truth, image: int) -> Size | None:
    """Return the size of `image` in the units of `compute_edges`, or None for its own pixels.

    This differs from the file's size if the file was resized after it was labeled.
    """
    if truth.image_sizes is None:
        return (1, 1) if has_normalized_edges(truth) else None
    width, height = truth.image_sizes[image].tolist()
    return width, height


def compute_pixel_scale(frame: Size | None, size: Size) -> FloatArray:
    """Return the factors that convert edges in `frame` to pixels of an image of `size`."""
    return np.tile(np.divide(size, frame or size), 2)


def render_images(
    images: Sequence[AnnotatedImage], max_bytes: int = MAX_TOTAL_BYTES
) -> tuple[list[RenderedImage], dict[str, bytes]]:
    """Render `images`, and return them with their JPEG files, which total about `max_bytes`.

    Annotated images of one path share their files. Earlier images have priority for close-ups.
    An unreadable image is rendered as its boxes only, with a warning.
    """
    images_by_path = defaultdict(list)
    for image in images:
        images_by_path[image.path].append(image)
    view_count = len({(image.path, str(image.focus)) for image in images})
    renderers = [
        _FileRenderer(path_images, f"gallery/{index}", max_bytes // view_count)
        for index, path_images in enumerate(images_by_path.values())
    ]
    remaining_pixels = MAX_CLOSE_UP_DECODE_PIXELS
    for renderer in renderers:
        remaining_pixels -= renderer.plan_close_ups(remaining_pixels)
    with ThreadPoolExecutor(get_usable_core_count()) as executor:
        outputs = executor.map(_FileRenderer.render_views, renderers)
        outputs_by_path = dict(zip(images_by_path, map(iter, outputs), strict=True))
    if unreadable_paths := [renderer.path for renderer in renderers if not renderer.files]:
        log.warning(
            f"the report cannot show {format_count(len(unreadable_paths), 'image')}: "
            f"{format_examples(unreadable_paths)}"
        )
    files = {name: data for renderer in renderers for name, data in renderer.files.items()}
    return [next(outputs_by_path[image.path]) for image in images], files


class _FileRenderer:
    """Renders `images`, which have one path, from one decoding of that file."""

    def __init__(self, images: Sequence[AnnotatedImage], output_stem: str, max_bytes: int) -> None:
        self.path, self._output_stem, self._max_bytes = images[0].path, output_stem, max_bytes
        self.files: dict[str, bytes] = {}
        self._close_up_bytes = int(_CLOSE_UP_BYTE_RATIO * max_bytes)
        self._thumbnail_side = int(
            min(_PIXELS_PER_SQRT_BYTE * max_bytes**0.5, MAX_THUMBNAIL_DIMENSION)
        )
        self._header: ImageHeader | None = None
        with suppress(DarkmapError):
            self._header = read_image_header(self.path)
        self._size: Size = self._header[:2] if self._header else _get_placeholder_size(images[0])
        self._outputs = [_serialize_geometry(image, self._size) for image in images]
        self._full_view = (0, 0, *self._size)
        self._views = list(dict.fromkeys(output["view"] for output in self._outputs))
        # The resolution that the outputs need, relative to the file's.
        self._scale = max(
            (self._thumbnail_side if view == self._full_view else MAX_CROP_DIMENSION)
            / _get_longer_dimension(view)
            for view in self._views
        )
        self._close_up_boxes: list[Edges] = []

    def plan_close_ups(self, max_pixels: float) -> float:
        """Enable close-ups, unless they need over `max_pixels` more pixels to be decoded.

        Returns the number of additional pixels.
        """
        full_views = (output for output in self._outputs if output["view"] == self._full_view)
        boxes = [box for output in full_views for box in output["boxes"]]
        boxes.sort(key=lambda box: box["role"] in ("truth", "tp", "ignored"))  # errors first
        edges = [box["edges"] for box in boxes]
        regions = select_close_up_regions(edges, self._size, self._scale, self._close_up_bytes)
        scale = max([self._scale, *(CLOSE_UP_SIZE / _get_longer_dimension(r) for r in regions)])
        pixel_count = self._count_decoded_pixels(scale) - self._count_decoded_pixels(self._scale)
        if pixel_count > max_pixels:
            return 0
        self._scale, self._close_up_boxes = scale, edges
        return pixel_count

    def render_views(self) -> list[RenderedImage]:
        try:
            pixels = read_image(self.path, reduction=self._select_reduction(self._scale))
        except DarkmapError:
            return self._outputs
        decoded = DecodedImage(pixels, self._size)
        files_by_view = {
            view: self._render_thumbnail(decoded)
            if view == self._full_view
            else self._render_crop(decoded, view)
            for view in self._views
        }
        return [output | files_by_view[output["view"]] for output in self._outputs]

    def _count_decoded_pixels(self, scale: float) -> float:
        return self._size[0] * self._size[1] / self._select_reduction(scale) ** 2

    def _select_reduction(self, scale: float) -> int:
        """Return the divisor of each side for `scale`. Only a JPEG decodes at a reduced size."""
        if self._header is None or self._header.format not in ("JPEG", "MPO"):
            return 1
        return next((n for n in (8, 4, 2) if n * _MIN_RESOLUTION_RATIO * scale <= 1), 1)

    def _render_crop(self, decoded: DecodedImage, view: Region) -> RenderedImage:
        jpeg = encode_jpeg(decoded.crop_region(view), MAX_CROP_DIMENSION, self._max_bytes)
        return {"source": self._add_file(jpeg.data)}

    def _render_thumbnail(self, decoded: DecodedImage) -> RenderedImage:
        max_bytes = self._max_bytes - self._close_up_bytes
        thumbnail = decoded.create_thumbnail(self._thumbnail_side)
        jpeg = encode_jpeg(thumbnail, self._thumbnail_side, max_bytes)
        output: RenderedImage = {"source": self._add_file(jpeg.data), "width": jpeg.width}
        boxes, scale = self._close_up_boxes, jpeg.width / decoded.size[0]
        if regions := select_close_up_regions(boxes, decoded.size, scale, self._close_up_bytes):
            data, count = encode_close_ups(decoded, regions, self._max_bytes - len(jpeg.data))
            output["closeUps"] = {"source": self._add_file(data), "regions": regions[:count]}
        return output

    def _add_file(self, data: bytes) -> str:
        name = f"{self._output_stem}-{len(self.files)}.jpg"
        self.files[name] = data
        return name


def _get_longer_dimension(region: Region) -> int:
    left, top, right, bottom = region
    return max(right - left, bottom - top, 1)


def _get_placeholder_size(image: AnnotatedImage) -> Size:
    return image.frame if image.frame and image.frame != (1, 1) else _PLACEHOLDER_SIZE


def _serialize_geometry(image: AnnotatedImage, size: Size) -> RenderedImage:
    """Return the view and the boxes of `image`, in pixels of an image of `size`."""
    scale = compute_pixel_scale(image.frame, size)
    view = (
        (0, 0, *size) if image.focus is None else compute_context_region(scale * image.focus, size)
    )
    boxes = [
        {**box._asdict(), "edges": (scale * box.edges).round(1).tolist()} for box in image.boxes
    ]
    return {"view": view, "boxes": boxes}
