"""`check`: evaluate a Darknet model, and compare the result with Darknet's log."""

from typing import Annotated, Any, TextIO, TypedDict, Unpack

from darkmap.checking.agreement import (
    MAP_TOLERANCE,
    apply_reduced_precision_tolerances,
    compare_report,
    validate_class_count,
    validate_tolerance,
)
from darkmap.checking.causes import Evidence, find_explaining_precision, find_likely_causes
from darkmap.checking.gpu import detect_reduced_precision
from darkmap.checking.log import DarknetReport, parse_log
from darkmap.checking.result import DARKNET_DEFAULT_SETTINGS, Check
from darkmap.errors import DarkmapError, format_count
from darkmap.evaluation import EvaluationOptions, Evaluator
from darkmap.files import MEGABYTE, StrPath, is_path, read_stdin, read_text
from darkmap.formats.options import InputOptions
from darkmap.inference.detector import ProgressCallback
from darkmap.inference.options import DetectorOptions
from darkmap.models.darknet.weights import read_weights
from darkmap.options import Flag, reject_unknown_options, select_options, validate_count
from darkmap.scoring.options import ThresholdOptions

MAX_LOG_BYTES = 2048 * MEGABYTE


class LogOptions(TypedDict, total=False):
    nth: Annotated[int | None, Flag("which report of a training log, from 1 (the last)", "N")]
    tolerance: Annotated[
        float,
        Flag(f"the allowed mAP difference; scales the other tolerances ({MAP_TOLERANCE})", "DELTA"),
    ]


class CheckOptions(LogOptions, ThresholdOptions, InputOptions, DetectorOptions, total=False):
    pass


class Checker:
    """Validates the inputs of `check` on construction, and evaluates in `run`."""

    def __init__(
        self,
        data: StrPath,
        cfg: StrPath,
        weights: StrPath,
        log: StrPath | TextIO,
        **options: Unpack[CheckOptions],
    ) -> None:
        reject_unknown_options(options, CheckOptions)
        self._tolerance = options.get("tolerance", MAP_TOLERANCE)
        validate_tolerance(self._tolerance)
        self._reports = _read_reports(log)
        self._report_number = _resolve_report_number(options.get("nth"), self._reports)
        self._report = report = self._reports[self._report_number - 1]

        evaluation_options: dict[str, Any] = {
            **{name: getattr(report, name) for name in DARKNET_DEFAULT_SETTINGS},
            "fork": report.effective_fork,
            **select_options(options, EvaluationOptions),
        }
        self.evaluator = Evaluator(data, cfg, **evaluation_options)
        validate_class_count(report, self.evaluator.model.network.class_count)
        self._weights = read_weights(weights, self.evaluator.model.network)

    def run(self, progress: ProgressCallback = None) -> Check:
        """Evaluate the model, and compare. `progress` receives counts of finished images."""
        result, report = self.evaluator.evaluate(self._weights, progress), self._report

        def collect_evidence(report: DarknetReport) -> Evidence:
            agreement = compare_report(report, result, self._tolerance)
            return Evidence(report, agreement, result, self._weights)

        evidence = collect_evidence(report)
        agreement, causes = evidence.agreement, []
        is_explained_by_precision = not agreement.agrees and _is_acceptable(evidence)
        if is_explained_by_precision:
            agreement = apply_reduced_precision_tolerances(agreement, result)
        elif not agreement.agrees:
            # A training log has a report for each of many checkpoints.
            causes = [
                f"the wrong report: these weights agree with report {number}; pass --nth {number}"
                for number, other_report in enumerate(self._reports, start=1)
                if len(other_report.classes) == len(result.classes)
                and _is_acceptable(collect_evidence(other_report))
            ][-1:] or find_likely_causes(evidence)
        return Check(
            result,
            report,
            self._report_number,
            len(self._reports),
            agreement,
            reduced_precision=detect_reduced_precision(report, self._weights.network),
            uses_reduced_precision_tolerances=is_explained_by_precision,
            exceeds_reduced_precision_tolerances=not evidence.is_within_reduced_precision,
            causes=causes,
        )


def _is_acceptable(evidence: Evidence) -> bool:
    return evidence.agreement.agrees or find_explaining_precision(evidence) is not None


def _read_reports(log: StrPath | TextIO) -> list[DarknetReport]:
    if log == "-":
        return parse_log(read_stdin(), "standard input")
    if isinstance(log, str) and "\n" in log:
        raise DarkmapError(
            "log must be a path or a text stream; pass its text as io.StringIO(text)",
            kind="invalid_argument",
        )
    if is_path(log):
        return parse_log(read_text(log, MAX_LOG_BYTES), str(log))
    if hasattr(log, "read") and isinstance(text := log.read(), str):
        return parse_log(text)
    raise DarkmapError(
        f"log must be a path or a text stream; found {type(log).__name__}", kind="invalid_argument"
    )


def _resolve_report_number(report_number: int | None, reports: list[DarknetReport]) -> int:
    if report_number is None:
        return len(reports)
    validate_count("nth", report_number)
    if report_number > len(reports):
        raise DarkmapError(
            f"--nth is {report_number}, but the log has {format_count(len(reports), 'report')}",
            kind="invalid_option",
        )
    return report_number


def check(
    data: StrPath,
    cfg: StrPath,
    weights: StrPath,
    log: StrPath | TextIO,
    **options: Unpack[CheckOptions],
) -> Check:
    """Compare darkmap's metrics with those that Darknet printed, as `darkmap check` does.

    Parameters
    ----------
    data, cfg, weights
        The dataset, and the model's two files.
    log
        The output of `darknet detector map` or of training: a path, a text stream, or "-" for
        the standard input.
    **options
        Those of `darkmap check`, such as `nth`, `tolerance`, `thresh` and `device`.

    Examples
    --------
    >>> files = "cfg/shapes.data", "cfg/shapes.cfg", "cfg/shapes.weights"
    >>> darkmap.check(*files, "cfg/shapes.log")
    Check(agrees=True, differences=[])
    """
    return Checker(data, cfg, weights, log, **options).run()
