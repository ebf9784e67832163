"""Size-limited reading and atomic writing of files."""

import os
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.datasets import (
    create_symlink,
    parametrize_text_encoders,
    working_directory,  # noqa: F401
    write_files,
)

from darkmap.errors import DarkmapError
from darkmap.files import (
    MEGABYTE,
    decode_text,
    open_atomically,
    read_bytes,
    read_lines,
    write_files_atomically,
    write_text,
)


@parametrize_text_encoders
def test_lines_are_read_in_every_encoding(save):
    write_files({"a.txt": save("猫 1\ncafé\n")})
    assert [line for _, line in read_lines("a.txt")] == ["猫 1", "café"]


def test_blank_lines_are_counted_in_line_numbers():
    write_files({"a.txt": "\r\na\r\n \r\nb"})
    assert read_lines("a.txt") == [(2, "a"), (4, "b")]


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)
def test_decode_text_inverts_unicode_encodings(text, encoding):
    assert decode_text(text.encode(encoding)) == text


@pytest.mark.parametrize("path", ["missing.txt", ".", "a\0b"])
def test_read_error_names_the_file(path):
    with pytest.raises(DarkmapError, match=f"^{path}: cannot read it: "):
        read_bytes(path, MEGABYTE)


def test_size_limit_is_inclusive():
    write_files({"at-limit": bytes(MEGABYTE), "over-limit": bytes(MEGABYTE + 1)})
    assert len(read_bytes("at-limit", MEGABYTE)) == MEGABYTE
    with pytest.raises(DarkmapError, match="over-limit: larger than the limit of 1 MB"):
        read_bytes("over-limit", MEGABYTE)


def test_empty_file_does_not_allocate_the_limit():
    write_files({"empty": ""})
    tracemalloc.start()
    try:
        assert read_bytes("empty", 100 * MEGABYTE) == b""
        assert tracemalloc.get_traced_memory()[1] < MEGABYTE
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(os.name == "nt", reason="Windows has no /dev/fd")
def test_size_limit_applies_to_pipes():
    read_fd, write_fd = os.pipe()
    os.write(write_fd, b"12345678")
    os.close(write_fd)
    with os.fdopen(read_fd, "rb"), pytest.raises(DarkmapError, match="larger than"):
        read_bytes(f"/dev/fd/{read_fd}", 4)


def test_write_creates_parent_directories():
    write_text("new/é.txt", "猫\n")
    assert Path("new/é.txt").read_bytes() == "猫\n".encode()


def test_interrupted_write_preserves_the_existing_file():
    write_files({"a.txt": "old"})
    with pytest.raises(KeyboardInterrupt), open_atomically("a.txt") as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"a.txt": "old"}


def test_write_follows_symlinks():
    write_files({"real.txt": "old"})
    create_symlink("link.txt", "real.txt")
    write_text("link.txt", "new")
    assert Path("real.txt").read_text() == "new"


def test_write_error_names_the_file():
    Path("directory").mkdir()
    with pytest.raises(DarkmapError, match="directory: cannot write it"):
        write_text("directory", "new")
    assert [*Path().iterdir()] == [Path("directory")]


def test_locked_file_on_windows_is_preserved_and_reported(monkeypatch):
    def raise_access_denied(source, target):
        error = PermissionError(13, "Access is denied")
        error.winerror = 5
        raise error

    write_files({"a.csv": "old"})
    monkeypatch.setattr(os, "replace", raise_access_denied)
    with pytest.raises(DarkmapError, match="denied; if another program has it open, close it"):
        write_text("a.csv", "new")
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"a.csv": "old"}


@pytest.mark.skipif(os.name == "nt", reason="Windows has no permission bits")
def test_replaced_file_keeps_its_permissions():
    write_files({"a": "old", "b": "old"})
    Path("a").chmod(0o600)
    Path("b").chmod(0o664)
    write_text("a", "new")
    write_files_atomically({Path("b"): b"new"})
    assert [Path(name).stat().st_mode & 0o777 for name in "ab"] == [0o600, 0o664]


def test_large_binary_file_is_rejected_without_being_read():
    with Path("video.mp4").open("wb") as file:
        file.write(b"ftypisom")
        file.truncate(100 * MEGABYTE)
    tracemalloc.start()
    try:
        with pytest.raises(DarkmapError, match="mp4: it is binary data"):
            read_lines("video.mp4")
        assert tracemalloc.get_traced_memory()[1] < MEGABYTE
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(os.name == "nt", reason="Windows has no /dev/zero")
def test_infinite_stream_stops_at_the_pipe_limit(monkeypatch):
    monkeypatch.setattr("darkmap.files.MAX_PIPE_BYTES", MEGABYTE)
    with pytest.raises(DarkmapError, match="limit of 1 MB for a pipe"):
        read_bytes("/dev/zero", 4096 * MEGABYTE)
