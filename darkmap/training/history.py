"""history.jsonl: an append-only log with one row for each evaluated checkpoint."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

import msgspec

from darkmap.errors import DarkmapError, format_count, format_examples, get_logger, quote_excerpt
from darkmap.files import (
    MAX_TEXT_BYTES,
    decode_text,
    encode_text,
    read_bytes,
    translate_os_errors,
    write_bytes,
)
from darkmap.training.checkpoint_scores import HISTORY_FORMAT, CheckpointScore, rank_rows
from darkmap.training.conditions import EvaluationConditions

log = get_logger(__name__)

HISTORY_FILE = "history.jsonl"


class History:
    """The history in `output_directory`, whose lock the caller must hold.

    `rows` are those that were evaluated under `conditions`.
    """

    def __init__(self, output_directory: Path, conditions: EvaluationConditions) -> None:
        self.path = output_directory / HISTORY_FILE
        all_rows, self._size = _read_and_repair(self.path)
        self.rows = [row for row in all_rows if not conditions.list_differences(row)]
        other_rows = [row for row in all_rows if conditions.list_differences(row)]
        # Of the rows with one key, the last remains.
        best_by_conditions = {
            json.dumps([row.settings, row.images_sha256, row.tp + row.fn], sort_keys=True): row
            for row in reversed(rank_rows(other_rows))
        }
        self.best_rows_of_other_conditions = list(best_by_conditions.values())
        if other_rows:
            log.info(
                f"{self.path}: not ranking {format_count(len(other_rows), 'row')} made with other "
                f"settings ({format_examples(conditions.list_differences(other_rows[-1]))})"
            )

    @property
    def is_modified_externally(self) -> bool:
        """Whether another program has deleted or edited the file."""
        with suppress(OSError):
            return self.path.stat().st_size != self._size
        return True

    def append_row(self, row: CheckpointScore) -> None:
        """Append `row`. Unlike a rename, this works on Windows while a reader has the file open."""
        line = (json.dumps(msgspec.to_builtins(row)) + "\n").encode()
        with translate_os_errors(self.path, "write"), self.path.open("ab") as file:
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        self._size += len(line)
        self.rows.append(row)


def _read_and_repair(path: Path) -> tuple[list[CheckpointScore], int]:
    """Return the rows and the size of `path`, after making it UTF-8 that ends with a whole line."""
    original_data = read_bytes(path, MAX_TEXT_BYTES) if path.exists() else None
    with translate_os_errors(path):
        lines = re.split(r"\r\n?|\n", decode_text(original_data or b""))
    # An interrupted append leaves no line break, so only the text after the last can be truncated.
    if _is_truncated(lines[-1].strip()):
        log.warning(f"{path}:{len(lines)}: dropping a truncated row")
        lines.pop()
    elif not lines[-1]:
        lines.pop()
    rows = [
        _parse_row(line.strip(), path, line_number)
        for line_number, line in enumerate(lines, start=1)
        if line.strip()
    ]
    data = encode_text("".join(f"{line}\n" for line in lines))
    if data != original_data:
        write_bytes(path, data)
    return rows, len(data)


def _is_truncated(line: str) -> bool:
    try:
        json.loads(line)
    except ValueError, RecursionError:
        # After a power failure, the end of a file may read as zeros.
        return line.startswith(("{", "\0"))
    return False


def _parse_row(line: str, path: Path, line_number: int) -> CheckpointScore:
    try:
        fields = msgspec.json.decode(line, type=dict)
        if fields.get("format", HISTORY_FORMAT) != HISTORY_FORMAT:
            raise DarkmapError(
                f"the row has format {fields['format']!r}, and this darkmap reads format "
                f"{HISTORY_FORMAT}; upgrade darkmap, or pass another --out",
                kind="unsupported_format",
                file=path,
                line=line_number,
            )
        return msgspec.convert(fields, CheckpointScore)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise DarkmapError(
            f"{quote_excerpt(line)} is not a history row ({error}); "
            "delete the line, or pass another --out",
            kind="invalid_file",
            file=path,
            line=line_number,
        ) from error
