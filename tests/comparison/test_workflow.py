"""Runs the pull-request workflow of docs/comparing.md in a temporary repository."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import darkmap

MANUAL_PAGE = Path(__file__).parents[2] / "docs/comparing.md"

pytestmark = [
    pytest.mark.inference,
    pytest.mark.skipif(
        sys.platform == "win32" or not shutil.which("git"), reason="requires git and bash"
    ),
]


def commit_all():
    subprocess.run(["git", "add", "cfg"], check=True)
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    subprocess.run(["git", *identity, "commit", "-q", "--allow-empty", "-m", "test"], check=True)


@pytest.mark.parametrize(
    ("input_width", "expected_status", "expected_text"),
    [(128, 0, "B has the same mAP as A"), (48, 1, "**Failed:** mAP drops")],
)
def test_workflow_gates_a_pull_request(
    shapes, monkeypatch, input_width, expected_status, expected_text
):
    (workflow,) = re.findall(r"(?ms)^```yaml\n(.*?)^```", MANUAL_PAGE.read_text("utf-8"))
    script = yaml.safe_load(workflow)["jobs"]["compare"]["steps"][-1]["run"]
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    monkeypatch.setenv("PYTHON", sys.executable)
    monkeypatch.setenv("PYTHONPATH", str(Path(darkmap.__file__).parents[1]))
    subprocess.run(["git", "init", "-q"], check=True)
    commit_all()
    cfg = Path(shapes[1])
    cfg.write_text(cfg.read_text().replace("width=128", f"width={input_width}"))
    commit_all()

    define_command = 'darkmap() { "$PYTHON" -m darkmap "$@"; }\n'
    process = subprocess.run(
        ["bash", "-ec", define_command + script], capture_output=True, text=True
    )

    assert process.returncode == expected_status, process.stderr
    assert expected_text in Path("summary.md").read_text("utf-8")
