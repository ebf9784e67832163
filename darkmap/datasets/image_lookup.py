"""Find the image files of annotations that name their images but give no paths."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from darkmap import filesystem
from darkmap.errors import DarkmapError
from darkmap.formats.dataset import SplitFiles
from darkmap.formats.directories import find_image_directory, list_images
from darkmap.formats.names import match_paths, strip_image_suffix
from darkmap.paths import is_absolute, is_inside

_IMAGE_DIRECTORY_NAMES = ("images", "JPEGImages", "img")


class ImageLookup(NamedTuple):
    paths: list[str | None]  # for each name; None if no file, or more than one, matches it
    directory: Path | None = None
    unmatched_paths: Sequence[str] = ()  # the other images in `directory`


def find_images_in(directory: Path, names: Sequence[str]) -> ImageLookup:
    """Find the image for each of `names` in `directory` and its subdirectories."""
    return _match_images(names, directory, list_images(directory))


def find_images_near(files: SplitFiles, names: Sequence[str], root: Path | None) -> ImageLookup:
    """Find `names` in the first conventional directory that has all of them, or else the most.

    The exporter's own directories need one of the images. Any other needs more than half, or
    one if it is inside `root`, the directory or archive that was given as the dataset.
    """
    best, best_count = ImageLookup([None] * len(names)), 0
    for directory, images, is_declared in _iterate_candidates(files, names, root):
        lookup = _match_images(names, directory, images)
        count = len(names) - lookup.paths.count(None)
        if count == len(names) or (count and is_declared):
            return lookup if count > best_count else best
        is_inside_root = root is not None and is_inside(directory.as_posix(), root.as_posix())
        if count > best_count and (is_inside_root or 2 * count > len(names)):
            best, best_count = lookup, count
    return best


def _iterate_candidates(
    files: SplitFiles, names: Sequence[str], root: Path | None
) -> Iterator[tuple[Path, list[str], bool]]:
    """Yield each directory, its images, and whether the exporter declares it."""
    for directory in files.image_directories:
        if filesystem.is_directory(directory) and (images := list_images(directory)):
            yield directory, images, True
    subdirectories = {posixpath.dirname(name.replace("\\", "/")) for name in names} | {""}
    directories = _list_conventional_directories(files.path)
    if root is not None:
        directories.sort(key=lambda path: not is_inside(path.as_posix(), root.as_posix()))
    # Names with directories may also be paths from the working directory.
    directories += [Path()] * (len(subdirectories) > 1)
    archive = filesystem.find_archive(files.path)
    for directory in dict.fromkeys(directories):
        paths: set[str] = set()
        for subdirectory in subdirectories:
            path = subdirectory if is_absolute(subdirectory) else f"{directory}/{subdirectory}"
            if filesystem.is_directory(path) and (not archive or is_inside(path, archive)):
                with suppress(DarkmapError):  # this directory is only a candidate
                    paths.update(list_images(path, recursive=False))
        if paths:
            yield directory, sorted(paths), False


def _list_conventional_directories(source: Path) -> list[Path]:
    """List where VOC, COCO and YOLO projects keep the images for the annotations in `source`.

    Splits often number their images alike, so directories named after the split come first.
    """
    is_directory = filesystem.is_directory(source)
    directory = source if is_directory else source.parent
    parent, grandparent = (
        Path(posixpath.normpath(directory.as_posix() + "/.." * count)) for count in (1, 2)
    )
    split = source.name if is_directory else source.stem.rpartition("_")[2]
    return [
        directory,
        *(base / split for base in (parent, parent / "images", grandparent / "images")),
        find_image_directory(directory) or directory,
        directory / split,
        *(base / name for base in (directory, parent) for name in _IMAGE_DIRECTORY_NAMES),
        parent / "JPEGImages" / split,
        directory / "data",  # FiftyOne
    ]


def _match_images(names: Sequence[str], directory: Path, images: list[str]) -> ImageLookup:
    """Match `names` by their path from `directory`, and any others by their longest suffix."""
    prefix = posixpath.join(directory.as_posix(), "")
    paths_by_name: dict[str, str | None] = {}
    for image in images:
        stem = strip_image_suffix(image.removeprefix(prefix))
        paths_by_name[stem] = None if stem in paths_by_name else image
    paths_by_name.update((image.removeprefix(prefix), image) for image in images)
    paths = [paths_by_name.get(name) for name in names]
    # An image that one name gives exactly is never also the image of another name.
    unmatched_paths = sorted(set(images).difference(paths))
    if unmatched_paths and None in paths:
        indices = [index for index, path in enumerate(paths) if path is None]
        all_matches = match_paths([names[index] for index in indices], unmatched_paths)
        first_indices: dict[int, int] = {}
        for index, matches in zip(indices, all_matches, strict=True):
            if len(matches) == 1:
                first_index = first_indices.setdefault(matches[0], index)
                if names[first_index] == names[index]:
                    paths[index] = unmatched_paths[matches[0]]
                else:
                    paths[first_index] = None
        candidates = {match for matches in all_matches for match in matches}
        unmatched_paths = [p for index, p in enumerate(unmatched_paths) if index not in candidates]
    return ImageLookup(paths, directory, unmatched_paths)
