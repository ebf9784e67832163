"""A directory of copied files and linked images, which is written completely or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from darkmap.auditing.transaction import resolve_parent
from darkmap.errors import get_logger
from darkmap.files import StrPath, translate_os_errors
from darkmap.paths import make_absolute

log = get_logger(__name__)


def get_absolute_path(path: StrPath) -> Path:
    """Return `path` from the file system's root, without following symbolic links."""
    return Path(make_absolute(Path(path).as_posix()))


def find_common_directory(files: Iterable[StrPath], directories: Iterable[StrPath] = ()) -> Path:
    """Return the deepest directory that contains all `files` and `directories`."""
    parents = {os.path.dirname(file) for file in files}  # noqa: PTH120 (no Path for each file)
    return Path(os.path.commonpath([*map(get_absolute_path, (*parents, *directories))]))


class FileTree:
    """Mirrors source directories in `directory`.

    `mounts` maps each source directory to its relative path in the tree. `contents` replaces the
    contents of source files, and None omits one.
    """

    def __init__(
        self, directory: Path, mounts: Mapping[Path, Path], contents: Mapping[Path, bytes | None]
    ) -> None:
        self.directory = get_absolute_path(directory)
        self._mounts = mounts
        self._omitted_paths = {get_absolute_path(p) for p, data in contents.items() if data is None}
        self._contents = {
            resolve_parent(path): data for path, data in contents.items() if data is not None
        }
        self._files: dict[Path, bytes | Path] = {}  # a Path is a file to copy
        self._links: dict[Path, Path] = {}
        self._hard_links: set[Path] = set()
        self._directories = {Path()}

    def get_relative_path(self, source: StrPath) -> Path:
        """Return the path in the tree that mirrors `source`."""
        path = get_absolute_path(source)
        root = next(root for root in self._mounts if path.is_relative_to(root))
        return self._mounts[root] / path.relative_to(root)

    def get_new_contents(self, source: StrPath) -> bytes | None:
        """Return the contents of `source` in the tree, or None if they are unchanged."""
        return self._contents.get(resolve_parent(source))

    def add_copies(self, sources: Iterable[StrPath]) -> None:
        for path in set(map(get_absolute_path, sources)) - self._omitted_paths:
            contents = self.get_new_contents(path)
            self._files[self.get_relative_path(path)] = path if contents is None else contents

    def add_links(self, sources: Iterable[StrPath]) -> None:
        for path in set(map(get_absolute_path, sources)) - self._omitted_paths:
            self._links[self.get_relative_path(path)] = path

    def prefer_hard_links(self, sources: Iterable[StrPath]) -> None:
        """Make the links to `sources` hard links, where the file system allows it."""
        self._hard_links.update(map(self.get_relative_path, sources))

    def add_directory(self, source: StrPath) -> Path:
        """Mirror the directory `source` even if it stays empty. Return its relative path."""
        self._directories.add(relative_path := self.get_relative_path(source))
        return relative_path

    def add_top_level_file(self, name: str, contents: bytes | Path) -> Path:
        """Add a file as `name`, with a prefix if that is in use. Return its relative path."""
        path = Path(name)
        while self._files.get(path, contents) != contents:
            path = Path(f"_{path}")
        self._files[path] = contents
        return path

    def write_files(self) -> None:
        """Build the tree in a temporary directory, then rename it."""
        parent = self.directory.parent
        with translate_os_errors(self.directory, "write"):
            parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".darkmap-", dir=parent) as temporary_directory:
                staging = Path(temporary_directory, "dataset")
                parents = {path.parent for path in (*self._files, *self._links)}
                for directory in self._directories | parents:
                    (staging / directory).mkdir(parents=True, exist_ok=True)
                for path, contents in self._files.items():
                    if isinstance(contents, Path):
                        shutil.copyfile(contents, staging / path)
                    else:
                        (staging / path).write_bytes(contents)
                self._create_links(staging)
                if self.directory.is_dir():
                    self.directory.rmdir()
                staging.rename(self.directory)

    def _create_links(self, staging: Path) -> None:
        lacks_hard_links = False
        for path, source in self._links.items():
            methods = [(staging / path).symlink_to, (staging / path).hardlink_to]
            preferred_method, other_method = methods[::-1] if path in self._hard_links else methods
            try:
                preferred_method(source.resolve())
            except OSError:  # Windows restricts symbolic links, and hard links need one device
                other_method(source.resolve())
                lacks_hard_links |= path in self._hard_links
        if lacks_hard_links:
            log.warning(
                f"cannot create hard links in {self.directory}. hank-ai's `darknet detector map` "
                "follows symbolic links to the original labels; for it, use --in-place"
            )
