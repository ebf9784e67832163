"""Import OpenCV, and manage its process-wide settings."""

import os
from contextlib import AbstractContextManager

from darkmap.errors import DarkmapError
from darkmap.shared_setting import SharedSetting

__all__ = ["MAX_PIXELS", "cv2", "use_opencv_threads"]

MAX_PIXELS = 250_000_000
_MIN_MAJOR_VERSION = 5
_INSTALL_HINT = "run `pip install --upgrade opencv-python-headless`, or upgrade your own OpenCV"

# OpenCV reads this variable only on import. It then rejects an oversized image from its header.
os.environ.setdefault("OPENCV_IO_MAX_IMAGE_PIXELS", str(MAX_PIXELS))

try:
    import cv2
except ImportError as error:
    raise DarkmapError(
        f"cannot load OpenCV: {error}; {_INSTALL_HINT}", kind="missing_dependency"
    ) from error
if cv2.getVersionMajor() < _MIN_MAJOR_VERSION:
    raise DarkmapError(
        f"darkmap requires OpenCV {_MIN_MAJOR_VERSION} or later, found {cv2.__version__}; "
        + _INSTALL_HINT,
        kind="missing_dependency",
    )

_THREAD_COUNT = SharedSetting(cv2.getNumThreads, cv2.setNumThreads)


def use_opencv_threads(thread_count: int) -> AbstractContextManager[None]:
    """Return a context in which OpenCV's thread pool has `thread_count` threads."""
    return _THREAD_COUNT.override(thread_count)
