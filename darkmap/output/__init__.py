"""Overwrite protection for every file and directory that darkmap writes."""

from darkmap.output.file_kinds import RESULT_FILE, FileKind, is_replaceable_json
from darkmap.output.plan import OutputPlan
from darkmap.output.reports import INDEX_PAGE, ReportKind

__all__ = [
    "INDEX_PAGE",
    "RESULT_FILE",
    "FileKind",
    "OutputPlan",
    "ReportKind",
    "is_replaceable_json",
]
