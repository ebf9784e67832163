import numpy as np
from numpy.typing import NDArray

from darkmap.boxes import BoolArray, Detections, FloatArray, IndexArray, Truth

def group_rows(
    key: IndexArray, group_count: int, rows: IndexArray | None = None
) -> tuple[IndexArray, NDArray[np.int64]]: ...
def sort_by_score(score: FloatArray, order: IndexArray, starts: NDArray[np.int64]) -> None: ...

class Matcher:
    is_counted: memoryview
    outcomes: memoryview
    tp: memoryview
    dropped_counts: memoryview
    matched_detection: memoryview
    first_detection: memoryview
    matched_iou: memoryview
    first_detection_iou: memoryview
    def __init__(
        self,
        truth: Truth,
        detections: Detections,
        ranking: object,
        protocol: object,
        truth_kind: NDArray[np.uint8],
        thresholds: FloatArray,
        size_ranges: FloatArray,
    ) -> None: ...
    def match_classes(self, first_class: int, end_class: int) -> None: ...

def find_nearest_truths(
    truth: Truth,
    detections: Detections,
    protocol: object,
    truth_order: IndexArray,
    image_starts: NDArray[np.int64],
) -> tuple[IndexArray, FloatArray, BoolArray]: ...
