"""Format an audit as plain text or Markdown."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from darkmap.auditing.findings import get_advice, group_by_kind
from darkmap.errors import escape_control_characters, format_count
from darkmap.markdown import escape_markdown, format_collapsible_section, format_markdown_table
from darkmap.terminal import format_table

if TYPE_CHECKING:
    from darkmap.auditing.result import Audit

MAX_PRINTED_COUNT = 5  # findings of each kind
MAX_MARKDOWN_COUNT = 50  # findings; GitHub limits a comment to 65,536 characters


def format_text(audit: Audit) -> Iterator[str]:
    """Yield the lines that `darkmap audit` prints."""
    for kind, findings in group_by_kind(audit.findings).items():
        yield f"{kind}: {get_advice(kind)}"
        for finding in findings[:MAX_PRINTED_COUNT]:
            yield f"  {escape_control_characters(str(finding))}"
        if omitted_count := len(findings[MAX_PRINTED_COUNT:]):
            yield f"  ... and {omitted_count:,} more; --json and --report list them all"
        yield ""
    if len(table := build_count_table(audit)) > 1:
        yield from (*format_table(table), "")
    summary, *notes = build_summary_sentences(audit)
    yield from (*notes, summary)


def format_markdown(audit: Audit) -> Iterator[str]:
    """Yield the lines of a summary for a pull request."""
    summary, *notes = map(escape_markdown, build_summary_sentences(audit))
    yield from (f"### Audit of {escape_markdown(audit.run['data'])}", "", f"**{summary}**")
    for note in notes:
        yield from ("", note)
    if len(table := build_count_table(audit)) > 1:
        yield from ("", *format_markdown_table(table))
    if findings := audit.findings[:MAX_MARKDOWN_COUNT]:
        rows = [
            (finding.kind, f"{finding.certainty:.2f}", finding.location, finding.description)
            for finding in findings
        ]
        lines = format_markdown_table(
            [("kind", "certainty", "location", "finding"), *rows], (0, 2, 3)
        )
        title = format_count(len(audit.findings), "finding")
        if len(findings) < len(audit.findings):
            title = f"The first {len(findings)} of {title}"
        yield from ("", *format_collapsible_section(title, lines))


def build_count_table(audit: Audit) -> list[list[str]]:
    """Return a header, and a row for each kind with its numbers of findings."""
    groups, rows = group_by_kind(audit.findings), [["kind", "errors", "warnings", "hidden"]]
    for kind in {**groups, **audit.hidden_counts}:
        findings = groups.get(kind, [])
        error_count = sum(finding.is_fault for finding in findings)
        counts = error_count, len(findings) - error_count, audit.hidden_counts.get(kind, 0)
        rows.append([kind, *(f"{count:,}" for count in counts)])
    return rows if audit.hidden_counts else [row[:-1] for row in rows]


def build_summary_sentences(audit: Audit) -> list[str]:
    """Return the summary, followed by what the audit did not list or check."""
    sentences = [audit.summary]
    if audit.leaks and audit.map is not None:
        sentences.append(audit.leaks.describe(audit.map))
    if audit.images.keys() == {"train"}:
        sentences.append("Leaks were not checked, since --valid selects the training split.")
    elif "train" not in audit.images and all(
        (finding.kind, finding.split) != ("skipped_check", "train")
        for finding in (*audit.findings, *audit.dismissed)
    ):
        sentences.append(
            "Leaks were not checked: there is no training split. Name one with --train."
        )
    if hidden_count := sum(audit.hidden_counts.values()):
        sentences.append(
            f"Hidden: {format_count(hidden_count, 'warning')} with a certainty below "
            f"{audit.min_certainty:g}. --min-certainty 0 lists all."
        )
    if audit.dismissed_count:
        sentences.append(
            f"The baseline dismisses {format_count(audit.dismissed_count, 'finding')}."
        )
    return sentences
