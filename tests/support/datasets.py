"""Small datasets for tests of the readers, and the encodings in which users save text."""

import codecs
from pathlib import Path

import pytest

from darkmap.datasets import load_dataset
from darkmap.errors import DarkmapError

BOX = "0.5 0.5 0.25 0.125"

TEXT_ENCODERS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "bom-on-each-line": lambda text: b"".join(
        line.encode("utf-8-sig") for line in text.splitlines(keepends=True)
    ),
    "powershell": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "blank-lines": lambda text: ("\n" + text.replace("\n", "\n \n") + "\n").encode(),
    "stray-spaces": lambda text: ("  " + text.replace("\n", " \t\n ")).encode(),
    "no-final-newline": lambda text: text.rstrip("\n").encode(),
}
parametrize_text_encoders = pytest.mark.parametrize(
    "save", TEXT_ENCODERS.values(), ids=TEXT_ENCODERS
)


def write_files(files):
    """Write `files`, which maps each path to text or bytes."""
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def make_labelled_images(*images, class_id=0):
    """Return empty image files, which the readers do not open, each with a one-box label file."""
    labels = {Path(image).with_suffix(".txt"): f"{class_id} {BOX}\n" for image in images}
    return dict.fromkeys(images, "") | labels


def make_darknet_project(*lines, directory="."):
    """Return obj.data, obj.names and a valid.txt of `lines`, in `directory`."""
    return {
        f"{directory}/obj.data": "classes = 2\nvalid = valid.txt\nnames = obj.names\n",
        f"{directory}/obj.names": "cat\ndog\n",
        f"{directory}/valid.txt": "".join(f"{line}\n" for line in lines),
    }


def load_test_dataset(data="obj.data", **options):
    return load_dataset(data, options)


def get_load_error(*arguments, **options):
    with pytest.raises(DarkmapError) as exc_info:
        load_test_dataset(*arguments, **options)
    return exc_info.value


def create_symlink(path, target):
    try:
        Path(path).symlink_to(Path(target).resolve(), Path(target).is_dir())
    except OSError:
        pytest.skip("this account cannot create symbolic links")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, caplog):
    """Change to an empty directory with an empty parent, and capture INFO messages."""
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    caplog.set_level("INFO", "darkmap")
