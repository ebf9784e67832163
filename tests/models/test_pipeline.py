"""Descriptions of the pipeline in a result's `run`."""

from darkmap.models.pipeline import find_pipeline_differences, format_pipeline
from darkmap.models.postprocessing import Postprocessing


def create_run(resize="darknet", letter_box=False, **settings):
    return {"resize": resize, "letter_box": letter_box, **Postprocessing(**settings).describe()}


def test_format_pipeline_names_every_stage():
    assert format_pipeline(create_run(nms_kind="greedynms")) == (
        "resize: Darknet, stretched; NMS: greedynms at 0.45; minimum score: 0.005"
    )


def test_run_without_pipeline_has_no_description_or_differences():
    assert format_pipeline({"detections": "results.json"}) is None
    assert find_pipeline_differences(create_run(), {}) == []


def test_only_differing_stages_are_listed():
    first, second = create_run(nms_kind="diounms", beta_nms=0.4), create_run(nms_kind="diounms")
    assert find_pipeline_differences(first, first) == []
    assert find_pipeline_differences(first, second) == [
        "NMS: diounms (beta 0.4) at 0.45 vs diounms (beta 0.6) at 0.45"
    ]
    other_run = create_run("ultralytics", True, nms_kind="none", min_score=0.001)
    stages = [line.split(":")[0] for line in find_pipeline_differences(first, other_run)]
    assert stages == ["resize", "NMS", "minimum score"]
