"""Check: the outcome of comparing Darknet's report with darkmap's result."""

import shlex
from dataclasses import dataclass

from darkmap.checking.agreement import Agreement, MetricPair
from darkmap.checking.gpu import CUDNN_HALF
from darkmap.checking.log import DarknetReport
from darkmap.errors import format_examples
from darkmap.result import Result
from darkmap.terminal import format_table

DARKNET_DEFAULT_SETTINGS = {"iou_thresh": 0.5, "thresh": 0.25, "points": 0}

_MAX_NAMED_DIFFERENCES = 8


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """What `check` returns. `print` shows the text of `darkmap check`.

    Attributes
    ----------
    agrees
        Whether every metric is within its tolerance.
    metrics, differences
        Every metric, and those outside their tolerance. Each has a `name`, the `darknet` and
        `darkmap` values, and a `tolerance`, which is None if the metric is not compared.
    causes
        A description of each likely cause of the differences.
    reduced_precision
        "TF32" or "CUDNN_HALF" if the log shows that Darknet's GPU used it, and otherwise None.
    uses_reduced_precision_tolerances
        Whether the metrics agree only within the wider tolerances for that precision.
    report_number, report_count
        Which of the log's reports was compared, from 1, and how many it has.
    result
        darkmap's `Result`.

    Examples
    --------
    >>> files = "cfg/shapes.data", "cfg/shapes.cfg", "cfg/shapes.weights"
    >>> check = darkmap.check(*files, "cfg/shapes.log")
    >>> check.metrics[0].name, check.metrics[0].darknet, check.differences
    ('circle', 0.9418, [])
    """

    result: Result
    report: DarknetReport
    report_number: int
    report_count: int
    agreement: Agreement
    reduced_precision: str | None
    uses_reduced_precision_tolerances: bool
    exceeds_reduced_precision_tolerances: bool
    causes: list[str]

    @property
    def agrees(self) -> bool:
        return self.agreement.agrees

    @property
    def metrics(self) -> list[MetricPair]:
        return self.agreement.metrics

    @property
    def differences(self) -> list[MetricPair]:
        return self.agreement.differences

    def __repr__(self) -> str:
        names = [metric.name for metric in self.differences]
        return f"Check(agrees={self.agrees}, differences={names})"

    def __str__(self) -> str:
        if not self.agrees:
            conclusion = self._format_disagreement()
        elif self.uses_reduced_precision_tolerances:
            conclusion = self._format_reduced_precision_agreement()
        else:
            conclusion = ["Darknet and darkmap agree."]
        return "\n".join([self._format_heading(), "", *self._format_metrics(), "", *conclusion])

    def _format_heading(self) -> str:
        protocol = self.result.protocol
        release = " up to v5.0, which measures as alexeyab does" * self.report.is_legacy_hank
        return (
            f"Report {self.report_number} of {self.report_count}, from the {self.report.fork} "
            f"fork{release}: -iou_thresh {protocol.iou_thresh:g} -thresh {protocol.thresh:g} "
            f"-points {protocol.points}"
        )

    def _format_metrics(self) -> list[str]:
        rows = [["", "Darknet", "darkmap", ""]]
        for index, metric in enumerate(self.metrics):
            is_class = index < len(self.agreement.class_metrics)
            values = (
                format(value, metric.format_spec) for value in (metric.darknet, metric.darkmap)
            )
            status = "<-- differs" * metric.differs or "(not compared)" * (metric.tolerance is None)
            rows.append([f"AP {metric.name}" if is_class else metric.name, *values, status])
        return format_table(rows, left_columns=(0, 3))

    def _format_reduced_precision_agreement(self) -> list[str]:
        flags = "".join(
            f" -{name} {value:g}"
            for name, default in DARKNET_DEFAULT_SETTINGS.items()
            if (value := getattr(self.result.protocol, name)) != default
        )
        build_step = "build Darknet without CUDNN_HALF and " * (
            self.reduced_precision == CUDNN_HALF
        )
        files = shlex.join(self.result.run[key] for key in ("data", "cfg", "weights"))
        return [
            f"Darknet and darkmap agree within {self.reduced_precision}'s rounding: Darknet's GPU "
            "computed in reduced precision, and the mAP differs by "
            f"{100 * abs(self.result.map - self.report.map):.2f} points.",
            f"For an exact comparison, {build_step}run:",
            f"  NVIDIA_TF32_OVERRIDE=0 darknet detector map {files}{flags} 2>&1"
            f" | darkmap check {files} -",
        ]

    def _format_disagreement(self) -> list[str]:
        names = (metric.name for metric in self.differences)
        lines = [f"Darknet and darkmap differ in: {format_examples(names, _MAX_NAMED_DIFFERENCES)}"]
        if self.reduced_precision and self.exceeds_reduced_precision_tolerances:
            lines.append(
                f"Darknet's GPU used {self.reduced_precision}, but the difference exceeds its "
                "rounding error."
            )
        lines += [f"Likely cause: {cause}." for cause in self.causes]
        if not self.causes:
            lines.append(
                "Rounding in the log cannot explain this, and no known cause applies. "
                "Check that Darknet had the same weights, cfg and images, "
                f"and an -iou_thresh of exactly {self.result.protocol.iou_thresh:g}."
            )
        return lines
