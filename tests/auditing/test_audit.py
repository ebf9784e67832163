import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.photos import create_photo, write_image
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
from darkmap.auditing.label_errors import ERROR_KINDS
from darkmap.datasets import load_dataset


def list_error_locations(audit):
    return {(finding.kind, finding.file, finding.line) for finding in audit.faults}


def list_kinds(audit):
    return [finding.kind for finding in audit.findings]


def create_perfect_detections(data):
    truth = load_dataset(data).truth
    scores = [0.9] * len(truth)
    return darkmap.Detections(truth.image, truth.class_id, truth.boxes, scores, box_format="yolo")


def test_clean_dataset_has_no_findings(cli, project):
    run = cli("audit", *project[:2])
    expected = "0 errors and 0 warnings in 40 validation images and 8 training images.\n"
    assert (run.status, run.out) == (0, expected)


def test_one_run_lists_every_error_of_both_splits_and_changes_nothing(cli, project):
    plant_leak(3)
    shutil.copy("cfg/shapes/004.jpg", "cfg/shapes/005.jpg")
    Path("cfg/shapes/006.jpg").unlink()
    Path("cfg/shapes/042.jpg").write_bytes(Path("cfg/shapes/042.jpg").read_bytes()[:2000])
    shutil.copy("cfg/shapes/001.txt", "cfg/shapes/orphan.txt")
    rows = [
        ("0 .5 .5 .2 .2", None),
        ("7 .5 .5 .2 .2", "bad_row"),
        ("", None),
        ("0 .5 .5 .2 .2", "duplicate_box"),
        ("1 .5 .5 0 .2", "empty_box"),
        ("1 1 .5 .2 .2", "box_outside_image"),
        ("a", "bad_row"),
    ]
    expected = {
        ("leak", "cfg/shapes.txt", 3),
        ("duplicate_image", "cfg/shapes.txt", 5),
        ("missing_image", "cfg/shapes.txt", 6),
        ("unreadable_image", "cfg/train.txt", 2),
        ("label_without_image", "cfg/shapes/orphan.txt", None),
    }
    for file in ("cfg/shapes/007.txt", "cfg/shapes/043.txt"):
        write_rows(file, [row for row, _ in rows])
        expected |= {(kind, file, line) for line, (_, kind) in enumerate(rows, 1) if kind}
    original_files = read_tree("cfg")

    run = cli("audit", *project, "--json", "audit.json")
    document = json.loads(Path("audit.json").read_text())
    errors = [finding for finding in document["findings"] if finding["is_fault"]]
    assert (run.status, document["format"]) == (1, 1)
    assert {(error["kind"], error["file"], error["line"]) for error in errors} == expected
    assert len({finding["id"] for finding in document["findings"]}) == len(document["findings"])
    leak, certainties = errors[0], [finding["certainty"] for finding in document["findings"]]
    assert (leak["image"], leak["other_image"]) == ("cfg/shapes/003.jpg", "cfg/shapes/copy3.png")
    assert certainties == sorted(certainties, reverse=True)
    assert "cfg/shapes/007.txt:4: 'circle' duplicates the 'circle' of line 1" in run.out
    assert read_tree("cfg") == original_files


def test_warnings_exit_0_and_unlikely_ones_are_only_counted(cli, shapes):
    append_lines("cfg/shapes.names", "star", "moon")
    append_lines("cfg/shapes/020.txt", "3 .5 .5 .01 .01", "0 .5 .5 .01 .01", "0 .24 .5 .52 .2")
    Path("cfg/shapes/040.txt").unlink()
    expected_counts = {"duplicate_box": 1, "image_without_label": 1, "absent_class": 1}
    hidden = {"box_outside_image": 1, "rare_class": 1, "small_object": 1}
    run = cli("audit", *shapes[:2], "--json", "-")
    document = json.loads(run.out)
    assert (run.status, document["counts"], document["hidden_counts"]) == (
        0,
        expected_counts,
        hidden,
    )
    assert (
        darkmap.audit(*shapes[:2], min_certainty=0).to_dict()["counts"] == expected_counts | hidden
    )
    assert "small_object" in cli("audit", *shapes[:2]).out
    for option in (["--size", "1024"], ["--tile", "16"]):
        assert "small_object" not in cli("audit", *shapes[:2], *option).out


def test_label_has_only_its_most_certain_finding(shapes):
    write_rows("cfg/shapes/020.txt", ["0 1 .5 .04 .01"] * 2)
    findings = darkmap.audit(*shapes, min_certainty=0).findings
    locations = [(f.line, f.kind) for f in findings if f.file == "cfg/shapes/020.txt" and f.line]
    assert sorted(locations) == [(1, "box_outside_image"), (2, "duplicate_box")]


def test_exact_labels_have_few_warnings(shapes):
    audit = darkmap.audit(*shapes)
    assert len(audit.findings) <= 2 < 20 < sum(audit.hidden_counts.values())


def test_unlisted_images_and_other_text_files_are_not_orphans(project):
    write_rows("cfg/train.txt", ["cfg/shapes/041.jpg"] * 2)
    write_rows("cfg/shapes/notes.txt", ["taken on a Tuesday"])
    assert darkmap.audit(project[0]).faults == []


def test_validating_on_the_training_list_leaks_every_image(cli, shapes):
    append_lines("cfg/shapes.data", "train = cfg/shapes.txt")
    append_lines("cfg/shapes/020.txt", "0 .5 .5 0 0")
    audit = darkmap.audit(*shapes)
    assert [finding.kind for finding in audit.faults] == ["leak"] * 48 + ["empty_box"]
    assert audit.leaks == (48, None, None)
    assert "  ... and 43 more" in cli("audit", shapes[0]).out


def test_training_split_is_audited_with_a_model(project):
    image = Path("cfg/shapes/041.jpg")
    write_image("cfg/shapes/photo.jpg", create_photo(0))
    write_image("cfg/shapes/flipped.jpg", create_photo(0)[:, ::-1])
    append_lines("cfg/train.txt", "cfg/shapes/photo.jpg", "cfg/shapes/flipped.jpg")
    write_rows(image.with_suffix(".txt"), [])
    audit = darkmap.audit(*project, valid="train")
    assert (audit.images, audit.faults) == ({"train": 10}, [])
    finding_keys = {(finding.kind, finding.split, finding.image) for finding in audit.findings}
    assert ("missing_label", "train", image.as_posix()) in finding_keys


@pytest.mark.parametrize("list_text", [None, "", "elsewhere/1.jpg\n"])
def test_unusable_training_list_fails_the_audit(cli, shapes, list_text):
    append_lines("cfg/shapes.data", "train = cfg/train.txt")
    if list_text is not None:
        Path("cfg/train.txt").write_text(list_text)
    duplicate_first_row("cfg/shapes/001.txt")
    run = cli("audit", shapes[0], "--json", "-")
    errors = {(f["kind"], f["split"]) for f in json.loads(run.out)["findings"] if f["is_fault"]}
    assert run.status == 1
    assert errors == {("skipped_check", "train"), ("duplicate_box", "valid")}


def test_labels_without_any_images_fail_the_audit(cli, shapes):
    for image in Path("cfg/shapes").glob("*.jpg"):
        image.unlink()
    assert list_kinds(darkmap.audit(shapes[0])) == ["skipped_check"]


def test_dataset_without_a_training_split_states_that_leaks_were_not_checked(cli, shapes):
    run = cli("audit", shapes[0])
    assert (run.status, "Leaks were not checked" in run.out) == (0, True)


def test_leak_effect_equals_scoring_without_the_leaked_images(project):
    for number in (1, 2, 3):
        plant_leak(number)
    audit = darkmap.audit(*project)
    write_rows("rest.txt", [f"cfg/shapes/{number:03}.jpg" for number in range(4, 41)])
    full_map, leak_free_map = (darkmap.evaluate(*project, valid=v).map for v in (None, "rest.txt"))
    assert (audit.map, *audit.leaks) == pytest.approx(
        (full_map, 3, leak_free_map, full_map - leak_free_map)
    )


def test_class_that_occurs_only_in_leaks_is_not_part_of_their_effect(project):
    plant_leak(1)
    append_lines("cfg/shapes.names", "star")
    append_lines("cfg/shapes/001.txt", "3 .5 .5 .9 .9")
    audit = darkmap.audit(project[0], detections=create_perfect_detections(project[0]))
    assert (audit.map, *audit.leaks) == pytest.approx((1, 1, 0.75, 0))


def test_every_kind_of_source_finds_a_wrong_class(cli, shapes):
    cli("map", *shapes, "--save-detections", "detections.json")
    darkmap.export(*shapes[1:], "model.onnx")
    first_row, *other_rows = read_rows(file := "cfg/shapes/003.txt")
    write_rows(file, [*other_rows, f"{(int(first_row[0]) + 1) % 3}{first_row[1:]}"])
    expected = "wrong_class", len(other_rows) + 1, read_rows("cfg/shapes.names")[int(first_row[0])]
    for source in (shapes[1:], ["detections.json"], [shapes[1], "detections.json"], ["model.onnx"]):
        (finding,) = [f for f in darkmap.audit(shapes[0], *source).findings if f.file == file]
        assert (finding.kind, finding.line, finding.suggested_class) == expected


def test_python_function_is_a_model(shapes):
    write_rows("cfg/shapes.txt", ["cfg/shapes/001.jpg"])
    write_rows("cfg/shapes/001.txt", ["0 .25 .25 .25 .25"])

    def detect(images):
        return [([[32, 24, 96, 72], [128, 96, 192, 144]], [0.9, 0.9], [0, 1]) for _ in images]

    (finding,) = [f for f in darkmap.audit(shapes[0], detect).findings if f.kind in ERROR_KINDS]
    assert (finding.kind, finding.suggested_class) == ("missing_label", "square")
    assert finding.suggested_box == pytest.approx((0.5, 0.5, 0.75, 0.75))


def test_swapped_classes_are_a_finding(shapes):
    for file in Path("cfg/shapes").glob("*.txt"):
        write_rows(
            file, [{"0": "1", "1": "0"}.get(row[0], row[0]) + row[1:] for row in read_rows(file)]
        )
    finding = darkmap.audit(*shapes).findings[0]
    assert (finding.kind, finding.class_name, finding.suggested_class) == (
        "swapped_classes",
        "circle",
        "square",
    )


@pytest.mark.parametrize("source", ["detections.json", "detections"])
def test_missing_and_corrupt_images_do_not_shift_other_findings(cli, shapes, source):
    cli("map", *shapes, "--save-detections", source)
    clean_findings = darkmap.audit(*shapes, min_certainty=0.05).findings
    Path("cfg/shapes/003.jpg").write_bytes(b"corrupt")
    Path("cfg/shapes/005.jpg").unlink()
    expected = {f.id for f in clean_findings if Path(f.image).stem not in ("003", "005")}
    for arguments in ([source], shapes[1:]):
        audit = darkmap.audit(shapes[0], *arguments, min_certainty=0)
        assert {finding.kind for finding in audit.faults} == {"unreadable_image", "missing_image"}
        assert {finding.id for finding in audit.findings} >= expected != set()


def test_label_directory_reports_a_label_without_its_image(shapes):
    Path("cfg/shapes/003.jpg").unlink()
    expected = {("label_without_image", "cfg/shapes/003.txt", None)}
    assert list_error_locations(darkmap.audit("cfg/shapes")) == expected


def test_coco_findings_name_the_annotation(cli, shapes):
    cli("map", *shapes, "--save-detections", "detections.json")
    coco = json.loads(Path("detections.truth.json").read_text())
    training = coco | {"images": coco["images"][:1], "annotations": []}
    Path("other.json").write_text(json.dumps(training))
    coco["images"][1]["width"] *= 2
    coco["images"][2]["file_name"] = "missing.jpg"
    coco["annotations"].append(coco["annotations"][0] | {"id": 999})
    Path("instances.json").write_text(json.dumps(coco))
    audit = darkmap.audit("instances.json", train="other.json")
    assert list_kinds(audit) == ["leak", "missing_image", "duplicate_box", "wrong_size"]
    assert str(audit.findings[2]).startswith("instances.json: annotation 999: ")
    assert "wrong_size" in list_kinds(darkmap.audit("instances.json", *shapes[1:]))


def test_train_option_takes_a_directory_of_unlabeled_images(shapes):
    Path("unlabeled").mkdir()
    shutil.copy("cfg/shapes/002.jpg", "unlabeled")
    (finding,) = darkmap.audit(shapes[0], train="unlabeled").findings
    assert (finding.kind, finding.other_image) == ("leak", "unlabeled/002.jpg")


def test_ids_survive_other_edits_and_another_directory(shapes, monkeypatch):
    for number in (2, 3):
        duplicate_first_row(f"cfg/shapes/00{number}.txt")
    duplicate_first_row("cfg/shapes/002.txt")
    ids = [finding.id for finding in darkmap.audit(shapes[0]).findings]
    write_rows("cfg/shapes/002.txt", ["1 .1 .1 .1 .1", *read_rows("cfg/shapes/002.txt")])
    shutil.move("cfg", "moved")
    monkeypatch.chdir("moved")
    assert [finding.id for finding in darkmap.audit("shapes.data").findings] == ids
    assert len(set(ids)) == 3


def test_images_with_one_name_have_distinct_ids(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, clip in enumerate("ab"):
        write_image(f"images/val/{clip}/1.jpg", create_photo(seed))
        write_rows(f"labels/val/{clip}/1.txt", ["0 .5 .5 .2 .2"])
    write_rows("data.yaml", ["val: images/val", "names: [cup]"])
    duplicate_first_row("labels/val/b/1.txt")
    baseline = create_review("data.yaml", decision="reject")
    duplicate_first_row("labels/val/a/1.txt")
    (finding,) = darkmap.audit("data.yaml", baseline=baseline).findings
    assert finding.file == "labels/val/a/1.txt"


def test_baseline_hides_rejected_findings_across_reviews(cli, shapes):
    duplicate_first_row("cfg/shapes/002.txt")
    write_review(create_review(shapes[0], decision="reject"))
    assert cli("audit", shapes[0], "--baseline", "review.json").status == 0
    duplicate_first_row("cfg/shapes/001.txt")
    second_review = create_review(shapes[0], decision="reject", baseline="review.json")
    assert [finding["file"] for finding in second_review["findings"]] == ["cfg/shapes/001.txt"]
    audit = darkmap.audit(shapes[0], baseline=second_review)
    assert (audit.findings, audit.dismissed_count) == ([], 2)
    duplicate_first_row("cfg/shapes/001.txt")
    assert len(darkmap.audit(shapes[0], baseline=second_review).faults) == 1


def test_baseline_keeps_accepted_findings(shapes):
    duplicate_first_row("cfg/shapes/002.txt")
    assert len(darkmap.audit(shapes[0], baseline=create_review(shapes[0])).faults) == 1


def test_baseline_recognizes_a_rejected_object_in_another_models_box(shapes):
    detections = create_perfect_detections(shapes[0])
    write_rows("cfg/shapes/003.txt", [])
    baseline = create_review(shapes[0], detections, decision="reject")
    shifted = darkmap.Detections(
        detections.image,
        detections.class_id,
        detections.boxes + 0.006,
        detections.score,
        box_format="yolo",
    )
    audit = darkmap.audit(shapes[0], shifted, baseline=baseline)
    assert (audit.findings, audit.dismissed_count) == ([], len(baseline["findings"]))
    assert audit.dismissed_count


def test_dense_scene_reports_exactly_its_planted_errors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    centers = (np.indices((100, 100)).reshape(2, -1).T + 0.5) / 100
    boxes = np.hstack([centers, np.full_like(centers, 0.008)])
    write_image("set/1.jpg", create_photo(0, 1000, 1000))
    write_rows("set/1.txt", ["0 {} {} {} {}".format(*box) for box in (*boxes[1:], boxes[5])])
    zeros = np.zeros(len(boxes), int)
    detections = darkmap.Detections(zeros, zeros, boxes, zeros + 0.9, box_format="yolo")
    assert list_kinds(darkmap.audit("set", detections)) == ["duplicate_box", "missing_label"]


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        (["missing.data"], "unreadable_file"),
        (["cfg/shapes.data", "cfg/shapes.weights"], "invalid_argument"),
        (["cfg/shapes.data", "a.json", "b.json"], "invalid_argument"),
        (["cfg/shapes.data", "--json", "cfg/shapes/001.txt"], "output_conflict"),
        (["cfg/shapes.data", "--train", "missing.txt"], "missing_file"),
        (["cfg/shapes.data", "--baseline", "cfg/shapes.txt"], "invalid_file"),
        (["cfg/shapes.data", "--min-certainty", "30"], "invalid_option"),
        (["cfg/shapes.data", "--nms", "0.3"], "inapplicable_option"),
        (["cfg/shapes.data", "-iou_thresh", "0.3"], "inapplicable_option"),
    ],
)
def test_invalid_input_exits_2(cli, shapes, arguments, kind):
    run = cli("audit", *arguments)
    assert (run.status, run.out, run.error.kind) == (2, "", kind)


def test_archive_members_are_named_by_their_path_in_it(cli, shapes):
    append_lines("cfg/shapes/001.txt", "0 0.5 0.5 0 0")
    shutil.make_archive("export", "zip", "cfg/shapes")
    run = cli("audit", "export.zip", *shapes[1:], "--report", "audit")
    assert f"  {Path('export.zip/001.txt')}:" in run.out
    assert Path("audit/gallery/0.jpg").is_file()


def test_outputs_do_not_replace_another_report_or_a_review(cli, shapes):
    cli("map", *shapes, "--report", "out")
    duplicate_first_row("cfg/shapes/001.txt")
    write_review(create_review(shapes[0]))
    original_files = read_tree(".")
    for arguments in (["--report", "out"], ["--json", "review.json"]):
        assert cli("audit", shapes[0], *arguments).error.kind == "output_conflict"
    assert read_tree(".") == original_files


def test_markdown_and_notebook_keep_class_names_as_text(cli, shapes):
    write_rows("cfg/shapes.names", ["<b>a|b", "square", "triangle"])
    append_lines("cfg/shapes/020.txt", "0 .5 .5 0 .2")
    run = cli("audit", shapes[0], "--format", "markdown")
    assert (run.status, "| empty\\_box | 1 | 0 |" in run.out) == (1, True)
    assert r"'\<b\>a\|b' has no area" in run.out
    html = darkmap.audit(shapes[0])._repr_html_()
    assert "&lt;b&gt;a|b" in html
    assert "1 error and 0 warnings" in html


def test_audit_without_a_model_does_not_import_unused_libraries(shapes):
    script = "import sys, darkmap; darkmap.audit(sys.argv[1]); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script, shapes[0]], text=True)
    assert {"PIL", "filelock", "numpy.ma", "numpy.random"}.isdisjoint(output.split())
