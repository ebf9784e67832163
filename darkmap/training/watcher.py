"""The loop that evaluates checkpoints while Darknet trains."""

import time
from collections.abc import Callable, Generator, Iterator
from enum import Enum
from pathlib import Path
from typing import Annotated, NamedTuple, TypedDict, Unpack

from msgspec.structs import replace

from darkmap.errors import (
    DarkmapError,
    EngineError,
    ImageError,
    WeightsError,
    format_count,
    get_logger,
)
from darkmap.evaluation import EvaluationOptions, Evaluator
from darkmap.files import StrPath
from darkmap.formats.darknet_data import find_backup_directory, is_data_file
from darkmap.inference.image_cache import ImageCache
from darkmap.models.darknet.weights import Weights
from darkmap.options import Flag, reject_unknown_options, select_options, validate_count
from darkmap.result import Result
from darkmap.training import schedule
from darkmap.training.checkpoint_scores import CheckpointScore, create_row, rank_rows
from darkmap.training.checkpoints import Checkpoint, CheckpointDirectory, LoadedCheckpoint
from darkmap.training.conditions import EvaluationConditions
from darkmap.training.image_set import ImageSet
from darkmap.training.output import (
    OutputConfig,
    WatchOutput,
    open_output,
    validate_output_directory,
)
from darkmap.training.ties import SnapshotStore, TieTest

log = get_logger(__name__)

MAX_POLL_INTERVAL = 3600

_POLLS_BEFORE_RETRY = 30
_EXPECTED_CHECKPOINT_COUNT = 20  # for selecting the engine, before the true count is known

type EvaluateFunction = Callable[[Evaluator, Weights], Result]


class WatchOptions(TypedDict, total=False):
    once: Annotated[bool, Flag("evaluate the existing checkpoints, and exit")]
    every: Annotated[int | None, Flag("evaluate one checkpoint per N iterations", "N")]
    patience: Annotated[int | None, Flag("exit with 3 after N checkpoints without a gain", "N")]
    out: Annotated[StrPath | None, Flag("directory for the history, best weights and chart", "DIR")]
    tensorboard: Annotated[StrPath | None, Flag("also write TensorBoard scalars here", "DIR")]
    poll: Annotated[float, Flag("interval between directory scans (1)", "SECONDS")]


class WatcherOptions(WatchOptions, EvaluationOptions, total=False):
    pass


class StopReason(Enum):
    ONCE = "once"  # the `once` option
    FINAL = "final"  # training saved its `_final.weights`
    PATIENCE = "patience"  # the `patience` option


class _ProcessedFile(NamedTuple):
    checkpoint: Checkpoint
    weights_sha256: str | None  # None if the checkpoint was rejected


class _StaleOutputError(Exception):
    """The images or the output directory changed, so the output must be opened again."""


class Watcher:
    """Validates its inputs on construction, and watches while `follow` is iterated.

    Parameters
    ----------
    data, cfg, folder, **options
        As for `darkmap.watch`.

    Attributes
    ----------
    rows
        The comparable rows of the history, including those of earlier watchers.
    best_row
        The row whose weights best.weights holds.
    ending
        Why `follow` stopped: a `StopReason`, or None before then.

    Examples
    --------
    >>> watcher = darkmap.training.Watcher("cfg/shapes.data", "cfg/shapes.cfg", "cfg", once=True)
    >>> new_rows = list(watcher.follow())
    >>> watcher.ranking[0].weights, watcher.ending.name
    ('shapes.weights', 'ONCE')
    """

    def __init__(
        self,
        data: StrPath,
        cfg: StrPath,
        folder: StrPath | None = None,
        **options: Unpack[WatcherOptions],
    ) -> None:
        _validate_options(options)
        self._is_single_pass = options.get("once", False)
        self._iteration_interval = options.get("every")
        self._early_stopping_limit = options.get("patience")
        self._poll_interval = options.get("poll", 1.0)
        self._project_file = Path(data if is_data_file(data) else cfg)

        options.setdefault("device", "cpu")  # the trainer needs the GPU
        self.evaluator = evaluator = Evaluator(
            data, cfg, runs=_EXPECTED_CHECKPOINT_COUNT, **select_options(options, EvaluationOptions)
        )
        evaluator.detector = evaluator.detector.with_cpu_fallback().with_image_cache(ImageCache())
        self._directory = CheckpointDirectory(
            Path(folder or _find_checkpoint_directory(data)),
            evaluator.model.network,
            self._poll_interval,
        )
        if self._is_single_pass and not self._directory.checkpoints:
            message = self._directory.format_empty_message()
            raise DarkmapError(message, kind="missing_file", file=self._directory.path)
        self.output_directory = Path(options.get("out") or self._directory.path / "darkmap")
        validate_output_directory(self.output_directory, evaluator.inputs.input_paths)
        self._output_config = OutputConfig(
            self.output_directory, Path(cfg).name, options.get("tensorboard"), self._is_single_pass
        )
        self._snapshots = SnapshotStore(self.output_directory)
        self._images = ImageSet(evaluator.dataset.truth.image_paths)
        self.conditions = EvaluationConditions.from_evaluator(evaluator, self._images.sha256)

        self.rows: list[CheckpointScore] = []
        self.best_row: CheckpointScore | None = None
        self.ending: StopReason | None = None
        self._processed_files: dict[str, _ProcessedFile] = {}  # by file name
        self._diverged_checkpoints: list[Checkpoint] = []
        self._has_read_images = False

    @property
    def ranking(self) -> list[CheckpointScore]:
        """`rows`, from best to worst."""
        return rank_rows(self.rows)

    def is_tied(self, row: CheckpointScore) -> bool | None:
        """Return whether the mAP of `row` is not significantly below the best row's.

        Returns None if the bootstrap snapshot of either row is missing.
        """
        [tie_test] = self._snapshots.run_tie_tests([row], self.ranking[0])
        return tie_test.is_tied

    def run_tie_tests(self) -> list[TieTest]:
        """Compare every other row of `ranking` with the first, by a paired bootstrap."""
        best, *other_scores = self.ranking
        return list(self._snapshots.run_tie_tests(other_scores, best))

    def find_checkpoint_file(self, row: CheckpointScore) -> str | None:
        """Return the name of a checkpoint file that still holds the weights of `row`."""
        for name in (row.weights, *self._processed_files):
            if checkpoint := self._directory.checkpoints.get(name):
                is_original = name == row.weights and checkpoint.mtime == row.modified
                if is_original or self._processed_files.get(name) == (
                    checkpoint,
                    row.weights_sha256,
                ):
                    return name
        return None

    def follow(self, evaluate: EvaluateFunction = Evaluator.evaluate) -> Generator[CheckpointScore]:
        """Yield each checkpoint's row once it is recorded, until there is a reason to stop.

        `evaluate` replaces `Evaluator.evaluate`, for example to show progress.
        """
        detector = self.evaluator.detector
        try:
            with detector.keep_loaded() as self.evaluator.detector:
                while True:
                    try:
                        yield from self._follow_output(evaluate)
                        return
                    except _StaleOutputError as error:
                        log.warning(f"{error}; ranking the checkpoints again")
                    time.sleep(self._poll_interval)  # so that a recursive deletion can finish
        finally:
            self.evaluator.detector = detector

    def _follow_output(self, evaluate: EvaluateFunction) -> Iterator[CheckpointScore]:
        with open_output(self._output_config, self.conditions, self._directory.path) as output:
            self.rows, self.best_row = output.history.rows, output.best_weights.row
            self._directory.refresh()
            self._processed_files = self._find_recorded_files()
            self._log_initial_state()
            for loaded in self._poll_checkpoints(output):
                row = self._record_checkpoint(loaded, output, evaluate)
                self.best_row = output.best_weights.row
                if row:
                    yield row

    def _find_recorded_files(self) -> dict[str, _ProcessedFile]:
        """Find the numbered files that are unchanged since their rows, and need not be read."""
        return {
            row.weights: _ProcessedFile(checkpoint, row.weights_sha256)
            for row in self.rows
            if (checkpoint := self._directory.checkpoints.get(row.weights))
            and checkpoint.kind == "numbered"
            and checkpoint.mtime == row.modified
        }

    def _log_initial_state(self) -> None:
        directory = self._directory
        if self.rows:
            row_count = format_count(len(self.rows), "checkpoint")
            log.info(f"{self.output_directory}: {row_count} already scored")
        if not directory.checkpoints:
            log.info(f"{directory.path}: {directory.format_empty_message()}; waiting for one")
        elif self._get_stop_reason() is None:
            has_final = any(file.kind == "final" for file in directory.checkpoints.values())
            note = "; its _final.weights is from an earlier run" if has_final else ""
            log.info(f"watching {directory.path}{note}")

    def _poll_checkpoints(self, output: WatchOutput) -> Iterator[LoadedCheckpoint]:
        """Yield the pending checkpoints, newest first, and set `ending` after the last.

        Once there is a reason to stop, only the files that were pending then are still yielded.
        """
        remaining_names: set[str] | None = None
        while True:
            self._directory.refresh()
            self._validate_output(output)
            pending = self._list_pending_checkpoints()
            if remaining_names is None and self._get_stop_reason():
                remaining_names = {checkpoint.name for checkpoint in pending}
            if remaining_names is not None:
                pending = [file for file in pending if file.name in remaining_names]
                if not pending:
                    # One of those may have been an improvement, which cancels early stopping.
                    self.ending, remaining_names = self._get_stop_reason(), None
                    if self.ending:
                        return
            if loaded := next(filter(None, map(self._load_checkpoint, pending)), None):
                yield loaded
                if remaining_names and self._is_processed(loaded.checkpoint):
                    remaining_names.discard(loaded.checkpoint.name)
            else:
                time.sleep(self._poll_interval)

    def _validate_output(self, output: WatchOutput) -> None:
        if self._directory.is_reachable and output.is_modified_externally:
            raise _StaleOutputError(f"{self.output_directory}: its files were deleted or edited")

    def _list_pending_checkpoints(self) -> list[Checkpoint]:
        checkpoints = self._directory.list_newest_first()
        if interval := self._iteration_interval:
            checkpoints = schedule.subsample_checkpoints(checkpoints, self.rows, interval)
        return [checkpoint for checkpoint in checkpoints if not self._is_processed(checkpoint)]

    def _is_processed(self, checkpoint: Checkpoint) -> bool:
        processed_file = self._processed_files.get(checkpoint.name)
        return processed_file is not None and processed_file.checkpoint == checkpoint

    def _get_stop_reason(self) -> StopReason | None:
        reason = self._get_training_state()
        if self._is_single_pass:
            return reason or StopReason.ONCE
        # Until a new run saves its first checkpoint, the directory shows the end of the last run.
        has_new_checkpoint = any(
            file.checkpoint not in self._directory.initial_checkpoints
            for file in self._processed_files.values()
        )
        if reason and not has_new_checkpoint and schedule.is_trainer_running(self._project_file):
            return None
        return reason

    def _get_training_state(self) -> StopReason | None:
        if schedule.has_training_finished(self._directory.checkpoints.values()):
            return StopReason.FINAL
        if self._early_stopping_limit is None:
            return None
        burn_in = self.evaluator.model.network.net_section.get_number("burn_in", 0)
        count = schedule.count_checkpoints_without_improvement(
            self.rows, self._diverged_checkpoints, burn_in
        )
        return StopReason.PATIENCE if count >= self._early_stopping_limit else None

    def _load_checkpoint(self, checkpoint: Checkpoint) -> LoadedCheckpoint | None:
        try:
            return self._directory.load_checkpoint(checkpoint)
        except DarkmapError as error:
            self._reject_checkpoint(checkpoint, error)
            return None

    def _record_checkpoint(
        self, loaded: LoadedCheckpoint, output: WatchOutput, evaluate: EvaluateFunction
    ) -> CheckpointScore | None:
        """Add a row for `loaded`, and return it. Return None if it failed or needs no new row."""
        checkpoint, data, weights = loaded
        if identical_rows := [row for row in self.rows if row.weights_sha256 == weights.sha256]:
            self._processed_files[checkpoint.name] = _ProcessedFile(checkpoint, weights.sha256)
            is_recorded = any(row.iteration == checkpoint.iteration for row in identical_rows)
            if is_recorded or checkpoint.kind != "numbered":
                output.restore_weights(rank_rows(identical_rows)[0], data)
                return None
            row = replace(
                identical_rows[0],
                iteration=checkpoint.iteration,
                weights=checkpoint.name,
                modified=checkpoint.mtime,
            )
        else:
            result = self._evaluate_checkpoint(loaded, evaluate)
            self._directory.refresh()
            self._validate_output(output)
            if result is None or self._directory.is_rewritten(checkpoint):
                return None
            row = create_row(checkpoint, result, self.conditions.settings, self._images.sha256)
            self._snapshots.save_snapshot(row, result)
            self._processed_files[checkpoint.name] = _ProcessedFile(checkpoint, weights.sha256)
        output.add_row(row, data)
        return row

    def _evaluate_checkpoint(
        self, loaded: LoadedCheckpoint, evaluate: EvaluateFunction
    ) -> Result | None:
        """Evaluate `loaded`. Return None if it is rejected, or should be tried again later."""
        checkpoint, result = loaded.checkpoint, None
        try:
            result = self._evaluate_with_retry(loaded.weights, evaluate)
            self._validate_images()
            self._images.validate_skipped(result.run["skipped"])
        except MemoryError:
            self._reject_checkpoint(checkpoint, f"{checkpoint.path}: out of memory")
        except WeightsError as error:
            self._reject_checkpoint(checkpoint, error)
            self._diverged_checkpoints.append(checkpoint)
        except ImageError as error:
            if self._is_single_pass or not (self._has_read_images or result):
                raise
            log.warning(f"{error}; it was readable before, so retrying shortly")
            time.sleep(_POLLS_BEFORE_RETRY * self._poll_interval)
        else:
            self._has_read_images = True
            return result
        return None

    def _evaluate_with_retry(self, weights: Weights, evaluate: EvaluateFunction) -> Result:
        """Retry once if the engine fails, as it does when the trainer fills the GPU's memory."""
        try:
            return evaluate(self.evaluator, weights)
        except EngineError as error:
            log.warning(f"{error}; retrying once")
        return evaluate(self.evaluator, weights)

    def _validate_images(self) -> None:
        """Start a new ranking if the contents of the images have changed."""
        self._images.refresh()
        if (sha256 := self._images.sha256) != self.conditions.images_sha256:
            self.conditions = EvaluationConditions.from_evaluator(self.evaluator, sha256)
            raise _StaleOutputError("the validation images have changed")

    def _reject_checkpoint(self, checkpoint: Checkpoint, reason: object) -> None:
        """Skip `checkpoint` with a warning. The file is read again if it changes."""
        log.warning(f"not scored: {reason}")
        self._processed_files[checkpoint.name] = _ProcessedFile(checkpoint, None)


def _validate_options(options: WatcherOptions) -> None:
    reject_unknown_options(options, WatcherOptions)
    for name, count in (("every", options.get("every")), ("patience", options.get("patience"))):
        if count is not None:
            validate_count(name, count)
    interval = options.get("poll", 1.0)
    if not isinstance(interval, int | float) or not 0 < interval <= MAX_POLL_INTERVAL:
        raise DarkmapError(
            f"poll must be above 0 and at most {MAX_POLL_INTERVAL} seconds; found {interval!r}",
            kind="invalid_option",
        )


def _find_checkpoint_directory(data: StrPath) -> Path:
    if not is_data_file(data):
        raise DarkmapError(
            "only a .data file states where Darknet saves; pass that directory after the cfg",
            kind="invalid_argument",
            file=data,
        )
    return find_backup_directory(data)


def watch(
    data: StrPath, cfg: StrPath, folder: StrPath | None = None, **options: Unpack[WatcherOptions]
) -> Generator[CheckpointScore]:
    """Yield each checkpoint's metrics as it is evaluated, as `darkmap watch` does.

    Parameters
    ----------
    data, cfg
        The dataset, and the network's .cfg file.
    folder
        The directory that Darknet saves into. The default is a .data file's `backup`.
    **options
        Those of `darkmap watch`, such as `once`, `every`, `patience` and `out`.

    Examples
    --------
    >>> rows = darkmap.watch("cfg/shapes.data", "cfg/shapes.cfg", "cfg", once=True)
    >>> [round(row.map, 4) for row in rows]
    [0.8833]
    """
    return Watcher(data, cfg, folder, **options).follow()
