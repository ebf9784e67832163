"""The options that state how detections map to the ground truth."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, TypedDict

from darkmap.files import StrPath
from darkmap.formats.dataset_options import DatasetOptions
from darkmap.options import Flag


class ClassOptions(TypedDict, total=False):
    names: Annotated[
        StrPath | Sequence[str] | Mapping[int, str],
        Flag("the detector's class names, in order", "FILE"),
    ]
    rename: Annotated[
        str | Mapping[str, str], Flag("map detector classes to ground-truth classes", "OLD=NEW,...")
    ]


class InputOptions(DatasetOptions, ClassOptions, total=False):
    """The options for any source of detections."""


class DetectionOptions(TypedDict, total=False):
    """The options for what saved detections do not state."""

    score_column: Annotated[
        Literal["second", "last"] | None, Flag("the column of the score in a row")
    ]
    scores: Annotated[Literal["percent", "raw"] | None, Flag("whether to divide scores by 100")]
    class_ids: Annotated[
        Literal["category", "from-0", "from-1", "coco", "after-background", "name"] | None,
        Flag("how the detections number their classes"),
    ]
    image_ids: Annotated[
        Literal["id", "name", "from-0", "from-1"] | None,
        Flag("an image id is the ground truth's, a file name's number, or an index"),
    ]


class FileOptions(InputOptions, DetectionOptions, total=False):
    """All options for scoring saved detections."""
