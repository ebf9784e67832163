"""`tune`: the input size, NMS threshold and score thresholds to deploy."""

from darkmap.tuning.api import tune
from darkmap.tuning.result import Tuning

__all__ = ["Tuning", "tune"]
