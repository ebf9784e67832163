"""The output of `darknet detector test -out result.json`."""

import re
from array import array
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from darkmap.boxes import Detections
from darkmap.files import StrPath
from darkmap.formats.indexing import Numbering
from darkmap.formats.interpretations import make_explicit_layouts
from darkmap.formats.json_files import parse_json
from darkmap.formats.raw_detections import Key, RawDetections

# A class, a centre and size as fractions of the image, and a score.
type Prediction = tuple[Key, tuple[float, float, float, float], float]

_EXPECTED = "Darknet's result.json: an array of frames, each with filename and objects"
_WINDOWS_FILE_NAME = re.compile(rb'"filename":"[^"\n\\]*\\[^"\n]*", \r?$', re.MULTILINE)


class _RelativeBox(Struct, gc=False):
    center_x: float
    center_y: float
    width: float
    height: float


class _Object(Struct, gc=False):
    class_id: int
    name: str
    relative_coordinates: _RelativeBox
    confidence: float


class _Frame(Struct, gc=False):
    filename: str
    objects: list[_Object]


def parse_darknet_json(content: bytes, path: StrPath) -> RawDetections:
    """Parse `content`, the file at `path`."""
    # Darknet does not escape the backslashes of Windows paths, which makes its JSON invalid.
    content = _WINDOWS_FILE_NAME.sub(lambda line: line[0].replace(b"\\", b"/"), content)
    frames = parse_json(content, list[_Frame], path, _EXPECTED)
    return collect_predictions(
        [frame.filename for frame in frames], map(_list_predictions, frames), path
    )


def collect_predictions(
    image_names: Sequence[str], predictions_by_image: Iterable[list[Prediction]], path: StrPath
) -> RawDetections:
    """Convert the predictions for each of `image_names`, read from `path`, to columns."""
    classes: Numbering[Key] = Numbering()
    counts, class_ids, boxes, scores = [], array("i"), array("d"), array("d")
    for predictions in predictions_by_image:
        counts.append(len(predictions))
        class_ids.extend(classes(key for key, _, _ in predictions).tolist())
        for _, box, score in predictions:
            boxes.extend(box)
            scores.append(score)
    detections = Detections(
        np.arange(len(counts), dtype=np.int32).repeat(np.array(counts, int)),
        np.asarray(class_ids),
        np.asarray(boxes).reshape(-1, 4),
        np.asarray(scores),
        box_format="yolo",
    )
    image_keys = [Key(name=name) for name in image_names]
    return RawDetections(make_explicit_layouts(detections), image_keys, classes.values, [path])


def _list_predictions(frame: _Frame) -> list[Prediction]:
    return [
        (Key(item.class_id, item.name.strip()), astuple(item.relative_coordinates), item.confidence)
        for item in frame.objects
    ]
