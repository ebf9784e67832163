"""No output replaces a user's file, and no stream error loses a file or shows a traceback."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.inference
requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and sh")

CIRCLE_RESULTS = Path("voc/comp4_det_test_circle.txt")


def get_conflict_path(run):
    assert (run.status, run.out, run.error.kind) == (2, "", "output_conflict")
    return Path(run.error.file)


def run_in_shell(arguments, script='"$@"'):
    command = ["sh", "-c", script, "sh", sys.executable, "-m", "darkmap", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("name", ["b.weights", "yolo.conv.29", "weights.json"])
def test_weights_are_never_replaced(cli, shapes, name):
    weights = Path(shapes[2]).read_bytes()
    Path(name).write_bytes(weights)
    assert get_conflict_path(cli("map", *shapes, "--json", name)) == Path(name)
    assert Path(name).read_bytes() == weights


@pytest.mark.parametrize("target", ["cfg/shapes.weights", "cfg/shapes.txt", "cfg/shapes/001.txt"])
def test_input_is_never_replaced(cli, shapes, target):
    original = Path(target).read_bytes()
    run = cli("map", *shapes, "--json", target)
    assert (get_conflict_path(run), Path(target).read_bytes()) == (Path(target), original)
    assert "input" in run.err


def test_report_does_not_replace_the_evaluated_list(cli, shapes):
    cli("map", *shapes, "--report", "report")
    run = cli("map", *shapes, "--valid", "report/missed.txt", "--report", "report")
    assert get_conflict_path(run) == Path("report/missed.txt")


@pytest.mark.parametrize("command", ["map", "audit", "tune", "compare"])
def test_names_file_is_never_replaced(cli, shapes, command):
    Path("names.txt").write_text("circle\nsquare\ntriangle\n")
    paths = [*shapes, shapes[2]] if command == "compare" else shapes
    run = cli(command, *paths, "--names", "names.txt", "--json", "names.txt")
    assert get_conflict_path(run) == Path("names.txt")
    assert "input" in run.err


@pytest.mark.parametrize(
    ("target", "existing_path", "text"),
    [
        ("val.json", "val.truth.json", "user data"),
        ("val.json", "val.truth.json", '{"info":{},"images":[{"id":1,"file_name":"a.jpg"}]}\n'),
        ("val.json", "val.json", '[{"image_id":1,"category_id":1,"bbox":[0,0,1,1],"score":1}]'),
        ("voc", CIRCLE_RESULTS, "001 0.500000 1.000000 2.000000 30.000000 40.000000\n"),
        ("voc", CIRCLE_RESULTS, "notes"),
    ],
)
def test_save_detections_keeps_foreign_files(cli, shapes, target, existing_path, text):
    Path("voc").mkdir()
    Path(existing_path).write_text(text)
    original_paths = sorted(Path().rglob("*"))
    run = cli("map", *shapes, "--save-detections", target)
    get_conflict_path(run)
    assert Path(existing_path).name in run.err
    assert (Path(existing_path).read_text(), sorted(Path().rglob("*"))) == (text, original_paths)


@pytest.mark.parametrize(
    ("target", "path"),
    [("a.json", Path("a.json")), ("a.json", Path("a.truth.json")), ("voc", CIRCLE_RESULTS)],
)
def test_saved_detections_are_replaced_unless_edited(cli, shapes, target, path):
    Path("one.txt").write_text("cfg/shapes/001.jpg\n")
    cli("map", *shapes, "--save-detections", target, "--valid", "one.txt")
    original_size = path.stat().st_size
    assert cli("map", *shapes, "--save-detections", target).status == 0
    assert path.stat().st_size > original_size
    path.write_text(path.read_text().replace("001", "002"))
    get_conflict_path(cli("map", *shapes, "--save-detections", target))


def test_results_file_of_renamed_class_is_deleted(cli, shapes):
    cli("map", *shapes, "--save-detections", "voc")
    Path("cfg/shapes.names").write_text("disc\nsquare\ntriangle\n")
    cli("map", *shapes, "--save-detections", "voc")
    assert not CIRCLE_RESULTS.exists()
    assert cli("score", shapes[0], "voc").status == 0


@pytest.mark.parametrize(
    ("arguments", "name", "text"),
    [
        ("map --json", "train.txt", "images/a.jpg\n"),
        ("audit --json", "net.cfg", "[net]\nwidth=416\n"),
        ("audit --json", "existing.json", '[{"image_id": 1, "score": 0.5}]'),
        ("tune --json", "existing.json", '[{"frame_id": 1, "objects": []}]'),
        ("map --save-detections", "existing.json", '{"images": [], "annotations": []}'),
    ],
)
def test_file_of_another_kind_is_never_replaced(cli, shapes, arguments, name, text):
    command, flag = arguments.split()
    Path(name).write_text(text)
    assert get_conflict_path(cli(command, *shapes, flag, name)) == Path(name)
    assert Path(name).read_text() == text


@pytest.mark.parametrize("flag", ["--json", "--save-detections"])
def test_json_file_without_boxes_is_replaced(cli, shapes, flag):
    Path("out.json").write_text('{"comment": "stale"}')
    assert cli("map", *shapes, flag, "out.json").status == 0
    assert "stale" not in Path("out.json").read_text()
    assert cli("map", *shapes, flag, "out.json").status == 0


def test_conflicts_are_rejected_before_inference(cli, shapes, monkeypatch):
    monkeypatch.delattr("darkmap.inference.predictor.EnginePredictor.predict_batch")
    Path("report").mkdir()
    Path("report/groups.csv").write_text("user data")
    run = cli("map", *shapes, "--by", "folder", "--report", "report")
    assert (get_conflict_path(run), "groups.csv" in run.err) == (Path("report"), True)
    for path in ("report/index.html", "report/result.json", "report/classes.csv"):
        run = cli("map", *shapes, "--report", "report", "--json", path)
        assert get_conflict_path(run) == Path(path)
    run = cli("map", *shapes, "--json", "a.truth.json", "--save-detections", "a.json")
    assert get_conflict_path(run) == Path("a.truth.json")


def test_dash_prints_only_the_json(cli, shapes):
    assert json.loads(cli("map", *shapes, "--json", "-").out)["tp"] == 170
    for flag in ("--report", "--save-detections"):
        assert cli("map", *shapes, flag, "-").error.kind == "invalid_option"
    assert not Path("-").exists()
    run = cli("map", *shapes, "--json", "-", "--format", "markdown")
    assert run.error.kind == "conflicting_options"


def test_escape_sequences_never_reach_the_terminal(cli, shapes):
    Path("cfg/shapes.names").write_text("circle\x1b[2J\nsquare\x9b2J\ntriangle\n", "utf-8")
    runs = [
        cli("map", *shapes, "--report", "\x1b]0;title\x07" if os.name != "nt" else "\x9b2J"),
        cli("map", *shapes, "--format", "table"),
        cli("map", *shapes, "--format", "markdown"),
        cli("map", *shapes, "--json", "-"),
        cli("map", *shapes, "--valid", "\x1b[2J\r.txt"),
    ]
    assert [run.status for run in runs] == [0, 0, 0, 0, 2]
    assert not re.search("[\x1b\x9b\x07\r]", "".join(run.out + run.err for run in runs))


@requires_linux
@pytest.mark.parametrize(
    ("redirection", "status"), [(">/dev/full", 2), (">&-", 2), ("2>/dev/full", 0), ("2>&-", 0)]
)
def test_stream_error_loses_no_file(shapes, redirection, status):
    arguments = ["map", *shapes, "--json", "out.json", "--save-detections", "voc"]
    process = run_in_shell(arguments, f'"$@" {redirection}')
    assert process.returncode == status
    assert json.loads(Path("out.json").read_text())["tp"] == 170
    assert CIRCLE_RESULTS.exists()
    assert "darkmap:" not in process.stdout
    assert all(line.startswith("darkmap: ") for line in process.stderr.splitlines())
    assert ("cannot write to the standard output" in process.stderr) == bool(status)


@requires_linux
def test_help_on_full_device_gives_one_line():
    process = run_in_shell(["score", "--help"], '"$@" >/dev/full')
    assert (process.returncode, process.stderr.count("\n")) == (2, 1)


@requires_linux
def test_deleted_working_directory_gives_no_traceback(shapes):
    arguments = ["map", *(str(Path(path).absolute()) for path in shapes)]
    process = run_in_shell(arguments, 'mkdir deleted && cd deleted && rmdir ../deleted && "$@"')
    assert process.returncode == 2
    assert (
        process.stderr == "darkmap: error: the working directory no longer exists; cd to another\n"
    )


def test_ctrl_c_during_import_prints_nothing(shapes):
    """NumPy and OpenCV convert the interrupt to an ImportError, as this mock does."""
    Path("numpy.py").write_text(
        "import signal\n"
        "try:\n    signal.raise_signal(signal.SIGINT)\n"
        "except KeyboardInterrupt:\n    raise ImportError('broken install')\n"
    )
    command = [sys.executable, "-m", "darkmap", "map", *shapes]
    # A child inherits an ignored SIGINT, as a shell's background job has it, but not a handler.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        process = subprocess.run(command, capture_output=True, check=False)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert (process.returncode, process.stderr) == (130, b"")


def test_ascii_terminal_gets_ascii_plus_minus_sign(cli, shapes, monkeypatch):
    arguments = ["map", *shapes, "--format", "table"]
    unicode_output = cli(*arguments).out
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    ascii_output = subprocess.check_output([sys.executable, "-m", "darkmap", *arguments], text=True)
    assert ascii_output == unicode_output.replace("  ±", " +-").replace("±", "+-") != unicode_output
