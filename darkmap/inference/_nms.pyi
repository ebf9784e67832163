from darkmap.boxes import FloatArray, IndexArray

def suppress_overlaps(
    boxes: FloatArray, scores: FloatArray, threshold: float, distance_power: float | None
) -> tuple[IndexArray, FloatArray, FloatArray]: ...
