import ast
from importlib import import_module
from pathlib import Path

import pytest

import darkmap

PACKAGE_DIRECTORY = Path(darkmap.__file__).parent
STUB_PATHS = sorted(PACKAGE_DIRECTORY.rglob("*.pyi"))


@pytest.mark.parametrize("stub_path", STUB_PATHS, ids=lambda path: path.stem)
def test_stub_declares_what_the_extension_defines(stub_path):
    name_parts = stub_path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts
    module = import_module(".".join(name_parts))
    nodes = ast.parse(stub_path.read_text()).body
    declared = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    defined = {
        name
        for name, value in vars(module).items()
        if callable(value) and getattr(value, "__module__", None) == module.__name__
    }
    assert {n for n in declared if n[0] != "_"} == {n for n in defined if n[0] != "_"}


def test_every_extension_has_a_stub():
    source_paths = PACKAGE_DIRECTORY.rglob("*.pyx")
    assert {path.with_suffix(".pyi") for path in source_paths} <= set(STUB_PATHS)
