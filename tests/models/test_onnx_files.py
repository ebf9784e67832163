"""Loading ONNX files: identification of the family, metadata, and invalid files."""

import copy
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.onnx_models import (
    ULTRALYTICS_METADATA,
    YOLOV5_METADATA,
    build_constant_model,
    write_constant_model,
)

from darkmap import DarkmapError
from darkmap.models.onnx import reading
from darkmap.models.onnx.model import load_onnx_model
from darkmap.models.shapes import Size

RAW_OUTPUT = {"output0": np.zeros((7, 20))}
SIX_COLUMN_OUTPUT = {"output0": np.zeros((20, 6))}
DARKNET_OUTPUTS = {"boxes": np.zeros((20, 1, 4)), "confs": np.zeros((20, 3))}
DYNAMIC_SHAPE = ("batch", 3, "height", "width")
HANK_PRODUCER_NAME = "Darknet/YOLO ONNX Export Tool"


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load_constant_model(outputs, metadata=(), **options):
    return load_onnx_model(write_constant_model("model.onnx", outputs, metadata, **options))


def expect_load_error(kind, path="model.onnx", **options):
    with pytest.raises(DarkmapError) as raised:
        load_onnx_model(path, **options)
    assert (raised.value.kind, raised.value.file) == (kind, str(path))
    return str(raised.value)


def get_pipeline(model):
    run = model.describe() | model.postprocessing.describe()
    keys = ("model_family", "resize", "letter_box", "nms_kind", "nms", "min_score")
    return tuple(run[key] for key in keys)


@pytest.mark.parametrize(
    ("outputs", "metadata", "expected"),
    [
        (RAW_OUTPUT, ULTRALYTICS_METADATA, ("ultralytics", "ultralytics", True, "iou", 0.7, 0.001)),
        (
            SIX_COLUMN_OUTPUT,
            ULTRALYTICS_METADATA | {"end2end": True},
            ("ultralytics-end-to-end", "ultralytics", True, "none", None, 0.001),
        ),
        (
            SIX_COLUMN_OUTPUT,
            {"task": "detect", "names": ["a", "b"], "description": "Ultralytics YOLOv10n model"},
            ("ultralytics-end-to-end", "ultralytics", True, "none", None, 0.001),
        ),
        (
            SIX_COLUMN_OUTPUT,
            ULTRALYTICS_METADATA | {"args": {"nms": True}},
            ("ultralytics-nms", "ultralytics", True, "none", None, 0.001),
        ),
        (
            SIX_COLUMN_OUTPUT,
            ULTRALYTICS_METADATA | {"head": "RTDETRDecoder"},
            ("ultralytics-rt-detr", "opencv", False, "none", None, 0.001),
        ),
        (
            SIX_COLUMN_OUTPUT,
            YOLOV5_METADATA | {"names": ["only"]},
            ("yolov5", "yolov5", True, "iou", 0.6, 0.001),
        ),
        (DARKNET_OUTPUTS, {}, ("pytorch-yolov4", "opencv", False, "iou", 0.45, 0.005)),
    ],
)
def test_markers_select_the_family_pipeline(outputs, metadata, expected):
    assert get_pipeline(load_constant_model(outputs, metadata)) == expected


def test_hank_export_uses_its_exact_resize():
    model = load_constant_model(DARKNET_OUTPUTS, producer_name=HANK_PRODUCER_NAME)
    assert get_pipeline(model) == ("hank", "opencv-exact", False, "iou", 0.45, 0.005)


def test_cfg_supplies_the_pipeline_but_not_the_size_of_a_darknet_export(shapes):
    text = Path(shapes[1]).read_text().replace("channels=3", "channels=3\nletter_box=1")
    Path("model.cfg").write_text(text + "nms_kind=diounms\nbeta_nms=0.4\n")
    model = load_onnx_model(write_constant_model("model.onnx", DARKNET_OUTPUTS), "model.cfg")
    assert get_pipeline(model) == ("pytorch-yolov4", "darknet", True, "diounms", 0.45, 0.005)
    assert model.postprocessing.distance_power == 0.4
    assert (model.files, model.input_shape.size) == (["model.onnx", "model.cfg"], (64, 64))


def test_fork_and_letter_box_apply_without_a_cfg():
    path = write_constant_model("model.onnx", DARKNET_OUTPUTS)
    model = load_onnx_model(path, fork="alexeyab", letter_box=True)
    assert get_pipeline(model)[1:3] == ("darknet", True)


def test_cfg_does_not_apply_to_an_ultralytics_export(shapes):
    path = write_constant_model("model.onnx", RAW_OUTPUT, ULTRALYTICS_METADATA)
    model = load_onnx_model(path, shapes[1])
    assert model.files == ["model.onnx"]
    assert get_pipeline(model) == get_pipeline(load_onnx_model(path))


def test_cfg_with_another_class_count_is_rejected(shapes):
    write_constant_model("model.onnx", DARKNET_OUTPUTS | {"confs": np.zeros((20, 5))})
    assert "classes=3" in expect_load_error("class_count_mismatch", cfg=shapes[1])


def test_known_exporter_defect_is_reported(shapes, caplog):
    Path("model.cfg").write_text(Path(shapes[1]).read_text() + "new_coords=1\n")
    load_onnx_model(write_constant_model("model.onnx", DARKNET_OUTPUTS), "model.cfg")
    assert "ignore new_coords" in caplog.text


def test_score_threshold_inside_the_graph_is_reported_and_cannot_be_lowered():
    proto = build_constant_model(SIX_COLUMN_OUTPUT, ULTRALYTICS_METADATA | {"args": {"nms": True}})
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(0.3), "conf"))
    proto.graph.node.append(onnx.helper.make_node("Greater", ["output0", "conf"], ["mask"]))
    onnx.save(proto, "model.onnx")
    postprocessing = load_onnx_model("model.onnx").postprocessing
    assert postprocessing.min_score == 0.3
    with pytest.raises(DarkmapError, match=r"0\.3") as raised:
        copy.replace(postprocessing, min_score=0.1)
    assert raised.value.kind == "invalid_option"


def test_class_names_follow_their_ids():
    metadata = ULTRALYTICS_METADATA | {"names": {2: "it's", 0: "猫", 1: 7}}
    assert load_constant_model(RAW_OUTPUT, metadata).class_names == ["猫", "7", "it's"]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("names", "open('executed', 'w')"),
        ("names", "{0: 'a', 2: 'b', 3: 'c'}"),
        ("names", "[" * 5000),
        ("names", "{[]: 1}"),
        ("names", "{}"),
        ("imgsz", "[0, -1]"),
        ("args", "9" * 5000),
        ("end2end", "perhaps"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_metadata_is_rejected_without_execution(key, value):
    write_constant_model("model.onnx", RAW_OUTPUT, ULTRALYTICS_METADATA | {key: value})
    assert f"`{key}`" in expect_load_error("invalid_file")
    assert not Path("executed").exists()


def test_metadata_of_a_newer_darkmap_is_rejected():
    write_constant_model("model.onnx", DARKNET_OUTPUTS, {"darkmap_format": 2})
    assert "newer version" in expect_load_error("invalid_file")


@pytest.mark.parametrize(
    ("outputs", "metadata", "options"),
    [
        pytest.param({"output0": np.zeros((20, 85))}, {}, {}, id="yolox"),
        pytest.param(SIX_COLUMN_OUTPUT, {}, {}, id="six-columns-without-metadata"),
        pytest.param(SIX_COLUMN_OUTPUT, ULTRALYTICS_METADATA, {}, id="six-columns-without-marker"),
        pytest.param(RAW_OUTPUT, ULTRALYTICS_METADATA | {"task": "pose"}, {}, id="pose"),
        pytest.param(RAW_OUTPUT, ULTRALYTICS_METADATA | {"names": ["a"]}, {}, id="too-few-names"),
        pytest.param(RAW_OUTPUT | {"output1": np.zeros(4)}, YOLOV5_METADATA, {}, id="two-outputs"),
        pytest.param(DARKNET_OUTPUTS | {"boxes": np.zeros((20, 4))}, {}, {}, id="flat-boxes"),
        pytest.param(DARKNET_OUTPUTS, {}, {"input_shape": (1, 64, 64, 3)}, id="nhwc-input"),
        pytest.param(DARKNET_OUTPUTS, {}, {"input_shape": DYNAMIC_SHAPE}, id="unknown-size"),
    ],
)
def test_unknown_layout_error_lists_the_tensors(outputs, metadata, options):
    write_constant_model("model.onnx", outputs, metadata, **options)
    message = expect_load_error("unsupported_format")
    assert "'images' float [" in message
    for name, values in outputs.items():
        assert f"'{name}' float [" in message
        assert ", ".join(map(str, values.shape)) + "]" in message


def test_every_truncation_is_rejected():
    data = build_constant_model(RAW_OUTPUT, ULTRALYTICS_METADATA).SerializeToString()
    graph_end = data.index(b"author")
    for length in range(0, graph_end, 7):
        Path("model.onnx").write_bytes(data[:length])
        with pytest.raises(DarkmapError) as raised:
            load_onnx_model("model.onnx")
        assert raised.value.file == "model.onnx"


@settings(max_examples=300)
@given(st.booleans(), st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 255)), max_size=3))
def test_corrupt_file_loads_or_raises_an_error_that_names_it(is_darknet, byte_changes):
    proto = (
        build_constant_model({"confs": [[0, 0]], "boxes": [[[0, 0, 1, 1]]]})
        if is_darknet
        else build_constant_model({"output0": np.zeros((7, 1))}, ULTRALYTICS_METADATA)
    )
    data = bytearray(proto.SerializeToString())
    for position, value in byte_changes:
        data[position % len(data)] = value
    Path("model.onnx").write_bytes(data)
    try:
        model = load_onnx_model("model.onnx")
        assert model.multiply_adds > 0
        assert model.build_graph(model.fixed_batch_size or 1).data
    except DarkmapError as error:
        assert byte_changes
        assert error.file == "model.onnx"


@pytest.mark.parametrize(
    ("data", "description"),
    [(b"version https://git-lfs.github.com/spec/v1", "Git LFS"), (b"PK\x03\x04", "PyTorch")],
)
def test_foreign_file_type_is_identified(data, description):
    Path("model.onnx").write_bytes(data)
    assert description in expect_load_error("invalid_file")


def write_model_with_external_data(location="weights.bin", shape=(7, 20)):
    """Write models/model.onnx, and its data both beside it and in the parent directory."""
    proto = build_constant_model(RAW_OUTPUT, ULTRALYTICS_METADATA)
    [tensor] = [tensor for tensor in proto.graph.initializer if tensor.name == "output0_values"]
    Path("models").mkdir(exist_ok=True)
    for path in ("weights.bin", "models/weights.bin"):
        Path(path).write_bytes(np.full((7, 20), 0.5, "<f4").tobytes())
    onnx.external_data_helper.set_external_data(tensor, location)
    tensor.ClearField("raw_data")
    tensor.dims[1:] = shape
    Path("models/model.onnx").write_bytes(proto.SerializeToString())
    return "models/model.onnx"


def test_external_data_is_embedded_and_hashed():
    path = write_model_with_external_data()
    model = load_onnx_model(path)
    assert np.full((7, 20), 0.5, "<f4").tobytes() in model.build_graph(1).data
    assert b"weights.bin" not in model.build_graph(1).data
    Path("models/weights.bin").write_bytes(bytes(4 * 7 * 20))
    assert load_onnx_model(path).describe()["weights_sha256"] != model.describe()["weights_sha256"]


@pytest.mark.parametrize("location", ["../weights.bin", "absolute", "link.bin", "missing.bin"])
def test_external_data_outside_the_model_directory_is_rejected(location):
    target = Path("weights.bin").resolve()
    path = write_model_with_external_data(str(target) if location == "absolute" else location)
    Path("models/link.bin").symlink_to(target)
    assert "external data" in expect_load_error("invalid_file", path)


def test_oversized_external_data_is_rejected_before_it_is_read():
    expect_load_error("limit_exceeded", write_model_with_external_data(shape=(7, 10**9)))


def test_oversized_input_is_rejected():
    write_constant_model("model.onnx", DARKNET_OUTPUTS, input_shape=(1, 3, 64, 10**6))
    expect_load_error("limit_exceeded")


def test_unsorted_nodes_are_sorted():
    proto = build_constant_model(RAW_OUTPUT, ULTRALYTICS_METADATA)
    proto.graph.node.reverse()
    onnx.save(proto, "model.onnx")
    onnx.checker.check_model(load_onnx_model("model.onnx").build_graph(1).data)


def test_static_model_rejects_another_size():
    model = load_constant_model(RAW_OUTPUT, ULTRALYTICS_METADATA)
    assert "size" not in model.supported_options
    with pytest.raises(DarkmapError, match="fixed at 64x64") as raised:
        model.with_input_size(Size(96, 96))
    assert raised.value.kind == "inapplicable_option"


def test_dynamic_model_takes_its_size_from_metadata_and_accepts_stride_multiples():
    metadata = ULTRALYTICS_METADATA | {"imgsz": [32, 96]}
    model = load_constant_model(RAW_OUTPUT, metadata, input_shape=DYNAMIC_SHAPE)
    assert (model.input_shape.size, model.fixed_batch_size) == ((96, 32), None)
    graph = model.with_input_size(Size(64, 128)).build_graph(2)
    [graph_input] = onnx.load_model_from_string(graph.data).graph.input
    assert reading._read_tensor_info(graph_input).shape == (2, 3, 128, 64)
    with pytest.raises(DarkmapError, match="multiples of 32") as raised:
        model.with_input_size(Size(70, 64))
    assert raised.value.kind == "invalid_option"


def test_model_can_be_pickled():
    model = load_constant_model(RAW_OUTPUT, ULTRALYTICS_METADATA)
    assert pickle.loads(pickle.dumps(model)).describe() == model.describe()
