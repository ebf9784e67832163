"""Reading a .weights file, and folding batch normalization into the weights."""

import hashlib
import struct
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np

from darkmap.boxes import FloatArray
from darkmap.errors import WeightsError
from darkmap.files import StrPath, read_bytes, read_head, translate_os_errors
from darkmap.models.darknet.cfg import MAX_WEIGHTS
from darkmap.models.darknet.layers import BatchNorm, Convolution, Layer, Network, Shortcut
from darkmap.models.signatures import identify_non_model_file

MAX_WEIGHTS_BYTES = 4 * MAX_WEIGHTS + 20

Parameters = dict[str, FloatArray]

_VARIANCE_EPSILON = 1e-5


@dataclass(frozen=True, eq=False)
class Weights:
    """The contents of a .weights file whose size matches `network`."""

    path: StrPath
    network: Network
    sha256: str
    seen_image_count: int  # the number of images that training had processed
    transposed: bool  # very old files store [connected] weights input first
    values: FloatArray

    def get_raw_parameters(self, layer: Layer) -> Parameters:
        """Return the parameters of `layer` as views into `values`."""
        parameters, offset = {}, self.network.weight_offsets[layer.index]
        for name, shape in layer.parameter_shapes.items():
            parameters[name] = self.values[offset : offset + prod(shape)].reshape(shape)
            offset += prod(shape)
        return parameters

    def compute_parameters(self, layer: Layer) -> Parameters:
        """Validate the parameters of `layer`, and apply sharing, transposition and folding."""
        if isinstance(layer, Convolution) and layer.shared_layer_index is not None:
            layer = self.network.layers[layer.shared_layer_index]
        parameters = self.get_raw_parameters(layer)
        if not all(np.isfinite([array.min(), array.max()]).all() for array in parameters.values()):
            raise self._create_divergence_error(layer, "NaN or infinite weights")
        if "variance" in parameters and parameters["variance"].min() <= np.float32(
            -_VARIANCE_EPSILON
        ):
            raise self._create_divergence_error(layer, "a negative variance")

        if isinstance(layer, Convolution):
            if layer.flipped or (self.transposed and layer.section.kind == "connected"):
                shape = parameters["weights"].shape
                parameters["weights"] = parameters["weights"].reshape(-1, shape[0]).T.reshape(shape)
            return _fold_batch_norm(parameters) if layer.batch_normalize else parameters
        if isinstance(layer, BatchNorm):
            ones = np.ones((layer.shape.channels, 1, 1), np.float32)
            return _fold_batch_norm({**parameters, "weights": ones})
        if isinstance(layer, Shortcut) and parameters:
            return {
                "weights": _normalize_shortcut_weights(parameters["weights"], layer.normalization)
            }
        return parameters

    def _create_divergence_error(self, layer: Layer, cause_description: str) -> WeightsError:
        return WeightsError(
            f"layer {layer.index} ({layer.section.format_location()}) has {cause_description}; "
            "training has diverged or the file is for another network, so try another checkpoint",
            kind="diverged_weights",
            file=self.path,
        )


def read_weights(path: StrPath, network: Network) -> Weights:
    if prefix := read_head(path):  # rejects a wrong file without reading all of it
        with translate_os_errors(path):
            file_size = Path(path).stat().st_size
        _validate_header(prefix, file_size, path, network)
    return parse_weights(read_bytes(path, MAX_WEIGHTS_BYTES), path, network)


def parse_weights(data: bytes | bytearray, path: StrPath, network: Network) -> Weights:
    header_format = _validate_header(data[:64], len(data), path, network)
    major, minor, _, seen_image_count = header_format.unpack_from(data)
    return Weights(
        path,
        network,
        sha256=hashlib.sha256(data).hexdigest(),
        seen_image_count=seen_image_count,
        transposed=max(major, minor) > 1000,
        values=np.frombuffer(data, "<f4", offset=header_format.size),
    )


def _validate_header(
    prefix: bytes | bytearray, file_size: int, path: StrPath, network: Network
) -> struct.Struct:
    """Validate the file by its `prefix` and `file_size`, and return the format of its header."""
    if description := identify_non_model_file(prefix):
        raise WeightsError(
            f"expected Darknet weights, found {description}", kind="invalid_file", file=path
        )
    major, minor = struct.unpack_from("<2i", prefix.ljust(8, b"\0"))
    header_format = struct.Struct("<3iQ" if 10 * major + minor >= 2 else "<3iI")
    expected_size = header_format.size + 4 * network.weight_count
    if file_size != expected_size:
        cause = (
            "truncated, or is for a network with fewer"
            if file_size < expected_size
            else "for a network with more"
        )
        raise WeightsError(
            f"{network.path} needs {expected_size:,} bytes, found {file_size:,}; "
            f"the file is {cause} layers or classes",
            kind="weights_size_mismatch",
            file=path,
        )
    return header_format


def _fold_batch_norm(parameters: Parameters) -> Parameters:
    """Fold in double precision and round once, as Darknet does."""
    weights, bias = parameters["weights"], parameters["bias"]
    variance = parameters.get("variance", np.zeros_like(bias)).astype(np.float64)
    factor = parameters.get("scale", 1.0) / np.sqrt(variance + _VARIANCE_EPSILON)
    filter_factors = factor.reshape(-1, *[1] * (weights.ndim - 1))
    # An overflow is reported later, as a network whose output is not finite.
    with np.errstate(over="ignore"):
        return {
            "weights": np.multiply(
                weights, filter_factors, out=np.empty(weights.shape, np.float32)
            ),
            "bias": (bias - factor * parameters.get("mean", 0.0)).astype(np.float32),
        }


def _normalize_shortcut_weights(weights: FloatArray, method: str) -> FloatArray:
    """Normalize the `weights` of the inputs of a [shortcut] so that they sum to about 1."""
    if method == "none":
        return weights
    weights_float64 = weights.astype(np.float64)
    unnormalized = (
        np.exp(weights_float64 - weights_float64.max(axis=0))
        if method == "softmax"
        else np.maximum(weights_float64, 0.001)
    )
    normalized: FloatArray = (unnormalized / (0.0001 + unnormalized.sum(axis=0))).astype(np.float32)
    return normalized
