"""Large images made of the example's small ones, with their labels."""

from pathlib import Path

import numpy as np

from darkmap.opencv import cv2

IMAGE_SIZE = np.array([256, 192])


def write_mosaics(directory, column_count=4, row_count=4, seed=0):
    """Write the mosaics and return the path of their list. Random margins offset the tile grid."""
    generator, image_paths = np.random.default_rng(seed), sorted(Path("cfg/shapes").glob("*.jpg"))
    Path(directory).mkdir()
    cell_count, paths = column_count * row_count, []
    for start_index in range(0, len(image_paths), cell_count):
        leading_margin, trailing_margin = generator.integers(20, 150, (2, 2))
        mosaic_size = leading_margin + IMAGE_SIZE * (column_count, row_count) + trailing_margin
        mosaic, lines = np.full((*mosaic_size[::-1], 3), 200, np.uint8), []
        for cell, image_path in enumerate(image_paths[start_index : start_index + cell_count]):
            left, top = corner = leading_margin + IMAGE_SIZE * divmod(cell, column_count)[::-1]
            mosaic[top : top + IMAGE_SIZE[1], left : left + IMAGE_SIZE[0]] = cv2.imread(
                str(image_path)
            )
            for line in image_path.with_suffix(".txt").read_text().splitlines():
                class_id, *box = line.split()
                box = (
                    np.array(box, float).reshape(2, 2) * IMAGE_SIZE + [corner, (0, 0)]
                ) / mosaic_size
                lines.append(" ".join([class_id, *map(str, box.ravel())]))
        paths.append(Path(directory, f"{start_index}.png"))
        cv2.imwrite(str(paths[-1]), mosaic)
        paths[-1].with_suffix(".txt").write_text("\n".join(lines))
    Path(f"{directory}.txt").write_text("\n".join(map(str, paths)))
    return f"{directory}.txt"
