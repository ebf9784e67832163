import json
import shlex
import shutil
from pathlib import Path

import cv2
import pytest
from support.browser import run_in_browser

import darkmap
from darkmap.inference.predictor import EnginePredictor

pytestmark = pytest.mark.inference

HTML_NAME = "<img src=x onerror=alert(1)>"


def run_tune(cli, *arguments):
    run = cli("tune", *arguments, "--json", "tuning.json")
    assert run.status == 0, run.err
    return run, json.loads(Path("tuning.json").read_text())


def assert_command_reproduces(cli, run, data):
    """Run the last line of `run`, check its metrics against `data`, and return its JSON."""
    command = run.out.splitlines()[-1]
    assert command == data["command"]
    reproduced = json.loads(cli(*shlex.split(command)[1:], "--json", "-").out)
    for name in ("map", "precision", "recall", "f1"):
        assert reproduced[name] == data["chosen"][name]
    return reproduced


def test_every_setting_equals_its_own_evaluation(cli, shapes):
    run, data = run_tune(cli, *shapes, "--size", "160x128,96,128x96,96", "--nms", "0.6,0.3")
    grid = [(*size, nms) for size in ((96, 96), (128, 96), (160, 128)) for nms in (0.3, 0.6)]
    assert [(row["width"], row["height"], row["nms"]) for row in data["settings"]] == grid
    for row in data["settings"]:
        expected = darkmap.evaluate(*shapes, size=(row["width"], row["height"]), nms=row["nms"])
        assert (row["map"], row["f1"]) == (expected.map, expected.best_threshold.f1)
        assert row["milliseconds"] > 0
    assert data["format"] == 1 and run.out.count("recommended") == 1
    assert [row["name"] for row in data["chosen"]["classes"]] == ["circle", "square", "triangle"]


def test_default_settings_surround_the_cfg(shapes):
    settings = darkmap.tune(*shapes).settings
    assert [setting.size_label for setting in settings[::3]] == ["96x64", "128x96", "160x128"]
    assert [setting.nms for setting in settings[:3]] == [0.3, 0.45, 0.6]


def test_network_runs_once_per_size_and_images_are_decoded_once(shapes, monkeypatch):
    predicted, decoded = [], []
    predict_batch, decode = EnginePredictor.predict_batch, cv2.imdecode
    monkeypatch.setattr(
        EnginePredictor,
        "predict_batch",
        lambda predictor, batch: predicted.extend(batch) or predict_batch(predictor, batch),
    )
    monkeypatch.setattr(cv2, "imdecode", lambda *arguments: decoded.append(1) or decode(*arguments))
    darkmap.tune(*shapes, size=[64, 96, 128], nms=[0.2, 0.3, 0.4, 0.5, 0.6])
    assert (len(predicted), len(decoded)) == (3 * 48, 48)


@pytest.mark.parametrize(
    "options",
    [
        "--min-precision 0.8 --nms-kind iou --min-score 0.01",
        "--min-recall 0.7 -iou_thresh 0.6 -points 11 --classes circle,2 -letter_box -nogpu",
        "--protocol coco --fork hank --valid cfg/shapes --max-detections 2 --threads 1",
        "--tile --size 256x192 --tile-overlap 0.2 --engine opencv",
        "--tile 200x150 --size 128x96 --names cfg/shapes.names --rename 'square=circle'",
    ],
)
def test_last_line_reproduces_the_recommendation(cli, shapes, options):
    weights = shutil.copy(shapes[2], "-it's $(my) best; .weights")
    run, data = run_tune(cli, f"./{weights}", *shapes[:2], *shlex.split(options))
    assert assert_command_reproduces(cli, run, data)["run"] == data["run"]


def test_python_values_become_a_command_where_possible(cli, shapes):
    options = {"size": 96, "tile": (200, 150), "classes": iter(["circle", 1])}
    tuning = darkmap.tune(*shapes[:2], Path(shutil.copy(shapes[2], "-a.weights")), **options)
    assert "./-a.weights --tile 200x150 --classes circle,1 --size 96x96" in tuning.command
    reproduced = json.loads(cli(*shlex.split(tuning.command)[1:], "--json", "-").out)
    assert reproduced["map"] == tuning.chosen.map
    result = tuning.chosen.result
    assert darkmap.tune(result.truth, result.detections).command is None


def test_output_names_the_pipeline(cli, shapes):
    run, data = run_tune(
        cli, *shapes, "--size", 96, "--nms", 0.6, "--nms-kind", "diounms", "-letter_box"
    )
    assert data["pipeline"] in run.out
    assert all(value in data["pipeline"] for value in ("letterboxed", "diounms", "0.6", "0.005"))


def test_onnx_model_keeps_its_fixed_size(cli, shapes):
    darkmap.export(*shapes[1:], "shapes.onnx")
    run, data = run_tune(cli, shapes[0], "shapes.onnx", "--report", "page")
    assert [(row["width"], row["nms"]) for row in data["settings"]] == [
        (128, 0.3),
        (128, 0.45),
        (128, 0.6),
    ]
    assert_command_reproduces(cli, run, data)
    assert (
        cli("tune", shapes[0], "shapes.onnx", "--size", "64,96").error.kind == "inapplicable_option"
    )


def test_function_gets_score_thresholds(shapes, tmp_path):
    result = darkmap.evaluate(*shapes)
    detections = result.detections.to_format("xyxy", result.truth.image_sizes)
    by_image = (detections[detections.image == image] for image in range(result.images))

    def replay_detections(batch):
        return [
            (rows.boxes, rows.score, rows.class_id)
            for _, rows in zip(batch, by_image, strict=False)
        ]

    tuning = darkmap.tune(shapes[0], replay_detections)
    assert (len(tuning.settings), tuning.chosen.width, tuning.command) == (1, None, None)
    assert tuning.threshold.thresh == result.best_threshold.thresh
    assert tuning.save_report(tmp_path / "page").is_file()


def test_saved_detections_get_only_score_thresholds(cli, shapes):
    cli("map", *shapes, "--save-detections", "saved.json")
    run, data = run_tune(
        cli, "saved.truth.json", "saved.json", "--min-recall", 0.6, "--report", "page"
    )
    assert data["command"].startswith("darkmap score saved.truth.json saved.json --thresh")
    assert data["chosen"]["min_recall"] >= 0.6 and data["chosen"]["width"] is None
    assert_command_reproduces(cli, run, data)
    assert "Accuracy against time" not in Path("page/index.html").read_text("utf-8")
    assert cli("tune", shapes[0], "saved.json", "--size", 96).error.kind == "inapplicable_option"


def test_thresholds_option_reproduces_the_combined_metrics(cli, shapes):
    _, data = run_tune(cli, *shapes, "--size", "128x96", "--nms", 0.45, "--min-precision", 0.75)
    applied = json.loads(cli("map", *shapes, "--thresholds", "tuning.json", "--json", "-").out)
    for name in ("precision", "recall", "f1"):
        assert applied[name] == pytest.approx(data["chosen"]["combined"][name])
    assert applied["precision"] != data["chosen"]["precision"]


def test_class_needs_enough_objects_for_a_threshold(cli, shapes):
    Path("subset.txt").write_text("\n".join(Path("cfg/shapes.txt").read_text().split()[:22]))
    run, data = run_tune(cli, *shapes, "--valid", "subset.txt")
    classes = darkmap.evaluate(*shapes, valid="subset.txt").classes
    expected = [row.name for row in classes if row.truths >= 30]
    assert [row["name"] for row in data["chosen"]["classes"]] == expected and 0 < len(expected) < 3
    assert "30 objects" in run.out


def test_unreachable_objective_is_reported_with_the_closest(cli, shapes):
    run, data = run_tune(cli, *shapes, "--min-recall", "0.999")
    assert not data["chosen"]["meets_aim"] and data["aim"] == {"figure": "recall", "least": 0.999}
    reachable_recall = run.out.partition("the closest that can is recall of ")[2].split()[0]
    assert run_tune(cli, *shapes, "--min-recall", reachable_recall)[1]["chosen"]["meets_aim"]


def test_no_threshold_without_a_tp(cli, shapes):
    run, data = run_tune(cli, *shapes, "-iou_thresh", "1", "--report", "page")
    assert data["chosen"]["thresh"] is None and "No detection is a TP" in run.out


def test_groups_are_resampled_whole(cli, shapes):
    Path("videos.csv").write_text("".join(f"{n + 1:03},video {n // 12}\n" for n in range(48)))
    run, data = run_tune(
        cli, *shapes, "--by", "videos.csv", "--resample-groups", "--report", "page"
    )
    assert (data["resampled"], data["chosen"]["min_precision"]) == ("groups", 0)
    assert "4 groups" in run.out


def test_dataset_warning_is_logged_once(cli, shapes):
    Path("cfg/shapes/002.jpg").write_bytes(b"not an image")
    assert cli("tune", *shapes, "--skip-unreadable").err.count("002.jpg") == 1


@pytest.mark.parametrize(
    ("arguments", "kind", "value"),
    [
        ("--size 96,100", "invalid_option", "112x112"),
        ("--size 96,big", "invalid_option", "big"),
        ("--size ,", "invalid_option", "size"),
        (f"--size {'96,' * 17}", "limit_exceeded", "17"),
        ("--nms 0.3,45", "invalid_option", "45"),
        ("--nms 0.3;0.4", "invalid_option", "0.3;0.4"),
        ("--min-precision 90", "invalid_option", "--min-precision must be a fraction"),
        ("--min-precision 0.9 --min-recall 0.9", "conflicting_options", "--min-recall"),
        ("-thresh 0.5", "inapplicable_option", "--thresh"),
        ("--scores raw", "inapplicable_option", "--scores"),
        ("--by folder", "inapplicable_option", "--resample-groups"),
        ("--resample-groups", "inapplicable_option", "--by"),
        ("cfg/shapes.weights", "invalid_argument", "2"),
        ("--json cfg/shapes.cfg", "output_conflict", "shapes.cfg"),
    ],
)
def test_usage_errors_precede_inference(cli, shapes, monkeypatch, arguments, kind, value):
    monkeypatch.delattr(EnginePredictor, "predict_batch")
    run = cli("tune", *shapes, *arguments.split())
    assert (run.status, run.out, run.error.kind) == (2, "", kind) and value in run.err


def test_result_is_rejected_with_the_arguments_that_work(shapes):
    result = darkmap.evaluate(*shapes)
    with pytest.raises(darkmap.DarkmapError, match=r"pass result\.truth and result\.detections"):
        darkmap.tune(shapes[0], result)
    assert darkmap.tune(result.truth, result.detections).chosen.map == result.map


def test_pair_of_numbers_is_an_ambiguous_size(shapes):
    with pytest.raises(darkmap.DarkmapError, match="96x128") as exc_info:
        darkmap.tune(*shapes, size=(96, 128))
    assert exc_info.value.kind == "invalid_option"


def test_phone_shows_the_recommendation_without_scrolling(cli, shapes):
    Path("cfg/shapes.names").write_text(f"{HTML_NAME}\nsquare\ntriangle\n")
    _, data = run_tune(cli, *shapes, "--min-precision", "0.8", "--report", "page")
    script = """
        observed.pointCount = queryAll("#settings .point").length;
        observed.selected = getTexts(".point.selected title")[0].split(":")[0];
        observed.recommendedCount = queryAll("tr.recommended").length;
        observed.className = getTexts("#thresholds tbody th span")[2];
        observed.command = getTexts("pre")[0];
        observed.overflowCount = [document.documentElement, ...queryAll("main .scroll")]
          .filter((element) => element.scrollWidth > element.clientWidth).length;
    """
    assert run_in_browser(Path("page/index.html"), script, width=390) == {
        "pointCount": 18,
        "selected": "{width}x{height} with NMS {nms}".format_map(data["chosen"]),
        "recommendedCount": 1,
        "className": HTML_NAME,
        "command": data["command"],
        "overflowCount": 0,
    }
    assert json.loads(Path("page/tuning.json").read_text()) == data


def test_notebook_and_metrics_show_the_recommendation(shapes):
    Path("cfg/shapes.names").write_text(f"{HTML_NAME}\nsquare\ntriangle\n")
    tuning = darkmap.tune(*shapes, size=96)
    html, metrics = tuning._repr_html_(), tuning.to_metrics()
    assert f"Use {tuning.chosen}" in html and "&lt;img" in html and "<img" not in html
    assert {type(value) for value in metrics.values()} == {float}
    assert (metrics["width"], metrics["combined/f1"]) == (96, tuning.combined.f1)


def test_one_result_is_retained_for_each_size(shapes):
    settings = darkmap.tune(*shapes, size=[64, 128], nms=[0.2, 0.3, 0.4, 0.5]).settings
    assert [setting.width for setting in settings if hasattr(setting, "result")] == [64, 128]


def test_few_photos_are_no_evidence_for_a_smaller_size(corpus, tmp_path):
    model, directory = corpus / "models/fastest-xl-coco", corpus / "coco206"
    paths = [directory / name for name in (directory / "valid.txt").read_text().split()[150:200]]
    (tmp_path / "subset.txt").write_text("\n".join(map(str, paths)))
    files = directory / "obj.data", model.with_suffix(".cfg"), model.with_suffix(".weights")
    tuning = darkmap.tune(*files, valid=tmp_path / "subset.txt", nms=0.45)
    assert tuning.chosen.width >= 320 > tuning.settings[0].width
