"""The entry point of `darkmap`: selects a command and converts its errors to exit statuses."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from types import FrameType

from darkmap.errors import DarkmapError, format_suggestion
from darkmap.version import __version__

# Each command is a module of this package with EXAMPLE, add_arguments(parser) and run(arguments).
# Only the selected one is imported.
COMMANDS = {
    "map": "run a model on a dataset and print its mAP",
    "score": "score saved detections under the VOC, SSD, COCO, Ultralytics or Darknet rules",
    "audit": "find leaks, duplicates, corrupt files and label errors in a dataset",
    "fix": "apply the accepted findings of an audit to the labels",
    "watch": "score checkpoints as training writes them, and rank them",
    "compare": "test whether models differ significantly from a baseline",
    "tune": "choose the input size, NMS threshold and score thresholds for deployment",
    "export": "write a Darknet model as an ONNX file, and verify that it is equivalent",
    "check": "verify a report that Darknet printed",
}

EXIT_INVALID_INPUT = 2
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141

_GC_THRESHOLD = 100_000  # allocations between garbage collections


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, or in `sys.argv` by default, and return its exit status."""
    # darkmap assigns the cores itself, and idle BLAS threads would spin on them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if argv is None:
        _configure_process()
    from darkmap.cli import console

    try:
        with console.guard_standard_streams():
            return _run_command(list(sys.argv[1:] if argv is None else argv))
    except DarkmapError as error:
        report_error(error)
        return EXIT_INVALID_INPUT
    except MemoryError:
        console.print_message("error: out of main memory; try --threads 1 or --batch 1")
        return EXIT_INVALID_INPUT
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except BrokenPipeError:
        return EXIT_BROKEN_PIPE


def report_error(error: DarkmapError) -> None:
    """Print each line of `error` to the standard error."""
    from darkmap.cli import console

    for line in str(error).split("\n"):
        console.print_message(f"error: {line}")


def _configure_process() -> None:
    """Apply the settings that suit a process which runs one command and exits."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _handle_interrupt)
    # Start-up allocates many objects and no garbage. Collections during start-up and at exit
    # would take a tenth of a short run.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)


def _handle_interrupt(_signal_number: int, frame: FrameType | None) -> None:
    """Raise KeyboardInterrupt, or exit at once during an import.

    An extension module that is interrupted as it loads reports a broken install, or continues.
    """
    while frame:
        if "importlib._bootstrap" in frame.f_code.co_filename:
            os._exit(EXIT_INTERRUPTED)
        frame = frame.f_back
    raise KeyboardInterrupt


def _run_command(argv: list[str]) -> int:
    command, *command_argv = (argv[1:] if argv[:1] == ["detector"] else argv) or ["--help"]
    if command in ("--version", "-version"):
        print(f"darkmap {__version__}")
        return 0
    if command == "help" and command_argv:
        command, command_argv = command_argv[0], ["--help"]
    if command in ("-h", "-help", "--help", "help"):
        print(_format_overview())
        return 0 if argv else EXIT_INVALID_INPUT
    if command not in COMMANDS:
        hint = format_suggestion(command, COMMANDS) or f"; the commands are {', '.join(COMMANDS)}"
        raise DarkmapError(f"unknown command {command!r}{hint}", kind="usage_error")
    _validate_working_directory()
    from darkmap.cli.parser import create_parser

    arguments = create_parser(command).parse_arguments(command_argv)
    exit_status: int = import_module(f"darkmap.cli.{command}").run(arguments)
    return exit_status


def _validate_working_directory() -> None:
    try:
        os.getcwd()  # noqa: PTH109 (pathlib is not imported yet)
    except FileNotFoundError as error:
        message = "the working directory no longer exists; cd to another"
        raise DarkmapError(message, kind="missing_file") from error


def _format_overview() -> str:
    commands = "\n".join(f"  {name:9}{summary}" for name, summary in COMMANDS.items())
    return (
        "usage: darkmap COMMAND ... | --version\n\n"
        "A Darknet-compatible evaluator for object detectors.\n\n"
        f"commands:\n{commands}\n\n"
        "examples:\n  darkmap map obj.data yolo.cfg yolo.weights\n"
        "  darkmap score instances.json results.json\n"
        "  darkmap watch obj.data yolo.cfg backup --once\n\n"
        "`darkmap COMMAND --help` lists a command's options."
    )
