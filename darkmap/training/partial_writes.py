"""Detect a checkpoint that has its full size but is only partly written.

Copy programs, download managers and cloud drives may set a file's size first and fill it
afterwards. The unwritten bytes read as zeros, which are valid weights.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path

import numpy as np

from darkmap.boxes import BoolArray
from darkmap.models.darknet.layers import Convolution
from darkmap.models.darknet.weights import Weights

_MIN_HOLE_LENGTH = 1024  # weights in one 4 kB file system block
_MAX_TRUNCATED_VALUE = 1e-30


def is_open_for_writing(path: Path) -> bool:
    """Return whether a local process has `path` open for writing. Only Linux reports this."""
    real_path = os.path.realpath(path)
    for descriptor_path in Path("/proc").glob("[0-9]*/fd/*"):
        with suppress(OSError):  # the descriptor was closed
            is_same_file = str(descriptor_path.readlink()) == real_path
            if is_same_file and descriptor_path.lstat().st_mode & stat.S_IWUSR:
                return True
    return False


def find_unwritten_layer(weights: Weights) -> int | None:
    """Return the index of a layer whose kernel has zeros that training cannot produce, if any.

    Darknet initializes every kernel with random values, so an exact zero comes only from
    pruning or weight decay. Those zero whole filters, or some weights of most filters.
    """
    layers = [
        layer
        for layer in weights.network.layers
        if isinstance(layer, Convolution) and "weights" in layer.parameter_shapes
    ]
    for layer in layers:
        kernel = weights.get_raw_parameters(layer)["weights"]
        filters = kernel.reshape(len(kernel), -1)
        is_zero = filters == 0
        # The file's last value is tiny, but not zero, if only its high bytes are unwritten.
        is_zero[:, -1] |= layer is layers[-1] and np.abs(filters[:, -1]) < _MAX_TRUNCATED_VALUE
        if is_zero.any() and _has_hole(is_zero, is_last_layer=layer is layers[-1]):
            return layer.index
    return None


def _has_hole(is_zero: BoolArray, *, is_last_layer: bool) -> bool:
    """Return whether `is_zero`, by [filter, weight], has a run that pruning does not explain."""
    if is_zero.all():
        return True
    is_partly_zero = is_zero.any(axis=1)[~is_zero.all(axis=1)]
    # One hole leaves at most two filters partly zero.
    if is_partly_zero.sum() > max(len(is_partly_zero) / 2, 2):
        return False
    if is_last_layer and is_zero[-1, -1]:
        return True
    runs = np.flatnonzero(np.diff(is_zero.ravel(), prepend=False, append=False)).reshape(-1, 2)
    long_runs = runs[runs[:, 1] - runs[:, 0] >= _MIN_HOLE_LENGTH]
    return bool((long_runs % is_zero.shape[1]).any())
