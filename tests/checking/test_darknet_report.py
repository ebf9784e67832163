from pathlib import Path

import pytest

pytestmark = pytest.mark.inference

DARKNET_LOG_PATH = Path(__file__).parent.parent / "data" / "shapes-darknet.txt"


def test_output_equals_darknet_output(cli, shapes):
    assert cli("map", *shapes).out.startswith(DARKNET_LOG_PATH.read_text())


def test_recall_points(cli, shapes):
    assert (
        " IoU threshold = 50 %, used 11 Recall-points \n"
        " mean average precision (mAP@0.50) = 0.841015, or 84.10 % \n"
    ) in cli("map", *shapes, "-points", 11).out


def test_nan_is_printed_as_zero(cli, shapes):
    out = cli("map", *shapes, "-thresh", 1).out
    assert "precision = 0.00, recall = 0.00, F1-score = 0.00 \n" in out
    assert "TP = 0, FP = 0, FN = 197, average IoU = 0.00 % \n" in out


def test_difficult_objects_are_counted_as_in_darknet(cli, shapes):
    Path("hard").mkdir()
    for label in Path("cfg/shapes").glob("*.txt"):
        lines = label.read_text().splitlines(keepends=True)
        Path("hard", label.name).write_text("".join(lines[:1]))
        label.write_text("".join(lines[1:]))
    Path("hard.txt").write_text(Path("cfg/shapes.txt").read_text().replace("cfg/shapes", "hard"))
    Path(shapes[0]).write_text(Path(shapes[0]).read_text() + "difficult = hard.txt\n")
    out = cli("map", *shapes).out
    assert "detections_count = 669, unique_truth_count = 151 " in out
    assert "TP = 125, FP = 103, FN = 26, average IoU = 40.88 %" in out
    assert "(mAP@0.50) = 0.848290," in out


def test_selected_classes_keep_their_ids_and_metrics(cli, shapes):
    out = cli("map", *shapes, "--classes", "triangle,circle").out
    expected_lines = [
        line for line in DARKNET_LOG_PATH.read_text().splitlines() if "class_id" in line
    ]
    assert [line for line in out.splitlines() if "class_id" in line] == expected_lines[::2]
    assert "unique_truth_count = 125 " in out
    assert "TP = 110, FP = 30, FN = 15," in out
    assert float(out.split("(mAP@0.50) = ")[1][:8]) == pytest.approx(
        (0.9418 + 0.8531) / 2, abs=1e-4
    )


@pytest.mark.parametrize(
    ("names", "arguments", "message"),
    [
        ("circle\nsquare\ntriangle", ["--classes", "sqare"], "did you mean square?"),
        ("circle\nsquare\ntriangle\nstar", [], "4 names, but"),
    ],
)
def test_class_errors_print_no_report(cli, shapes, names, arguments, message):
    Path("cfg/shapes.names").write_text(names)
    run = cli("map", *shapes, *arguments)
    assert (run.status, run.out) == (2, "")
    assert message in run.err


def test_hank_table_has_the_true_counts(cli, shapes):
    Path("cfg/shapes.names").write_text("a very long class name indeed\nsquare\ntriangle")
    lines = cli("map", *shapes, "--fork", "hank").out.splitlines()
    assert lines[0] == "detections_count=728, unique_truth_count=197"
    assert lines[6:8] == [
        "  Id Name                       AP      TP      FP      FN      GT       F1   AvgIoU",
        "  -- -------------------- -------- ------- ------- ------- ------- -------- --------",
    ]
    assert lines[8].startswith(
        "   0 a very long class n+  94.1091      51      18       4      55 "
    )
    assert lines[10].startswith(
        "   2 triangle              85.4686      59      14      11      70  82.5175  61.42"
    )
    assert lines[12] == (
        "-> for conf_thresh=0.250000, precision=0.753304, recall=0.868020, F1 score=0.806604"
    )
    assert lines[13].startswith(
        "-> for conf_thresh=0.250000, TP=171, FP=56, FN=26, average IoU=58.02"
    )
    assert lines[14:16] == [
        "-> IoU threshold=50.000000%, used area-under-curve for each unique recall",
        "-> mean average precision (mAP@0.50)=88.61%",
    ]


@pytest.mark.parametrize("fork", ["alexeyab", "hank"])
def test_head_ignored_by_hank_logs_a_warning(cli, shapes, fork):
    Path(shapes[1]).write_text(
        "[net]\nwidth=2\nheight=2\nchannels=3\n[convolutional]\nfilters=8\nactivation=linear\n"
        "[region]\nclasses=3\nnum=1\nanchors=1,1\nsoftmax=1\n"
    )
    weights = Path(shapes[2])
    weights.write_bytes(weights.read_bytes()[:20] + bytes(4 * (8 + 8 * 3)))
    run = cli("map", *shapes, "--fork", fork)
    assert run.status == 0
    assert ("takes no detections from [region]" in run.err) == (fork == "hank")
