"""The grammar of source arguments."""

from pathlib import Path

import pytest

from darkmap import DarkmapError
from darkmap.sources import parse_sources


@pytest.fixture(autouse=True)
def source_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("results").mkdir()
    Path("last.backup").write_bytes(bytes([0, 0, 0, 0, 2, 0, 0, 0, 5, 0, 0, 0]))
    Path("utf16-results").write_text("[]", "utf-16")
    Path("net.txt").write_text("[net]\n")


def format_specs(specs):
    return [
        " ".join(filter(None, [spec.kind.name.lower(), spec.names, spec.cfg, spec.value]))
        for spec in specs
    ]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("a.cfg 1.weights 2.WEIGHTS", ["weights a.cfg 1.weights", "weights a.cfg 2.WEIGHTS"]),
        ("a.cfg 1.weights b.cfg 2.weights", ["weights a.cfg 1.weights", "weights b.cfg 2.weights"]),
        ("a.cfg 1.weights last.backup", ["weights a.cfg 1.weights", "weights a.cfg last.backup"]),
        ("a.cfg yolo.conv.29 r.json", ["weights a.cfg yolo.conv.29", "file r.json"]),
        ("a.cfg 1.weights utf16-results", ["weights a.cfg 1.weights", "file utf16-results"]),
        ("a.cfg 1.weights m.onnx", ["weights a.cfg 1.weights", "onnx a.cfg m.onnx"]),
        ("m.onnx results", ["onnx m.onnx", "file results"]),
        ("net.txt 1.weights", ["weights net.txt 1.weights"]),
        ("net.txt last.backup", ["weights net.txt last.backup"]),
        ("a.names r.json results", ["file a.names r.json", "file results"]),
        (
            "a.names a.cfg 1.weights b.names 2.weights 3.weights results",
            [
                "weights a.names a.cfg 1.weights",
                "weights b.names a.cfg 2.weights",
                "weights a.names a.cfg 3.weights",
                "file results",
            ],
        ),
    ],
)
def test_arguments_are_grouped_into_sources(arguments, expected):
    assert format_specs(parse_sources(arguments.split())) == expected


def test_functions_and_arrays_are_sources():
    specs = parse_sources([len, {"boxes": []}, [[0, 0, 0.9, 1, 1, 2, 2]]])
    assert [spec.kind.name for spec in specs] == ["FUNCTION", "ARRAYS", "ARRAYS"]


@pytest.mark.parametrize(
    ("arguments", "expected", "file", "hint"),
    [
        ("1.weights", "any", "1.weights", ".cfg"),
        ("1.weights a.cfg", "any", "1.weights", "order"),
        ("a.cfg", "any", "a.cfg", "weights"),
        ("a.cfg b.cfg 1.weights", "any", "a.cfg", "weights"),
        ("a.cfg r.json", "any", "a.cfg", "weights"),
        ("r.json a.names", "any", "a.names", "followed"),
        ("a.names b.names r.json", "any", "a.names", "followed"),
        ("a.names a.cfg b.names 1.weights", "any", "a.names", "followed"),
        ("r.json", "model", "r.json", "darkmap score"),
        ("a.cfg r.json", "model", "r.json", "darkmap score"),
        ("a.cfg results", "model", "results", "darkmap watch"),
        ("a.cfg 1.weights 2.weights", "model", None, "darkmap compare"),
        ("1.weights", "detections", "1.weights", "darkmap map"),
        ("m.onnx", "detections", "m.onnx", "darkmap map"),
        ("r.json results", "detections", None, "darkmap compare"),
    ],
)
def test_invalid_arguments_name_the_file_and_the_remedy(arguments, expected, file, hint):
    with pytest.raises(DarkmapError) as raised:
        parse_sources(arguments.split(), expected)
    assert (raised.value.kind, raised.value.file) == ("invalid_argument", file)
    assert hint in str(raised.value)


@pytest.mark.parametrize("name", ["best.pt", "yolo.engine"])
def test_model_of_another_framework_is_named(name):
    with pytest.raises(DarkmapError, match="ONNX") as raised:
        parse_sources([name])
    assert (raised.value.kind, raised.value.file) == ("unsupported_format", name)


@pytest.mark.parametrize("name", ["yolo.weights", "best.pt", "m.onnx", "a.cfg", "a.names", "v1.2"])
def test_directory_holds_detections_whatever_its_suffix(name):
    Path(name).mkdir()
    assert format_specs(parse_sources([name], "detections")) == [f"file {name}"]
    assert format_specs(parse_sources(["b.cfg", "1.weights", name]))[1] == f"file {name}"
