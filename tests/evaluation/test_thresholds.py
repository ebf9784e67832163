"""`--thresholds` applies the per-class thresholds that `tune` chose."""

import json
from pathlib import Path

import pytest

import darkmap
from darkmap.evaluation.thresholds import load_thresholds

pytestmark = pytest.mark.inference


def get_class_counts(result):
    return {row.name: (row.tp, row.fp) for row in result.classes}


def test_each_class_is_counted_at_its_tuned_threshold(cli, shapes):
    tuning = darkmap.tune(*shapes, size=["128x96"], nms=[0.45], min_precision=0.7)
    Path("tune.json").write_text(json.dumps(tuning.to_dict()), "utf-16")
    expected = {}
    for row in tuning.to_dict()["chosen"]["classes"]:
        result = darkmap.evaluate(*shapes, thresh=row["thresh"])
        expected[row["name"]] = get_class_counts(result)[row["name"]]
    assert len(expected) == 3
    assert expected != get_class_counts(darkmap.evaluate(*shapes, thresh=tuning.threshold.thresh))
    for thresholds in ("tune.json", tuning, tuning.to_dict()):
        assert get_class_counts(darkmap.evaluate(*shapes, thresholds=thresholds)) == expected
    run = cli("map", *shapes, "--thresholds", "tune.json")
    assert f"{sum(tp for tp, _ in expected.values())} true positives" in run.out
    assert "another pipeline" not in run.err
    assert "128x96 vs 64x64" in cli("map", *shapes, "--thresholds", "tune.json", "--size", 64).err
    run = cli("map", *shapes, "--thresholds", "tune.json", "--json", "tune.json")
    assert run.error.kind == "output_conflict"


def test_other_classes_use_the_overall_threshold_unless_thresh_is_given(shapes):
    content = {
        "format": 1,
        "chosen": {"thresh": 0.6, "classes": [{"name": "circle", "thresh": 0.9}]},
    }
    for options, expected in (({}, [0.9, 0.6, 0.6]), ({"thresh": 0.1}, [0.9, 0.1, 0.1])):
        result = darkmap.evaluate(*shapes, thresholds=content, **options)
        assert result.class_thresholds.tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "circle 0.5",
        '{"format": 1, "darkmap": "0.2.0", "map": 0.5}',
        '{"format": 2, "chosen": {"thresh": 0.5, "classes": []}}',
        '{"format": 1, "chosen": {"thresh": 50, "classes": []}}',
        '{"format": 1, "chosen": {"thresh": null, "classes": []}}',
    ],
)
def test_invalid_file_is_rejected(cli, shapes, text):
    Path("tune.json").write_text(text)
    error = cli("map", *shapes, "--thresholds", "tune.json").error
    assert (error.kind, error.file) == ("invalid_file", "tune.json")


def test_quoted_numbers_are_read():
    selected_setting = {"thresh": "0.5", "classes": [{"name": "cat", "thresh": "0.75"}]}
    thresholds = load_thresholds({"format": 1.0, "chosen": selected_setting})
    assert (thresholds.default, thresholds.by_class) == (0.5, {"cat": 0.75})
