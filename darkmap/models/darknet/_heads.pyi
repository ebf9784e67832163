from darkmap.boxes import FloatArray, IndexArray
from darkmap.models.darknet.layers import Head
from darkmap.models.shapes import Shape

class HeadDecoder:
    entry_count: int
    objectness_index: int
    min_raw_objectness: float
    def __init__(self, head: Head, input_shape: Shape, min_score: float) -> None: ...
    def decode(self, raw: FloatArray) -> tuple[FloatArray, FloatArray] | None: ...
    def find_candidates(self, raw: FloatArray) -> IndexArray: ...
