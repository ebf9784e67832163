"""`darkmap export` and `darkmap.export`: options, checks and overwrite protection."""

import json
from pathlib import Path

import onnx
import pytest

import darkmap
from darkmap.exporting import decoding, equivalence, exporter
from darkmap.models.onnx.model import load_onnx_model

pytestmark = pytest.mark.inference


def test_export_keeps_the_map_without_the_cfg(cli, shapes):
    data, cfg, weights = shapes
    run = cli("export", cfg, weights, "shapes.onnx", "--names", "cfg/shapes.names")
    assert run.status == 0, run.err
    expected = darkmap.evaluate(*shapes)
    Path(cfg).unlink()
    actual = darkmap.evaluate(data, "shapes.onnx")
    assert actual.map == pytest.approx(expected.map, abs=1e-6)
    assert actual.run["model_family"] == "darkmap"
    assert load_onnx_model("shapes.onnx").class_names == ["circle", "square", "triangle"]


def test_options_are_recorded_and_reproduce_the_original(shapes):
    options = {"size": (160, 96), "fork": "hank", "letter_box": True, "min_score": 0.02}
    options |= {"nms": 0.6, "nms_kind": "diounms"}
    result = darkmap.export(*shapes[1:], "shapes.onnx", batch=5, **options)
    assert result.input_shapes == {"image": (5, 3, 96, 160)}
    expected = darkmap.evaluate(*shapes, **options)
    actual = darkmap.evaluate(shapes[0], "shapes.onnx")
    for key in ("width", "height", "resize", "letter_box", "nms", "nms_kind", "min_score"):
        assert actual.run[key] == expected.run[key] == result.run[key]
    assert len(actual.detections) == len(expected.detections)
    assert actual.map == pytest.approx(expected.map, abs=1e-6)


def test_metadata_is_json(shapes):
    darkmap.export(*shapes[1:], "shapes.onnx", names=['a "b"', "猫", "c"])
    entries = onnx.load("shapes.onnx").metadata_props
    metadata = {entry.key: json.loads(entry.value) for entry in entries}
    assert metadata["names"] == ['a "b"', "猫", "c"]
    assert (metadata["resize"], metadata["nms"], metadata["min_score"]) == ("darknet", 0.45, 0.005)


def test_cfg_overrides_the_metadata_with_a_warning(shapes, caplog):
    darkmap.export(*shapes[1:], "shapes.onnx", nms=0.6)
    assert darkmap.evaluate(*shapes[:2], "shapes.onnx").run["nms"] == 0.45
    assert "differ from those in the model's metadata" in caplog.text


def test_verify_reports_both_maps(cli, shapes):
    run = cli("export", *shapes[1:], "shapes.onnx", "--verify", shapes[0], "--json", "-")
    assert run.status == 0, run.err
    expected_map = pytest.approx(darkmap.evaluate(*shapes).map, abs=1e-6)
    assert json.loads(run.out)["verification"] == {
        "original_map": expected_map,
        "exported_map": expected_map,
        "image_count": 48,
    }


@pytest.mark.parametrize("function_name", ["_decode_scores", "_decode_corners"])
def test_wrong_decoding_fails_the_check_and_writes_nothing(function_name, cli, shapes, monkeypatch):
    decode = getattr(decoding, function_name)

    def decode_with_offset(graph, *arguments):
        return graph.add_node("Add", decode(graph, *arguments), [0.01])

    monkeypatch.setattr(decoding, function_name, decode_with_offset)
    assert cli("export", *shapes[1:], "shapes.onnx").status == 1
    assert not Path("shapes.onnx").exists()


def test_wrong_metadata_fails_verification_and_keeps_the_earlier_export(shapes, monkeypatch):
    earlier_data = darkmap.export(*shapes[1:], "shapes.onnx").path.read_bytes()
    encode = exporter.encode_metadata
    monkeypatch.setattr(exporter, "encode_metadata", lambda value: encode(value) | {"nms": "1"})
    with pytest.raises(darkmap.DarkmapError) as raised:
        darkmap.export(*shapes[1:], "shapes.onnx", verify=shapes[0])
    assert (raised.value.kind, raised.value.file) == ("export_mismatch", "shapes.onnx")
    assert Path("shapes.onnx").read_bytes() == earlier_data


def test_only_an_earlier_export_is_replaced(cli, shapes):
    assert cli("export", *shapes[1:], "shapes.onnx").status == 0
    assert cli("export", *shapes[1:], "shapes.onnx", "--batch", 2).status == 0
    model = onnx.load("shapes.onnx")
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_value == 2
    model.producer_name = "onnx.quantize"
    onnx.save(model, "shapes.onnx")
    with pytest.raises(darkmap.DarkmapError) as raised:
        darkmap.export(*shapes[1:], "shapes.onnx")
    assert raised.value.kind == "output_conflict"
    assert onnx.load("shapes.onnx") == model


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        (["shapes.bin"], "invalid_argument"),
        (["shapes.onnx", "--batch", 0], "invalid_option"),
        (["shapes.onnx", "--size", 100], "invalid_option"),
        (["shapes.onnx", "--names", "cfg/shapes.txt"], "class_count_mismatch"),
        (["shapes.onnx", "--valid", "cfg/shapes.txt"], "inapplicable_option"),
        (["shapes.onnx", "--json", "shapes.onnx"], "output_conflict"),
    ],
)
def test_invalid_arguments_write_nothing(arguments, kind, cli, shapes):
    run = cli("export", *shapes[1:], *arguments)
    assert (run.status, run.error.kind) == (2, kind)
    assert [path.name for path in Path().iterdir()] == ["cfg"]


def test_diverged_weights_are_not_exported(shapes):
    data = Path(shapes[2]).read_bytes()
    Path(shapes[2]).write_bytes(data[:-4] + b"\xff" * 4)
    with pytest.raises(darkmap.DarkmapError) as raised:
        darkmap.export(*shapes[1:], "shapes.onnx")
    assert (raised.value.kind, raised.value.file) == ("diverged_weights", shapes[2])


def test_batch_that_exceeds_the_memory_is_rejected(cli, shapes, monkeypatch):
    monkeypatch.setattr(equivalence, "get_available_memory", lambda: 10**7)
    assert cli("export", *shapes[1:], "shapes.onnx").status == 0
    assert cli("export", *shapes[1:], "shapes.onnx", "--batch", 256).error.kind == "limit_exceeded"
