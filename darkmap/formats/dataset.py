"""`Dataset`, and the protocol by which a format's module reads one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from darkmap.boxes import BoolArray, FloatArray, IndexArray, Truth
from darkmap.errors import ProblemList
from darkmap.files import StrPath
from darkmap.formats.dataset_options import DatasetOptions
from darkmap.models.darknet.forks import FORKS, Fork
from darkmap.scoring.options import ProtocolName

if TYPE_CHECKING:
    from darkmap.formats.interpretations import Interpretation, Layout

MISSING_IMAGE = "missing image"


class Location(NamedTuple):
    """Where a box was read. `index` counts the records of `file` from 0."""

    file: str | None
    line: int | None = None
    index: int | None = None  # type: ignore[assignment]
    annotation_id: int | float | str | None = None


class Exclusion(NamedTuple):
    """A file or image that is not evaluated. `reason` is a noun phrase that can be counted."""

    name: str
    reason: str


@dataclass(frozen=True)
class Origins:
    """The source of each box and of each image of a `Truth`."""

    files: Sequence[StrPath | None]
    file_index: IndexArray  # of each box, in `files`
    line: IndexArray  # of each box; 0 if unknown
    _: KW_ONLY
    index: IndexArray | None = None  # of each box, among the records of its file
    annotation_ids: Sequence[int | float | str | None] = ()  # of each box
    is_polygon: BoolArray | None = None  # of each box; set for YOLO labels only
    label_files: Sequence[StrPath | None] = ()  # of each image; empty if one file has all labels
    list_entries: Sequence[tuple[str, int | None]] = ()  # the file and line that list each image
    # `Truth` has sizes and paths only if every image does. These have them for any that do.
    stated_sizes: FloatArray | None = None  # of each image; 0 if unknown
    image_files: Sequence[str | None] = ()  # of each image; None if it is missing

    def select(self, is_selected_box: BoolArray, image_indices: Sequence[int]) -> Origins:
        """Keep the boxes of `is_selected_box` and the images of `image_indices`."""
        rows, sizes = np.flatnonzero(is_selected_box), self.stated_sizes
        return replace(
            self,
            file_index=self.file_index[rows],
            line=self.line[rows],
            index=None if self.index is None else self.index[rows],
            annotation_ids=_select_items(self.annotation_ids, rows.tolist()),
            is_polygon=None if self.is_polygon is None else self.is_polygon[rows],
            label_files=_select_items(self.label_files, image_indices),
            list_entries=_select_items(self.list_entries, image_indices),
            stated_sizes=None if sizes is None else sizes[list(image_indices)],
            image_files=_select_items(self.image_files, image_indices),
        )


class ImageSelection(NamedTuple):
    """All the images that a dataset's files list, and the `indices` of the evaluated ones."""

    names: Sequence[str]
    ids: Sequence[int | str]
    indices: Sequence[int]


@dataclass(frozen=True, kw_only=True)
class DatasetInfo:
    """What `load_dataset` selected and read. It is empty for ground truth in memory."""

    path: StrPath | None = None  # as the caller gave it
    format: str | None = None  # a key of FORMATS
    split: str | None = None
    splits: Sequence[str] = ()  # all that the dataset declares
    is_default_split: bool = False  # whether darkmap selected the split, and not the caller
    file: Path | None = None  # the file or directory that defines the split
    names_file: StrPath | None = None
    list_file: StrPath | None = None  # the list or directory that selected the images
    has_model_class_order: bool = False  # whether the format orders classes as the model does

    @property
    def other_splits(self) -> list[str]:
        """The splits that the caller may have meant. There are none if it named one."""
        return [split for split in self.splits if self.is_default_split and split != self.split]


@dataclass(frozen=True)
class Dataset:
    """The ground truth of one split, and what its files state beyond the boxes."""

    truth: Truth
    protocol: ProtocolName  # the default for its format
    files: Sequence[StrPath] = ()  # every file that was read
    image_ids: Sequence[int | str] = ()  # COCO's
    category_ids: Sequence[int | str] = ()  # COCO's
    _: KW_ONLY
    first_pixel: int | None = 0  # in its files; None if the format does not define it
    layouts: Sequence[Interpretation[Layout[Truth]]] = ()  # if ambiguous; `truth` is the first
    origins: Origins | None = None
    notes: Mapping[ProtocolName, str] = field(default_factory=dict)  # warnings by protocol
    exclusions: Sequence[Exclusion] = ()
    selection: ImageSelection | None = None  # None if every listed image is evaluated
    info: DatasetInfo = DatasetInfo()

    @property
    def missing_images(self) -> list[str]:
        return [name for name, reason in self.exclusions if reason == MISSING_IMAGE]

    def describe(self) -> dict[str, Any]:
        """Return the format, split and file that were read, and the exclusion counts, for JSON."""
        reason_counts = Counter(reason for _, reason in self.exclusions)
        if not self.truth.image_paths:  # the labels of missing images were evaluated
            del reason_counts[MISSING_IMAGE]
        return {
            "format": self.info.format,
            "split": self.info.split,
            "file": self.info.file and self.info.file.as_posix(),
            "excluded": dict(reason_counts),
        }

    def get_location(self, row: int) -> Location:
        """Return the source of the box at `row` of `truth`."""
        if (origins := self.origins) is None:
            return Location(str(self.files[0]) if self.files else None)
        return Location(
            str(origins.files[origins.file_index[row]]),
            int(origins.line[row]) or None,
            None if origins.index is None else int(origins.index[row]),
            origins.annotation_ids[row] if len(origins.annotation_ids) else None,
        )

    def get_label_file(self, image: int) -> str | None:
        """Return the file with the labels of `image`, which may have those of all images."""
        if self.origins and self.origins.label_files:
            file = self.origins.label_files[image]
        else:
            file = self.files[0] if self.files else None
        return None if file is None else str(file)

    def get_list_entry(self, image: int) -> tuple[str, int | None] | None:
        """Return the list file and line that name `image`, or its directory and None."""
        entries = self.origins.list_entries if self.origins else ()
        return entries[image] if entries else None

    def select_images(self, indices: Sequence[int]) -> Dataset:
        """Keep only the images at `indices`, which must be ascending."""
        names = self.truth.image_names
        selection = self.selection or ImageSelection(names, self.image_ids, ())
        listed_indices = _select_items(selection.indices, indices) or list(indices)
        layouts = [
            layout._replace(
                value=replace(layout.value, boxes=layout.value.boxes.select_images(indices))
            )
            for layout in self.layouts
        ]
        is_selected_box = np.isin(self.truth.image, indices)
        return replace(
            self,
            truth=self.truth.select_images(indices),
            image_ids=_select_items(self.image_ids, indices),
            layouts=layouts,
            origins=self.origins and self.origins.select(is_selected_box, indices),
            selection=selection._replace(indices=listed_indices),
        )


@dataclass(frozen=True)
class SplitFiles:
    """The files of one split, as `DatasetFormat.find_splits` locates them."""

    path: Path  # the file or directory that messages name
    label_files: Sequence[Path] = ()  # if each image has its own
    subset: str | None = None  # the split's key within `path`; None reads all of `path`
    image_list: Path | None = None  # a list or directory that selects the split's images
    image_directories: Sequence[Path] = ()  # where the exporter writes the images
    is_default_candidate: bool = True  # False if the split is evaluated only on request


@dataclass(frozen=True)
class ReadContext:
    """What `DatasetFormat.read_split` needs besides the files."""

    problems: ProblemList = field(default_factory=ProblemList)  # errors that do not stop reading
    options: DatasetOptions = field(default_factory=DatasetOptions)
    fork: Fork = FORKS["alexeyab"]
    root: Path | None = None  # the directory or archive that was given as the dataset
    skip_missing: bool = False  # whether a missing image is excluded, instead of a problem
    reports_all_problems: bool = False  # whether to list each problem, instead of a summary


class DatasetFormat(Protocol):
    """The functions of a format's module. `registry.FORMATS` has a row for each module."""

    def find_splits(self, path: Path, /) -> Mapping[str, SplitFiles] | None:
        """Locate the splits of the file or directory `path`, or return None for another format.

        A key is the exporter's name for the split, or "" if the dataset has no splits.
        """

    def read_split(self, files: SplitFiles, context: ReadContext, /) -> Dataset:
        """Read the ground truth in `files`."""


def _select_items[Item](items: Sequence[Item], indices: Sequence[int]) -> Sequence[Item]:
    """Return the `items` at `indices`. An optional column that is empty stays empty."""
    return [items[index] for index in indices] if len(items) else ()
