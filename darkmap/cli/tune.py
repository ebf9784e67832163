"""`darkmap tune`: selects the input size, NMS threshold and score thresholds to deploy."""

from argparse import ArgumentParser, Namespace

from darkmap.cli import options, output
from darkmap.cli.parser import add_options
from darkmap.cli.progress import show_progress_bar
from darkmap.options import select_options
from darkmap.output import ReportKind
from darkmap.tuning.api import TuningJob
from darkmap.tuning.options import SearchOptions, TuningOptions
from darkmap.tuning.text import format_text

EXAMPLE = """darkmap tune obj.data yolo.cfg yolo.weights --size 320,416,512 --min-precision 0.9
  darkmap tune instances.json results.json --min-recall 0.8 --json tune.json"""


def add_arguments(parser: ArgumentParser) -> None:
    options.add_source_arguments(parser)
    options.add_scoring_options(parser)
    options.add_model_options(parser)
    options.add_detection_options(parser)
    parser.conflict_handler = "resolve"  # --size and --nms take lists here
    add_options(parser, "search", SearchOptions)
    output.add_arguments(parser)


def run(arguments: Namespace) -> int:
    data, source_arguments = options.get_source_arguments(arguments)
    job = TuningJob(data, source_arguments, select_options(vars(arguments), TuningOptions))
    outputs = output.CommandOutput(arguments, job.inputs.input_paths, ReportKind.TUNING)
    with show_progress_bar(job.image_count) as progress:
        tuning = job.run(progress)
    outputs.write(format_text(tuning), tuning.to_dict, tuning.save_report)
    return 0
