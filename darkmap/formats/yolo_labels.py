"""Locate the YOLO label file of each image, by Darknet's or Ultralytics' rule."""

import os
import posixpath
import re
from collections.abc import Sequence

from darkmap.errors import DarkmapError, format_count, get_logger
from darkmap.formats.dataset import Dataset
from darkmap.models.darknet.forks import Fork
from darkmap.paths import DirectoryCache, make_absolute

log = get_logger(__name__)

_DARKNET_REPLACEMENTS = {
    **{
        f"/images/{split}/": f"/labels/{split}/"
        for split in ("train2017", "val2017", "train2014", "val2014")
    },
    "/JPEGImages/": "/labels/",
}
_IMAGES_COMPONENT = re.compile("(?<![^/])(?:images|JPEGImages)(?![^/])", re.IGNORECASE)


class LabelLocator:
    """Lists the paths at which an image's label file may be, in order of precedence.

    Darknet's rule for `fork` comes first, then the image's own directory, then `labels` in place
    of an `images` component. `prefers_labels_directory` puts that last rule first, as in
    Ultralytics. CVAT replaces the first `images` below `export_root`, not the last one.
    """

    def __init__(
        self, fork: Fork, *, prefers_labels_directory: bool = False, export_root: str | None = None
    ) -> None:
        self._fork, self._export_root = fork, export_root
        self._prefers_labels_directory = prefers_labels_directory
        self._label_directories: dict[str, list[str]] = {}

    def list_candidates(self, image: str) -> list[str]:
        return [posixpath.join(*candidate) for candidate in self._list_candidates(image)]

    def find_label_files(self, images: Sequence[str], cache: DirectoryCache) -> list[str | None]:
        """Return the label file of each of `images`, or None, and log any unusual location."""
        label_files: list[str | None] = []
        unusual_files, conflicts = [], []
        known_failure_count = len(cache.unreadable_directories)
        for image in images:
            candidates = self._list_candidates(image)
            files = [file for candidate in candidates if (file := cache.find_file(*candidate))]
            label_files.append(files[0] if files else None)
            if files and files[0] != posixpath.join(*candidates[0]):
                unusual_files.append(files[0])
            if len(files) > 1 and len({*map(os.path.realpath, files)}) > 1:
                conflicts.append(f"{files[0]}, not {files[-1]}")
        if None in label_files and (failures := cache.unreadable_directories[known_failure_count:]):
            message = "cannot list the directory to find label files; check its permissions"
            raise DarkmapError(message, kind="unreadable_file", file=failures[0])
        if unusual_files and not self._prefers_labels_directory:
            file_count = format_count(len(unusual_files), "label file")
            log.info(f"found {file_count} where Darknet would not look, such as {unusual_files[0]}")
        if conflicts:
            image_count = format_count(len(conflicts), "image")
            log.warning(f"{image_count} with two label files; using {conflicts[0]}")
        return label_files

    def _list_candidates(self, image: str) -> list[tuple[str, str]]:
        directory, name = posixpath.split(_replace_suffix(image))
        if directory not in self._label_directories:
            self._label_directories[directory] = self._list_label_directories(directory)
        candidates = [(path, name) for path in self._label_directories[directory]]
        if self._fork.uses_sibling_labels and os.path.islink(image):  # noqa: PTH114 (speed)
            target = os.path.realpath(image).replace(os.sep, "/")
            position = len(candidates) if self._prefers_labels_directory else 0
            candidates.insert(position, posixpath.split(_replace_suffix(target)))
        return candidates

    def _list_label_directories(self, directory: str) -> list[str]:
        darknet_directory = f"{directory}/"
        if not self._fork.uses_sibling_labels:
            for old_text, new in _DARKNET_REPLACEMENTS.items():
                darknet_directory = darknet_directory.replace(old_text, new, 1)
        directories = [darknet_directory[:-1], directory]
        # The working directory may itself be inside images/.
        parallel = _replace_images(directory) or _replace_images(make_absolute(directory))
        if self._export_root is not None:
            below_root = _replace_images(posixpath.relpath(directory or ".", self._export_root))
            exported = [posixpath.join(self._export_root, path) for path in below_root[-1:]]
            parallel = [*map(posixpath.normpath, exported), *parallel]
        if self._prefers_labels_directory:
            return [*dict.fromkeys([*parallel, *directories[::-1]])]
        return [*dict.fromkeys([*directories, *parallel[:1]])]


def get_label_path(image: int, dataset: Dataset) -> str:
    """Return the label file of `image` in a YOLO `dataset`, or the path at which to create it.

    A new file goes where the label files of the other images in its directory are.
    """
    if label_file := dataset.get_label_file(image):
        return label_file
    paths = dataset.truth.image_paths or dataset.truth.image_names
    directory, name = posixpath.split(_replace_suffix(paths[image]))
    examples = [
        (posixpath.dirname(path), posixpath.dirname(label_file))
        for index, path in enumerate(paths)
        if (label_file := dataset.get_label_file(index))
    ]
    if directory in (label_directories := dict(examples)):
        return posixpath.join(label_directories[directory], name)
    has_sibling_labels = all(
        image_directory == label_directory for image_directory, label_directory in examples
    )
    parallel = [] if has_sibling_labels else _replace_images(directory)
    return posixpath.join(parallel[0] if parallel else directory, name)


def _replace_images(directory: str) -> list[str]:
    """Return `directory` with each `images` component replaced by `labels`, the last one first."""
    matches = list(_IMAGES_COMPONENT.finditer(directory))[::-1]
    return [f"{directory[: match.start()]}labels{directory[match.end() :]}" for match in matches]


def _replace_suffix(image: str) -> str:
    return posixpath.splitext(image)[0] + ".txt"
