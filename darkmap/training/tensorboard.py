"""Write the history as TensorBoard scalars."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from darkmap.errors import DarkmapError
from darkmap.files import StrPath, translate_os_errors
from darkmap.training.checkpoint_scores import CheckpointScore


class TensorBoardWriter:
    def __init__(self, summary_writer: Any) -> None:
        self._summary_writer = summary_writer

    def write_rows(self, rows: list[CheckpointScore]) -> None:
        for row in sorted(rows, key=lambda row: row.iteration):
            scalars = {"map": row.map, "map_50_95": row.map_50_95} | {
                f"ap/{class_ap.id}_{class_ap.name}": class_ap.ap
                for class_ap in row.classes
                if class_ap.ap is not None
            }
            for tag, value in scalars.items():
                self._summary_writer.add_scalar(tag, value, row.iteration, walltime=row.modified)
        self._summary_writer.flush()


@contextmanager
def open_tensorboard(directory: StrPath) -> Iterator[TensorBoardWriter]:
    """Start a new event file in `directory`."""
    try:
        from tensorboardX import SummaryWriter
    except ImportError as error:
        raise DarkmapError(
            "--tensorboard needs tensorboardX: pip install tensorboardX", kind="missing_dependency"
        ) from error
    with translate_os_errors(directory, "write in"):
        # Each start writes the whole history again, and purge_step hides the earlier copy.
        summary_writer = SummaryWriter(str(Path(directory).resolve()), purge_step=0, flush_secs=5)
    with summary_writer:
        yield TensorBoardWriter(summary_writer)
