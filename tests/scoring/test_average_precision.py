from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.scenes import make_scene

import darkmap
from darkmap.scoring import PROTOCOLS, average_precision


def repeat_images(boxes, weights):
    """Repeat each image of `boxes` by its entry in `weights`."""
    images = np.repeat(np.arange(len(weights)), weights)
    rows = [np.flatnonzero(boxes.image == image) for image in images]
    new_images = np.repeat(np.arange(len(images)), [len(image_rows) for image_rows in rows])
    return replace(boxes[np.concatenate(rows)], image=new_images)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@settings(max_examples=25)
@given(st.integers(0, 99), st.lists(st.integers(0, 3), min_size=6, max_size=6).filter(any))
def test_weights_equal_repeated_images(protocol, seed, weights):
    truth, detections = make_scene(seed)
    difficult = np.arange(len(truth)) % 7 == 0
    truth = replace(truth, image_names=(), image_sizes=None, difficult=difficult)
    result = darkmap.score(truth, detections, protocol)
    expected = darkmap.score(
        repeat_images(truth, weights), repeat_images(detections, weights), protocol
    )
    weighted = average_precision(result.ranked(), result.protocol, weights)
    np.testing.assert_allclose(weighted.ap, expected.ap_by_iou, atol=1e-12)


@pytest.mark.parametrize("weights", [[1] * 5, [0.5] * 6, [-1] * 6])
def test_weights_must_be_one_integer_for_each_image(weights):
    result = darkmap.score(*make_scene())
    with pytest.raises(darkmap.DarkmapError, match="weights must"):
        average_precision(result.ranked(), result.protocol, weights)
