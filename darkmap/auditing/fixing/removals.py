"""Turn accepted findings about images and invalid rows into edits."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from darkmap.auditing.findings import SPLIT_TITLES, Finding
from darkmap.auditing.fingerprints import decode_reduced_image
from darkmap.auditing.fixing.edits import ChangeSet
from darkmap.auditing.fixing.lookup import (
    PathIndex,
    PathMatcher,
    create_stale_error,
)
from darkmap.auditing.identity import get_row_excerpt
from darkmap.auditing.splits import Split
from darkmap.datasets.image_sets import read_image_set
from darkmap.errors import DarkmapError, Problem
from darkmap.files import read_bytes, read_lines
from darkmap.formats.darknet_data import DataFile
from darkmap.formats.names import match_paths
from darkmap.formats.registry import FORMATS
from darkmap.images import MAX_IMAGE_BYTES

_READER_KINDS = ("missing_image", "label_without_image", "bad_row")


class RemovalPlanner:
    """Adds the removals from `split` to `changes`. `image_indexes` has each split's images."""

    def __init__(
        self,
        split: Split,
        image_indexes: Mapping[str, PathIndex],
        matcher: PathMatcher,
        changes: ChangeSet,
    ) -> None:
        self._split, self._dataset = split, split.dataset
        self._image_indexes, self._matcher, self._changes = image_indexes, matcher, changes
        self._removed_images = changes.removed_images[split.role]
        self._problem_index = PathIndex([problem.file or "" for problem in split.problems], matcher)
        self._used_problems: set[int] = set()

    def plan_removal(self, finding: Finding) -> Finding:
        """Plan the removal that `finding` proposes, and return it with its current location."""
        if finding.kind in _READER_KINDS:
            problem = self._find_problem(finding)
            self._plan_problem_removal(problem)
            return replace(finding, file=problem.file, line=problem.line)
        image = self._find_image(finding)
        path, label_file = self._split.images[image], self._dataset.get_label_file(image)
        list_file, line = self._dataset.get_list_entry(image) or (None, None)
        if not self._matcher.matches_any(finding.file, (list_file, label_file, path)):
            raise create_stale_error(finding, f"the image is listed in {list_file or label_file}")
        if finding.kind == "unreadable_image" and _is_readable(path):
            raise create_stale_error(finding, f"{path} is readable now")
        self._removed_images.add(image)
        if list_file and line:
            self._delete_list_line(list_file, line)
        elif not self._remove_from_annotations(self._split.truth.image_names[image], image):
            self._changes.deleted_files.update(filter(None, (path, label_file)))
        return replace(finding, file=list_file or label_file or path, line=line, image=path)

    def require_other_copy(self, finding: Finding) -> None:
        """Reject the removal of a copy if the image that it repeats is no longer listed."""
        role = finding.other_split or ("train" if finding.kind == "leak" else finding.split)
        if finding.kind not in ("leak", "duplicate_image") or role not in self._image_indexes:
            return
        duplicate_indices = set(self._image_indexes[role].find_indices(finding.other_image))
        is_same_entry = role == finding.split and duplicate_indices == set(
            self._find_images(finding)
        )
        if len(duplicate_indices) < 1 + is_same_entry:
            raise create_stale_error(
                finding, f"its copy {finding.other_image} is not in the {SPLIT_TITLES[role]} split"
            )

    def _find_images(self, finding: Finding) -> list[int]:
        return self._image_indexes[self._split.role].find_indices(finding.image)

    def _find_image(self, finding: Finding) -> int:
        if not (images := self._find_images(finding)):
            raise create_stale_error(finding, f"{finding.image} is not in the split")
        # The audit reports all but the first of the entries that list one file.
        return next(
            (image for image in images[::-1] if image not in self._removed_images), images[0]
        )

    def _find_problem(self, finding: Finding) -> Problem:
        """Return the reader's current problem that `finding` reported."""
        problems = self._split.problems

        def is_same_problem(problem: Problem) -> bool:
            if problem.kind != finding.kind:
                return False
            if problem.kind == "bad_row":
                return get_row_excerpt(problem.message) == get_row_excerpt(finding.message)
            return problem.kind == "label_without_image" or problem.image == finding.image

        indices = [
            index
            for index in self._problem_index.find_indices(finding.file)
            if index not in self._used_problems and is_same_problem(problems[index])
        ]
        if not indices:
            raise create_stale_error(finding, "the file has changed since the audit")
        index = next((i for i in indices if problems[i].line == finding.line), indices[0])
        self._used_problems.add(index)
        return problems[index]

    def _plan_problem_removal(self, problem: Problem) -> None:
        assert problem.file is not None
        if problem.kind == "bad_row" and problem.line:
            self._changes.get_edits(problem.file).deleted_lines.add(problem.line)
        elif problem.kind == "missing_image" and problem.line and self._lists_images:
            self._delete_list_line(problem.file, problem.line)
            if label_file := self._split.missing_image_labels.get(problem.image or ""):
                self._changes.deleted_files.add(label_file)
        elif not (problem.image and self._remove_from_annotations(problem.image)):
            self._changes.deleted_files.add(problem.file)

    @property
    def _lists_images(self) -> bool:
        return FORMATS[self._dataset.info.format or ""].lists_images

    def _remove_from_annotations(self, image_name: str, image: int | None = None) -> bool:
        """Remove `image_name` from the split's image set or COCO file. Return False if neither."""
        info = self._dataset.info
        if self._lists_images:
            return False
        if lines := self._image_set_lines.get(image_name):
            self._changes.list_lines[str(info.list_file)].update(lines)
        elif info.format == "coco":
            file = self._dataset.get_label_file(0) or str(info.file)
            image_id = (
                self._image_ids[image_name] if image is None else self._dataset.image_ids[image]
            )
            self._changes.get_edits(file).removed_image_ids.add(image_id)
        return bool(lines) or info.format == "coco"

    @cached_property
    def _image_ids(self) -> dict[str, int | str]:
        selection, truth = self._dataset.selection, self._split.truth
        names, ids = selection[:2] if selection else (truth.image_names, self._dataset.image_ids)
        return dict(zip(names, ids, strict=True))

    @cached_property
    def _image_set_lines(self) -> dict[str, list[int]]:
        """The lines of the split's image set, such as VOC's val.txt, by image name."""
        list_file, selection = self._dataset.info.list_file, self._dataset.selection
        if list_file is None or not Path(list_file).is_file():
            return {}
        names = selection.names if selection else self._split.truth.image_names
        entries = read_image_set(Path(list_file))
        lines: dict[str, list[int]] = {}
        for (line, _), indices in zip(
            entries, match_paths([e[1] for e in entries], names), strict=True
        ):
            if line and indices:
                lines.setdefault(names[indices[0]], []).append(line)
        return lines

    def _delete_list_line(self, list_file: str, line: int) -> None:
        self._changes.list_lines[list_file].add(line)
        if self._difficult_lines:
            difficult_file, paired_lines = self._difficult_lines
            self._changes.list_lines[difficult_file].add(paired_lines[line])

    @cached_property
    def _difficult_lines(self) -> tuple[str, dict[int, int]] | None:
        """Darknet's `difficult` list, and its line for each line of `valid`."""
        info = self._dataset.info
        if not (difficult_file := find_difficult_list(self._split)):
            return None
        valid_lines, difficult_lines = (
            [line for line, text in read_lines(file) if not text.startswith("#")]
            for file in (str(info.list_file), difficult_file)
        )
        if len(valid_lines) != len(difficult_lines):
            message = f"its lines do not pair with those of {info.list_file}"
            raise DarkmapError(message, kind="invalid_file", file=difficult_file)
        return str(difficult_file), dict(zip(valid_lines, difficult_lines, strict=True))


def find_difficult_list(split: Split) -> Path | None:
    """Return the `difficult` list of a .data file, if it is paired with the list of `split`."""
    info = split.dataset.info
    if info.format != "darknet" or (info.split or "").lower() != "valid" or info.file is None:
        return None
    data_file = DataFile(info.file)
    return (
        data_file.resolve_key("difficult", "a list") if data_file.get_value("difficult") else None
    )


def _is_readable(path: str) -> bool:
    try:
        decode_reduced_image(read_bytes(path, MAX_IMAGE_BYTES), path, 1)
    except DarkmapError:
        return False
    return True
