"""Reading .weights files: header versions, batch norm folding and invalid files."""

import hashlib
import struct

import numpy as np
import pytest
from support.layer_cases import format_network, format_shortcut
from support.networks import (
    WEIGHTS_HEADER,
    format_conv,
    format_section,
    generate_weights,
    parse_network,
)

from darkmap.errors import DarkmapError, WeightsError
from darkmap.models.darknet import weights as weights_module
from darkmap.models.darknet.weights import parse_weights, read_weights


@pytest.fixture
def network(tmp_path):
    return parse_network(format_network(format_conv(batch_normalize=1)), tmp_path)


def create_mutable_weights(network):
    return parse_weights(bytearray(generate_weights(network)), "small.weights", network)


@pytest.mark.parametrize(
    ("header", "seen_image_count"),
    [
        (struct.pack("<3iQ", 0, 2, 5, 2**40), 2**40),
        (struct.pack("<3iQ", 1, 0, 0, 7), 7),
        (struct.pack("<3iI", 0, 1, 0, 2**31), 2**31),
        (struct.pack("<3iI", 0, 0, 0, 7), 7),
    ],
    ids=["0.2", "1.0", "0.1", "0.0"],
)
def test_version_determines_header_length(header, seen_image_count, network, tmp_path):
    values = generate_weights(network)[len(WEIGHTS_HEADER) :]
    (tmp_path / "a.weights").write_bytes(header + values)
    weights = read_weights(tmp_path / "a.weights", network)
    assert (weights.seen_image_count, weights.values.tobytes()) == (seen_image_count, values)
    assert weights.sha256 == hashlib.sha256(header + values).hexdigest()


def test_legacy_version_transposes_only_connected_weights(tmp_path):
    network = parse_network(format_network(format_section("connected", output=4)), tmp_path)
    data = generate_weights(network)
    new, legacy_weights = (
        parse_weights(struct.pack("<i", major) + data[4:], "", network) for major in (0, 1001)
    )
    first, connected = network.layers[:2]
    assert np.array_equal(
        legacy_weights.compute_parameters(first)["weights"],
        new.compute_parameters(first)["weights"],
    )
    input_major_weights = new.compute_parameters(connected)["weights"].reshape(-1, 4)
    assert np.array_equal(
        legacy_weights.compute_parameters(connected)["weights"].reshape(4, -1),
        input_major_weights.T,
    )


def test_batch_norm_is_folded_with_darknet_epsilon(network):
    weights, layer = create_mutable_weights(network), network.layers[1]
    values = {"bias": 1, "scale": 3, "mean": 0.5, "variance": 9e-5, "weights": 2}
    for name, array in weights.get_raw_parameters(layer).items():
        array[:] = values[name]
    folded = weights.compute_parameters(layer)
    np.testing.assert_allclose(folded["weights"], 600, rtol=1e-6)
    np.testing.assert_allclose(folded["bias"], -149, rtol=1e-6)


def test_shortcut_weights_are_unchanged_without_normalization(tmp_path):
    network = parse_network(
        format_network(format_conv(), format_shortcut("0", weights_type="per_feature")), tmp_path
    )
    weights, layer = create_mutable_weights(network), network.layers[2]
    weights.get_raw_parameters(layer)["weights"][:, 0] = -2, 3
    assert weights.compute_parameters(layer)["weights"].tolist() == [[-2], [3]]


@pytest.mark.parametrize("length", [0, 3, 8, 19, 20, -4, -1])
def test_truncated_file_is_rejected(length, network):
    data = generate_weights(network)[:length]
    with pytest.raises(WeightsError, match=f"found {len(data):,}; .* truncated") as raised:
        parse_weights(data, "a.weights", network)
    assert (raised.value.kind, raised.value.file) == ("weights_size_mismatch", "a.weights")


def test_oversized_file_is_rejected(network):
    with pytest.raises(WeightsError, match=r"3,852 bytes, found 3,856; .* more layers") as raised:
        parse_weights(generate_weights(network) + bytes(4), "a.weights", network)
    assert raised.value.kind == "weights_size_mismatch"


@pytest.mark.parametrize(
    ("signature", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
        (b"<!DOCTYPE html>", "a web page"),
        (b"\xef\xbb\xbf\r\n\r\n<html>", "a web page"),
        (b"PK\x03\x04", "a zip archive or a PyTorch model"),
    ],
)
def test_foreign_file_type_is_identified(signature, message, network):
    with pytest.raises(WeightsError, match=message) as raised:
        parse_weights(signature.ljust(len(generate_weights(network))), "a.weights", network)
    assert (raised.value.kind, raised.value.file) == ("invalid_file", "a.weights")


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("weights", np.nan, "NaN or infinite weights"),
        ("bias", -np.inf, "NaN or infinite weights"),
        ("variance", -1, "a negative variance"),
        ("variance", -1e-5, "a negative variance"),
    ],
)
def test_diverged_weights_error_names_the_layer(name, value, message, network):
    weights, layer = create_mutable_weights(network), network.layers[1]
    weights.get_raw_parameters(layer)[name].flat[3] = value
    with pytest.raises(DarkmapError, match=rf"layer 1 \(.*small.cfg:10\) has {message}") as raised:
        weights.compute_parameters(layer)
    assert (raised.value.kind, raised.value.file) == ("diverged_weights", "small.weights")


def test_missing_file_error_has_the_path(network, tmp_path):
    with pytest.raises(DarkmapError) as raised:
        read_weights(tmp_path / "missing.weights", network)
    assert raised.value.file == str(tmp_path / "missing.weights")


def test_file_size_limit_is_enforced(network, tmp_path, monkeypatch):
    monkeypatch.setattr(weights_module, "MAX_WEIGHTS_BYTES", 1000)
    (tmp_path / "a.weights").write_bytes(generate_weights(network))
    with pytest.raises(DarkmapError, match="limit"):
        read_weights(tmp_path / "a.weights", network)
