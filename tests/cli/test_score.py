"""`darkmap score`, and the outputs that it shares with `darkmap map`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.scenes import make_scene, run_pycocotools
from support.writers import write_text_truth

from darkmap.formats.coco import write_coco_truth
from darkmap.formats.coco_results import write_coco_results


@pytest.fixture
def coco_paths(tmp_path):
    """Return the paths of a scene's ground truth and detections, in COCO's formats."""
    truth, detections = make_scene()
    write_coco_truth(tmp_path / "truth.json", truth)
    write_coco_results(tmp_path / "results.json", detections, truth)
    return tmp_path / "truth.json", tmp_path / "results.json"


def run_json(cli, *arguments):
    run = cli(*arguments, "--json", "-")
    assert run.status == 0, run.err
    return json.loads(run.out)


def test_class_table(cli, tmp_path):
    (tmp_path / "t").mkdir()
    (tmp_path / "t/a.txt").write_text("猫 0 0 9 9\n猫 20 20 29 29\n", "utf-8")
    (tmp_path / "t/b.txt").write_text("dog 0 0 9 9 difficult\n", "utf-8")
    (tmp_path / "a.txt").write_text("猫 0.9 0 0 9 7\ndog 0.8 0 0 9 9\n", "utf-8")
    assert cli("score", tmp_path / "t", tmp_path / "a.txt").out.splitlines()[:11] == [
        "Protocol voc12: area under the envelope; boxes include their last pixel",
        "",
        "Class   AP %  Truths  TP  FP  FN  Precision  Recall     F1",
        "dog        -       0   0   1   0      0.000       -  0.000",
        "猫     50.00       2   1   0   1      1.000   0.500  0.667",
        "----------------------------------------------------------",
        "All    50.00       2   1   1   1      0.500   0.500  0.500",
        "",
        "mAP = 0.500000 (50.00 %), the mean of 1 class at IoU 0.5",
        "Above score 0.25, best match first: 1 true positive, 1 false positive, 1 false negative",
        "Mean IoU of the true positives: 80.00 %",
    ]


def test_coco_lines_equal_pycocotools_at_any_iou_thresh(cli, coco_paths):
    run = cli("score", *coco_paths, "-iou_thresh", "0.8")
    assert "\n".join(run_pycocotools(*coco_paths)[1]) in run.out
    assert "-iou_thresh sets only the IoU of TP" in run.err
    assert "at IoU 0.8," in run.out


def test_all_protocols_equal_each_protocol_alone(cli, coco_paths):
    combined = run_json(cli, "score", *coco_paths, "--protocol", "all")
    assert combined["protocol"] == "coco"
    names = ["coco", "darknet", "voc07", "voc12", "ssd", "ultralytics"]
    expected = [run_json(cli, "score", *coco_paths, "--protocol", name)["map"] for name in names]
    assert [combined["protocols"][name]["map"] for name in names] == expected
    lines = cli("score", *coco_paths, "--protocol", "all").out.splitlines()
    assert lines[-9].split() == ["mAP", *(f"{100 * value:.2f}" for value in expected)]
    assert [line.split(":")[0] for line in lines[-6:]] == names


def test_zero_map_is_explained(cli, coco_paths):
    coco_paths[1].write_text("[]")
    assert "no detections" in cli("score", *coco_paths).err


@pytest.mark.parametrize(
    ("flag", "target", "cause"),
    [
        ("--json", "results.json", "it is an input"),
        ("--json", "text/../text/001.txt", "it is an input"),
        ("--json", "text", "it is a directory"),
        ("--json", "results.json/x.json", "is a file"),
        ("--report", "results.json", "is a file"),
    ],
)
def test_outputs_are_validated_before_scoring(cli, coco_paths, tmp_path, flag, target, cause):
    write_text_truth(tmp_path / "text", make_scene()[0])
    run = cli("score", tmp_path / "text", coco_paths[1], flag, tmp_path / target)
    assert (run.status, run.out, run.error.kind) == (2, "", "output_conflict")
    assert cause in run.err


def test_report_is_written(cli, coco_paths, tmp_path):
    assert cli("score", *coco_paths, "--report", tmp_path / "report").status == 0
    assert "traffic light" in (tmp_path / "report/index.html").read_text("utf-8")


def test_markdown_for_many_classes_fits_in_a_pull_request_comment(cli, tmp_path):
    (tmp_path / "t").mkdir()
    (tmp_path / "t/a.txt").write_text("".join(f"c{i} 0 0 9 9\n" for i in range(2000)))
    (tmp_path / "a.txt").write_text("c0 0.9 0 0 9 9\n")
    output = cli("score", tmp_path / "t", tmp_path / "a.txt", "--format", "markdown").out
    assert len(output) < 65_536
    assert all(text in output for text in ("<details>", "| All | 0.05 |", "1,800 rows"))


def test_no_heavy_library_is_imported(coco_paths):
    expensive_modules = "{'cv2', 'onnx', 'PIL', 'matplotlib', 'jinja2'} & sys.modules.keys()"
    code = f"import sys, darkmap.cli; print(darkmap.cli.main(sys.argv[1:]), {expensive_modules})"
    output = subprocess.check_output([sys.executable, "-c", code, "score", *coco_paths], text=True)
    assert output.endswith("0 set()\n")


@pytest.mark.inference
def test_saved_detections_score_as_the_model_does(cli, shapes):
    def get_class_aps(*arguments):
        results = run_json(cli, *arguments, "--protocol", "all")["protocols"]
        return {name: [row["ap"] for row in result["classes"]] for name, result in results.items()}

    expected = get_class_aps("map", *shapes, "--save-detections", "out/saved.json")
    assert get_class_aps("score", "out/saved.truth.json", "out/saved.json") == expected
    assert get_class_aps("score", shapes[0], "out/saved.json") == expected
    reference = run_pycocotools(Path("out/saved.truth.json"), Path("out/saved.json"))[0]
    actual = run_json(cli, "map", *shapes, "--protocol", "coco", "--save-detections", "voc")
    assert actual["map"] == pytest.approx(reference[0], abs=1e-12)
    assert get_class_aps("score", shapes[0], "voc") == expected
