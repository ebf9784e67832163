"""The output.json of `darknet_06_images_to_json`, a program of hank-ai's Darknet."""

from msgspec import Struct, field

from darkmap.files import StrPath
from darkmap.formats.darknet_json import Prediction, collect_predictions
from darkmap.formats.json_files import parse_json
from darkmap.formats.raw_detections import Key, RawDetections

_EXPECTED = "the output of darknet_06_images_to_json: a filename and predictions for each file"


class _Probability(Struct, gc=False):
    class_id: int = field(name="class")
    name: str
    probability: float


class _Point(Struct, gc=False):
    x: float
    y: float


class _Size(Struct, gc=False):
    width: float
    height: float


class _Box(Struct, gc=False):
    """`rect` holds the same box rounded to pixels, so it is not read."""

    all_probabilities: list[_Probability]
    original_point: _Point  # the centre, as fractions of the image
    original_size: _Size


class _File(Struct, gc=False):
    filename: str
    predictions: list[_Box] | None = None


class _Output(Struct, gc=False):
    file: list[_File]


def parse_hank_json(content: bytes, path: StrPath) -> RawDetections:
    """Parse `content`, the file at `path`."""
    files = parse_json(content, _Output, path, _EXPECTED).file
    image_names = [file.filename for file in files]
    return collect_predictions(image_names, map(_list_predictions, files), path)


def _list_predictions(file: _File) -> list[Prediction]:
    """Return one prediction for each class of each box, as `darknet detector map` counts them."""
    predictions: list[Prediction] = []
    for box in file.predictions or ():
        centre, size = box.original_point, box.original_size
        coordinates = centre.x, centre.y, size.width, size.height
        predictions += [
            (Key(entry.class_id, entry.name.strip()), coordinates, entry.probability)
            for entry in box.all_probabilities
        ]
    return predictions
