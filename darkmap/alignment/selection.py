"""The selection of one interpretation for each ambiguous part of the input."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from darkmap.alignment.evidence import (
    Fit,
    count_supporting_classes,
    has_evidence,
    has_higher_fit,
    has_large_gain,
    has_much_higher_fit,
    is_tighter,
)
from darkmap.alignment.hypotheses import Hypothesis
from darkmap.errors import DarkmapError, Problem, get_logger
from darkmap.formats.interpretations import ID_PRIOR_MARGIN, Interpretation, deduplicate

log = get_logger(__name__)

_MIN_SUPPORTING_CLASSES = 2
_NUMBERING_MARGIN = 1.5  # objects


class _Candidate(NamedTuple):
    interpretation: Interpretation[Any]
    fit: Fit  # the best of all hypotheses that include the interpretation


def select_hypothesis(
    alternatives: Sequence[Sequence[Interpretation[Any]]],
    measure: Callable[[Hypothesis], Fit | None],
    source_name: str,
) -> Hypothesis:
    """Select one interpretation from each of `alternatives`, or raise an error that names them.

    `alternatives` has a list for each field of `Hypothesis`. The fields are decided in order, each
    by the best fit that the undecided fields allow. Unambiguous input is never measured.
    """
    hypotheses = [Hypothesis(*combination) for combination in product(*alternatives)]
    if len(hypotheses) == 1 and not any(item.requires_evidence for item in hypotheses[0]):
        return hypotheses[0]
    measured = [(item, fit) for item in hypotheses if (fit := measure(item)) is not None]
    if not measured[0][1].max_credit:
        return hypotheses[0]
    measured.sort(key=lambda pair: -pair[1].total_credit)

    selectors = _select_layout, _select_layout, _select_image_ids, _select_class_ids
    inferred = []
    for field, (interpretations, select) in enumerate(zip(alternatives, selectors, strict=True)):
        if len(interpretations) == 1 and not interpretations[0].requires_evidence:
            continue
        best_fits = {id(hypothesis[field]): fit for hypothesis, fit in reversed(measured)}
        candidates = [
            _Candidate(item, best_fits[id(item)])
            for item in interpretations
            if id(item) in best_fits
        ]
        selected = select(candidates)
        measured = [pair for pair in measured if pair[0][field] is selected]
        if not selected.prior_margin:
            inferred.append(selected.description)
    if inferred:
        log.warning(f"{source_name}: based on overlap, reading {' and '.join(inferred)}")
    return measured[0][0]


def _select_layout(candidates: list[_Candidate]) -> Interpretation[Any]:
    layout = candidates[0].interpretation.value
    if layout.affected_images is not None:
        object_count = int(np.isin(layout.boxes.image, layout.affected_images).sum())
        candidates = [
            _Candidate(item, fit._replace(max_credit=min(fit.max_credit, object_count)))
            for item, fit in candidates
        ]
    problem = Problem("ambiguous_input", "ambiguous boxes")
    if cause := layout.default_problem:
        problem = Problem(problem.kind, f"{cause.message}; ambiguous boxes", cause.file, cause.line)
    return _select_by_overlap(candidates, problem)


def _select_image_ids(candidates: list[_Candidate]) -> Interpretation[Any]:
    problem = Problem("ambiguous_image_ids", "ambiguous image ids")
    selected = _select_by_overlap(candidates, problem)
    # In video, an adjacent frame also matches at IoU 0.5, but less tightly than the right one.
    current = next(item for item in candidates if item.interpretation is selected)
    if tighter_candidates := [item for item in candidates if is_tighter(item.fit, current.fit)]:
        raise _make_ambiguity_error([current, *tighter_candidates], problem)
    return selected


def _select_by_overlap(candidates: list[_Candidate], problem: Problem) -> Interpretation[Any]:
    """Select the candidate that is far ahead, or else the default if no other is ahead of it."""
    best = max(candidates, key=lambda item: item.fit.total_credit)
    remaining = [
        item
        for item in candidates
        if not has_much_higher_fit(best.fit, item.fit, item.interpretation.prior_margin)
    ]
    (first, fit), *alternatives = remaining
    is_prior_retained = all(
        first.prior_margin and not has_higher_fit(alternative.fit, fit, first.prior_margin)
        for alternative in alternatives
    )
    if is_prior_retained and (has_evidence(fit) or not first.requires_evidence):
        return first
    raise _make_ambiguity_error(remaining, problem)


def _select_class_ids(candidates: list[_Candidate]) -> Interpretation[Any]:
    """Select a class numbering in a way that a model's class confusion cannot exploit."""
    default, *alternatives = candidates
    better_candidates = [item for item in alternatives if _has_better_fit(item.fit, default.fit)]
    if default.interpretation.is_convention and better_candidates:
        best = max(better_candidates, key=lambda item: item.fit.total_credit).interpretation
        raise DarkmapError(
            f"the boxes fit {best.description} far better than "
            f"{default.interpretation.description}, which is the format's convention. Pass "
            f"{best.option} if that is their numbering, or {default.interpretation.option} "
            "if the model confuses classes",
            kind="ambiguous_class_ids",
        )
    if default.interpretation.prior_margin and not better_candidates:
        return default.interpretation
    for candidate in candidates:
        is_supported = all(
            has_large_gain(candidate.fit, alternative.fit, _NUMBERING_MARGIN)
            and count_supporting_classes(candidate.fit, alternative.fit) >= _MIN_SUPPORTING_CLASSES
            for alternative in candidates
            if alternative is not candidate
        )
        if is_supported and (
            has_evidence(candidate.fit) or not candidate.interpretation.requires_evidence
        ):
            return candidate.interpretation
    raise _make_ambiguity_error(candidates, Problem("ambiguous_class_ids", "ambiguous class ids"))


def _has_better_fit(fit: Fit, default_fit: Fit) -> bool:
    """Any model confuses a class now and then, so a lead in one class needs a larger margin."""
    has_support = count_supporting_classes(fit, default_fit) >= _MIN_SUPPORTING_CLASSES
    return has_large_gain(fit, default_fit, _NUMBERING_MARGIN if has_support else ID_PRIOR_MARGIN)


def _make_ambiguity_error(candidates: list[_Candidate], problem: Problem) -> DarkmapError:
    interpretations = deduplicate((item for item, _ in candidates), lambda item: item.option)
    choices = (f"{item.option} to read {item.description}" for item in interpretations)
    message = f"{problem.message}: pass {', or '.join(choices)}"
    return DarkmapError(message, kind=problem.kind, file=problem.file, line=problem.line)
