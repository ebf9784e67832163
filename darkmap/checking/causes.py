"""Diagnose why Darknet's report differs from darkmap's result, from the log and the cfg."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePath, PureWindowsPath

from darkmap.checking.agreement import (
    COUNT_TOLERANCE,
    Agreement,
    apply_reduced_precision_tolerances,
)
from darkmap.checking.gpu import CUDNN_HALF, detect_reduced_precision
from darkmap.checking.log import BANNER_PATTERN, NO_GPU_PATTERN, DarknetReport
from darkmap.errors import format_count, format_examples
from darkmap.models.darknet.forks import get_fork
from darkmap.models.darknet.layers import Layer, Pool
from darkmap.models.darknet.weights import Weights
from darkmap.result import Result

_AVX_LANE_COUNT = 8
_THRESH_ROUNDING_ERROR = 0.005
_MAX_STANDARD_DEVIATIONS = 4  # the rounding errors of the APs partly cancel in their mean

_GPU_PATTERN = r"compute_capability ?="
_AVX_PATTERN = r"(?m)(?:^|\s)Used AVX|(?<!& )AVX detected"
_TRAINING_PATTERN = r"Learning Rate|avg loss"


@dataclass(frozen=True)
class Evidence:
    """Darknet's `report`, darkmap's `result` for `weights`, and their exact comparison."""

    report: DarknetReport
    agreement: Agreement
    result: Result
    weights: Weights

    def search_log(self, pattern: str) -> list[str]:
        """Return the matches of `pattern` in the log before the report."""
        return re.findall(pattern, self.report.preamble)

    @property
    def only_threshold_metrics_differ(self) -> bool:
        agreement = self.agreement
        return all(metric in agreement.threshold_metrics for metric in agreement.differences)

    @property
    def is_within_reduced_precision(self) -> bool:
        return apply_reduced_precision_tolerances(self.agreement, self.result).agrees


def find_explaining_precision(evidence: Evidence) -> str | None:
    """Return Darknet's reduced precision if it explains the difference, and no other cause does."""
    diagnostics = (
        _diagnose_inconsistent_log,
        _diagnose_unreadable_images,
        _diagnose_training_length,
        _diagnose_input_size,
        _diagnose_letter_box,
        _diagnose_half_option,
    )
    if evidence.is_within_reduced_precision and not any(d(evidence) for d in diagnostics):
        return detect_reduced_precision(evidence.report, evidence.weights.network)
    return None


def find_likely_causes(evidence: Evidence) -> list[str]:
    """Return a description of each cause that is consistent with `evidence`."""
    for diagnose in _SUFFICIENT_DIAGNOSTICS:
        if cause := diagnose(evidence):
            return [cause]
    for diagnostics in (_PARTIAL_DIAGNOSTICS, _UNCONFIRMED_DIAGNOSTICS):
        if causes := [cause for diagnose in diagnostics if (cause := diagnose(evidence))]:
            return causes
    return []


def _diagnose_inconsistent_log(evidence: Evidence) -> str | None:
    report, rows = evidence.report, evidence.report.classes
    # An AP that equals darkmap's to the printed digits is used at full precision, which makes
    # small edits detectable.
    ap_values = [
        metric.darkmap if abs(metric.delta) <= report.ap_rounding_error else metric.darknet
        for metric in evidence.agreement.class_metrics
    ]
    mean_ap = sum(ap_values) / len(ap_values)
    error_factor = min(2, _MAX_STANDARD_DEVIATIONS / math.sqrt(len(ap_values)))
    tolerance = error_factor * report.ap_rounding_error + report.map_rounding_error + 1e-9
    count_sums = sum(row.tp or 0 for row in rows), sum(row.fp or 0 for row in rows)
    if abs(mean_ap - report.map) > tolerance:
        detail = f"the mean of its APs is {mean_ap:.4%}, and its mAP is {report.map:.4%}"
    elif all(row.tp is not None for row in rows) and count_sums != (report.tp, report.fp):
        detail = "the TP and FP of its classes do not sum to its totals"
    else:
        return None
    return f"an inconsistent log: {detail}. Rounding cannot explain that; was the log edited?"


def _diagnose_ignored_head(evidence: Evidence) -> str | None:
    report = evidence.report
    heads = [head.section for head in evidence.weights.network.heads]
    ignored_heads = [
        head for head in heads if head.kind in get_fork(report.fork).ignored_head_kinds
    ]
    if not ignored_heads or report.detection_count >= len(evidence.result.detections):
        return None
    if report.detection_count and len(ignored_heads) == len(heads):
        return None
    return (
        "a head that this fork cannot decode: hank-ai's Darknet takes no detections from "
        f"[{ignored_heads[0].kind}] ({ignored_heads[0].format_location()}). Compare with "
        "AlexeyAB's, which does"
    )


def _diagnose_tie_order(evidence: Evidence) -> str | None:
    report, counts = evidence.report, evidence.result.darknet or evidence.result
    has_equal_total = report.tp + report.fp == counts.tp + counts.fp
    if evidence.only_threshold_metrics_differ and has_equal_total and report.tp != counts.tp:
        return (
            "another C library's sort: the same detections are split differently into TP and FP. "
            "Darknet's split depends on the order of ties, and darkmap follows Linux builds"
        )
    return None


def _diagnose_rounded_threshold(evidence: Evidence) -> str | None:
    report, scores = evidence.report, evidence.result.detections.score
    thresh, printed_count = evidence.result.protocol.thresh, report.tp + report.fp
    min_count, count, max_count = (
        (scores > thresh + sign * _THRESH_ROUNDING_ERROR).sum() for sign in (1, 0, -1)
    )
    if (
        evidence.only_threshold_metrics_differ
        and min_count <= printed_count <= max_count
        and abs(printed_count - count) > COUNT_TOLERANCE
    ):
        return (
            "a rounded threshold: the log shows -thresh to two decimals, and its "
            f"{printed_count:,} detections match a value close to {thresh:g}. "
            "Pass the exact -thresh"
        )
    return None


def _diagnose_ground_truth(evidence: Evidence) -> str | None:
    printed_count, count = evidence.report.truth_count, evidence.result.tp + evidence.result.fn
    if printed_count == count:
        return None
    if paths := evidence.search_log(r"Can't open label file.*?\): *(.*\S)"):
        hint = (
            f"It could not open {format_count(len(paths), 'label file')}: {format_examples(paths)}"
        )
    else:
        hint = (
            "The image list or the labels have changed, or Darknet misread a label file: it "
            "stops without a warning at a byte-order mark, a comment, a comma or a sixth column"
        )
    return (
        f"different ground truth: Darknet counted {printed_count:,} objects, and darkmap "
        f"{count:,}. {hint}"
    )


def _diagnose_unreadable_images(evidence: Evidence) -> str | None:
    if not (paths := evidence.search_log(r"Cannot load image +(.*\S)")):
        return None
    return f"unreadable images: Darknet scored a blank image instead of {format_examples(paths)}"


def _diagnose_weights(evidence: Evidence) -> str | None:
    return _diagnose_training_length(evidence) or _diagnose_weights_file_name(evidence)


def _diagnose_training_length(evidence: Evidence) -> str | None:
    if evidence.search_log(_TRAINING_PATTERN):
        return None
    weights = evidence.weights
    thousands = weights.seen_image_count // 1000
    for printed_thousands in map(int, evidence.search_log(r"trained: (\d{1,12}) K-images")[-1:]):
        if printed_thousands != thousands:
            return (
                f"different weights: Darknet's were trained on {printed_thousands:,} thousand "
                f"images, and {PurePath(weights.path).name} on {thousands:,} thousand"
            )
    return None


def _diagnose_weights_file_name(evidence: Evidence) -> str | None:
    if evidence.search_log(_TRAINING_PATTERN):
        return None
    for loaded_path in evidence.search_log(r"Loading weights from (.*?\.weights)")[-1:]:
        if PureWindowsPath(loaded_path).name != PurePath(evidence.weights.path).name:
            return f"different weights, unless the file was renamed: Darknet loaded {loaded_path}"
    return None


def _diagnose_input_size(evidence: Evidence) -> str | None:
    shape = evidence.weights.network.input_shape
    for text in evidence.search_log(r"(?m)^ +0 conv .*?(\d+ x +\d+ x +\d+) ->")[-1:]:
        if (printed_shape := text.replace(" ", "")) != str(shape):
            return f"a different cfg: Darknet's input was {printed_shape}, and this one is {shape}"
    return None


def _diagnose_avx_pooling(evidence: Evidence) -> str | None:
    if not evidence.search_log(_AVX_PATTERN) or not (
        bug_description := _describe_avx_bug(evidence)
    ):
        return None
    return f"AVX pooling: the log is from an AVX build, which {bug_description}"


def _diagnose_possible_avx_pooling(evidence: Evidence) -> str | None:
    if evidence.search_log(BANNER_PATTERN) or not (bug_description := _describe_avx_bug(evidence)):
        return None
    return (
        "possibly AVX pooling: the log has no banner to confirm it, but an AVX build "
        f"{bug_description}"
    )


def _describe_avx_bug(evidence: Evidence) -> str | None:
    layer = next(filter(_is_affected_by_avx_bug, evidence.weights.network.layers), None)
    if not layer or evidence.search_log(_GPU_PATTERN) or evidence.only_threshold_metrics_differ:
        return None
    return (
        f"computes stride-1 [maxpool] incorrectly on the CPU ({layer.section.format_location()}). "
        "darkmap pools as the GPU does; compare with Darknet on a GPU, or built with AVX=0"
    )


def _is_affected_by_avx_bug(layer: Layer) -> bool:
    """An AVX build pools a row's first eight cells together, without their windows' left part."""
    if not isinstance(layer, Pool) or layer.average:
        return False
    (_, window_width), strides, (_, left_padding, _, _) = layer.window
    has_min_width = layer.shape.width >= window_width + _AVX_LANE_COUNT
    return strides == (1, 1) and left_padding > 0 and has_min_width


def _diagnose_cpu_relu6(evidence: Evidence) -> str | None:
    layers = [layer for layer in evidence.weights.network.layers if layer.activation == "relu6"]
    if not layers or evidence.report.fork != "alexeyab" or not evidence.search_log(NO_GPU_PATTERN):
        return None
    return f"relu6 ({layers[0].section.format_location()}): on the CPU, Darknet computes it as zero"


def _diagnose_missing_opencv(evidence: Evidence) -> str | None:
    if not evidence.search_log("OpenCV isn't used"):
        return None
    return (
        "a build without OpenCV: it decodes JPEG files to slightly different pixels, and ignores "
        "EXIF orientation. darkmap follows builds with OPENCV=1"
    )


def _diagnose_half_option(evidence: Evidence) -> str | None:
    if evidence.result.run["half"]:
        return "half precision: darkmap ran with --half; omit that option"
    return None


def _diagnose_possible_reduced_precision(evidence: Evidence) -> str | None:
    if detect_reduced_precision(evidence.report, evidence.weights.network) == CUDNN_HALF:
        return "possibly half precision, if this model is unusually sensitive to it"
    names_device = evidence.search_log(f"{_GPU_PATTERN}|{NO_GPU_PATTERN}")
    if names_device or not evidence.is_within_reduced_precision:
        return None
    return (
        "possibly a GPU's rounding (TF32 or CUDNN_HALF): the difference has that magnitude, but "
        "the log does not name the device. Darknet prints it to stderr, which 2>&1 adds to the log"
    )


def _diagnose_letter_box(evidence: Evidence) -> str | None:
    darkmap_letterboxes = evidence.result.run["letter_box"]
    darknet_letterboxes = (
        evidence.report.effective_fork != "hank" and evidence.weights.network.letter_box
    )
    if darkmap_letterboxes and not darknet_letterboxes:
        return (
            "-letter_box: darkmap applied it, but Darknet ignores the flag and stretched the "
            "images; omit the flag"
        )
    if not darkmap_letterboxes and evidence.search_log(r"\s-letter_box\b"):
        return (
            "-letter_box: the log's command has it. Current Darknet ignores the flag, but older "
            "builds apply it; pass -letter_box to do the same"
        )
    return None


type _Diagnostic = Callable[[Evidence], str | None]

# Each of these explains the whole difference, so only the first that applies is reported.
_SUFFICIENT_DIAGNOSTICS: tuple[_Diagnostic, ...] = (
    _diagnose_inconsistent_log,
    _diagnose_ignored_head,
    _diagnose_tie_order,
    _diagnose_rounded_threshold,
)
_PARTIAL_DIAGNOSTICS: tuple[_Diagnostic, ...] = (
    _diagnose_ground_truth,
    _diagnose_unreadable_images,
    _diagnose_weights,
    _diagnose_input_size,
    _diagnose_letter_box,
    _diagnose_avx_pooling,
    _diagnose_cpu_relu6,
    _diagnose_missing_opencv,
    _diagnose_half_option,
)
# The log cannot confirm these, so they are reported only if no other cause applies.
_UNCONFIRMED_DIAGNOSTICS: tuple[_Diagnostic, ...] = (
    _diagnose_possible_avx_pooling,
    _diagnose_possible_reduced_precision,
)
