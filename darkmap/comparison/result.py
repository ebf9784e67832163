"""The results of `compare`: Comparison for two sources, and MultiComparison for more."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from darkmap.analysis import JSON_HEADER
from darkmap.analysis.bootstrap import (
    ERROR_RATE,
    SAMPLE_COUNT,
    BootstrapSamples,
    Difference,
    Verdict,
    estimate_difference,
)
from darkmap.analysis.dependence import SamplingUnits
from darkmap.analysis.snapshot import BootstrapSnapshot, choose_paired_units
from darkmap.boxes import IntArray
from darkmap.comparison.changes import (
    Change,
    CollapsedClass,
    Subsets,
    ThresholdChange,
    compute_changes,
    compute_threshold_changes,
    find_collapsed_classes,
    serialize_difference,
    sort_by_significance,
)
from darkmap.comparison.score_floors import ScoreFloors
from darkmap.comparison.summary import format_verdict, list_notes
from darkmap.files import StrPath
from darkmap.result import Result


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The result of `compare` for a baseline A and a candidate B. It prints as its summary.

    Metrics are fractions, and each is computed on first access.

    Attributes
    ----------
    a, b
        The two results, truncated at a common score floor if `deciding_floors` is not None.
    difference
        B's mAP minus A's as `map`, and its confidence interval as `low` and `high`.
    verdict
        "better" or "worse" if the difference is statistically significant, otherwise "unclear".
    classes, groups
        Each has `name`, `truths`, `a`, `b`, `difference` and `verdict`.
    collapsed_classes
        The classes that lost most of their AP or recall: `name`, `metric`, `a` and `b`.
    threshold_changes
        Precision and recall at the score threshold: `metric`, `a`, `b` and `verdict`.
    only_a, only_b
        The rows of `a.truth` that only this result detects above the threshold.

    Examples
    --------
    >>> result = darkmap.evaluate("cfg/shapes.data", "cfg/shapes.cfg", "cfg/shapes.weights")
    >>> darkmap.compare(result, result).difference
    Difference(map=0.0, low=0.0, high=0.0, verdict='unclear')
    """

    a: Result
    b: Result
    baseline_snapshot: BootstrapSnapshot  # of `a`; the comparisons with one baseline share it
    label: str = "B"
    error_rate: float = ERROR_RATE
    resample_groups: bool = False
    deciding_floors: ScoreFloors | None = None
    untruncated: Comparison | None = None  # of all detections, if `deciding_floors` is not None

    def __repr__(self) -> str:
        return "\n".join([format_verdict(self), *list_notes(self)])

    @cached_property
    def difference(self) -> Difference:
        a, b = self._samples
        delta = self.b.map - self.a.map
        return estimate_difference(delta, a.map, b.map, a.unit_count, error_rate=self.error_rate)

    @property
    def verdict(self) -> Verdict:
        return self.difference.verdict

    @property
    def confidence(self) -> float:
        """The confidence level of the intervals."""
        return 1 - self.error_rate

    @cached_property
    def sampling_units(self) -> SamplingUnits:
        """The images, blocks of images or groups that the bootstrap resamples."""
        if self.resample_groups and self.a.grouping:
            return SamplingUnits(self.a.grouping.group_of_image, "groups")
        return choose_paired_units(self.baseline_snapshot, self._candidate_snapshot)

    @cached_property
    def only_a(self) -> IntArray:
        return np.flatnonzero(self.a.is_detected & ~self.b.is_detected)

    @cached_property
    def only_b(self) -> IntArray:
        return np.flatnonzero(self.b.is_detected & ~self.a.is_detected)

    @cached_property
    def classes(self) -> tuple[Change, ...]:
        # Without class names, a result's classes end at the last one that it detects.
        rows_a, rows_b = (
            self.a.classes[: len(self.b.classes)],
            self.b.classes[: len(self.a.classes)],
        )
        samples_a, samples_b = self._samples
        object_row = np.searchsorted([row.id for row in rows_a], self.a.truth.class_id)
        subsets = Subsets(
            names=[row.name for row in rows_a],
            object_counts=[row.truths for row in rows_a],
            unit_counts=samples_a.class_unit_counts,
            values=([row.ap for row in rows_a], [row.ap for row in rows_b]),
            samples=(samples_a.ap, samples_b.ap),
            exclusive_objects=(object_row[self.only_a], object_row[self.only_b]),
        )
        return compute_changes(subsets, self.error_rate)

    @cached_property
    def groups(self) -> tuple[Change, ...]:
        a, b, units = self.a.grouping, self.b.grouping, self.sampling_units.within_groups
        if not a or not b:
            return ()
        object_group = a.group_of_image[self.a.truth.image]
        subsets = Subsets(
            names=a.names,
            object_counts=a.object_counts,
            unit_counts=a.count_labeled_units(units),
            values=(a.map_by_group, b.map_by_group),
            samples=(a.resample(units, SAMPLE_COUNT), b.resample(units, SAMPLE_COUNT)),
            exclusive_objects=(object_group[self.only_a], object_group[self.only_b]),
        )
        return compute_changes(subsets, self.error_rate)

    @cached_property
    def collapsed_classes(self) -> tuple[CollapsedClass, ...]:
        return find_collapsed_classes(self.a, self.b, self.classes)

    @cached_property
    def threshold_changes(self) -> tuple[ThresholdChange, ThresholdChange]:
        return compute_threshold_changes(self.a, self.b, self.sampling_units, self.error_rate)

    @property
    def significant_classes(self) -> list[Change]:
        """The classes whose verdict is not "unclear", with the largest change first."""
        return [
            change for change in sort_by_significance(self.classes) if change.verdict != "unclear"
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` writes."""
        classes = zip(self.a.classes, self.classes, strict=False)
        return {
            **JSON_HEADER,
            "difference": serialize_difference(self.difference),
            "verdict": self.verdict,
            "resampled": self.sampling_units.kind,
            "only_a": len(self.only_a),
            "only_b": len(self.only_b),
            "deciding_floors": self.deciding_floors and dict(vars(self.deciding_floors)),
            "classes": [{"id": row.id, **change.to_dict()} for row, change in classes],
            **({"groups": [group.to_dict() for group in self.groups]} if self.groups else {}),
            "a": self.a.to_dict(),
            "b": self.b.to_dict(),
        }

    def to_metrics(self) -> dict[str, float]:
        """Return a flat dictionary for MLflow or W&B. Undefined metrics are omitted.

        Examples
        --------
        >>> result = darkmap.evaluate("cfg/shapes.data", "cfg/shapes.cfg", "cfg/shapes.weights")
        >>> darkmap.compare(result, result).to_metrics()["b_minus_a/recall"]
        0.0
        """
        candidate, difference = self.label.lower(), self.difference
        metrics = {
            f"{candidate}_minus_a/map_low": difference.low,
            f"{candidate}_minus_a/map_high": difference.high,
            f"{candidate}/collapsed_classes": float(len(self.collapsed_classes)),
        }
        for name in ("map", "precision", "recall", "f1"):
            a, b = getattr(self.a, name), getattr(self.b, name)
            metrics |= {f"a/{name}": a, f"{candidate}/{name}": b}
            metrics[f"{candidate}_minus_a/{name}"] = None if a is None or b is None else b - a
        return {name: value for name, value in sorted(metrics.items()) if value is not None}

    def save_report(self, directory: StrPath) -> Path:
        """Write what `--report` writes, and return the path of index.html.

        Parameters
        ----------
        directory
            It is created if necessary. An earlier report in it is replaced.

        Examples
        --------
        >>> result = darkmap.evaluate("cfg/shapes.data", "cfg/shapes.cfg", "cfg/shapes.weights")
        >>> darkmap.compare(result, result).save_report("changes").name
        'index.html'
        """
        from darkmap.comparison.page import write_report

        return write_report([self], self.to_dict(), directory)

    def _repr_html_(self) -> str:
        from darkmap.comparison.page import render_notebook_html

        return render_notebook_html([self])

    @cached_property
    def _candidate_snapshot(self) -> BootstrapSnapshot:
        return BootstrapSnapshot.from_scores(self.b)

    @property
    def _samples(self) -> tuple[BootstrapSamples, BootstrapSamples]:
        units = self.sampling_units
        return self.baseline_snapshot.resample(units), self._candidate_snapshot.resample(units)


@dataclass(frozen=True, eq=False, repr=False)
class MultiComparison:
    """The result of `compare` for a baseline and several candidates. It prints as its summary.

    Attributes
    ----------
    comparisons
        A `Comparison` with the baseline for each candidate, which iteration also yields. Their
        intervals hold simultaneously with 95 % confidence.

    Examples
    --------
    >>> result = darkmap.evaluate("cfg/shapes.data", "cfg/shapes.cfg", "cfg/shapes.weights")
    >>> [(item.label, item.confidence) for item in darkmap.compare(result, result, result)]
    [('B', 0.975), ('C', 0.975)]
    """

    comparisons: Sequence[Comparison]

    def __repr__(self) -> str:
        return "\n".join(map(repr, self.comparisons))

    def __iter__(self) -> Iterator[Comparison]:
        return iter(self.comparisons)

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` writes."""
        return {
            **JSON_HEADER,
            "confidence": self.comparisons[0].confidence,
            "comparisons": [{"label": item.label, **item.to_dict()} for item in self.comparisons],
        }

    def to_metrics(self) -> dict[str, float]:
        """Return the `Comparison.to_metrics` of all candidates in one dictionary.

        Examples
        --------
        >>> result = darkmap.evaluate("cfg/shapes.data", "cfg/shapes.cfg", "cfg/shapes.weights")
        >>> darkmap.compare(result, result, result).to_metrics()["c_minus_a/map"]
        0.0
        """
        # The baseline's metrics come last from a comparison that has not truncated it, if any.
        ordered = sorted(self.comparisons, key=lambda item: item.deciding_floors is None)
        return {name: value for item in ordered for name, value in item.to_metrics().items()}

    def save_report(self, directory: StrPath) -> Path:
        """Write what `--report` writes, and return the path of index.html.

        Parameters
        ----------
        directory
            It is created if necessary. An earlier report in it is replaced.

        Examples
        --------
        >>> result = darkmap.evaluate("cfg/shapes.data", "cfg/shapes.cfg", "cfg/shapes.weights")
        >>> darkmap.compare(result, result, result).save_report("changes").name
        'index.html'
        """
        from darkmap.comparison.page import write_report

        return write_report(self.comparisons, self.to_dict(), directory)

    def _repr_html_(self) -> str:
        from darkmap.comparison.page import render_notebook_html

        return render_notebook_html(self.comparisons)


def list_labeled_results(comparisons: Sequence[Comparison]) -> list[tuple[str, Result]]:
    """Return the baseline and each candidate, with its label."""
    # Candidates may need different floors, so several are listed with the whole baseline.
    first = comparisons[0]
    baseline = (first.untruncated or first).a if len(comparisons) > 1 else first.a
    return [("A", baseline), *((item.label, item.b) for item in comparisons)]
