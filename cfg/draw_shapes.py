"""Draw the example dataset: circles, squares and triangles with Darknet labels.

Without an argument, redraw the validation set beside this script.
With a directory, draw a training set there, with a train.data for Darknet.
"""

import argparse
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
Outline = NDArray[np.float64]

EXAMPLE_DIRECTORY = Path(__file__).resolve().parent
WIDTH, HEIGHT = 256, 192
CORNER_COUNTS = (48, 4, 3)  # circle, square, triangle, as in shapes.names
SUBPIXEL_BITS = 4  # whole-pixel corners would make the circles bumpy
BACKGROUND_INTERVAL = 20  # such images hold clutter only


def draw_background(rng: Generator) -> Pixels:
    """Return a pale gradient, cluttered with strokes and specks."""
    patches = rng.integers(150, 250, (2, 3, 3), dtype=np.uint8)
    image = np.asarray(cv2.resize(patches, (WIDTH, HEIGHT)), np.uint8)
    for max_offset in rng.choice([2, 70], rng.integers(6, 14)):
        start = rng.integers((WIDTH, HEIGHT))
        end = start + rng.integers(-max_offset, max_offset, 2)
        colour = rng.integers(60, 230, 3).tolist()
        thickness = int(rng.integers(1, 6))
        cv2.line(image, start.tolist(), end.tolist(), colour, thickness, cv2.LINE_AA)
    return image


def generate_outline(rng: Generator, corner_count: int, radius: float) -> Outline:
    """Return a tilted regular polygon that lies inside the image."""
    centre = rng.uniform(radius, (WIDTH - 1 - radius, HEIGHT - 1 - radius))
    rotation = rng.uniform(-0.35, 0.35)
    angles = rotation + (2 * np.arange(corner_count) + 1) * np.pi / corner_count
    unit_vectors = np.column_stack([np.sin(angles), np.cos(angles)])
    return np.asarray(centre + radius * unit_vectors, np.float64)


def draw_shape(rng: Generator, image: Pixels, radius: float) -> str:
    """Paint one shape over whatever is there and return its label line."""
    class_id = rng.integers(len(CORNER_COUNTS))
    outline = generate_outline(rng, CORNER_COUNTS[class_id], radius)
    colour = rng.permutation(rng.integers((0, 30, 130), (70, 200, 256)))
    points = (outline * 2**SUBPIXEL_BITS).round().astype(np.int32)
    cv2.fillPoly(image, [points], colour.tolist(), cv2.LINE_AA, SUBPIXEL_BITS)
    low = outline.min(axis=0) / (WIDTH, HEIGHT)
    high = (outline.max(axis=0) + 1) / (WIDTH, HEIGHT)
    (x, y), (width, height) = (low + high) / 2, high - low
    return f"{class_id} {x:.6f} {y:.6f} {width:.6f} {height:.6f}"


def write_lines(path: Path, lines: Iterable[object]) -> None:
    """Write one item a line, with the same line ends on every system."""
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())


def draw_dataset(directory: Path, count: int, seed: int) -> list[Path]:
    """Write images and their label files to `directory`, and return the image paths."""
    rng = np.random.default_rng(seed)
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"{number:03}.jpg" for number in range(1, count + 1)]
    for number, path in enumerate(paths, start=1):
        image = draw_background(rng)
        shape_count = rng.integers(2, 7) if number % BACKGROUND_INTERVAL else 0
        # Large shapes go first, so that they do not occlude small ones.
        radii = sorted(rng.uniform(13, 44, shape_count), reverse=True)
        labels = [draw_shape(rng, image, radius) for radius in radii]
        _, jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 85])
        path.write_bytes(jpeg.tobytes())
        write_lines(path.with_suffix(".txt"), labels)
    return paths


def draw_validation_set() -> None:
    """Rewrite the shipped images and their list, relative to the repository root."""
    paths = draw_dataset(EXAMPLE_DIRECTORY / "shapes", count=48, seed=1)
    relative_paths = (path.relative_to(EXAMPLE_DIRECTORY.parent).as_posix() for path in paths)
    write_lines(EXAMPLE_DIRECTORY / "shapes.txt", relative_paths)


def draw_training_set(directory: Path) -> None:
    """Write a training set whose absolute paths let Darknet run in any directory."""
    write_lines(directory / "train.txt", draw_dataset(directory / "images", count=3000, seed=2))
    write_lines(directory / "valid.txt", sorted(EXAMPLE_DIRECTORY.glob("shapes/*.jpg")))
    (directory / "backup").mkdir(exist_ok=True)
    settings = [
        f"classes = {len(CORNER_COUNTS)}",
        f"train = {directory / 'train.txt'}",
        f"valid = {directory / 'valid.txt'}",
        f"names = {EXAMPLE_DIRECTORY / 'shapes.names'}",
        f"backup = {directory / 'backup'}",
        "saveweights = 200",
        "savelast = 100",
    ]
    write_lines(directory / "train.data", settings)


def main() -> None:
    """Draw the set that the command line asks for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", nargs="?", type=Path, help="where to draw a training set")
    directory = parser.parse_args().directory
    if directory is None:
        draw_validation_set()
    else:
        draw_training_set(directory.resolve())


if __name__ == "__main__":
    main()
