"""FunctionModel: a Python function as a detector."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from darkmap.boxes import FloatArray
from darkmap.errors import DarkmapError, format_count
from darkmap.formats.arrays import read_image_detections
from darkmap.images import Pixels
from darkmap.inference.image_inputs import ImageInput, get_image_size
from darkmap.inference.predictor import Backend, Predictor
from darkmap.models.postprocessing import Candidates, Postprocessing, scatter_scores
from darkmap.models.preprocessing import Preprocessor
from darkmap.models.shapes import Shape, Size
from darkmap.opencv import cv2

_MAX_NORMALIZED_VALUE = 1.5  # an unclipped box extends beyond the image

# Maps a list of RGB images to one entry of detections for each image.
type DetectorFunction = Callable[[list[Pixels]], Any]


@dataclass(frozen=True, eq=False)
class FunctionModel:
    """The part of `Model` that does not concern a graph, and a `SelfHostedModel`.

    `function` does its own resizing and NMS. Its class ids index the `names` option, or else the
    dataset's classes.
    """

    function: DetectorFunction

    files = ()
    class_count = None
    class_count_location = (None, None)
    class_names = ()
    supported_options = frozenset({"min_score"})
    postprocessing = Postprocessing(min_score=0, nms_kind="none")
    # A function accepts any size, so the preprocessor only decodes images.
    input_shape, default_size = Shape(3, 0, 0), Size(0, 0)
    preprocessor = Preprocessor(input_shape, "opencv", letter_box=False, corrects_boxes=False)

    @property
    def path(self) -> str:
        """The function's name, which stands for it in results and messages."""
        return getattr(self.function, "__name__", type(self.function).__name__)

    def describe(self) -> dict[str, Any]:
        return {"function": self.path, "model_family": "function", "resize": "function"}

    def open_predictor(
        self, batch_size: int, min_score: float
    ) -> AbstractContextManager[Predictor]:
        return nullcontext(_FunctionPredictor(self, batch_size, min_score))


class _FunctionPredictor:
    def __init__(self, model: FunctionModel, batch_size: int, min_score: float) -> None:
        self.backend, self.batch_size = Backend("python"), batch_size
        self.worker_count = 1  # the function need not be thread-safe
        self._model, self._min_score = model, min_score

    def predict_batch(self, images: Sequence[ImageInput]) -> list[Candidates | None]:
        # The conversion copies, so the function cannot modify a cached image.
        rgb_images = [cv2.cvtColor(cast(Pixels, image), cv2.COLOR_BGR2RGB) for image in images]
        entries = self._model.function(cast(list[Pixels], rgb_images))
        try:
            return [
                self._convert_entry(entry, get_image_size(image))
                for entry, image in zip(_list_entries(entries, len(images)), images, strict=True)
            ]
        except DarkmapError as error:
            raise DarkmapError(
                f"the function {self._model.path} returned invalid detections: {error}",
                kind="invalid_argument",
            ) from error

    def _convert_entry(self, entry: Any, image_size: Size) -> Candidates:
        if isinstance(entry, tuple) and len(entry) == 3:
            entry = dict(zip(("boxes", "scores", "labels"), entry, strict=True))
        detections = read_image_detections(entry)
        detections = detections[detections.score > self._min_score]
        _validate_corners(detections.boxes, image_size)
        boxes = detections.to_format("yolo", np.array([image_size], np.float64)).boxes
        class_count = int(detections.class_id.max(initial=0)) + 1
        scores = scatter_scores(detections.class_id, detections.score, class_count)
        return Candidates(np.ascontiguousarray(boxes, np.float32), scores)


def _validate_corners(boxes: FloatArray, image_size: Size) -> None:
    """Reject `boxes` that are evidently not x1, y1, x2, y2 in the pixels of `image_size`."""
    sizes = boxes[:, 2:] - boxes[:, :2]
    is_normalized = sizes.any() and np.abs(boxes).max() < _MAX_NORMALIZED_VALUE < min(image_size)
    if is_normalized or (sizes < 0).any():
        box = boxes[sizes.min(axis=1).argmin()].tolist()
        raise DarkmapError(
            f"expected x1, y1, x2, y2 in pixels; found {box} in an image of {image_size}",
            kind="invalid_argument",
        )


def _list_entries(entries: Any, image_count: int) -> list[Any]:
    """Validate that `entries`, the function's return value, has one item for each image."""
    is_sequence = hasattr(entries, "__iter__") and not hasattr(entries, "keys")
    entry_list = list(entries) if is_sequence else []
    if len(entry_list) != image_count:
        actual = format_count(len(entry_list), "item") if is_sequence else type(entries).__name__
        raise DarkmapError(
            f"expected a list with one item for each of {format_count(image_count, 'image')}; "
            f"found {actual}",
            kind="invalid_argument",
        )
    return entry_list
