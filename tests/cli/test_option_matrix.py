"""Every option, through every command: it either takes effect or is rejected as inapplicable."""

import shutil
from importlib.util import find_spec
from typing import NamedTuple

import pytest
from support.manual import REPOSITORY_ROOT, write_review

import darkmap
import darkmap.evaluation.inputs
from darkmap.cli import COMMANDS, main
from darkmap.cli.parser import create_parser
from darkmap.datasets import load_dataset

pytestmark = pytest.mark.inference

IMAGE_COUNT = 12
MODEL = "obj.data yolo.cfg yolo.weights"
INVOCATIONS = {
    "map": f"map {MODEL}",
    "map-onnx": "map obj.data yolo.onnx",
    "score": "score obj.data saved.json",
    "compare": f"compare {MODEL} yolo.weights",
    "compare-saved": "compare obj.data saved.json saved.json",
    "tune": f"tune {MODEL}",
    "tune-saved": "tune obj.data saved.json",
    "audit": f"audit {MODEL}",
    "audit-saved": "audit obj.data saved.json",
    "audit-labels": "audit obj.data",
    "fix": "fix obj.data review.json",
    "watch": "watch obj.data yolo.cfg backup --once --normal-priority",
    "check": f"check {MODEL} darknet.log",
    "export": "export yolo.cfg yolo.weights new.onnx",
    "export-verify": "export yolo.cfg yolo.weights new.onnx --verify obj.data",
}

MAP = {"map", "map-onnx"}
COMPARE = {"compare", "compare-saved"}
TUNE = {"tune", "tune-saved"}
AUDIT = {"audit", "audit-saved", "audit-labels"}
EXPORT = {"export", "export-verify"}
SAVED = {"score", "compare-saved", "tune-saved", "audit-saved"}
DARKNET = {"map", "compare", "tune", "audit", "watch", "check"}
INFERENCE = DARKNET | {"map-onnx"}
SCORING = (INFERENCE | SAVED) - {"check"}
DATASET = INVOCATIONS.keys() - {"export"}
REQUIRED_FLAGS = {"--once", "--normal-priority"}  # the invocation of `watch` relies on these


class Option(NamedTuple):
    """An option's test values, and the invocations that it applies to.

    If a command rejects `invalid_value`, the option reached the code that validates it. An option
    without one must instead change the command's output.
    """

    invocations: set[str]
    value: str = ""
    invalid_value: str | None = None


OPTIONS = {
    "--protocol": Option(SCORING, "voc07"),
    "--iou-thresh": Option(SCORING | {"check"}, "0.5", "7"),
    "--thresh": Option(SCORING - TUNE | {"check"}, "0.25", "7"),
    "--thresholds": Option(MAP | COMPARE | {"score", "watch"}, "tune.json", "missing.json"),
    "--points": Option(SCORING, "11", "1"),
    "--ap": Option(SCORING, "11point"),
    "--use-difficult": Option(SCORING),
    "--max-detections": Option(SCORING, "5", "0"),
    "--classes": Option(SCORING - AUDIT, "circle", "unicorn"),
    "--valid": Option(DATASET, "valid.txt", "missing.txt"),
    "--image-set": Option(DATASET, "valid.txt", "missing.txt"),
    # A .data file names its images, and YOLO labels have neither a size nor a choice of layout.
    "--images": Option(set(), "images"),
    "--image-sizes-from": Option(set(), "images"),
    "--boxes": Option(SAVED, "xywh"),
    "--truth-boxes": Option(set(), "xyxy"),
    "--names": Option(INFERENCE | SAVED | EXPORT, "obj.names", "missing.names"),
    "--rename": Option(INFERENCE | SAVED, "circle=circle", "circle=unicorn"),
    "--score-column": Option(set(), "last"),
    "--scores": Option(SAVED, "percent"),
    "--class-ids": Option(SAVED, "category"),
    "--image-ids": Option(SAVED, "name"),
    # The fork also determines where `audit` and `fix` find the label files.
    "--fork": Option(INFERENCE | EXPORT | AUDIT | {"fix"}, "hank"),
    "--letter-box": Option(INFERENCE | EXPORT),
    "--size": Option(DARKNET | EXPORT, "96", "0"),
    "--nms": Option(INFERENCE | EXPORT, "0.3", "7"),
    "--nms-kind": Option(INFERENCE | EXPORT, "diounms"),
    "--min-score": Option(INFERENCE | EXPORT, "0.1", "7"),
    "--skip-unreadable": Option(INFERENCE | {"export-verify"}),
    "--tile": Option(INFERENCE, "256", "0"),
    "--tile-overlap": Option(INFERENCE, "0.1 --tile 256", "7 --tile 256"),
    "--device": Option(INFERENCE | {"export-verify"}, "cpu", "abacus"),
    "-i": Option(INFERENCE, "-1", "99"),
    "-nogpu": Option(INFERENCE),
    "--engine": Option(INFERENCE | {"export-verify"}, "opencv"),
    "--half": Option(INFERENCE),
    "--batch": Option(INFERENCE | EXPORT, "3", "0"),
    "--threads": Option(INFERENCE | AUDIT | {"export-verify"}, "1", "0"),
    "--json": Option(INVOCATIONS.keys() - {"watch", "check"}, "out.json", "yolo.cfg"),
    "--report": Option(MAP | COMPARE | TUNE | AUDIT | {"score"}, "report", "yolo.cfg"),
    "--format": Option(MAP | COMPARE | AUDIT | {"score"}, "markdown"),
    "--save-detections": Option(MAP, "voc", "yolo.cfg"),
    "--by": Option(MAP | COMPARE | {"score"}, "groups.csv", "missing.csv"),
    "--resample-groups": Option(COMPARE | TUNE, "--by groups.csv", ""),
    "--fail-under": Option(MAP | {"score"}, "0.1", "7"),
    "--max-drop": Option(COMPARE, "0.1", "7"),
    "--min-precision": Option(TUNE, "0.5", "7"),
    "--min-recall": Option(TUNE, "0.5", "7"),
    "--train": Option(AUDIT | {"fix"}, "train.txt", "missing.txt"),
    "--min-certainty": Option(AUDIT, "0", "7"),
    "--baseline": Option(AUDIT, "review.json", "missing.json"),
    "--out": Option({"watch", "fix"}, "out", "yolo.cfg"),
    "--in-place": Option({"fix"}),
    "--dry-run": Option({"fix"}),
    "--once": Option({"watch"}),
    "--every": Option({"watch"}, "100", "0"),
    "--patience": Option({"watch"}, "5", "0"),
    "--tensorboard": Option({"watch"}, "logs", "yolo.cfg"),
    "--poll": Option({"watch"}, "1", "-1"),
    "--normal-priority": Option({"watch"}),
    "--verify": Option(EXPORT, "obj.data", "missing.data"),
    "--nth": Option({"check"}, "1", "99"),
    "--tolerance": Option({"check"}, "0.01", "-1"),
}


@pytest.fixture(scope="module")
def project_template(tmp_path_factory):
    """Return a directory with a small dataset and every file that the invocations name."""
    directory, example = tmp_path_factory.mktemp("project"), REPOSITORY_ROOT / "cfg"
    (directory / "images").mkdir()
    for number in range(1, IMAGE_COUNT + 2):
        for path in example.glob(f"shapes/{number:03}.*"):
            shutil.copy(path, directory / "images")
    (directory / "backup").mkdir()
    for source, target in (
        ("shapes.cfg", "yolo.cfg"),
        ("shapes.names", "obj.names"),
        ("shapes.log", "darknet.log"),
        ("shapes.weights", "yolo.weights"),
        ("shapes.weights", "backup/yolo_final.weights"),
    ):
        shutil.copy(example / source, directory / target)
    image_paths = [f"images/{number:03}.jpg" for number in range(1, IMAGE_COUNT + 1)]
    text_files = {
        "obj.data": ["classes = 3", "valid = valid.txt", "names = obj.names"],
        "valid.txt": image_paths,
        "train.txt": [f"images/{IMAGE_COUNT + 1:03}.jpg"],
        "groups.csv": [f"{path},video{index // 2}" for index, path in enumerate(image_paths)],
    }
    for name, lines in text_files.items():
        (directory / name).write_text("\n".join(lines) + "\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        assert main(f"map {MODEL} --save-detections saved.json".split()) == 0
        assert main(["tune", "obj.data", "saved.json", "--json", "tune.json"]) == 0
        darkmap.export("yolo.cfg", "yolo.weights", "yolo.onnx")
        write_review(*MODEL.split())
    return directory


def test_matrix_covers_every_command_and_option():
    assert {command.split()[0] for command in INVOCATIONS.values()} == set(COMMANDS)
    actions = [action for name in COMMANDS for action in create_parser(name)._actions]
    flags = {action.option_strings[-1] for action in actions if action.option_strings}
    assert flags - {"--help", "--version"} == set(OPTIONS)


@pytest.mark.parametrize("invocation", INVOCATIONS)
def test_every_option_takes_effect_or_is_rejected(
    invocation, cli, project_template, tmp_path, monkeypatch
):
    shared_stage_options = []
    validate_options = darkmap.evaluation.inputs.validate_options

    def record_options(sources, options, extra_options):
        shared_stage_options.append(options)
        validate_options(sources, options, extra_options)

    def record_dataset_options(path, options, **keywords):
        shared_stage_options.append(options)
        return load_dataset(path, options, **keywords)

    def run_in_new_project(flag="", value=""):
        monkeypatch.chdir(tmp_path)
        shutil.rmtree("project", ignore_errors=True)
        monkeypatch.chdir(shutil.copytree(project_template, tmp_path / "project"))
        shared_stage_options.clear()
        arguments = f"{INVOCATIONS[invocation]} {flag} {value}".split()
        return cli(*add_required_options(arguments))

    def describe_outcome(flag, option):
        run = run_in_new_project(flag, option.value)
        if run.error:
            return "rejected" if run.error.kind == "inapplicable_option" else str(run.error)
        if "has no effect here" in run.err:  # Darknet's flag of the same name
            return "rejected"
        if option.invalid_value is not None:
            has_effect = run_in_new_project(flag, option.invalid_value).status == 2
        else:
            name = "device" if flag == "-nogpu" else flag[2:].replace("-", "_")
            is_forwarded = any(options.get(name) for options in shared_stage_options)
            has_effect = is_forwarded or run.out != default_run.out or flag in REQUIRED_FLAGS
        return "applied" if has_effect else "ignored"

    monkeypatch.setattr("darkmap.evaluation.inputs.validate_options", record_options)
    monkeypatch.setattr("darkmap.auditing.fixing.fixer.load_dataset", record_dataset_options)
    default_run = run_in_new_project()
    assert default_run.error is None
    flags = [flag for flag in OPTIONS if flag != "--tensorboard" or find_spec("tensorboardX")]
    actual = {flag: describe_outcome(flag, OPTIONS[flag]) for flag in flags}
    expected = {
        flag: "applied" if invocation in option.invocations else "rejected"
        for flag, option in OPTIONS.items()
    }
    assert {flag: outcome for flag, outcome in actual.items() if outcome != expected[flag]} == {}


def add_required_options(arguments):
    """Add the options that make a command finish, and do so quickly."""
    if arguments[0] == "fix" and not {"--out", "--in-place", "--dry-run"} & set(arguments):
        return [*arguments, "--out", "fixed"]
    if arguments[0] == "tune" and "yolo.cfg" in arguments[:3] and "--size" not in arguments:
        return [*arguments, "--size", "128x96"]
    return arguments
