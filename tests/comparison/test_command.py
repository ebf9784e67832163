import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

import darkmap
from darkmap.inference.predictor import EnginePredictor

pytestmark = pytest.mark.inference


@pytest.fixture
def noisy_weights(shapes):
    """The path of the example's weights with noise added, which have a lower mAP."""
    data = Path(shapes[2]).read_bytes()
    values = np.frombuffer(data, "<f4", offset=20)
    noisy = values * np.random.default_rng(0).normal(1, 0.25, len(values))
    Path("noisy.weights").write_bytes(data[:20] + noisy.astype("<f4").tobytes())
    return "noisy.weights"


@pytest.fixture
def saved_rows(cli, shapes):
    """The example's detections, which are also saved as a.json, beside a.truth.json."""
    cli("map", *shapes, "--save-detections", "a.json")
    return json.loads(Path("a.json").read_text())


def run_json(cli, *arguments):
    run = cli(*arguments, "--json", "-")
    assert run.status == 0, run.err
    return json.loads(run.out)


def get_summary(run):
    return run.out.split("\n\n")[0]


def test_verdict_comes_first_and_json_has_both_results(cli, shapes, noisy_weights):
    output = cli("compare", *shapes, noisy_weights).out
    data = run_json(cli, "compare", *shapes, noisy_weights)
    delta, low, high = (f"{-100 * value:.1f}" for value in data["difference"].values())
    assert output.startswith(f"B is worse by {delta} points of mAP (95 % CI {high} to {low}).")
    assert list(data) == [
        *("format", "darkmap", "difference", "verdict", "resampled", "only_a", "only_b"),
        *("deciding_floors", "classes", "a", "b"),
    ]
    assert (data["format"], data["verdict"], len(data["classes"])) == (1, "worse", 3)
    for key, weights in ("a", shapes[2]), ("b", noisy_weights):
        assert data[key] == run_json(cli, "map", *shapes[:2], weights)
    assert data["only_a"] - data["only_b"] == data["a"]["tp"] - data["b"]["tp"]
    assert f"Only A: {data['only_a']}, " in output


@pytest.mark.usefixtures("saved_rows")
def test_source_is_a_model_or_saved_detections_in_any_format(cli, shapes, noisy_weights):
    data, cfg, weights = shapes
    cli("map", data, cfg, noisy_weights, "--save-detections", "b")
    shutil.copy(cfg, "b.cfg")
    shutil.copy(noisy_weights, "b.backup")
    expected = run_json(cli, "compare", *shapes, noisy_weights)["difference"]
    for arguments in (
        [*shapes, "b.cfg", "b.backup"],
        [*shapes, "b"],
        [data, "a.json", cfg, noisy_weights],
        [data, "a.json", "b"],
        ["a.truth.json", "a.json", "b", "--protocol", "darknet"],
        ["a.truth.json", "cfg/shapes.names", cfg, weights, "b"],
    ):
        assert run_json(cli, "compare", *arguments)["difference"] == pytest.approx(
            expected, abs=1e-4
        )
    assert run_json(cli, "compare", "a.truth.json", "a.json", "b")["a"]["protocol"] == "coco"


def test_python_function_equals_the_command(cli, shapes, noisy_weights):
    comparison = darkmap.compare(*shapes, noisy_weights, iou_thresh=0.6, by="folder")
    options = "-iou_thresh", 0.6, "--by", "folder"
    assert comparison.to_dict() == run_json(cli, "compare", *shapes, noisy_weights, *options)


def test_results_and_sources_cannot_be_mixed(shapes):
    result = darkmap.evaluate(*shapes)
    for arguments in (result, "b.json"), (shapes[0], result, result), (result, result, result, "c"):
        with pytest.raises(darkmap.DarkmapError) as exc_info:
            darkmap.compare(*arguments)
        assert exc_info.value.kind == "invalid_argument"
    with pytest.raises(darkmap.DarkmapError) as exc_info:
        darkmap.compare(result, result, size=64)
    assert exc_info.value.kind == "inapplicable_option"


def test_several_sources_are_compared_with_the_first(cli, shapes, noisy_weights):
    arguments = "compare", *shapes, shapes[2], noisy_weights, "--max-drop", 0.02
    run = cli(*arguments, "--json", "out.json")
    data = json.loads(Path("out.json").read_text())
    verdicts = [(item["label"], item["verdict"]) for item in data["comparisons"]]
    assert (run.status, verdicts) == (1, [("B", "unclear"), ("C", "worse")])
    assert "C is worse" in get_summary(run) and "97.5 % CI" in get_summary(run)
    assert "C: mAP drops" in run.err and "B: mAP drops" not in run.err


def test_model_against_itself_passes_every_gate(cli, shapes):
    metrics = "map", "map_50_95", "precision", "recall", "f1", "class_ap"
    data = run_json(
        cli, "compare", *shapes, shapes[2], *(f"--max-drop={name}=0" for name in metrics)
    )
    assert (data["difference"], data["verdict"]) == ({"map": 0, "low": 0, "high": 0}, "unclear")


def test_each_source_has_its_own_class_names(cli, shapes):
    Path("truth").mkdir()
    Path("truth/1.txt").write_text("cat 10 10 50 50\ndog 60 60 90 90\n")
    for source, names in ("a", ["cat", "dog"]), ("b", ["bird", "dog", "cat"]):
        Path(source).mkdir()
        Path(f"{source}.names").write_text("\n".join(names))
        rows = f"{names.index('cat')} 0.9 10 10 50 50\n{names.index('dog')} 0.8 60 60 90 90\n"
        Path(source, "1.txt").write_text(rows)
    data = run_json(cli, "compare", "truth", "a.names", "a", "b.names", "b")
    assert (data["a"]["map"], data["b"]["map"]) == (1, 1)


def test_first_source_does_not_name_the_classes_of_unnamed_labels(cli, shapes):
    shutil.copytree("cfg/shapes", "dataset/labels")
    Path("cfg/swapped.names").write_text("square\ncircle\ntriangle\n")
    a, b = (("cfg/shapes.names", *shapes[1:]), ("cfg/swapped.names", *shapes[1:]))
    for first, second in (a, b), (b, a):
        assert cli("compare", "dataset/labels", *first, *second).error.kind == "class_mismatch"


def test_models_decode_each_image_once(cli, shapes, noisy_weights, monkeypatch):
    calls, decode = [], cv2.imdecode
    monkeypatch.setattr(cv2, "imdecode", lambda *arguments: calls.append(1) or decode(*arguments))
    assert cli("compare", *shapes, shutil.copy(shapes[1], "b.cfg"), noisy_weights).status == 0
    assert len(calls) == 48


@pytest.mark.usefixtures("saved_rows")
@pytest.mark.parametrize("truth", ["cfg/shapes.data", "a.truth.json"])
def test_skipped_images_are_excluded_from_all_sources(cli, shapes, truth):
    Path("cfg/shapes/002.jpg").write_bytes(b"corrupt")
    Path("cfg/shapes/005.jpg").unlink()
    sources = "cfg/shapes.names", *shapes[1:], "a.json"
    data = run_json(cli, "compare", truth, *sources, "--skip-unreadable", "--by", "folder")
    assert (data["a"]["images"], data["b"]["images"], data["difference"]["map"]) == (46, 46, 0)


def test_gate_fails_after_the_files_are_written(cli, shapes, noisy_weights):
    arguments = "compare", *shapes, noisy_weights, "--json", "out.json", "--report", "report"
    run = cli(*arguments, "--max-drop", 0.02)
    drop = -json.loads(Path("out.json").read_text())["difference"]["map"]
    assert run.status == 1 and f"{drop:.6f}" in run.err
    assert Path("report/index.html").is_file()
    assert cli(*arguments, "--max-drop", drop).status == 0
    assert cli("compare", *shapes[:2], noisy_weights, shapes[2], "--max-drop", 0).status == 0


def test_lost_class_is_named_and_fails_the_class_gate(cli, shapes, saved_rows):
    rows = [row for row in saved_rows if row["category_name"] != "square"]
    Path("b.json").write_text(json.dumps(rows))
    run = cli(
        "compare", shapes[0], "a.json", "b.json", "--max-drop", 0.5, "--max-drop", "class_ap=0.5"
    )
    assert run.status == 1 and "square" in get_summary(run)
    assert run.err.count("failed") == 1 and "square" in run.err


def test_rescaled_scores_fail_the_recall_gate(cli, shapes, saved_rows):
    Path("b.json").write_text(json.dumps([row | {"score": row["score"] / 2} for row in saved_rows]))
    arguments = "compare", shapes[0], "a.json", "b.json", "-thresh", 0.5, "--max-drop"
    run = cli(*arguments, "recall=0.05")
    assert run.status == 1 and "recall" in get_summary(run)
    assert cli(*arguments, 0).status == 0


def test_model_is_not_worse_than_its_truncated_detections(cli, shapes, saved_rows):
    Path("b.json").write_text(json.dumps([row for row in saved_rows if row["score"] > 0.4]))
    for sources in (*shapes[1:], "b.json"), ("b.json", "a.json"):
        data = run_json(cli, "compare", shapes[0], *sources, "--max-drop", 0.001)
        assert (data["verdict"], data["deciding_floors"]["gap"]) == ("unclear", 0)


def test_summary_states_different_pipelines(shapes):
    a, b = darkmap.evaluate(*shapes), darkmap.evaluate(*shapes, nms_kind="diounms", min_score=0.01)
    assert "diounms" in str(darkmap.compare(a, b)) and "0.005 vs 0.01" in str(darkmap.compare(a, b))
    assert "pipeline" not in str(darkmap.compare(a, a))


def test_onnx_export_equals_its_weights(cli, shapes):
    darkmap.export(*shapes[1:], "shapes.onnx")
    run = cli("compare", *shapes, "shapes.onnx", "--max-drop", 0.001)
    assert run.status == 0 and "pipeline" not in get_summary(run)


def test_function_is_a_source(shapes):
    def return_no_detections(batch):
        return [(np.empty((0, 4)), [], []) for _ in batch]

    comparison = darkmap.compare(*shapes, return_no_detections)
    assert (comparison.verdict, len(comparison.collapsed_classes)) == ("worse", 3)


def test_markdown_has_the_verdict_failures_and_literal_names(cli, shapes, noisy_weights):
    Path("cfg/shapes.names").write_text("a|b\n<b>*c*</b>\n@team\n")
    run = cli("compare", *shapes, noisy_weights, "--format", "markdown", "--max-drop", "class_ap=0")
    assert run.status == 1 and run.out.startswith("**B is worse by")
    assert "**Failed:** AP of a\\|b drops" in run.out
    assert not any(text in run.out for text in ("a|b", "<b>", "*c*", "@team"))


def test_groups_can_be_resampled_whole(cli, shapes, noisy_weights):
    Path("videos.csv").write_text("".join(f"{n + 1:03},video {n // 4}\n" for n in range(48)))
    arguments = "compare", *shapes, noisy_weights, "--by", "videos.csv"
    by_image, by_video = run_json(cli, *arguments), run_json(cli, *arguments, "--resample-groups")
    assert [group["name"] for group in by_video["groups"]] == [f"video {n}" for n in range(12)]
    assert (by_image["resampled"], by_video["resampled"]) == ("images", "groups")
    assert by_video["difference"]["map"] == by_image["difference"]["map"]
    assert by_video["difference"]["low"] != by_image["difference"]["low"]
    assert cli(*arguments).out.splitlines()[-2].startswith("video 11")


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        ("CFG WEIGHTS", "invalid_argument"),
        ("WEIGHTS CFG WEIGHTS", "invalid_argument"),
        ("CFG WEIGHTS WEIGHTS CFG", "invalid_argument"),
        ("CFG a.json b.json", "invalid_argument"),
        ("CFG WEIGHTS missing.weights", "unreadable_file"),
        ("CFG WEIGHTS missing.json", "missing_file"),
        ("CFG WEIGHTS WEIGHTS --by missing.csv", "unreadable_file"),
        ("CFG WEIGHTS WEIGHTS --resample-groups", "inapplicable_option"),
        ("CFG WEIGHTS WEIGHTS --max-drop 2", "invalid_option"),
        ("CFG WEIGHTS WEIGHTS --max-drop recal=0.1", "invalid_option"),
        ("CFG WEIGHTS WEIGHTS --size 64 --size 96", "conflicting_options"),
        ("CFG WEIGHTS WEIGHTS --json CFG", "output_conflict"),
    ],
)
def test_usage_errors_precede_inference(cli, shapes, monkeypatch, arguments, kind):
    monkeypatch.delattr(EnginePredictor, "predict_batch")
    data, cfg, weights = shapes
    run = cli("compare", data, *arguments.replace("CFG", cfg).replace("WEIGHTS", weights).split())
    assert (run.status, run.out, run.error.kind) == (2, "", kind)


@pytest.mark.usefixtures("saved_rows")
def test_model_option_is_rejected_without_a_model(cli, shapes):
    run = cli("compare", shapes[0], "a.json", "a.json", "--nms", "0.6")
    assert run.error.kind == "inapplicable_option"


def test_result_json_is_not_accepted_as_detections(cli, shapes):
    cli("map", *shapes, "--json", "result.json")
    assert "--save-detections" in cli("compare", *shapes, "result.json").err


def test_classes_in_too_few_images_are_reported_as_untested(cli, shapes, noisy_weights):
    Path("subset.txt").write_text("001\n002\n003\n")
    output = cli("compare", *shapes, noisy_weights, "--image-set", "subset.txt").out
    assert output.startswith("No verdict") and "Not tested: 3 classes" in output


def test_equal_classes_in_too_few_images_have_no_interval(cli, shapes):
    Path("subset.txt").write_text("001\n002\n003\n")
    arguments = "compare", *shapes, shapes[2], "--image-set", "subset.txt"
    output = cli(*arguments).out
    assert output.startswith("B has the same mAP") and "Not tested: 3 classes" in output
    assert [row["difference"]["low"] for row in run_json(cli, *arguments)["classes"]] == [None] * 3


def test_omitted_dataset_is_named_as_the_cause(cli, shapes):
    _, cfg, weights = shapes
    assert "takes the dataset first" in cli("compare", cfg, weights, weights).err
    assert "1 source after the dataset a.json" in cli("compare", "a.json", "b.json").err
