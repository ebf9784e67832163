"""Files that earlier releases wrote are still read, and their JSON keys keep their meaning."""

import json
import re
import shutil
from pathlib import Path

import pytest

import darkmap

RELEASE_0_1 = Path(__file__).parent / "data/released-0.1.0"
RELEASE_0_2 = Path(__file__).parent / "data/released-0.2.0"
ENGINE_FLAGS = ("--engine", "opencv", "--device", "cpu")


def read_json(path):
    return json.loads(Path(path).read_text("utf-8"))


def flatten_json(value, pointer=""):
    """Yield the JSON pointer and the value of each scalar in `value`."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from flatten_json(value[key], f"{pointer}/{key}")
    else:
        yield pointer, value


def assert_compatible(released_path, current, changed_keys=()):
    """Assert that `current` has every released key, with equal values except at `changed_keys`."""
    expected, actual = dict(flatten_json(read_json(released_path))), dict(flatten_json(current))
    assert expected.keys() - actual.keys() == set()
    changed_pattern = re.compile(f"/({'|'.join(['darkmap', *changed_keys])})$")
    pointers = [pointer for pointer in expected if not changed_pattern.search(pointer)]
    assert {pointer: actual[pointer] for pointer in pointers} == pytest.approx(
        {pointer: expected[pointer] for pointer in pointers}, abs=1e-5
    )


@pytest.mark.inference
def test_result_json_keeps_its_keys_and_values(shapes):
    shutil.copy(RELEASE_0_1 / "three.txt", "three.txt")
    result = darkmap.evaluate(*shapes, valid="three.txt", engine="opencv", device="cpu")
    assert_compatible(RELEASE_0_1 / "result.json", result.to_dict())


@pytest.mark.parametrize("directory", [RELEASE_0_1, RELEASE_0_2 / "saved"], ids=["0.1", "0.2"])
@pytest.mark.parametrize("name", ["found.json", "voc"])
def test_saved_detections_are_read_completely(directory, name):
    expected = read_json(RELEASE_0_1 / "result.json")
    result = darkmap.score(directory / "found.truth.json", directory / name, "darknet")
    assert len(result.truth) == expected["truths"]
    assert len(result.detections) == expected["detections"]
    assert [row.ap for row in result.classes] == [row["ap"] for row in expected["classes"]]


@pytest.mark.inference
def test_compare_json_keeps_its_keys_and_values(cli, shapes):
    cli("map", *shapes, *ENGINE_FLAGS, "--size", 96, "--save-detections", "small.json")
    run = cli("compare", *shapes, "small.json", *ENGINE_FLAGS, "--json", "-")
    assert_compatible(RELEASE_0_2 / "compare.json", json.loads(run.out))


@pytest.mark.inference
def test_tune_json_keeps_its_keys_and_values(cli, shapes):
    run = cli("tune", *shapes, *ENGINE_FLAGS, "--size", "96,128x96", "--nms", 0.45, "--json", "-")
    changed_keys = ["milliseconds", "min_precision", "min_recall"]  # the bounds are now stricter
    assert_compatible(RELEASE_0_2 / "tune.json", json.loads(run.out), changed_keys)


@pytest.mark.inference
def test_audit_json_keeps_its_keys_and_values(cli, shapes):
    run = cli("audit", *shapes, *ENGINE_FLAGS, "--min-certainty", 0, "--json", "-")
    assert_compatible(RELEASE_0_2 / "audit.json", json.loads(run.out), ["message", "advice"])


@pytest.mark.inference
def test_tune_json_is_accepted_as_thresholds(shapes):
    path = RELEASE_0_2 / "tune.json"
    result = darkmap.evaluate(*shapes, thresholds=path)
    actual = {row.name: (row.precision, row.recall) for row in result.classes}
    rows = read_json(path)["chosen"]["classes"]
    assert actual == {row["name"]: (row["precision"], row["recall"]) for row in rows}


@pytest.mark.inference
def test_audit_json_is_accepted_as_a_baseline(shapes):
    def list_finding_ids(baseline):
        audit = darkmap.audit(*shapes, baseline=baseline, min_certainty=0)
        return [finding.id for finding in audit.findings]

    all_ids = list_finding_ids(None)
    assert list_finding_ids(RELEASE_0_2 / "audit.json") == all_ids  # it has no decisions
    review = read_json(RELEASE_0_2 / "audit.json")
    review["findings"][0]["decision"] = "reject"
    assert list_finding_ids(review) == all_ids[1:]


@pytest.mark.parametrize("name", ["compare.json", "tune.json", "audit.json"])
def test_json_output_is_replaced_by_a_rerun(cli, tmp_path, name):
    path = shutil.copy(RELEASE_0_2 / name, tmp_path)
    cli("score", RELEASE_0_1 / "found.truth.json", RELEASE_0_1 / "found.json", "--json", path)
    assert read_json(path)["images"] == 3


def test_report_is_replaced_by_a_rerun(cli, shapes):
    """The stored report is of `score --by folder`. Its large files were deleted."""
    shutil.copytree(RELEASE_0_2 / "report", "report")
    shutil.copytree(RELEASE_0_2 / "saved", ".", dirs_exist_ok=True)
    arguments = ("score", "found.truth.json", "found.json", "--report", "report")
    Path("report/notes.txt").write_text("not part of the report")

    assert cli(*arguments, "--classes", "square").status == 0
    assert [row["name"] for row in read_json("report/result.json")["classes"]] == ["square"]
    assert not Path("report/groups.csv").exists()
    assert not Path("report/classes/0-circle.svg").exists()
    assert Path("report/notes.txt").exists()


def test_report_keeps_its_csv_files_and_json_keys(cli, shapes):
    shutil.copytree(RELEASE_0_2 / "saved", ".", dirs_exist_ok=True)
    cli("score", "found.truth.json", "found.json", "--by", "folder", "--report", "report")
    assert_compatible(RELEASE_0_2 / "report/result.json", read_json("report/result.json"))
    expected_headers = {
        path.name: path.read_text().splitlines()[0] for path in RELEASE_0_2.glob("report/*.csv")
    }
    assert len(expected_headers) == 7
    for name, header in expected_headers.items():
        assert Path("report", name).read_text().startswith(header)
