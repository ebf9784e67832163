from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.datasets import (
    BOX,
    create_symlink,
    get_load_error,
    load_test_dataset,
    make_darknet_project,
    make_labelled_images,
    parametrize_text_encoders,
    working_directory,  # noqa: F401
    write_files,
)

from darkmap.errors import DarkmapError
from darkmap.formats.darknet_data import find_backup_directory

PROJECT = (
    make_darknet_project("img/a.jpg", "img/b.jpg")
    | make_labelled_images("img/a.jpg")
    | make_labelled_images("img/b.jpg", class_id=1)
)


def assert_project_truth(truth):
    assert truth.class_names == ["cat", "dog"]
    assert truth.image_paths == ["img/a.jpg", "img/b.jpg"]
    assert (truth.image.tolist(), truth.class_id.tolist()) == ([0, 1], [0, 1])


@parametrize_text_encoders
@pytest.mark.parametrize("name", ["./obj.data", "./obj.names", "./valid.txt"])
def test_encodings_and_line_endings_are_equivalent(name, save):
    write_files(PROJECT | {name: save(PROJECT[name])})
    assert_project_truth(load_test_dataset().truth)


@pytest.mark.parametrize(
    "lines",
    [
        "valid=valid.txt",
        "Valid\t=\tvalid.txt",
        'valid = "valid.txt"',
        "valid = valid.txt  # the small one",
        "valid = valid.txt ; was old/other.txt",
        "#valid = other.txt\n;valid = other.txt\nvalid = valid.txt",
        "valid =\nvalid = valid.txt\ndifficult = # none\ntrain = gone.txt\nbackup = gone/",
        "valid = run #2/valid.txt",
        r"valid = C:\run #2\valid.txt",
        "valid = img",
        "valid = img/ # all of them",
        "valid = /content/img/",
    ],
)
def test_equivalent_spellings_of_the_valid_key(lines):
    write_files(PROJECT | {"obj.data": f"names = obj.names\n{lines}", "other.txt": "img/a.jpg"})
    if "run" in lines:
        Path("run #2").mkdir()
        Path("valid.txt").rename("run #2/valid.txt")
    assert_project_truth(load_test_dataset().truth)


@pytest.mark.parametrize("name", ["project.txt", "project.cfg.txt", "project"])
def test_data_file_may_have_any_name(name):
    write_files(PROJECT | {name: PROJECT["./obj.data"]})
    assert_project_truth(load_test_dataset(name).truth)


def test_first_of_a_repeated_key_takes_precedence_with_warning(caplog):
    write_files(PROJECT | {"obj.data": "names=obj.names\nvalid=valid.txt\nvalid=other.txt"})
    assert_project_truth(load_test_dataset().truth)
    assert "obj.data:2: " in caplog.text and "line 3" in caplog.text


@pytest.mark.parametrize("count", ["80", "9" * 5000], ids=len)
def test_names_file_takes_precedence_over_the_classes_key(count, caplog):
    write_files(PROJECT | {"obj.data": f"classes={count}\nnames=obj.names\nvalid=valid.txt"})
    assert_project_truth(load_test_dataset().truth)
    assert "obj.names has 2 names" in caplog.messages[0] and len(caplog.messages[0]) < 200


@pytest.mark.parametrize(
    ("name", "content", "kind", "file"),
    [
        ("obj.names", "\n", "invalid_file", "obj.names"),
        ("valid.txt", "\n", "invalid_file", "valid.txt"),
        ("obj.data", "names=obj.names\nvalid=img/a.jpg", "invalid_file", "img/a.jpg"),
        ("obj.data", "valid=valid.txt", "invalid_file", "obj.data"),
        ("obj.data", "names=obj.names\ntrain=valid.txt", "no_split", "obj.data"),
        ("obj.data", "names=obj.names", "no_split", "obj.data"),
    ],
)
def test_invalid_files_are_rejected(name, content, kind, file):
    write_files(PROJECT | {name: content})
    error = get_load_error()
    assert (error.kind, Path(error.file)) == (kind, Path(file))


def test_comments_in_the_list_are_skipped():
    write_files(PROJECT | {"valid.txt": "# day one\nimg/a.jpg\n#img/a.jpg\n#c.jpg\nimg/b.jpg"})
    assert_project_truth(load_test_dataset().truth)


def test_repeated_image_is_evaluated_twice_with_warning(caplog):
    write_files(PROJECT | {"valid.txt": "img/a.jpg\nimg/a.jpg"})
    assert load_test_dataset().truth.image.tolist() == [0, 1]
    assert "1 repeated line" in caplog.text


def test_summary_names_the_source_and_counts_background_images(caplog):
    write_files(PROJECT | make_darknet_project("img/a.jpg", "c.jpg", "d.jpg", "e.jpg", "img/b.jpg"))
    write_files({"c.jpg": "", "c.txt": "", "d.jpg": "", "d.txt": "\r\n", "e.jpg": ""})
    assert load_test_dataset().truth.image.tolist() == [0, 4]
    assert caplog.messages == [
        "Darknet dataset obj.data, split valid (valid.txt): 5 images, 2 objects, "
        "3 background images (1 without a label file)"
    ]


def test_dataset_without_labels_names_the_searched_paths():
    write_files(make_darknet_project("images/a.jpg") | {"images/a.jpg": "", "images/a.xml": ""})
    error = get_load_error()
    assert error.kind == "no_labels"
    assert "images/a.txt and labels/a.txt" in str(error)


def test_missing_images_and_invalid_rows_are_reported_together():
    write_files(PROJECT | make_darknet_project("img/a.jpg", "img/gone.jpg"))
    write_files({"img/a.txt": f"5 {BOX}"})
    problems = [(p.kind, p.file, p.line) for p in get_load_error().problems]
    assert problems == [("missing_image", "valid.txt", 2), ("bad_row", "img/a.txt", 1)]


def test_skip_unreadable_excludes_missing_images():
    write_files(PROJECT | make_darknet_project("img/a.jpg", "img/gone.jpg", "img/b.jpg"))
    write_files({"img/gone.txt": f"0 {BOX}"})
    dataset = load_test_dataset(skip_unreadable=True)
    assert_project_truth(dataset.truth)
    assert (dataset.missing_images, dataset.selection.indices) == (["img/gone.jpg"], [0, 2])
    write_files(make_darknet_project("img/lost.jpg"))
    assert get_load_error(skip_unreadable=True).kind == "missing_image"


@pytest.mark.parametrize(
    ("valid", "images", "labels"),
    [
        ("ds/images/val", "ds/images/val", "ds/labels/val"),
        ("ds/valid/images", "ds/valid/images", "ds/valid/labels"),
        ("ds/valid", "ds/valid/images", "ds/valid/labels"),
    ],
)
def test_valid_accepts_a_directory_in_ultralytics_layouts(valid, images, labels):
    names = ["b.PNG", "a.jpg", "._a.jpg", "Thumbs.db", ".ipynb_checkpoints/a.jpg"]
    write_files(make_darknet_project() | {f"{images}/{name}": "" for name in names})
    write_files({f"{labels}/a.txt": f"1 {BOX}", f"{labels}/b.txt": f"0 {BOX}"})
    write_files({"ds/images/train/a.jpg": "", "ds/labels/train/a.txt": f"0 {BOX}"})
    dataset = load_test_dataset(valid=valid)
    assert dataset.truth.image_paths == [f"{images}/a.jpg", f"{images}/b.PNG"]
    assert (dataset.truth.class_id.tolist(), dataset.exclusions) == ([1, 0], [])


def test_symbolic_links_in_a_directory_are_followed_once():
    write_files(make_darknet_project() | make_labelled_images("val/a.jpg", "store/b.jpg"))
    create_symlink("val/more", "store")
    create_symlink("val/loop", "val")
    assert load_test_dataset(valid="val").truth.image_paths == ["val/a.jpg", "val/more/b.jpg"]


def make_cvat_export(directory, *subsets, class_id=0):
    keys = "".join(f"{subset} = data/{subset}.txt\n" for subset in subsets)
    files = {f"{directory}/obj.data": f"classes = 2\n{keys}names = data/obj.names\n"}
    for subset in subsets:
        files[f"{directory}/{subset}.txt"] = f"data/obj_{subset}_data/day/a.jpg\n"
        files |= make_labelled_images(f"{directory}/obj_{subset}_data/day/a.jpg", class_id=class_id)
    return files | {f"{directory}/obj.names": "cat\ndog\n"}


@pytest.mark.parametrize(
    ("subsets", "expected_split"),
    [(["train"], "train"), (["night"], "night"), (["Train", "Validation", "Test"], "Validation")],
)
@pytest.mark.parametrize("path", ["task", "task/obj.data"])
def test_cvat_export_paths_start_inside_the_export(subsets, expected_split, path):
    write_files(make_cvat_export("task", *subsets, class_id=1) | make_cvat_export("data", *subsets))
    dataset = load_test_dataset(path)
    assert dataset.truth.image_paths == [f"task/obj_{expected_split}_data/day/a.jpg"]
    assert (dataset.info.split, dataset.truth.class_id.tolist()) == (expected_split, [1])


def test_cvat_export_without_images_keeps_its_own_labels():
    write_files(make_cvat_export("task", "train", class_id=1) | make_cvat_export("data", "train"))
    Path("task/obj_train_data/day/a.jpg").unlink()
    truth = load_test_dataset("task/obj.data").truth
    assert (truth.image_paths, truth.class_id.tolist()) == ([], [1])


@pytest.fixture
def difficult_list():
    write_files(PROJECT | {"obj.data": "names=obj.names\nvalid=valid.txt\ndifficult=hard.txt"})
    write_files({"hard.txt": "hard/a.jpg\nhard/b.jpg", "hard/b.txt": f"0 {BOX}"})


@pytest.mark.parametrize("prefix", ["hard/", "/old/hard/", "C:\\voc\\JPEGImages\\difficult_"])
def test_difficult_list_pairs_line_by_line(difficult_list, prefix):
    write_files({"hard.txt": f"{prefix}a.jpg\n{prefix}b.jpg", "labels/difficult_b.txt": f"0 {BOX}"})
    dataset = load_test_dataset()
    assert dataset.truth.image.tolist() == [0, 1, 1]
    assert dataset.truth.difficult.tolist() == [False, False, True]
    assert dataset.get_location(2).file in ("hard/b.txt", "labels/difficult_b.txt")


def test_difficult_list_stays_paired_when_an_image_is_excluded(difficult_list):
    Path("img/a.jpg").unlink()
    truth = load_test_dataset(skip_unreadable=True).truth
    assert (truth.image.tolist(), truth.difficult.tolist()) == ([0, 0], [False, True])


@pytest.mark.parametrize("options", [{"fork": "hank"}, {"valid": "valid.txt"}])
def test_inapplicable_difficult_list_is_ignored_with_warning(difficult_list, options, caplog):
    assert_project_truth(load_test_dataset(**options).truth)
    assert "ignoring `difficult`" in caplog.text


@pytest.mark.parametrize(
    ("files", "kind"),
    [
        ({"hard.txt": "hard/b.jpg"}, "invalid_file"),
        ({"hard.txt": "gone/a.jpg\ngone/b.jpg", "b.txt": f"0 {BOX}"}, "missing_file"),
        ({"obj.data": "names=obj.names\nvalid=img\ndifficult=hard.txt"}, "invalid_file"),
    ],
)
def test_unpaired_difficult_list_is_rejected(difficult_list, files, kind):
    write_files(files)
    error = get_load_error()
    assert (error.kind, error.file) == (kind, "hard.txt")


@pytest.mark.parametrize(
    ("backup", "expected"), [("/old/pets", "p"), ("/old/pets/backup/", "p/backup")]
)
def test_backup_directory_moves_with_the_project(backup, expected):
    data = f"names = /old/pets/cfg/obj.names\nbackup = {backup}\n"
    write_files({"p/obj.data": data, "p/cfg/obj.names": "cat", "p/backup/a": "", "p/pets/a": ""})
    assert find_backup_directory("p/obj.data") == Path(expected)


FRAGMENTS = [
    *(bytes([byte]) for byte in b"\0\n\r\t =#;,\"'/\\.~-e9\x85\xff"),
    *(b"\xff\xfe", b"\xef\xbb\xbf", b"../", b"C:", b"nan", b"img", b"difficult=valid.txt\n"),
]
EDITS = st.tuples(
    st.integers(0, 50), st.integers(0, 12), st.sampled_from(FRAGMENTS) | st.binary(max_size=4)
)


@settings(max_examples=200)
@given(
    st.sampled_from(["./obj.data", "./obj.names", "./valid.txt", Path("img/a.txt")]),
    st.lists(EDITS, min_size=1, max_size=5),
)
def test_corrupt_file_gives_a_valid_dataset_or_an_error_until_it_is_restored(name, edits):
    content = PROJECT[name].encode()
    for start, length, fragment in edits:
        content = content[:start] + fragment + content[start + length :]
    write_files(PROJECT | {name: content})
    try:
        # A path that is corrupted to "/" would have the whole disk searched for images.
        with patch("darkmap.formats.image_lists.list_images", return_value=[]):
            truth = load_test_dataset().truth
    except DarkmapError as error:
        assert error.file and len(str(error)) < 5000
    else:
        assert all(Path(path).exists() for path in truth.image_paths)
        assert (abs(truth.boxes) <= 2).all() and (truth.boxes[:, 2:] >= 0).all()
    write_files({name: PROJECT[name]})
    assert_project_truth(load_test_dataset().truth)


@settings(max_examples=50)
@given(
    st.permutations(["classes{}2", "valid{}valid.txt", "names{}obj.names", "backup{}gone/"]),
    st.sampled_from(["=", " = ", "\t=", "=  "]),
    st.sampled_from(["\n", "\r\n", "\n\n", "  # note\n", "\n; valid = old.txt\n"]),
)
def test_any_key_order_and_spacing_gives_the_same_dataset(lines, equals_sign, separator):
    write_files(PROJECT | {"obj.data": separator.join(line.format(equals_sign) for line in lines)})
    assert_project_truth(load_test_dataset().truth)
