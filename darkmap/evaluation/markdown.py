"""A Result as a Markdown summary for a pull request."""

from collections.abc import Sequence

from darkmap.errors import format_count
from darkmap.evaluation import text
from darkmap.markdown import escape_markdown, format_collapsible_section, format_markdown_table
from darkmap.result import Result
from darkmap.terminal import format_percent

# GitHub limits a comment to 65,536 characters.
MAX_TABLE_ROWS = 200
MAX_EXPANDED_ROWS = 20


def format_markdown_summary(results: Sequence[Result], gate_failures: Sequence[str]) -> list[str]:
    """Return the Markdown for `results`, which score one source under one or more protocols."""
    result = results[0]
    standard_error = "" if result.noise.map is None else f" ± {format_percent(result.noise.map)}"
    scope = (
        f"Protocol {result.protocol.name} at IoU {text.format_iou_range(result.protocol)}: "
        f"{format_count(result.images, 'image')}, {format_count(result.tp + result.fn, 'object')}, "
        f"{format_count(len(result.classes), 'class')}."
    )
    lines = [f"### mAP {format_percent(result.map)}{standard_error} %", "", scope, ""]
    lines += format_gate_failures(gate_failures)
    lines += [f"- {escape_markdown(line)}" for line in text.format_summary_lines(result)]
    if len(results) > 1:
        lines += _format_section("Classes", text.get_protocol_rows(results, "±"), footer_count=2)
    else:
        lines += _format_section("Classes", text.get_class_rows(result, "±"), footer_count=1)
    if result.groups:
        lines += _format_section("Groups", text.get_group_rows(results, "±"), footer_count=0)
    return lines


def format_gate_failures(failures: Sequence[str]) -> list[str]:
    """Return a paragraph for each of the first `failures`, and one that counts the others."""
    messages = list(failures[:MAX_EXPANDED_ROWS])
    if omitted_count := len(failures[MAX_EXPANDED_ROWS:]):
        messages.append(format_count(omitted_count, "more limit"))
    return [line for item in messages for line in (f"**Failed:** {escape_markdown(item)}", "")]


def _format_section(title: str, rows: list[list[str]], footer_count: int) -> list[str]:
    """Return `rows` as a table. A long one is collapsed, and truncated before its footer rows."""
    body_end = len(rows) - footer_count
    header, body, footer = rows[0], rows[1:body_end], rows[body_end:]
    lines = format_markdown_table([header, *body[:MAX_TABLE_ROWS], *footer])
    if omitted_count := len(body[MAX_TABLE_ROWS:]):
        lines += ["", f"Omitted: {format_count(omitted_count, 'row')}. `--json` has all of them."]
    if len(body) > MAX_EXPANDED_ROWS:
        lines = format_collapsible_section(title, lines)
    return ["", *lines]
