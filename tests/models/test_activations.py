"""Each activation matches its formula, including those that Darknet computes as 0 on a CPU."""

import numpy as np
import pytest
from support.engines import parametrize_all_engines, run_forward_pass
from support.networks import (
    WEIGHTS_HEADER,
    format_net,
    format_pointwise,
    format_section,
    format_yolo,
    parse_network,
)

from darkmap.models.darknet.layers import ACTIVATIONS


def compute_logistic(x):
    return 1 / (1 + np.exp(-x))


def normalize_channels(x):
    return x / (0.0001 + x.sum(axis=1, keepdims=True))


def compute_elu(x, alpha):
    return np.where(x >= 0, x, alpha * np.expm1(x))


FORMULAS = {
    "linear": lambda x: x,
    "leaky": lambda x: np.maximum(x, 0.1 * x),
    "revleaky": lambda x: np.maximum(x, 0.1 * x),
    "relie": lambda x: np.maximum(x, 0.01 * x),
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: x.clip(0, 6),
    "ramp": lambda x: np.where(x > 0, 1.1 * x, 0.1 * x),
    "logistic": compute_logistic,
    "loggy": lambda x: np.tanh(x / 2),
    "tanh": np.tanh,
    "swish": lambda x: x * compute_logistic(x),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "hard_mish": lambda x: np.select([x > 0, x > -2], [x, x * x / 2 + x], 0),
    "gelu": lambda x: x / 2 * (1 + np.tanh(0.797885 * x + 0.035677 * x**3)),
    "elu": lambda x: compute_elu(x, 1),
    "selu": lambda x: 1.0507 * compute_elu(x, 1.6732),
    "hardtan": lambda x: x.clip(-1, 1),
    "lhtan": lambda x: np.select([x < 0, x > 1], [x / 1000, 1 + (x - 1) / 1000], x),
    "plse": lambda x: np.select([x < -4, x > 4], [(x + 4) / 100, 1 + (x - 4) / 100], x / 8 + 0.5),
    "stair": lambda x: x // 2 + np.where(x // 1 % 2, x % 1, 0),
    "normalize_channels": lambda x: normalize_channels(np.maximum(x, 0)),
    "normalize_channels_softmax": lambda x: normalize_channels(np.exp(x)),
    "normalize_channels_softmax_maxval": lambda x: normalize_channels(
        np.exp(x - x.max(1, keepdims=True))
    ),
}

DUPLICATE_INPUT_LAYERS = format_section("empty") + format_section("route", "layers=0,0")
DUPLICATE_INPUT_WEIGHTS = (
    np.concatenate([np.zeros(6), *np.eye(3), *np.eye(3)]).astype("<f4").tobytes()
)


def generate_inputs(max_magnitude):
    """Cover every breakpoint in steps of 1/8 from -9 to 9, then values up to `max_magnitude`."""
    values = np.concatenate(
        [np.arange(-72, 73) / 8, np.linspace(-max_magnitude, max_magnitude, 143)]
    )
    return np.random.default_rng(0).permutation(values.astype(np.float32)).reshape(2, 3, 6, 8)


@pytest.mark.inference
@parametrize_all_engines
@pytest.mark.parametrize("section_kind", ["convolutional", "activation"])  # engines fuse the first
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_matches_formula(name, section_kind, engine, tmp_path):
    if section_kind == "convolutional":
        layers, weights = (
            format_pointwise(6, activation=name),
            WEIGHTS_HEADER + DUPLICATE_INPUT_WEIGHTS,
        )
    else:
        layers, weights = (
            DUPLICATE_INPUT_LAYERS + format_section("activation", activation=name),
            WEIGHTS_HEADER,
        )
    network = parse_network(
        format_net(width=8, height=6) + layers + format_yolo(classes=1, num=1), tmp_path
    )
    # Only the unshifted softmax is expected to overflow, as it does in Darknet.
    x = generate_inputs(80 if name == "normalize_channels_softmax" else 300)
    [actual] = run_forward_pass(network, weights, x, engine)
    expected = FORMULAS[name](np.tile(x.astype(np.float64), (1, 2, 1, 1)))
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=2e-6)
