"""Detect from a log's banner whether Darknet's GPU computed in reduced precision."""

import re

from darkmap.checking.log import NO_GPU_PATTERN, DarknetReport
from darkmap.models.darknet.layers import Convolution, Layer, Network

TF32, CUDNN_HALF = "TF32", "CUDNN_HALF"

_DEVICE_PATTERN = rf"compute_capability ?= ?(\d{{1,4}})(?:, cudnn_half ?= ?(\d))?|{NO_GPU_PATTERN}"
_CUDNN_PATTERN = r"CUDA-version:(?:.{0,80}?cuDNN: (\d{1,3}))?|cuDNN is DISABLED"
_MIN_TF32_COMPUTE_CAPABILITY = 800  # Ampere
_MIN_TF32_CUDNN_VERSION = 8
_HALF_CHANNEL_MULTIPLE = 8


def detect_reduced_precision(report: DarknetReport, network: Network) -> str | None:
    """Return TF32 or CUDNN_HALF, or None for single precision or a log without a banner."""
    for capability, half_flag in re.findall(_DEVICE_PATTERN, report.preamble)[-1:]:
        if half_flag == "1" and any(map(_supports_half_precision, network.layers)):
            return CUDNN_HALF
        if int(capability or 0) >= _MIN_TF32_COMPUTE_CAPABILITY and _is_tf32_enabled(report):
            return TF32
    return None


def _supports_half_precision(layer: Layer) -> bool:
    """Return whether a CUDNN_HALF build runs `layer` in half precision."""
    if not isinstance(layer, Convolution) or not layer.index:
        return False
    if "weights" not in layer.parameter_shapes:
        return False
    filter_count, channel_count, kernel_size, _ = layer.parameter_shapes["weights"]
    is_aligned = not (
        filter_count % _HALF_CHANNEL_MULTIPLE or channel_count % _HALF_CHANNEL_MULTIPLE
    )
    return is_aligned and kernel_size > 1 and layer.groups == 1


def _is_tf32_enabled(report: DarknetReport) -> bool:
    """Return whether the build uses TF32. From v5.1, hank-ai's gives single-precision results."""
    major_versions = re.findall(_CUDNN_PATTERN, report.preamble)[-1:]
    return (
        report.effective_fork == "alexeyab"
        and all(int(version or 0) >= _MIN_TF32_CUDNN_VERSION for version in major_versions)
        and "NVIDIA_TF32_OVERRIDE=0" not in report.preamble
    )
