"""CheckpointScore, the history's record of one checkpoint, and the order of such records."""

from collections.abc import Iterable
from typing import Any

import msgspec

from darkmap.result import Result
from darkmap.training.checkpoints import MTIME_RESOLUTION, Checkpoint

HISTORY_FORMAT = 1

type RowSettings = dict[str, Any]

_COMPARISON_DECIMALS = 10  # equal metrics can differ beyond this, by their order of summation


class ClassAP(msgspec.Struct, frozen=True):
    id: int
    name: str
    ap: float | None


class CheckpointScore(msgspec.Struct, frozen=True, kw_only=True):
    """The metrics of one checkpoint, as fractions. It is one row of history.jsonl."""

    format: int
    iteration: int
    map: float
    map_50_95: float
    tp: int
    fp: int
    fn: int
    classes: tuple[ClassAP, ...]
    weights: str  # the file's name
    weights_sha256: str
    modified: float  # the file's mtime
    settings: RowSettings  # only rows with equal settings are comparable
    images_sha256: str | None = None  # of the images' contents; None before darkmap 0.3

    @property
    def metric_key(self) -> tuple[float, float]:
        """The metrics that define an improvement, in order of priority."""
        return round(self.map, _COMPARISON_DECIMALS), round(self.map_50_95, _COMPARISON_DECIMALS)

    @property
    def sort_key(self) -> tuple[float, ...]:
        """Greater for a better checkpoint. The later checkpoint wins a tie."""
        return *self.metric_key, self.iteration, self.modified


def create_row(
    checkpoint: Checkpoint, result: Result, settings: RowSettings, images_sha256: str
) -> CheckpointScore:
    return CheckpointScore(
        format=HISTORY_FORMAT,
        iteration=checkpoint.iteration,
        map=result.map,
        map_50_95=result.map_50_95,
        tp=result.tp,
        fp=result.fp,
        fn=result.fn,
        classes=tuple(ClassAP(row.id, row.name, row.ap) for row in result.classes),
        weights=checkpoint.name,
        weights_sha256=result.run["weights_sha256"],
        modified=checkpoint.mtime,
        settings=settings,
        images_sha256=images_sha256,
    )


def rank_rows(rows: Iterable[CheckpointScore]) -> list[CheckpointScore]:
    """Sort `rows` from best to worst."""
    return sorted(rows, key=lambda row: row.sort_key, reverse=True)


def split_training_runs(rows: Iterable[CheckpointScore]) -> list[list[CheckpointScore]]:
    """Split `rows` wherever training restarted, oldest run first, and sort each by iteration."""
    runs: list[list[CheckpointScore]] = []
    previous = None
    for row in sorted(rows, key=lambda row: (row.modified, row.iteration)):
        if previous is None or (
            row.iteration < previous.iteration
            and row.modified > previous.modified + MTIME_RESOLUTION
        ):
            runs.append([])
        runs[-1].append(row)
        previous = row
    return [sorted(run, key=lambda row: row.iteration) for run in runs]
