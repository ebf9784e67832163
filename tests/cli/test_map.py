import hashlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import darkmap

pytestmark = pytest.mark.inference

DARKNET_REPORT = (Path(__file__).parents[1] / "data/shapes-darknet.txt").read_text()
WEIGHTS_HEADER_BYTES = 20

# The patterns that users' scripts search for in Darknet's report.
SCRIPT_PATTERN = re.compile(
    r"mAP@|class_id|conf_thresh|mean average precision|[TF]P = |ap = |name = |precision = "
    r"|recall = |F1\W*score|rank"
)


def test_example_prints_darknets_report(cli, shapes):
    run = cli("map", *shapes)
    assert run.status == 0
    assert run.out.startswith(DARKNET_REPORT)
    assert re.search(r"running \w+ on (cpu|cuda:0), in FP32", run.err)


def test_summary_follows_the_report_and_matches_no_script_pattern(cli, shapes):
    summary = cli("map", *shapes).out.removeprefix(DARKNET_REPORT)
    assert "170 true positives, 58 false positives, 27 false negatives" in summary
    assert "Mean AP over IoU 0.5 to 0.95: 47.83 %" in summary
    assert "Best F1 is 0.85, with -thresh 0.465" in summary
    assert "NMS: iou at 0.45; minimum score: 0.005" in summary
    assert not SCRIPT_PATTERN.search(summary)
    assert not re.search("TP|FP|= ", summary)


@pytest.mark.parametrize("options", ["--format table", "--protocol voc07", "--protocol all"])
def test_tables_match_no_script_pattern(cli, shapes, options):
    output = cli("map", *shapes, *options.split()).out
    assert "triangle" in output
    assert not SCRIPT_PATTERN.search(output)


def test_darknet_command_line_works_unchanged(cli, shapes):
    data, cfg, weights = shapes
    expected = cli("map", *shapes, "--iou-thresh=0.75", "--points", 11, "--device", "cpu").out
    arguments = ["-dont_show", weights, "-iou_thresh", ".75", data, "-points", 11, cfg, "-nocolor"]
    assert cli("detector", "map", *arguments, "-nogpu").out == expected
    assert cli("detector", "map", *arguments, "-i", -1).out == expected
    assert " IoU threshold = 75 %, used 11 Recall-points \n" in expected


def test_model_files_can_have_any_suffix(cli, shapes):
    Path(shapes[1]).rename("network")
    Path(shapes[2]).rename("final")
    assert cli("map", shapes[0], "network", "final").out.startswith(DARKNET_REPORT)


@pytest.mark.parametrize(
    ("options", "kind", "detail"),
    [
        ("-iou_tresh 0.5", "usage_error", "did you mean -iou_thresh?"),
        ("-map_points 11", "usage_error", "did you mean -points?"),
        ("-thresh", "usage_error", "-thresh"),
        ("-thresh 25", "invalid_option", "found 25"),
        ("--thresholds 0.5", "invalid_option", "-thresh 0.5"),
        ("--by directory", "invalid_option", "'folder'"),
        ("--batch 0", "invalid_option", "from 1 to 256"),
        ("--threads -2", "invalid_option", "found -2"),
        ("--device gpu", "invalid_option", "cuda:N"),
        ("--classes circel", "unknown_class", "did you mean circle?"),
        ("--protocol coco --format darknet", "conflicting_options", "--format table"),
    ],
)
def test_invalid_option_is_rejected(cli, shapes, options, kind, detail):
    run = cli("map", *shapes, *options.split())
    assert (run.status, run.out, run.error.kind) == (2, "", kind)
    assert detail in run.err


@pytest.mark.parametrize("missing_index", range(3))
def test_missing_file_is_named(cli, shapes, missing_index):
    Path(shapes[missing_index]).unlink()
    run = cli("map", *shapes)
    assert (run.status, run.error.file) == (2, shapes[missing_index])


def test_no_detections_is_a_result_with_a_warning(cli, shapes):
    weights_path = Path(shapes[2])
    original = weights_path.read_bytes()
    values = np.zeros((len(original) - WEIGHTS_HEADER_BYTES) // 4, "<f4")
    offset = 0
    for layer in darkmap.Evaluator(*shapes[:2]).model.network.layers:
        values[offset : offset + layer.parameter_shapes.get("bias", [0])[0]] = -20
        offset += sum(np.prod(shape) for shape in layer.parameter_shapes.values())
    weights_path.write_bytes(original[:WEIGHTS_HEADER_BYTES] + values.tobytes())
    run = cli("map", *shapes, "--json", "result.json")
    assert run.status == 0
    assert "precision = 0.00, recall = 0.00, F1-score = 0.00" in run.out
    assert "= 0.000000, or 0.00 %" in run.out
    assert "no detections" in run.err
    assert json.loads(Path("result.json").read_text())["precision"] is None


def test_json_equals_the_python_result(cli, shapes):
    cli("map", *shapes, "--json", "out/result.json")
    saved = json.loads(Path("out/result.json").read_text())
    assert saved == darkmap.evaluate(*shapes).to_dict()
    assert (saved["format"], saved["tp"], saved["fp"], saved["fn"]) == (1, 170, 58, 27)
    assert (saved["darknet"]["tp"], round(saved["map"], 6)) == (169, 0.883304)
    assert [row["name"] for row in saved["classes"]] == ["circle", "square", "triangle"]
    sha256 = hashlib.sha256(Path(shapes[2]).read_bytes()).hexdigest()
    assert (saved["run"]["weights_sha256"], saved["run"]["images"]) == (sha256, 48)
    assert saved["run"]["dataset"]["split"] == "valid"


def test_class_without_objects_adds_a_second_mean(cli, shapes):
    for label_path in Path("cfg/shapes").glob("*.txt"):
        label_path.write_text(re.sub("(?m)^2 .*\n", "", label_path.read_text()))
    output = cli("map", *shapes).out
    assert "name = triangle, ap = 0.00%" in output
    assert "Mean AP of the 2 classes with labelled objects: 89.84 %" in output


def test_letter_box_flag_equals_the_cfg_key(cli, shapes):
    cfg_path = Path(shapes[1])
    cfg_path.write_text(re.sub(r"height ?= ?\d+", "height=128", cfg_path.read_text()))
    stretched_run, letterboxed_run = cli("map", *shapes), cli("map", *shapes, "-letter_box")
    cfg_path.write_text(cfg_path.read_text().replace("[net]", "[net]\nletter_box=1"))
    assert stretched_run.out != letterboxed_run.out == cli("map", *shapes).out
    assert "letter_box=1" in letterboxed_run.err


def test_terminal_gets_a_progress_bar(cli, shapes, monkeypatch):
    assert "/48" not in cli("map", *shapes).err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "0/48" in cli("map", *shapes).err


def test_ctrl_c_gives_status_130(cli, shapes, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("darkmap.models.darknet.model.DarknetModel.decode_outputs", raise_interrupt)
    assert cli("map", *shapes, "--device", "cpu").status == 130


def test_any_class_name_prints_in_any_console_encoding(shapes):
    Path("cfg/shapes.names").write_text("円\nsquare\ntriangle\n", encoding="utf-8")
    command = [sys.executable, "-m", "darkmap", "map", *shapes]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert rb"name = \u5186, ap = 94.18%" in subprocess.check_output(command, env=environment)


def test_one_line_explains_why_darknets_counts_differ(cli, shapes):
    assert "not Darknet's above: Darknet matches each object" in cli("map", *shapes).out
    for options in (["-thresh", "0"], ["--fork", "hank"], ["--format", "table"]):
        assert "Darknet's above" not in cli("map", *shapes, *options).out


def test_each_failed_gate_is_reported_after_the_files_are_written(cli, shapes):
    passing_gates = ["--fail-under", "0.88", "--fail-under", "recall=0.86"]
    assert cli("map", *shapes, *passing_gates).status == 0
    failing_gates = ["--fail-under", "precision=0.8", "--fail-under", "class_ap=0.9"]
    run = cli("map", *shapes, *passing_gates, *failing_gates, "--json", "result.json")
    assert (run.status, Path("result.json").exists()) == (1, True)
    assert re.findall(r"failed: (.*) is", run.err) == [
        "precision",
        "AP of square",
        "AP of triangle",
    ]


def test_markdown_has_the_map_the_failed_gates_and_literal_class_names(cli, shapes):
    Path("cfg/shapes.names").write_text("a|b\n<i>*c*\ntriangle\n")
    run = cli("map", *shapes, "--format", "markdown", "--fail-under", "0.9", "--by", "folder")
    lines = run.out.splitlines()
    assert (run.status, lines[0][:16]) == (1, "### mAP 88.33 ± ")
    assert "**Failed:** mAP is 0.883304, under --fail-under 0.9" in lines
    first_cells = [line.split(" | ")[0][2:] for line in lines if line.startswith("| ")]
    assert first_cells[:7] == ["Class", ":--", r"a\|b", r"\<i\>\*c\*", "triangle", "All", "Group"]
