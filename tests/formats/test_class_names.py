import pytest
from support.datasets import (
    working_directory,  # noqa: F401
    write_files,
)

from darkmap.errors import DarkmapError
from darkmap.formats.class_names import load_names, read_names


@pytest.mark.parametrize(
    ("text", "expected_count", "expected_names"),
    [
        ("traffic light\nSt. Bernard, adult\n猫\n#1\n#\n0", None, None),
        ("cat\n\nowl\n", 3, ["cat", "1", "owl"]),
        ("cat\ndog\n\n", 3, ["cat", "dog", "2"]),
        ("cat\n\ndog\n", 2, ["cat", "dog"]),
        ("cat\x1b[2J\ncaf\udce9\n", 2, ["cat\\x1b[2J", "caf\\xe9"]),
        ("# classes\ncat\ndog\n", None, ["cat", "dog"]),
        ("#classes\ncat\n# pets\ndog\n", 2, ["cat", "dog"]),
        ("# sign\ncat\ndog\n", 3, ["# sign", "cat", "dog"]),
    ],
)
def test_blank_lines_and_comments_are_classes_only_if_the_count_requires(
    text, expected_count, expected_names
):
    write_files({"obj.names": text.encode(errors="surrogateescape")})
    assert read_names("obj.names", expected_count) == (expected_names or text.splitlines())


def test_blank_line_without_a_class_count_is_ambiguous():
    write_files({"obj.names": "# pets\ncat\ndog\n\nowl"})
    with pytest.raises(DarkmapError) as exc_info:
        read_names("obj.names")
    assert (exc_info.value.kind, exc_info.value.line) == ("ambiguous_input", 4)


def test_names_option_accepts_a_yaml_file_but_not_a_data_file():
    write_files({"data.yml": "names: {0: cat, 1: dog}", "obj.data": "names = obj.names"})
    assert load_names("data.yml") == ["cat", "dog"]
    with pytest.raises(DarkmapError) as exc_info:
        load_names("obj.data")
    assert exc_info.value.kind == "invalid_option"
