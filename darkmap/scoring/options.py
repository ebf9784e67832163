"""The options that determine how boxes are scored."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Literal, TypedDict

from darkmap.options import Flag

ProtocolName = Literal["darknet", "voc07", "voc12", "ssd", "coco", "ultralytics"]
APMethod = Literal["11point", "MaxIntegral", "Integral"]
ClassSelection = str | Iterable[int | str] | None
ClassThresholds = Mapping[str, float]  # score thresholds by class name


class ThresholdOptions(TypedDict, total=False):
    iou_thresh: Annotated[
        float | None, Flag("the IoU threshold for a TP (0.5)", "IOU", "-iou_thresh")
    ]
    thresh: Annotated[
        float | None,
        Flag("count TP, FP and FN above this score; mAP is unaffected (0.25)", "SCORE", "-thresh"),
    ]


class ProtocolSettings(ThresholdOptions, total=False):
    """The options that override a protocol's rules."""

    points: Annotated[
        int | None,
        Flag("recall levels: 101 for COCO, 11 for VOC 2007, 0 for the area", "N", "-points"),
    ]
    ap: Annotated[APMethod | None, Flag("the AP method, by Caffe SSD's names")]
    use_difficult: Annotated[bool | None, Flag("count difficult objects like the others")]
    max_detections: Annotated[
        int | None, Flag("score only the top N of each image and class (100 under coco)", "N")
    ]


class ScoringOptions(ProtocolSettings, total=False):
    classes: Annotated[ClassSelection, Flag("score only these classes (names or ids)", "A,B")]
