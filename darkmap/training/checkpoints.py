"""The directory that Darknet saves into: find its checkpoints, and read them once complete."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from darkmap.errors import DarkmapError, WeightsError, format_examples, get_logger
from darkmap.files import read_bytes, translate_os_errors
from darkmap.models.darknet.layers import Network
from darkmap.models.darknet.weights import MAX_WEIGHTS_BYTES, Weights, parse_weights
from darkmap.training.partial_writes import find_unwritten_layer, is_open_for_writing

log = get_logger(__name__)

MTIME_RESOLUTION = 2.0  # seconds; closer modification times do not order two files
WRITE_TIMEOUT = 60.0  # seconds without a change, after which a writer is assumed to have stopped

_DEBOUNCE_SECONDS = 0.5
_MAX_READ_RETRIES = 10
# In both header formats, these are the low bytes of the number of images that training has used.
_IMAGE_COUNT_BYTES = slice(12, 16)


@dataclass(frozen=True)
class Checkpoint:
    """One version of a checkpoint file. Writing to the file again gives an unequal Checkpoint."""

    path: Path
    kind: str  # "numbered", "last", "best", "ema", "final", or "" for a name without a suffix
    iteration: int
    size: int
    mtime: float
    ctime_ns: int  # a copy can preserve mtime, but not this
    detection_time: float = field(compare=False)  # `time.monotonic()` when it was first listed

    @property
    def name(self) -> str:
        return self.path.name


class LoadedCheckpoint(NamedTuple):
    checkpoint: Checkpoint
    data: bytes
    weights: Weights


class CheckpointDirectory:
    """The checkpoints of `network` in `path`. It polls, since network drives send no events."""

    def __init__(self, path: Path, network: Network, poll_interval: float) -> None:
        if not path.is_dir():
            hint = "name the directory that Darknet saves into"
            if path.exists():
                hint += ", or evaluate one file with `darkmap map DATA CFG WEIGHTS`"
            message = "it is a file" if path.exists() else "no such directory"
            kind = "invalid_argument" if path.exists() else "missing_file"
            raise DarkmapError(f"{message}; {hint}", kind=kind, file=path)
        self.path, self._network, self._poll_interval = path, network, poll_interval
        cfg_path = Path(network.path)
        self._base_name = cfg_path.name.partition(".")[0]
        self._name_pattern = re.compile(
            rf"(?:{re.escape(self._base_name)}|{re.escape(cfg_path.stem)})"
            r"(?:_(?P<iteration>[0-9]{1,12})|_(?P<kind>last|best|ema|final))?\.weights",
            re.IGNORECASE,
        )
        self._images_per_iteration = _compute_images_per_iteration(network)
        self._read_failure_counts: Counter[Checkpoint] = Counter()
        self.is_reachable = True
        self.checkpoints: dict[str, Checkpoint] = {}  # by file name
        with translate_os_errors(path):
            self._list_checkpoints()
        self.initial_checkpoints = set(self.checkpoints.values())

    def refresh(self) -> None:
        """List the directory again. If that fails, warn once and keep the previous listing."""
        try:
            self._list_checkpoints()
        except OSError as error:
            if self.is_reachable:
                log.warning(f"{self.path}: cannot list it: {error.strerror}; waiting for it")
            self.is_reachable = False
        else:
            self.is_reachable = True

    def list_newest_first(self) -> list[Checkpoint]:
        """Sort the checkpoints. Within an iteration, the permanent numbered name comes first."""
        return sorted(
            self.checkpoints.values(),
            key=lambda checkpoint: (
                checkpoint.detection_time,
                checkpoint.iteration,
                checkpoint.kind == "numbered",
                checkpoint.kind == "final",
                checkpoint.name,
            ),
            reverse=True,
        )

    def load_checkpoint(self, checkpoint: Checkpoint) -> LoadedCheckpoint | None:
        """Read `checkpoint`, or return None if it should be tried again at the next poll.

        Raises DarkmapError if it is invalid, stays unreadable, or was abandoned by its writer.
        """
        idle_seconds = time.monotonic() - checkpoint.detection_time
        is_recent = time.time() - checkpoint.mtime < WRITE_TIMEOUT
        # The mtime is not enough: a copy may preserve it, and a file server has its own clock.
        may_be_in_progress = idle_seconds < WRITE_TIMEOUT and (
            is_recent or checkpoint not in self.initial_checkpoints
        )
        if may_be_in_progress:
            is_short = checkpoint.size < _IMAGE_COUNT_BYTES.stop + 4 * self._network.weight_count
            if is_short or is_open_for_writing(checkpoint.path):
                return None
        if is_recent:
            time.sleep(max(0, min(self._poll_interval, _DEBOUNCE_SECONDS) - idle_seconds))
        if (data := self._read_unchanged(checkpoint)) is None:
            return None
        if may_be_in_progress and not any(data[: _IMAGE_COUNT_BYTES.stop]):
            return None  # an unwritten header would make the size appear wrong
        weights = parse_weights(data, checkpoint.path, self._network)
        if (layer_index := find_unwritten_layer(weights)) is None:
            return LoadedCheckpoint(checkpoint, data, weights)
        if may_be_in_progress:
            return None
        raise WeightsError(
            f"it is only partly written: the weights of layer {layer_index} contain a block of "
            "zeros; copy the file again",
            kind="partial_checkpoint",
            file=checkpoint.path,
        )

    def is_rewritten(self, checkpoint: Checkpoint) -> bool:
        """Return whether the file was written again without advancing to another iteration."""
        with suppress(OSError):
            current = self._stat_checkpoint(checkpoint.path, checkpoint.detection_time)
            return current != checkpoint and current.iteration == checkpoint.iteration
        return False

    def format_empty_message(self) -> str:
        message = f"no checkpoint named like {self._base_name}_1000.weights"
        if other_names := sorted(path.name for path in self.path.glob("*.weights")):
            message += f"; found {format_examples(other_names)}, so pass the cfg of those"
        return message

    def _read_unchanged(self, checkpoint: Checkpoint) -> bytes | None:
        """Return the file's bytes, or None if it changed or a read error may be temporary."""
        try:
            data = read_bytes(checkpoint.path, MAX_WEIGHTS_BYTES)
            with translate_os_errors(checkpoint.path):
                current = self._stat_checkpoint(checkpoint.path, checkpoint.detection_time)
        except DarkmapError:
            # Network drives fail temporarily, and Windows locks a file while it is copied.
            self._read_failure_counts[checkpoint] += self.is_reachable
            if self._read_failure_counts[checkpoint] > _MAX_READ_RETRIES:
                raise
            return None
        return data if current == checkpoint else None

    def _list_checkpoints(self) -> None:
        paths = [path for path in self.path.iterdir() if self._name_pattern.fullmatch(path.name)]
        if self._images_per_iteration == 1:
            self._images_per_iteration = next(self._infer_batch_sizes(paths), 1)
        checkpoints, now = {}, time.monotonic()
        for path in paths:
            with suppress(FileNotFoundError):
                current, previous = (
                    self._stat_checkpoint(path, now),
                    self.checkpoints.get(path.name),
                )
                checkpoints[path.name] = previous if previous and previous == current else current
        self.checkpoints = checkpoints

    def _stat_checkpoint(self, path: Path, detection_time: float) -> Checkpoint:
        kind, iteration = self._parse_name(path)
        if kind != "numbered":
            iteration = _read_image_count(path) // self._images_per_iteration
        status = path.stat()
        version = status.st_size, status.st_mtime, status.st_ctime_ns
        return Checkpoint(path, kind, iteration, *version, detection_time)

    def _parse_name(self, path: Path) -> tuple[str, int]:
        """Return the kind of checkpoint, and its iteration if the name has one."""
        match = self._name_pattern.fullmatch(path.name)
        if match and match["iteration"]:
            return "numbered", int(match["iteration"])
        return ((match and match["kind"]) or "").lower(), 0

    def _infer_batch_sizes(self, paths: list[Path]) -> Iterator[int]:
        """Yield the batch size of each numbered file, for a cfg that was edited to batch=1."""
        for path in paths:
            _, iteration = self._parse_name(path)
            if iteration and (count := _read_image_count(path)) and count % iteration == 0:
                yield count // iteration


def _read_image_count(path: Path) -> int:
    """Return the header's image count, or 0 if `path` is unreadable, which loading reports."""
    with suppress(OSError), path.open("rb") as file:
        return int.from_bytes(file.read(_IMAGE_COUNT_BYTES.stop)[_IMAGE_COUNT_BYTES], "little")
    return 0


def _compute_images_per_iteration(network: Network) -> int:
    batch, subdivisions, time_steps = (
        network.net_section.get_integer(key, 1) for key in ("batch", "subdivisions", "time_steps")
    )
    return max(batch // subdivisions * subdivisions * time_steps, 1)
