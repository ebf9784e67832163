"""The NHWC and Winograd dialects: their results, and the layers that they are selected for."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.engines import DIALECTS, ENGINE_VARIANTS, parametrize_engines, run_forward_pass
from support.layer_cases import format_maxpool, format_network, format_route
from support.networks import format_conv, generate_weights, parse_network

from darkmap.inference.engines import opencv
from darkmap.inference.predictor import Backend
from darkmap.models.darknet import nhwc, winograd
from darkmap.models.darknet.translation import translate_network
from darkmap.models.darknet.weights import parse_weights
from darkmap.opencv import cv2


@pytest.mark.inference
@parametrize_engines(
    [variant for variant in ENGINE_VARIANTS if "nhwc" in variant or "winograd" in variant]
)
@settings(max_examples=15)
@given(
    size=st.tuples(st.integers(2, 14), st.integers(2, 14)),
    batch=st.integers(1, 4),
    activation=st.sampled_from(["leaky", "mish", "swish", "linear", "logistic"]),
)
def test_dialect_matches_direct_convolution(engine, size, batch, activation, tmp_path_factory):
    layers = format_conv(12, activation=activation), format_conv(5, batch_normalize=1)
    text = format_network(*layers, width=size[0], height=size[1])
    network = parse_network(text, tmp_path_factory.mktemp("dialects"))
    dialect = DIALECTS[engine.partition("-")[2]](network)
    winograd_layers = {*dialect.winograd_tiles, *dialect.custom_layers}
    assert {1, 2} <= (winograd_layers if "winograd" in engine else dialect.nhwc_layers)
    weights, x = (
        generate_weights(network),
        np.random.default_rng(0).random((batch, *network.input_shape)),
    )
    [actual], [expected] = (
        run_forward_pass(network, weights, x, name) for name in (engine, "opencv-nchw")
    )
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


@pytest.mark.inference
@parametrize_engines(
    [variant for variant in ENGINE_VARIANTS if "nhwc" in variant or "winograd" in variant]
)
def test_banded_layer_matches_direct_convolution(engine, tmp_path):
    network = parse_network(
        format_network(format_conv(64), format_conv(8), width=151, height=53), tmp_path
    )
    weights, x = (
        generate_weights(network),
        np.random.default_rng(0).random((2, *network.input_shape)),
    )
    dialect = DIALECTS[engine.partition("-")[2]](network)
    graph = translate_network(network, parse_weights(weights, "", network), len(x), dialect)
    is_banded = any(node.op_type == "Concat" and "Add" in node.inputs[1] for node in graph.nodes)
    assert is_banded or dialect.custom_layers  # a custom layer forms its bands as it runs
    [actual], [expected] = (
        run_forward_pass(network, weights, x, name) for name in (engine, "opencv-nchw")
    )
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


def test_winograd_tile_size_depends_on_layer_type_and_size(tmp_path):
    unsupported_layers = (
        format_conv(128, groups=2),
        format_conv(128, dilation=2),
        format_conv(128, xnor=1),
    )
    downsampling_layers = format_conv(128, stride=2), format_conv(128)
    network = parse_network(
        format_network(
            format_conv(128),
            format_conv(128),
            *unsupported_layers,
            *downsampling_layers * 2,
            width=20,
            height=20,
        ),
        tmp_path,
    )
    assert winograd.select_tile_sizes(network, {4: 400, 2: 100}, min_channels=32) == {2: 4, 7: 2}


def test_winograd_respects_the_onnx_size_limit(tmp_path):
    network = parse_network(format_network(*[format_conv(1500)] * 5), tmp_path)
    assert winograd.select_tile_sizes(network, {4: 0}, min_channels=32) == {2: 4, 3: 4}


def test_nhwc_starts_at_wide_convolution_and_ends_at_unsupported_layer(tmp_path):
    layers = (
        format_conv(16),
        format_conv(16),
        format_maxpool("size=2"),
        format_route("-1,0"),
        format_conv(24, groups=24),
    )
    assert nhwc.select_nhwc_layers(parse_network(format_network(*layers), tmp_path)) == {2, 3, 4}


@pytest.mark.parametrize(("has_avx512", "expected_layers"), [(True, {2, 3}), (False, set())])
def test_opencv_selects_nhwc_only_with_avx512(has_avx512, expected_layers, tmp_path, monkeypatch):
    def supports_feature(feature):
        return has_avx512 and cv2.getHardwareFeatureName(feature) == "AVX512-SKX"

    monkeypatch.setattr(cv2, "checkHardwareSupport", supports_feature)
    network = parse_network(format_network(format_conv(16), format_conv(32)), tmp_path)
    assert opencv.ENGINE.select_dialect(Backend("opencv"), network).nhwc_layers == expected_layers
