"""Tiny ONNX files that imitate each exporter's interface and return constant outputs."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

CLASS_NAMES = {0: "circle", 1: "square", 2: "triangle"}
ULTRALYTICS_METADATA = {
    "author": "Ultralytics",
    "task": "detect",
    "head": "Detect",
    "stride": 32,
    "batch": 1,
    "imgsz": [64, 64],
    "names": CLASS_NAMES,
    "args": {"nms": False},
    "end2end": False,
}
YOLOV5_METADATA = {"stride": 32, "names": CLASS_NAMES}


def build_constant_model(
    outputs, metadata=(), *, input_shape=(1, 3, 64, 64), dtype=np.float32, producer_name="pytorch"
):
    """Build a model that returns `outputs`, by name and without a batch axis, for every image."""
    data_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    nodes = [
        helper.make_node("ReduceMean", ["images"], ["mean"], axes=[1, 2, 3], keepdims=1),
        helper.make_node("Mul", ["mean", "zero"], ["zeros"]),
    ]
    constants, output_infos = {"zero": np.zeros(1, dtype)}, []
    for name, values in outputs.items():
        values = constants[f"{name}_values"] = np.asarray(values, dtype)[None]
        constants[f"{name}_shape"] = np.array([-1] + [1] * (values.ndim - 1), np.int64)
        nodes += [
            helper.make_node("Reshape", ["zeros", f"{name}_shape"], [f"{name}_zeros"]),
            helper.make_node("Add", [f"{name}_zeros", f"{name}_values"], [name]),
        ]
        shape = (input_shape[0], *values.shape[1:])
        output_infos.append(helper.make_tensor_value_info(name, data_type, shape))
    graph = helper.make_graph(
        nodes,
        "constant",
        [helper.make_tensor_value_info("images", data_type, input_shape)],
        output_infos,
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    model = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", 12)],
        ir_version=8,
        producer_name=producer_name,
    )
    helper.set_model_props(model, {key: str(value) for key, value in dict(metadata).items()})
    return model


def write_constant_model(path, outputs, metadata=(), **options):
    onnx.save(build_constant_model(outputs, metadata, **options), path)
    return path
