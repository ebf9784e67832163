"""FileSource and ArraySource: detections that were computed before the run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import PurePath
from typing import Any, Self

from darkmap.alignment import uses_box_layout
from darkmap.alignment.arrays import read_array_detections
from darkmap.files import StrPath, is_path
from darkmap.formats.dataset import Dataset
from darkmap.formats.options import FileOptions
from darkmap.formats.raw_detections import RawDetections
from darkmap.formats.saved_detections import DetectionReader
from darkmap.options import select_options
from darkmap.sources.base import Options, ProgressCallback, SourceInfo, SourceOutput
from darkmap.sources.validation import (
    CLASS_OPTION_NAMES,
    DETECTION_OPTION_NAMES,
    get_dataset_layout_options,
)


class _SavedSource(ABC):
    """Detections that are read on construction, so that they are validated before a model runs."""

    is_model = False

    def __init__(self, dataset: Dataset, detections: RawDetections, options: Options) -> None:
        self._dataset, self._detections, self._options = dataset, detections, options

    @property
    def supported_options(self) -> frozenset[str]:
        names = CLASS_OPTION_NAMES | DETECTION_OPTION_NAMES
        if uses_box_layout(self._dataset, self._detections, self._options.get("boxes")):
            names |= {"boxes"}
        if not self._has_text_rows:
            names -= {"score_column"}
        return names | get_dataset_layout_options(self._dataset)

    @property
    def _has_text_rows(self) -> bool:
        """Whether the detections are YOLO or plain text, whose score column may vary."""
        suffixes = {PurePath(path).suffix.lower() for path in self._detections.files}
        return suffixes == {".txt"} and not self._detections.is_voc_results

    @property
    def input_paths(self) -> Sequence[StrPath]:
        names = self._options.get("names")
        return [*self._detections.files, *([names] if is_path(names) else [])]

    def read_detections(self, dataset: Dataset, progress: ProgressCallback = None) -> SourceOutput:
        detections = self._detections if dataset is self._dataset else self._read_again(dataset)
        truth_file = {} if dataset.info.path is None else {"truth": dataset.info.path}
        info = SourceInfo(truth_file | self._describe_files())
        return SourceOutput(dataset, detections, info, self._options, self.input_paths)

    def _describe_files(self) -> dict[str, StrPath]:
        return {}

    @abstractmethod
    def _read_again(self, dataset: Dataset) -> RawDetections:
        """Read the detections against `dataset`, a subset of the original one."""


class FileSource(_SavedSource):
    """Saved detections in any format that `formats.saved_detections` reads."""

    def __init__(
        self, path: StrPath, reader: DetectionReader, options: Options, dataset: Dataset
    ) -> None:
        self._path, self._reader = path, reader
        super().__init__(
            dataset, reader.read(dataset, select_options(options, FileOptions)), options
        )

    @classmethod
    def start_reading(cls, path: StrPath, options: Options) -> Callable[[Dataset], Self]:
        """Start parsing `path` on a thread. Return a function that completes the source."""
        return partial(cls, path, DetectionReader(path), options)

    @property
    def name(self) -> str:
        return str(self._path)

    @property
    def input_paths(self) -> Sequence[StrPath]:
        return [self._path, *super().input_paths]

    def _describe_files(self) -> dict[str, StrPath]:
        return {"detections": self._path}

    def _read_again(self, dataset: Dataset) -> RawDetections:
        return self._reader.read(dataset, select_options(self._options, FileOptions))


class ArraySource(_SavedSource):
    """Detections in memory, in any form that `darkmap.score` accepts."""

    name = "detections"

    def __init__(
        self, arrays: Any, options: Options, dataset: Dataset, detections: RawDetections
    ) -> None:
        self._arrays = arrays
        super().__init__(dataset, detections, options)

    @classmethod
    def create(cls, arrays: Any, options: Options, dataset: Dataset) -> Self:
        """Read `arrays` against the images and classes of `dataset`."""
        return cls(arrays, options, dataset, read_array_detections(arrays, dataset, options))

    @property
    def supported_options(self) -> frozenset[str]:
        return super().supported_options | {"boxes"}

    def _read_again(self, dataset: Dataset) -> RawDetections:
        return read_array_detections(self._arrays, dataset, self._options)
