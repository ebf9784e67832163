"""OutputPlan replaces only earlier outputs, for Python callers as for the command line."""

import hashlib
import json
import os
import zipfile
from itertools import count
from pathlib import Path

import pytest

import darkmap
from darkmap import DarkmapError
from darkmap.output import RESULT_FILE, OutputPlan, ReportKind
from darkmap.output.plan import REPORT_MANIFEST

RESULT_JSON = '{"format": 1, "darkmap": "0.2.0", "detections": 3}'
UNUSED_PROCESS_ID = 999_999_999


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in paths
        if path.name != REPORT_MANIFEST
    }


def write_report(directory, files, kind=ReportKind.RESULT):
    return OutputPlan().write_report(directory, kind, files)


def get_conflict(function, *arguments):
    with pytest.raises(DarkmapError) as raised:
        function(*arguments)
    assert raised.value.kind == "output_conflict"
    return raised.value


@pytest.mark.parametrize("name", ["index.html", "result.json"])
def test_foreign_file_rejects_report_before_any_write(tmp_path, name):
    (tmp_path / name).write_bytes(b"user data")
    assert name in str(get_conflict(OutputPlan().add_report, tmp_path, ReportKind.RESULT))
    get_conflict(write_report, tmp_path, {"a.csv": b"1", name: b"2"})
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_edited_file_is_neither_replaced_nor_deleted(tmp_path):
    write_report(tmp_path, {"a.csv": b"1", "b.csv": b"1"})
    (tmp_path / "a.csv").write_bytes(b"edited")
    assert "a.csv" in str(get_conflict(write_report, tmp_path, {"a.csv": b"2"}))
    write_report(tmp_path, {"c.csv": b"2"})
    assert read_files(tmp_path) == {"a.csv": b"edited", "c.csv": b"2"}


def test_report_of_another_kind_is_not_replaced(tmp_path):
    write_report(tmp_path, {"tuning.json": b"1"}, ReportKind.TUNING)
    assert "`tune`" in str(get_conflict(write_report, tmp_path, {"result.json": b"2"}))
    assert read_files(tmp_path) == {"tuning.json": b"1"}


@pytest.mark.parametrize("exception", [OSError(28, "No space"), KeyboardInterrupt()])
@pytest.mark.parametrize(
    ("function_name", "failing_call"),
    [*(("fsync", index) for index in range(3)), *(("replace", index) for index in range(6))],
)
def test_directory_is_replaced_atomically(
    tmp_path, monkeypatch, exception, function_name, failing_call
):
    def fail_once(*arguments):
        if next(call_indices) == failing_call:
            raise exception
        original_function(*arguments)

    original_function, call_indices = getattr(os, function_name), count()
    write_report(tmp_path, {"a": b"1", "b": b"1"})
    with monkeypatch.context() as patch, pytest.raises((DarkmapError, KeyboardInterrupt)):
        patch.setattr(os, function_name, fail_once)
        write_report(tmp_path, {"c": b"2", "b": b"2"})
    assert read_files(tmp_path) == {"a": b"1", "b": b"1"}
    write_report(tmp_path, {"d": b"3"})
    assert read_files(tmp_path) == {"d": b"3"}


def test_manifest_cannot_name_file_outside_its_directory(tmp_path):
    (tmp_path / "user").write_bytes(b"1")
    (tmp_path / "report").mkdir()
    sha256 = hashlib.sha256(b"1").hexdigest()
    manifest = f"{sha256}  ../user\n{sha256}  {tmp_path / 'user'}\ninvalid\n"
    (tmp_path / "report" / REPORT_MANIFEST).write_text(manifest)
    write_report(tmp_path / "report", {"a": b"2"})
    assert read_files(tmp_path) == {"user": b"1", "report/a": b"2"}


def test_rerun_deletes_only_abandoned_temporary_files(tmp_path):
    write_report(tmp_path, {"a": b"report"})
    stale_files = {
        f".darkmap-{UNUSED_PROCESS_ID}-01.partial": b"incomplete",
        f".darkmap-{UNUSED_PROCESS_ID}-02.backup": b"report",
    }
    retained_files = {
        f".darkmap-{os.getpid()}-03.partial": b"in use",
        f".darkmap-{UNUSED_PROCESS_ID}-04.backup": b"the only copy of a label file",
    }
    for name, data in (stale_files | retained_files).items():
        (tmp_path / name).write_bytes(data)
    write_report(tmp_path, {"a": b"new"})
    assert read_files(tmp_path) == {"a": b"new", **retained_files}


def test_file_is_rejected_as_directory(tmp_path):
    (tmp_path / "report.html").write_bytes(b"")
    error = get_conflict(OutputPlan().add_report, tmp_path / "report.html", ReportKind.RESULT)
    assert error.file == str(tmp_path / "report.html")


@pytest.mark.parametrize(
    "content",
    [
        [{"image_id": 1, "category_id": 1, "bbox": [0, 0, 1, 1], "score": 0.5}],
        {"info": {"notes": "x" * 100_000}, "annotations": []},
        {"shapes": [{"label": "cat", "points": [[0, 0], [1, 1]]}]},
        {"file": [{"filename": "a.jpg", "predictions": []}]},
        [{"frame_id": 1, "objects": []}],
        [[0, 1, 0.9, 10, 10, 20, 20]],
        {"format": 1, "darkmap": "0.3.0", "findings": [{"id": "a", "decision": "accept"}]},
    ],
    ids=["coco-results", "late-key", "labelme", "hank", "darknet", "rows", "reviewed-audit"],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_json_with_labels_detections_or_decisions_is_not_replaced(tmp_path, content, encoding):
    path = tmp_path / "existing.json"
    path.write_text(json.dumps(content), encoding)
    get_conflict(OutputPlan().write_file, path, b"new", RESULT_FILE)
    assert json.loads(path.read_bytes()) == content


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", ""),
        ("a.txt", "\n"),
        ("a.json", "{}"),
        ("a.json", "stale"),
        ("a.out", RESULT_JSON),
    ],
)
def test_empty_file_or_earlier_result_is_replaced(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    OutputPlan().write_file(tmp_path / name, b"new", RESULT_FILE)
    assert (tmp_path / name).read_bytes() == b"new"


def test_input_is_protected_under_any_of_its_names(tmp_path):
    (tmp_path / "input.json").write_text(RESULT_JSON)
    (tmp_path / "link.json").hardlink_to(tmp_path / "input.json")
    get_conflict(
        OutputPlan([tmp_path / "input.json"]).add_file, tmp_path / "link.json", RESULT_FILE
    )


def test_input_that_is_added_after_the_output_is_protected(tmp_path):
    (tmp_path / "input.json").write_text(RESULT_JSON)
    plan = OutputPlan()
    plan.add_file(tmp_path / "input.json", RESULT_FILE)
    get_conflict(plan.add_inputs, [tmp_path / "input.json"])


def test_archive_of_an_input_is_protected(tmp_path):
    zipfile.ZipFile(tmp_path / "set.zip", "w").close()
    plan = OutputPlan([tmp_path / "set.zip/a.txt"])
    assert "input" in str(get_conflict(plan.add_file, tmp_path / "set.zip", RESULT_FILE))


def test_nonempty_directory_is_rejected_where_an_empty_one_is_required(tmp_path):
    OutputPlan().add_empty_directory(tmp_path)
    (tmp_path / "a").touch()
    get_conflict(OutputPlan().add_empty_directory, tmp_path)


@pytest.mark.inference
def test_save_report_does_not_replace_an_input(shapes):
    darkmap.evaluate(*shapes).save_report("report")
    original = Path("report/missed.txt").read_bytes()
    result = darkmap.evaluate(*shapes, valid="report/missed.txt")
    assert Path(get_conflict(result.save_report, "report").file) == Path("report/missed.txt")
    assert Path("report/missed.txt").read_bytes() == original


def test_empty_output_path_is_not_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DarkmapError, match="empty"):
        write_report("", {"index.html": b"page"})
    assert not any(tmp_path.iterdir())


def test_output_inside_a_planned_file_is_rejected_in_either_order(tmp_path):
    plan = OutputPlan()
    plan.add_file(tmp_path / "out", RESULT_FILE)
    get_conflict(plan.add_report, tmp_path / "out/report", ReportKind.RESULT)
    plan = OutputPlan()
    plan.add_report(tmp_path / "out/report", ReportKind.RESULT)
    plan.add_file(tmp_path / "out/metrics.json", RESULT_FILE)
    get_conflict(plan.add_file, tmp_path / "out", RESULT_FILE)
