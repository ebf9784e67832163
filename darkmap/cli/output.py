"""The last stage of every command: write the requested files, then print."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Collection, Iterable, Sequence

from darkmap.errors import DarkmapError, get_logger
from darkmap.files import StrPath, encode_json
from darkmap.output import RESULT_FILE, OutputPlan, ReportKind

log = get_logger(__name__)

_STANDARD_OUTPUT_NAMES = ("-", "/dev/stdout")
_FORMAT_DESCRIPTIONS = {
    "darknet": "Darknet's report",
    "table": "a table of the classes",
    "text": "plain text",
    "markdown": "a Markdown summary for a pull request",
}


def add_arguments(
    parser: ArgumentParser, *, report: bool = True, formats: Sequence[str] = ()
) -> None:
    """Add `--json`, `--report` if `report` is set, and `--format` if there are `formats`."""
    section = parser.add_argument_group("output")
    section.add_argument(
        "--json", metavar="FILE", help="write every metric to this file; - prints only the JSON"
    )
    parser.set_defaults(report=None, format=None)
    if report:
        section.add_argument(
            "--report", metavar="DIR", help="write an HTML report to this directory"
        )
    if formats:
        descriptions = [_FORMAT_DESCRIPTIONS[name] for name in formats]
        section.add_argument(
            "--format", choices=formats, help=f"print {', or '.join(descriptions)}"
        )


class CommandOutput:
    """The outputs that `arguments` request. Create it before the slow work, which it validates.

    Parameters
    ----------
    arguments
        The parsed arguments, with those of `add_arguments`.
    input_paths
        The files that the command reads.
    report_kind, report_file_names
        The kind of report that `--report` writes, and the names of its additional files.
    """

    def __init__(
        self,
        arguments: Namespace,
        input_paths: Iterable[StrPath],
        report_kind: ReportKind | None = None,
        report_file_names: Collection[str] = (),
    ) -> None:
        self._prints_json = arguments.json in _STANDARD_OUTPUT_NAMES
        self._json_path: str | None = None if self._prints_json else arguments.json
        self._report_directory: str | None = arguments.report
        if self._prints_json and arguments.format == "markdown":
            raise DarkmapError(
                "--json - and --format markdown both use the standard output; give --json a file",
                kind="conflicting_options",
            )
        self.plan = OutputPlan([*input_paths, *filter(None, [vars(arguments).get("by")])])
        if self._report_directory is not None and report_kind is not None:
            self.plan.add_report(self._report_directory, report_kind, report_file_names)
        if self._json_path is not None:
            self.plan.add_file(self._json_path, RESULT_FILE)

    def write(
        self,
        text_lines: Iterable[str],
        to_dict: Callable[[], object],
        save_report: Callable[[str], object] | None = None,
        save_other_files: Callable[[], object] | None = None,
    ) -> None:
        """Write the files, then print `text_lines` or the JSON, even if a file failed."""
        try:
            if self._json_path is not None:
                self.plan.write_file(self._json_path, encode_json(to_dict()), RESULT_FILE)
            if save_other_files:
                save_other_files()
            if save_report and self._report_directory is not None:
                save_report(self._report_directory)
                log.info(f"wrote the report to {self._report_directory}")
        finally:
            if self._prints_json:
                # ASCII output is valid JSON in any console encoding.
                text_lines = [json.dumps(to_dict(), indent=1, allow_nan=False)]
            print(*text_lines, sep="\n", flush=True)
