import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from darkmap import DarkmapError
from darkmap.checking.log import ClassMetrics, DarknetReport, parse_log

ALEXEYAB_LOG = (Path(__file__).parent.parent / "data/shapes-darknet.txt").read_text()
HANK_LOG = """detections_count=728, unique_truth_count=197
\rrank=0 of ranks=728\rrank=100 of ranks=728

  Id Name                       AP      TP      FP      FN      GT       F1   AvgIoU
  -- -------------------- -------- ------- ------- ------- ------- -------- --------
   0 \x1b[1;37mcircle\x1b[0m 94.1091      50      19       5      55  80.6452  \x1b[1m58.1740\x1b[0m
   1 size 2.5000 box       86.2414      59      26      13      72  75.1592  52.6777
   2 triangle             100.0000      59      14      11      70  82.5175  61.4262

-> for conf_thresh=0.250000, precision=0.740088, recall=0.852792, F1 score=0.792453
-> for conf_thresh=0.250000, TP=168, FP=59, FN=29, average IoU=57.161785%
-> IoU threshold=75.000000%, used 11 recall points
-> mean average precision (mAP@0.75)=\x1b[1;34m88.61%\x1b[0m
"""


def make_class_metrics(*rows):
    return tuple(ClassMetrics(*row) for row in rows)


def test_alexeyab_report():
    classes = make_class_metrics((0.9418, 51, 15), (0.855, 59, 29), (0.8531, 59, 15))
    assert parse_log(ALEXEYAB_LOG) == [
        DarknetReport("alexeyab", 0.25, 0.5, 0, 716, 197, 0.883304, 169, 59, 28, 0.5689, classes)
    ]


def test_hank_report():
    classes = make_class_metrics((0.941091, 50, 19), (0.862414, 59, 26), (1, 59, 14))
    assert parse_log(HANK_LOG) == [
        DarknetReport("hank", 0.25, 0.75, 11, 728, 197, 0.8861, 168, 59, 29, 0.57161785, classes)
    ]


@pytest.mark.parametrize("text", [ALEXEYAB_LOG, HANK_LOG], ids=["alexeyab", "hank"])
@pytest.mark.parametrize("ending", ["\r\n", "\r\r\n", "\r", "\n\n", "\n[2024-05-01 12:00:01] "])
def test_line_endings_and_timestamps(text, ending):
    assert parse_log(text.replace("\n", ending)) == parse_log(text)


@given(
    st.integers(0, len(ALEXEYAB_LOG)),
    st.sampled_from(["\x1b[0m", "Total Detection Time: 26 Seconds\n", "Saving weights to a\n"]),
)
def test_stderr_lines_at_any_offset_are_ignored(offset, stderr_text):
    assert parse_log(ALEXEYAB_LOG[:offset] + stderr_text + ALEXEYAB_LOG[offset:]) == parse_log(
        ALEXEYAB_LOG
    )


@pytest.mark.parametrize(
    ("text", "first_line", "last_required_text"),
    [
        (ALEXEYAB_LOG, "unique_truth_count = 1", "0.883304, or"),
        (HANK_LOG, "unique_truth_count=1", "88.61%"),
    ],
    ids=["alexeyab", "hank"],
)
def test_truncated_log_is_rejected_unless_it_includes_the_map(text, first_line, last_required_text):
    """A prefix is parsed if it includes the mAP, and is otherwise rejected with the cause."""
    report_start = text.index(first_line) + len(first_line)
    report_end = text.index(last_required_text) + len(last_required_text)
    for length in range(report_end):
        with pytest.raises(DarkmapError) as exc_info:
            parse_log(text[:length], "darknet.log")
        expected_kind = "missing_report" if length < report_start else "incomplete_report"
        assert (exc_info.value.kind, exc_info.value.file) == (expected_kind, "darknet.log")
    [expected] = parse_log(text)
    for length in range(report_end, len(text)):
        assert parse_log(text[:length]) == [expected]


@pytest.mark.parametrize("text", [ALEXEYAB_LOG, HANK_LOG], ids=["alexeyab", "hank"])
def test_integer_of_5000_digits_is_never_parsed(text):
    """No integer of 5,000 digits is converted, or read as its first digits."""
    [expected] = parse_log(text)
    for match in re.finditer(r"(?<![\d.])\d+(?![\d.])", text):
        try:
            [report] = parse_log(text[: match.start()] + "9" * 5000 + text[match.end() :])
        except DarkmapError as error:
            assert error.kind in ("missing_report", "incomplete_report")
        else:
            # The integer is in a part that is not parsed, or in a class's line.
            assert replace(report, classes=()) == replace(expected, classes=())
    with pytest.raises(DarkmapError):
        parse_log(re.sub(r"FN ?= ?\d+", "FN = " + "9" * 5000, text))


@pytest.mark.parametrize("nan", ["-nan", "nan", "-nan(ind)"])
def test_nan_is_parsed_as_zero(nan):
    [report] = parse_log(ALEXEYAB_LOG.replace("94.18", nan).replace("0.883304", nan))
    assert report.map == report.classes[0].ap == 0


def test_reports_share_the_banner_of_their_process(caplog):
    later_log = ALEXEYAB_LOG.replace("0.883304", "0.900000")
    training_log = f" Used AVX\n{ALEXEYAB_LOG} 200: 1.5 avg loss\n{later_log}"
    reports = parse_log(f"{training_log}Darknet V5\n{HANK_LOG}{ALEXEYAB_LOG[:300]}")
    assert [report.map for report in reports] == [0.883304, 0.9, 0.8861]
    assert ["Used AVX" in report.preamble for report in reports] == [True, True, False]
    assert "incomplete report" in caplog.text


OLD_HANK_TABLE = """detections_count=716, unique_truth_count=197

  Id Name AvgPrecision  TP  FN  FP  TN Accuracy ErrorRate Precision Recall Specificity FalsePosRate
  -- ---- ------------ --- --- --- --- -------- --------- --------- ------ ----------- ------------
   0 circle    94.1831  51   4  15 116   0.8978    0.1022    0.7727 0.9273      0.8855       0.1145
   1 square    85.4998  59  13  29  -3   0.5714    0.4286    0.6705 0.8194     -0.1154       1.1154
   2 triangle  85.3083  59  11  15 184   0.9033    0.0967    0.7973 0.8429      0.9246       0.0754
"""
V5_ENDING = """
for conf_thresh=0.250000, precision=0.741228, recall=0.857868, F1 score=0.795294
for conf_thresh=0.250000, TP=169, FP=59, FN=28, average IoU=56.890000%
IoU threshold=50.000000%, used area-under-curve for each unique recall
mean average precision (mAP@0.50)=88.33%
"""
V3_ENDING = ALEXEYAB_LOG[ALEXEYAB_LOG.index("\n for conf_thresh") :]


@pytest.mark.parametrize(("ending", "expected_map"), [(V3_ENDING, 0.883304), (V5_ENDING, 0.8833)])
def test_legacy_hank_report(ending, expected_map):
    [report] = parse_log(OLD_HANK_TABLE + ending)
    assert (report.fork, report.effective_fork, report.map) == ("hank", "alexeyab", expected_map)
    assert report.classes == make_class_metrics(
        (0.941831, 51, 15), (0.854998, 59, 29), (0.853083, 59, 15)
    )


def test_hank_columns_are_identified_by_header():
    text_without_f1 = re.sub(
        r" +\S+( +\S+)$", r"\1", HANK_LOG.partition("\n\n->")[0], flags=re.MULTILINE
    )
    table = text_without_f1[text_without_f1.index("  Id") :]
    text = HANK_LOG[: HANK_LOG.index("  Id")] + table + HANK_LOG[HANK_LOG.index("\n\n->") :]
    assert "F1   " not in text
    assert parse_log(text) == parse_log(HANK_LOG)


def test_report_format_of_spring_2019():
    assert parse_log(ALEXEYAB_LOG.replace("conf_thresh", "thresh")) == parse_log(ALEXEYAB_LOG)


@pytest.mark.parametrize(
    ("ending", "iou"),
    [
        (" IoU threshold = 75 % \n mean average precision (mAP@0.75)", 0.75),
        (" mean average precision (mAP)", 0.5),
    ],
)
def test_legacy_report_has_eleven_points_and_no_class_counts(ending, iou):
    [report] = parse_log(
        "detections_count = 9, unique_truth_count = 4\nclass_id = 0, name = a, \t ap = 50.00 %\n"
        f" for thresh = 0.25, TP = 2, FP = 1, FN = 2, average IoU = 51.20 %\n{ending} = 0.5, or 50"
    )
    assert (report.points, report.iou_thresh) == (11, iou)
    assert report.classes == make_class_metrics((0.5, None, None))


def test_notebook_yields_only_darknet_output():
    def make_cell(source, *texts):
        return {"source": [source], "outputs": [{"text": text} for text in texts]}

    cells = [
        {"cell_type": "markdown", "source": ALEXEYAB_LOG},
        {"source": "show()", "outputs": [{"data": {"image/png": "AAAA"}}]},
        make_cell(
            "!./darknet detector map a b c", HANK_LOG[:90], HANK_LOG[90:].splitlines(keepends=True)
        ),
        make_cell("!darkmap map a b c", ALEXEYAB_LOG),
    ]
    text = json.dumps({"nbformat": 4, "cells": cells}, indent=1)
    assert parse_log(text) == parse_log(HANK_LOG)
    json_lines = json.dumps(ALEXEYAB_LOG.splitlines(keepends=True))
    assert [(report.map, report.points) for report in parse_log(json_lines)] == [(0.883304, 0)]
    with pytest.raises(DarkmapError, match="cannot read the notebook"):
        parse_log(text[:-9])
