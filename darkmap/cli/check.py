"""`darkmap check`: compare darkmap's metrics with Darknet's log, and explain any difference."""

from argparse import ArgumentParser, Namespace

from darkmap.checking.checker import Checker, CheckOptions, LogOptions
from darkmap.cli import options
from darkmap.cli.parser import add_options
from darkmap.cli.progress import show_progress_bar
from darkmap.options import select_options
from darkmap.scoring.options import ThresholdOptions

EXAMPLE = "darkmap check obj.data yolo.cfg yolo.weights darknet.log"


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model_arguments(parser, "data", "cfg", "weights")
    parser.add_argument("log", metavar="LOG", help="Darknet's output, or - to read a pipe")
    add_options(parser, "comparison", LogOptions)
    add_options(parser, "exact values, where the log has rounded them", ThresholdOptions)
    options.add_model_options(parser)


def run(arguments: Namespace) -> int:
    paths = options.get_model_paths(arguments, "data", "cfg", "weights", "log")
    checker = Checker(*paths, **select_options(vars(arguments), CheckOptions))
    with show_progress_bar(checker.evaluator.inputs.image_count) as progress:
        check = checker.run(progress)
    print(check)
    return 0 if check.agrees else 1
