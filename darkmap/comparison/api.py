"""The entry points of a comparison: from results, or from a dataset and its sources."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack, overload

from darkmap.analysis.result_warnings import log_result_warnings
from darkmap.comparison.pairwise import compare_results, format_label
from darkmap.comparison.result import Comparison, MultiComparison
from darkmap.datasets.groups import GroupSpec
from darkmap.errors import DarkmapError, format_count
from darkmap.evaluation import SourceOptions, create_grouper, evaluate_sources, load_inputs
from darkmap.files import is_path
from darkmap.options import reject_inapplicable_options, reject_unknown_options
from darkmap.result import Result
from darkmap.sources import parse_sources
from darkmap.sources.base import Options, ProgressCallback

_MODEL_SUFFIXES = (".cfg", ".weights", ".onnx")


@overload
def compare(
    a: Result, b: Result, by: GroupSpec | None = None, *, resample_groups: bool = False
) -> Comparison: ...
@overload
def compare(
    a: Result,
    b: Result,
    c: Result,
    /,
    *others: Result,
    by: GroupSpec | None = None,
    resample_groups: bool = False,
) -> MultiComparison: ...
@overload
def compare(
    a: Any,
    b: Any,
    *others: Any,
    by: GroupSpec | None = None,
    resample_groups: bool = False,
    **options: Unpack[SourceOptions],
) -> Comparison | MultiComparison: ...
def compare(
    a: Any,
    b: Any,
    *others: Any,
    by: GroupSpec | None = None,
    resample_groups: bool = False,
    **options: Unpack[SourceOptions],
) -> Comparison | MultiComparison:
    """Test whether each candidate differs significantly from a baseline, as `darkmap compare` does.

    Return a `Comparison` for one candidate, and a `MultiComparison` for more.

    Parameters
    ----------
    a, b, *others
        Results from `evaluate` or `score` with the same ground truth and protocol. Or a dataset
        followed by sources: a .cfg and weights, .onnx files, functions, or saved detections.
        The first result or source is the baseline.
    by
        Groups to compare separately, as in `Result.by`. The default is the baseline's groups.
    resample_groups
        Resample whole groups, such as videos, instead of detecting dependent images.
    **options
        With a dataset and sources, the options of `evaluate` and `score`.

    Examples
    --------
    >>> a = darkmap.evaluate("cfg/shapes.data", "cfg/shapes.cfg", "cfg/shapes.weights")
    >>> b = darkmap.score(a.truth, a.detections[a.detections.class_id != 1], a.protocol)
    >>> comparison = darkmap.compare(a, b)
    >>> comparison.verdict, [row.name for row in comparison.classes if row.verdict == "worse"]
    ('worse', ['square'])
    """
    reject_unknown_options(options, SourceOptions)
    if not isinstance(a, Result):
        job = ComparisonJob(a, [b, *others], options, by, resample_groups=resample_groups)
        return combine_comparisons(job.run())
    if len(others) == 1 and not isinstance(others[0], Result) and by is None:
        by, others = others[0], ()  # compare(a, b, by)
    results = [a, b, *others]
    if not all(isinstance(result, Result) for result in results):
        raise _create_mixed_arguments_error()
    reject_inapplicable_options(options, options, "does not apply to results that are scored")
    return combine_comparisons(compare_results(results, by, resample_groups=resample_groups))


class ComparisonJob:
    """A comparison of sources on a dataset. The constructor validates them, and `run` is slow."""

    def __init__(
        self,
        data: Any,
        source_arguments: Sequence[object],
        options: Options,
        by: GroupSpec | None,
        *,
        resample_groups: bool,
    ) -> None:
        if any(isinstance(argument, Result) for argument in source_arguments):
            raise _create_mixed_arguments_error()
        if resample_groups and by is None:
            raise DarkmapError("--resample-groups requires --by", kind="inapplicable_option")
        if is_path(data) and Path(data).suffix.lower() in _MODEL_SUFFIXES:
            raise DarkmapError(
                "compare takes the dataset first, as in: obj.data yolo.cfg old.weights new.weights",
                kind="invalid_argument",
                file=data,
            )
        specs = parse_sources(source_arguments)
        if len(specs) < 2:
            raise DarkmapError(
                "compare takes a dataset and at least 2 sources, each a model or saved detections; "
                f"found {format_count(len(specs), 'source')} after the dataset"
                + (f" {data}" if is_path(data) else ""),
                kind="invalid_argument",
            )
        self.inputs = load_inputs(data, specs, options)
        self._apply_groups = create_grouper(by, self.inputs.dataset.truth)
        self._resample_groups = resample_groups

    def run(self, progress: ProgressCallback = None) -> list[Comparison]:
        """Evaluate the sources, and return the comparison of each candidate with the baseline."""
        results = evaluate_sources(self.inputs, progress)
        for index, result in enumerate(results):
            log_result_warnings(result, f"{format_label(index)}: ")
        results[0] = self._apply_groups(results[0])
        return compare_results(results, None, resample_groups=self._resample_groups)


def combine_comparisons(comparisons: Sequence[Comparison]) -> Comparison | MultiComparison:
    return comparisons[0] if len(comparisons) == 1 else MultiComparison(tuple(comparisons))


def _create_mixed_arguments_error() -> DarkmapError:
    return DarkmapError(
        "compare takes either results from darkmap.evaluate or darkmap.score, or a dataset "
        "followed by sources, but not both",
        kind="invalid_argument",
    )
