"""Format the report that `darknet detector map` prints, in each fork's layout."""

import numpy as np

from darkmap.errors import get_logger
from darkmap.models.darknet.forks import get_fork
from darkmap.models.darknet.layers import Network
from darkmap.result import Result
from darkmap.scoring import Counts

log = get_logger(__name__)

_LAYER_TYPES = {"region": 27, "yolo": 28, "Gaussian_yolo": 29}
_HANK_NAME_WIDTH = 20


def format_darknet_report(result: Result, network: Network, fork: str) -> str:
    """Format `result` exactly as `fork` would print it for `network`."""
    head_kinds = [head.section.kind for head in network.heads]
    if ignored_kinds := [kind for kind in head_kinds if kind in get_fork(fork).ignored_head_kinds]:
        log.warning(
            f"the {fork} fork takes no detections from [{ignored_kinds[0]}], so its own report "
            "will differ from this one, which includes them"
        )
    lines = (
        _format_hank_lines(result) if fork == "hank" else _format_alexeyab_lines(result, network)
    )
    return "".join(f"{line}\n" for line in lines)


def _format_alexeyab_lines(result: Result, network: Network) -> list[str]:
    protocol, counts = result.protocol, result.darknet or result
    thresh, iou_thresh = np.float32(protocol.thresh), np.float32(protocol.iou_thresh)
    precision, recall, f1, average_iou = _compute_ratios(counts)
    points = f"{protocol.points} Recall-points"
    return [
        "",
        " calculation mAP (mean average precision)...",
        *(
            f" Detection layer: {head.index} - type = {_LAYER_TYPES[head.section.kind]} "
            for head in network.heads
        ),
        "",
        f" detections_count = {result.scored_detections}, "
        f"unique_truth_count = {counts.tp + counts.fn}  ",
        *(
            f"class_id = {row.id}, name = {row.name}, ap = {100 * (row.ap or 0):.2f}%   \t "
            f"(TP = {(row.darknet or row).tp}, FP = {(row.darknet or row).fp}) "
            for row in result.classes
        ),
        "",
        f" for conf_thresh = {thresh:.2f}, precision = {precision:.2f}, recall = {recall:.2f}, "
        f"F1-score = {f1:.2f} ",
        f" for conf_thresh = {thresh:.2f}, TP = {counts.tp}, FP = {counts.fp}, FN = {counts.fn}, "
        f"average IoU = {_to_percent(average_iou):.2f} % ",
        "",
        f" IoU threshold = {_to_percent(iou_thresh):2.0f} %, "
        f"used {points if protocol.points else 'Area-Under-Curve for each unique Recall'} ",
        f" mean average precision (mAP@{iou_thresh:.2f}) = {result.map:.6f}, "
        f"or {100 * result.map:.2f} % ",
    ]


def _format_hank_lines(result: Result) -> list[str]:
    """Format the report with the true counts, because this fork's depend on an unstable sort."""
    protocol = result.protocol
    thresh, iou_thresh = np.float32(protocol.thresh), np.float32(protocol.iou_thresh)
    precision, recall, f1, average_iou = _compute_ratios(result)
    points = f"{protocol.points} recall points"
    lines = [
        f"detections_count={result.scored_detections}, unique_truth_count={result.tp + result.fn}",
        "",
        "",
        " AP=average precision, TP=true positive, TN=true negative,",
        " FP=false positive, FN=false negative, GT=ground truth count",
        "",
        "  Id Name                       AP      TP      FP      FN      GT       F1   AvgIoU",
        "  -- -------------------- -------- ------- ------- ------- ------- -------- --------",
    ]
    for row in result.classes:
        is_short_name = len(row.name) <= _HANK_NAME_WIDTH
        name = row.name if is_short_name else row.name[: _HANK_NAME_WIDTH - 1] + "+"
        _, _, class_f1, class_iou = _compute_ratios(row)
        lines.append(
            f"  {row.id:2} {name:{_HANK_NAME_WIDTH}} {_to_percent(np.float32(row.ap or 0)):8.4f} "
            f"{row.tp:7} {row.fp:7} {row.fn:7} {row.truths:7} "
            f"{_to_percent(class_f1):8.4f} {_to_percent(class_iou):8.4f}"
        )
    return [
        *lines,
        "",
        f"-> for conf_thresh={thresh:.6f}, precision={precision:.6f}, recall={recall:.6f}, "
        f"F1 score={f1:.6f}",
        f"-> for conf_thresh={thresh:.6f}, TP={result.tp}, FP={result.fp}, FN={result.fn}, "
        f"average IoU={_to_percent(average_iou):.6f}%",
        f"-> IoU threshold={_to_percent(iou_thresh):.6f}%, "
        f"used {points if protocol.points else 'area-under-curve for each unique recall'}",
        f"-> mean average precision (mAP@{iou_thresh:.2f})={100 * result.map:.2f}%",
    ]


def _compute_ratios(counts: Counts) -> tuple[np.float32, ...]:
    """Compute precision, recall, F1 and average IoU in single precision, with 0 for NaN."""
    precision, recall = np.float32(counts.precision or 0), np.float32(counts.recall or 0)
    f1 = np.float32(2) * precision * recall / (precision + recall) if counts.tp else np.float32(0)
    return precision, recall, f1, np.float32(counts.average_iou or 0)


def _to_percent(fraction: np.float32) -> np.float32:
    return fraction * np.float32(100)
