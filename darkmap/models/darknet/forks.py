"""The differences between the two maintained Darknet forks that affect mAP."""

from dataclasses import dataclass
from typing import Literal

from darkmap.errors import DarkmapError

ForkName = Literal["alexeyab", "hank"]


@dataclass(frozen=True)
class Fork:
    name: ForkName
    uses_opencv_resize: bool  # cv2.resize on bytes, instead of Darknet's own resize
    supports_letter_box: (
        bool  # whether `letter_box=1` pads the image; boxes are corrected either way
    )
    uses_sibling_labels: bool  # labels are in the image's directory
    clamps_labels: bool  # each of x, y, w, h is clamped to [0, 1]
    reads_difficult: bool
    ignored_head_kinds: tuple[str, ...]  # the fork reads no detections from these


FORKS: dict[str, Fork] = {
    fork.name: fork
    for fork in (
        Fork(
            "alexeyab",
            uses_opencv_resize=False,
            supports_letter_box=True,
            uses_sibling_labels=False,
            clamps_labels=False,
            reads_difficult=True,
            ignored_head_kinds=(),
        ),
        Fork(
            "hank",
            uses_opencv_resize=True,
            supports_letter_box=False,
            uses_sibling_labels=True,
            clamps_labels=True,
            reads_difficult=False,
            ignored_head_kinds=("region", "Gaussian_yolo"),
        ),
    )
}


def get_fork(name: str) -> Fork:
    if name not in FORKS:
        raise DarkmapError(
            f"fork must be {' or '.join(FORKS)}; found {name!r}", kind="invalid_option"
        )
    return FORKS[name]
