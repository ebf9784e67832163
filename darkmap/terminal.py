"""Formatting of tables and metrics as plain text."""

import sys
import unicodedata
from collections.abc import Sequence

from darkmap.errors import escape_control_characters


def format_percent(fraction: float | None) -> str:
    """Return `fraction` as a percentage with two decimals, or "-" if it is undefined."""
    return "-" if fraction is None else f"{100 * fraction:.2f}"


def get_plus_minus_sign() -> str:
    """Return "±", or "+-" if the standard output cannot encode that character."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return "±" if "±".encode(encoding, "ignore") else "+-"


def format_table(rows: Sequence[Sequence[str]], left_columns: Sequence[int] = (0,)) -> list[str]:
    """Return one line for each of `rows`. Columns not in `left_columns` are right-aligned."""
    rows = [list(map(escape_control_characters, row)) for row in rows]
    column_widths = [max(map(_get_display_width, column)) for column in zip(*rows, strict=True)]

    def pad_cell(column_index: int, cell: str) -> str:
        padding = " " * (column_widths[column_index] - _get_display_width(cell))
        return cell + padding if column_index in left_columns else padding + cell

    return [
        "  ".join(pad_cell(index, cell) for index, cell in enumerate(row)).rstrip() for row in rows
    ]


def _get_display_width(text: str) -> int:
    """Return the number of terminal columns that `text` occupies."""
    wide_count = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    combining_count = sum(bool(unicodedata.combining(character)) for character in text)
    return len(text) + wide_count - combining_count
