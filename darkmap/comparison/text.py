"""The output of `compare` for a terminal, and as Markdown: the summary, then the details."""

from collections.abc import Iterator, Sequence

import numpy as np

from darkmap.analysis.bootstrap import Difference
from darkmap.analysis.dependence import MIN_UNITS
from darkmap.boxes import IntArray
from darkmap.comparison.changes import Change
from darkmap.comparison.result import Comparison, list_labeled_results
from darkmap.comparison.summary import (
    format_interval_name,
    format_threshold_name,
    format_verdict,
    get_source_name,
    list_notes,
)
from darkmap.errors import escape_control_characters, format_count, format_examples
from darkmap.evaluation.markdown import format_gate_failures
from darkmap.evaluation.text import GROUP_NOTE, format_iou_range
from darkmap.formats.names import get_short_names
from darkmap.markdown import escape_markdown, format_markdown_table
from darkmap.terminal import (
    format_percent,
    format_table,
    get_plus_minus_sign,
)

_MAX_MARKDOWN_ROWS = 30  # a comment on a pull request has a size limit
_TEXT_COLUMNS = (0, 6)  # the left-aligned columns of both kinds of table


def format_text(comparisons: Sequence[Comparison]) -> Iterator[str]:
    """Yield the lines for `comparisons`, which have one baseline."""
    for comparison in comparisons:
        yield from (format_verdict(comparison), *list_notes(comparison))
    yield from ("", f"{_describe_evaluation(comparisons[0])}:")
    yield from format_table(_build_source_rows(comparisons), _TEXT_COLUMNS)
    for comparison in comparisons:
        yield ""
        if len(comparisons) > 1:
            yield f"{comparison.label} against A:"
        yield _describe_class_tests(comparison)
        if changes := comparison.significant_classes:
            yield from format_table(_build_change_rows("Class", changes, comparison), _TEXT_COLUMNS)
        yield from _list_class_caveats(comparison)
        yield from ("", *_list_exclusive_objects(comparison))
        if comparison.groups:
            rows = _build_change_rows("Group", comparison.groups, comparison)
            yield from ("", *format_table(rows, _TEXT_COLUMNS), GROUP_NOTE)


def format_markdown(
    comparisons: Sequence[Comparison], gate_failures: Sequence[str]
) -> Iterator[str]:
    """Yield the lines of a summary of `comparisons` for a pull request."""
    for comparison in comparisons:
        yield from (f"**{escape_markdown(format_verdict(comparison))}**", "")
        if notes := list_notes(comparison):
            yield from (*(f"- {escape_markdown(note)}" for note in notes), "")
    yield from format_gate_failures(gate_failures)
    yield from (f"{escape_markdown(_describe_evaluation(comparisons[0]))}:", "")
    yield from format_markdown_table(_build_source_rows(comparisons), _TEXT_COLUMNS)
    for comparison in comparisons:
        if len(comparisons) > 1:
            yield from ("", f"### {comparison.label} against A")
        yield from ("", escape_markdown(_describe_class_tests(comparison)))
        for title, changes in (
            ("Class", comparison.significant_classes),
            ("Group", comparison.groups),
        ):
            if changes:
                rows = _build_change_rows(title, changes[:_MAX_MARKDOWN_ROWS], comparison)
                yield from ("", *format_markdown_table(rows, _TEXT_COLUMNS))
            if (omitted_count := len(changes) - _MAX_MARKDOWN_ROWS) > 0:
                yield from ("", f"{format_count(omitted_count, 'more row')} omitted.")


def _format_interval(difference: Difference | None) -> str:
    if difference is None or difference.low is None or difference.high is None:
        return "-"
    return f"{100 * difference.low:+z.1f} to {100 * difference.high:+z.1f}"


def _describe_evaluation(comparison: Comparison) -> str:
    protocol, images = comparison.a.protocol, format_count(comparison.a.images, "image")
    return f"Protocol {protocol.name} at IoU {format_iou_range(protocol)}, on {images}"


def _build_source_rows(comparisons: Sequence[Comparison]) -> list[list[str]]:
    rows = [["", "mAP %", get_plus_minus_sign(), "TP", "FP", "FN", "Source"]]
    for label, result in list_labeled_results(comparisons):
        metrics = map(format_percent, (result.map, result.noise.map))
        counts = map(str, (result.tp, result.fp, result.fn))
        rows.append([label, *metrics, *counts, get_source_name(result)])
    return rows


def _build_change_rows(
    title: str, changes: Sequence[Change], comparison: Comparison
) -> list[list[str]]:
    label, interval_name = comparison.label, format_interval_name(comparison)
    rows = [[title, "Objects", "A %", f"{label} %", f"{label} - A", interval_name, "Verdict"]]
    for change in changes:
        values = map(format_percent, (change.a, change.b))
        delta = f"{100 * change.difference.map:+z.2f}" if change.difference else "-"
        interval = _format_interval(change.difference)
        rows.append([change.name, str(change.truths), *values, delta, interval, change.verdict])
    return rows


def _list_tested_differences(comparison: Comparison) -> list[tuple[float, float]]:
    """Return the confidence limits of each class that has an interval."""
    differences = (change.difference for change in comparison.classes if change.difference)
    return [
        (item.low, item.high) for item in differences if not (item.low is None or item.high is None)
    ]


def _describe_class_tests(comparison: Comparison) -> str:
    if not (tested_count := len(_list_tested_differences(comparison))):
        return "No class could be tested."
    tested, significant_count = (
        format_count(tested_count, "class"),
        len(comparison.significant_classes),
    )
    if not significant_count:
        return f"No significant change in AP among {tested}."
    return f"{format_count(significant_count, 'significant change')} in AP among {tested}:"


def _list_class_caveats(comparison: Comparison) -> Iterator[str]:
    limits = _list_tested_differences(comparison)
    excluding_zero_count = sum(low > 0 or high < 0 for low, high in limits)
    if uncorrected_count := excluding_zero_count - len(comparison.significant_classes):
        yield (
            f"Not significant after correcting for multiple tests: "
            f"{format_count(uncorrected_count, 'class')} whose interval excludes 0 "
            f"({comparison.error_rate * len(limits):.1f} expected by chance)."
        )
    if untested_count := sum(bool(change.truths) for change in comparison.classes) - len(limits):
        yield (
            f"Not tested: {format_count(untested_count, 'class')} with objects in fewer than "
            f"{MIN_UNITS} {comparison.sampling_units.kind}."
        )


def _list_exclusive_objects(comparison: Comparison) -> Iterator[str]:
    """Yield how many objects only one source detects, and their main classes and images."""
    truth = comparison.a.truth
    yield f"Objects that only one source detects at {format_threshold_name(comparison.a)}:"
    for label, rows in ("A", comparison.only_a), (comparison.label, comparison.only_b):
        if not len(rows):
            yield f"Only {label}: 0"
            continue
        classes = _format_most_frequent(truth.class_id[rows], truth.class_names)
        yield f"Only {label}: {len(rows):,}, of {classes}"
        if truth.image_names:
            image_names = get_short_names(truth.image_names)
            yield f"  in {_format_most_frequent(truth.image[rows], image_names)}"


def _format_most_frequent(indices: IntArray, names: Sequence[str]) -> str:
    distinct, counts = np.unique(indices, return_counts=True)
    return format_examples(
        f"{escape_control_characters(names[distinct[index]])} ({counts[index]:,})"
        for index in np.argsort(-counts, kind="stable")
    )
