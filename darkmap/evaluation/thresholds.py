"""Reads the score thresholds that `darkmap tune` recommends, for `--thresholds`."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, Protocol, TypedDict, runtime_checkable

import msgspec

from darkmap.errors import DarkmapError, get_logger
from darkmap.files import StrPath, is_path, read_text
from darkmap.models.pipeline import find_pipeline_differences
from darkmap.options import Flag

log = get_logger(__name__)

type _Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]


@runtime_checkable
class _SupportsToDict(Protocol):
    def to_dict(self) -> dict[str, Any]: ...


class ThresholdOptions(TypedDict, total=False):
    thresholds: Annotated[
        StrPath | Mapping[str, float] | _SupportsToDict | None,
        Flag("count TP, FP and FN above the per-class thresholds from `tune --json`", "FILE"),
    ]


class TunedThresholds(NamedTuple):
    """Score thresholds, and the `run` of the model that they were chosen for, if it is known."""

    by_class: Mapping[str, float]
    default: float | None = None
    run: Mapping[str, Any] = {}
    path: StrPath | None = None


class _ClassRecord(msgspec.Struct):
    name: str
    thresh: _Fraction


class _ChosenRecord(msgspec.Struct):
    thresh: _Fraction | None
    classes: list[_ClassRecord]


class _TuningRecord(msgspec.Struct):
    format: Annotated[int, msgspec.Meta(le=1)]
    chosen: _ChosenRecord
    run: dict[str, Any] = {}


def load_thresholds(value: object) -> TunedThresholds:
    """Return the thresholds in `value`: tune's JSON file, a `Tuning`, or a mapping by class."""
    if isinstance(value, TunedThresholds):
        return value
    if isinstance(value, Mapping) and "chosen" not in value:
        return TunedThresholds(value)
    if isinstance(value, str | float) and re.fullmatch(r"0?\.\d+", str(value)):
        message = f"--thresholds takes tune's JSON file; for one threshold, pass -thresh {value}"
        raise DarkmapError(message, kind="invalid_option")
    path = value if is_path(value) else None
    try:
        if path is not None:
            record = msgspec.json.decode(read_text(path), type=_TuningRecord, strict=False)
        else:
            content = value.to_dict() if isinstance(value, _SupportsToDict) else value
            record = msgspec.convert(content, _TuningRecord, strict=False)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise DarkmapError(
            f"--thresholds expects the JSON that `darkmap tune --json` writes: {error}",
            kind="invalid_file" if path else "invalid_option",
            file=path,
        ) from error
    if record.chosen.thresh is None:
        raise DarkmapError(
            "it has no thresholds, because no detection was a true positive when it was tuned",
            kind="invalid_file" if path else "invalid_option",
            file=path,
        )
    by_class = {row.name: row.thresh for row in record.chosen.classes}
    return TunedThresholds(by_class, record.chosen.thresh, record.run, path)


def log_pipeline_mismatch(thresholds: TunedThresholds, run: Mapping[str, Any]) -> None:
    """Warn if `thresholds` were tuned with another input size or pipeline than `run` records."""
    differences = find_pipeline_differences(thresholds.run, run)
    sizes = [
        f"{settings['width']}x{settings['height']}"
        for settings in (thresholds.run, run)
        if settings.get("width") and settings.get("height")
    ]
    if len(set(sizes)) == 2:
        differences.insert(0, f"input size: {' vs '.join(sizes)}")
    if differences:
        log.warning(f"--thresholds were tuned for another pipeline ({'; '.join(differences)})")
