"""The manual is true: its examples run, its links resolve, and it describes every option."""

import re
import tomllib

import pytest
from support.manual import REPOSITORY_ROOT, create_example_project, list_examples, run_examples

from darkmap.cli import COMMANDS
from darkmap.cli.parser import create_parser

PAGE_PATHS = [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]
PAGE_TEXTS = {path.name: path.read_text("utf-8") for path in PAGE_PATHS}


def read_released_sections():
    """Yield a name and the text for each page of each release's manual."""
    for path in sorted(REPOSITORY_ROOT.glob("tests/data/released-*/examples.md")):
        for section in path.read_text("utf-8").split("\n## ")[1:]:
            yield f"{path.parent.name}-{section.split()[0]}", section


# test_docstrings.py runs the examples of the API reference.
SECTIONS = {
    name: text
    for name, text in (*PAGE_TEXTS.items(), *read_released_sections())
    if list_examples(text) and name != "api.md"
}


def list_anchors(text):
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?ms)^```.*?^```", "", text))
    anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
    return {*anchors, *(f"{anchor}-1" for anchor in anchors if anchors.count(anchor) > 1)}


@pytest.mark.parametrize("name", SECTIONS)
def test_examples_run(name, cli, shapes, monkeypatch):
    create_example_project(SECTIONS[name])
    run_examples(SECTIONS[name], cli, monkeypatch)


@pytest.mark.parametrize(
    "path", [*PAGE_PATHS, REPOSITORY_ROOT / "CHANGELOG.md"], ids=lambda p: p.name
)
def test_links_resolve(path):
    def is_valid_link(file, anchor):
        target = path.parent / file if file else path
        return target.exists() and (not anchor or anchor in list_anchors(target.read_text("utf-8")))

    text_without_code = re.sub(r"(?ms)^```.*?^```", "", path.read_text("utf-8"))
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_without_code)
    assert [link for link in links if not is_valid_link(*link)] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_option_index_lists_every_option(command):
    flags = set(re.findall(r"--[a-z][a-z-]+", create_parser(command).format_help()))
    assert flags - set(re.findall(r"--[a-z][a-z-]+", PAGE_TEXTS["commands.md"])) == set()


def test_readme_links_to_every_page():
    linked_names = set(re.findall(r"\(docs/([\w-]+\.md)", PAGE_TEXTS["README.md"]))
    assert PAGE_TEXTS.keys() - linked_names == {"README.md"}


def test_install_command_for_existing_opencv_lists_all_other_dependencies():
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]
    names = {re.match(r"[\w-]+", requirement)[0] for requirement in project["dependencies"]}
    [command] = re.findall(r"(?m)^pip install numpy .*", PAGE_TEXTS["README.md"])
    assert set(command.split()[2:]) == {name for name in names if "opencv" not in name}
