"""Resolve the paths that a file contains, in a project that may have moved."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from darkmap import filesystem
from darkmap.errors import DarkmapError, format_examples, get_logger, quote_excerpt
from darkmap.files import StrPath, is_unicode

log = get_logger(__name__)

_ABSOLUTE_PREFIX = re.compile("/|[A-Za-z]:(/|$)")
_MAX_COMPONENTS = 64
_SPLIT_NAME = re.compile(
    r"(?i)(?:(train)(?:ing)?|(val)(?:id|idation)?|(test))[\d_-]*(?:set|data|images)?"
)


class DirectoryCache:
    """Lists each directory once. A name without an exact match is compared as on macOS."""

    def __init__(self) -> None:
        self.unreadable_directories: list[str] = []
        self._names: dict[str, set[str]] = {}
        self._folded_names: dict[str, dict[str, str | None]] = {}
        self._directories: dict[str, str | None] = {}

    def find_file(self, directory: str, name: str) -> str | None:
        """Return the path of the entry `name` in `directory` as it is spelled on disk, or None."""
        actual_directory = self.find_directory(directory)
        if actual_directory is None:
            return None
        actual_name = self._find_name(actual_directory, name)
        return None if actual_name is None else posixpath.join(actual_directory, actual_name)

    def find_directory(self, directory: str) -> str | None:
        """Return `directory` as it is spelled on disk, or None."""
        if directory not in self._directories:
            parent, name = posixpath.split(directory)
            path: str | None = directory
            if not filesystem.is_directory(directory):
                is_searchable = name and directory.count("/") < _MAX_COMPONENTS
                path = self.find_file(parent, name) if is_searchable else None
                path = path if path and filesystem.is_directory(path) else None
            self._directories[directory] = path
        return self._directories[directory]

    def list_names(self, directory: str) -> set[str]:
        """Return the names of the entries of `directory`, which must exist."""
        if directory not in self._names:
            try:
                directory_names, file_names = filesystem.list_directory(directory)
                self._names[directory] = {*directory_names, *file_names}
            except OSError:
                self.unreadable_directories.append(directory or ".")
                self._names[directory] = set()
        return self._names[directory]

    def _find_name(self, directory: str, name: str) -> str | None:
        names = self.list_names(directory)
        if name in names or name in ("", ".", ".."):
            return name
        if directory not in self._folded_names:
            folded_names = self._folded_names[directory] = {}
            for actual_name in names:
                key = fold_name(actual_name)
                folded_names[key] = None if key in folded_names else actual_name
        return self._folded_names[directory].get(fold_name(name))


class _Candidate(NamedTuple):
    """An existing directory that the directory in a path may refer to."""

    dropped_count: int  # leading components of the path that were removed
    directory: str
    description: str  # for the log; empty if Darknet would use this directory too
    stale_prefix: str = ""  # the removed components


class PathResolver:
    """Resolves the paths in `referring_files`, of which the nearest is first.

    A path is tried from the working directory, as in Darknet, then from the directories of
    `referring_files`, then from their parents. From each base directory, only the longest
    existing tail of the path's directory counts, so a file that is missing there is missing.

    `root` is the directory or archive that was given as the dataset. A relative path resolves
    inside it if it can, and no path resolves outside an archive.
    """

    def __init__(self, referring_files: Sequence[Path], root: Path | None = None) -> None:
        self.directories = DirectoryCache()
        self.stale_prefixes: dict[str, None] = {}
        self.root = root
        self._is_confined = root is not None and filesystem.find_archive(root) is not None
        self._file_directories = [*{file.parent.as_posix(): None for file in referring_files}]
        self._descriptions: dict[str, None] = {}
        self._warned_files: set[str] = set()

    def add_referring_file(self, file: Path) -> None:
        """Also resolve from the directory of `file`, before those of the other files."""
        self._file_directories = [*dict.fromkeys([file.parent.as_posix(), *self._file_directories])]

    def is_inside_root(self, path: str) -> bool:
        return self.root is not None and is_inside(path, self.root.as_posix())

    def is_accessible(self, path: str) -> bool:
        """Return False if the dataset is an archive and `path` is outside it."""
        return not self._is_confined or self.is_inside_root(path)

    def exists(self, path: str) -> bool:
        """Return whether `path` resolves with no component removed."""
        directory, name = posixpath.split(normalize_path(path))
        directories = (_join_paths(base, directory) for base in self._list_base_directories())
        return any(
            self.is_accessible(directory) and self.directories.find_file(directory, name)
            for directory in directories
        )

    def resolve(
        self, path: str, file: StrPath, line: int | None = None, *, keep_parent: bool = False
    ) -> Path:
        """Resolve `path`, which `file` states at `line`. Raise an error if it does not exist."""
        [resolved_path] = self.resolve_all([path], file, keep_parent=keep_parent)
        if resolved_path is None:
            message = f"cannot find {quote_excerpt(path, 200)}{self.format_hint(path)}"
            raise DarkmapError(message, kind="missing_file", file=file, line=line)
        return Path(resolved_path)

    def resolve_all(
        self, paths: Sequence[str], file: StrPath, *, keep_parent: bool = False
    ) -> list[str | None]:
        """Resolve the `paths` in `file`, with None for each that does not exist.

        Paths with one directory resolve to one directory, so a missing file is never replaced
        by another of its name. `keep_parent` forbids removing the last directory component.
        """
        names_by_directory: dict[str, dict[int, str]] = defaultdict(dict)
        for index, path in enumerate(paths):
            directory, name = posixpath.split(normalize_path(path))
            names_by_directory[directory][index] = name
        resolved_paths: list[str | None] = [None] * len(paths)
        first_users: dict[str, tuple[int, _Candidate]] = {}
        for directory, names in names_by_directory.items():
            candidate = self._select_candidate(directory, [*names.values()], file, keep_parent)
            if candidate is None:
                continue
            for index, name in names.items():
                resolved_path = self.directories.find_file(candidate.directory, name)
                if resolved_path is None:
                    continue
                resolved_paths[index] = resolved_path
                first_index, first = first_users.setdefault(resolved_path, (index, candidate))
                if first_index not in names and (candidate.dropped_count or first.dropped_count):
                    message = (
                        f"{quote_excerpt(paths[first_index], 200)} and "
                        f"{quote_excerpt(paths[index], 200)} would both resolve to "
                        f"{resolved_path}; correct the paths"
                    )
                    raise DarkmapError(message, kind="ambiguous_input", file=file)
                if resolved_path != posixpath.join(candidate.directory, name):
                    self._descriptions["ignoring letter case"] = None
        return resolved_paths

    def format_hint(self, missing_path: str) -> str:
        """Describe where `missing_path` was searched for, and the nearest existing path."""
        if not is_unicode(missing_path):
            return " (the path is not Unicode; save the file as UTF-8)"
        if self._is_confined:
            return f" (searched inside {self.root})"
        bases = "".join(f" and from {base}" for base in self._file_directories if base != ".")
        unreadable_directories = self.directories.unreadable_directories
        failure = f"; cannot list {unreadable_directories[0]}" if unreadable_directories else ""
        directory, name = posixpath.split(normalize_path(missing_path))
        similar_paths = (
            self.directories.find_file(_join_paths(base, tail), name)
            for _, tail in iterate_tails(directory)
            for base in self._list_base_directories()
        )
        nearest_path = next(filter(None, similar_paths), None)
        suggestion = f"; did you mean {nearest_path}?" if nearest_path else ""
        return f" (searched from the working directory{bases}{failure}{suggestion})"

    def log_resolutions(self) -> None:
        """Log how paths were resolved, if not as Darknet would resolve them."""
        if self._descriptions:
            log.info(f"paths were resolved {format_examples(self._descriptions)}")

    def _select_candidate(
        self, directory: str, names: list[str], file: StrPath, keep_parent: bool
    ) -> _Candidate | None:
        """Select the candidate that drops the fewest components and has the most of `names`."""
        file_counts = {
            candidate: count
            for candidate in self._iterate_candidates(directory, keep_parent)
            if self.is_accessible(candidate.directory)
            and (count := sum(bool(self.directories.find_file(candidate[1], n)) for n in names))
        }
        candidates = sorted(file_counts, key=lambda c: (c.dropped_count, -file_counts[c]))
        if not is_absolute(directory):
            candidates = [c for c in candidates if self.is_inside_root(c.directory)] or candidates
        if not candidates:
            return None
        best, *alternatives = candidates
        for alternative in alternatives:
            # A path that resolves as it is does not become ambiguous through one of its tails.
            if alternative.dropped_count and not best.dropped_count:
                break
            if name := self._find_conflicting_name(best, alternative, names):
                both = f"{best.directory or '.'} and {alternative.directory or '.'}"
                if best.dropped_count and alternative.dropped_count == best.dropped_count:
                    message = (
                        f"{quote_excerpt(directory, 200)} does not exist, and it could refer to "
                        f"both {both}; correct the path"
                    )
                    raise DarkmapError(message, kind="ambiguous_input", file=file)
                if str(file) not in self._warned_files:
                    self._warned_files.add(str(file))
                    log.warning(f"{file}: {name} could be in either of {both}; using the first")
        if best.description:
            self._descriptions[best.description] = None
        if best.dropped_count:
            self.stale_prefixes[best.stale_prefix] = None
        return best

    def _find_conflicting_name(
        self, best: _Candidate, alternative: _Candidate, names: Iterable[str]
    ) -> str | None:
        """Return one of `names` that `alternative` has as another file than `best` has."""
        if os.path.realpath(best.directory) == os.path.realpath(alternative.directory):
            return None
        for name in names:
            first, second = (
                self.directories.find_file(candidate.directory, name)
                for candidate in (best, alternative)
            )
            if second and not (first and os.path.realpath(first) == os.path.realpath(second)):
                return name
        return None

    def _iterate_candidates(self, directory: str, keep_parent: bool) -> Iterator[_Candidate]:
        """Yield at most one candidate for each base directory."""
        is_rooted = is_absolute(directory)
        if (
            is_rooted
            and self.is_accessible(directory)
            and self.directories.find_directory(directory)
        ):
            yield _Candidate(0, directory, "")
            return
        for base in self._list_base_directories():
            # A bare file name is weak evidence, so it counts only in the expected directories.
            allows_basename = base in self._file_directories or (
                base == "." and (is_rooted or not directory)
            )
            for dropped_count, tail in iterate_tails(directory):
                if not tail and (not allows_basename or (keep_parent and dropped_count)):
                    break
                if dropped_count and base == ".." and "." in self._file_directories:
                    break
                path = _join_paths(base, tail)
                if (is_rooted and not dropped_count) or (
                    self.directories.find_directory(path) is None
                ):
                    continue
                if not dropped_count:
                    yield _Candidate(0, path, f"from {base}" if base != "." else "")
                elif not _passes_through(directory, path):
                    stale_prefix = directory.removesuffix(tail).rstrip("/")
                    if not _changes_split(stale_prefix, base):
                        description = f"with {base}/ in place of {stale_prefix}/"
                        yield _Candidate(dropped_count, path, description, stale_prefix)
                break

    def _list_base_directories(self) -> list[str]:
        # A .data file is often one level below the project's directory, in data/ or cfg/.
        parents = [posixpath.normpath(f"{base}/..") for base in self._file_directories]
        return [*dict.fromkeys([".", *self._file_directories, *parents])]


def normalize_path(path: str) -> str:
    """Remove from `path` the quotes and backslashes that Windows and spreadsheets add."""
    if len(path) > 1 and path[0] == path[-1] and path[0] in "\"'":
        path = path[1:-1]
    path = path.replace("\\", "/")
    if path.startswith("~/"):
        path = Path.home().as_posix() + path[1:]
    return path.rstrip("/") or path


def is_absolute(path: str) -> bool:
    """Return whether `path` is absolute on POSIX or on Windows."""
    return bool(_ABSOLUTE_PREFIX.match(path))


def make_absolute(path: str) -> str:
    return os.path.abspath(path).replace(os.sep, "/")  # noqa: PTH100 (links are not followed)


def is_inside(path: str, directory: str) -> bool:
    """Return whether `path` is `directory` or is below it, without following links."""
    return f"{make_absolute(path)}/".startswith(f"{make_absolute(directory).rstrip('/')}/")


def get_split_kind(path: str) -> str | None:
    """Return "train", "val" or "test" if the last component of `path` names such a split."""
    match = _SPLIT_NAME.fullmatch(posixpath.basename(path))
    return "".join(match.groups("")).lower() if match else None


def get_directory_split_kind(name: str) -> str | None:
    """Return the kind of split that `name` or its last word names, as in images_val."""
    last_word = name.removeprefix("obj_").removesuffix("_data").rpartition("_")[2]
    return get_split_kind(name) or get_split_kind(last_word)


def infer_split_kind(name: str) -> str | None:
    """Return the one kind of split that the words of `name` mention, as in cats-val-2020."""
    kinds = {*map(get_split_kind, re.split(r"[\s_.-]", name))} - {None}
    return get_directory_split_kind(name) or (kinds.pop() if len(kinds) == 1 else None)


def select_split_names(names: Sequence[str]) -> list[str]:
    """Return those of the sibling directories `names` that are splits.

    A word within a name, as in train-station, counts only if a sibling names another split.
    """
    has_several_kinds = len({*map(infer_split_kind, names)} - {None}) > 1
    return [*filter(infer_split_kind if has_several_kinds else get_directory_split_kind, names)]


def fold_name(name: str) -> str:
    """Return a key that is equal for names that differ only in case or Unicode normalization."""
    return unicodedata.normalize("NFC", name).casefold()


def iterate_tails(directory: str) -> Iterator[tuple[int, str]]:
    """Yield 0, 1, 2... with `directory` less that many leading components, down to ""."""
    components = directory.rsplit("/", _MAX_COMPONENTS) if directory else []
    return ((count, "/".join(components[count:])) for count in range(len(components) + 1))


def _changes_split(stale_prefix: str, base: str) -> bool:
    """Return whether replacing `stale_prefix` with `base` would select another split.

    Splits often number their images alike, so val/1.jpg must never resolve to another 1.jpg.
    """
    old_kind, new_kind = get_split_kind(stale_prefix), get_split_kind(make_absolute(base))
    return old_kind != new_kind and (old_kind is not None or new_kind == "train")


def _passes_through(path: str, directory: str) -> bool:
    """Return whether `path` is valid as far as `directory`, so that the project has not moved."""
    absolute_path, absolute_directory = make_absolute(path), make_absolute(directory)
    # Every relative path passes through the working directory and its parents.
    is_explicit = absolute_path == path or absolute_directory.startswith(make_absolute(".") + "/")
    return is_explicit and absolute_path.startswith(absolute_directory + "/")


def _join_paths(base: str, tail: str) -> str:
    return tail if base == "." else posixpath.join(base, tail) if tail else base
