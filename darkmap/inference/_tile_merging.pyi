import numpy as np
from numpy.typing import NDArray

from darkmap.boxes import BoolArray, FloatArray, IndexArray

def merge_boxes(
    edges: FloatArray,
    is_truncated: NDArray[np.uint8],
    score: FloatArray,
    class_id: IndexArray,
    view_index: IndexArray,
    tile_origins: IndexArray,
    tile_extent: list[float],
    iou_threshold: float,
) -> BoolArray: ...
