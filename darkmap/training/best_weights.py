"""Keep best.weights consistent with the history, even if the process is killed."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import chain
from pathlib import Path

from darkmap.errors import get_logger
from darkmap.files import compute_sha256, read_bytes, translate_os_errors, write_bytes
from darkmap.models.darknet.weights import MAX_WEIGHTS_BYTES
from darkmap.training.checkpoint_scores import CheckpointScore, rank_rows
from darkmap.training.history import History
from darkmap.training.ties import SNAPSHOT_DIRECTORY

log = get_logger(__name__)

BEST_WEIGHTS_FILE = "best.weights"

_STAGED_PREFIX, _ARCHIVED_PREFIX = ".next", "best"
_HASH_PREFIX_LENGTH = 12
_TEMPORARY_FILE_PATTERNS = (
    f"{_STAGED_PREFIX}-*.weights",
    ".darkmap-*.partial",
    f"{SNAPSHOT_DIRECTORY}/*.partial",
)


class BestWeights:
    """The copy of the best checkpoint in `output_directory`.

    New weights are staged, then their row is recorded, and only then do they replace the old
    weights. The weights of the best recorded row are therefore always on disk.
    """

    def __init__(self, output_directory: Path) -> None:
        self.path = output_directory / BEST_WEIGHTS_FILE
        self.row: CheckpointScore | None = None  # the row whose weights the file holds

    @contextmanager
    def replace_if_better(self, row: CheckpointScore, data: bytes) -> Iterator[None]:
        """If `row` is the best so far, stage `data`, and commit it when the block succeeds."""
        if self.row and self.row.sort_key >= row.sort_key:
            yield
            return
        staged_path = self._get_copy_path(_STAGED_PREFIX, row.weights_sha256)
        write_bytes(staged_path, data)
        yield
        self.row = row
        with translate_os_errors(self.path, "write"):
            try:
                staged_path.replace(self.path)
            except PermissionError:  # Windows cannot replace a file that is open
                log.warning(
                    f"{self.path} is in use; until the next start, the best is {staged_path}"
                )

    def recover(self, history: History, checkpoint_directory: Path) -> None:
        """Make the file hold the best row of `history` whose weights still exist somewhere."""
        hash_file = cache(compute_sha256)
        current_hash = hash_file(self.path)
        ranked_hashes = {row.weights_sha256 for row in history.rows}
        other_best_hashes = {row.weights_sha256 for row in history.best_rows_of_other_conditions}
        if current_hash and (
            current_hash not in ranked_hashes or current_hash in other_best_hashes
        ):
            self._archive_current(current_hash)
        ranking = rank_rows(history.rows)
        for row in ranking:
            sha256 = row.weights_sha256
            candidates = chain(
                [self.path],
                (
                    self._get_copy_path(prefix, sha256)
                    for prefix in (_STAGED_PREFIX, _ARCHIVED_PREFIX)
                ),
                [checkpoint_directory / row.weights],
                checkpoint_directory.glob(f"*_{row.iteration}.weights"),
            )
            if source := next((path for path in candidates if hash_file(path) == sha256), None):
                self._restore_row(row, source)
            if self.row:
                break
        if ranking and self.row != ranking[0]:
            log.warning(
                f"the best weights, of iteration {ranking[0].iteration}, no longer exist; "
                f"{self.path} will hold the best of the others"
            )
        self._remove_temporary_files(history)

    def _restore_row(self, row: CheckpointScore, source: Path) -> None:
        if source == self.path:
            self.row = row
            return
        data = read_bytes(source, MAX_WEIGHTS_BYTES)
        # Training may have overwritten the file since it was hashed.
        if hashlib.sha256(data).hexdigest() == row.weights_sha256:
            write_bytes(self.path, data)
            self.row = row

    def _archive_current(self, sha256: str) -> None:
        archive_path = self._get_copy_path(_ARCHIVED_PREFIX, sha256)
        if not archive_path.exists():
            write_bytes(archive_path, read_bytes(self.path, MAX_WEIGHTS_BYTES))
            log.info(f"the earlier best weights are kept as {archive_path}")

    def _remove_temporary_files(self, history: History) -> None:
        with translate_os_errors(self.path.parent, "write in"):
            for row in history.best_rows_of_other_conditions:
                staged_path = self._get_copy_path(_STAGED_PREFIX, row.weights_sha256)
                with suppress(FileNotFoundError):
                    staged_path.replace(self._get_copy_path(_ARCHIVED_PREFIX, row.weights_sha256))
            for pattern in _TEMPORARY_FILE_PATTERNS:
                for path in self.path.parent.glob(pattern):
                    path.unlink()
            if not self.row:
                self.path.unlink(missing_ok=True)

    def _get_copy_path(self, prefix: str, sha256: str) -> Path:
        return self.path.with_name(f"{prefix}-{sha256[:_HASH_PREFIX_LENGTH]}.weights")
