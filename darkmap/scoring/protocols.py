"""The scoring rules of each tool, as data."""

from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Unpack

import numpy as np

from darkmap.boxes import MAX_BOXES
from darkmap.errors import DarkmapError, format_suggestion
from darkmap.options import validate_count
from darkmap.scoring.options import APMethod, ClassThresholds, ProtocolName, ProtocolSettings

MAX_POINTS = 10_001

# Caffe SSD's names for the AP methods, as (points, envelope).
AP_METHODS: dict[APMethod, tuple[int, bool]] = {
    "11point": (11, True),
    "MaxIntegral": (0, True),
    "Integral": (0, False),
}


@dataclass(frozen=True)
class Protocol:
    """A named set of scoring rules. Create one with `get_protocol`."""

    name: ProtocolName
    summary: str
    iou_thresh: float = 0.5
    thresh: float = 0.25  # TP, FP and FN count the detections above this score; AP uses all
    class_thresholds: tuple[tuple[str, float], ...] = ()  # override `thresh`, by class name
    points: int = 0  # the number of recall levels that AP samples; 0 integrates the area
    envelope: bool = True  # each precision is raised to the maximum at any higher recall
    trapezoid: bool = False  # each level takes the precision just past it; both ends count half
    use_difficult: bool = False  # difficult objects count like the others
    pixel_pad: int = 0  # 1 if a box includes its last pixel
    inclusive_iou: bool = False  # an IoU equal to the threshold matches
    ordinary_first: bool = False  # an ordinary object precedes an ignored one of higher IoU
    second_choice: bool = False  # a detection whose best object is matched tries the next
    last_of_equals: bool = False  # among objects of equal IoU, the last is matched
    crowds: bool = False  # a crowd matches any detection inside it; otherwise it is difficult
    drops_difficult: bool = False  # difficult objects are removed, so their detections are FPs
    clips: bool = False  # boxes are clipped to the image, if its size is known
    limits: tuple[int, ...] = (MAX_BOXES,)  # the maximum detections for each image and class
    iou_sweep: bool = False  # AP is the mean over IoU 0.5 to 0.95
    by_size: bool = False  # pycocotools' twelve metrics are computed, and its area limits apply
    single_precision: bool = False  # IoU is rounded to float32, as in Darknet and PyTorch
    single_recall: bool = False  # recall is rounded to float32, as in Caffe
    quicksort_ties: bool = False  # equal scores are ordered as by voc_eval's unstable sort
    darknet_counts: bool = False  # TP and FP are also counted in array order, as Darknet does
    absent_classes_count: bool = False  # a listed class without objects has AP 0 in the mean
    unlisted_classes_count: bool = False  # and so has a gap in the class ids

    def __post_init__(self) -> None:
        _validate_fraction("iou_thresh", self.iou_thresh)
        _validate_fraction("thresh", self.thresh)
        if not isinstance(self.points, Integral) or not (
            self.points == 0 or 2 <= self.points <= MAX_POINTS
        ):
            raise DarkmapError(
                f"points must be 0 (area under the curve) or from 2 to {MAX_POINTS:,}; "
                f"found {self.points!r}",
                kind="invalid_option",
            )

    @property
    def settings(self) -> dict[str, Any]:
        """The rules that options can change, as results and histories record them."""
        names = ("iou_thresh", "thresh", "points", "envelope", "use_difficult")
        settings = {name: getattr(self, name) for name in names}
        if self.limits != PROTOCOLS.get(self.name, self).limits:
            settings["max_detections"] = self.limits[-1]
        if self.class_thresholds:
            settings["class_thresholds"] = dict(self.class_thresholds)
        return settings

    @property
    def needs_pixels(self) -> bool:
        return bool(self.pixel_pad or self.by_size)


def _validate_fraction(name: str, value: object) -> float:
    if not isinstance(value, Real):
        raise DarkmapError(f"{name} must be a number; found {value!r}", kind="invalid_option")
    if not 0 <= float(value) <= 1:
        raise DarkmapError(
            f"{name} must be a fraction from 0 to 1; found {float(value):g}", kind="invalid_option"
        )
    return float(value)


PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol(
            "darknet",
            "area under the envelope; no added pixel; a class without truth counts as 0",
            ordinary_first=True,
            single_precision=True,
            darknet_counts=True,
            absent_classes_count=True,
            unlisted_classes_count=True,
        ),
        Protocol(
            "voc07",
            "11 recall points; boxes include their last pixel; a class without truth counts as 0",
            points=11,
            pixel_pad=1,
            absent_classes_count=True,
        ),
        Protocol("voc12", "area under the envelope; boxes include their last pixel", pixel_pad=1),
        Protocol(
            "ssd",
            "area under the raw curve; as voc07, but boxes are clipped and an equal IoU matches",
            envelope=False,
            pixel_pad=1,
            inclusive_iou=True,
            clips=True,
            single_recall=True,
            absent_classes_count=True,
        ),
        Protocol(
            "coco",
            "mean over IoU 0.5 to 0.95; 101 recall points; crowds; 100 boxes an image and class",
            points=101,
            inclusive_iou=True,
            ordinary_first=True,
            second_choice=True,
            last_of_equals=True,
            crowds=True,
            limits=(1, 10, 100),
            iou_sweep=True,
            by_size=True,
        ),
        Protocol(
            "ultralytics",
            "as in Ultralytics 8.4: mean over IoU 0.5 to 0.95; trapezoids on 101 recall points",
            points=101,
            trapezoid=True,
            inclusive_iou=True,
            second_choice=True,
            drops_difficult=True,
            iou_sweep=True,
            single_precision=True,
        ),
    )
}


def get_protocol(
    protocol: ProtocolName | Protocol,
    *,
    class_thresholds: ClassThresholds | None = None,
    **settings: Unpack[ProtocolSettings],
) -> Protocol:
    """Return `protocol`, which may be a name, with each of `settings` that is not None applied.

    `class_thresholds` overrides `thresh` for the classes that it names.
    """
    if not isinstance(protocol, Protocol):
        if str(protocol) not in PROTOCOLS:
            hint = format_suggestion(str(protocol), PROTOCOLS)
            raise DarkmapError(f"unknown protocol {protocol!r}{hint}", kind="invalid_option")
        protocol = PROTOCOLS[protocol]
    changes = {
        name: _convert_to_scalar(name, value)
        for name, value in settings.items()
        if value is not None
    }
    if (ap := changes.pop("ap", None)) is not None:
        if ap not in AP_METHODS:
            raise DarkmapError(
                f"ap must be one of {', '.join(AP_METHODS)}; found {ap!r}", kind="invalid_option"
            )
        points, changes["envelope"] = AP_METHODS[ap]
        if changes.setdefault("points", points) != points:
            raise DarkmapError(
                f"ap {ap} conflicts with points {changes['points']}; pass one of them",
                kind="conflicting_options",
            )
    # Darknet has neither of the next two settings, so it has no counts to reproduce under them.
    if (maximum := changes.pop("max_detections", None)) is not None:
        validate_count("max_detections", maximum, MAX_BOXES)
        limits = (*(limit for limit in protocol.limits[:-1] if limit < maximum), maximum)
        changes |= {"limits": limits, "darknet_counts": False}
    if class_thresholds:
        thresholds = sorted(
            (str(name), _validate_fraction(f"the threshold of class {name!r}", threshold))
            for name, threshold in class_thresholds.items()
        )
        changes |= {"class_thresholds": tuple(thresholds), "darknet_counts": False}
    return replace(protocol, **changes)


def _convert_to_scalar(name: str, value: object) -> Any:
    """Convert `value` to a Python scalar, since NumPy's cannot be serialized as JSON."""
    if np.size(np.array(value, object)) != 1:
        raise DarkmapError(f"{name} takes one value; found {value!r}", kind="invalid_option")
    return np.array(value).item()
