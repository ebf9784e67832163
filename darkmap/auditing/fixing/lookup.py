"""Find the subject of a reviewed finding in the dataset as it is now.

The paths in a review are only compared with the dataset's own. They are never opened.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from darkmap.auditing.findings import Finding
from darkmap.auditing.identity import split_path
from darkmap.errors import DarkmapError


class PathMatcher:
    """Compares a review's paths with those of the dataset in `root`.

    The dataset may have been moved, or audited from another working directory.
    """

    def __init__(self, root: Path) -> None:
        self._root = split_path(os.path.abspath(root))  # noqa: PTH100 (keeps symbolic links)

    def compute_match_length(self, reviewed_path: str | None, path: str | None) -> int:
        """Return how many final components the paths share, or 0 if they name different files."""
        if not (reviewed_path and path):
            return 0
        reviewed = split_path(reviewed_path)
        absolute = split_path(os.path.abspath(path))  # noqa: PTH100
        if reviewed_path == path or absolute[-len(reviewed) :] == reviewed:
            return len(reviewed)
        relative = absolute[len(self._root) :]
        is_in_root = absolute[: len(self._root)] == self._root and relative
        return len(relative) if is_in_root and reviewed[-len(relative) :] == relative else 0

    def matches_any(self, reviewed_path: str | None, paths: Iterable[str | None]) -> bool:
        return any(self.compute_match_length(reviewed_path, path) for path in paths)


class PathIndex:
    """Looks up the paths of a review among `paths`."""

    def __init__(self, paths: Sequence[str], matcher: PathMatcher) -> None:
        self._paths, self._matcher = paths, matcher
        self._indices_by_path: defaultdict[str, list[int]] = defaultdict(list)
        self._paths_by_name: defaultdict[str, list[str]] = defaultdict(list)
        for index, path in enumerate(paths):
            if path not in self._indices_by_path:
                self._paths_by_name[_get_file_name(path)].append(path)
            self._indices_by_path[path].append(index)

    def find_indices(self, reviewed_path: str | None) -> list[int]:
        """Return every index of the one path that `reviewed_path` names, or none."""
        if reviewed_path is None or reviewed_path in self._indices_by_path:
            return self._indices_by_path.get(reviewed_path or "", [])
        lengths = {
            path: self._matcher.compute_match_length(reviewed_path, path)
            for path in self._paths_by_name.get(_get_file_name(reviewed_path), ())
        }
        best_length = max(lengths.values(), default=0)
        matches = [path for path, length in lengths.items() if length == best_length > 0]
        return self._indices_by_path[matches[0]] if len(matches) == 1 else []


def create_stale_error(finding: Finding, reason: str) -> DarkmapError:
    """Report that the dataset no longer has the subject of `finding`."""
    message = f"cannot apply the {finding.kind} finding: {reason}. Run the audit again"
    return DarkmapError(message, kind="stale_review", file=finding.file, line=finding.line)


def create_conflict_error(finding: Finding, reason: str) -> DarkmapError:
    """Report that `finding` contradicts another decision."""
    message = f"conflicting decisions: {reason}. Reject one of them"
    return DarkmapError(message, kind="conflicting_decisions", file=finding.file, line=finding.line)


def _get_file_name(path: str) -> str:
    return "".join(split_path(path)[-1:])
