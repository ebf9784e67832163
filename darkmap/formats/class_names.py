"""Read files that list one class name per line."""

import os
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from darkmap.boxes import MAX_CLASSES
from darkmap.errors import DarkmapError, escape_control_characters
from darkmap.files import MEGABYTE, StrPath, read_text

MAX_SETTINGS_BYTES = 16 * MEGABYTE


def read_names(path: StrPath, expected_count: int | None = None) -> list[str]:
    """Read the class names in `path`.

    Darknet counts every line as a class, but people also write blank lines and comments. Such a
    line is a class only if `expected_count` requires it.
    """
    lines = [line.strip() for line in read_text(path, MAX_SETTINGS_BYTES).splitlines()]
    numbered_lines = _remove_comments(list(enumerate(lines, start=1)), expected_count)
    lines = [line for _, line in numbered_lines]
    name_indices = [index for index, line in enumerate(lines) if line]
    if not 0 < len(name_indices) <= MAX_CLASSES:
        message = f"expected 1 to {MAX_CLASSES:,} class names, found {len(name_indices):,}"
        kind = "limit_exceeded" if name_indices else "invalid_file"
        raise DarkmapError(message, kind=kind, file=path)
    if expected_count != len(name_indices) and name_indices[-1] < (expected_count or 0) <= len(
        lines
    ):
        names = enumerate(lines[:expected_count])
        return [escape_control_characters(name) or str(index) for index, name in names]
    spacings = {
        next_index - previous_index for previous_index, next_index in pairwise(name_indices)
    }
    if expected_count is None and len(spacings) > 1:
        line_number = next(n for n, line in numbered_lines[name_indices[0] :] if not line)
        message = "this blank line may be a class or a separator; name the class or remove the line"
        raise DarkmapError(message, kind="ambiguous_input", file=path, line=line_number)
    return [escape_control_characters(lines[index]) for index in name_indices]


def load_names(names: StrPath | Sequence[str], expected_count: int | None = None) -> list[str]:
    """Return the class names of the `names` option: a list, a names file or a data.yaml."""
    if not isinstance(names, str | os.PathLike):
        return [escape_control_characters(str(name)) for name in names]
    suffix = Path(names).suffix.lower()
    if suffix in (".yaml", ".yml"):
        from darkmap.formats.dataset_yaml import DatasetYaml

        return DatasetYaml(names).read_class_names()
    # Any text parses as names, so each line of a configuration file would become a class.
    if suffix in (".data", ".cfg", ".json"):
        message = f"--names takes a file with one class name per line, not a {suffix} file"
        raise DarkmapError(message, kind="invalid_option", file=names)
    return read_names(names, expected_count)


def _remove_comments(
    lines: list[tuple[int, str]], expected_count: int | None
) -> list[tuple[int, str]]:
    """Remove the comments from `lines`. A name such as "#" or "#1" may also be a class."""
    name_count = sum(bool(line) for _, line in lines)
    if expected_count == name_count:
        return lines
    hash_count = sum(line.startswith("#") for _, line in lines)
    prefixes = ("#",) if expected_count == name_count - hash_count else ("# ", "#\t")
    return [(number, line) for number, line in lines if not line.startswith(prefixes)]
