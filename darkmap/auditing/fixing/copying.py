"""Write a fixed copy of a dataset: its labels and settings, with links to its images."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from darkmap.auditing.fixing.file_tree import FileTree, find_common_directory, get_absolute_path
from darkmap.auditing.fixing.listed_copy import build_listed_copy, list_source_directories
from darkmap.auditing.fixing.planning import FixPlan
from darkmap.auditing.splits import Split
from darkmap.datasets import load_dataset
from darkmap.datasets.discovery import discover_dataset
from darkmap.errors import DarkmapError, ProblemList, get_logger
from darkmap.files import StrPath
from darkmap.formats.directories import list_files
from darkmap.formats.registry import FORMATS
from darkmap.models.darknet.forks import get_fork
from darkmap.paths import get_split_kind

log = get_logger(__name__)

_LAYOUT_DIRECTORY_NAMES = ("annotations", "images", "imagesets", "jpegimages", "labels")


def write_copy(
    data: StrPath,
    splits: Sequence[Split],
    plan: FixPlan,
    directory: Path,
    options: Mapping[str, Any],
) -> Path:
    """Write the dataset `data` to `directory` with the changes of `plan`, and return its path.

    `splits` are the audited splits, which `options` selected. The other splits are copied too.
    """
    splits = [*splits, *_load_other_splits(data, splits, options)]
    splits = [split for split in splits if split.dataset.info.format]  # not unlabeled images
    _reject_nested_directory(directory, splits)
    if FORMATS[splits[0].dataset.info.format or ""].lists_images:
        uses_hard_links = get_fork(options.get("fork", "alexeyab")).uses_sibling_labels
        tree, path = build_listed_copy(splits, plan, directory, uses_hard_links=uses_hard_links)
    else:
        _reject_layout_directory(directory, Path(data))
        tree, path = _build_directory_copy(
            Path(data), splits, plan, directory, options.get("images")
        )
    tree.write_files()
    return directory / path


def _load_other_splits(
    data: StrPath, splits: Sequence[Split], options: Mapping[str, Any]
) -> Iterator[Split]:
    info = splits[0].dataset.info
    loaded_names = {split.dataset.info.split for split in splits}
    shared_options = {key: options[key] for key in ("fork", "images") if key in options}
    for name in discover_dataset(Path(data)).splits:
        if name and name not in loaded_names:
            problems = ProblemList()
            try:
                dataset = load_dataset(data, shared_options | {"valid": name}, problems=problems)
            except DarkmapError as error:
                log.warning(f"the copy omits the split {name} of {info.path}: {error}")
            else:
                yield Split(f"other:{name}", dataset, problems)


def _reject_nested_directory(directory: Path, splits: Sequence[Split]) -> None:
    """Reject an output `directory` whose files would become part of one of `splits`."""
    for split in splits:
        for source in map(Path, (split.dataset.info.file or "", *list_source_directories(split))):
            if source.is_dir() and directory.resolve().is_relative_to(source.resolve()):
                message = f"it is inside {source}, so it would become part of that split"
                raise DarkmapError(message, kind="output_conflict", file=directory)


def _reject_layout_directory(directory: Path, data: Path) -> None:
    """Reject an output `directory` that a reader would take for part of the layout of `data`."""
    if data.is_dir() and directory.resolve().is_relative_to(data.resolve()):
        for name in directory.resolve().relative_to(data.resolve()).parts:
            if name.lower() in _LAYOUT_DIRECTORY_NAMES or get_split_kind(name):
                message = f"a directory {name!r} in {data} counts as part of that dataset"
                raise DarkmapError(message, kind="output_conflict", file=directory)


def _build_directory_copy(
    data: Path, splits: Sequence[Split], plan: FixPlan, directory: Path, images: StrPath | None
) -> tuple[FileTree, Path]:
    """Mirror a COCO, VOC or YOLO dataset that its directory layout defines.

    Return the tree and the relative path that corresponds to `data`. `images` is --images.
    """
    files = [*plan.changes.label_files, *(file for split in splits for file in _list_files(split))]
    image_paths = [path for split in splits for path in _list_images(split, plan)]
    mounts = {}
    if images is not None:  # the copy has them where its format's tools look
        name = "JPEGImages" if splits[0].dataset.info.format == "voc" else "images"
        mounts[get_absolute_path(images)] = Path(name)
    nearby_images = [
        path for path in image_paths if not any(map(get_absolute_path(path).is_relative_to, mounts))
    ]
    root = find_common_directory([*files, *nearby_images], [data] if data.is_dir() else [])
    tree = FileTree(directory, mounts | {root: Path()}, plan.contents)
    tree.add_copies(files)
    tree.add_links(image_paths)
    return tree, tree.add_directory(data) if data.is_dir() else tree.get_relative_path(data)


def _list_files(split: Split) -> list[StrPath]:
    """Return the annotation files and lists of `split`, with VOC's other image sets."""
    files = [file for file in split.dataset.files if Path(file).is_file()]
    list_directory = get_absolute_path(split.dataset.info.list_file or "").parent
    if split.dataset.info.list_file and list_directory.parent.name == "ImageSets":
        files += list_files(list_directory, ".txt")
    return files


def _list_images(split: Split, plan: FixPlan) -> list[str]:
    # Other image sets may still list an image that leaves this one.
    removed_images = () if split.dataset.info.list_file else plan.changes.removed_images[split.role]
    return [
        path for image, path in enumerate(split.truth.image_paths) if image not in removed_images
    ]
