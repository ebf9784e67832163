"""`darkmap audit`: find leaks, corrupt files and label errors in a dataset."""

from argparse import ArgumentParser, Namespace

from darkmap.auditing.auditor import Auditor
from darkmap.auditing.options import AuditOptions, FindingOptions, TrainingSplitOptions
from darkmap.auditing.text import format_markdown, format_text
from darkmap.cli import options, output
from darkmap.cli.parser import add_options
from darkmap.cli.progress import show_progress_bar
from darkmap.options import select_options
from darkmap.output import ReportKind
from darkmap.scoring import PROTOCOLS
from darkmap.scoring.options import ProtocolSettings

EXAMPLE = "darkmap audit obj.data yolo.cfg yolo.weights --report audit"


def add_arguments(parser: ArgumentParser) -> None:
    help_text = f"{options.SOURCE_HELP}; CFG alone gives only the network's input size"
    options.add_source_arguments(parser, help_text=help_text, nargs="*")
    add_options(parser, "findings", FindingOptions)
    add_options(parser, "leaks", TrainingSplitOptions)
    scoring_section = add_options(parser, "scoring", ProtocolSettings)
    scoring_section.add_argument("--protocol", choices=PROTOCOLS, help="the scoring rules")
    options.add_model_options(parser)
    options.add_detection_options(parser)
    output.add_arguments(parser, formats=("text", "markdown"))


def run(arguments: Namespace) -> int:
    data, source_arguments = options.get_source_arguments(arguments)
    auditor = Auditor(data, source_arguments, select_options(vars(arguments), AuditOptions))
    outputs = output.CommandOutput(arguments, auditor.input_paths, ReportKind.AUDIT)
    with show_progress_bar(auditor.image_count) as progress:
        audit = auditor.run_checks(progress)
    format_lines = format_markdown if arguments.format == "markdown" else format_text
    outputs.write(format_lines(audit), audit.to_dict, audit.save_report)
    return 1 if audit.faults else 0
