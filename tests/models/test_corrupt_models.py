"""Fuzzing: a corrupt .cfg or .weights file either runs or raises an error that names it."""

from collections import Counter
from random import Random

import numpy as np
import pytest
from support.engines import detect_images, parametrize_all_engines
from support.layer_cases import CASES, TREE, format_headless_network, format_network
from support.networks import (
    WEIGHTS_HEADER,
    format_conv,
    format_head,
    generate_weights,
    parse_network,
    write_noise_images,
)

from darkmap import DarkmapError
from darkmap.models.darknet.cfg import PARSERS
from darkmap.models.darknet.layers import ACTIVATIONS

CFG_TEXTS = list(CASES.values())
CFG_LINES = sorted({line for text in CFG_TEXTS for line in text.splitlines()})
CFG_KEYS = sorted({line.partition("=")[0] for line in CFG_LINES if "=" in line})
SMALL_INTEGERS = ["0", "1", "2", "3", "4", "7", "-1", "-2", "-3", "16"]
UNUSUAL_VALUES = [
    "",
    "128",
    "1000000",
    "1e29",
    "-1e29",
    "1e-40",
    "nan",
    "0.5",
    "1,1",
    ",",
    "\0",
    "²",
    "٣",
]
EXTREME_FLOATS = [np.nan, np.inf, 3e38, -3e38, 1e20, 100, -100, 1e-42, 0]
MAX_MULTIPLY_ADDS = 20_000_000  # a larger network is valid but would slow the test


def corrupt_cfg(generator):
    lines = generator.choice(CFG_TEXTS).splitlines()
    for _ in range(generator.randint(1, 3)):
        index = generator.randrange(1, len(lines))
        value = generator.choice(
            generator.choice(
                [
                    SMALL_INTEGERS,
                    SMALL_INTEGERS,
                    SMALL_INTEGERS,
                    UNUSUAL_VALUES,
                    UNUSUAL_VALUES,
                    ACTIVATIONS,
                ]
            )
        )
        lines[index : index + 1] = generator.choice(
            [
                [],
                [f"{lines[index].partition('=')[0]}={value}"],
                [f"{generator.choice(CFG_KEYS)}={value}", lines[index]],
                [generator.choice(CFG_LINES), lines[index]],
                [lines[index], f"[{generator.choice(list(PARSERS))}]"],
            ]
        )
    return "\n".join(lines)


def corrupt_weights(generator, data):
    values = np.frombuffer(data, "<f4").copy()
    for _ in range(generator.choice([0, 0, 1, 3])):
        index = generator.randrange(len(values))
        values[index : index + generator.choice([1, 1, 40])] = generator.choice(EXTREME_FLOATS)
    return values.tobytes()[: generator.choice([None] * 20 + [generator.randrange(len(data))])]


def run_corrupt_model(seed, engine, directory, image_paths):
    generator = Random(seed)
    try:
        network = parse_network(corrupt_cfg(generator), directory)
        if network.multiply_adds > MAX_MULTIPLY_ADDS or network.weight_count > MAX_MULTIPLY_ADDS:
            return "large"
        detect_images(
            network, corrupt_weights(generator, generate_weights(network)), image_paths, engine
        )
    except DarkmapError as error:
        return "rejected" if "small." in (error.file or "") else f"names no file: {error}"
    return "ran"


@pytest.mark.inference
@parametrize_all_engines
def test_corrupt_model_runs_or_is_rejected(engine, tmp_path):
    (tmp_path / "small.tree").write_text(TREE)
    image_paths = write_noise_images(tmp_path, channels=3)[:2]
    outcomes = Counter(
        run_corrupt_model(seed, engine, tmp_path, image_paths) for seed in range(120)
    )
    assert set(outcomes) <= {"ran", "rejected", "large"}
    assert min(outcomes["ran"], outcomes["rejected"]) > 20


@pytest.mark.inference
@parametrize_all_engines
@pytest.mark.parametrize(
    ("text", "value"),
    [
        pytest.param(
            format_network(format_conv(xnor=1, batch_normalize=1)), 3e38, id="xnor-weights-overflow"
        ),
        pytest.param(
            format_headless_network(format_head(anchors="0,0,0,0")),
            100,
            id="infinite-size-times-no-anchor",
        ),
        pytest.param(
            format_headless_network(format_head(new_coords=1)), 1e10, id="score-overflows"
        ),
    ],
)
def test_overflow_error_names_the_weights_file(text, value, engine, tmp_path):
    network = parse_network(text, tmp_path)
    data = WEIGHTS_HEADER + np.full(network.weight_count, value, "<f4").tobytes()
    with pytest.raises(DarkmapError, match=r"small\.weights: .* not finite"):
        detect_images(network, data, write_noise_images(tmp_path, channels=3), engine)
