"""An archive behaves as its extracted directory."""

import io
import multiprocessing
import os
import pickle
import shutil
import tarfile
import tempfile
import zipfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pytest
from support.datasets import (
    BOX,
    get_load_error,
    load_test_dataset,
    make_labelled_images,
    working_directory,  # noqa: F401
    write_files,
)

import darkmap
from darkmap import DarkmapError, filesystem
from darkmap.files import MEGABYTE, read_bytes

PROJECT = {
    "obj.data": "names = obj.names\nvalid = valid.txt\n",
    "obj.names": "cat\ndog\n",
    "valid.txt": "café/a.jpg\n",
    "café/a.jpg": "",
    "café/a.txt": f"1 {BOX}\n",
}
ZIP_METHODS = ["ZIP_STORED", "ZIP_DEFLATED", "ZIP_BZIP2", "ZIP_LZMA", "ZIP_ZSTANDARD"]


def write_zip(path, files, method="ZIP_STORED"):
    with zipfile.ZipFile(path, "w", getattr(zipfile, method)) as archive:
        for name, content in files.items():
            archive.writestr(name, content)


def assert_project_is_loaded(path, prefix=""):
    truth = load_test_dataset(path).truth
    assert (truth.image_paths, truth.class_id.tolist()) == ([f"{path}/{prefix}café/a.jpg"], [1])


@pytest.mark.parametrize("method", ZIP_METHODS)
def test_zip_with_any_compression_is_read(method):
    write_zip("set.zip", PROJECT, method)
    assert_project_is_loaded("set.zip")


@pytest.mark.parametrize("archive_format", ["tar", "gztar", "bztar", "xztar", "zstdtar"])
def test_tar_with_any_compression_leaves_no_temporary_file(archive_format, monkeypatch):
    write_files({f"source/set/{name}": content for name, content in PROJECT.items()})
    path = Path(shutil.make_archive("set", archive_format, "source")).name
    Path("temp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(Path("temp").resolve()))
    assert_project_is_loaded(path, "set/")
    assert os.name == "nt" or not any(Path("temp").iterdir())


def test_tar_links_resolve_only_inside_the_archive():
    write_files({"outside.txt": "outside"})
    with tarfile.open("set.tar", "w") as archive:
        member = tarfile.TarInfo("a/real.txt")
        member.size = 6
        archive.addfile(member, io.BytesIO(b"inside"))
        for name, target in (("b/inner.txt", "../a/real.txt"), ("outer.txt", "../outside.txt")):
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, target
            archive.addfile(link)
    assert read_bytes("set.tar/b/inner.txt", MEGABYTE) == b"inside"
    assert not filesystem.exists("set.tar/outer.txt")


def test_backslashes_and_macos_metadata_in_member_names():
    files = {"set\\" + name.replace("/", "\\"): content for name, content in PROJECT.items()}
    write_zip("set.zip", files | {"__MACOSX/set/._obj.data": "\0", ".DS_Store": "\0"})
    assert_project_is_loaded("set.zip", "set/")


@pytest.mark.parametrize("encoded_name", ["café".encode(), "café".encode("cp437")])
def test_member_names_without_the_utf8_flag(encoded_name):
    placeholder = "@" * len(encoded_name)
    write_zip("set.zip", {name.replace("café", placeholder): v for name, v in PROJECT.items()})
    data = Path("set.zip").read_bytes()
    write_files({"set.zip": data.replace(placeholder.encode() + b"/", encoded_name + b"/")})
    assert_project_is_loaded("set.zip")


@pytest.mark.parametrize("line", ["img/a.jpg", "../img/a.jpg", "{cwd}/img/a.jpg"])
@pytest.mark.parametrize("settings_file", ["obj.data", "data.yaml"])
def test_paths_stay_inside_the_archive(line, settings_file):
    write_files(make_labelled_images("img/a.jpg"))
    settings = {"obj.data": PROJECT["obj.data"], "data.yaml": "val: valid.txt\nnames: [cat]"}
    files = {"obj.names": "cat", "valid.txt": line.format(cwd=Path.cwd().as_posix())}
    write_zip("set.zip", files | {settings_file: settings[settings_file]})
    error = get_load_error("set.zip")
    assert (error.kind, Path(error.file)) == ("missing_image", Path("set.zip/valid.txt"))


def test_file_inside_an_archive_can_be_the_dataset():
    write_zip("set.zip", PROJECT | {"other.data": PROJECT["obj.data"]})
    assert get_load_error("set.zip").kind == "ambiguous_input"
    assert len(load_test_dataset("set.zip/other.data").truth) == 1


@pytest.mark.parametrize("method", ZIP_METHODS)
def test_corrupt_member_is_an_error(method):
    write_zip("set.zip", {"a.txt": str(list(range(2000)))}, method)
    data = Path("set.zip").read_bytes()
    write_files({"set.zip": data[:50] + b"\xff" * 40 + data[90:]})
    with pytest.raises(DarkmapError) as exc_info:
        read_bytes("set.zip/a.txt", MEGABYTE)
    assert (exc_info.value.kind, exc_info.value.file) == ("unreadable_file", "set.zip/a.txt")


@pytest.mark.parametrize("name", ["set.zip", "set.tar.gz"])
@pytest.mark.parametrize("content", [b"", b"<html>403</html>", b"\x1f\x8b\x08"])
def test_file_that_is_not_an_archive_is_an_error(name, content):
    write_files({name: content})
    error = get_load_error(name)
    assert (error.kind, error.file) == ("unreadable_file", name)


def test_empty_archive_is_an_error():
    write_zip("set.zip", {"images/": ""})
    error = get_load_error("set.zip")
    assert (error.kind, error.file) == ("invalid_file", "set.zip")


def test_size_limit_applies_to_the_uncompressed_member():
    write_zip("set.zip", {"a.txt": bytes(MEGABYTE + 1)}, "ZIP_DEFLATED")
    with pytest.raises(DarkmapError, match="1 MB"):
        read_bytes("set.zip/a.txt", MEGABYTE)


def test_replaced_archive_is_read_again():
    for content in (b"first", b"the second"):
        write_zip("set.zip", {"a.txt": content})
        assert read_bytes("set.zip/a.txt", MEGABYTE) == content


def test_threads_read_members_concurrently():
    files = {f"{index}.bin": bytes([index]) * 50_000 for index in range(64)}
    write_zip("set.zip", files, "ZIP_DEFLATED")
    with ThreadPoolExecutor(4) as pool:
        contents = pool.map(lambda name: read_bytes(f"set.zip/{name}", MEGABYTE), files)
        assert list(contents) == list(files.values())


@pytest.mark.inference
def test_result_from_a_worker_process_keeps_its_gallery(shapes, monkeypatch):
    images = {f"val/{path.name}": path.read_bytes() for path in Path("cfg/shapes").glob("00*")}
    write_zip("set.zip", images | {"data.yaml": "val: val\nnames: [circle, square, triangle]"})
    Path("temp").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("temp").resolve()))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = pool.submit(darkmap.evaluate, "set.zip", *shapes[1:]).result()
    pickle.loads(pickle.dumps(result)).save_report("report")
    assert len(list(Path("report").rglob("*.jpg"))) >= 9
    assert not any(path.is_file() and path.suffix == ".jpg" for path in Path("temp").rglob("*"))
    assert not list(Path("temp").glob("darkmap*"))


@pytest.mark.parametrize(
    ("attribute", "value", "cause"),
    [("flag_bits", 1, "encrypted"), ("compress_type", 9, "Deflate64")],
)
def test_unsupported_zip_member_names_the_cause(attribute, value, cause):
    with zipfile.ZipFile("set.zip", "w") as archive:
        for name, content in PROJECT.items():
            archive.writestr(name, content)
            setattr(archive.getinfo(name), attribute, value)
    error = get_load_error("set.zip")
    assert (error.kind, error.file) == ("unsupported_format", "set.zip/obj.data")
    assert cause in str(error)


def test_tar_link_to_a_directory_is_followed():
    write_files({f"source/{name.replace('café', 'raw')}": text for name, text in PROJECT.items()})
    shutil.make_archive("set", "tar", "source")
    with tarfile.open("set.tar", "a") as archive:
        for name, target in (("café", "raw"), ("raw/cycle", "../raw")):
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, target
            archive.addfile(link)
    assert_project_is_loaded("set.tar")


@pytest.mark.parametrize(
    ("file", "content", "path", "cause"),
    [
        ("set.rar", b"Rar!\x1a\x07", "set.rar", "RAR"),
        ("set.7z", b"7z\xbc\xaf\x27", "set.7z", "7z"),
        ("set.json.gz", b"\x1f\x8b\x08", "set.json.gz", "gzip"),
        ("download", b"PK\x03\x04", "download", "add .zip"),
        ("set/inner.zip", b"PK\x03\x04", "set", "inner.zip"),
    ],
)
def test_archive_that_is_not_opened_is_named(file, content, path, cause):
    write_files({file: content})
    error = get_load_error(path)
    assert error.kind == "unsupported_format" and cause in str(error)
