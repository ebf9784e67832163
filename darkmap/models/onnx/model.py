"""OnnxModel: an exported detector as a `Model`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from darkmap.boxes import MAX_CLASSES, FloatArray
from darkmap.files import StrPath
from darkmap.models.base import estimate_peak_activation_count
from darkmap.models.darknet.cfg import MAX_INPUT_DIMENSION, read_cfg
from darkmap.models.darknet.forks import get_fork
from darkmap.models.darknet.layers import Network
from darkmap.models.graph import DEFAULT_DIALECT, Dialect, SerializedGraph
from darkmap.models.onnx.contract import Contract, DarknetSettings
from darkmap.models.onnx.darknet_exports import read_darknet_contract
from darkmap.models.onnx.layouts import DecodingContext
from darkmap.models.onnx.reading import GraphAnalysis, OnnxFile, read_onnx_file
from darkmap.models.onnx.ultralytics_exports import read_ultralytics_contract, read_yolov5_contract
from darkmap.models.postprocessing import Candidates, Postprocessing
from darkmap.models.preprocessing import Preprocessor
from darkmap.models.shapes import Shape, Size

# One function for each family of exports, in the order that they are tried.
CONTRACT_READERS: tuple[Callable[[OnnxFile, DarknetSettings], Contract | None], ...] = (
    read_darknet_contract,
    read_ultralytics_contract,
    read_yolov5_contract,
)


@dataclass(frozen=True, eq=False)
class OnnxModel:
    """An ONNX file, run with the preprocessing and postprocessing of its family."""

    file: OnnxFile
    contract: Contract
    preprocessor: Preprocessor

    @property
    def path(self) -> StrPath:
        return self.file.path

    @property
    def files(self) -> Sequence[StrPath]:
        """The ONNX file, followed by the .cfg if that supplied the pipeline."""
        return (
            [self.path] if self.contract.cfg_path is None else [self.path, self.contract.cfg_path]
        )

    @property
    def input_shape(self) -> Shape:
        return self.preprocessor.shape

    @property
    def default_size(self) -> Size:
        return self.contract.preprocessor.shape.size

    @property
    def max_stride(self) -> int:
        return self.contract.max_stride

    @property
    def class_count(self) -> int:
        return self.contract.class_count

    @property
    def class_count_location(self) -> tuple[StrPath, int | None]:
        return self.path, None

    @property
    def class_names(self) -> Sequence[str]:
        return self.contract.class_names

    @property
    def postprocessing(self) -> Postprocessing:
        return self.contract.postprocessing

    @property
    def supported_options(self) -> frozenset[str]:
        options = {"min_score", *self.contract.family_options}
        if self._has_dynamic_size:
            options.add("size")
        if self.postprocessing.nms_kind != "none":
            options |= {"nms", "nms_kind"}
        return frozenset(options)

    @property
    def multiply_adds(self) -> int:
        # Each weight is used at least once, which bounds the cost where shape inference fails.
        return max(self._analysis.multiply_adds, self.weight_count, 1)

    @property
    def weight_count(self) -> int:
        return self.file.weight_count

    @property
    def peak_activation_count(self) -> int:
        return estimate_peak_activation_count(self._analysis.tensor_sizes)

    @property
    def fixed_batch_size(self) -> int | None:
        return self.file.inputs[0].shape[0] or self.contract.batch_size

    @property
    def is_quantized(self) -> bool:
        return self.file.is_quantized

    @property
    def _has_dynamic_size(self) -> bool:
        return self.file.inputs[0].shape[2:] == (None, None)

    @cached_property
    def _analysis(self) -> GraphAnalysis:
        return self.file.analyze_graph((self.fixed_batch_size or 1, *self.input_shape))

    def with_input_size(self, size: Size) -> Self:
        if size == self.input_shape.size:
            return self
        if not self._has_dynamic_size:
            raise self.file.create_error(
                f"the input size is fixed at {self.input_shape.size}; export it again for {size}",
                "inapplicable_option",
            )
        stride = self.max_stride
        if max(size) > MAX_INPUT_DIMENSION or any(dimension % stride for dimension in size):
            raise self.file.create_error(
                f"width and height must be multiples of {stride}, up to "
                f"{MAX_INPUT_DIMENSION:,}; found {size}",
                "invalid_option",
            )
        shape = Shape(self.input_shape.channels, size.height, size.width)
        return replace(self, preprocessor=replace(self.preprocessor, shape=shape))

    def describe(self) -> dict[str, Any]:
        return {
            "cfg": None if self.contract.cfg_path is None else str(self.contract.cfg_path),
            "weights": str(self.path),
            "weights_sha256": self.file.sha256,
            "model_family": self.contract.family,
            "fork": self.contract.fork_name,
            **self.preprocessor.describe(),
        }

    def build_graph(self, batch_size: int, dialect: Dialect = DEFAULT_DIALECT) -> SerializedGraph:
        return self.file.build_graph((batch_size, *self.input_shape), self.contract.output_names)

    def decode_outputs(self, outputs: Sequence[FloatArray], min_score: float) -> Candidates | None:
        layout, shapes = self.contract.layout, [output.shape for output in outputs]
        if not layout.matches_shapes(shapes, self.class_count):
            raise self.file.create_layout_error(
                f"the graph returned outputs of unexpected shapes for one image, {shapes}"
            )
        context = DecodingContext(self.input_shape.size, self.class_count, min_score)
        try:
            return layout.decode([np.asarray(output, np.float32) for output in outputs], context)
        except (ValueError, IndexError) as error:
            raise self.file.create_layout_error(f"cannot decode the outputs: {error}") from error


def load_onnx_model(
    path: StrPath,
    cfg: StrPath | Network | None = None,
    *,
    fork: str | None = None,
    letter_box: bool = False,
) -> OnnxModel:
    """Read the ONNX file at `path` and identify its family.

    `cfg`, `fork` and `letter_box` apply to an export of a Darknet network, and to no other family.
    """
    file = read_onnx_file(path)
    _validate_input(file)
    network = cfg if cfg is None or isinstance(cfg, Network) else read_cfg(cfg)
    settings = DarknetSettings(network, None if fork is None else get_fork(fork), letter_box)
    for read_contract in CONTRACT_READERS:
        if contract := read_contract(file, settings):
            _validate_outputs(file, contract)
            return OnnxModel(file, contract, contract.preprocessor)
    raise file.create_layout_error(
        "unknown ONNX layout; expected a Darknet export with `confs` and `boxes` outputs, or an "
        "Ultralytics or YOLOv5 detection export with its metadata"
    )


def _validate_input(file: OnnxFile) -> None:
    if not (
        len(file.inputs) == 1
        and file.inputs[0].data_type in ("float", "float16")
        and len(file.inputs[0].shape) == 4
        and file.inputs[0].shape[1] in (None, 1, 3)
    ):
        raise file.create_layout_error(
            "unknown ONNX layout; expected one floating-point NCHW input with 1 or 3 channels"
        )


def _validate_outputs(file: OnnxFile, contract: Contract) -> None:
    if contract.class_count > MAX_CLASSES:
        raise file.create_error(
            f"the model has {contract.class_count:,} classes; the limit is {MAX_CLASSES:,}",
            "limit_exceeded",
        )
    shapes_by_name = {output.name: output.shape[1:] for output in file.outputs}
    shapes = [shapes_by_name[name] for name in contract.output_names]
    if not contract.layout.matches_shapes(shapes, contract.class_count):
        raise file.create_layout_error(
            f"unknown ONNX layout; the outputs do not match the {contract.family} layout "
            f"for {contract.class_count:,} classes"
        )
