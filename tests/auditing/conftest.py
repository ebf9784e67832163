from pathlib import Path

import pytest


@pytest.fixture
def project(shapes):
    """The example's .data, .cfg and .weights, with its last eight images as the training split."""
    lines = Path("cfg/shapes.txt").read_text().splitlines(keepends=True)
    Path("cfg/shapes.txt").write_text("".join(lines[:40]))
    Path("cfg/train.txt").write_text("".join(lines[40:]))
    with Path("cfg/shapes.data").open("a") as file:
        file.write("train = cfg/train.txt\n")
    return shapes
