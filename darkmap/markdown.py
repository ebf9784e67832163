"""Formatting of GitHub-flavored Markdown, in which users' text stays literal."""

import re
from collections.abc import Sequence

from darkmap.errors import escape_control_characters

_INLINE_SYNTAX_PATTERN = re.compile(r"[\\`*_\[\]<>|~&$#]")
# A list marker or a setext underline is syntax only at the start of a line.
_BLOCK_SYNTAX_PATTERN = re.compile(r"^(\d*)([-+=]|(?<=\d)[.)](?= |$))")
# GitHub creates mentions, references, emoji and links after it parses the Markdown, so a backslash
# does not prevent them. An HTML comment splits the text, and is not displayed.
_AUTOLINK_PATTERN = re.compile(r"(?i)[@#](?=\w)|:(?=[\w/+-])|\bwww(?=\.)|\bgh(?=-\d)")


def escape_markdown(text: str) -> str:
    """Return Markdown that displays `text` literally, on one line."""
    text = _INLINE_SYNTAX_PATTERN.sub(r"\\\g<0>", escape_control_characters(text).strip())
    text = _BLOCK_SYNTAX_PATTERN.sub(r"\1\\\2", text)
    return _AUTOLINK_PATTERN.sub(r"\g<0><!-- -->", text)


def format_markdown_table(
    rows: Sequence[Sequence[str]], left_columns: Sequence[int] = (0,)
) -> list[str]:
    """Return the lines of a table whose header is the first of `rows`. Every cell is escaped."""
    header, *body = ([escape_markdown(cell) for cell in row] for row in rows)
    alignments = [":--" if index in left_columns else "--:" for index in range(len(header))]
    return [f"| {' | '.join(row)} |" for row in (header, alignments, *body)]


def format_collapsible_section(summary: str, lines: Sequence[str]) -> list[str]:
    """Return `lines` in a collapsed section. `summary` is HTML, so it must not be users' text."""
    return [f"<details><summary>{summary}</summary>", "", *lines, "", "</details>"]
