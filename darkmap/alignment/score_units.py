"""The units and the range of saved confidence scores."""

from dataclasses import replace

from darkmap.boxes import Detections
from darkmap.errors import get_logger

log = get_logger(__name__)

# Evaluation scripts keep scores down to 0.05 or less. A minimum this high was meant for display.
_HIGH_MIN_SCORE = 0.1
_MAX_PROBABILITY = 1.01  # allows for rounding


def normalize_scores(detections: Detections, units: str | None, source_name: str) -> Detections:
    """Divide percentages by 100, since `thresh` is a fraction. `units` is the option `scores`."""
    score = detections.score
    if units is None and _MAX_PROBABILITY < score.max(initial=0) <= 100 and score.min() >= 0:
        log.warning(
            f"{source_name}: reading scores as percentages; to keep them, pass --scores raw"
        )
    elif units != "percent":
        return detections
    return replace(detections, score=score / 100)


def report_high_min_score(detections: Detections, source_name: str) -> None:
    score = detections.score
    if len(score) and score.min() >= _HIGH_MIN_SCORE and score.max() <= _MAX_PROBABILITY:
        log.warning(
            f"{source_name}: the lowest score is {score.min():.3g}, so weaker detections were "
            "probably discarded and AP is understated; save scores down to about 0.005"
        )
