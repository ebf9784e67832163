"""Runs the examples of a manual page in a project that has every file the examples name."""

import io
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import darkmap
from darkmap.evaluation.saving import write_detection_files
from darkmap.output import OutputPlan

REPOSITORY_ROOT = Path(__file__).parents[2]
CLASS_NAMES = ["circle", "square", "triangle"]

_BLOCK_PATTERN = re.compile(r"(?ms)^```(\w*)\n(.*?)^```")
# A table cell that is a whole command. Commands with upper-case placeholders are only synopses.
_TABLE_COMMAND_PATTERN = re.compile(r"(?m)^\|.*\| `(darkmap [a-z]+ [a-z][^`]*)` \|$")
_COMMAND_PATTERN = re.compile(r"(?:^|[!$] ?|&& |\| |run: )(darkmap [a-z-].*)")
_SETUP_COMMAND_PATTERN = re.compile(r"(?:python -m|head|cp|mkdir|printf|echo|sed) .*")
_COPIES = {
    "cfg/shapes.data": ["obj.data"],
    "cfg/shapes.names": ["obj.names"],
    "cfg/shapes.cfg": ["yolo.cfg", "yolov4.cfg", "a.cfg", "b.cfg"],
    "cfg/shapes.weights": [
        *(f"{stem}.weights" for stem in ("yolo", "yolov4", "old", "new", "a", "b")),
        "backup/yolo_final.weights",
    ],
    "cfg/shapes.log": ["darknet.log", "tests/data/shapes-darknet.txt"],
}


def list_examples(text):
    """Return the language and the content of each example in the Markdown `text`."""
    blocks = [
        (language, content)
        for language, content in _BLOCK_PATTERN.findall(text)
        if language == "python" or list_commands(content)
    ]
    return blocks + [("sh", command) for command in _TABLE_COMMAND_PATTERN.findall(text)]


def list_commands(block):
    """Return the darkmap commands in `block`, and the shell commands that prepare their input."""
    commands = []
    for line in block.replace("\\\n", " ").splitlines():
        if match := _COMMAND_PATTERN.search(line):
            commands.append(match[1])
        elif _SETUP_COMMAND_PATTERN.fullmatch(line):
            commands.append(line)
    return commands


def create_example_project(text):
    """Create the placeholder files that `text` names, from the example in ./cfg."""
    for source, targets in _COPIES.items():
        for target in targets:
            Path(target).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target)
    with Path("obj.data").open("a") as file:
        file.write("backup = backup\n")
    if "own.data" in text:
        _write_vehicle_dataset()
    else:
        shutil.copy("cfg/shapes.names", "coco.names")
    if "data.yaml" in text or ".zip" in text:
        _write_ultralytics_dataset()
    if re.search(r"(instances|predictions|results)\.json", text):
        _write_coco_files()
    if "darkmap fix obj.data review.json" in text:
        write_review("obj.data", "yolo.cfg", "yolo.weights")
    if "model.onnx" in text:
        darkmap.export("yolo.cfg", "yolo.weights", "model.onnx", names="obj.names")


def write_review(*audit_arguments):
    """Write review.json, in which the first finding that has a fix is accepted."""
    review = darkmap.audit(*audit_arguments, min_certainty=0).to_dict()
    next(finding for finding in review["findings"] if finding["action"])["decision"] = "accept"
    Path("review.json").write_text(json.dumps(review))


def _write_vehicle_dataset():
    """Write a dataset in which two of the model's classes are one class, "vehicle"."""
    Path("coco.names").write_text("person\ncar\ntruck\n")
    Path("own.names").write_text("person\nvehicle\n")
    shutil.copytree("cfg/shapes", "own")
    for label_path in Path("own").glob("*.txt"):
        label_path.write_text(re.sub("(?m)^2 ", "1 ", label_path.read_text()))
    Path("own.txt").write_text(Path("cfg/shapes.txt").read_text().replace("cfg/shapes", "own"))
    Path("own.data").write_text("classes = 2\nvalid = own.txt\nnames = own.names\n")


def _write_ultralytics_dataset():
    for split in ("valid", "test"):
        for directory, pattern in (("images", "*.txt"), ("labels", "*.jpg")):
            ignore = shutil.ignore_patterns(pattern)
            shutil.copytree("cfg/shapes", f"export/{split}/{directory}", ignore=ignore)
    settings = f"val: valid/images\ntest: test/images\nnames: {CLASS_NAMES}\n"
    Path("export/data.yaml").write_text(settings)
    Path("data.yaml").write_text(f"path: export\n{settings}")
    shutil.make_archive("roboflow-export", "zip", "export")


def _write_coco_files():
    result = darkmap.evaluate("obj.data", "yolo.cfg", "yolo.weights")
    write_detection_files(OutputPlan(), "results.json", result)
    Path("results.truth.json").rename("instances.json")
    shutil.copy("results.json", "predictions.json")


def run_examples(text, cli, monkeypatch):
    """Run each example in `text`. The output that a `console` block shows must be printed."""
    namespace = {}
    for language, block in list_examples(text):
        if language == "python":
            if "distributed=True" in block:
                pytest.importorskip("torch")
            exec(compile(block, "example", "exec"), namespace)
            continue
        outputs = [_run_command(command, cli, monkeypatch) for command in list_commands(block)]
        if language == "console":
            _assert_lines_are_printed(block, "".join(outputs))


def _assert_lines_are_printed(block, output):
    actual_lines = [line.split() for line in output.splitlines()]
    expected_lines = [line for line in block.splitlines() if not line.startswith(("$", "..."))]
    assert [line for line in expected_lines if line.split() not in actual_lines] == [], output


def _run_command(command, cli, monkeypatch):
    """Run `command`. A trailing comment such as "# exit 1" states its expected status."""
    program, *arguments = shlex.split(re.split(r" >| \| ", command)[0], comments=True)
    if program != "darkmap":
        if not shutil.which("sh"):
            pytest.skip("the example needs a POSIX shell")
        command = re.sub("^python", lambda _: shlex.quote(sys.executable), command)
        return subprocess.check_output(["sh", "-c", command], text=True)
    if arguments[-1] == "-" and arguments[0] == "check":
        log_stream = io.TextIOWrapper(io.BytesIO(Path("darknet.log").read_bytes()))
        monkeypatch.setattr(sys, "stdin", log_stream)
    if arguments[0] == "watch":
        arguments.append("--normal-priority")  # the priority of the test process must not change
    expected_status = re.search(r"# exits? (\d)", command)
    run = cli(*arguments)
    assert run.status == int(expected_status[1] if expected_status else 0), f"{command}\n{run.err}"
    return run.out + run.err
