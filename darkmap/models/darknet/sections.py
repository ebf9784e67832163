"""The syntax of a .cfg: sections of key=value entries, each with its line number."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import PurePath

from darkmap.errors import DarkmapError, format_suggestion, get_logger, quote_excerpt
from darkmap.files import MEGABYTE, StrPath, read_head, read_lines

log = get_logger(__name__)

MAX_CFG_BYTES = MEGABYTE
MAX_INTEGER = 1_000_000

_COMMENT = re.compile("[#;].*")
# Darknet reads a number up to the first character that cannot continue it, so an annotation such
# as "(4 x 32)" may follow. Further digits or arithmetic are rejected, as Darknet misreads them.
_NUMBER = re.compile(
    r"\s*+([-+]?(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?\d++)?+)(?![-+*/._\s]*\d|\s*[*+/]\s*\()(.*)"
)
_TRAILING_ANNOTATION = re.compile(r"\s*(?://|/\*|\().*")
_SECTION_ALIASES = {
    "network": "net",
    "conv": "convolutional",
    "max": "maxpool",
    "avg": "avgpool",
    "local_avg": "local_avgpool",
    "conn": "connected",
    "soft": "softmax",
    "lrn": "normalization",
    "silence": "empty",
}


@dataclass(frozen=True)
class Entry:
    value: str
    line: int
    has_comment: bool


@dataclass
class Section:
    """One `[kind]` block. It records the keys that are read, so that unknown keys can be listed."""

    path: StrPath
    kind: str
    line: int
    entries: dict[str, Entry] = field(default_factory=dict)
    duplicate_entries: dict[str, Entry] = field(default_factory=dict)
    accessed_keys: set[str] = field(default_factory=set)
    warnings: dict[str, None] = field(default_factory=dict)  # an ordered set

    def get_line(self, key: str) -> int:
        return self.entries[key].line if key in self.entries else self.line

    def format_location(self, key: str = "") -> str:
        return f"{self.path}:{self.get_line(key)}"

    def create_error(
        self, message: str, key: str = "", *, kind: str = "invalid_file"
    ) -> DarkmapError:
        """Create an error at the line of `key`, or at the section's own line if it has none."""
        return DarkmapError(
            f"[{self.kind}] {message}", kind=kind, file=self.path, line=self.get_line(key)
        )

    def add_warning(self, message: str, key: str) -> None:
        """Defer a warning to `log_warnings`, since a section may be parsed at several sizes."""
        self.warnings[f"{self.format_location(key)}: {message}"] = None

    def get_text(self, key: str) -> str | None:
        self.accessed_keys.add(key)
        return self.entries[key].value if key in self.entries else None

    def get_choice(self, key: str, default: str, choices: Collection[str]) -> str:
        raw_value = self.get_text(key) or default
        choice = _TRAILING_ANNOTATION.sub("", raw_value)
        if choice not in choices:
            hint = (
                format_suggestion(choice.lower(), choices) or f"; use one of {', '.join(choices)}"
            )
            raise self.create_error(f"has an unknown {key}, {quote_excerpt(choice)}{hint}", key)
        if choice != raw_value or (key in self.entries and self.entries[key].has_comment):
            self.add_warning(
                f"read as {key}={choice}. AlexeyAB's Darknet takes a trailing "
                "comment as part of the value and does not recognize it",
                key,
            )
        return choice

    def get_numbers(self, key: str, *, ignore_spaces: bool = False) -> list[float]:
        return [number for number, _ in self._parse_numbers(key, ignore_spaces=ignore_spaces)]

    def _parse_numbers(self, key: str, *, ignore_spaces: bool) -> Iterator[tuple[float, str]]:
        """Yield each number in the value of `key`, with the annotation that follows it."""
        raw_value, annotation = (self.get_text(key) or "").rstrip(", \t"), ""
        text = raw_value.partition("//")[0].rstrip(", \t")
        items = ("".join(text.split()) if ignore_spaces else text).split(",")
        for item in items if raw_value else ():
            match = _NUMBER.match(item)
            if annotation and not match:
                return  # the comma belongs to the annotation
            if not match or not abs(float(match[1])) < 1e30:
                raise self.create_error(
                    f"{key} must be numeric; found {quote_excerpt(raw_value)}", key
                )
            annotation = match[2].strip()
            yield float(match[1]), annotation

    def get_integers(self, key: str) -> list[int]:
        numbers = self.get_numbers(key)
        if not all(number.is_integer() for number in numbers):
            raise self.create_error(
                f"{key} must be a list of integers; found {quote_excerpt(self.entries[key].value)}",
                key,
            )
        return [int(number) for number in numbers]

    def get_number(self, key: str, default: float) -> float:
        numbers = self._parse_numbers(key, ignore_spaces=False)
        number, annotation = next(numbers, (default, ""))
        if not annotation and next(numbers, None):
            actual = quote_excerpt(self.entries[key].value)
            raise self.create_error(
                f"{key} takes one number, with a decimal point; found {actual}", key
            )
        return number

    def get_integer(
        self, key: str, default: int, minimum: int = 1, maximum: int = MAX_INTEGER
    ) -> int:
        number = self.get_number(key, default)
        if number != int(number) or not minimum <= number <= maximum:
            actual = f"{number:.12g}" if key in self.entries else self._describe_missing_key(key)
            raise self.create_error(
                f"{key} must be an integer from {minimum:,} to {maximum:,}; found {actual}", key
            )
        return int(number)

    def _describe_missing_key(self, key: str) -> str:
        case_variants = [name for name in self.entries if name.lower() == key]
        return (
            f"only {quote_excerpt(case_variants[0])}, and keys are in lower case"
            if case_variants
            else "none"
        )

    def get_flag(self, key: str) -> bool:
        return self.get_integer(key, 0, minimum=-MAX_INTEGER) != 0

    def log_warnings(self) -> None:
        for warning in self.warnings:
            log.warning(warning)
        for key, duplicate in self.duplicate_entries.items():
            if key in self.accessed_keys and duplicate.value != self.entries[key].value:
                log.warning(
                    f"{self.path}:{duplicate.line}: {key} is set twice; as in Darknet, "
                    f"line {self.get_line(key)} takes precedence"
                )


def read_sections(path: StrPath) -> list[Section]:
    header = read_head(path)
    if PurePath(path).suffix.lower() == ".weights" or b"\0\0\0\0" in header[:16]:
        raise DarkmapError(
            "expected a .cfg file, found weights; the order is data, cfg, weights",
            kind="invalid_argument",
            file=path,
        )
    sections: list[Section] = []
    for line_number, raw_line in read_lines(path, MAX_CFG_BYTES):
        line = _COMMENT.sub("", raw_line).strip()
        if line.startswith("["):
            kind = line.strip("[] \t")
            sections.append(Section(path, _SECTION_ALIASES.get(kind, kind), line_number))
        elif line and not sections:
            raise DarkmapError(
                f"a .cfg starts with [net]; found {quote_excerpt(line)}",
                kind="invalid_file",
                file=path,
                line=line_number,
            )
        elif line:
            key, separator, value = map(str.strip, line.partition("="))
            if not separator:
                log.warning(
                    f"{path}:{line_number}: ignoring {quote_excerpt(line)}, which is not key=value"
                )
            elif value:
                section = sections[-1]
                entries = section.duplicate_entries if key in section.entries else section.entries
                entries[key] = Entry(value, line_number, has_comment=line != raw_line)
    if not sections or sections[0].kind != "net":
        first_section = f"[{sections[0].kind}]" if sections else "nothing"
        raise DarkmapError(
            f"a .cfg starts with [net]; found {first_section}", kind="invalid_file", file=path
        )
    return sections
