"""The options that select a dataset's images and state how its ground truth is read."""

from typing import Annotated, Literal, TypedDict

from darkmap.files import StrPath
from darkmap.options import Flag

# The last three are normalized by the image size.
BoxLayout = Literal["xyxy", "xywh", "cxcywh", "yolo", "xyxyn", "ltwhn"]


class DatasetOptions(TypedDict, total=False):
    valid: Annotated[
        StrPath | None,
        Flag("evaluate another split, or a list or directory of images", "SPLIT|LIST"),
    ]
    image_set: Annotated[StrPath | None, Flag("evaluate only the images in this list", "LIST")]
    images: Annotated[StrPath | None, Flag("the image directory, if it is not found", "DIR")]
    image_sizes_from: Annotated[
        Literal["labels", "images"] | None,
        Flag("which size the boxes refer to, where the labels and the image files disagree"),
    ]
    boxes: Annotated[BoxLayout | None, Flag("the layout of a box's four numbers in plain text")]
    truth_boxes: Annotated[BoxLayout | None, Flag("the same, for the ground truth only")]
