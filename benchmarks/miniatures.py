"""A miniature of any detector .cfg: a small input, seeded weights and a matching dataset.

The labels are some of the network's own detections with random offsets, so that an evaluation has
true positives, false positives and false negatives.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from seeded import generate_seeded_weights

import darkmap
from darkmap.files import write_bytes, write_text
from darkmap.models.darknet.cfg import read_cfg
from darkmap.models.darknet.layers import Network
from darkmap.opencv import cv2

IMAGE_SIZES = ((150, 110), (101, 131), (200, 90))
INPUT_SIZES = ((96, 64), (128, 128), (224, 160), (256, 128), (320, 288))
MIN_BOX_COUNT = 150  # of all heads together
LABEL_COUNT = 60


class Miniature(NamedTuple):
    data: Path
    cfg: Path
    weights: Path


def create_miniature(cfg_text: str, directory: Path) -> Miniature:
    """Write the miniature of `cfg_text` and its dataset in `directory`."""
    miniature = Miniature(*(directory / f"miniature.{suffix}" for suffix in Miniature._fields))
    network, image_paths = _write_small_cfg(cfg_text, miniature.cfg), _write_images(directory)
    write_bytes(miniature.weights, bytes(generate_seeded_weights(network, image_paths)))
    _write_dataset(miniature.data, image_paths, network.class_count)
    _write_labels(darkmap.evaluate(*miniature, engine="opencv", device="cpu"), image_paths)
    return miniature


def _write_small_cfg(cfg_text: str, path: Path) -> Network:
    """Write `cfg_text` with the first input size that fits its strides and gives enough boxes."""
    for width, height in INPUT_SIZES:
        cfg_text = re.sub(r"(?m)^width *=.*", f"width={width}", cfg_text)
        cfg_text = re.sub(r"(?m)^height *=.*", f"height={height}", cfg_text)
        write_text(path, cfg_text)
        with suppress(darkmap.DarkmapError):
            if sum(head.box_count for head in read_cfg(path).heads) >= MIN_BOX_COUNT:
                break
    return read_cfg(path)


def _write_images(directory: Path) -> list[str]:
    """Write noise of several scales. Uniform areas would produce tied scores."""
    generator, paths = np.random.default_rng(0), []
    for index, size in enumerate(IMAGE_SIZES):
        octaves = [generator.normal(size=(grid_size, grid_size, 3)) for grid_size in (3, 8, 20, 60)]
        image = 128 + 45 * sum(cv2.resize(octave, size) for octave in octaves)
        paths.append(str(directory / f"{index}.png"))
        cv2.imwrite(paths[-1], np.clip(image, 0, 255).astype(np.uint8))
    return paths


def _write_dataset(data_path: Path, image_paths: list[str], class_count: int) -> None:
    """Write a Darknet dataset with one placeholder label for each image."""
    list_path, names_path = data_path.with_name("valid.txt"), data_path.with_name("names.txt")
    write_text(list_path, "".join(f"{path}\n" for path in image_paths))
    write_text(names_path, "".join(f"class{class_id}\n" for class_id in range(class_count)))
    for path in image_paths:
        write_text(Path(path).with_suffix(".txt"), "0 0.5 0.5 0.2 0.2\n")
    write_text(data_path, f"valid={list_path}\nnames={names_path}\n")


def _write_labels(result: darkmap.Result, image_paths: list[str]) -> None:
    """Replace the labels with a random third of the best detections in `result`."""
    generator, detections = np.random.default_rng(0), result.detections
    detections = detections[np.all((detections.boxes > 0.01) & (detections.boxes < 0.99), axis=1)]
    top_indices = np.argsort(-detections.score)[: 3 * LABEL_COUNT]
    labels = detections[generator.permutation(top_indices)[:LABEL_COUNT]]
    offsets = generator.normal(0, 0.1, labels.boxes.shape) * np.tile(labels.boxes[:, 2:], 2)
    rows = np.column_stack([labels.class_id, (labels.boxes + offsets).clip(0.001, 0.999)])
    for index, path in enumerate(image_paths):
        np.savetxt(Path(path).with_suffix(".txt"), rows[labels.image == index], "%d %f %f %f %f")
