"""Each layer, option and head gives the detections of real Darknet, on every engine variant."""

from itertools import combinations
from random import Random

import numpy as np
import pytest
from support.engines import (
    ENGINE_VARIANTS,
    detect_images,
    parametrize_all_engines,
    parametrize_engines,
    run_forward_pass,
)
from support.layer_cases import (
    CASES,
    compute_fingerprint,
    create_case,
    format_network,
    read_reference_fingerprints,
)
from support.networks import WEIGHTS_HEADER, generate_weights, parse_network, write_noise_images
from support.random_networks import generate_cfg

from darkmap.inference.engines import ENGINES
from darkmap.models.darknet.cfg import PARSERS

DARKNET_FINGERPRINTS = read_reference_fingerprints()


def approximate_fingerprint(fingerprint):
    """Allow for the six decimals that Darknet prints, and for the order of summation."""
    return pytest.approx(fingerprint, rel=1e-5, abs=2e-5)


@pytest.mark.inference
@parametrize_all_engines
@pytest.mark.parametrize("name", CASES)
def test_detections_match_darknet(name, engine, tmp_path, monkeypatch):
    if "letterbox" in name and "winograd4" in engine:
        pytest.skip("scores tie exactly on the padding, and Winograd's rounding breaks the ties")
    monkeypatch.chdir(tmp_path)
    network, weights, image_paths = create_case(name, tmp_path)
    for batch_size in (1, 3, 4) if engine in ENGINES else (1,):
        detections = detect_images(network, weights, image_paths, engine, batch_size)
        actual = compute_fingerprint(
            detections.image, detections.class_id, detections.boxes, detections.score
        )
        assert actual == approximate_fingerprint(DARKNET_FINGERPRINTS[name]), (
            f"at batch size {batch_size}"
        )


@pytest.mark.inference
@parametrize_all_engines
@pytest.mark.parametrize("letter_box", [0, 1])
def test_one_channel_equals_three_identical_channels(letter_box, engine, tmp_path):
    """Use the colour cases as the reference: Darknet's `detector test` crashes on one channel."""
    image_paths = write_noise_images(tmp_path, channels=1)
    colour_network = parse_network(format_network(letter_box=letter_box), tmp_path)
    gray_network = parse_network(format_network(letter_box=letter_box, channels=1), tmp_path)
    weights = generate_weights(colour_network)
    bias, kernel, other_weights = np.split(
        np.frombuffer(weights[len(WEIGHTS_HEADER) :], "<f4"), [8, 8 + 8 * 27]
    )
    gray_weights = b"".join(
        [WEIGHTS_HEADER, bias, kernel.reshape(8, 3, 9).sum(axis=1), other_weights]
    )
    detections = (
        detect_images(gray_network, gray_weights, image_paths, engine),
        detect_images(colour_network, weights, image_paths, engine),
    )
    actual, expected = (
        compute_fingerprint(result.image, result.class_id, result.boxes, result.score)
        for result in detections
    )
    assert expected[0] > 1000
    assert actual == approximate_fingerprint(expected)


@pytest.mark.inference
@parametrize_engines(
    [variant for variant in ENGINE_VARIANTS if variant not in ("opencv", "opencv-nchw")]
)
def test_engines_agree_on_random_networks(engine, tmp_path):
    for seed in range(25):
        text = generate_cfg(Random(seed), tmp_path)
        network = parse_network(text, tmp_path)
        weights, batch = (
            generate_weights(network),
            np.random.default_rng(seed).random((3, *network.input_shape)),
        )
        heads = (
            run_forward_pass(network, weights, batch, name) for name in (engine, "opencv-nchw")
        )
        for actual, expected in zip(*heads, strict=True):
            tolerance = 1e-4 * (1 + np.abs(expected).max())
            np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=text)


def test_fingerprints_distinguish_the_cases():
    equal_pairs = [
        {a, b}
        for a, b in combinations(CASES, 2)
        if DARKNET_FINGERPRINTS[a] == approximate_fingerprint(DARKNET_FINGERPRINTS[b])
    ]
    assert equal_pairs == [
        {"leaky", "revleaky"},
        # These differ only in the 0.0001 added to their sum, which the activations' tests verify.
        {"normalize_channels_softmax", "normalize_channels_softmax_maxval"},
    ]


def test_every_section_kind_has_a_case():
    text = "".join(CASES.values())
    assert [kind for kind in PARSERS if f"[{kind}]" not in text] == []
