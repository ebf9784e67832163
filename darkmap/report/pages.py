"""Render the templates of every HTML page."""

import re

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from darkmap.errors import escape_control_characters, format_count
from darkmap.version import __version__

_XML_NONCHARACTERS = re.compile("[\ufffe\uffff]")


def render_template(path: str, **values: object) -> str:
    """Render the Jinja template at `path` with `values`, which are escaped.

    `path` is relative to the darkmap package, such as "auditing/templates/audit.html", or to
    the shared templates in report/templates, such as "base.html".
    """
    return _ENVIRONMENT.get_template(path).render(values)


def _format_fixed(value: float | None, decimals: int = 2, scale: int = 1, sign: str = "") -> str:
    return "–" if value is None else f"{scale * value:{sign}z.{decimals}f}"


def _escape_invalid_characters(value: object) -> object:
    """Escape the characters of a string `value` that XML or UTF-8 cannot represent."""
    if type(value) is not str:  # rendered markup is a subclass of str
        return value
    text = escape_control_characters(value)
    return _XML_NONCHARACTERS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


_ENVIRONMENT = Environment(
    loader=ChoiceLoader([PackageLoader("darkmap.report"), PackageLoader("darkmap", "")]),
    autoescape=True,
    finalize=_escape_invalid_characters,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
_ENVIRONMENT.globals.update(version=__version__)
_ENVIRONMENT.filters.update(
    format_fixed=_format_fixed,
    format_percent=lambda value, decimals=1: _format_fixed(value, decimals, 100),
    format_signed=lambda value, decimals=1: _format_fixed(value, decimals, 100, "+"),
    format_integer="{:,}".format,
    format_general="{:g}".format,
    format_count=format_count,
)
