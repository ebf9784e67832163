"""Exceptions, logging, and helpers that format values for messages."""

import difflib
import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Self

MAX_DISPLAYED_PROBLEMS = 10

_CONTROL_CHARACTER_PATTERN = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


@dataclass(frozen=True)
class Problem:
    """One defect in the user's input, with its location."""

    kind: str
    message: str
    file: str | None = None
    line: int | None = None
    image: str | None = None

    def __str__(self) -> str:
        location = ":".join(
            str(component) for component in (self.file, self.line) if component is not None
        )
        return f"{location}: {self.message}" if location else self.message


class DarkmapError(Exception):
    """Invalid input. The message gives the location, the value found and the remedy.

    Attributes
    ----------
    kind
        An identifier of the cause, such as "unreadable_file" or "invalid_option".
    file, line
        The location of the cause, or None if it has none.
    problems
        Every problem that the run found, each with a `kind`, `message`, `file` and `line`.
        The attributes above are those of the first.

    Examples
    --------
    >>> try:
    ...     darkmap.score("missing.json", "results.json")
    ... except darkmap.DarkmapError as error:
    ...     print(error.kind, error.file)
    unreadable_file missing.json
    """

    def __init__(
        self,
        message: str,
        *,
        kind: str,
        file: str | os.PathLike[str] | None = None,
        line: int | None = None,
        image: str | None = None,
    ) -> None:
        self.problems = [
            Problem(kind, message, None if file is None else os.fspath(file), line, image)
        ]
        super().__init__(str(self))

    @classmethod
    def from_problems(cls, problems: Iterable[Problem]) -> Self:
        """Create one error that reports all of `problems`, which must not be empty."""
        error = cls.__new__(cls)
        error.problems = list(problems)
        error.args = (str(error),)
        return error

    @property
    def kind(self) -> str:
        return self.problems[0].kind

    @property
    def file(self) -> str | None:
        return self.problems[0].file

    @property
    def line(self) -> int | None:
        return self.problems[0].line

    def __reduce__(self) -> tuple[object, ...]:
        return self.from_problems, (self.problems,), vars(self)

    def __str__(self) -> str:
        messages = [str(problem) for problem in self.problems[:MAX_DISPLAYED_PROBLEMS]]
        if omitted_count := len(self.problems) - len(messages):
            messages.append(f"... and {omitted_count} more")
        return "\n".join(messages)


class WeightsError(DarkmapError):
    """A weights file is invalid. Other weights for the same network may still be valid."""


class ImageError(DarkmapError):
    """An image cannot be read or decoded."""


class EngineError(DarkmapError):
    """The inference engine failed, for example because the GPU is out of memory."""


class ProblemList(list[Problem]):
    """Collects problems, so that one run can report all of them."""

    @contextmanager
    def collect(self) -> Iterator[None]:
        """Append the problems of a DarkmapError that the block raises, and suppress the error."""
        try:
            yield
        except DarkmapError as error:
            self.extend(error.problems)

    def raise_if_any(self) -> None:
        """Raise one DarkmapError with every collected problem, unless there is none."""
        if self:
            raise DarkmapError.from_problems(self)


def escape_control_characters(text: str) -> str:
    """Replace the control characters and undecodable bytes in `text` with escapes like \\x1b."""
    return _CONTROL_CHARACTER_PATTERN.sub(lambda match: f"\\x{ord(match[0]) & 0xFF:02x}", text)


def escape_multiline_text(text: str) -> str:
    """Escape the control characters in `text`, except newlines and tabs."""
    return re.sub("[^\t\n]+", lambda match: escape_control_characters(match[0]), text)


def get_logger(name: str) -> logging.Logger:
    """Return the logger `name`, with a filter that escapes control characters in its messages."""
    logger = logging.getLogger(name)
    logger.addFilter(_escape_record)
    return logger


def _escape_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = escape_multiline_text(record.getMessage()), ()
    return True


def quote_excerpt(text: str, max_length: int = 60) -> str:
    """Quote `text` for a message, truncated to `max_length` characters."""
    return repr(text if len(text) <= max_length else text[:max_length] + "...")


def format_examples(items: Iterable[object], max_count: int = 3) -> str:
    """Join the first `max_count` of `items`, followed by an ellipsis if there are more."""
    examples = [str(item) for item in islice(items, max_count + 1)]
    return ", ".join(examples[:max_count]) + (", ..." if len(examples) > max_count else "")


def format_suggestion(value: str, choices: Iterable[str]) -> str:
    """Return a message suffix that suggests the choice closest to `value`, or "" if none is."""
    matches = difflib.get_close_matches(value[:100], list(choices), n=1)
    return f"; did you mean {matches[0]}?" if matches else ""


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, in the plural unless `count` is 1."""
    if count == 1:
        return f"1 {noun}"
    if re.search("[^aeiou]y$", noun):
        return f"{count:,} {noun[:-1]}ies"
    return f"{count:,} {noun}{'es' if noun.endswith(('s', 'x', 'ch')) else 's'}"
