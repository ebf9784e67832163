import numpy as np
from numpy.typing import NDArray

from darkmap.boxes import FloatArray, IndexArray

class SpatialIndex:
    def __init__(self, corners: FloatArray, starts: NDArray[np.int64] | None = None) -> None: ...
    def find_pairs(
        self, windows: FloatArray, groups: IndexArray, min_iou: float
    ) -> tuple[IndexArray, IndexArray, FloatArray]: ...
