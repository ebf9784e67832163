"""`darkmap watch`: print a line for each checkpoint as training saves it, and then a ranking."""

from argparse import ArgumentParser, Namespace
from contextlib import closing

import psutil

from darkmap.cli import options
from darkmap.cli.parser import add_options
from darkmap.cli.progress import show_progress_bar
from darkmap.errors import DarkmapError, format_count, get_logger
from darkmap.evaluation import Evaluator
from darkmap.models.darknet.weights import Weights
from darkmap.options import select_options
from darkmap.result import Result
from darkmap.training.text import format_ranking, format_row
from darkmap.training.watcher import StopReason, Watcher, WatcherOptions, WatchOptions

log = get_logger(__name__)

EXAMPLE = "darkmap watch obj.data yolo.cfg backup --every 500 --patience 10"

EARLY_STOPPING_EXIT_STATUS = 3

_LOW_PRIORITY_NICENESS = 10


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model_arguments(parser, "data", "cfg")
    parser.add_argument(
        "directory",
        metavar="DIRECTORY",
        nargs="?",
        help="where Darknet saves checkpoints (a .data file's `backup`)",
    )
    add_options(parser, "watching", WatchOptions).add_argument(
        "--normal-priority",
        action="store_true",
        default=False,
        help="do not lower the process's priority",
    )
    options.add_scoring_options(parser)
    options.add_threshold_options(parser)
    options.add_model_options(parser)


def run(arguments: Namespace) -> int:
    if not arguments.normal_priority:
        _lower_priority()
    data, cfg = options.get_model_paths(arguments, "data", "cfg")
    watcher_options = select_options(vars(arguments), WatcherOptions)
    watcher = Watcher(data, cfg, arguments.directory, **watcher_options)
    try:
        with closing(watcher.follow(_evaluate_with_progress)) as rows:
            for row in rows:
                print(format_row(row, is_best=row is watcher.best_row), flush=True)
    except KeyboardInterrupt:
        print(format_ranking(watcher), end="")
        raise
    print(format_ranking(watcher), end="")
    if watcher.ending is StopReason.PATIENCE:
        log.info(f"stopping after {format_count(arguments.patience, 'checkpoint')} without a gain")
        return EARLY_STOPPING_EXIT_STATUS
    if not watcher.rows:
        raise DarkmapError("no checkpoint was scored", kind="no_valid_checkpoint")
    if watcher.ending is StopReason.FINAL:
        log.info("training has finished: _final.weights is the newest checkpoint")
    return 0


def _lower_priority() -> None:
    """Lower the process's priority. Call this before starting threads, which inherit it."""
    process = psutil.Process()
    niceness = max(process.nice(), _LOW_PRIORITY_NICENESS)
    process.nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", niceness))


def _evaluate_with_progress(evaluator: Evaluator, weights: Weights) -> Result:
    with show_progress_bar(evaluator.inputs.image_count) as progress:
        return evaluator.evaluate(weights, progress)
