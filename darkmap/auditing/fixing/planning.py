"""Turn a review's accepted findings into new file contents, without writing any."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from darkmap.auditing.findings import Finding
from darkmap.auditing.fixing.coco import edit_coco_file
from darkmap.auditing.fixing.edits import ChangeSet, FileEdits
from darkmap.auditing.fixing.label_changes import ImageLabelPlanner, find_equal_rows
from darkmap.auditing.fixing.lookup import (
    PathIndex,
    PathMatcher,
    create_conflict_error,
    create_stale_error,
)
from darkmap.auditing.fixing.removals import RemovalPlanner
from darkmap.auditing.fixing.text_files import delete_lines
from darkmap.auditing.fixing.voc import edit_voc_file
from darkmap.auditing.fixing.yolo import edit_yolo_file
from darkmap.auditing.review import Review
from darkmap.auditing.splits import Split
from darkmap.auditing.transaction import resolve_parent
from darkmap.datasets import Dataset
from darkmap.errors import DarkmapError, ProblemList
from darkmap.files import compute_sha256, read_bytes
from darkmap.formats.dataset_yaml import DatasetYaml
from darkmap.formats.registry import FORMATS

YOLO_FORMATS = ("darknet", "ultralytics", "yolo")
EDITABLE_FORMATS = (*YOLO_FORMATS, "coco", "voc")

_MAX_FILE_BYTES = 1 << 32

type _Editor = Callable[[bytes, FileEdits, str], bytes]


class FixPlan(NamedTuple):
    """The outcome of a review. In `contents`, None deletes the file."""

    applied: list[Finding]
    unapplied: list[Finding]
    changes: ChangeSet
    contents: dict[Path, bytes | None]


def plan_fix(splits: Sequence[Split], review: Review, root: Path) -> FixPlan:
    """Check the decisions of `review` against `splits`, and compute the files that change.

    Raise one error with every stale or conflicting decision.
    """
    problems, changes, matcher = ProblemList(), ChangeSet(), PathMatcher(root)
    accepted = _list_distinct_findings(review, problems)
    image_indexes = {split.role: PathIndex(split.images, matcher) for split in splits}
    findings_by_split: dict[str, list[Finding]] = {split.role: [] for split in splits}
    unapplied = []
    for finding in accepted:
        with problems.collect():
            if finding.action is None:
                unapplied.append(finding)
            elif finding.split in findings_by_split:
                _require_audited_images(finding, splits, image_indexes)
                findings_by_split[finding.split].append(finding)
            else:
                reason = (
                    f"there is no split {finding.split!r}; pass the audit's --valid and --train"
                )
                raise create_stale_error(finding, reason)

    applied: list[Finding] = []
    contents: dict[Path, bytes | None] = {}
    editors: dict[str, _Editor] = {}
    for split in splits:
        if findings := findings_by_split[split.role]:
            require_editable_format(split.dataset)
            applied += _plan_split(split, findings, image_indexes, matcher, changes, problems)
            editors = dict.fromkeys(changes.label_files, _select_editor(split.dataset)) | editors
    _reject_shared_removals(splits, changes, problems)
    _protect_used_files(splits, changes, problems)
    problems.raise_if_any()
    for file, edits in changes.label_files.items():
        data = read_bytes(file, _MAX_FILE_BYTES) if Path(file).exists() else b""
        contents[Path(file)] = editors[file](data, edits, file)
    for file, lines in changes.list_lines.items():
        contents[Path(file)] = delete_lines(read_bytes(file, _MAX_FILE_BYTES), lines)
    contents |= dict.fromkeys(map(Path, sorted(changes.deleted_files)))
    return FixPlan(applied, unapplied, changes, contents)


def require_editable_format(dataset: Dataset) -> None:
    """Raise an error unless `fix` has an editor for the format of `dataset`."""
    if (name := dataset.info.format) not in EDITABLE_FORMATS:
        title = FORMATS[name].title if name else "a directory of images"
        message = f"`fix` edits YOLO, COCO and VOC datasets, but this one is {title}"
        raise DarkmapError(message, kind="unsupported_format", file=dataset.info.file)


def _list_distinct_findings(review: Review, problems: ProblemList) -> list[Finding]:
    """Return the accepted findings once each, and report an id with two decisions."""
    rejected_ids = {finding.id for finding in review.rejected} - {""}
    findings = list(dict.fromkeys(review.accepted))
    for finding in findings:
        if finding.id in rejected_ids:
            reason = f"the finding {finding.id} is both accepted and rejected"
            problems.extend(create_conflict_error(finding, reason).problems)
    return findings


def _plan_split(
    split: Split,
    findings: Sequence[Finding],
    image_indexes: dict[str, PathIndex],
    matcher: PathMatcher,
    changes: ChangeSet,
    problems: ProblemList,
) -> list[Finding]:
    removals = RemovalPlanner(split, image_indexes, matcher, changes)
    applied, findings_by_image = [], defaultdict(list)
    for finding in findings:
        with problems.collect():
            if finding.action in ("remove_image", "delete_row"):
                removals.require_other_copy(finding)
                applied.append(removals.plan_removal(finding))
            elif images := image_indexes[split.role].find_indices(finding.image):
                # COCO can list one file as several images, each with its own labels.
                labeled = (image for image in images if find_equal_rows(split, image, finding))
                findings_by_image[next(labeled, images[0])].append(finding)
            else:
                raise create_stale_error(finding, f"{finding.image} is not in the split")
    for image, image_findings in findings_by_image.items():
        planner = ImageLabelPlanner(split, image, matcher, changes)
        applied += planner.plan_changes(image_findings, problems)
    return applied


def _reject_shared_removals(
    splits: Sequence[Split], changes: ChangeSet, problems: ProblemList
) -> None:
    """Report a removal from one split that would also change the other."""
    infos = [split.dataset.info for split in splits]
    defining_files = [os.path.realpath(str(info.list_file or info.file)) for info in infos]
    coco_files = (file for file, edits in changes.label_files.items() if edits.removed_image_ids)
    for file in (*changes.list_lines, *coco_files):
        if defining_files.count(os.path.realpath(file)) > 1:
            message = (
                "both splits use this file, so an image cannot be removed from only one of them; "
                "give each split its own list or directory"
            )
            problems.extend(DarkmapError(message, kind="unsupported_edit", file=file).problems)


def _protect_used_files(splits: Sequence[Split], changes: ChangeSet, problems: ProblemList) -> None:
    """Keep the label files of the remaining images, and report the deletion of such an image."""
    if not changes.deleted_files:
        return
    used_images, used_labels = set[Path](), set[Path]()
    for split in splits:
        for image, path in enumerate(split.truth.image_paths):
            if image not in changes.removed_images[split.role]:
                used_images |= {resolve_parent(path), Path(path).resolve()}
                if label_file := split.dataset.get_label_file(image):
                    used_labels |= {resolve_parent(label_file), Path(label_file).resolve()}
    for file in sorted(changes.deleted_files):
        if resolve_parent(file) in used_labels:  # a.jpg and a.png share a.txt
            changes.deleted_files.remove(file)
        elif resolve_parent(file) in used_images:
            message = (
                "the other split or a symbolic link uses this image too, so it cannot be deleted; "
                "give each split its own list or files"
            )
            problems.extend(DarkmapError(message, kind="unsupported_edit", file=file).problems)


def _require_audited_images(
    finding: Finding, splits: Sequence[Split], image_indexes: dict[str, PathIndex]
) -> None:
    """Reject `finding` if one of its images has other contents than the audit read."""
    paths_by_role = {split.role: split.truth.image_paths for split in splits}
    for role, reviewed_path, digest in (
        (finding.split, finding.image, finding.image_digest),
        (finding.other_split or "", finding.other_image, finding.other_image_digest),
    ):
        if digest and (paths := paths_by_role.get(role)):
            for image in image_indexes[role].find_indices(reviewed_path)[:1]:
                if not (compute_sha256(Path(paths[image])) or "").startswith(digest):
                    reason = f"{paths[image]} is not the image that the audit read"
                    raise create_stale_error(finding, reason)


def _select_editor(dataset: Dataset) -> _Editor:
    if dataset.info.format not in YOLO_FORMATS:
        return edit_coco_file if dataset.info.format == "coco" else edit_voc_file
    names_file = str(dataset.info.names_file)
    is_yaml = names_file.lower().endswith((".yaml", ".yml"))
    keypoint_value_count = DatasetYaml(names_file).get_keypoint_value_count() if is_yaml else 0
    return lambda data, edits, _file: edit_yolo_file(data, edits, keypoint_value_count)
