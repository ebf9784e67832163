"""Select the checkpoints to evaluate, and detect the end of training."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from darkmap.training.checkpoint_scores import CheckpointScore, split_training_runs
from darkmap.training.checkpoints import MTIME_RESOLUTION, Checkpoint

_PERIODIC_KINDS = ("numbered", "last", "ema")


def subsample_checkpoints(
    checkpoints: list[Checkpoint], rows: Iterable[CheckpointScore], interval: int
) -> list[Checkpoint]:
    """Keep the first checkpoint at or after each multiple of `interval`, and `_best` and `_final`.

    Training on several GPUs skips round numbers. `rows` are the checkpoints already evaluated.
    """
    iterations = {row.iteration for row in rows} | {
        checkpoint.iteration for checkpoint in checkpoints if checkpoint.kind in _PERIODIC_KINDS
    }
    first_by_period = {value // interval: value for value in sorted(iterations, reverse=True)}
    selected_iterations = {value for period, value in first_by_period.items() if period > 0}
    return [
        checkpoint
        for checkpoint in checkpoints
        if checkpoint.iteration in selected_iterations or checkpoint.kind not in _PERIODIC_KINDS
    ]


def count_checkpoints_without_improvement(
    rows: Iterable[CheckpointScore], diverged_checkpoints: Iterable[Checkpoint], burn_in: float = 0
) -> int:
    """Count the checkpoints of the latest training run that follow its best one.

    Those within `burn_in` iterations do not count, because the learning rate is then close to 0.
    """
    runs = split_training_runs(rows)
    run = runs[-1] if runs else []
    best_iteration = max(run, key=lambda row: row.metric_key).iteration if run else -1
    start_time = min((row.modified for row in run), default=0) - MTIME_RESOLUTION
    iterations = {row.iteration for row in run} | {
        checkpoint.iteration
        for checkpoint in diverged_checkpoints
        if checkpoint.mtime >= start_time
    }
    return sum(iteration > max(best_iteration, burn_in) for iteration in iterations)


def has_training_finished(checkpoints: Collection[Checkpoint]) -> bool:
    """Return whether there is a `_final.weights`, and no other iteration was saved after it."""
    final_checkpoint = next(
        (checkpoint for checkpoint in checkpoints if checkpoint.kind == "final"), None
    )
    return final_checkpoint is not None and not any(
        checkpoint.iteration != final_checkpoint.iteration
        and checkpoint.mtime > final_checkpoint.mtime + MTIME_RESOLUTION
        for checkpoint in checkpoints
    )


def is_trainer_running(project_file: Path) -> bool:
    """Return whether a local Darknet is training with `project_file`, a .data or .cfg file."""
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if "darknet" in process.name().lower() and "train" in (arguments := process.cmdline()):
                paths = (Path(process.cwd(), argument) for argument in arguments)
                if any(path.is_file() and path.samefile(project_file) for path in paths):
                    return True
    return False
