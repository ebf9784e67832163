"""The comparison of image names and class names, and their conversion to file names."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from darkmap.errors import DarkmapError
from darkmap.files import StrPath
from darkmap.images import IMAGE_SUFFIXES
from darkmap.paths import fold_name

# The category ids of COCO's 80 classes, in the order of a model's outputs.
COCO_IDS = [n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]

# From the names in VOC and in Darknet's coco.names to those in COCO.
_SYNONYMS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}
_UNSAFE_FILE_NAME_CHARACTER = re.compile(r'[\x00-\x1f<>:"/\\|?*%]')


def normalize_class_name(name: str) -> str:
    """Remove case and separators from `name`, and replace VOC's synonyms with COCO's names."""
    compact_name = re.sub(r"[\s_-]", "", fold_name(name))
    return _SYNONYMS.get(compact_name, compact_name)


def is_background(name: str) -> bool:
    return normalize_class_name(name) == "background"


def strip_image_suffix(name: str) -> str:
    while name.lower().endswith(IMAGE_SUFFIXES):
        name = name.rpartition(".")[0]
    return name


def get_image_stem(name: str) -> str:
    return strip_image_suffix(name.replace("\\", "/").rpartition("/")[2])


def match_paths(queries: Sequence[str], paths: Sequence[str]) -> list[list[int]]:
    """For each of `queries`, return the indices of the `paths` with the longest common ending."""
    indices_by_ending: defaultdict[str, list[int]] = defaultdict(list)
    for index, path in enumerate(paths):
        for path_suffix in _list_path_suffixes(path):
            indices_by_ending[path_suffix].append(index)
    return [
        next(filter(None, map(indices_by_ending.get, _list_path_suffixes(query))), [])
        for query in queries
    ]


def _list_path_suffixes(path: str) -> list[str]:
    """List the trailing components of `path`: longest first, then with suffix and case first."""
    components = path.replace("\\", "/").split("/")
    path_suffixes = []
    for start in range(len(components)):
        path_suffix = "/".join(components[start:])
        path_suffixes += [path_suffix, stem := strip_image_suffix(path_suffix), fold_name(stem)]
    return list(dict.fromkeys(path_suffixes))


def get_short_names(names: Sequence[str]) -> list[str]:
    """Return the stems of the image `names` if those are unique, and otherwise their paths."""
    stems = [get_image_stem(name) for name in names]
    return stems if len(set(stems)) == len(stems) else list(map(posixpath.normpath, names))


def make_file_paths(directory: StrPath, pattern: str, names: Sequence[str]) -> list[Path]:
    """Format `pattern` with each of `names`, whose unsafe characters are percent-encoded."""
    encoded_names = [
        _UNSAFE_FILE_NAME_CHARACTER.sub(lambda match: f"%{ord(match[0]):02X}", name)
        for name in names
    ]
    for name, count in Counter(map(fold_name, encoded_names)).most_common(1):
        if count > 1:
            raise DarkmapError(
                f"{count} files would be named {pattern.format(name)}; use COCO JSON",
                kind="output_conflict",
                file=directory,
            )
    return [Path(directory, pattern.format(name)) for name in encoded_names]
