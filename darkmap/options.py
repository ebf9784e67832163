"""Declaration and validation of options, shared by the Python API and the command line.

An option group is a TypedDict whose fields are annotated with a `Flag`. Functions accept a group
through `Unpack`, and `cli.parser` converts it to flags. An option that is not given has no key.
"""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any, NamedTuple

from darkmap.errors import DarkmapError, format_suggestion


class Flag(NamedTuple):
    """The command-line attributes of an option, other than its name and type."""

    help: str
    metavar: str | None = None
    darknet_flag: str | None = None  # Darknet's spelling of the same option


def get_option_names(*groups: type) -> frozenset[str]:
    """Return the names of the options that `groups` declare."""
    return frozenset(name for group in groups for name in group.__annotations__)


def select_options(options: Mapping[str, object], group: type) -> Any:
    """Return the items of `options` that `group` declares."""
    return {name: value for name, value in options.items() if name in group.__annotations__}


def reject_unknown_options(options: Mapping[str, object], group: type) -> None:
    """Raise TypeError for a keyword that `group` does not declare, as a signature would."""
    for name in options.keys() - group.__annotations__.keys():
        suggestion = format_suggestion(name, group.__annotations__)
        raise TypeError(f"unexpected keyword {name!r}{suggestion}")


def reject_inapplicable_options(
    options: Mapping[str, object], names: Iterable[str], reason: str
) -> None:
    """Raise an error that gives `reason` if any of `names` is set in `options`.

    None and False both mean that the option is not set.
    """
    for name in sorted(names):
        if (value := options.get(name)) is not None and value is not False:
            raise DarkmapError(f"{format_flag(name)} {reason}", kind="inapplicable_option")


def format_flag(name: str) -> str:
    """Return the command-line flag of the option `name`."""
    return f"--{name.replace('_', '-')}"


def validate_count(name: str, value: int, maximum: int | None = None) -> int:
    """Return `value`, or raise an error unless it is an integer from 1 to `maximum`."""
    if not isinstance(value, Integral) or not 1 <= value <= (maximum or value):
        expected = f"an integer from 1 to {maximum}" if maximum else "a positive integer"
        raise DarkmapError(f"{name} must be {expected}; found {value!r}", kind="invalid_option")
    return value
