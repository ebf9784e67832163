"""`compare`: whether candidates differ significantly from a baseline, and where."""

from darkmap.comparison.api import compare
from darkmap.comparison.result import Comparison, MultiComparison

__all__ = ["Comparison", "MultiComparison", "compare"]
