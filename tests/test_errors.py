import pickle
from pathlib import Path

import pytest

from darkmap.errors import (
    DarkmapError,
    ImageError,
    Problem,
    ProblemList,
    format_count,
    format_examples,
    get_logger,
    quote_excerpt,
)


def test_error_has_its_kind_and_location():
    error = DarkmapError("expected 5 fields", kind="invalid_file", file=Path("a.txt"), line=3)
    assert (error.kind, error.file, error.line) == ("invalid_file", "a.txt", 3)
    assert str(error) == "a.txt:3: expected 5 fields"


def test_error_survives_pickling():
    error = pickle.loads(pickle.dumps(ImageError("truncated", kind="unreadable_image", file="a")))
    assert (type(error), error.kind, str(error)) == (ImageError, "unreadable_image", "a: truncated")


def test_collected_problems_are_raised_together():
    problems = ProblemList()
    problems.raise_if_any()
    problems.append(Problem("missing_file", "first"))
    with problems.collect():
        raise DarkmapError("second", kind="invalid_file")
    with pytest.raises(DarkmapError, match=r"^first\nsecond$") as raised:
        problems.raise_if_any()
    assert [problem.kind for problem in raised.value.problems] == ["missing_file", "invalid_file"]


def test_message_is_truncated_but_problems_are_not():
    error = DarkmapError.from_problems(Problem("invalid_file", str(index)) for index in range(25))
    assert (len(error.problems), str(error).splitlines()[-2:]) == (25, ["9", "... and 15 more"])


def test_message_helpers():
    assert quote_excerpt("\x1b[2J" + "x" * 100, 6) == r"'\x1b[2Jxx...'"
    assert (format_examples("abc"), format_examples("abcd")) == ("a, b, c", "a, b, c, ...")
    counts = [(1, "box"), (1200, "class"), (2, "directory"), (0, "key")]
    expected = ["1 box", "1,200 classes", "2 directories", "0 keys"]
    assert [format_count(*arguments) for arguments in counts] == expected


def test_log_message_is_escaped_for_every_handler(caplog):
    get_logger("darkmap.test").warning("cannot show 100%s/a\x1b[2J\udcff.jpg")
    assert caplog.messages == ["cannot show 100%s/a\\x1b[2J\\xff.jpg"]
