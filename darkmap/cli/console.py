"""The standard streams of a command: control characters are escaped, and write errors handled."""

import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import TextIO

from darkmap.errors import DarkmapError, escape_multiline_text


@contextmanager
def guard_standard_streams() -> Iterator[None]:
    """Send darkmap's log to the standard error, and escape everything that is printed."""
    logger, handler = logging.getLogger("darkmap"), _StandardErrorHandler()
    previous_level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    escaping_stream = _EscapingStream(sys.stdout)
    try:
        with redirect_stdout(escaping_stream):
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
        escaping_stream.flush()


def print_message(message: str) -> None:
    """Print `message` to the standard error. A write error is ignored, so the run continues."""
    if sys.stderr:
        try:
            print(f"darkmap: {escape_multiline_text(message)}", file=sys.stderr, flush=True)
        except OSError:
            _redirect_to_null_device(sys.stderr)


class _StandardErrorHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print_message(prefix + record.getMessage())


class _EscapingStream:
    def __init__(self, stream: TextIO | None) -> None:
        self._stream, self.encoding = stream, getattr(stream, "encoding", None)

    def write(self, text: str) -> int:
        if self._stream is None:
            raise _create_write_error("it is closed")
        with _translate_write_errors(self._stream):
            return self._stream.write(escape_multiline_text(text))

    def flush(self) -> None:
        if self._stream:
            with _translate_write_errors(self._stream):
                self._stream.flush()


@contextmanager
def _translate_write_errors(stream: TextIO) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        _redirect_to_null_device(stream)
        if isinstance(error, BrokenPipeError):
            raise
        raise _create_write_error(error.strerror) from error


def _create_write_error(reason: str | None) -> DarkmapError:
    return DarkmapError(f"cannot write to the standard output: {reason}", kind="write_failed")


def _redirect_to_null_device(stream: TextIO) -> None:
    """Discard the rest of `stream`, so that Python's flush at exit does not fail again."""
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
