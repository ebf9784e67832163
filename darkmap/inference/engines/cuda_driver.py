"""Queries of NVIDIA's driver that need no framework. The calls release the GIL."""

import ctypes
import sys
from functools import cache

_SUCCESS = 0


@cache
def load_driver() -> ctypes.CDLL | None:
    """Return the CUDA driver library, or None if it is not installed."""
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


def has_cuda_device(gpu_index: int) -> bool:
    """Return whether the driver lists the device `gpu_index`."""
    driver, device_count = load_driver(), ctypes.c_int()
    return (
        driver is not None
        and driver.cuInit(0) == _SUCCESS
        and driver.cuDeviceGetCount(ctypes.byref(device_count)) == _SUCCESS
        and gpu_index < device_count.value
    )
