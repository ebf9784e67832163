"""Take images from files to detections. Many threads share one worker."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import batched
from time import perf_counter
from typing import NamedTuple, cast

import numpy as np

from darkmap.boxes import IntArray
from darkmap.errors import WeightsError
from darkmap.images import Pixels
from darkmap.inference.image_inputs import ImageInput, get_image_size
from darkmap.inference.image_reader import ImageReader
from darkmap.inference.nms import ImageDetections, apply_nms
from darkmap.inference.predictor import Predictor
from darkmap.inference.tiling import Tiling
from darkmap.models.base import Model
from darkmap.models.postprocessing import Postprocessing
from darkmap.models.shapes import Size


class ImagePrediction(NamedTuple):
    """The result for one image or tile. The lists have an item for each NMS threshold."""

    image_size: Size
    detections: list[ImageDetections]
    seconds_per_view: list[float]  # in the predictor and NMS
    view_count: int = 1


type ImageOutcome = ImagePrediction | str  # or the error message for a skipped image
type MapFunction = Callable[..., Iterable[list[ImagePrediction]]]  # `map` or `Executor.map`


class Worker:
    """Runs `predictor` once on each image, and each of `postprocessings` on its candidates."""

    def __init__(
        self,
        model: Model,
        predictor: Predictor,
        reader: ImageReader,
        postprocessings: Sequence[Postprocessing],
    ) -> None:
        self._model, self._predictor, self._reader = model, predictor, reader
        self._postprocessings = postprocessings

    def detect_batch(self, paths: Sequence[str]) -> list[ImageOutcome]:
        """Return the outcome for each of `paths`, which form one batch."""
        return self.detect_images(self.read_batch(paths))

    def read_batch(self, paths: Sequence[str]) -> list[tuple[str, ImageInput | str]]:
        """Return each of `paths` with its image, or with the error message if it is skipped."""
        return [(path, self._reader.read_image(path)) for path in paths]

    def detect_images(self, batch: Sequence[tuple[str, ImageInput | str]]) -> list[ImageOutcome]:
        """Return the outcome for each item of `batch`, which comes from `read_batch`."""
        views = [(path, image) for path, image in batch if not isinstance(image, str)]
        predictions = iter(self._detect_views(views))
        return [image if isinstance(image, str) else next(predictions) for _, image in batch]

    def detect_tiles(
        self, tiling: Tiling, map_batches: MapFunction, path: str
    ) -> list[ImageOutcome]:
        """Return the outcome for the image at `path`, running its tiles with `map_batches`."""
        image = self._reader.read_image(path)
        if isinstance(image, str):
            return [image]
        grid = tiling.create_grid(get_image_size(image), path)
        batch_predictions = map_batches(
            partial(self._detect_regions, path, cast(Pixels, image)),
            batched(grid.views, self._predictor.batch_size, strict=False),
        )
        predictions = [prediction for batch in batch_predictions for prediction in batch]
        detections = [
            grid.merge_detections(
                [prediction.detections[index] for prediction in predictions],
                postprocessing.nms_threshold,
            )
            for index, postprocessing in enumerate(self._postprocessings)
        ]
        seconds = np.median([prediction.seconds_per_view for prediction in predictions], axis=0)
        return [ImagePrediction(grid.image_size, detections, seconds.tolist(), len(predictions))]

    def _detect_regions(
        self, path: str, pixels: Pixels, regions: Sequence[IntArray]
    ) -> list[ImagePrediction]:
        crops = (pixels[top:bottom, left:right] for left, top, right, bottom in regions)
        return self._detect_views([(path, np.ascontiguousarray(crop)) for crop in crops])

    def _detect_views(self, views: Sequence[tuple[str, ImageInput]]) -> list[ImagePrediction]:
        """Run one batch of `views`, each a path and its image or tile."""
        if not views:
            return []
        start_time = perf_counter()
        batch_candidates = self._predictor.predict_batch([image for _, image in views])
        predictor_seconds = (perf_counter() - start_time) / self._predictor.batch_size
        predictions = []
        for (path, image), candidates in zip(views, batch_candidates, strict=True):
            if candidates is None:
                raise self._create_non_finite_error(path)
            prediction = ImagePrediction(get_image_size(image), [], [])
            for postprocessing in self._postprocessings:
                start_time = perf_counter()
                prediction.detections.append(apply_nms(candidates, postprocessing))
                prediction.seconds_per_view.append(predictor_seconds + perf_counter() - start_time)
            predictions.append(prediction)
        return predictions

    def _create_non_finite_error(self, image_path: str) -> WeightsError:
        is_half = self._predictor.backend.half
        hint = "try without --half" if is_half else "training has probably diverged"
        return WeightsError(
            f"the network's output for {image_path} is not finite; {hint}",
            kind="non_finite_output",
            file=self._model.path,
        )
