import os
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

import darkmap.cli
from darkmap import DarkmapError

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


class Run(NamedTuple):
    status: int
    out: str
    err: str
    error: DarkmapError | None


@pytest.fixture
def cli(capsys, monkeypatch):
    """Return a function that runs a darkmap command in this process.

    The result's `error` is the DarkmapError that ended the command, if any.
    """
    errors = []
    report_error = darkmap.cli.report_error

    def record_error(error):
        errors.append(error)
        report_error(error)

    monkeypatch.setattr(darkmap.cli, "report_error", record_error)

    def run_command(*arguments):
        capsys.readouterr()
        errors.clear()
        status = darkmap.cli.main([str(argument) for argument in arguments])
        return Run(status, *capsys.readouterr(), next(iter(errors), None))

    return run_command


@pytest.fixture(scope="session")
def corpus():
    if not os.environ.get("DARKMAP_CORPUS"):
        pytest.skip("DARKMAP_CORPUS does not name the corpus of trained models and photos")
    return Path(os.environ["DARKMAP_CORPUS"]).resolve()


@pytest.fixture
def shapes(tmp_path, monkeypatch):
    """Works in a scratch copy of the example. Returns its .data, .cfg and .weights paths."""
    shutil.copytree(ROOT / "cfg", tmp_path / "cfg")
    monkeypatch.chdir(tmp_path)
    return "cfg/shapes.data", "cfg/shapes.cfg", "cfg/shapes.weights"
