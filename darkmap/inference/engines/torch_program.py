"""Run a graph in PyTorch, with one function for each ONNX operator as darkmap uses it."""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from darkmap.models.graph import INPUT_NAME, Graph

type Operator = Callable[..., Tensor]


class Program:
    """Holds the constants of `graph` on `device`. Many threads may run it at once."""

    def __init__(self, graph: Graph, device: str, half: bool = False) -> None:
        self.device = torch.device(device)
        self._nodes, self._output_names = graph.nodes, graph.outputs
        self._dtype = torch.float16 if half else torch.float32
        # Tensor cores require NHWC.
        self._memory_format = torch.channels_last if half else torch.contiguous_format
        self._operators = OPERATORS.copy()
        self._last_readers = {name: node.output for node in graph.nodes for name in node.inputs}
        self._constants: dict[str, Any] = {"": None}
        scale_names = graph.find_constant_operands("Resize")
        while graph.constants:
            name, array = graph.constants.popitem()
            is_shape = array.dtype.kind == "i" or name in scale_names
            self._constants[name] = array.tolist() if is_shape else self._load_constant(array)
        self._wait_for_uploads()

    def run_forward(self, input_batch: Tensor) -> list[Tensor]:
        """Return the graph's outputs for `input_batch`, as contiguous single-precision tensors."""
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            values = self._constants | {INPUT_NAME: self._convert_tensor(input_batch)}
            for op_type, inputs, output, attributes in self._nodes:
                operands = (values[name] for name in inputs)
                values[output] = self._operators[op_type](*operands, **attributes)
                for name in set(inputs):
                    if self._last_readers[name] == output and name not in self._output_names:
                        del values[name]
            return [values[name].float().contiguous() for name in self._output_names]

    def replace_constants(self, graph: Graph) -> None:
        """Overwrite the constants in place with those of `graph`, which has the same nodes."""
        with torch.inference_mode():
            for name, array in graph.constants.items():
                if isinstance(self._constants[name], Tensor):
                    self._constants[name].copy_(self._load_constant(array))
        self._wait_for_uploads()

    def release_constants(self) -> None:
        """Free the constants, after which the program cannot run."""
        self._constants.clear()

    def _wait_for_uploads(self) -> None:
        """Other CUDA streams than the current one will read the constants."""
        if self.device.type == "cuda":
            torch.cuda.current_stream(self.device).synchronize()

    def _load_constant(self, array: NDArray[Any]) -> Tensor:
        return self._convert_tensor(torch.from_numpy(array).to(self.device))

    def _convert_tensor(self, tensor: Tensor) -> Tensor:
        memory_format = self._memory_format if tensor.ndim == 4 else torch.contiguous_format
        return tensor.to(self.device, self._dtype, memory_format=memory_format)


def convolve(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (1, 1),
    pads: Sequence[int] = (0, 0, 0, 0),
    dilations: Sequence[int] = (1, 1),
    group: int = 1,
) -> Tensor:
    """Implement Conv, never with TF32."""
    if tuple(pads[:2]) != tuple(pads[2:]):
        x, pads = _pad_tensor(x, pads), (0, 0)
    if not x.is_cuda:
        return functional.conv2d(x, weights, bias, strides, pads[:2], dilations, group)
    # Unlike conv2d, this takes as arguments the settings that belong to the caller's process.
    settings = {"benchmark": False, "deterministic": False, "allow_tf32": False}
    sums = torch.cudnn_convolution(x, weights, pads[:2], strides, dilations, group, **settings)
    return sums if bias is None else sums.add_(bias.view(-1, 1, 1))


def apply_max_pool(
    x: Tensor, kernel_shape: list[int], strides: list[int], pads: Sequence[int]
) -> Tensor:
    """Implement MaxPool, whose padding may be asymmetric."""
    return functional.max_pool2d(_pad_tensor(x, pads, -inf), kernel_shape, strides)


def apply_average_pool(
    x: Tensor, kernel_shape: list[int], strides: list[int], pads: Sequence[int] = ()
) -> Tensor:
    """Implement AveragePool, which excludes the padding from the average."""
    padded_mean, coverage = (
        functional.avg_pool2d(_pad_tensor(tensor, pads), kernel_shape, strides)
        for tensor in (x, torch.ones_like(x[:1, :1]))
    )
    return padded_mean / coverage


def _pad_tensor(x: Tensor, pads: Sequence[int], value: float = 0) -> Tensor:
    if not any(pads):
        return x
    top, left, bottom, right = pads
    return functional.pad(x, (left, right, top, bottom), value=value)


OPERATORS: dict[str, Operator] = {
    "Add": torch.add,
    "AveragePool": apply_average_pool,
    "Clip": torch.clamp,
    "Concat": lambda *tensors, axis: torch.cat(tensors, axis),
    "Conv": convolve,
    "Div": torch.div,
    "Elu": functional.elu,
    "Exp": torch.exp,
    "Floor": torch.floor,
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "LeakyRelu": lambda x, alpha: functional.leaky_relu(x, alpha),
    "MaxPool": apply_max_pool,
    "Mish": functional.mish,
    "Mul": torch.mul,
    "ReduceMax": lambda x, axes, keepdims: x.amax(axes, bool(keepdims)),
    "ReduceSum": lambda x, axes, keepdims: x.sum(axes, bool(keepdims)),
    "Relu": torch.relu,
    "Reshape": torch.reshape,
    "Resize": lambda x, _, scales, **rounding: functional.interpolate(x, scale_factor=scales[2:]),
    "Sigmoid": torch.sigmoid,
    "Sign": torch.sign,
    "Slice": lambda x, starts, ends, axes: x.narrow(axes[0], starts[0], ends[0] - starts[0]),
    "Sub": torch.sub,
    "Tanh": torch.tanh,
    "Transpose": lambda x, perm: x.permute(perm),
}
