"""The file names that identify a report directory and its kind."""

from enum import Enum

INDEX_PAGE = "index.html"


class ReportKind(Enum):
    """The kinds of report. Each has a JSON file of its own name next to `INDEX_PAGE`."""

    RESULT = "result.json", "`map` or `score`"
    COMPARISON = "comparison.json", "`compare`"
    TUNING = "tuning.json", "`tune`"
    AUDIT = "audit.json", "`audit`"

    def __init__(self, json_name: str, commands: str) -> None:
        self.json_name = json_name
        self.commands = commands
