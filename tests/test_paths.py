"""Path resolution, through the lists of a Darknet project."""

import os
import sys
import unicodedata
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.datasets import (
    get_load_error,
    load_test_dataset,
    make_darknet_project,
    make_labelled_images,
    working_directory,  # noqa: F401
    write_files,
)

from darkmap.paths import DirectoryCache, PathResolver

DATA_WITH_TRAINING_LIST = "names=obj.names\nvalid=valid.txt\ntrain=train.txt"


def load_image_paths(*arguments, **options):
    paths = load_test_dataset(*arguments, **options).truth.image_paths
    return [os.path.relpath(path).replace(os.sep, "/") for path in paths]


def deny_listing(directory_name, monkeypatch):
    real_scandir = os.scandir

    def scandir(directory):
        if Path(directory).name == directory_name:
            raise PermissionError
        return real_scandir(directory)

    monkeypatch.setattr(os, "scandir", scandir)


@pytest.mark.parametrize(
    "line",
    [
        "data/obj/a.jpg",
        "./data/obj/a.jpg",
        "data//obj/a.jpg",
        r"data\obj\a.jpg",
        r".\data\obj\a.jpg",
        r"Data\OBJ\A.JPG",
        '"data/obj/a.jpg"',
        "/content/darknet/data/obj/a.jpg",
        "/content/drive/My Drive/yolo/data/obj/a.jpg",
        "/root/darknet/data/obj/a.jpg",
        r"C:\Users\Zoë\darknet\data\obj\a.jpg",
        r'"C:\darknet\data\obj\a.jpg"',
        "build/darknet/x64/data/obj/a.jpg",
        "../old/data/obj/a.jpg",
    ],
)
def test_equivalent_spellings_resolve_to_one_file(line):
    write_files(make_darknet_project(line) | make_labelled_images("data/obj/a.jpg", class_id=1))
    truth = load_test_dataset().truth
    assert Path(truth.image_paths[0]).samefile("data/obj/a.jpg")
    assert truth.class_id.tolist() == [1]


@pytest.mark.parametrize(
    "name",
    [
        *("my set/a b.jpg", "v1.2/a.jpg.14.jpg", "猫/кот.PNG", "#1 set/a.Jpg", "#1.webp"),
        *("a;b,c.tif", "extracted.zip/a.jpg"),
    ],
)
def test_paths_accept_spaces_punctuation_and_unicode(name, caplog):
    write_files(make_darknet_project(name) | make_labelled_images(name))
    assert load_image_paths() == [name]
    assert "resolved" not in caplog.text


def test_decomposed_unicode_names_match():
    write_files(make_darknet_project("été/é.jpg"))
    write_files(make_labelled_images(unicodedata.normalize("NFD", "été/é.jpg")))
    assert len(load_test_dataset().truth) == 1


def test_list_in_legacy_encoding_is_reported():
    write_files(make_darknet_project() | make_labelled_images("кот.jpg"))
    write_files({"valid.txt": "кот.jpg".encode("cp1251")})
    assert "UTF-8" in str(get_load_error())


def test_drive_letter_lists_the_drive_root(monkeypatch):
    names_by_directory = {"D:": "darknet.exe", "D:/": "valid.txt"}

    def scandir(directory):
        name = names_by_directory[directory]
        return nullcontext([SimpleNamespace(name=name, is_symlink=bool, is_dir=bool)])

    with monkeypatch.context() as patch:
        patch.setattr(os.path, "isdir", names_by_directory.__contains__)
        patch.setattr(os, "scandir", scandir)
        paths = [DirectoryCache().find_file("D:", name) for name in ("valid.txt", "darknet.exe")]
    assert paths == ["D:/valid.txt", None]


def test_tilde_expands_to_the_home_directory(monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(Path("me").resolve()))
    write_files(make_darknet_project("~/a.jpg") | make_labelled_images("me/a.jpg"))
    assert load_image_paths() == ["me/a.jpg"]


@pytest.mark.parametrize(
    ("line", "image"),
    [
        ("a.jpg", "p/lists/a.jpg"),
        ("img/a.jpg", "p/lists/img/a.jpg"),
        ("../img/a.jpg", "p/img/a.jpg"),
        ("img/a.jpg", "p/data/img/a.jpg"),
        ("img/a.jpg", "p/img/a.jpg"),
    ],
)
def test_paths_resolve_from_the_list_the_data_file_or_their_parent(line, image):
    data = "names = obj.names\nvalid = ../lists/valid.txt\n"
    write_files({"p/data/obj.data": data, "p/data/obj.names": "cat", "p/lists/valid.txt": line})
    write_files(make_labelled_images(image))
    assert load_image_paths("p/data/obj.data") == [image]


def test_paths_resolve_from_the_parent_of_the_working_directory(monkeypatch):
    write_files(make_darknet_project("img/a.jpg", directory="cfg"))
    write_files(make_labelled_images("img/a.jpg"))
    monkeypatch.chdir("cfg")
    assert load_image_paths() == ["../img/a.jpg"]


@pytest.mark.parametrize("prefix", ["", "/content/darknet/", "C:\\darknet\\"])
@pytest.mark.parametrize("directory", [".", "p", "p/data", "p/data/obj", "other"])
def test_moved_project_resolves_from_any_working_directory(prefix, directory, monkeypatch):
    write_files(make_darknet_project(f"{prefix}data/obj/a.jpg", directory="p/data"))
    write_files(make_labelled_images("p/data/obj/a.jpg") | {"other/notes.txt": ""})
    write_files({"p/data/obj.data": f"names={prefix}data/obj.names\nvalid={prefix}data/valid.txt"})
    data, image = os.path.relpath("p/data/obj.data", directory), Path("p/data/obj/a.jpg").resolve()
    monkeypatch.chdir(directory)
    assert [Path(path).resolve() for path in load_image_paths(data)] == [image]


def test_relocation_is_logged_once(caplog):
    names = ["day/a.jpg", "day/b.jpg", "night/a.jpg"]
    write_files(make_darknet_project(*(f"/content/{name}" for name in names)))
    write_files(make_labelled_images(*names))
    assert load_image_paths() == names
    messages = [message for message in caplog.messages if "resolved" in message]
    assert messages == ["paths were resolved with ./ in place of /content/"]


def test_working_directory_takes_precedence_with_warning(caplog):
    names = ["x/a.jpg", "y/a.jpg"]
    write_files(make_darknet_project(*names, directory="p"))
    write_files(make_labelled_images(*names, *(f"p/{name}" for name in names)))
    assert load_image_paths("p/obj.data") == names
    assert caplog.text.count("x and p/x") == caplog.text.count("using the first") == 1


def test_dataset_directory_takes_precedence_over_the_working_directory():
    write_files(make_darknet_project("x/a.jpg", directory="p"))
    write_files(make_labelled_images("x/a.jpg", "p/x/a.jpg"))
    assert load_image_paths("p") == ["p/x/a.jpg"]


def test_stale_path_with_two_candidates_is_ambiguous():
    write_files(make_darknet_project("/content/img/a.jpg", directory="p"))
    write_files(make_labelled_images("img/a.jpg", "p/img/a.jpg"))
    error = get_load_error("p/obj.data")
    assert (error.kind, Path(error.file)) == ("ambiguous_input", Path("p/valid.txt"))
    assert "img and p/img" in str(error)


def test_longer_tail_takes_precedence_with_warning(caplog):
    write_files(make_darknet_project("/content/day/a.jpg", directory="p"))
    write_files(make_labelled_images("day/a.jpg", "p/a.jpg"))
    assert load_image_paths("p/obj.data") == ["day/a.jpg"]
    assert "either of day and p" in caplog.text


def test_same_name_in_two_splits_stays_distinct():
    names = ["val/images/1.jpg", "train/images/1.jpg"]
    write_files(make_darknet_project(*(f"/old/{name}" for name in names)))
    write_files(make_labelled_images(*names, "images/1.jpg", "1.jpg"))
    assert load_image_paths() == names


def test_two_stale_paths_never_resolve_to_one_file():
    write_files(make_darknet_project("/old/day/1.jpg", "/old/night/1.jpg"))
    write_files(make_labelled_images("1.jpg"))
    assert get_load_error().kind == "ambiguous_input"


@pytest.mark.parametrize("prefix", ["", "/content/"])
def test_missing_image_is_not_taken_from_another_directory(prefix):
    write_files(make_darknet_project(f"{prefix}val/1.jpg", f"{prefix}val/2.jpg"))
    write_files(make_labelled_images("val/1.jpg", "1.jpg", "2.jpg"))
    error = get_load_error()
    assert (error.kind, error.file, error.line) == ("missing_image", "valid.txt", 2)


@pytest.mark.parametrize(
    ("data", "valid"),
    [
        ("data/obj.data", "data/test.txt"),
        ("obj.data", "data/test.txt"),
        ("obj.data", "fold2/test.txt"),
        ("obj.data", "/content/data/test.txt"),
        ("obj.data", "{cwd}/fold2/test.txt"),
        ("data/more/obj.data", "more/test.txt"),
    ],
)
def test_missing_list_is_not_replaced_by_a_file_of_the_same_name(data, valid):
    valid = valid.format(cwd=Path.cwd().as_posix())
    write_files({data: f"names = data/obj.names\nvalid = {valid}", "data/obj.names": "cat"})
    write_files({"test.txt": "a.jpg"} | make_labelled_images("a.jpg"))
    error = get_load_error(data)
    assert (error.kind, Path(error.file), error.line) == ("missing_file", Path(data), 2)
    assert "did you mean test.txt" in str(error) or "to use test.txt" in str(error)


def test_missing_names_file_is_not_taken_from_the_parent_directory():
    write_files(make_darknet_project("a.jpg", directory="p/data") | make_labelled_images("a.jpg"))
    Path("p/data/obj.names").rename("p/obj.names")
    error = get_load_error("p/data/obj.data")
    assert (error.kind, error.line) == ("missing_file", 3)


@pytest.mark.skipif(sys.platform != "linux", reason="needs names that differ only in case")
def test_two_case_variants_do_not_match():
    write_files(make_darknet_project("ab.jpg") | make_labelled_images("Ab.jpg", "aB.jpg"))
    assert get_load_error().kind == "missing_image"


def test_unreadable_stale_directory_does_not_stop_the_search(monkeypatch):
    write_files(make_darknet_project(Path("root/darknet/img/a.jpg").resolve()))
    write_files(make_labelled_images("img/a.jpg"))
    Path("root").mkdir()
    deny_listing("root", monkeypatch)
    assert load_image_paths() == ["img/a.jpg"]


def test_unreadable_label_directory_is_an_error(monkeypatch):
    write_files(make_darknet_project("a.jpg", "images/b.jpg") | {"images/b.jpg": ""})
    write_files(make_labelled_images("a.jpg", "labels/b.jpg"))
    deny_listing("labels", monkeypatch)
    error = get_load_error()
    assert (error.kind, error.file) == ("unreadable_file", "labels")


@pytest.mark.parametrize(
    "line", ["a/" * 5000 + "b.jpg", "directory\0/b.jpg", "x" * 5000 + "/b.jpg"], ids=len
)
def test_invalid_paths_are_missing_images(line):
    write_files(make_darknet_project(line))
    assert get_load_error().kind == "missing_image"


def test_directory_listings_do_not_grow_with_the_image_count(monkeypatch):
    names = [f"set/{index % 5}/{index}.jpg" for index in range(200)]
    write_files(make_darknet_project(*(f"/old/{name}" for name in names)))
    write_files(make_labelled_images(*names))
    directories, real_scandir = [], os.scandir
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", lambda path: directories.append(path) or real_scandir(path))
        assert load_image_paths() == names
    assert 5 <= len(directories) < 15


@given(
    st.sampled_from(["/", "D:/", ""]),
    st.lists(st.text("xyzé ._", min_size=1).map("old{}".format), max_size=6),
    st.sampled_from("/\\"),
)
def test_any_stale_prefix_resolves_to_the_same_file(root, components, separator):
    write_files(dict.fromkeys(["val/img/a.jpg", "train/img/a.jpg", "img/a.jpg", "a.jpg"], ""))
    path = (root + "/".join([*components, "val/img/a.jpg"])).replace("/", separator)
    assert PathResolver([Path("valid.txt")]).resolve_all([path], "valid.txt") == ["val/img/a.jpg"]


@pytest.mark.parametrize("prefix", ["/old/val/images", "/old/night/images", "D:/night"])
def test_stale_path_never_resolves_to_a_training_image(prefix):
    write_files(make_darknet_project(f"{prefix}/1.jpg"))
    write_files(make_labelled_images("images/1.jpg", "1.jpg"))
    write_files({"obj.data": DATA_WITH_TRAINING_LIST, "train.txt": "images/1.jpg\n1.jpg"})
    error = get_load_error()
    assert (error.kind, error.file, error.line) == ("missing_image", "valid.txt", 1)


def test_list_inside_the_training_directory_does_not_use_its_images():
    write_files(make_darknet_project("/x/second/images/1.jpg", directory="train"))
    write_files(make_labelled_images("train/images/1.jpg"))
    assert get_load_error("train/obj.data").kind == "missing_image"


def test_stale_path_in_both_lists_is_resolved():
    write_files(make_darknet_project("/old/img/1.jpg") | make_labelled_images("img/1.jpg"))
    write_files({"obj.data": DATA_WITH_TRAINING_LIST, "train.txt": "/old/img/1.jpg"})
    assert load_image_paths() == ["img/1.jpg"]


@pytest.mark.parametrize(
    ("other_keys", "valid", "line", "has_moved"),
    [
        ("names=obj.names", "/mnt/night/data/test.txt", "a.jpg", False),
        ("names=obj.names", "E:/test.txt", "a.jpg", False),
        ("names=/mnt/night/obj.names", "/mnt/night/data/test.txt", "a.jpg", True),
        ("names=obj.names\ntrain=/mnt/night/valid.txt", "/mnt/night/data/test.txt", "a.jpg", True),
        ("names=obj.names", "/mnt/night/data/test.txt", "/mnt/night/a.jpg", True),
        ("names=obj.names", "/home/me/here/test.txt", "a.jpg", True),
    ],
)
def test_stale_list_resolves_only_if_the_project_has_moved(other_keys, valid, line, has_moved):
    write_files(make_darknet_project() | make_labelled_images("a.jpg"))
    write_files({"test.txt": line, "data/test.txt": line})
    write_files({"obj.data": f"valid={valid}\n{other_keys}"})
    if has_moved:
        assert load_image_paths() == ["a.jpg"]
    else:
        error = get_load_error()
        assert (error.kind, error.file, error.line) == ("missing_file", "obj.data", 1)
