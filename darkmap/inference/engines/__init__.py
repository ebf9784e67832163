"""One module for each library that can run a graph, with its `Engine` as ENGINE."""

from importlib import import_module
from typing import get_args

from darkmap.inference.engines.base import Engine
from darkmap.inference.options import EngineName

ENGINES: dict[str, Engine] = {
    name: import_module(f"{__name__}.{name}").ENGINE for name in get_args(EngineName)
}
