"""Audit a dataset and review the findings. The `fixing` subpackage applies the accepted ones."""

from darkmap.auditing.auditor import audit
from darkmap.auditing.findings import Finding
from darkmap.auditing.result import Audit

__all__ = ["Audit", "Finding", "audit"]
