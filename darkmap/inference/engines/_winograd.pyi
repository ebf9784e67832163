from darkmap.boxes import FloatArray

def transform_input(
    images: FloatArray, first_row: int, end_row: int, matrix: FloatArray, points: FloatArray
) -> None: ...
def transform_output(
    products: FloatArray,
    first_row: int,
    end_row: int,
    matrix: FloatArray,
    bias: FloatArray,
    slope: float,
    images: FloatArray,
) -> None: ...
