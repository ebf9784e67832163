"""The path that `map` and `score` share: one source in, its results printed, saved and gated."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from darkmap.analysis.result_warnings import log_dropped_detections, log_result_warnings
from darkmap.cli import options, output
from darkmap.cli.progress import show_progress_bar
from darkmap.errors import get_logger
from darkmap.evaluation import (
    Inputs,
    create_grouper,
    load_inputs,
    score_under_protocols,
    select_protocol,
    text,
)
from darkmap.gates import METRIC_TITLES, find_minimum_failures, parse_gates
from darkmap.output import ReportKind
from darkmap.result import Result
from darkmap.scoring import PROTOCOLS, Protocol
from darkmap.sources.parsing import ExpectedSources

log = get_logger(__name__)

EXIT_GATE_FAILED = 1


def add_arguments(parser: ArgumentParser, formats: Sequence[str]) -> None:
    options.add_threshold_options(parser)
    options.add_group_option(parser)
    parser.add_argument(
        "--fail-under",
        action="append",
        default=[],
        metavar="[METRIC=]VALUE",
        help=f"exit 1 if mAP, or a METRIC ({', '.join(METRIC_TITLES)}), is under this fraction",
    )
    output.add_arguments(parser, formats=formats)


class EvaluationCommand:
    """A run of `map` or `score`. The constructor loads and validates everything but the images."""

    def __init__(self, arguments: Namespace, expected: ExpectedSources) -> None:
        self._arguments = arguments
        self._gates = parse_gates(arguments.fail_under, "--fail-under")
        run_options = dict(vars(arguments))
        has_all_protocols = run_options.get("protocol") == "all"
        if has_all_protocols:
            del run_options["protocol"]
        data, source_arguments = options.get_source_arguments(arguments)
        self.inputs = load_inputs(data, source_arguments, run_options, expected=expected)
        self.protocols = _select_protocols(self.inputs, has_all_protocols)
        self.output = output.CommandOutput(
            arguments, self.inputs.input_paths, ReportKind.RESULT, _list_report_files(arguments)
        )
        self._apply_groups = create_grouper(arguments.by, self.inputs.dataset.truth)

    def evaluate(self) -> list[Result]:
        """Return one result for each protocol, the default first."""
        with show_progress_bar(self.inputs.image_count) as progress:
            source_output = self.inputs.sources[0].read_detections(self.inputs.dataset, progress)
        return list(map(self._apply_groups, score_under_protocols(source_output, self.protocols)))

    def write_results(
        self,
        results: Sequence[Result],
        format_text: Callable[[Sequence[Result]], list[str]] = text.format_results,
        save_other_files: Callable[[], object] | None = None,
    ) -> int:
        """Write and print `results`, apply the gates to the first, and return the exit status."""
        gate_failures = list(find_minimum_failures(results[0], self._gates))
        if self._arguments.format == "markdown":
            from darkmap.evaluation.markdown import format_markdown_summary

            lines = format_markdown_summary(results, gate_failures)
        else:
            lines = [*format_text(results), *text.format_group_table(results)]
        self.output.write(
            lines, partial(_combine_dicts, results), results[0].save_report, save_other_files
        )
        log_result_warnings(results[0])
        for result in results[1:]:
            log_dropped_detections(result)
        if self._gates and len(results) > 1:
            protocol_name = results[0].protocol.name
            log.info(f"--fail-under applies to the first column, the {protocol_name} protocol")
        for failure in gate_failures:
            log.warning(f"failed: {failure}")
        return EXIT_GATE_FAILED if gate_failures else 0


def _select_protocols(inputs: Inputs, has_all_protocols: bool) -> list[Protocol]:
    protocols = [inputs.protocol]
    if has_all_protocols:
        other_names = [name for name in PROTOCOLS if name != inputs.protocol.name]
        protocols += [select_protocol(inputs.options, name) for name in other_names]
    sweep_names = " and ".join(protocol.name for protocol in protocols if protocol.iou_sweep)
    if "iou_thresh" in inputs.options and sweep_names:
        log.info(
            f"under {sweep_names}, -iou_thresh sets only the IoU of TP, FP and FN; "
            "AP is always the mean over IoU 0.5 to 0.95"
        )
    return protocols


def _list_report_files(arguments: Namespace) -> list[str]:
    if arguments.report is None:
        return []
    from darkmap.report.result_report import get_report_file_names  # it imports Jinja

    return get_report_file_names(grouped=arguments.by is not None)


def _combine_dicts(results: Sequence[Result]) -> dict[str, Any]:
    """Return the JSON of the first of `results`, with all of them under "protocols" if several."""
    dicts = {result.protocol.name: result.to_dict() for result in results}
    return dicts[results[0].protocol.name] | ({"protocols": dicts} if len(results) > 1 else {})
