"""Load the splits of an audit, collecting their problems instead of raising them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from darkmap import filesystem
from darkmap.auditing.findings import LIKELY_CERTAINTY, LOW_CERTAINTY, SPLIT_TITLES, Finding
from darkmap.auditing.geometry import normalize_boxes
from darkmap.auditing.identity import ImageKeys
from darkmap.boxes import FloatArray, IndexArray, Truth
from darkmap.datasets import Dataset, load_training_split
from darkmap.errors import DarkmapError, ProblemList, format_count
from darkmap.files import StrPath
from darkmap.formats.indexing import group_rows
from darkmap.formats.registry import FORMATS
from darkmap.formats.yolo_labels import get_label_path
from darkmap.paths import get_split_kind, normalize_path

# Where more images than this have no label file, they are probably background on purpose.
_MAX_UNLABELED_FRACTION = 0.1


@dataclass(frozen=True, eq=False)
class Split:
    """One split of a dataset. `role` is "valid" or "train"."""

    role: str
    dataset: Dataset
    problems: ProblemList = field(default_factory=ProblemList)
    measured_sizes: FloatArray | None = None  # of the image files; NaN where unreadable
    prefers_measured_sizes: bool = False  # whether pixel boxes refer to those, not to stated sizes
    _label_directories: dict[PurePosixPath, PurePosixPath] = field(default_factory=dict, init=False)

    @property
    def truth(self) -> Truth:
        return self.dataset.truth

    @property
    def images(self) -> Sequence[str]:
        """The path of each image, or its name if the images were not found."""
        return self.truth.image_paths or self.truth.image_names

    @cached_property
    def image_indices(self) -> dict[str, int]:
        """The first index of each of `images`."""
        return {image: index for index, image in reversed(list(enumerate(self.images)))}

    @cached_property
    def class_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.truth.class_names)}

    @cached_property
    def image_keys(self) -> ImageKeys:
        return ImageKeys(self.images)

    @cached_property
    def image_sizes(self) -> FloatArray:
        """The width and height that each image's boxes refer to, or NaN if unknown."""
        declared_sizes, measured = self.truth.image_sizes, self.measured_sizes
        if measured is not None and (declared_sizes is None or self.prefers_measured_sizes):
            return measured
        return np.full((len(self.images), 2), np.nan) if declared_sizes is None else declared_sizes

    @cached_property
    def corners(self) -> FloatArray:
        """The normalized xyxy box of each label, or NaN if its image's size is unknown."""
        return normalize_boxes(self.truth, self.image_sizes)

    @cached_property
    def rows_by_image(self) -> list[IndexArray]:
        return group_rows(self.truth.image, len(self.images))

    def format_image_count(self) -> str:
        return format_count(len(self.images), f"{SPLIT_TITLES[self.role]} image")

    def list_files(self) -> list[StrPath]:
        """Return the annotation files, lists and images of the split."""
        return [*self.dataset.files, *self.truth.image_paths]

    def with_boxes(self, truth: Truth) -> Split:
        """Return the split with the boxes of `truth`, another interpretation of the same rows."""
        updated_truth = replace(self.truth, boxes=truth.boxes, box_format=truth.box_format)
        return replace(self, dataset=replace(self.dataset, truth=updated_truth))

    @cached_property
    def missing_image_labels(self) -> dict[str, str]:
        """The YOLO label file of each missing image that has one, by the image's list entry."""
        texts = [p.image for p in self.problems if p.kind == "missing_image" and p.image]
        if not (texts and self.truth.box_format == "yolo"):
            return {}
        label_files = [self.dataset.get_label_file(image) for image in range(len(self.images))]
        # An entry may have a stale prefix, so only the name of its directory is compared.
        directories = defaultdict(set)
        for image, label_file in zip(self.images, label_files, strict=True):
            if label_file:
                directories[PurePosixPath(image).parent.name].add(PurePosixPath(label_file).parent)
        files_by_text, used_files = {}, set(label_files)
        for text in texts:
            path = PurePosixPath(normalize_path(text))
            candidates = (
                f"{directory / path.stem}.txt" for directory in directories[path.parent.name]
            )
            files = [
                file for file in candidates if file not in used_files and filesystem.is_file(file)
            ]
            if len(files) == 1:
                files_by_text[text] = files[0]
        return files_by_text

    def locate_label_file(self, image: int) -> str:
        """Return the label file of `image`, or the path at which to create its YOLO labels."""
        if label_file := self.dataset.get_label_file(image):
            return label_file
        path = PurePosixPath(self.images[image])
        if path.parent not in self._label_directories:  # the lookup scans the whole split
            label_path = PurePosixPath(get_label_path(image, self.dataset))
            self._label_directories[path.parent] = label_path.parent
        return f"{self._label_directories[path.parent] / path.stem}.txt"

    def has_image(self, path: str) -> bool:
        return bool(self.truth.image_paths) and path in self.image_indices

    def get_class_name(self, row: int) -> str:
        return self.truth.class_names[int(self.truth.class_id[row])]

    def list_labels(self, path: str) -> list[list[float]]:
        """Return the class index and normalized box of each label of the image `path`."""
        rows = self.rows_by_image[self.image_indices[path]]
        table = np.column_stack([self.truth.class_id[rows], self.corners[rows].round(5)])
        labels: list[list[float]] = table[np.isfinite(table).all(axis=1)].tolist()
        return labels

    def create_entry_finding(
        self, kind: str, image: int, message: str, certainty: float = 1.0
    ) -> Finding:
        """Create a finding at the list entry of `image`, or else at its label file."""
        path = self.images[image]
        entry = self.dataset.get_list_entry(image)
        file, line = entry or (self.dataset.get_label_file(image) or path, None)
        return Finding(kind, message, file, line, path, self.role, certainty)

    def check_files(self) -> Iterator[Finding]:
        """Yield the reader's problems, and the images that have no label file."""
        label_files = [self.dataset.get_label_file(image) for image in range(len(self.images))]
        has_file_per_image = self.dataset.origins and self.dataset.origins.label_files
        images = dict(zip(label_files, self.images, strict=True)) if has_file_per_image else {}
        missing_names = [p.image for p in self.problems if p.kind == "missing_image"]
        lacks_images = not self.truth.image_paths
        for problem in self.problems:
            if lacks_images and problem.kind in ("missing_image", "no_labels"):
                continue  # one finding reports them all
            path = problem.image or (images.get(problem.file) if problem.file else None)
            yield Finding(
                problem.kind, problem.message, problem.file, problem.line, path, self.role
            )
        if lacks_images and (names := self.images or missing_names):
            lists_images = FORMATS[self.dataset.info.format or ""].lists_images
            hint = "correct the list" if lists_images else "pass --images"
            message = (
                f"found none of the {SPLIT_TITLES[self.role]} images, such as {names[0]!r}, "
                f"so leaks, duplicates and corrupt images were not checked; {hint}"
            )
            file = self.dataset.info.list_file or self.dataset.info.file
            yield Finding("skipped_check", message, str(file), split=self.role)
        elif len(self.truth):
            unlabeled = [image for image, file in enumerate(label_files) if file is None]
            is_rare = len(unlabeled) <= max(_MAX_UNLABELED_FRACTION * len(self.images), 1)
            for image in unlabeled:
                message = f"{self.images[image]} has no label file, so it counts as background"
                certainty = LIKELY_CERTAINTY if is_rare else LOW_CERTAINTY
                yield self.create_entry_finding("image_without_label", image, message, certainty)


def collect_splits(
    data: StrPath, evaluated: Dataset, problems: ProblemList, options: Mapping[str, Any]
) -> tuple[list[Split], DarkmapError | None]:
    """Return the `evaluated` split of `data` with its `problems`, then any training split.

    If `data` declares a training split that cannot be read, that error is returned as well.
    """
    train, uses_measured = options.get("train"), options.get("image_sizes_from") == "images"
    is_training = get_split_kind(evaluated.info.split or "") == "train"
    role = "train" if is_training and options.get("valid") and train is None else "valid"
    splits = [Split(role, evaluated, problems, prefers_measured_sizes=uses_measured)]
    training_problems = ProblemList()
    try:
        training = load_training_split(data, train, options, problems=training_problems)
    except DarkmapError as error:
        if train is not None:
            raise
        return splits, error
    if training is not None and role == "valid":
        if train is not None:  # its images may be given only to find leaks
            training_problems[:] = [p for p in training_problems if p.kind != "no_labels"]
        splits.append(Split("train", training, training_problems, None, uses_measured))
        _remove_shared_orphans(splits)
    return splits, None


def _remove_shared_orphans(splits: Sequence[Split]) -> None:
    """Drop the orphan label files that another problem reports, as splits share directories."""
    reported_files = {file for split in splits for file in split.missing_image_labels.values()}
    for split in splits:
        split.problems[:] = [
            problem
            for problem in split.problems
            if problem.kind != "label_without_image"
            or problem.image
            or problem.file not in reported_files
        ]
        reported_files |= {p.file or "" for p in split.problems if p.kind == "label_without_image"}
