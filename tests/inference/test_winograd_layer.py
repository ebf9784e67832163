"""The custom Winograd layer, against a direct convolution in double precision."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.engines import run_forward_pass
from support.layer_cases import format_network
from support.networks import format_conv, generate_weights, parse_network
from threadpoolctl import threadpool_info, threadpool_limits

from darkmap.inference.engines import base, opencv_layers
from darkmap.inference.engines.winograd_layer import WinogradLayer


@settings(max_examples=40)
@example(shape=(3, 70, 37, 129), filter_count=3, slope=0.1)  # several bands and blocks
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 9), st.integers(1, 13), st.integers(1, 270)),
    filter_count=st.integers(1, 9),
    slope=st.sampled_from([0.1, 1.0]),
)
def test_layer_equals_a_direct_convolution(shape, filter_count, slope):
    rng = np.random.default_rng(0)
    x, bias = rng.standard_normal(shape, np.float32), rng.standard_normal(filter_count, np.float32)
    weights = rng.standard_normal((filter_count, shape[1], 3, 3), np.float32)
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
    sums = np.einsum("nchwij,kcij->nkhw", windows, weights) + bias[:, None, None]
    expected = np.where(sums > 0, sums, slope * sums)

    actual = np.full(expected.shape, np.nan, np.float32)
    WinogradLayer(weights, bias, slope, shape).convolve(x, actual)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(sums).max())


def test_non_finite_input_gives_non_finite_output():
    x, output = np.ones((1, 2, 4, 4), np.float32), np.zeros((1, 2, 4, 4), np.float32)
    x[0, 0, 1, 1] = np.nan
    layer = WinogradLayer(np.ones((2, 2, 3, 3), np.float32), np.ones(2, np.float32), 0.1, x.shape)
    layer.convolve(x, output)
    assert np.isnan(output[0, :, :3, :3]).all()


@pytest.mark.inference
def test_run_restores_blas_threads_and_releases_the_layers(tmp_path):
    network = parse_network(format_network(format_conv()), tmp_path)
    batch = np.ones((1, *network.input_shape))
    with threadpool_limits(2, "blas"):
        expected = threadpool_info()
        run_forward_pass(network, generate_weights(network), batch, "opencv-custom-winograd4")
        assert threadpool_info() == expected
    assert opencv_layers._layers_by_id == {}


def test_custom_layers_are_limited_by_the_available_memory(tmp_path, monkeypatch):
    text = format_network(*[format_conv(1024)] * 4, width=13, height=13)
    network = parse_network(text, tmp_path)
    for available_bytes, expected in [(8 << 30, {2, 3, 4}), (1 << 30, {2, 3}), (1 << 28, set())]:
        monkeypatch.setattr(base, "get_available_memory", lambda size=available_bytes: size)
        assert base.select_custom_layers(network, min_channels=64) == expected
