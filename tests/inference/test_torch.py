"""Behavior specific to the PyTorch engine. Its layers are tested with the other engines'."""

import subprocess
import sys

import numpy as np
import pytest
from support.engines import create_model
from support.layer_cases import create_case

import darkmap
from darkmap.models.graph import Dialect

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.inference

DIALECT = Dialect(supports_mish=True)


def read_torch_settings():
    return (
        torch.get_num_threads(),
        torch.backends.cudnn.allow_tf32,
        torch.backends.cudnn.benchmark,
        torch.get_float32_matmul_precision(),
        torch.is_grad_enabled(),
    )


def create_case_model(name, directory):
    network, data, _ = create_case(name, directory)
    return create_model(network, data)


def test_callers_settings_have_no_effect_and_are_restored(shapes):
    def compute_scores():
        result = darkmap.evaluate(*shapes, engine="torch", device="cpu", batch=1, threads=3)
        return result.detections.score

    expected_scores, thread_count = compute_scores(), torch.get_num_threads()
    try:
        torch.set_num_threads(5)
        torch.set_float32_matmul_precision("medium")
        torch.set_default_dtype(torch.float64)
        expected_settings = read_torch_settings()
        assert np.array_equal(compute_scores(), expected_scores)
        assert read_torch_settings() == expected_settings
    finally:
        torch.set_num_threads(thread_count)
        torch.set_float32_matmul_precision("highest")
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("name", ["mish", "reorg", "maxpool-pyramid", "upsample", "head-read"])
def test_half_precision_is_close_and_returns_single_precision(name, tmp_path):
    from darkmap.inference.engines.torch_program import Program

    model = create_case_model(name, tmp_path)
    input_batch = torch.rand((2, *model.input_shape), generator=torch.Generator().manual_seed(0))
    actual, expected = (
        Program(model.build_graph(2, DIALECT), "cpu", half).run_forward(input_batch)[-1]
        for half in (True, False)
    )
    assert actual.dtype == torch.float32
    assert actual.is_contiguous()
    assert 0 < (actual - expected).abs().max() < 0.01 * expected.abs().max()


def test_cuda_convolution_disables_tf32_through_a_public_call():
    """Fake tensors take the CUDA branch without a GPU, and check the call against its schema."""
    from torch._subclasses import FakeTensorMode
    from torch.utils._python_dispatch import TorchDispatchMode

    from darkmap.inference.engines.torch_program import convolve

    calls = []

    class RecordingMode(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if operator is not torch.ops.aten.cudnn_convolution.default:
                return operator(*args, **(kwargs or {}))
            names = [argument.name for argument in operator._schema.arguments]
            calls.append(dict(zip(names[2:], args[2:], strict=True)))
            return args[0]

    with FakeTensorMode():
        x, weights = (torch.empty(shape, device="cuda") for shape in [(1, 4, 9, 9), (4, 2, 3, 3)])
        with RecordingMode():
            convolve(x, weights, kernel_shape=(3, 3), strides=(2, 1), pads=(1,) * 4, group=2)
    geometry = {"padding": [1, 1], "stride": [2, 1], "dilation": [1, 1], "groups": 2}
    assert calls == [geometry | {"benchmark": False, "deterministic": False, "allow_tf32": False}]


def test_replacing_constants_equals_loading_them(model):
    from darkmap.inference.engines.torch_program import Program

    other_graph = model.build_graph(1, DIALECT)
    for name in other_graph.find_constant_operands("Conv"):
        other_graph.constants[name] = other_graph.constants[name] / 2
    input_batch = torch.rand((1, *model.input_shape), generator=torch.Generator().manual_seed(0))
    expected = Program(model.build_graph(1, DIALECT), "cpu").run_forward(input_batch)[0]
    program = Program(other_graph, "cpu")
    assert not torch.equal(program.run_forward(input_batch)[0], expected)
    program.replace_constants(model.build_graph(1, DIALECT))
    assert torch.equal(program.run_forward(input_batch)[0], expected)


def test_pytorch_is_not_imported_without_an_nvidia_driver(shapes):
    program = f"""if True:
        import sys
        from darkmap.inference.backends import ENGINES, select_backend
        from darkmap.inference.engines import cuda_driver as driver
        from darkmap.models.darknet.model import load_darknet_model
        driver.load_driver, ENGINES["torch"].has_file = lambda: None, lambda pattern: True
        backend = select_backend(load_darknet_model({shapes[1]!r}), 10**9, 1, {{"engine": "torch"}})
        print(backend, "torch" in sys.modules)
    """
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert process.stdout.split() == b"torch on cpu False".split()
