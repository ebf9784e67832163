"""`load_dataset`: from a path and options to the ground truth of one split, with its images."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from darkmap import filesystem
from darkmap.datasets.image_lookup import ImageLookup, find_images_in, find_images_near
from darkmap.datasets.image_sets import select_image_set
from darkmap.datasets.splits import SelectedSplit, select_split
from darkmap.errors import (
    DarkmapError,
    Problem,
    ProblemList,
    format_count,
    format_examples,
    get_logger,
)
from darkmap.files import StrPath
from darkmap.formats.dataset import MISSING_IMAGE, Dataset, Exclusion, ReadContext, SplitFiles
from darkmap.formats.dataset_options import DatasetOptions
from darkmap.formats.registry import FORMATS
from darkmap.models.darknet.forks import get_fork
from darkmap.options import reject_inapplicable_options, select_options
from darkmap.paths import get_split_kind

log = get_logger(__name__)

_UNLISTED_IMAGE = "unannotated image"


def load_dataset(
    path: StrPath, options: Mapping[str, Any] | None = None, *, problems: ProblemList | None = None
) -> Dataset:
    """Load one split of the dataset at `path`, which is a file, a directory or an archive.

    `options` may have the keys of `DatasetOptions`, `fork` and `skip_unreadable`; others are
    ignored. If `problems` is given, errors that do not stop reading are added to it, not raised.
    """
    options = options or {}
    split = select_split(Path(path), options.get("valid"), image_set=options.get("image_set"))
    if not (entry := FORMATS[split.format]).states_image_sizes:
        reason = f"does not apply, because {entry.title} labels state no image sizes"
        reject_inapplicable_options(options, ["image_sizes_from"], reason)
    return load_split(path, split, create_context(path, options, problems))


def create_context(
    path: StrPath, options: Mapping[str, Any], problems: ProblemList | None = None
) -> ReadContext:
    archive = filesystem.find_archive(path)
    return ReadContext(
        ProblemList() if problems is None else problems,
        select_options(options, DatasetOptions),
        get_fork(options.get("fork") or "alexeyab"),
        Path(archive or path) if archive or filesystem.is_directory(path) else None,
        skip_missing=bool(options.get("skip_unreadable")),
        reports_all_problems=problems is not None,
    )


def load_split(path: StrPath, split: SelectedSplit, context: ReadContext) -> Dataset:
    """Read `split` of the dataset `path`, apply its image lists, and find its images."""
    format_name, files = split.format, split.files
    if format_name == "yolo" and context.options.get("truth_boxes") not in (None, "yolo"):
        format_name = "text"  # the option states that the numbers are not YOLO's
    entry = FORMATS[format_name]
    dataset = entry.import_format().read_split(files, context)
    if context.problems and not context.reports_all_problems:
        first_problems: dict[object, Problem] = {}
        for problem in context.problems:
            first_problems.setdefault(problem.file or problem, problem)
        raise DarkmapError.from_problems(list(first_problems.values()))
    info = replace(
        dataset.info,
        path=path,
        format=format_name,
        split=split.name,
        splits=split.all_names,
        is_default_split=split.is_default,
        file=files.path,
    )
    dataset = replace(dataset, info=info)

    image_lists = [None if entry.lists_images else files.image_list]
    if (image_set := context.options.get("image_set")) is not None:
        image_lists.append(Path(image_set))
    if dataset.truth.image_paths and context.options.get("images"):
        message = "--images does not apply, since the dataset gives the paths of its images"
        raise DarkmapError(message, kind="inapplicable_option", file=files.path)
    if entry.has_implicit_backgrounds:
        dataset = _add_background_images(dataset, files, context)
    for image_list in filter(None, image_lists):
        dataset = _apply_image_list(dataset, image_list)
    if not dataset.truth.image_paths:
        dataset = _attach_images(dataset, files, context)
    if not len(dataset.truth) and not context.reports_all_problems:
        file = dataset.info.list_file or files.path
        raise DarkmapError("it has no labelled objects", kind="no_labels", file=file)
    _log_summary(dataset)
    return dataset


def require_images(dataset: Dataset) -> None:
    """Raise an error unless every image of `dataset` has a file, as running a model requires."""
    if dataset.truth.image_paths:
        return
    names = dataset.missing_images or dataset.truth.image_names
    hint = ", or exclude them with --skip-unreadable" if dataset.missing_images else ""
    message = (
        f"cannot find {format_count(len(names), 'image')}: {format_examples(map(repr, names))}; "
        f"each needs exactly one file of its name. Name their directory with --images{hint}"
    )
    file = dataset.info.list_file or dataset.info.path
    raise DarkmapError(message, kind="missing_image", file=file)


def _apply_image_list(dataset: Dataset, image_list: Path) -> Dataset:
    dataset = dataset.select_images(select_image_set(image_list, dataset.truth.image_names))
    info = replace(dataset.info, list_file=image_list)
    return replace(dataset, files=[*dataset.files, image_list], info=info)


def _look_up_images(dataset: Dataset, files: SplitFiles, context: ReadContext) -> ImageLookup:
    if directory := context.options.get("images"):
        return find_images_in(Path(directory), dataset.truth.image_names)
    return find_images_near(files, dataset.truth.image_names, context.root)


def _add_background_images(dataset: Dataset, files: SplitFiles, context: ReadContext) -> Dataset:
    """Add the images that have no label file, which are background by the format's rule."""
    truth, origins = dataset.truth, dataset.origins
    lookup = _look_up_images(dataset, files, context)
    if lookup.directory is None or origins is None or not filesystem.is_directory(files.path):
        return dataset
    prefix = f"{lookup.directory.as_posix()}/"
    # Beside a flat directory of labels, subdirectories of images belong to something else.
    if lookup.directory != files.path or any("/" in name for name in truth.image_names):
        lookup = find_images_in(lookup.directory, truth.image_names)
    backgrounds = {
        path.removeprefix(prefix): path
        for path in lookup.unmatched_paths
        if not get_split_kind(path.removeprefix(prefix).partition("/")[0])
    }
    names = list(backgrounds)
    paths = [] if None in lookup.paths else [*filter(None, lookup.paths), *backgrounds.values()]
    return replace(
        dataset,
        truth=replace(truth, image_names=[*truth.image_names, *names], image_paths=paths),
        origins=replace(origins, label_files=[*origins.label_files, *[None] * len(names)]),
    )


def _attach_images(dataset: Dataset, files: SplitFiles, context: ReadContext) -> Dataset:
    """Set `truth.image_paths`, if each image has a file or the others may be excluded."""
    lookup, names = _look_up_images(dataset, files, context), dataset.truth.image_names
    missing_indices = [index for index, path in enumerate(lookup.paths) if path is None]
    missing_names = [names[index] for index in missing_indices]
    allows_missing = context.skip_missing or context.reports_all_problems
    if missing_names and context.options.get("images") and not allows_missing:
        message = (
            f"no file, or more than one, for {format_count(len(missing_names), 'image')} of the "
            f"ground truth: {format_examples(map(repr, missing_names))}"
        )
        raise DarkmapError(message, kind="missing_image", file=context.options.get("images"))
    if not any(lookup.paths):
        return dataset
    exclusions = [*dataset.exclusions, *(Exclusion(name, MISSING_IMAGE) for name in missing_names)]
    # The other images of a shared directory may belong to another split.
    directory_names = lookup.directory.parts if lookup.directory else ()
    is_shared = len(dataset.info.splits) > 1 and dataset.info.split not in directory_names
    if not (is_shared or dataset.selection or context.options.get("images")):
        exclusions += [Exclusion(path, _UNLISTED_IMAGE) for path in lookup.unmatched_paths]
    if missing_names and not allows_missing:
        # All the labels are still evaluated against saved detections.
        origins = dataset.origins and replace(dataset.origins, image_files=lookup.paths)
        return replace(dataset, exclusions=exclusions, origins=origins)
    if context.reports_all_problems:
        context.problems.extend(_describe_missing_image(dataset, i) for i in missing_indices)
    if missing_names:
        dataset = dataset.select_images([i for i, path in enumerate(lookup.paths) if path])
    truth = replace(dataset.truth, image_paths=[*filter(None, lookup.paths)])
    return replace(dataset, truth=truth, exclusions=exclusions)


def _describe_missing_image(dataset: Dataset, image: int) -> Problem:
    name, label_file = dataset.truth.image_names[image], dataset.get_label_file(image)
    if dataset.origins and dataset.origins.label_files and not dataset.origins.list_entries:
        return Problem("label_without_image", "it has no image", label_file, image=name)
    file, line = dataset.get_list_entry(image) or (label_file, None)
    return Problem("missing_image", f"cannot find {name!r}", file, line, name)


def _log_summary(dataset: Dataset) -> None:
    """Log the format, split and file that were read, and account for every image."""
    truth, info = dataset.truth, dataset.info
    source = f"{FORMATS[info.format or ''].title} dataset {info.file}"
    if info.split:
        source += f", split {info.split}"
    if info.list_file and str(info.list_file) != str(info.file):
        source += f" ({info.list_file})"
    image_count = len(truth.image_names)
    summary = f"{format_count(image_count, 'image')}, {format_count(len(truth), 'object')}"
    if background_count := image_count - int(np.count_nonzero(np.bincount(truth.image))):
        summary += f", {format_count(background_count, 'background image')}"
        label_files = dataset.origins.label_files if dataset.origins else ()
        if unlabelled_count := sum(file is None for file in label_files):
            summary += f" ({unlabelled_count:,} without a label file)"
    log.info(f"{source}: {summary}")

    names_by_reason = defaultdict(list)
    for name, reason in dataset.exclusions:
        if reason != MISSING_IMAGE:  # a caller that needs the images reports those
            names_by_reason[reason].append(name)
    for reason, names in names_by_reason.items():
        log.warning(
            f"excluded {format_count(len(names), 'file')} ({reason}): {format_examples(names)}"
        )
