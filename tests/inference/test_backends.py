"""The selection of an engine and a device."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

import darkmap
from darkmap import DarkmapError
from darkmap.errors import EngineError
from darkmap.inference.backends import preload_engine, select_backend
from darkmap.inference.engines import ENGINES, base, onnxruntime, opencv
from darkmap.inference.predictor import Backend
from darkmap.opencv import cv2

SMALL_WORKLOAD, LARGE_WORKLOAD = 10**6, 10**15  # in multiply-adds

ONNX_MODEL = SimpleNamespace(path="model.onnx", multiply_adds=10**9, is_quantized=False)
QUANTIZED_MODEL = SimpleNamespace(path="int8.onnx", multiply_adds=10**9, is_quantized=True)


@pytest.fixture
def mock_computer(monkeypatch):
    """Return a function that mocks the installed packages and each engine's GPU count.

    That function returns a list, which receives the name of each engine that is preloaded.
    """

    def install_mocks(*packages, **gpu_counts):
        preloaded_engines = []
        monkeypatch.setattr(base, "find_spec", lambda name: name in (*packages, "cv2"))
        for name, engine in ENGINES.items():
            gpu_count = gpu_counts.get(name, 0)
            monkeypatch.setattr(engine, "has_gpu", lambda index, count=gpu_count: index < count)
            monkeypatch.setattr(
                engine, "preload_gpu", lambda _, n=name: preloaded_engines.append(n)
            )
        return preloaded_engines

    return install_mocks


@pytest.fixture
def select(model):
    """Return a function that selects a backend for a workload, by default on the example."""

    def select_for_workload(multiply_adds=LARGE_WORKLOAD, run_count=1, model=model, **options):
        return select_backend(model, multiply_adds // model.multiply_adds, run_count, options)

    return select_for_workload


def test_openvino_is_selected_only_if_installed_and_faster(mock_computer, select):
    mock_computer()
    assert select() == Backend("opencv")
    mock_computer("openvino")
    assert select() == Backend("openvino")
    assert select(SMALL_WORKLOAD) == select(10**9, run_count=10**6) == Backend("opencv")


def test_cuda_uses_opencv_before_onnx_runtime(mock_computer, select):
    mock_computer(opencv=2, onnxruntime=2)
    assert select(device="cuda:1") == Backend("opencv", 1)
    assert select(device="cpu") == Backend("opencv")
    mock_computer(onnxruntime=1)
    assert select(half=True) == Backend("onnxruntime", 0, half=True)


def test_pytorch_uses_the_gpu_unless_the_cpu_finishes_before_it_starts(mock_computer, select):
    mock_computer("torch", torch=1)
    gpu_backend, workload = Backend("torch", 0), 6 * 10**11
    assert select(workload, threads=2) == gpu_backend
    assert select(workload, threads=16) == Backend("opencv")
    assert select(workload, threads=16, run_count=20) == gpu_backend
    assert select(SMALL_WORKLOAD, device="cuda") == gpu_backend
    assert select(SMALL_WORKLOAD, engine="torch") == gpu_backend
    assert select(SMALL_WORKLOAD, half=True) == Backend("torch", 0, half=True)
    assert select(device="cpu") == Backend("opencv")


def test_only_an_engine_that_will_use_the_gpu_is_preloaded(mock_computer, select):
    preloaded_engines = mock_computer("torch", torch=1)
    for options in ({}, {"device": "cpu"}, {"device": "cuda:1"}, {"device": "tpu"}):
        preload_engine(options)
    select(SMALL_WORKLOAD)
    assert preloaded_engines == []
    preload_engine({"device": "cuda"})
    select()
    assert preloaded_engines == ["torch", "torch"]


def test_onnx_model_prefers_onnx_runtime_and_then_opencv_on_the_cpu(mock_computer, select):
    mock_computer("openvino", "onnxruntime")
    assert select(model=ONNX_MODEL) == Backend("onnxruntime")
    mock_computer("openvino")
    assert select(model=ONNX_MODEL) == Backend("opencv")


def test_onnx_model_uses_onnx_runtime_for_cuda(mock_computer, select):
    mock_computer("torch", "onnxruntime", torch=1, onnxruntime=1)
    assert select(model=ONNX_MODEL) == Backend("onnxruntime", 0)
    with pytest.raises(DarkmapError) as raised:
        select(model=ONNX_MODEL, engine="torch")
    assert (raised.value.kind, raised.value.file) == ("inapplicable_option", "model.onnx")


def test_quantized_model_requires_onnx_runtime_unless_an_engine_is_named(mock_computer, select):
    mock_computer("openvino", "onnxruntime", opencv=1)
    assert select(model=QUANTIZED_MODEL) == Backend("onnxruntime")
    mock_computer("openvino")
    assert select(model=QUANTIZED_MODEL, engine="opencv") == Backend("opencv")
    with pytest.raises(DarkmapError, match="pip install onnxruntime") as raised:
        select(model=QUANTIZED_MODEL)
    assert (raised.value.kind, raised.value.file) == ("missing_dependency", "int8.onnx")


@pytest.mark.parametrize("engine", ["auto", *ENGINES])
def test_unavailable_cuda_names_the_install_command(mock_computer, select, engine):
    mock_computer("openvino")
    with pytest.raises(DarkmapError, match="pip install torch") as raised:
        select(engine=engine, device="cuda")
    assert raised.value.kind == "missing_dependency"


def test_missing_engine_names_its_install_command(mock_computer, select):
    mock_computer()
    with pytest.raises(DarkmapError, match="pip install openvino") as raised:
        select(engine="openvino", device="cpu")
    assert raised.value.kind == "missing_dependency"


def test_half_is_not_recorded_if_it_has_no_effect(mock_computer, select, caplog):
    mock_computer()
    assert not select(device="cpu", half=True).half
    assert "--half" in caplog.text


@pytest.mark.inference
@pytest.mark.skipif(opencv.ENGINE.has_gpu(0), reason="requires an OpenCV without CUDA")
def test_silent_cpu_fallback_of_opencv_is_an_error(shapes, monkeypatch):
    monkeypatch.setattr(opencv.ENGINE, "has_gpu", lambda gpu_index: True)
    monkeypatch.setattr(cv2.cuda, "setDevice", lambda gpu_index: None)
    with pytest.raises(EngineError, match="no CUDA code"):
        darkmap.evaluate(*shapes, engine="opencv", device="cuda")


@pytest.mark.skipif(onnxruntime.ENGINE.has_gpu(0), reason="requires an ONNX Runtime without CUDA")
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_silent_cpu_fallback_of_onnx_runtime_is_detected(monkeypatch, caplog):
    if not onnxruntime.ENGINE.is_installed():
        pytest.skip("onnxruntime is not installed")
    monkeypatch.setattr(onnxruntime.ENGINE, "has_file", lambda pattern: True)
    monkeypatch.setattr(onnxruntime, "has_cuda_device", lambda gpu_index: True)
    assert not onnxruntime.ENGINE.has_gpu(0)
    assert "cuda:0" in caplog.text


@pytest.mark.inference
@pytest.mark.parametrize(
    ("engine", "variable"),
    [("openvino", "OPENVINO_TELEMETRY_OPTOUT"), ("onnxruntime", "ORT_DISABLE_TELEMETRY")],
)
def test_telemetry_is_disabled_before_an_engine_is_imported(shapes, engine, variable):
    if not ENGINES[engine].is_installed():
        pytest.skip(f"{engine} is not installed")
    program = f"""if True:
        import os, sys, darkmap
        def audit_event(event, arguments):
            if event == "import" and arguments[0] == {engine!r}:
                print(os.environ.get({variable!r}), flush=True)
                if os.environ.get({variable!r}) != "1":
                    os._exit(0)
            if event in ("socket.connect", "socket.getaddrinfo", "os.fork"):
                print(event, flush=True)
                os._exit(0)
        sys.addaudithook(audit_event)
        print(round(darkmap.evaluate(*{shapes!r}, engine={engine!r}, device="cpu").map, 4))
        print(sys.modules.get("openvino_telemetry"))
    """
    environment = {name: value for name, value in os.environ.items() if name != variable}
    process = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=True
    )
    assert process.stdout.split() == ["1", "0.8833", "None"]


@pytest.mark.parametrize(
    "statement", ["sys.modules['cv2'] = None", "cv2.getVersionMajor = lambda: 3"]
)
def test_missing_or_old_opencv_names_the_install_command(shapes, statement):
    program = f"import sys, cv2; {statement}; from darkmap.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", program, "map", *shapes]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 2
    assert "OpenCV" in process.stderr
    assert "pip install" in process.stderr
