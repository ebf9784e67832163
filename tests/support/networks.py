"""Small networks for tests: their .cfg text, seeded weights and seeded images."""

import struct
from math import prod

import numpy as np

from darkmap.models.darknet.cfg import read_cfg
from darkmap.opencv import cv2

WEIGHTS_HEADER = struct.pack("<3iQ", 0, 2, 5, 6400)
IMAGE_SHAPES = ((9, 13), (31, 20), (17, 40), (6, 7))


def format_section(kind, options="", **overrides):
    """Format a section from space-separated `options`. `overrides` take precedence."""
    entries = dict(option.split("=") for option in options.split()) | overrides
    return f"[{kind}]\n" + "".join(f"{key}={value}\n" for key, value in entries.items())


def format_net(**options):
    return format_section("net", "width=13 height=9 channels=3", **options)


def format_conv(filters=8, **options):
    return format_section(
        "convolutional", f"filters={filters} size=3 pad=1 activation=leaky", **options
    )


def format_pointwise(filters, **options):
    return format_conv(filters, **{"size": 1, "activation": "linear", **options})


def format_yolo(kind="yolo", **options):
    """Format a head with two classes and two anchors, small enough that NMS removes few boxes."""
    return format_section(kind, "classes=2 num=2 anchors=0.3,1.2,1.1,0.4", **options)


def format_head(**options):
    return format_pointwise(14) + format_yolo(**options)


def parse_network(text, directory):
    (directory / "small.cfg").write_text(text, encoding="utf-8")
    return read_cfg(directory / "small.cfg")


def generate_weights(network):
    """Generate a .weights file. NumPy guarantees that the stream of RandomState never changes."""
    generator, chunks = np.random.RandomState(1), [WEIGHTS_HEADER]
    for layer in network.layers:
        for name, shape in layer.parameter_shapes.items():
            half_range = (6 / prod(shape[1:])) ** 0.5 if name == "weights" else 0.4
            centre = 1 if name in ("scale", "variance") else 0
            chunks.append(
                generator.uniform(centre - half_range, centre + half_range, shape).astype("<f4")
            )
    return b"".join(chunks)


def write_noise_images(directory, channels):
    """Write noise as PNG files with `channels` channels, so that no codec converts colours."""
    generator, paths = np.random.RandomState(2), []
    for index, shape in enumerate(IMAGE_SHAPES):
        pixels = (256 * generator.random_sample((*shape, channels))).astype(np.uint8)
        paths.append(directory / f"{index}.png")
        paths[-1].write_bytes(cv2.imencode(".png", pixels)[1])
    return [str(path) for path in paths]
