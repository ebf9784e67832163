"""`darkmap compare`: tests whether candidates differ significantly from a baseline."""

from argparse import ArgumentParser, Namespace

from darkmap.cli import options, output
from darkmap.cli.progress import show_progress_bar
from darkmap.cli.results import EXIT_GATE_FAILED
from darkmap.comparison.api import ComparisonJob, combine_comparisons
from darkmap.comparison.gates import find_gate_failures
from darkmap.comparison.text import format_markdown, format_text
from darkmap.errors import get_logger
from darkmap.gates import METRIC_TITLES, parse_gates
from darkmap.output import ReportKind

log = get_logger(__name__)

EXAMPLE = """darkmap compare obj.data yolo.cfg old.weights new.weights --report changes
  darkmap compare obj.data yolo.cfg yolo.weights yolo.onnx yolo-int8.onnx
  darkmap compare data.yaml old.json new.json --max-drop 0.02 --max-drop recall=0.05"""


def add_arguments(parser: ArgumentParser) -> None:
    options.add_source_arguments(
        parser,
        help_text=f"the baseline, then each candidate: {options.SOURCE_HELP}; a .cfg applies to "
        "all weights after it, and a .names file to the next source",
    )
    options.add_scoring_options(parser)
    options.add_threshold_options(parser)
    options.add_model_options(parser)
    options.add_detection_options(parser)
    options.add_group_option(parser)
    parser.add_argument(
        "--resample-groups",
        action="store_true",
        help="resample the groups of --by whole, such as the frames of each video",
    )
    parser.add_argument(
        "--max-drop",
        action="append",
        default=[],
        metavar="[METRIC=]VALUE",
        help=f"exit 1 if a candidate's mAP, or a METRIC ({', '.join(METRIC_TITLES)}), is more "
        "than this fraction below the baseline's",
    )
    output.add_arguments(parser, formats=("text", "markdown"))


def run(arguments: Namespace) -> int:
    gates = parse_gates(arguments.max_drop, "--max-drop")
    job = ComparisonJob(
        arguments.data,
        arguments.sources,
        vars(arguments),
        arguments.by,
        resample_groups=arguments.resample_groups,
    )
    outputs = output.CommandOutput(arguments, job.inputs.input_paths, ReportKind.COMPARISON)
    with show_progress_bar(job.inputs.image_count) as progress:
        comparisons = job.run(progress)
    failures = list(find_gate_failures(comparisons, gates))
    is_markdown = arguments.format == "markdown"
    lines = format_markdown(comparisons, failures) if is_markdown else format_text(comparisons)
    result = combine_comparisons(comparisons)
    outputs.write(lines, result.to_dict, result.save_report)
    for failure in failures:
        log.warning(f"failed: {failure}")
    return EXIT_GATE_FAILED if failures else 0
