import numpy as np
from numpy.typing import NDArray

from darkmap.boxes import FloatArray

def resize_image(
    image: NDArray[np.uint8], tensor: FloatArray, left: int, top: int, width: int, height: int
) -> None: ...
