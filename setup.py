"""Build the Cython extensions against the stable ABI. All other settings are in pyproject.toml."""

import os
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

# Fused multiply-add is disabled because it rounds differently from one processor to the next.
COMPILER_FLAGS = ["/O2", "/fp:precise"] if sys.platform == "win32" else ["-O3", "-ffp-contract=off"]
HAS_BOUNDS_CHECKS = os.environ.get("DARKMAP_BOUNDS_CHECKS") == "1"

# The stable ABI is forward compatible only: code compiled with one version's headers can reference
# symbols that earlier versions lack. The wheel's tag is therefore the version that builds it.
MAJOR_VERSION, MINOR_VERSION = sys.version_info[:2]

extensions = [
    Extension(
        ".".join(source_path.with_suffix("").parts),
        [source_path.as_posix()],
        define_macros=[("Py_LIMITED_API", f"0x{MAJOR_VERSION:02X}{MINOR_VERSION:02X}0000")],
        py_limited_api=True,
        extra_compile_args=COMPILER_FLAGS,
    )
    for source_path in sorted(Path("darkmap").rglob("*.pyx"))
]

setup(
    ext_modules=cythonize(
        extensions,
        build_dir="build/checked" if HAS_BOUNDS_CHECKS else "build/cython",
        compiler_directives={
            "language_level": 3,
            "boundscheck": HAS_BOUNDS_CHECKS,
            "wraparound": False,
            "initializedcheck": False,
            "cdivision": True,
        },
    ),
    options={
        "bdist_wheel": {"py_limited_api": f"cp{MAJOR_VERSION}{MINOR_VERSION}"},
        "build_ext": {"parallel": os.cpu_count()},
    },
)
