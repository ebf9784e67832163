"""A watcher's output directory, which one watcher locks at a time."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from darkmap.errors import DarkmapError, get_logger
from darkmap.files import StrPath, translate_os_errors
from darkmap.output import FileKind, OutputPlan
from darkmap.training.best_weights import BEST_WEIGHTS_FILE, BestWeights
from darkmap.training.chart import CHART_FILE, draw_chart
from darkmap.training.checkpoint_scores import CheckpointScore
from darkmap.training.conditions import EvaluationConditions
from darkmap.training.history import HISTORY_FILE, History
from darkmap.training.tensorboard import TensorBoardWriter, open_tensorboard

log = get_logger(__name__)


@dataclass(frozen=True)
class OutputConfig:
    directory: Path
    chart_title: str
    tensorboard_directory: StrPath | None
    defers_chart: bool  # whether to draw the chart only on exit, instead of after each row


class WatchOutput:
    """The history, best weights, chart and TensorBoard scalars of one open output directory."""

    def __init__(
        self, config: OutputConfig, history: History, tensorboard: TensorBoardWriter | None
    ) -> None:
        self.history, self.best_weights = history, BestWeights(config.directory)
        self._config, self._tensorboard = config, tensorboard
        self._is_chart_stale = False

    @property
    def is_modified_externally(self) -> bool:
        """Whether another program has changed the history or deleted the best weights."""
        has_missing_weights = (
            self.best_weights.row is not None and not self.best_weights.path.exists()
        )
        return has_missing_weights or self.history.is_modified_externally

    def add_row(self, row: CheckpointScore, weights_data: bytes) -> None:
        with self.best_weights.replace_if_better(row, weights_data):
            self.history.append_row(row)
        self.publish_rows([row])

    def restore_weights(self, row: CheckpointScore, weights_data: bytes) -> None:
        """Keep the weights of `row`, which is already recorded, if the kept weights are worse."""
        with self.best_weights.replace_if_better(row, weights_data):
            pass

    def publish_rows(self, rows: list[CheckpointScore]) -> None:
        """Add `rows`, which are in the history, to TensorBoard and the chart."""
        if self._tensorboard:
            self._tensorboard.write_rows(rows)
        self._is_chart_stale |= bool(rows)
        if not self._config.defers_chart:
            self.update_chart()

    def update_chart(self) -> None:
        """Draw the chart if it is stale. A failure is a warning, as the history has the data."""
        if not self._is_chart_stale or self.history.is_modified_externally:
            return
        self._is_chart_stale = False
        try:
            path = self._config.directory / CHART_FILE
            draw_chart(path, self.history.rows, self._config.chart_title)
        except DarkmapError as error:
            log.warning(error)


def validate_output_directory(directory: Path, input_paths: Iterable[StrPath]) -> None:
    """Raise an error if writing in `directory` would replace a file that no watcher wrote.

    A watcher creates its history first. Without one, a chart.png may be Darknet's own.
    """
    has_history = (directory / HISTORY_FILE).exists()
    file_kind = FileKind("the output of `darkmap watch`", can_replace=lambda _: has_history)
    plan = OutputPlan(input_paths)
    # OutputPlan never replaces a .weights file. With a history, BestWeights archives it instead.
    for name in (HISTORY_FILE, CHART_FILE, *([] if has_history else [BEST_WEIGHTS_FILE])):
        plan.add_file(directory / name, file_kind)


@contextmanager
def open_output(
    config: OutputConfig, conditions: EvaluationConditions, checkpoint_directory: Path
) -> Iterator[WatchOutput]:
    """Lock the output directory, and recover from any interrupted write."""
    with ExitStack() as stack:
        stack.enter_context(_lock_directory(config.directory))
        tensorboard = None
        if config.tensorboard_directory:
            tensorboard = stack.enter_context(open_tensorboard(config.tensorboard_directory))
        output = WatchOutput(config, History(config.directory, conditions), tensorboard)
        stack.callback(output.update_chart)
        output.best_weights.recover(output.history, checkpoint_directory)
        output.publish_rows(output.history.rows)
        yield output


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Hold a lock that the operating system releases if the process is killed."""
    lock = FileLock(directory / ".lock", thread_local=False)
    try:
        with translate_os_errors(directory, "write in"):
            directory.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
    except (DarkmapError, NotImplementedError) as error:
        if isinstance(error.__cause__, Timeout):
            raise DarkmapError(
                "another darkmap watch is writing here; stop it, or pass another --out",
                kind="output_conflict",
                file=directory,
            ) from error
        raise DarkmapError(
            f"cannot lock it: {error.__cause__ or error}; pass --out with a local directory",
            kind="write_failed",
            file=directory,
        ) from error
    try:
        yield
    finally:
        lock.release()
