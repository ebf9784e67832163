"""Analyses of scored detections: errors, confusion, groups and bootstrap statistics."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from darkmap.analysis.bootstrap import StandardErrors, estimate_standard_errors
from darkmap.analysis.confusion import Confusion, compute_confusion
from darkmap.analysis.error_analysis import ErrorAnalysis, analyze_errors
from darkmap.analysis.groups import Group, Grouping
from darkmap.scoring import ClassResult, Counts, Scores
from darkmap.scoring.counts import BestThreshold
from darkmap.version import __version__

JSON_HEADER = {"format": 1, "darkmap": __version__}  # the first keys of every command's --json


@dataclass(frozen=True, eq=False, repr=False)
class Analysis(Scores):
    """`Scores` with its analyses, each computed on first access."""

    image_groups: Sequence[str] | None = None  # the group name of each image

    @cached_property
    def mistakes(self) -> ErrorAnalysis:
        """The error kind of every FP and FN, and the mAP cost of each kind."""
        return analyze_errors(self)

    @cached_property
    def confusion(self) -> Confusion:
        """The confusion matrix at the score threshold."""
        return compute_confusion(self, self.mistakes)

    @cached_property
    def noise(self) -> StandardErrors:
        """The bootstrap standard errors of the mAP and of each class's AP."""
        return estimate_standard_errors(self)

    @cached_property
    def grouping(self) -> Grouping | None:
        """The scores partitioned by `image_groups`, or None without groups."""
        return None if self.image_groups is None else Grouping(self, self.image_groups)

    @cached_property
    def groups(self) -> tuple[Group, ...]:
        """The metrics of each group. Empty unless this result comes from `Result.by`."""
        return self.grouping.compute_groups() if self.grouping else ()

    def to_dict(self) -> dict[str, Any]:
        """Return the dictionary that `--json` writes."""
        return {
            **JSON_HEADER,
            "protocol": self.protocol.name,
            "map": self.map,
            "map_present": self.map_present,
            "map_50_95": self.map_50_95,
            "map_by_iou": {f"{iou:g}": value for iou, value in self.map_by_iou.items()},
            "ap_by_size": self.ap_by_size,
            "noise": self.noise.map,
            "resampled": self.noise.units.kind,
            **({"coco": self.coco} if self.coco else {}),
            **_serialize_counts(self, self.best_threshold),
            "images": self.images,
            "truths": self.tp + self.fn,
            "detections": self.scored_detections,
            "dropped": self.matches.dropped_count,
            "settings": self.protocol.settings,
            "run": dict(self.run),
            "classes": [
                {
                    **{k: getattr(row, k) for k in ("id", "name", "ap", "truths", "detections")},
                    "ap_50_95": ap_50_95,
                    "noise": standard_error,
                    **_serialize_counts(row, self.threshold_curve(row.id).best),
                }
                for row, ap_50_95, standard_error in zip(
                    self.classes, self.ap_50_95, self.noise.ap, strict=True
                )
            ],
            **({"groups": [group.to_dict() for group in self.groups]} if self.groups else {}),
        }


def _serialize_counts(
    counts: Scores | ClassResult, best_threshold: BestThreshold | None
) -> dict[str, Any]:
    return {
        **Counts.to_dict(counts),
        "darknet": counts.darknet.to_dict() if counts.darknet else None,
        "best_threshold": vars(best_threshold) if best_threshold else None,
    }
