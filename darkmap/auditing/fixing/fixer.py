"""`fix`: apply a review to a copy of a dataset, or in place."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from darkmap import filesystem
from darkmap.auditing.fixing.copying import write_copy
from darkmap.auditing.fixing.planning import plan_fix, require_editable_format
from darkmap.auditing.fixing.result import FixResult
from darkmap.auditing.options import FixOptions
from darkmap.auditing.review import Review, ReviewInput, read_review
from darkmap.auditing.splits import Split, collect_splits
from darkmap.auditing.transaction import (
    apply_in_place,
    find_pending_backups,
    get_backup_root,
    lock_dataset,
    roll_back_pending,
)
from darkmap.datasets import load_dataset
from darkmap.datasets.discovery import discover_dataset
from darkmap.datasets.splits import find_split_names
from darkmap.errors import DarkmapError, ProblemList, get_logger
from darkmap.files import StrPath
from darkmap.images import read_image_header
from darkmap.models.darknet.forks import FORKS
from darkmap.options import reject_inapplicable_options, reject_unknown_options
from darkmap.output import OutputPlan
from darkmap.sources.validation import BOX_LAYOUT_OPTION_NAMES, get_dataset_layout_options

log = get_logger(__name__)


def fix(data: StrPath, review: ReviewInput, **options: Unpack[FixOptions]) -> FixResult:
    """Apply the accepted findings of `review` to a dataset, as `darkmap fix` does.

    If a label has changed since the audit, or two decisions conflict, nothing is written.

    Parameters
    ----------
    data
        The dataset that was audited, with YOLO, COCO or VOC labels.
    review
        An audit's JSON in which findings have a `decision`: a path, or a dictionary.
    **options
        `out` is a new directory for the fixed dataset. `in_place` edits `data` and keeps a backup.
        `dry_run` writes nothing. `valid`, `train` and `images` are as in `audit`.

    Examples
    --------
    >>> review = darkmap.audit("cfg/shapes.data", "cfg/shapes.cfg", "cfg/shapes.weights").to_dict()
    >>> review["findings"][0]["decision"] = "accept"
    >>> darkmap.fix("cfg/shapes.data", review, out="fixed")
    FixResult(changes=1, model_label_count=1)
    """
    reject_unknown_options(options, FixOptions)
    _validate_mode(data, options)
    if (output_directory := options.get("out")) is not None:
        OutputPlan().add_empty_directory(output_directory)
    decisions = read_review(review)
    splits, load_options = _load_splits(data, decisions, options)
    root = get_backup_root(splits[0].dataset)
    edits_in_place = options.get("in_place") and not options.get("dry_run")
    pending_backups = find_pending_backups(root)
    if pending_backups and not edits_in_place:
        message = "a fix in place is running or was interrupted; run it again with --in-place"
        raise DarkmapError(message, kind="interrupted_fix", file=pending_backups[0])
    if not pending_backups:  # an error or an empty plan must not even create the lock file
        plan = plan_fix(splits, decisions, root)
        result = FixResult(changes=plan.applied, unapplied=plan.unapplied)
        if options.get("dry_run"):
            return result
        if output_directory is not None:
            dataset = write_copy(data, splits, plan, Path(output_directory), load_options)
            return replace(result, dataset=dataset)
        if not plan.contents:
            return replace(result, dataset=Path(data))

    with lock_dataset(root):
        _recover_dataset(root, splits)
        # Another fix may have finished since the files were read.
        plan = plan_fix(_load_splits(data, decisions, options)[0], decisions, root)
        backup = apply_in_place(root, plan.contents) if plan.contents else None
    return FixResult(
        changes=plan.applied, unapplied=plan.unapplied, dataset=Path(data), backup=backup
    )


def _validate_mode(data: StrPath, options: FixOptions) -> None:
    has_output, is_in_place = options.get("out") is not None, options.get("in_place")
    if has_output and is_in_place:
        raise DarkmapError("pass either --out or --in-place, not both", kind="conflicting_options")
    if not (has_output or is_in_place or options.get("dry_run")):
        message = "pass --out DIR to write a fixed copy, --in-place, or --dry-run"
        raise DarkmapError(message, kind="invalid_option")
    if archive := filesystem.find_archive(data):
        message = "`fix` cannot edit or link to the files in an archive; extract it first"
        raise DarkmapError(message, kind="unsupported_format", file=archive)


def _load_splits(
    data: StrPath, review: Review, options: Mapping[str, Any]
) -> tuple[list[Split], dict[str, Any]]:
    """Load the splits that the audit read, and return them with the options that select them."""
    options = {key: value for key, value in options.items() if value is not None}
    # Only names are taken from the review. A path in it could lead outside the dataset.
    split_names = list(discover_dataset(Path(data)).splits)
    for key in ("valid", "train"):
        if len(names := find_split_names(split_names, str(review.run.get(key)))) == 1:
            options.setdefault(key, names[0])
    if review.run.get("fork") in list(FORKS):
        options.setdefault("fork", review.run["fork"])
    if review.run.get("image_sizes_from") == "images":
        options.setdefault("image_sizes_from", "images")

    problems = ProblemList()
    dataset = load_dataset(data, options, problems=problems)
    require_editable_format(dataset)
    layout_options = BOX_LAYOUT_OPTION_NAMES - get_dataset_layout_options(dataset)
    reason = "does not apply, because the dataset's format defines its box layout"
    reject_inapplicable_options(options, layout_options, reason)
    splits, training_error = collect_splits(data, dataset, problems, options)
    if training_error and any(item.split == "train" and item.action for item in review.accepted):
        raise training_error
    return [_measure_images(split) for split in splits], options


def _measure_images(split: Split) -> Split:
    """Read the sizes of the images of `split`, if its pixel boxes need them."""
    has_sizes = split.truth.image_sizes is not None and not split.prefers_measured_sizes
    if has_sizes or split.truth.box_format == "yolo" or not split.truth.image_paths:
        return split
    sizes = np.full((len(split.images), 2), np.nan)
    for image, path in enumerate(split.images):
        with suppress(DarkmapError):  # the audit reports it
            sizes[image] = read_image_header(path)[:2]
    return replace(split, measured_sizes=sizes)


def _recover_dataset(root: Path, splits: Sequence[Split]) -> None:
    """Undo the unfinished fixes of the dataset in `root`. The caller holds its lock."""
    if not (backups := find_pending_backups(root)):
        return
    files = (file for split in splits for file in (*split.dataset.files, *split.truth.image_paths))
    directories = {Path(parent).resolve() for parent in set(map(os.path.dirname, files))}

    def is_in_dataset(path: Path) -> bool:
        directory = path.parent.resolve()
        return directory in directories or directory.is_relative_to(root.resolve())

    for backup in reversed(backups):
        roll_back_pending(root, backup, is_in_dataset)
        log.warning(f"restored the files that the interrupted fix {backup.name} had changed")
