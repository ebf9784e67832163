"""A Darknet-compatible evaluator for object detectors."""

from importlib import import_module
from typing import TYPE_CHECKING

from darkmap.errors import DarkmapError as DarkmapError
from darkmap.version import __version__ as __version__

if TYPE_CHECKING:
    from darkmap.accumulator import Accumulator as Accumulator
    from darkmap.auditing import Audit as Audit
    from darkmap.auditing import audit as audit
    from darkmap.auditing.findings import Finding as Finding
    from darkmap.auditing.fixing import FixResult as FixResult
    from darkmap.auditing.fixing import fix as fix
    from darkmap.boxes import Detections as Detections
    from darkmap.boxes import Truth as Truth
    from darkmap.checking.checker import check as check
    from darkmap.checking.result import Check as Check
    from darkmap.comparison import Comparison as Comparison
    from darkmap.comparison import MultiComparison as MultiComparison
    from darkmap.comparison import compare as compare
    from darkmap.evaluation import Evaluator as Evaluator
    from darkmap.evaluation import evaluate as evaluate
    from darkmap.evaluation import score as score
    from darkmap.exporting import ExportResult as ExportResult
    from darkmap.exporting import export as export
    from darkmap.result import Result as Result
    from darkmap.training import watch as watch
    from darkmap.tuning import Tuning as Tuning
    from darkmap.tuning import tune as tune

# The module of each public name. It is imported on first use, so `score` never loads OpenCV.
_MODULE_BY_NAME = {
    "Accumulator": "accumulator",
    "Audit": "auditing",
    "Check": "checking.result",
    "Comparison": "comparison",
    "Detections": "boxes",
    "Evaluator": "evaluation",
    "ExportResult": "exporting",
    "Finding": "auditing.findings",
    "FixResult": "auditing.fixing",
    "MultiComparison": "comparison",
    "Result": "result",
    "Truth": "boxes",
    "Tuning": "tuning",
    "audit": "auditing",
    "check": "checking.checker",
    "compare": "comparison",
    "evaluate": "evaluation",
    "export": "exporting",
    "fix": "auditing.fixing",
    "score": "evaluation",
    "tune": "tuning",
    "watch": "training",
}

if not TYPE_CHECKING:
    __all__ = ["DarkmapError", "__version__", *_MODULE_BY_NAME]

    def __getattr__(name: str) -> object:
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module 'darkmap' has no attribute {name!r}")
        return getattr(import_module(f"darkmap.{_MODULE_BY_NAME[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
