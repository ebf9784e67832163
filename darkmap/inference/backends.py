"""Select the engine and the device, and the alternatives if they fail."""

import copy
import re
from collections.abc import Iterator
from math import inf

from darkmap.errors import DarkmapError, get_logger
from darkmap.inference.engines import ENGINES
from darkmap.inference.options import HardwareOptions, resolve_thread_count
from darkmap.inference.predictor import Backend
from darkmap.models.base import Model

log = get_logger(__name__)

_DEFAULT_ENGINE = next(iter(ENGINES))
_QUANTIZED_MODEL_ENGINE = "onnxruntime"  # the others compute different scores, or are far slower
_MULTIPLY_ADDS_PER_SECOND = 5e10  # on one core, to within a factor of three
_DEVICE_PATTERN = re.compile(r"auto|cpu|cuda(?::(\d{1,4}))?")
_CUDA_INSTALL_HINT = (
    "install PyTorch for CUDA (`pip install torch` on Linux) for a .weights file, or run "
    '`pip install "onnxruntime-gpu[cuda,cudnn]"` for any model'
)


def preload_engine(options: HardwareOptions) -> None:
    """Start loading a GPU engine in the background, if `options` require a CUDA device.

    Call this before reading the dataset and the weights. Invalid options are reported later.
    """
    match = _DEVICE_PATTERN.fullmatch(str(options.get("device")))
    if match and match[0].startswith("cuda"):
        gpu_index = int(match[1] or 0)
        for name, engine in ENGINES.items():
            if options.get("engine", "auto") in ("auto", name) and engine.has_gpu(gpu_index):
                engine.preload_gpu(gpu_index)
                return


def select_backend(
    model: Model, view_count: int, run_count: int, options: HardwareOptions
) -> Backend:
    """Return the fastest backend that `options` allow for `model`.

    The workload is `run_count` runs of `view_count` images or tiles each. A GPU starts once,
    while a CPU engine loads the model for each run.
    """
    engine_name, half = options.get("engine", "auto"), options.get("half", False)
    _validate_engine(engine_name, model)
    device, gpu_index = _parse_device(options.get("device", "auto"))
    backend = None
    if device != "cpu":
        max_startup_seconds = inf
        if engine_name == device == "auto" and not half:
            throughput = _MULTIPLY_ADDS_PER_SECOND * resolve_thread_count(options.get("threads"))
            max_startup_seconds = run_count * view_count * model.multiply_adds / throughput
        backends = _find_gpu_backends(engine_name, model, gpu_index, half, max_startup_seconds)
        backend = next(backends, None)
    if backend is None and device == "cuda":
        subject = "no installed engine can" if engine_name == "auto" else f"{engine_name} cannot"
        raise DarkmapError(
            f"{subject} run this model on cuda:{gpu_index}; check that nvidia-smi lists that GPU, "
            f"and {_CUDA_INSTALL_HINT}",
            kind="missing_dependency",
        )
    backend = backend or _select_cpu_backend(engine_name, model, view_count, half)
    return copy.replace(
        backend, is_engine_auto=engine_name == "auto", is_device_auto=device == "auto"
    )


def find_fallback_backends(backend: Backend, model: Model, view_count: int) -> Iterator[Backend]:
    """Yield the alternatives to `backend` that the options allow, best first, with repeats."""
    engine_name = "auto" if backend.is_engine_auto else backend.engine
    if backend.gpu_index is not None:
        yield from _find_gpu_backends(engine_name, model, backend.gpu_index, backend.half, inf)
        if not backend.is_device_auto:
            return
    yield _select_cpu_backend(engine_name, model, view_count, half=False)
    for name in _list_engine_names(engine_name, model):
        if ENGINES[name].is_installed():
            yield Backend(name)


def _validate_engine(engine_name: str, model: Model) -> None:
    if engine_name not in ("auto", *ENGINES):
        raise DarkmapError(
            f"engine must be auto or one of {', '.join(ENGINES)}; found {engine_name!r}",
            kind="invalid_option",
        )
    if not _list_engine_names(engine_name, model):
        raise DarkmapError(
            f"--engine {engine_name} cannot run an ONNX file; "
            f"use one of {', '.join(_list_engine_names('auto', model))}",
            kind="inapplicable_option",
            file=model.path,
        )


def _parse_device(value: object) -> tuple[str, int]:
    """Return the device type and the GPU index in `value`, which may be a `torch.device`."""
    if not (match := _DEVICE_PATTERN.fullmatch(str(value))):
        raise DarkmapError(
            f"device must be auto, cpu, cuda or cuda:N; found {value!r}", kind="invalid_option"
        )
    return match[0].partition(":")[0], int(match[1] or 0)


def _list_engine_names(engine_name: str, model: Model) -> list[str]:
    """Return the engines that match `engine_name`, which may be "auto", and support `model`."""
    if engine_name == "auto" and model.is_quantized:
        return [_QUANTIZED_MODEL_ENGINE]
    return [
        name
        for name, engine in ENGINES.items()
        if engine_name in ("auto", name) and engine.supports_model(model)
    ]


def _find_gpu_backends(
    engine_name: str, model: Model, gpu_index: int, half: bool, max_startup_seconds: float
) -> Iterator[Backend]:
    """Yield the backends that can use `gpu_index` and start within `max_startup_seconds`."""
    for name in _list_engine_names(engine_name, model):
        engine = ENGINES[name]
        starts_in_time = engine.estimate_gpu_startup_seconds() <= max_startup_seconds
        if starts_in_time and engine.has_gpu(gpu_index):
            engine.preload_gpu(gpu_index)
            yield Backend(name, gpu_index, half)


def _select_cpu_backend(engine_name: str, model: Model, view_count: int, half: bool) -> Backend:
    if engine_name == "auto":
        engine_name = _select_cpu_engine(model, view_count, half)
    engine = ENGINES[engine_name]
    if not engine.is_installed():
        raise DarkmapError(
            f"{engine_name} is not installed; run `{engine.install_command}`",
            kind="missing_dependency",
        )
    if half and not engine.supports_half_on_cpu:
        log.warning(f"--half has no effect: {engine_name} supports only FP32 on a CPU")
    return Backend(engine_name, half=half and engine.supports_half_on_cpu)


def _select_cpu_engine(model: Model, view_count: int, half: bool) -> str:
    if not model.is_quantized:
        for name, engine in ENGINES.items():
            if engine.is_faster_on_cpu(model, view_count, half) and engine.is_installed():
                return name
        return _DEFAULT_ENGINE
    engine = ENGINES[_QUANTIZED_MODEL_ENGINE]
    if not engine.is_installed():
        raise DarkmapError(
            "a quantized model requires ONNX Runtime, since other engines compute different "
            f"scores for it; run `{engine.install_command}` (darkmap's `onnxruntime` extra)",
            kind="missing_dependency",
            file=model.path,
        )
    return _QUANTIZED_MODEL_ENGINE
