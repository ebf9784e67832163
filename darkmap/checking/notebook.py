"""Extract the commands and their output from a Jupyter or Colab notebook."""

import json
import re

import msgspec

from darkmap.errors import DarkmapError

type _MultilineText = str | list[str]


class _Output(msgspec.Struct):
    text: _MultilineText = ""


class _Cell(msgspec.Struct):
    source: _MultilineText = ""
    outputs: list[_Output] = []


class _Notebook(msgspec.Struct):
    cells: list[_Cell]


def is_notebook(text: str) -> bool:
    return bool(re.match(r'\s*\{\s*"(?:cells|metadata|nbformat(?:_minor)?)"\s*:', text))


def extract_notebook_log(text: str, file: str) -> str:
    """Return the source and output of each cell in `text`, except those that ran `darkmap map`."""
    try:
        cells = msgspec.convert(json.loads(text), _Notebook).cells  # json accepts NaN
    except (msgspec.ValidationError, ValueError, RecursionError) as error:
        raise DarkmapError(
            f"cannot read the notebook: {error}", kind="invalid_file", file=file
        ) from error
    chunks = []
    for cell in cells:
        source = "".join(cell.source)
        runs_darkmap = re.search(r"darkmap +(detector +)?map", source) and "darknet" not in source
        if cell.outputs and not runs_darkmap:
            chunks += [f"\n{source}\n", *("".join(output.text) for output in cell.outputs)]
    return "".join(chunks)
