"""Derive split names from the names of annotation files, such as instances_val2017.json."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from darkmap.paths import get_split_kind

COCO_PREFIX = "instances_"


def assign_split_names(files: Sequence[Path]) -> dict[str, Path]:
    """Map a unique split name to each of `files`.

    A file whose name states no unique split is named by its stem, or "" if it is the only one.
    """
    names = [_find_split_name(file.stem) for file in files]
    counts = Counter(names)
    return {
        name if counts[name] == 1 and (name or len(files) == 1) else file.stem: file
        for name, file in zip(names, files, strict=True)
    }


def _find_split_name(stem: str) -> str:
    if stem.startswith(COCO_PREFIX):
        return stem.removeprefix(COCO_PREFIX)
    return next(filter(get_split_kind, reversed(re.split(r"[\s_.-]", stem))), "")
