"""`Audit`: the result of `audit`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from darkmap.analysis import JSON_HEADER
from darkmap.auditing.findings import Finding, group_by_kind
from darkmap.auditing.leaks import LeakEffect
from darkmap.auditing.splits import Split
from darkmap.errors import format_count
from darkmap.files import StrPath
from darkmap.output import OutputPlan, ReportKind


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Audit:
    """The findings about a dataset. A notebook displays it as a table.

    Attributes
    ----------
    findings, faults
        The listed findings by descending certainty, and the errors among them.
    hidden_counts
        The number of findings of each kind below `min_certainty`, which are not listed.
    dismissed, dismissed_count
        The findings that the baseline rejects, and how many findings of this audit they hide.
    images
        The number of images in each split.
    map, leaks
        Given detections: the mAP, and the leaks' `images`, `map_without` and `worth`.

    Examples
    --------
    >>> darkmap.audit("cfg/shapes.data").to_dict()["images"]
    {'valid': 48}
    """

    findings: Sequence[Finding]
    min_certainty: float
    hidden_counts: Mapping[str, int]
    dismissed: Sequence[Finding]
    dismissed_count: int
    map: float | None
    leaks: LeakEffect | None
    run: Mapping[str, str]
    splits: Sequence[Split]
    input_paths: Sequence[StrPath]

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.is_fault]

    @property
    def images(self) -> dict[str, int]:
        return {split.role: len(split.images) for split in self.splits}

    @property
    def summary(self) -> str:
        """One sentence with the numbers of errors, warnings and images."""
        error_count = len(self.faults)
        errors = format_count(error_count, "error")
        warnings = format_count(len(self.findings) - error_count, "warning")
        images = " and ".join(split.format_image_count() for split in self.splits)
        return f"{errors} and {warnings} in {images}."

    def __repr__(self) -> str:
        error_count = len(self.faults)
        return f"Audit(errors={error_count}, warnings={len(self.findings) - error_count})"

    def _repr_html_(self) -> str:
        from darkmap.auditing.page import render_notebook_html

        return render_notebook_html(self)

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` writes.

        Examples
        --------
        >>> darkmap.audit("cfg/shapes.data").to_dict()["findings"]
        []
        """
        return {
            **JSON_HEADER,
            "run": dict(self.run),
            "images": self.images,
            "map": self.map,
            "leaks": self.leaks._asdict() if self.leaks else None,
            "min_certainty": self.min_certainty,
            "counts": {kind: len(group) for kind, group in group_by_kind(self.findings).items()},
            "hidden_counts": dict(self.hidden_counts),
            "dismissed_count": self.dismissed_count,
            "findings": [finding.to_dict() for finding in self.findings],
            "dismissed": [finding.to_dict() for finding in self.dismissed],
        }

    def save_report(self, directory: StrPath) -> Path:
        """Write the review page, as `--report` does, and return the path of its index.html.

        Parameters
        ----------
        directory
            It is created if necessary. An earlier audit report in it is replaced.

        Examples
        --------
        >>> darkmap.audit("cfg/shapes.data").save_report("audit").name
        'index.html'
        """
        from darkmap.auditing.page import build_report

        plan = OutputPlan(self.input_paths)
        plan.add_report(directory, ReportKind.AUDIT)
        return plan.write_report(directory, ReportKind.AUDIT, build_report(self))
