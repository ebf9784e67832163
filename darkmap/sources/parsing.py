"""The grammar of source arguments, shared by every command and by the Python functions.

    SOURCE := [NAMES] (CFG WEIGHTS | WEIGHTS | [CFG] ONNX | FUNCTION | FILE | ARRAYS)

A .cfg applies to every later model, until the next .cfg. A .names file gives the classes of the
source after it, or of all the models of the .cfg after it. A directory holds saved detections,
whatever its suffix.
"""

from collections.abc import Sequence
from enum import Enum, auto
from pathlib import Path
from typing import Any, Literal, NamedTuple

from darkmap.errors import DarkmapError, format_examples
from darkmap.files import StrPath, is_binary, is_path, read_head
from darkmap.filesystem import is_directory

type ExpectedSources = Literal["any", "model", "detections"]

SCORE_COMMAND_HINT = "for saved detections, use `darkmap score TRUTH DETECTIONS`"
MAP_COMMAND_HINT = "to run a model, use `darkmap map DATA CFG WEIGHTS`"

_ZIP_SIGNATURE = b"PK\3\4"
_UNSUPPORTED_MODEL_SUFFIXES = frozenset(
    {".pt", ".pth", ".engine", ".trt", ".tflite", ".pb", ".h5", ".safetensors", ".torchscript"}
)


class SourceKind(Enum):
    WEIGHTS = auto()
    ONNX = auto()
    FUNCTION = auto()
    FILE = auto()
    ARRAYS = auto()

    @property
    def is_model(self) -> bool:
        return self not in (SourceKind.FILE, SourceKind.ARRAYS)


class SourceSpec(NamedTuple):
    """One source as the arguments describe it, before any of its files is parsed.

    `value` is a path, a function or arrays. It is None for a .cfg whose weights are given later.
    `has_cfg_names` means that `names` came before `cfg`, and applies only if `cfg` does.
    """

    kind: SourceKind
    value: Any
    cfg: StrPath | None = None
    names: StrPath | None = None
    has_cfg_names: bool = False


def parse_sources(
    arguments: Sequence[object], expected: ExpectedSources = "any"
) -> list[SourceSpec]:
    """Group `arguments` into sources.

    With `expected` set to "model" or "detections", there must be exactly one source of that kind.
    """
    if expected == "detections":
        _reject_model_files(arguments)
    specs = _group_arguments(arguments, expects_model=expected == "model")
    if expected == "model":
        _require_one_model(specs)
    elif expected == "detections" and len(specs) != 1:
        raise _create_count_error("one file or directory of detections", specs)
    return specs


def _group_arguments(arguments: Sequence[object], *, expects_model: bool) -> list[SourceSpec]:
    specs: list[SourceSpec] = []
    cfg: StrPath | None = None
    cfg_names: StrPath | None = None
    pending_names: StrPath | None = None
    names_paths: list[StrPath] = []
    is_cfg_pending = False  # `cfg` has been read, but no weights for it yet
    for index, argument in enumerate(arguments):
        if isinstance(argument, SourceSpec):
            specs.append(argument)
            continue
        suffix = _get_suffix(argument)
        if suffix == ".names" and is_path(argument):
            if pending_names is not None:
                raise _create_unused_file_error(pending_names)
            pending_names = argument
            names_paths.append(argument)
            continue
        next_argument = next(iter(arguments[index + 1 : index + 2]), None)
        is_unmarked_cfg = cfg is None and _is_unmarked_cfg(argument, next_argument, expects_model)
        if (suffix == ".cfg" or is_unmarked_cfg) and is_path(argument):
            if is_cfg_pending and cfg is not None:
                raise _create_unused_file_error(cfg)
            cfg, cfg_names, pending_names, is_cfg_pending = argument, pending_names, None, True
            continue
        kind = _identify_source(
            argument,
            expects_weights=expects_model or cfg is not None,
            is_cfg_pending=is_cfg_pending,
        )
        accepts_cfg = kind in (SourceKind.WEIGHTS, SourceKind.ONNX)
        if is_cfg_pending and not accepts_cfg and cfg is not None:
            raise _create_missing_weights_error(cfg, argument, expects_model)
        if kind is SourceKind.WEIGHTS and cfg is None and is_path(argument):
            raise DarkmapError(
                "weights need their .cfg file before them; the order is data, cfg, weights",
                kind="invalid_argument",
                file=argument,
            )
        has_cfg_names = accepts_cfg and pending_names is None and cfg_names is not None
        names = cfg_names if has_cfg_names else pending_names
        specs.append(SourceSpec(kind, argument, cfg if accepts_cfg else None, names, has_cfg_names))
        pending_names, is_cfg_pending = None, False
    if unused_path := (cfg if is_cfg_pending else pending_names):
        raise _create_unused_file_error(unused_path)
    for path in names_paths:
        if all(spec.names != path for spec in specs):
            raise _create_unused_file_error(path)
    return specs


def _identify_source(
    argument: object, *, expects_weights: bool, is_cfg_pending: bool
) -> SourceKind:
    """Return the kind of `argument`. Weights may have any suffix, such as .backup or .conv.137."""
    if not is_path(argument):
        return SourceKind.FUNCTION if callable(argument) else SourceKind.ARRAYS
    suffix = _get_suffix(argument)
    if suffix in _UNSUPPORTED_MODEL_SUFFIXES:
        raise DarkmapError(
            f"darkmap cannot run a {suffix} model; export it to ONNX, or pass a Python function "
            "that runs it",
            kind="unsupported_format",
            file=argument,
        )
    if suffix == ".onnx":
        return SourceKind.ONNX
    if is_cfg_pending:
        return SourceKind.FILE if _is_saved_detections(argument) else SourceKind.WEIGHTS
    is_weights = suffix == ".weights" or (expects_weights and _contains_weights(argument))
    return SourceKind.WEIGHTS if is_weights else SourceKind.FILE


def _is_unmarked_cfg(argument: object, next_argument: object, expects_model: bool) -> bool:
    """Return whether `argument` is a .cfg under another suffix, judging by the weights after it."""
    if not (is_path(argument) and is_path(next_argument)) or _is_saved_detections(argument):
        return False
    if _get_suffix(argument) in (".weights", ".onnx") or _contains_weights(argument):
        return False
    if expects_model or _get_suffix(next_argument) == ".weights":
        return True
    return _get_suffix(next_argument) != ".onnx" and _contains_weights(next_argument)


def _is_saved_detections(path: StrPath) -> bool:
    return _get_suffix(path) in (".json", ".zip") or is_directory(path)


def _contains_weights(path: StrPath) -> bool:
    head = read_head(path)
    return is_binary(head) and not head.startswith(_ZIP_SIGNATURE)


def _get_suffix(argument: object) -> str:
    """Return the suffix of a file. A directory may be named after a model, as `best.pt/` is."""
    if not is_path(argument) or is_directory(argument):
        return ""
    return Path(argument).suffix.lower()


def _reject_model_files(arguments: Sequence[object]) -> None:
    for argument in arguments:
        if is_path(argument) and _get_suffix(argument) in (".cfg", ".weights", ".onnx"):
            raise DarkmapError(
                f"this is a model, not saved detections; {MAP_COMMAND_HINT}",
                kind="invalid_argument",
                file=argument,
            )
        if callable(argument):
            raise DarkmapError(
                "the detections are a function; to run a model, use darkmap.evaluate",
                kind="invalid_argument",
            )


def _require_one_model(specs: Sequence[SourceSpec]) -> None:
    for spec in specs:
        if not spec.kind.is_model:
            raise DarkmapError(
                f"expected a model (CFG WEIGHTS, or an .onnx file); {SCORE_COMMAND_HINT}",
                kind="invalid_argument",
                file=spec.value if is_path(spec.value) else None,
            )
    if len(specs) != 1:
        raise _create_count_error("one model", specs)


def _create_count_error(expected: str, specs: Sequence[SourceSpec]) -> DarkmapError:
    actual = format_examples(spec.value for spec in specs) or "none"
    hint = "; `darkmap compare` takes several" if specs else ""
    return DarkmapError(f"expected {expected}; found {actual}{hint}", kind="invalid_argument")


def _create_missing_weights_error(
    cfg: StrPath, argument: object, expects_model: bool
) -> DarkmapError:
    """Describe `argument`, which follows `cfg` but is not a weights file."""
    if not (expects_model and is_path(argument)):
        return _create_unused_file_error(cfg)
    message = f"expected weights; {SCORE_COMMAND_HINT}"
    if is_directory(argument):
        message = (
            "it is a directory; name one .weights file, or rank all of them with "
            "`darkmap watch DATA CFG DIRECTORY --once`"
        )
    return DarkmapError(message, kind="invalid_argument", file=argument)


def _create_unused_file_error(path: StrPath) -> DarkmapError:
    expected = "the model or detections" if _get_suffix(path) == ".names" else "the weights"
    return DarkmapError(
        f"it must be followed by {expected} that it describes", kind="invalid_argument", file=path
    )
