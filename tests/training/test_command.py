import math
import re
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from PIL import Image
from support.checkpoints import make_weights, read_best_weights, read_history, save_checkpoint

pytestmark = pytest.mark.inference


@pytest.fixture
def run_watch(cli, shapes):
    return lambda *arguments: cli("watch", *shapes[:2], "--normal-priority", *arguments)


def test_prints_rows_and_ranking_and_draws_the_chart(run_watch, shapes):
    with Path(shapes[0]).open("a") as data:
        data.write("backup = backup/\n")
    files = [
        save_checkpoint(100, noise=0.4),
        save_checkpoint(200),
        save_checkpoint("last", 300, 0.2),
    ]
    original_states = [(path.read_bytes(), path.stat().st_mtime_ns) for path in files]
    status, out, *_ = run_watch("--once")
    lines = [line.split() for line in out.splitlines()]
    assert status == 0
    assert [line[1] for line in lines[:3]] == ["300", "200", "100"]
    assert lines[5][:3] == ["1", "200", "88.33%"]
    assert [line[1] for line in lines[6:8]] == ["300", "100"]
    with Image.open("backup/darkmap/chart.png") as chart:
        assert (214, 39, 40, 255) in (color for _, color in chart.getcolors(1 << 20))
    assert [(path.read_bytes(), path.stat().st_mtime_ns) for path in files] == original_states


def test_cfg_name_is_plain_text_in_the_chart(cli, shapes):
    name = "形 $a^^b$ (1)"
    Path(shapes[1]).rename(f"{name}.v2.cfg")
    Path(f"{name}_100.weights").write_bytes(make_weights(100))
    assert cli("watch", shapes[0], f"{name}.v2.cfg", ".", "--once", "--normal-priority").status == 0
    assert Path("darkmap/chart.png").exists()


def test_early_stopping_exits_with_status_3(run_watch):
    save_checkpoint(100), save_checkpoint(200, noise=0.4)
    status, _, err, _ = run_watch("backup", "--patience", 1)
    assert status == 3
    assert "1 checkpoint without a gain" in err


def test_ctrl_c_prints_the_ranking(run_watch, monkeypatch):
    def raise_interrupt(seconds):
        raise KeyboardInterrupt

    save_checkpoint(100)
    monkeypatch.setattr("time.sleep", raise_interrupt)
    status, out, *_ = run_watch("backup")
    assert status == 130
    assert "Iteration 100 is kept as" in out


@pytest.mark.parametrize(
    ("arguments", "expected_kind", "expected_text"),
    [
        ([], "invalid_file", "backup"),
        (["nowhere"], "missing_file", "nowhere"),
        (["yolo_1.weights"], "invalid_argument", "darkmap map"),
        ([".", "--once"], "missing_file", "shapes_1000.weights; found yolo_1.weights"),
        (["backup", "--once"], "no_valid_checkpoint", "no checkpoint"),
        (["backup", "--every", 0], "invalid_option", "every"),
        (["backup", "--poll", 0], "invalid_option", "poll"),
        (["backup", "--out", "yolo_1.weights"], "output_conflict", "yolo_1.weights"),
    ],
)
def test_invalid_input_is_rejected(run_watch, arguments, expected_kind, expected_text):
    save_checkpoint(100, noise=math.nan)
    Path("yolo_1.weights").touch()
    run = run_watch(*arguments)
    assert (run.status, run.error.kind) == (2, expected_kind)
    assert expected_text in str(run.error)


def test_process_has_low_priority_holds_the_lock_and_survives_a_kill(run_watch, shapes):
    save_checkpoint(100)
    command = [sys.executable, "-m", "darkmap", "watch", *shapes[:2], "backup"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        processes = []
        try:
            assert "88.33%" in process.stdout.readline()
            # In a Windows virtual environment, python.exe starts the real one as its child.
            processes = [parent := psutil.Process(process.pid), *parent.children()]
            assert processes[-1].nice() >= 10
            assert "another darkmap watch" in run_watch("backup", "--once").err
        finally:
            process.kill()
    psutil.wait_procs(processes)
    save_checkpoint("final", 200, 0.4)
    assert run_watch("backup").status == 0
    assert [row["iteration"] for row in read_history()] == [100, 200]
    assert read_best_weights() == make_weights(100)


def test_ties_are_reported_after_a_restart(run_watch):
    files = [
        save_checkpoint(100, noise=0.6),
        save_checkpoint(200),
        save_checkpoint(300, noise=0.02),
    ]
    first = run_watch("backup", "--once").out
    for path in files:
        path.unlink()
    save_checkpoint(50, noise=0.7)
    for out in (first, run_watch("backup", "--once").out):
        assert re.search(r"Not significantly different .*: iteration [23]00\.", out)


def test_significantly_better_best_is_reported(run_watch):
    save_checkpoint(100, noise=0.6), save_checkpoint(200)
    assert "significantly better than all the others" in run_watch("backup", "--once").out


def test_history_from_version_0_1_is_ranked(run_watch):
    """darkmap 0.1.0 wrote the history for these three checkpoints."""
    save_checkpoint(100, noise=0.4), save_checkpoint(200), save_checkpoint(300, noise=0.2)
    released = (Path(__file__).parents[1] / "data/released-0.1.0/history.jsonl").read_bytes()
    Path("backup/darkmap").mkdir()
    Path("backup/darkmap/history.jsonl").write_bytes(released)
    save_checkpoint(400, noise=0.6)
    status, out, err, _ = run_watch("backup", "--once")
    assert (status, "other settings" in err) == (0, False)
    assert re.findall(r"(?m)^ +\d +(\d+) ", out) == ["200", "300", "100", "400"]
    assert "No saved bootstrap data to test against the best: iterations 300, 100, 400." in out
    assert Path("backup/darkmap/history.jsonl").read_bytes().startswith(released)
    assert (len(read_history()), read_best_weights()) == (4, make_weights(200))


def test_early_stopping_starts_after_burn_in(run_watch, shapes):
    cfg = Path(shapes[1])
    cfg.write_text(cfg.read_text().replace("burn_in=100", "burn_in=300"))
    (
        save_checkpoint(100),
        save_checkpoint(200, noise=0.4),
        save_checkpoint(300, noise=math.nan),
        save_checkpoint(400, noise=0.5),
    )
    assert run_watch("backup", "--once", "--patience", 2).status == 0
    save_checkpoint(500, noise=0.6)
    assert run_watch("backup", "--once", "--patience", 2).status == 3


def test_foreign_best_weights_are_not_overwritten(run_watch):
    save_checkpoint(100)
    Path("backup/best.weights").write_bytes(make_weights(7))
    assert run_watch("backup", "--out", "backup").error.kind == "output_conflict"
    assert read_best_weights("backup") == make_weights(7)


@pytest.mark.parametrize("data", ["found.truth.json", "cfg/data.yaml"])
def test_other_dataset_formats_require_the_directory(cli, shapes, data):
    cli("map", *shapes, "--save-detections", "found.json")
    Path("cfg/data.yaml").write_text("val: shapes\nnames: [circle, square, triangle]\n")
    save_checkpoint(100)
    arguments = ("watch", data, shapes[1], "--once", "--normal-priority")
    assert cli(*arguments).error.kind == "invalid_argument"
    assert "88.33%" in cli(*arguments, "backup").out
    assert "1 checkpoint already scored" in cli(*arguments, "backup").err


def test_too_few_images_give_no_verdict(run_watch):
    """`compare` also gives no verdict on so few images."""
    Path("few.txt").write_text("\n".join(Path("cfg/shapes.txt").read_text().split()[:3]))
    save_checkpoint(100, noise=0.6), save_checkpoint(200)
    out = run_watch("backup", "--once", "--valid", "few.txt").out
    assert "Too few independent images to test against the best: iteration 100" in out


def test_history_and_snapshots_from_version_0_2_are_ranked_and_tested(run_watch):
    """darkmap 0.2.0 wrote them for iterations 100, 200 and 300, whose files no longer exist."""
    shutil.copytree(Path(__file__).parents[1] / "data/released-0.2.0/watch", "backup/darkmap")
    save_checkpoint(400, noise=0.7)
    out = run_watch("backup", "--once").out
    assert re.findall(r"(?m)^ +\d +(\d+) ", out) == ["200", "300", "100", "400"]
    assert "Not significantly different from the best (95 % interval): iteration 300." in out
    assert "to test against the best" not in out
