"""Seeded synthetic datasets and detectors, for tests of statistical properties."""

from copy import replace

import numpy as np

import darkmap


def simulate_detections(seed, image_count, class_count, mean_logits, *, clip_length=1):
    """Return a ground truth, and detections for each of `mean_logits`, the mean logits of TPs.

    Each object has one TP and one FP. The frames of a clip share their objects and most of each
    score. An image's difficulty is the same for all detectors.
    """
    rng = np.random.default_rng(seed)
    clip_count = image_count // clip_length
    object_clip = np.repeat(np.arange(clip_count), rng.poisson(3, clip_count))
    object_count = len(object_clip)
    image = (object_clip[:, None] * clip_length + np.arange(clip_length)).ravel()
    left = np.repeat(20.0 * rng.permutation(object_count), clip_length)
    boxes = left[:, None] * [1, 0, 1, 0] + [0, 0, 10, 10]
    class_id = np.repeat(rng.integers(0, class_count, object_count), clip_length)
    truth = darkmap.Truth(
        image,
        class_id,
        boxes,
        class_names=[f"class{index}" for index in range(class_count)],
        image_names=[f"frame_{index}.jpg" for index in range(image_count)],
    )
    difficulty = rng.normal(0, 1, clip_count)[object_clip]
    both_boxes = np.vstack([boxes, boxes + np.array([0, 50, 0, 50])])
    detections = []
    for mean_logit in mean_logits:
        logits = rng.normal(0, 1, 2 * object_count)
        logits[:object_count] += mean_logit - difficulty
        logits = np.repeat(logits, clip_length) + rng.normal(0, 0.4, len(both_boxes))
        scores = 1 / (1 + np.exp(-logits))
        detections.append(
            darkmap.Detections(np.tile(image, 2), np.tile(class_id, 2), both_boxes, scores)
        )
    return truth, detections


def simulate_results(*arguments, protocol="voc12", **options):
    """Return a Result for each detector of `simulate_detections`."""
    truth, detections = simulate_detections(*arguments, **options)
    return [darkmap.score(truth, boxes, protocol) for boxes in detections]


def reorder_images(result, order, *, keep_names=True):
    """Score `result` again with image `order[i]` listed at index i, with or without its name."""
    truth, detections, new_index = result.truth, result.detections, np.argsort(order)
    names = [truth.image_names[index] for index in order] if keep_names else truth.image_names
    return darkmap.score(
        replace(truth, image=new_index[truth.image], image_names=names),
        replace(detections, image=new_index[detections.image]),
        result.protocol,
    )


def repeat_rows(boxes, source_images):
    """Return `boxes` with image i as a copy of image `source_images[i]`."""
    rows = [np.flatnonzero(boxes.image == image) for image in source_images]
    image = np.repeat(range(len(rows)), list(map(len, rows)))
    return replace(boxes[np.concatenate(rows)], image=image)
