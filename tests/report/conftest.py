from pathlib import Path

import pytest

import darkmap
from darkmap.report import result_report


@pytest.fixture(scope="session")
def shapes_report(tmp_path_factory):
    """Return the example's result, and the directory of its report."""
    directory = tmp_path_factory.mktemp("report")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(Path(__file__).parents[2])
        result = darkmap.evaluate("cfg/shapes.data", "cfg/shapes.cfg", "cfg/shapes.weights")
        result.save_report(directory)
    return result, directory


@pytest.fixture
def without_plots(monkeypatch):
    """Skip the PNG plots, which take most of a small report's time."""
    monkeypatch.setattr(result_report, "PLOT_NAMES", ())
