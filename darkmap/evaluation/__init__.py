"""The stages that every command shares: load the inputs, read detections, align and score them."""

from darkmap.evaluation.api import Evaluator, evaluate, score
from darkmap.evaluation.grouping import create_grouper
from darkmap.evaluation.inputs import Inputs, load_inputs
from darkmap.evaluation.options import (
    CommonOptions,
    EvaluationOptions,
    ScoreOptions,
    SourceOptions,
    select_protocol,
)
from darkmap.evaluation.stages import (
    evaluate_source,
    evaluate_sources,
    score_output,
    score_under_protocols,
)

__all__ = [
    "CommonOptions",
    "EvaluationOptions",
    "Evaluator",
    "Inputs",
    "ScoreOptions",
    "SourceOptions",
    "create_grouper",
    "evaluate",
    "evaluate_source",
    "evaluate_sources",
    "load_inputs",
    "score",
    "score_output",
    "score_under_protocols",
    "select_protocol",
]
