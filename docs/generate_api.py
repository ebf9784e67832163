"""Generate docs/api.md from the docstrings of darkmap's public names.

python docs/generate_api.py
"""

import inspect
import re
from annotationlib import Format
from collections.abc import Iterator
from itertools import batched
from pathlib import Path
from textwrap import dedent
from typing import Any

import darkmap

OUTPUT_PATH = Path(__file__).with_name("api.md")
HEADER = """\
# API reference

This page is generated from the docstrings by `python docs/generate_api.py`. For an introduction,
see [Using darkmap from Python](python.md). `**options` are the
[command line's options](commands.md) as keywords, such as `iou_thresh=0.75`.
"""

_SECTION_PATTERN = re.compile(r"(?m)^(\w[\w ]*)\n-{3,}\n")


def format_reference() -> str:
    """Return the whole page: the public functions, then the public classes."""
    objects = {name: getattr(darkmap, name) for name in darkmap.__all__ if name != "__version__"}
    names = sorted(objects, key=lambda name: (inspect.isclass(objects[name]), name))
    blocks = [HEADER, " · ".join(f"[`{name}`](#{_get_anchor(name, names)})" for name in names)]
    for name in names:
        blocks += _format_object(f"## {name}", name, objects[name])
        if inspect.isclass(objects[name]):
            for method_name, method in list_public_methods(objects[name]):
                blocks += _format_object(f"### {name}.{method_name}", method_name, method)
    return "\n\n".join(block.strip() for block in blocks) + "\n"


def list_public_methods(cls: type) -> Iterator[tuple[str, Any]]:
    """Yield the methods of `cls` whose docstring has a section, which marks them as public."""
    for name, method in inspect.getmembers(cls, inspect.isfunction):
        if not name.startswith("_") and _SECTION_PATTERN.search(inspect.getdoc(method) or ""):
            yield name, method


def _get_anchor(name: str, names: list[str]) -> str:
    """Return the anchor of the heading `name`. GitHub numbers one that repeats in another case."""
    is_repeated = name.lower() in map(str.lower, names[: names.index(name)])
    return name.lower() + ("-1" if is_repeated else "")


def _format_object(heading: str, name: str, value: Any) -> Iterator[str]:
    summary, *sections = _SECTION_PATTERN.split(inspect.getdoc(value) or "")
    yield heading
    # A class without parameters is only returned by darkmap, and never constructed by users.
    if not inspect.isclass(value) or "Parameters" in sections:
        yield f"`{name}{_format_signature(value)}`"
    yield summary
    for title, body in batched(sections, 2, strict=True):
        if title == "Examples":
            yield f"```pycon\n{body.strip()}\n```"
        else:
            yield f"**{title}**"
            yield _format_definitions(body)


def _format_signature(value: Any) -> str:
    signature = inspect.signature(value, annotation_format=Format.STRING)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(parameters))


def _format_definitions(body: str) -> str:
    """Convert a NumPy-style list of names and indented descriptions to a Markdown list."""
    definitions = re.findall(r"(?m)^(\S.*)\n((?:    .*\n?)+)", body + "\n")
    if not definitions:
        return body
    return "\n".join(
        f"- {', '.join(f'`{name}`' for name in names.split(', '))}: "
        + " ".join(dedent(description).split())
        for names, description in definitions
    )


if __name__ == "__main__":
    OUTPUT_PATH.write_text(format_reference(), "utf-8", newline="\n")
