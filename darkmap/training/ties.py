"""Test whether a checkpoint's mAP differs significantly from the best checkpoint's."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from darkmap.analysis.bootstrap import Difference
from darkmap.analysis.dependence import SamplingUnits
from darkmap.analysis.snapshot import StoredSnapshot, choose_paired_units, compare_stored_snapshots
from darkmap.files import MEGABYTE, read_bytes, write_bytes
from darkmap.result import Result
from darkmap.training.checkpoint_scores import CheckpointScore

SNAPSHOT_DIRECTORY = ".draws"

_MAX_SNAPSHOT_BYTES = 1024 * MEGABYTE


class TieTest(NamedTuple):
    """The paired bootstrap of the best checkpoint's mAP minus that of `row`."""

    row: CheckpointScore
    difference: Difference | None  # None if the snapshot of either row is missing
    units: SamplingUnits | None = None  # None if either snapshot is from before darkmap 0.3

    @property
    def is_tied(self) -> bool | None:
        return None if self.difference is None else self.difference.verdict == "unclear"


class SnapshotStore:
    """The bootstrap snapshot of each row. They are on disk, as training overwrites weights."""

    def __init__(self, output_directory: Path) -> None:
        self._directory = output_directory / SNAPSHOT_DIRECTORY

    def save_snapshot(self, row: CheckpointScore, result: Result) -> None:
        write_bytes(self._get_path(row), StoredSnapshot.from_scores(result).to_bytes())

    def run_tie_tests(
        self, rows: Iterable[CheckpointScore], best: CheckpointScore
    ) -> Iterator[TieTest]:
        """Compare each of `rows` with `best`, as `compare` would."""
        best_stored = self._load_snapshot(best)
        for row in rows:
            if best_stored is None or (stored := self._load_snapshot(row)) is None:
                yield TieTest(row, None)
                continue
            difference = compare_stored_snapshots(best.map - row.map, stored, best_stored)
            if stored.snapshot and best_stored.snapshot:
                yield TieTest(
                    row, difference, choose_paired_units(stored.snapshot, best_stored.snapshot)
                )
            else:
                yield TieTest(row, difference)

    def _load_snapshot(self, row: CheckpointScore) -> StoredSnapshot | None:
        if not (path := self._get_path(row)).is_file():
            return None
        return StoredSnapshot.from_bytes(read_bytes(path, _MAX_SNAPSHOT_BYTES))

    def _get_path(self, row: CheckpointScore) -> Path:
        image_hashes = [row.images_sha256] if row.images_sha256 else []
        key = json.dumps([row.weights_sha256, row.settings, *image_hashes], sort_keys=True)
        return self._directory / hashlib.sha256(key.encode()).hexdigest()[:32]
