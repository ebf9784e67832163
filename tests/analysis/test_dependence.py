from copy import replace

import numpy as np
import pytest
from support.simulation import reorder_images, repeat_rows, simulate_detections, simulate_results

import darkmap
from darkmap.analysis.dependence import MIN_UNITS, find_sampling_units, get_natural_sort_key
from darkmap.scoring import PROTOCOLS


def test_independent_images_are_resampled_individually():
    results = [simulate_results(seed, 100, 3, [1])[0] for seed in range(100)]
    assert sum(find_sampling_units(result).kind != "images" for result in results) <= 1


def test_images_sorted_by_class_are_independent():
    truth, (detections,) = simulate_detections(0, 900, 1, [1])
    truth = replace(truth, class_id=truth.image // 300, class_names=["easy", "medium", "hard"])
    class_id, is_tp = detections.image // 300, detections.boxes[:, 1] == 0
    scores = detections.score ** np.where(is_tp, 1 + 2 * class_id, 1)
    result = darkmap.score(truth, replace(detections, class_id=class_id, score=scores))
    assert result["easy"].ap > result["hard"].ap + 0.2
    assert find_sampling_units(result).kind == "images"


def test_tied_scores_are_not_a_trend():
    truth, (detections,) = simulate_detections(0, 300, 2, [1])
    result = darkmap.score(truth, replace(detections, score=np.ones(len(detections))))
    assert find_sampling_units(result).kind == "images"


@pytest.mark.parametrize("clip_length", [3, 10, 25])
def test_blocks_span_several_clips(clip_length):
    (result,) = simulate_results(0, 60 * clip_length, 3, [1], clip_length=clip_length)
    units = find_sampling_units(result)
    assert (units.kind, units.has_video_frames) == ("blocks", True)
    assert 2 <= 60 / units.count <= 5
    assert (np.diff(units.image_unit) >= 0).all()
    assert f"resamples {units.count} blocks" in units.describe()


def test_shuffled_frames_are_ordered_by_name():
    (result,) = simulate_results(0, 400, 3, [1], clip_length=10)
    order = np.random.default_rng(0).permutation(400)
    expected = find_sampling_units(result).image_unit[order]
    assert (find_sampling_units(reorder_images(result, order)).image_unit == expected).all()


def test_alternating_cameras_are_separated():
    (result,) = simulate_results(0, 400, 3, [1], clip_length=10)
    names = [f"{index % 100:03}_camera{index // 100}.jpg" for index in range(400)]
    renamed = darkmap.score(replace(result.truth, image_names=names), result.detections)
    order = np.argsort(names)
    expected = find_sampling_units(result).image_unit[order]
    assert (find_sampling_units(reorder_images(renamed, order)).image_unit == expected).all()


def test_frames_with_arbitrary_names_are_ordered_as_listed():
    (result,) = simulate_results(0, 400, 3, [1], clip_length=10)
    names = np.random.default_rng(0).permutation(result.truth.image_names).tolist()
    renamed = darkmap.score(replace(result.truth, image_names=names), result.detections)
    assert (find_sampling_units(renamed).image_unit == find_sampling_units(result).image_unit).all()


def test_few_clips_leave_too_few_units():
    for seed in range(10):
        units = find_sampling_units(*simulate_results(seed, 200, 3, [1], clip_length=40))
        assert units.count < MIN_UNITS


def test_clips_among_photos_are_found_by_their_labels():
    truth, (detections,) = simulate_detections(1, 300, 3, [1])
    copied_images = np.concatenate([np.arange(300), np.full(50, np.bincount(truth.image).argmax())])
    truth = repeat_rows(replace(truth, image_names=()), copied_images)
    detections = repeat_rows(detections, copied_images)
    scores = np.random.default_rng(0).random(len(detections))  # the errors are independent
    result = darkmap.score(truth, replace(detections, score=scores))
    units = find_sampling_units(result)
    assert (units.count, len(set(units.image_unit[300:]))) == (301, 1)


def test_labels_that_every_image_has_are_not_a_clip():
    boxes, images = np.tile([[0, 0, 9, 9], [20, 0, 29, 9]], (100, 1)), np.arange(200) // 2
    truth = darkmap.Truth(images, [0] * 200, boxes)
    detections = darkmap.Detections(images, [0] * 200, boxes, np.random.default_rng(0).random(200))
    assert find_sampling_units(darkmap.score(truth, detections)).kind == "images"


def test_sites_that_differ_keep_enough_units():
    truth, (detections,) = simulate_detections(0, 400, 3, [2])
    is_missed = (detections.image >= 200) & (detections.boxes[:, 1] == 0)
    units = find_sampling_units(darkmap.score(truth, detections[~is_missed]))
    assert (units.kind, units.has_video_frames, units.count) == ("blocks", False, 20)
    assert units.within_groups.count == 400


@pytest.mark.parametrize("box_count", [0, 1])
def test_empty_and_single_inputs_have_image_units(box_count):
    truth, (detections,) = simulate_detections(0, 5, 1, [1])
    assert find_sampling_units(darkmap.score(truth[:1], detections[:box_count])).count == 5


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_huge_boxes_do_not_overflow(dtype):
    boxes = np.array([[0, 0, 1, 1]], dtype) * np.finfo(dtype).max / 4
    truth = darkmap.Truth([0], [0], boxes)
    result = darkmap.Result.from_boxes(
        truth, darkmap.Detections([0], [0], boxes, [1]), PROTOCOLS["voc12"]
    )
    assert find_sampling_units(result).count == 1


def test_natural_order_compares_numbers_by_value():
    names = ["Camera 10", "camera 2", "camera 2b", "clip/9.jpg", "clip/10.jpg"]
    assert sorted(names, key=get_natural_sort_key) == [names[i] for i in (1, 2, 0, 3, 4)]
