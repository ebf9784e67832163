"""Per-class score thresholds replace `thresh` for the classes that they name."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.scenes import NAMES, make_scene

from darkmap import DarkmapError
from darkmap.scoring import PROTOCOLS, Scores, get_protocol


@settings(max_examples=30)
@given(
    seed=st.integers(0, 99),
    thresholds=st.dictionaries(st.sampled_from(NAMES), st.floats(0, 1), min_size=1),
    protocol_name=st.sampled_from([*PROTOCOLS]),
)
def test_each_class_is_counted_at_its_threshold(seed, thresholds, protocol_name):
    boxes = make_scene(seed)
    protocol = get_protocol(protocol_name, thresh=0.4, class_thresholds=thresholds)
    scores = Scores.from_boxes(*boxes, protocol)
    for name in NAMES:
        uniform = get_protocol(protocol_name, thresh=thresholds.get(name, 0.4))
        assert scores[name] == replace(Scores.from_boxes(*boxes, uniform)[name], darknet=None)
    assert scores.tp == scores.is_detected.sum() == sum(row.tp for row in scores.classes)
    assert scores.tp + scores.fp == scores.is_above_threshold.sum()
    assert protocol.settings["class_thresholds"] == thresholds


def test_float32_score_equal_to_the_threshold_is_not_above_it():
    truth, detections = make_scene()
    detections = replace(detections, score=np.full(len(detections), 0.3, np.float32))
    protocol = get_protocol("voc12", class_thresholds={"dog": 0.3})
    scores = Scores.from_boxes(truth, detections, protocol)
    assert scores["dog"].tp + scores["dog"].fp == 0
    assert scores.is_above_threshold.tolist() == (detections.class_id != 1).tolist()


@pytest.mark.parametrize(
    ("thresholds", "kind"),
    [
        ({"dgo": 0.5}, "unknown_class"),
        ({"dog": 50}, "invalid_option"),
        ({"dog": "x"}, "invalid_option"),
    ],
)
def test_invalid_thresholds_are_rejected(thresholds, kind):
    with pytest.raises(DarkmapError, match=next(iter(thresholds))) as raised:
        Scores.from_boxes(*make_scene(), get_protocol("voc12", class_thresholds=thresholds))
    assert raised.value.kind == kind
