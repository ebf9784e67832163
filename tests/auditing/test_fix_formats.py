"""`fix` in each format: the edits are exact, and everything else is preserved."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support.photos import create_photo, write_image
from support.reviews import append_lines, create_review, read_rows, read_tree, write_rows

import darkmap
from darkmap.auditing import transaction
from darkmap.auditing.fixing.json_spans import parse_children, replace_elements
from darkmap.datasets import load_dataset
from darkmap.files import write_bytes

CLASS_NAMES = ["cat", "dog"]
WIDTH, HEIGHT = 200, 100
BOXES = [(20, 10, 60, 40), (80, 10, 120, 40), (140, 10, 180, 40), (20, 60, 60, 90)]
CORRECT_LABELS = [(0, BOXES[0]), (1, BOXES[1]), (0, BOXES[2]), (1, BOXES[3])]
# A wrong class, a shifted box, a duplicate and a missing label.
WRONG_LABELS = [(1, BOXES[0]), (1, (100, 10, 140, 40)), (0, BOXES[2]), (0, BOXES[2])]


@pytest.fixture(autouse=True)
def change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def format_yolo_row(class_id, box):
    left, top, right, bottom = np.divide(box, (WIDTH, HEIGHT) * 2)
    numbers = class_id, (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    return " ".join(f"{number:g}" for number in numbers)


def format_voc_xml(labels, header=""):
    objects = "".join(
        f"\t<object>\n\t\t<name>{CLASS_NAMES[class_id]}</name><!-- note -->\n\t\t<bndbox>"
        + "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*np.add(box, 1))
        + "</bndbox><part id='1'/>\n\t</object>\n"
        for class_id, box in labels
    )
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    return f"<annotation verified='yes'>\n\t{header}{size}\n{objects}</annotation>\n"


def create_coco(labels_by_name):
    rows = [(i, *label) for i, labels in enumerate(labels_by_name.values()) for label in labels]
    return {
        "info": {"note": "é"},
        "images": [
            {"id": 10 + index, "file_name": f"{name}.jpg", "width": WIDTH, "height": HEIGHT}
            for index, name in enumerate(labels_by_name)
        ],
        "categories": [{"id": 1 + 4 * i, "name": name} for i, name in enumerate(CLASS_NAMES)],
        "annotations": [
            {"id": 100 + index, "image_id": 10 + image, "category_id": 1 + 4 * class_id}
            | {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": 1200, "iscrowd": 0, "extra": [index]}
            for index, (image, class_id, (x1, y1, x2, y2)) in enumerate(rows)
        ],
    }


def write_dataset(layout, splits):
    """Write `splits`, {split: {image name: (photo seed, labels)}}, to set/. Return its path."""
    for split, images in splits.items():
        image_directory, label_directory = {
            "voc": ("JPEGImages", "Annotations"),
            "voc directories": (split, split),
            "coco": (split, None),
            "darknet": ("JPEGImages", "labels"),
        }.get(layout, (f"images/{split}", f"labels/{split}"))
        for name, (seed, labels) in images.items():
            write_image(f"set/{image_directory}/{name}.jpg", create_photo(seed, WIDTH, HEIGHT))
            if layout.startswith("voc"):
                write_rows(f"set/{label_directory}/{name}.xml", [format_voc_xml(labels)])
            elif layout != "coco":
                write_rows(
                    f"set/{label_directory}/{name}.txt", [format_yolo_row(*x) for x in labels]
                )
        if layout == "coco":
            coco = create_coco({name: labels for name, (_, labels) in images.items()})
            write_rows(f"set/annotations/instances_{split}.json", [json.dumps(coco, indent=2)])
        elif layout == "voc":
            write_rows(f"set/ImageSets/Main/{split}.txt", images)
        elif layout in ("darknet", "yaml lists"):
            write_rows(f"set/{split}.txt", [f"./{image_directory}/{name}.jpg" for name in images])
    if layout == "darknet":
        write_rows("set/obj.names", CLASS_NAMES)
        keys = [f"{split.replace('val', 'valid')} = {split}.txt" for split in splits]
        write_rows("set/obj.data", ["classes = 2", "names = obj.names", *keys])
    elif layout.startswith("yaml"):
        value = "{}.txt" if layout == "yaml lists" else "images/{}"
        keys = [f"{split}: {value.format(split)}  # comment" for split in splits]
        write_rows("set/data.yaml", [*keys, "names: [cat, dog]", "extra: {a: 1}"])
    elif layout == "yolo":
        write_rows("set/classes.txt", CLASS_NAMES)
    return "set"


def read_labels(data, split="val"):
    """Return the sorted class ids and pixel boxes of each image, by its name."""
    truth = load_dataset(data, {"valid": split}).truth
    boxes = truth.to_format("xyxy", np.tile([WIDTH, HEIGHT], (len(truth.image_paths), 1))).boxes
    labels = {Path(path).stem: [] for path in truth.image_paths}
    for image, class_id, box in zip(
        truth.image, truth.class_id, boxes.round(2).tolist(), strict=True
    ):
        class_index = CLASS_NAMES.index(truth.class_names[class_id])
        labels[Path(truth.image_paths[image]).stem].append((class_index, tuple(box)))
    return {name: sorted(rows) for name, rows in labels.items()}


def create_detections(image_count=1):
    class_ids, boxes = zip(*CORRECT_LABELS * image_count, strict=True)
    return darkmap.Detections(np.arange(len(boxes)) // 4, class_ids, boxes, [0.95] * len(boxes))


def create_decision(file, **fields):
    """Return a review that accepts one finding about the image a.jpg."""
    finding = {"kind": "poor_box", "message": "", "file": file, "image": "a.jpg"}
    return {"findings": [finding | {"class_name": "cat", "decision": "accept"} | fields]}


LAYOUTS = ["darknet", "yaml", "yaml lists", "yolo", "coco", "voc", "voc directories"]


@pytest.mark.parametrize("is_in_place", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_action_in_every_layout(layout, is_in_place):
    validation = {
        "a": (0, WRONG_LABELS),
        **{name: (1 + i, CORRECT_LABELS) for i, name in enumerate("bcd")},
    }
    splits = {
        "val": validation | {"missing": (8, CORRECT_LABELS)},
        "train": {"e": (1, CORRECT_LABELS), "f": (5, CORRECT_LABELS * 2)},
        "test": {"g": (6, WRONG_LABELS)},
    }
    data = write_dataset(layout, splits)
    next(Path(data).rglob("c.jpg")).write_bytes(b"corrupt")
    next(Path(data).rglob("missing.jpg")).unlink()
    original_files = read_tree(data)
    detections = {
        "image": np.repeat(["a.jpg", "b.jpg", "d.jpg"], 4),
        "class_id": [CLASS_NAMES[class_id] for class_id, _ in CORRECT_LABELS] * 3,
    }
    results = [
        {
            "image_id": image,
            "category_id": name,
            "category_name": name,
            "bbox": [*box[:2], 40, 30],
            "score": 0.95,
        }
        for image, name, box in zip(*detections.values(), BOXES * 3, strict=True)
    ]
    write_rows("detections.json", [json.dumps(results)])
    review = create_review(data, "detections.json")

    result = darkmap.fix(data, review, **({"in_place": True} if is_in_place else {"out": "fixed"}))
    counts = {"add_box": 1, "relabel_box": 1, "move_box": 1, "delete_box": 5, "remove_image": 3}
    assert (result.counts, result.model_label_count) == (counts, 3)
    fixed, expected = data if is_in_place else "fixed", sorted(CORRECT_LABELS)
    assert read_labels(fixed) == {"a": expected, "d": expected}
    assert read_labels(fixed, "train") == {"e": expected, "f": expected}
    assert read_labels(fixed, "test") == {"g": sorted(WRONG_LABELS)}
    assert darkmap.audit(fixed).findings == []
    if not is_in_place:
        assert read_tree(data) == original_files
        originals = {path.stat().st_ino for path in original_files}
        assert {path.stat().st_ino for path in Path("fixed").rglob("*.jpg")} <= originals


@settings(max_examples=15)
@given(
    st.sampled_from(["yaml", "coco", "voc"]), st.lists(st.sampled_from(CORRECT_LABELS), max_size=8)
)
def test_deleting_duplicates_leaves_each_label_once(layout, labels):
    shutil.rmtree("set", ignore_errors=True)
    data = write_dataset(layout, {"val": {"a": (0, CORRECT_LABELS[:2] + labels)}})
    darkmap.fix(data, create_review(data), in_place=True)
    assert read_labels(data) == {"a": sorted({*CORRECT_LABELS[:2], *labels})}


def test_duplicates_on_one_line_of_xml_are_all_deleted():
    data = write_dataset("voc", {"val": {"a": (0, [])}})
    write_rows("set/Annotations/a.xml", [format_voc_xml(CORRECT_LABELS * 3).replace("\n", "")])
    darkmap.fix(data, create_review(data), in_place=True)
    assert read_labels(data) == {"a": sorted(CORRECT_LABELS)}


def test_yaml_copy_keeps_comments_and_other_keys():
    data = write_dataset("yaml", {"val": {"a": (0, CORRECT_LABELS)}})
    write_rows(
        "set/data.yaml", ["# title", "val:", "  - images/val", "# kept", "names: [cat, dog]"]
    )
    darkmap.fix(data, create_review(data), out="fixed")
    text = Path("fixed/data.yaml").read_text()
    root = Path("fixed").absolute().as_posix()
    assert yaml.safe_load(text) == {"path": root, "val": "images/val", "names": CLASS_NAMES}
    assert ("# title" in text, "# kept" in text) == (True, True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yolo_edit_keeps_encoding_line_endings_and_other_rows(encoding):
    data = write_dataset("yaml", {"val": {"a": (0, [])}})
    file = Path("set/labels/val/a.txt")
    file.write_bytes("1\t.9  .9 .1 .1\r\n\r\n0 .50 .5 .2 .2 # é".encode(encoding))
    box = [0.4, 0.4, 0.6, 0.6]
    review = create_decision(str(file), kind="wrong_class", box=box, suggested_class="dog")
    fields = {"kind": "missing_label", "suggested_class": "cat", "suggested_box": [0, 0, 0.5, 0.5]}
    review["findings"] += create_decision(str(file), **fields)["findings"]
    darkmap.fix(data, review, in_place=True)
    expected = (
        "1\t.9  .9 .1 .1\r\n\r\n1 .50 .5 .2 .2 # é\r\n0 0.250000 0.250000 0.500000 0.500000\r\n"
    )
    assert file.read_bytes() == expected.encode(encoding)


@pytest.mark.parametrize(
    ("layout", "setting", "row", "moved_row", "added_row"),
    [
        ("yaml", "", "0 .4 .4 .6 .4 .5 .6", "0 0 0 .4 0 .2 .2", "1 .5 .5 1 .5 1 1 .5 1"),
        ("yaml", "", "0 .5 .5 .2 .2 7", "0 .2 .1 .4 .2 7", "1 .75 .75 .5 .5"),
        (
            "yaml",
            "kpt_shape: [1, 3]",
            "0 .5 .5 .2 .2 .5 .5 2",
            "0 .2 .1 .4 .2 .5 .5 2",
            "1 .75 .75 .5 .5 0 0 0",
        ),
        (
            "darknet",
            "",
            "1 .1 .9 .1 .1 0 .5 .5 .2 .2",
            "1 .1 .9 .1 .1 0 .2 .1 .4 .2",
            "1 .75 .75 .5 .5",
        ),
    ],
    ids=["polygon", "track id", "keypoints", "two boxes on one line"],
)
def test_yolo_rows_keep_their_kind(layout, setting, row, moved_row, added_row):
    data = write_dataset(layout, {"val": {"a": (0, [])}})
    if setting:
        append_lines("set/data.yaml", setting)
    write_rows(file := next(Path(data).rglob("a.txt")), [row])
    review = create_decision(str(file), box=[0.4, 0.4, 0.6, 0.6], suggested_box=[0, 0, 0.4, 0.2])
    fields = {"kind": "missing_label", "suggested_class": "dog", "suggested_box": [0.5, 0.5, 1, 1]}
    review["findings"] += create_decision(str(file), **fields)["findings"]
    darkmap.fix(data, review, in_place=True)
    actual, expected = (
        [[*map(float, text.split())] for text in rows]
        for rows in (read_rows(file), [moved_row, added_row])
    )
    assert actual == expected


@pytest.mark.parametrize("destination", [{"in_place": True}, {"out": "fixed"}])
def test_label_file_is_created_for_a_background_image(destination):
    data = write_dataset("yaml", {"val": {"a": (0, []), "b": (1, CORRECT_LABELS)}})
    Path("set/labels/val/a.txt").unlink()
    result = darkmap.fix(data, create_review(data, create_detections(2)), **destination)
    assert read_labels(result.dataset)["a"] == sorted(CORRECT_LABELS)


@pytest.mark.parametrize("destination", [{"in_place": True}, {"out": "fixed"}])
def test_difficult_list_stays_paired_with_the_validation_list(destination):
    images = {
        "a": (0, CORRECT_LABELS[:2]),
        "b": (0, CORRECT_LABELS[:2]),
        "c": (2, CORRECT_LABELS[:2]),
    }
    data = write_dataset("darknet", {"val": images})
    for name, label in zip("abc", [2, 2, 3], strict=True):
        write_rows(f"set/difficult/{name}.txt", [format_yolo_row(*CORRECT_LABELS[label])])
    write_rows("set/difficult.txt", [f"difficult/{name}.jpg" for name in "abc"])
    append_lines("set/obj.data", "difficult = difficult.txt")
    result = darkmap.fix(data, create_review(data), **destination)
    expected = {
        "a": sorted(CORRECT_LABELS[:3]),
        "c": sorted([*CORRECT_LABELS[:2], CORRECT_LABELS[3]]),
    }
    assert read_labels(result.dataset) == expected


def test_coco_edit_keeps_every_other_field_and_the_formatting():
    data = write_dataset("coco", {"val": {"a": (0, WRONG_LABELS)}})
    darkmap.fix(data, create_review(data, create_detections()), in_place=True)
    expected = create_coco({"a": CORRECT_LABELS[:3]})
    expected["annotations"][1] |= {"bbox": [80.0, 10.0, 40.0, 30.0], "area": 1200.0}
    added = {"id": 104, "image_id": 10, "category_id": 5, "bbox": [20.0, 60.0, 40.0, 30.0]}
    expected["annotations"].append(added | {"area": 1200.0, "iscrowd": 0})
    text = Path("set/annotations/instances_val.json").read_text()
    assert text == json.dumps(expected, indent=2) + "\n"


def test_coco_file_with_a_separate_image_directory():
    write_dataset("coco", {"val": {"a": (0, CORRECT_LABELS * 2)}})
    shutil.move("set/val", "photos")
    file = shutil.move("set/annotations/instances_val.json", "set/labels.json")
    result = darkmap.fix(file, create_review(file, images="photos"), images="photos", out="fixed")
    assert result.dataset == Path("fixed/labels.json")
    assert read_labels(result.dataset, None) == {"a": sorted(CORRECT_LABELS)}


def test_voc_edit_changes_only_the_edited_bytes():
    data = write_dataset("voc", {"val": {"a": (0, WRONG_LABELS)}})
    review = create_review(data, create_detections())
    review["findings"] = [item for item in review["findings"] if item["action"] != "add_box"]
    darkmap.fix(data, review, in_place=True)
    assert Path("set/Annotations/a.xml").read_text() == format_voc_xml(CORRECT_LABELS[:3]) + "\n"


def test_zero_based_voc_file_gets_zero_based_boxes():
    data = write_dataset("voc", {"val": {"a": (0, [])}})
    source = "".join(f"<{tag}>Unknown</{tag}>" for tag in ("database", "annotation", "image"))
    write_rows(
        "set/Annotations/a.xml", [format_voc_xml(CORRECT_LABELS[:2], f"<source>{source}</source>")]
    )
    darkmap.fix(data, create_review(data, create_detections()), in_place=True)
    assert set(read_labels(data)["a"]) >= set(CORRECT_LABELS[2:])


def test_moving_a_rotated_box_is_an_error():
    data = write_dataset("voc", {"val": {"a": (0, [])}})
    rotation = (
        "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
    )
    xml = format_voc_xml([(0, (80, 40, 120, 60))]).replace("<part id='1'/>", rotation)
    write_rows(file := "set/Annotations/a.xml", [xml])
    review = create_decision(file, box=[0.45, 0.3, 0.55, 0.7], suggested_box=[0, 0, 0.5, 0.5])
    with pytest.raises(darkmap.DarkmapError) as raised:
        darkmap.fix(data, review, in_place=True)
    assert (raised.value.kind, Path(raised.value.file)) == ("unsupported_edit", Path(file))


def test_other_formats_are_rejected():
    write_rows("labels/a.txt", ["cat 10 10 50 50"])
    with pytest.raises(darkmap.DarkmapError) as raised:
        darkmap.fix("labels", {"findings": []}, in_place=True, boxes="xyxy")
    assert raised.value.kind == "unsupported_format"


def get_fix_error(data, review, **options):
    """Return the error that `fix` raises, after checking that it wrote nothing."""
    original_paths, original_files = set(Path().rglob("*")), read_tree(".")
    with pytest.raises(darkmap.DarkmapError) as raised:
        darkmap.fix(data, review, **options)
    assert (set(Path().rglob("*")), read_tree(".")) == (original_paths, original_files)
    return raised.value


DESTINATIONS = [{"out": "fixed"}, {"in_place": True}]


@pytest.mark.parametrize("separator", ["\t", ",", "  ", "; "])
def test_edited_yolo_row_keeps_its_separators(separator):
    data = write_dataset("yaml", {"val": {"a": (0, [])}})
    row = format_yolo_row(0, BOXES[0]).replace(" ", separator)
    write_rows(file := "set/labels/val/a.txt", [f" {row} "])
    fields = {"kind": "wrong_class", "box": [0.1, 0.1, 0.3, 0.4], "suggested_class": "dog"}
    darkmap.fix(data, create_decision(file, **fields), in_place=True)
    assert read_rows(file) == [f" 1{row[1:]} "]


def test_coco_edit_keeps_the_spelling_of_other_values():
    data = write_dataset("coco", {"val": {"a": (0, [])}})

    def format_coco(labels):
        rows = (
            f'  {{"id":"{2**70 + index}", "image_id":10, "category_id":{1 + 4 * class_id}, '
            f'"bbox":[ {x1}, {y1}, {x2 - x1}, {y2 - y1} ], "segmentation":[[1.50,2E1,3,4,5,6]]}}'
            for index, (class_id, (x1, y1, x2, y2)) in enumerate(labels)
        )
        header = json.dumps(create_coco({"a": []}) | {"annotations": None})[:-5]
        footer = r'], "url":"a\/é\u00e9", "value":0.12345678901234567890123, "value":1e999}'
        return ("\ufeff" + header + "[\r\n" + ",\r\n".join(rows) + "\r\n" + footer).encode()

    file = Path("set/annotations/instances_val.json")
    file.write_bytes(format_coco([(1, BOXES[0]), *CORRECT_LABELS[1:], CORRECT_LABELS[3]]))
    darkmap.fix(data, create_review(data, create_detections()), in_place=True)
    assert file.read_bytes() == format_coco(CORRECT_LABELS)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.dictionaries(st.text(max_size=3), st.text(max_size=3)), st.booleans())),
    st.lists(st.just({"bbox": [1, 2]}), max_size=2),
    st.sampled_from([None, 0, 2, "\t"]),
)
def test_json_array_is_valid_after_deletions_and_additions(records, additions, indent):
    text = json.dumps([record for record, _ in records], indent=indent)
    elements = parse_children(text)
    new_texts = [
        text[element.start : element.end] if is_retained else None
        for element, (_, is_retained) in zip(elements, records, strict=True)
    ]
    expected = [record for record, is_retained in records if is_retained] + additions
    assert json.loads(replace_elements(text, elements, new_texts, additions)) == expected


def test_clipped_voc_box_does_not_exceed_the_image():
    data = write_dataset("voc", {"val": {"a": (0, [(0, (150, 50, 260, 130))])}})
    darkmap.fix(data, create_review(data), in_place=True)
    assert "<xmax>200</xmax><ymax>100</ymax>" in Path("set/Annotations/a.xml").read_text()


@pytest.mark.parametrize("destination", DESTINATIONS)
def test_removed_image_keeps_a_label_file_that_another_image_uses(destination):
    data = write_dataset("yaml", {"val": {"a": (0, CORRECT_LABELS)}})
    shutil.copy("set/images/val/a.jpg", "set/images/val/a.jpeg")
    result = darkmap.fix(data, create_review(data), **destination)
    assert result.counts == {"remove_image": 1}
    assert read_labels(result.dataset) == {"a": sorted(CORRECT_LABELS)}


def test_target_of_a_linked_image_is_not_deleted():
    data = write_dataset("yaml", {"val": {"b": (0, CORRECT_LABELS)}})
    Path("set/images/val/a.jpg").symlink_to("b.jpg")
    shutil.copy("set/labels/val/b.txt", "set/labels/val/a.txt")
    assert get_fix_error(data, create_review(data), in_place=True).kind == "unsupported_edit"


def write_linked_labels():
    """Write a dataset whose two label files link to one file, as in a content-addressed cache."""
    data = write_dataset("yaml", {"val": {"a": (0, CORRECT_LABELS[:1]), "b": (1, [])}})
    shutil.move("set/labels/val/a.txt", "cache.txt")
    for name in "ab":
        Path(f"set/labels/val/{name}.txt").unlink(missing_ok=True)
        Path(f"set/labels/val/{name}.txt").symlink_to("../../../cache.txt")
    fields = {"kind": "wrong_class", "box": [0.1, 0.1, 0.3, 0.4], "suggested_class": "dog"}
    return data, create_decision("set/labels/val/a.txt", **fields)


@pytest.mark.parametrize("destination", DESTINATIONS)
def test_edit_of_a_linked_label_file_does_not_change_its_target(destination):
    result = darkmap.fix(*write_linked_labels(), **destination)
    assert read_labels(result.dataset) == {"a": [(1, BOXES[0])], "b": [(0, BOXES[0])]}
    assert read_rows("cache.txt") == [format_yolo_row(0, BOXES[0])]


def test_rollback_restores_a_symbolic_link():
    data, review = write_linked_labels()
    backup = darkmap.fix(data, review, in_place=True).backup
    (backup / "changes.json").rename(backup / "pending.json")
    darkmap.fix(data, {"findings": []}, in_place=True)
    assert Path("set/labels/val/a.txt").readlink() == Path("../../../cache.txt")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_fix_of_a_copy_does_not_change_the_original(layout):
    data = write_dataset(layout, {"val": {"a": (0, WRONG_LABELS), "b": (0, CORRECT_LABELS)}})
    original_files = read_tree(data)
    copy = darkmap.fix(data, {"findings": []}, out="étiquettes corrigées").dataset
    result = darkmap.fix(copy, create_review(copy), in_place=True)
    assert result.counts == {"remove_image": 1, "delete_box": 1}
    assert read_tree(data) == original_files


@pytest.mark.parametrize("layout", ["yaml", "coco", "voc"])
@pytest.mark.parametrize("replaced_image", ["a.jpg", "b.jpg", "c.jpg"])
def test_review_of_other_images_with_the_same_names_is_stale(layout, replaced_image):
    validation = {"a": (0, CORRECT_LABELS[:3]), "b": (1, CORRECT_LABELS)}
    data = write_dataset(layout, {"val": validation, "train": {"c": (1, CORRECT_LABELS)}})
    review = create_review(data, create_detections(2))
    write_image(next(Path(data).rglob(replaced_image)), create_photo(9, WIDTH, HEIGHT))
    assert get_fix_error(data, review, in_place=True).kind == "stale_review"


@pytest.mark.parametrize("layout", ["yolo", "coco", "voc directories"])
@pytest.mark.parametrize("directory", ["set/labels/fixed", "set/test"])
def test_output_directory_cannot_change_the_layout_of_the_dataset(layout, directory):
    data = write_dataset(layout, {"val": {"a": (0, WRONG_LABELS)}})
    assert get_fix_error(data, create_review(data), out=directory).kind == "output_conflict"


def test_concurrent_fix_in_place_is_rejected(monkeypatch):
    data = write_dataset("yaml", {"val": {"a": (0, CORRECT_LABELS * 2)}})
    review, error_kinds = create_review(data), []

    def write_and_start_another_fix(path, contents):
        write_bytes(path, contents)
        error_kinds.append(get_fix_error(data, review, in_place=True).kind)

    monkeypatch.setattr(transaction, "write_bytes", write_and_start_another_fix)
    darkmap.fix(data, review, in_place=True)
    assert error_kinds == ["output_conflict"] * 2  # after the journal, and after the label file
    assert read_labels(data) == {"a": sorted(CORRECT_LABELS)}
