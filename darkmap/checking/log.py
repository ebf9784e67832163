"""Parse the mAP reports in the output of either Darknet fork."""

import re
from dataclasses import dataclass, field

from darkmap.checking.notebook import extract_notebook_log, is_notebook
from darkmap.errors import DarkmapError, get_logger
from darkmap.models.darknet.forks import ForkName

log = get_logger(__name__)

NO_GPU_PATTERN = r"GPU isn't used|GPU is disabled"
BANNER_PATTERN = rf"{NO_GPU_PATTERN}|CUDA-version|Darknet [Vv]\d"

_INTEGER = r"(-?\d{1,12}(?!\d))"
_FLOAT = r"(\d{1,12}(?:\.\d+)?|-?nan\S*?)"


def _compile_layout(layout: str) -> re.Pattern[str]:
    """Compile `layout`, in which INT and FLOAT capture numbers and a space is any whitespace.

    The forks differ in their spacing, and terminals wrap lines.
    """
    return re.compile(layout.replace(" ", r"\s*").replace("INT", _INTEGER).replace("FLOAT", _FLOAT))


_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x1b\][^\a\n]*\a")
# In a log of both streams, these stderr lines can appear in the middle of a report's line.
_STDERR_LINE = re.compile(r"Total Detection Time: [\d.]+ Seconds\r*\n|Saving weights to .*\n")
_PROCESS_START = re.compile(f"{BANNER_PATTERN}|Loading weights from")

_FIRST_LINE = _compile_layout(r"detections_count = INT, unique_truth_count = INT")
_CLASS_LINE = _compile_layout(
    r"class_id = \d+, name =.{0,500}?, ap = FLOAT %(?: \(TP = INT, FP = INT\))?"
)
_COUNTS_LINE = _compile_layout(
    r"thresh = FLOAT, TP = INT, FP = INT, FN = INT, average IoU = FLOAT %"
)
_SETTINGS_LINE = _compile_layout(r"IoU threshold = FLOAT %(?:, used (?:INT [Rr]ecall|([Aa]rea)))?")
_MAP_LINE = _compile_layout(r"mean average precision \(mAP(?:@[\d.]+)?\) = FLOAT (%|, or)")
_LEGACY_RECALL_POINTS = 11  # until March 2019, when the report began to state the number

# The columns of hank-ai's class table differ between its releases.
_COUNT_COLUMNS = "TP|FP|FN|TN|GT"
_RATIO_COLUMNS = "F1|AvgIoU|Accuracy|ErrorRate|Precision|Recall|Specificity|FalsePosRate"
_TABLE_HEADER = re.compile(
    rf"Name\s+(?:AP|AvgPrecision)((?:\s+(?:{_COUNT_COLUMNS}|{_RATIO_COLUMNS}))+)"
)
_DEFAULT_COLUMNS = "TP FP FN GT F1 AvgIoU"


@dataclass(frozen=True)
class ClassMetrics:
    ap: float
    tp: int | None  # not printed before March 2019
    fp: int | None


@dataclass(frozen=True)
class DarknetReport:
    """The metrics of one evaluation, as fractions. NaN is parsed as 0, which darkmap prints."""

    fork: ForkName
    thresh: float
    iou_thresh: float
    points: int
    detection_count: int
    truth_count: int
    map: float
    tp: int
    fp: int
    fn: int
    average_iou: float
    classes: tuple[ClassMetrics, ...]  # in the order of their ids
    preamble: str = field(default="", repr=False, compare=False)  # the log before the report
    file: str | None = field(default=None, compare=False)
    map_rounding_error: float = field(default=5e-7, compare=False)  # from the printed digits
    is_legacy_hank: bool = False  # hank-ai rewrote `map` after v5.0

    @property
    def effective_fork(self) -> ForkName:
        """The fork whose resizing and matching rules produced the metrics."""
        return "alexeyab" if self.is_legacy_hank else self.fork

    @property
    def ap_rounding_error(self) -> float:
        return 5e-7 if self.fork == "hank" else 5e-5


def parse_log(text: str, file: str = "the log") -> list[DarknetReport]:
    """Return every complete report in `text`, in order. Raise an error if there is none."""
    if is_notebook(text):
        text = extract_notebook_log(text, file)
    text = _STDERR_LINE.sub("", _ESCAPE_SEQUENCE.sub("", text))
    first_lines = list(_FIRST_LINE.finditer(text))
    if not first_lines:
        raise DarkmapError(
            "no mAP report found; save everything that `darknet detector map` prints, "
            "from `detections_count` to `mean average precision`",
            kind="missing_report",
            file=file,
        )
    reports: list[DarknetReport] = []
    preamble, position = "", 0
    end_offsets = [*(match.start() for match in first_lines[1:]), len(text)]
    for first_line, end_offset in zip(first_lines, end_offsets, strict=True):
        # A training process prints one banner and then many reports.
        if not preamble or _PROCESS_START.search(text, position, first_line.start()):
            preamble = text[position : first_line.start()]
        map_line = _MAP_LINE.search(text, first_line.end(), end_offset)
        position = (map_line or first_line).end()
        if map_line and (report := _parse_report(first_line, map_line, preamble, file)):
            reports.append(report)
        elif len(first_lines) > 1:
            log.warning(f"{file}: skipping an incomplete report ({first_line[0]})")
    if not reports:
        raise DarkmapError(
            "the report is truncated, or has an unknown layout; expected a line for each class, "
            "`for conf_thresh`, `IoU threshold` and `mean average precision`",
            kind="incomplete_report",
            file=file,
        )
    return reports


def _parse_report(
    first_line: re.Match[str], map_line: re.Match[str], preamble: str, file: str
) -> DarknetReport | None:
    """Parse the text between `first_line` and `map_line`. Return None if a line is missing."""
    body = first_line.string[first_line.end() : map_line.start()]
    counts, settings = _COUNTS_LINE.search(body), _SETTINGS_LINE.search(body)
    class_lines = _parse_class_lines(body)
    classes = class_lines or _parse_class_table(body)
    states_points = bool(settings and (settings[2] or settings[3]))
    if not (classes and counts and (states_points or classes[0].tp is None)):
        return None
    is_percentage = map_line[2] == "%"
    return DarknetReport(
        fork="alexeyab" if class_lines else "hank",
        thresh=_parse_float(counts[1]),
        iou_thresh=_parse_percentage(settings[1]) if settings else 0.5,
        points=int(settings[2] or 0) if settings and states_points else _LEGACY_RECALL_POINTS,
        detection_count=int(first_line[1]),
        truth_count=int(first_line[2]),
        map=_parse_percentage(map_line[1]) if is_percentage else _parse_float(map_line[1]),
        tp=int(counts[2]),
        fp=int(counts[3]),
        fn=int(counts[4]),
        average_iou=_parse_percentage(counts[5]),
        classes=classes,
        preamble=preamble,
        file=file,
        map_rounding_error=5e-5 if is_percentage else 5e-7,
        is_legacy_hank=not class_lines and "AvgPrecision" in body,
    )


def _parse_class_lines(body: str) -> tuple[ClassMetrics, ...]:
    """Parse the `class_id = ...` lines of AlexeyAB's fork."""
    return tuple(
        ClassMetrics(_parse_percentage(ap), int(tp) if tp else None, int(fp) if fp else None)
        for ap, tp, fp in _CLASS_LINE.findall(body)
    )


def _parse_class_table(body: str) -> tuple[ClassMetrics, ...]:
    """Parse the class table of hank-ai's fork, with the columns that its header names."""
    header = _TABLE_HEADER.search(body)
    columns = (header[1] if header else _DEFAULT_COLUMNS).split()
    if not {"TP", "FP"} <= set(columns):
        return ()
    cell_patterns = "".join(
        rf"\s+{_INTEGER}" if re.fullmatch(_COUNT_COLUMNS, name) else r"\s+(-?\d+\.\d{4})"
        for name in columns
    )
    tp_index, fp_index = columns.index("TP"), columns.index("FP")
    return tuple(
        ClassMetrics(_parse_percentage(ap), int(cells[tp_index]), int(cells[fp_index]))
        for ap, *cells in re.findall(rf"\s(\d{{1,3}}\.\d{{4}}){cell_patterns}", body)
    )


def _parse_float(text: str) -> float:
    return 0.0 if "nan" in text else float(text)


def _parse_percentage(text: str) -> float:
    return round(_parse_float(text) / 100, 10)
