"""Every public name has a docstring with an example that runs, and the API reference has them."""

import doctest
import runpy
from pathlib import Path

import pytest

import darkmap
from darkmap.scoring import average_precision
from darkmap.training import Watcher

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
PUBLIC_OBJECTS = [getattr(darkmap, name) for name in darkmap.__all__ if name != "__version__"]


@pytest.mark.parametrize(
    "public_object", [*PUBLIC_OBJECTS, Watcher, average_precision], ids=lambda value: value.__name__
)
def test_example_runs(public_object, shapes):
    assert "Parameters\n" in public_object.__doc__ or "Attributes\n" in public_object.__doc__
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for examples in doctest.DocTestFinder().find(public_object, globs={"darkmap": darkmap}):
        runner.run(examples)
    assert runner.tries > 0
    assert runner.failures == 0


def test_api_reference_is_current():
    generator = runpy.run_path(str(DOCS_DIRECTORY / "generate_api.py"))
    actual = (DOCS_DIRECTORY / "api.md").read_text("utf-8")
    assert actual == generator["format_reference"](), "run `python docs/generate_api.py`"
