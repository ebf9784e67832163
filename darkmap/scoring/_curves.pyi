import numpy as np
from numpy.typing import NDArray

from darkmap.boxes import FloatArray, IndexArray

class Curves:
    def __init__(
        self,
        outcomes: NDArray[np.uint8],
        starts: NDArray[np.int64],
        truth_starts: NDArray[np.int64],
        image: IndexArray | None,
        truth_image: IndexArray,
        protocol: object,
    ) -> None: ...
    def compute_ap(
        self,
        weights: IndexArray,
        ap: FloatArray,
        truth_counts: FloatArray,
        interpolated: FloatArray | None,
        first_class: int,
        end_class: int,
    ) -> None: ...

def draw_counts(unit_count: int, first_sample: int, sample_count: int) -> IndexArray: ...
def count_above_thresholds(
    score: FloatArray,
    thresholds: FloatArray,
    order: IndexArray,
    starts: NDArray[np.int64],
    outcome: NDArray[np.uint8],
    pooled: bool,
) -> IndexArray: ...
