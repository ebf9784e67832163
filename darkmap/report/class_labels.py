"""Convert class names to plot labels that the installed fonts can draw."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from matplotlib import font_manager

from darkmap.scoring import ClassResult

type TextStyle = dict[str, Any]  # keyword arguments for matplotlib's text functions

_DEFAULT_FONT = "DejaVu Sans"  # bundled with matplotlib
_MAX_LABEL_LENGTH = 28


def create_class_labels(classes: Sequence[ClassResult]) -> tuple[list[str], TextStyle]:
    """Return a unique label for each of `classes`, and the style to draw the labels in.

    A label that is truncated, escaped, empty or duplicated gets the class id as a prefix.
    """
    texts, text_style = prepare_plot_texts([row.name for row in classes])
    counts = Counter(texts)
    labels = [
        text if text == row.name and text and counts[text] == 1 else f"#{row.id} {text}"
        for row, text in zip(classes, texts, strict=True)
    ]
    return labels, text_style


def prepare_plot_texts(texts: Sequence[str]) -> tuple[list[str], TextStyle]:
    """Truncate `texts` and escape the characters that no font has. Also return their style."""
    families, missing_characters = _select_fonts(set("".join(texts)))
    text_style = {"family": families, "parse_math": False, "usetex": False}
    escapes = {ord(character): f"<{ord(character):04X}>" for character in missing_characters}
    return [_truncate_label(text.translate(escapes)) for text in texts], text_style


def _select_fonts(characters: set[str]) -> tuple[list[str], set[str]]:
    """Return installed font families that cover `characters`, and the characters not covered."""
    unprintable = {character for character in characters if not character.isprintable()}
    uncovered = {character for character in characters - unprintable if not character.isascii()}
    installed_families = {
        font.name
        for font in font_manager.fontManager.ttflist
        if (font.style, font.weight) == ("normal", 400) and not font.name.startswith("Last Resort")
    }
    families = [_DEFAULT_FONT]
    for family in sorted(
        installed_families, key=lambda name: (name != _DEFAULT_FONT, "Sans" not in name, name)
    ):
        if not uncovered:
            break
        properties = font_manager.FontProperties(family=[family])
        font = font_manager.get_font(font_manager.findfont(properties))
        if covered := {character for character in uncovered if font.get_char_index(ord(character))}:
            families.append(family)
            uncovered -= covered
    return families, uncovered | unprintable


def _truncate_label(label: str) -> str:
    if len(label) <= _MAX_LABEL_LENGTH:
        return label
    half_length = _MAX_LABEL_LENGTH // 2
    return f"{label[:half_length]}…{label[1 - half_length :]}"
