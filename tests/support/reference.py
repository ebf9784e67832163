"""NumPy reference implementations of the compiled kernels, written from Darknet's behaviour."""

import numpy as np

f32 = np.float32
MIN_SCORE, NMS_THRESHOLD = f32(0.005), f32(0.45)


def resize_image(bgr, width, height):
    image = (bgr[:, :, ::-1].transpose(2, 0, 1) / 255).astype(f32)

    def compute_taps(source_size, target_size):
        position = np.arange(target_size, dtype=f32) * (
            f32(source_size - 1) / f32(max(target_size - 1, 1))
        )
        index = position.astype(int)
        return index, np.minimum(index + 1, source_size - 1), position - index.astype(f32)

    left, right, x_fraction = compute_taps(image.shape[2], width)
    stretched = (1 - x_fraction) * image[:, :, left] + x_fraction * image[:, :, right]
    stretched[:, :, -1] = image[:, :, -1]
    upper, lower, y_fraction = compute_taps(image.shape[1], height)
    result = (1 - y_fraction[:, None]) * stretched[:, upper]
    result[:, :-1] += y_fraction[:-1, None] * stretched[:, lower[:-1]]
    return result


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def decode_head(raw, head, image):
    """Return boxes [n, 4] and thresholded scores [class, n] for every cell and anchor."""
    kind, (_, rows, columns) = head.section.kind, head.shape
    raw = raw.astype(float).reshape(len(head.anchors), -1, rows, columns).transpose(2, 3, 0, 1)
    activations = raw if head.new_coords else sigmoid(raw)
    channel_step, first_class = (2, 9) if kind == "Gaussian_yolo" else (1, 5)
    unit = (columns, rows) if kind == "region" else (image.width, image.height)
    raw_sizes = raw[..., [2 * channel_step, 3 * channel_step]]
    sizes = (4 * raw_sizes**2 if head.new_coords else np.exp(raw_sizes)) * head.anchors / unit
    cells = np.stack(np.meshgrid(range(columns), range(rows)), axis=-1)[:, :, None]
    offsets = activations[..., [0, channel_step]] * head.scale_x_y - (head.scale_x_y - 1) / 2
    centres = (cells + offsets) / (columns, rows) + head.point_shift * sizes

    objectness, classes = activations[..., first_class - 1, None], activations[..., first_class:]
    if kind == "region":
        classes = raw[..., 5:]
        if head.softmax:
            classes = np.exp(classes) / np.exp(classes).sum(axis=-1, keepdims=True)
    else:
        objectness = np.where(objectness > MIN_SCORE, objectness, 0)
    scores = objectness * classes
    if channel_step == 2:
        scores *= 1 - activations[..., 1:8:2].mean(axis=-1, keepdims=True)
    scores = np.where(scores > MIN_SCORE, scores, 0).reshape(-1, head.class_count).T
    return np.concatenate([centres, sizes], axis=-1).reshape(-1, 4), scores


def compute_iou(a, b, power=None):
    """Return the IoU of two float32 cxcywh boxes, minus DIoU's term if `power` is given."""
    lows = np.array([a[:2] - a[2:] / 2, b[:2] - b[2:] / 2])
    highs = np.array([a[:2] + a[2:] / 2, b[:2] + b[2:] / 2])
    intersection = np.maximum(highs.min(axis=0) - lows.max(axis=0), 0).prod()
    if not intersection:
        return f32(0)
    overlap = intersection / (a[2:].prod() + b[2:].prod() - intersection)
    if power is None:
        return overlap
    distance_ratio = ((a[:2] - b[:2]) ** 2).sum() / (
        (highs.max(axis=0) - lows.min(axis=0)) ** 2
    ).sum()
    return overlap - f32(float(distance_ratio) ** power)


def apply_nms(boxes, scores, power):
    """Return the class, box and score of each kept detection, in Darknet's order."""
    scores, order = scores.copy(), list(range(len(boxes)))
    for row in scores:
        order.sort(key=(-row).__getitem__)
        for rank, i in enumerate(order):
            for j in order[rank + 1 :] if row[i] else ():
                if row[j] and compute_iou(boxes[i], boxes[j], power) > NMS_THRESHOLD:
                    row[j] = 0
    return [(c, boxes[i].tolist(), scores[c, i]) for i in order for c in scores[:, i].nonzero()[0]]


def compute_darknet_map(truth, detections, classes, iou_thresh, thresh, points):
    """Return AP, TP and FP by class, the IoU sum of the TPs, and the detection count."""
    tp, fp, iou_sum, kept, matched = [0] * classes, [0] * classes, 0.0, [], set()
    for image, c, box, score in zip(
        detections.image, detections.class_id, detections.boxes, detections.score, strict=True
    ):
        rows = np.flatnonzero((truth.image == image) & (truth.class_id == c))
        candidates = {
            t: v for t in rows if (v := compute_iou(box, truth.boxes[t])) > f32(iou_thresh)
        }
        best = max(
            (t for t in candidates if not truth.difficult[t]), key=candidates.get, default=None
        )
        if best is not None or not candidates:
            kept.append((c, score, best))
        if score > f32(thresh):
            is_hit = best is not None and best not in matched
            (tp if is_hit else fp)[c] += 1
            iou_sum += float(candidates[best]) if is_hit else 0
        matched.add(best)

    kept.sort(key=lambda row: -row[1])
    ap = []
    for c in range(classes):
        matched_rows = [best for class_id, _, best in kept if class_id == c]
        hits = np.cumsum(
            [t is not None and t not in matched_rows[:i] for i, t in enumerate(matched_rows)]
        )
        precision = hits / np.arange(1, len(hits) + 1)
        recall = hits / max(((truth.class_id == c) & ~truth.difficult).sum(), 1)
        if points:
            levels = np.arange(points) * (1 / (points - 1))
            ap.append(np.mean([precision[recall >= level].max(initial=0) for level in levels]))
        else:
            envelope = np.maximum.accumulate(precision[::-1])[::-1]
            ap.append(np.diff(recall, prepend=0) @ envelope)
    return ap, tp, fp, iou_sum, len(kept)
