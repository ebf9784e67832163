"""Build the shell command that reproduces a recommendation."""

import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from numbers import Real

from darkmap.files import is_path
from darkmap.inference.options import parse_size
from darkmap.options import format_flag


def build_arguments(
    command: str, inputs: Sequence[object], options: Mapping[str, object]
) -> list[str] | None:
    """Return the arguments of `darkmap COMMAND`, or None if an input or option has no text form."""
    paths = [os.fspath(path) for path in inputs if is_path(path)]
    if len(paths) < len(inputs):
        return None
    arguments = [
        "darkmap",
        command,
        *(f"./{path}" if path.startswith("-") else path for path in paths),
    ]
    for name, value in options.items():
        if value is None or value is False:
            continue
        flag = format_flag(name)
        if value is True:
            arguments.append(flag)
        elif (text := _format_option_value(name, value)) is None:
            return None
        else:
            arguments += [f"{flag}={text}"] if text.startswith("-") else [flag, text]
    return arguments


def join_arguments(arguments: Sequence[str]) -> str:
    """Quote `arguments` for this platform's shell."""
    return subprocess.list2cmdline(arguments) if os.name == "nt" else shlex.join(arguments)


def _format_option_value(name: str, value: object) -> str | None:
    if name == "tile":
        return str(parse_size(name, value))
    if name == "rename" and isinstance(value, Mapping):
        value = [f"{source_name}={new}" for source_name, new in value.items()]
    if name in ("classes", "rename") and isinstance(value, list):
        return None if "," in "".join(map(str, value)) else ",".join(map(str, value))
    return str(value) if isinstance(value, str | os.PathLike | Real) else None
