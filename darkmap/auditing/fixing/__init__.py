"""Apply the accepted findings of a review to a dataset."""

from darkmap.auditing.fixing.fixer import fix
from darkmap.auditing.fixing.result import FixResult

__all__ = ["FixResult", "fix"]
