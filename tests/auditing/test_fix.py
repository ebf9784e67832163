"""`fix` on the example dataset: decisions, destinations and failures."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.reviews import (
    append_lines,
    create_review,
    duplicate_first_row,
    plant_leak,
    read_rows,
    read_tree,
    write_review,
    write_rows,
)

import darkmap
from darkmap.auditing import transaction
from darkmap.datasets import load_dataset

RELEASED_AUDIT = Path(__file__).parents[1] / "data/released-0.2.0/audit-with-errors.json"
LABEL_FILE = "cfg/shapes/001.txt"


def assert_fix_fails(review, kind, data="cfg/shapes.data"):
    """Check that both destinations fail with `kind` and write nothing. Return the error."""
    original_files = read_tree(".")
    for destination in ({"out": "fixed"}, {"in_place": True}):
        with pytest.raises(darkmap.DarkmapError) as raised:
            darkmap.fix(data, review, **destination)
        assert raised.value.kind == kind
    assert read_tree(".") == original_files
    assert not Path("fixed").exists()
    return raised.value


def plant_file_errors():
    plant_leak(3)
    append_lines("cfg/shapes.txt", "cfg/shapes/004.jpg", "cfg/shapes/missing.jpg")
    Path("cfg/shapes/042.jpg").write_bytes(b"corrupt")
    shutil.copy(LABEL_FILE, "cfg/shapes/orphan.txt")
    duplicate_first_row("cfg/shapes/043.txt")
    append_lines(LABEL_FILE, "0 .5 .5 0 .2", "9 .5 .5 .2 .2", "1 1 .5 .2 .2", "2 1.3 .5 .1 .1")


@pytest.mark.parametrize("destination", [["--out", "fixed"], ["--in-place"]])
def test_accepting_every_error_leaves_a_clean_dataset(cli, project, destination):
    original_rows = read_rows(LABEL_FILE)
    plant_file_errors()
    original_files = read_tree("cfg")
    run = cli("fix", project[0], write_review(create_review(project[0])), *destination)
    assert run.status == 0
    assert "Moved 1 box, deleted 3 boxes, deleted 1 invalid row, removed 5 images." in run.out
    directory = Path("fixed" if "fixed" in destination else "cfg")
    audit = darkmap.audit(directory / "shapes.data")
    assert (audit.findings, audit.images) == ([], {"valid": 39, "train": 8})
    clipped_row = "1 0.950000 0.500000 0.100000 0.200000"
    assert read_rows(directory / "shapes/001.txt") == [*original_rows, clipped_row]
    (backup,) = [*Path("cfg/.darkmap-backup").glob("*/")] or [Path("cfg")]
    for path, data in original_files.items():
        copy_paths = path, backup / path.relative_to("cfg")
        assert data in [copy.read_bytes() for copy in copy_paths if copy.exists()]


def test_copy_links_to_the_images_and_works_from_any_directory(shapes, monkeypatch, tmp_path):
    expected_map = darkmap.evaluate(*shapes).map
    duplicate_first_row(LABEL_FILE)
    append_lines("cfg/shapes.data", "backup = runs/1  # keep")
    original_files = read_tree("cfg")
    result = darkmap.fix(shapes[0], create_review(shapes[0]), out="fixed")
    assert (result.dataset, read_tree("cfg")) == (Path("fixed/shapes.data"), original_files)
    assert "backup = runs/1  # keep" in read_rows(result.dataset)
    for line in read_rows("fixed/shapes.txt"):
        assert Path(line).is_absolute()
        assert Path(line).samefile(f"cfg/shapes/{Path(line).name}")
    # hank-ai's Darknet resolves symbolic links before it looks for the labels.
    assert len(load_dataset("fixed", {"fork": "hank"}).truth) == 197
    monkeypatch.chdir(tmp_path.parent)
    assert (
        darkmap.evaluate(tmp_path / "fixed", *(tmp_path / path for path in shapes[1:])).map
        == expected_map
    )


def test_rejected_findings_stay_dismissed_in_the_copy(shapes):
    duplicate_first_row(LABEL_FILE)
    review = create_review(*shapes, decision="reject", min_certainty=0)
    assert darkmap.fix(shapes[0], review, out="fixed").changes == []
    assert darkmap.audit("fixed", *shapes[1:], baseline=review, min_certainty=0).findings == []


def test_unreviewed_errors_are_preserved_in_the_copy(project):
    plant_file_errors()
    review = create_review(project[0], decision=None)
    darkmap.fix(project[0], review, out="fixed")
    ids = [finding.id for finding in darkmap.audit("fixed").findings]
    assert ids == [finding["id"] for finding in review["findings"]]


def test_dry_run_prints_each_change_and_counts_model_labels(cli, shapes):
    write_rows("cfg/shapes/003.txt", [])
    duplicate_first_row(LABEL_FILE)
    append_lines("cfg/shapes.names", "star")
    review = create_review(*shapes, names=["circle", "square", "triangle"])
    write_review(review)
    original_files = read_tree(".")
    run = cli("fix", shapes[0], "review.json", "--dry-run", "--out", "fixed")
    model_label_count = len(review["findings"]) - 2
    assert (run.status, read_tree(".")) == (0, original_files)
    assert f"{LABEL_FILE}:{len(read_rows(LABEL_FILE))}: delete " in run.out
    assert "cfg/shapes/003.txt: add " in run.out
    assert f"Labels taken from the model: {model_label_count}." in run.out
    assert "need a manual fix: 1 (absent_class" in run.out


def test_review_applies_after_edits_to_other_labels_and_a_move(shapes, monkeypatch):
    original_rows = read_rows(LABEL_FILE)
    duplicate_first_row(LABEL_FILE)
    review = create_review(shapes[0])
    write_rows(LABEL_FILE, ["1 .1 .1 .1 .1", *read_rows(LABEL_FILE)])
    shutil.move("cfg", "moved")
    monkeypatch.chdir("moved")
    darkmap.fix("shapes.data", review, in_place=True)
    assert read_rows("shapes/001.txt") == ["1 .1 .1 .1 .1", *original_rows]


def test_changed_label_is_an_error(shapes):
    duplicate_first_row(LABEL_FILE)
    duplicate_first_row("cfg/shapes/002.txt")
    review = create_review(shapes[0])
    write_rows(LABEL_FILE, ["1 .5 .5 .2 .2"] * 9)
    assert assert_fix_fails(review, "stale_review").file == LABEL_FILE


def test_no_finding_can_be_applied_twice(project):
    plant_file_errors()
    write_rows("cfg/shapes/008.txt", [])
    review = create_review(*project)
    darkmap.fix(project[0], review, in_place=True)
    error = assert_fix_fails(review, "stale_review")
    assert len(error.problems) == len(review["findings"])


def test_restored_image_is_not_removed(project):
    image = Path("cfg/shapes/004.jpg")
    data = image.read_bytes()
    for corrupt_image in (image.unlink, lambda: image.write_bytes(b"corrupt")):
        corrupt_image()
        review = create_review(project[0])
        image.write_bytes(data)
        assert_fix_fails(review, "stale_review")


@pytest.mark.parametrize(
    "fields",
    [
        {"decision": "reject"},
        {"id": "other", "action": "relabel_box", "suggested_class": "triangle"},
        {"id": "other", "line": 1},
    ],
    ids=["both decisions", "delete and relabel", "delete both copies"],
)
def test_conflicting_decisions_are_an_error(shapes, fields):
    write_rows(LABEL_FILE, ["0 .5 .5 .2 .2"] * 2)
    review = create_review(shapes[0])
    review["findings"].append(review["findings"][0] | fields)
    assert_fix_fails(review, "conflicting_decisions")


@pytest.mark.parametrize("keys", [["file"], ["image"], ["file", "image"]])
@pytest.mark.parametrize("is_absolute", [False, True])
def test_review_paths_do_not_lead_outside_the_dataset(shapes, keys, is_absolute):
    duplicate_first_row(LABEL_FILE)
    shutil.copytree("cfg/shapes", "outside")
    review = create_review(shapes[0])
    for key in keys:
        path = Path("cfg/../outside", Path(review["findings"][0][key]).name)
        review["findings"][0][key] = str(path.resolve() if is_absolute else path)
    review["run"]["valid"] = "outside"
    assert_fix_fails(review, "stale_review")


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"decision": "maybe"}, "invalid_file"),
        ({"box": [0, 1]}, "invalid_file"),
        ({"action": "paint"}, "invalid_file"),
        ({"action": "move_box", "suggested_box": [10, 10, 50, 50]}, "invalid_file"),
        ({"action": "move_box", "suggested_box": [0.5, 0.5, 0.2, 0.6]}, "invalid_file"),
        ({"action": "move_box", "suggested_box": [0, 0, 1, float("nan")]}, "invalid_file"),
        ({"action": "relabel_box", "suggested_class": "circel"}, "unknown_class"),
        ({"action": "remove_image", "split": "test"}, "stale_review"),
    ],
)
def test_invalid_finding_is_an_error(shapes, fields, kind):
    duplicate_first_row(LABEL_FILE)
    review = create_review(shapes[0])
    review["findings"][0] |= fields
    assert_fix_fails(review, kind)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_review_as_a_person_edits_it(shapes, encoding):
    duplicate_first_row(LABEL_FILE)
    review = create_review(shapes[0], decision=" Accept")
    review["findings"][0] |= {"split": "VALID", "message": None, "file": r"cfg\shapes\001.txt"}
    Path("review.json").write_text(json.dumps(review, indent=4), encoding, newline="\r\n")
    assert darkmap.fix(shapes[0], "review.json", dry_run=True).counts == {"delete_box": 1}


def test_removal_from_a_list_that_both_splits_share_is_an_error(shapes):
    append_lines("cfg/shapes.data", "train = cfg/shapes.txt")
    assert_fix_fails(create_review(shapes[0]), "unsupported_edit")


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        (["cfg/shapes.data"], "invalid_option"),
        (["cfg/shapes.data", "--in-place", "--out", "fixed"], "conflicting_options"),
        (["cfg/shapes.data", "--out", "cfg"], "output_conflict"),
        (["cfg/shapes", "--out", "cfg/shapes/fixed"], "output_conflict"),
        (["cfg/shapes.data", "--dry-run", "--boxes", "xyxy"], "inapplicable_option"),
        (["set.zip", "--out", "fixed"], "unsupported_format"),
    ],
)
def test_invalid_destination_exits_2(cli, shapes, arguments, kind):
    shutil.make_archive("set", "zip", "cfg/shapes")
    run = cli("fix", arguments[0], write_review(create_review(shapes[0])), *arguments[1:])
    assert (run.status, run.error.kind) == (2, kind)


def test_failed_write_in_place_restores_every_file(project, monkeypatch):
    plant_file_errors()
    review, original_files = create_review(project[0]), read_tree(".")
    write_bytes = transaction.write_bytes

    def fail_on_training_list(path, data):
        if path.name == "train.txt":
            raise KeyboardInterrupt
        write_bytes(path, data)

    monkeypatch.setattr(transaction, "write_bytes", fail_on_training_list)
    with pytest.raises(KeyboardInterrupt):
        darkmap.fix(project[0], review, in_place=True)
    assert read_tree(".") == original_files
    assert not any(Path("cfg/.darkmap-backup").glob("*/"))


# Forks one child for each kill point. A child dies just before its nth rename or deletion.
KILL_SCRIPT = """
import itertools, os, shutil, signal, sys
from darkmap import fix

def kill_at_operation(event, arguments):
    global remaining
    if event in ("os.rename", "os.remove") and os.path.exists(arguments[0]):
        if (remaining := remaining - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)

for remaining in itertools.count():
    directory = shutil.copytree("cfg", f"killed/{remaining}/cfg")
    if not (process_id := os.fork()):
        os.chdir(os.path.dirname(directory))
        sys.addaudithook(kill_at_operation)
        fix("cfg/shapes.data", "../../review.json", in_place=True)
        os._exit(0)
    if (status := os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])) != -signal.SIGKILL:
        shutil.move(f"killed/{remaining}", "finished")
        sys.exit(status)
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs fork and SIGKILL")
def test_kill_at_any_point_in_place_loses_nothing(project, monkeypatch, tmp_path):
    plant_file_errors()
    review, original_files = create_review(project[0]), read_tree("cfg")
    write_review(review)
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", KILL_SCRIPT], check=True, env=environment, timeout=300)
    monkeypatch.chdir("finished")
    fixed_files, partial_count = read_tree("cfg"), 0
    for directory in (tmp_path / "killed").iterdir():
        monkeypatch.chdir(directory)
        for path in Path("cfg").rglob(".darkmap-*.partial"):
            path.unlink()
        files, backups = read_tree("cfg"), [*Path("cfg/.darkmap-backup").glob("*/")]
        for path, data in original_files.items():
            if files.get(path) != data:
                assert files.get(path) == fixed_files.get(path)
                assert (backups[0] / path.relative_to("cfg")).read_bytes() == data
        if files not in (original_files, fixed_files):
            partial_count += 1
            with pytest.raises(darkmap.DarkmapError) as raised:
                darkmap.fix(project[0], review, out="fixed")
            assert raised.value.kind == "interrupted_fix"
        darkmap.fix(project[0], review, in_place=True)
        assert read_tree("cfg") == fixed_files
    assert partial_count >= 3


def test_audit_of_release_0_2_is_a_review_and_a_baseline(project):
    """The stored audit is of `plant_file_errors` and an emptied 008.txt, with the model."""
    plant_file_errors()
    write_rows("cfg/shapes/008.txt", [])
    review = json.loads(RELEASED_AUDIT.read_text())
    for finding in review["findings"]:
        finding["decision"] = "reject"
    assert darkmap.audit(*project, baseline=review).findings == []
    for finding in review["findings"]:
        finding["decision"] = "accept" if finding["certainty"] > 0.3 else None
    assert darkmap.fix(project[0], review, in_place=True).model_label_count > 0
    assert darkmap.audit(project[0]).findings == []
