"""Parse Ultralytics' data.yaml: its classes, its keypoints and the paths of its splits."""

from pathlib import Path
from typing import Any

import yaml

from darkmap import filesystem
from darkmap.boxes import MAX_CLASSES, make_numeric_names
from darkmap.errors import DarkmapError, escape_control_characters, format_examples, quote_excerpt
from darkmap.files import MEGABYTE, StrPath, read_text
from darkmap.formats.class_names import read_names
from darkmap.paths import get_split_kind, normalize_path

MAX_YAML_BYTES = 4 * MEGABYTE
MAX_ALIAS_COUNT = 100
MAX_NESTING_DEPTH = 32

_NULL_VALUES = ("", "~", "null", "Null", "NULL", "None")
# This loader leaves every scalar as text, so that a class may be named "no" or "1.10".
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class DatasetYaml:
    """The settings in the YAML file `path`. Keys are case-insensitive."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        settings = _load_yaml(path)
        if not isinstance(settings, dict):
            raise self._make_error("expected YAML with keys such as `val:` and `names:`")
        settings = {key: value for key, value in settings.items() if value not in _NULL_VALUES}
        self._settings: dict[str, Any] = {key.lower(): value for key, value in settings.items()}
        # CVAT and Datumaro write `<subset>: <subset>.txt`, for a subset of any name.
        self.list_splits = [
            key
            for key, value in settings.items()
            if isinstance(value, str) and value.lower() == f"{key.lower()}.txt" and key != "names"
        ]
        self.splits = [
            key
            for key in settings
            if get_split_kind(key) or key == "minival" or key in self.list_splits
        ]

    @property
    def has_classes(self) -> bool:
        return "names" in self._settings or "nc" in self._settings

    def get_root(self) -> str:
        """Return `path`, from which the splits' paths start, or "." if there is none."""
        root = self._settings.get("path", ".")
        if not isinstance(root, str):
            raise self._make_error("`path:` must name one directory")
        return normalize_path(root)

    def get_split_paths(self, key: str) -> list[str]:
        value = self._settings[key.lower()]
        paths = value if isinstance(value, list) else [value]
        if not paths or not all(isinstance(path, str) and path for path in paths):
            raise self._make_error(f"`{key}:` must name a directory or a list of images")
        return [normalize_path(path) for path in paths]

    def read_class_names(self) -> list[str]:
        names, count = self._settings.get("names"), self._get_class_count()
        if isinstance(names, str):
            names_file = self.path.parent / normalize_path(names)
            names = read_names(names_file, count) if filesystem.is_file(names_file) else names
        if isinstance(names, dict):
            if set(names) != set(map(str, range(len(names)))):
                keys = format_examples(map(quote_excerpt, names), 5)
                raise self._make_error(f"`names` must count from 0 without gaps; found {keys}")
            names = [names[str(index)] for index in range(len(names))]
        if names is None and count:
            names = make_numeric_names(count)
        if not (names and isinstance(names, list) and all(isinstance(n, str) for n in names)):
            raise self._make_error("`names:` must list the classes, as in [cat, dog]")
        if len(names) > MAX_CLASSES:
            message = f"`names` lists {len(names):,} classes; the limit is {MAX_CLASSES:,}"
            raise DarkmapError(message, kind="limit_exceeded", file=self.path)
        if count not in (None, len(names)):
            raise self._make_error(f"`nc` is {count}, but `names` lists {len(names):,}")
        return [escape_control_characters(name) for name in names]

    def get_keypoint_value_count(self) -> int:
        """Return how many numbers follow each box, which is 0 unless this is a pose dataset."""
        match self._settings.get("kpt_shape"):
            case None:
                return 0
            case [str(points), "2" | "3" as dimensions] if points.isdecimal() and len(points) < 7:
                return int(points) * int(dimensions)
        raise self._make_error("`kpt_shape` must be [keypoint count, 2 or 3]")

    def _get_class_count(self) -> int | None:
        if (text := self._settings.get("nc")) is None:
            return None
        digits = text.removesuffix(".0") if isinstance(text, str) else ""
        if not (digits.isdecimal() and len(digits) < 9 and 0 < int(digits) <= MAX_CLASSES):
            raise self._make_error(f"`nc` must be an integer from 1 to {MAX_CLASSES:,}")
        return int(digits)

    def _make_error(self, message: str) -> DarkmapError:
        return DarkmapError(message, kind="invalid_file", file=self.path)


def _load_yaml(path: StrPath) -> object:
    # YAML accepts neither a tab nor a web page's no-break space as indentation.
    text = read_text(path, MAX_YAML_BYTES).expandtabs(2).replace("\xa0", " ")
    text = "\n".join(map(escape_control_characters, text.splitlines()))
    try:
        _validate_complexity(text, path)
        return yaml.load(text, _LOADER)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        message = f"cannot parse the YAML: {getattr(error, 'problem', error)}"
        line = mark.line + 1 if mark else None
        raise DarkmapError(message, kind="invalid_file", file=path, line=line) from error


def _validate_complexity(text: str, path: StrPath) -> None:
    """Reject nesting that would overflow the parser's stack, and aliases that multiply the size."""
    depth = alias_count = 0
    for event in yaml.parse(text, _LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        alias_count += isinstance(event, yaml.AliasEvent)
        if depth > MAX_NESTING_DEPTH or alias_count > MAX_ALIAS_COUNT:
            message = (
                f"the YAML exceeds the limit of {MAX_NESTING_DEPTH} nesting levels "
                f"or {MAX_ALIAS_COUNT} aliases"
            )
            line = event.start_mark.line + 1 if event.start_mark else None
            raise DarkmapError(message, kind="limit_exceeded", file=path, line=line)
