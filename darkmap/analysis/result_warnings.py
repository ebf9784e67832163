"""Warnings about a result that affect how its metrics should be read."""

from darkmap.analysis.diagnosis import explain_low_map
from darkmap.errors import format_count, get_logger
from darkmap.scoring import Scores

log = get_logger(__name__)


def log_result_warnings(result: Scores, prefix: str = "") -> None:
    """Warn about dropped detections and a very low mAP. Each message starts with `prefix`."""
    log_dropped_detections(result, prefix)
    if explanation := explain_low_map(result):
        log.warning(f"{prefix}mAP is {result.map:.2%}: {explanation}")


def log_dropped_detections(result: Scores, prefix: str = "") -> None:
    """Warn if the protocol's detection limit dropped any of the detections of `result`."""
    if dropped_count := result.matches.dropped_count:
        log.warning(
            f"{prefix}the {result.protocol.name} protocol's limit of "
            f"{result.protocol.limits[-1]:,} for each image and class dropped "
            f"{format_count(dropped_count, 'detection')}; --max-detections raises it"
        )
