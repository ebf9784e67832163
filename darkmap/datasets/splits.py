"""Select one split of a dataset, by the same rule for every format."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from darkmap import filesystem
from darkmap.datasets.discovery import Discovery, discover_dataset
from darkmap.datasets.image_sets import read_image_set
from darkmap.errors import DarkmapError, format_examples, quote_excerpt
from darkmap.files import StrPath
from darkmap.formats.dataset import SplitFiles
from darkmap.formats.registry import FORMATS
from darkmap.paths import get_directory_split_kind, infer_split_kind

_MAX_SPLIT_DEPTH = 3  # components from a split's directory to its images, as in val/images/day


class SelectedSplit(NamedTuple):
    format: str
    files: SplitFiles
    name: str | None  # None if the dataset has no splits, or if a list replaces them
    all_names: list[str]
    is_default: bool = False  # whether neither the request nor the path names the split


def select_split(
    path: Path, request: StrPath | None = None, *, image_set: StrPath | None = None
) -> SelectedSplit:
    """Select the split of the dataset `path` that `request` names, or else its validation split.

    `request` is, in order of precedence: a split's exact name, an existing list or directory of
    images, or another name of a split, such as val for Validation. `image_set` may select
    images from all the splits that share their annotation files.
    """
    discovery = discover_dataset(path)
    splits, image_list = discovery.splits, None
    all_names = [name for name in splits if name]
    is_name = isinstance(request, str) and request in splits
    if request is not None and not is_name and filesystem.exists(request):
        # It may be the annotation file of one split.
        names = [name for name in all_names if splits[name].path == Path(request)]
        image_list, request = (None, names[0]) if len(names) == 1 else (Path(request), None)

    if request is None and (selection := image_list or image_set):
        if files := _merge_splits(discovery, image_list):
            return SelectedSplit(discovery.format or "", files, None, all_names)
        if discovery.format is None or not FORMATS[discovery.format].lists_images:
            request = _find_listed_split(Path(selection), all_names)
    name = _select_name(splits, request, path)
    is_split_file = path in (splits[name].path, splits[name].image_list) and name in path.stem
    is_default = request is None and image_list is None and not is_split_file
    if discovery.format is None:
        inner = select_split(splits[name].path, image_list, image_set=image_set)
        return inner._replace(name=name, all_names=all_names, is_default=is_default)
    files = replace(splits[name], image_list=image_list) if image_list else splits[name]
    return SelectedSplit(discovery.format, files, name or None, all_names, is_default)


def find_split_names(names: list[str], request: str) -> list[str]:
    """Return the `names` that equal `request`, or else those of its kind: train, val or test."""
    kind = get_directory_split_kind(request)
    return (
        [name for name in names if name == request]
        or [name for name in names if name.lower() == request.lower()]
        # val2014 is not another name for val2017.
        or [name for name in names if kind and request.isalpha() and infer_split_kind(name) == kind]
    )


def _find_listed_split(image_list: Path, split_names: list[str]) -> str | None:
    """Return the split whose directory has the images of the list or directory `image_list`.

    Splits often number their images alike, so the file names alone could select the wrong ones.
    """
    if not (filesystem.is_file(image_list) or filesystem.is_directory(image_list)):
        return None  # a pipe can be read only once
    paths = [name for _, name in read_image_set(image_list)] or [f"{image_list.as_posix()}/"]
    names_by_key = {name.lower(): name for name in split_names}
    listed_names = set()
    for directory in {path.lower().rpartition("/")[0] for path in paths}:
        components = reversed(directory.split("/")[-_MAX_SPLIT_DEPTH:])
        listed_names.add(next(filter(None, map(names_by_key.get, components)), None))
    names = sorted(filter(None, listed_names))
    if len(names) > 1:
        message = (
            f"it has images of the splits {format_examples(names)}, whose annotations are "
            "separate; list the images of one split"
        )
        raise DarkmapError(message, kind="ambiguous_input", file=image_list)
    return names[0] if names else None


def _merge_splits(discovery: Discovery, image_list: Path | None) -> SplitFiles | None:
    """Return the files of all splits with `image_list`, if they share their annotations."""
    first, *other_splits = discovery.splits.values()
    if discovery.format is None or any(
        other_split.path != first.path for other_split in other_splits
    ):
        return None
    if FORMATS[discovery.format].lists_images and image_list is None:
        return None
    splits = (first, *other_splits)
    return SplitFiles(
        first.path,
        [*dict.fromkeys(file for split in splits for file in split.label_files)],
        image_list=image_list,
        image_directories=[*dict.fromkeys(d for split in splits for d in split.image_directories)],
    )


def _select_name(splits: Mapping[str, SplitFiles], request: StrPath | None, path: Path) -> str:
    if request is None:
        candidates = [name for name, files in splits.items() if files.is_default_candidate]
        # The path may be the file of one split, such as VOC's ImageSets/Main/test.txt.
        if named := [name for name in candidates if splits[name].path == path]:
            candidates = named
        names = [name for name in candidates if get_directory_split_kind(name) == "val"]
        names = names or [name for name in candidates if infer_split_kind(name) == "val"]
        names = names or (candidates if len(candidates) == 1 else [])
    else:
        names = find_split_names(list(splits), request) if isinstance(request, str) else []
    if len(names) == 1:
        return names[0]
    description = "validation split" if request is None else f"split {quote_excerpt(str(request))}"
    if names:
        message = f"the {description} could be {format_examples(names, 5)}; select one with --valid"
        raise DarkmapError(message, kind="ambiguous_input", file=path)
    if request is not None:
        description += ", and no such file or directory"
    message = (
        f"no {description}; it has {format_examples(filter(None, splits), 8) or 'no splits'}. "
        "Pass --valid with a split, or with a list or directory of images"
    )
    raise DarkmapError(message, kind="no_split", file=path)
