"""The interface that every source of detections implements."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from darkmap.files import StrPath
from darkmap.formats.dataset import Dataset
from darkmap.formats.raw_detections import RawDetections

if TYPE_CHECKING:
    from darkmap.inference.detector import InferenceResult

type ProgressCallback = Callable[[int], object] | None
type Options = Mapping[str, Any]


@dataclass(frozen=True)
class SourceInfo:
    """The provenance of a set of detections, which `Result.run` records.

    Attributes
    ----------
    files
        The paths that the user named, by their key in `Result.run`.
    pipeline
        The model, its preprocessing, NMS and engine. Empty for saved detections.
    skipped_images
        The missing or unreadable images that a model did not run on. None for saved detections.
    """

    files: Mapping[str, StrPath] = field(default_factory=dict)
    pipeline: Mapping[str, object] = field(default_factory=dict)
    skipped_images: Sequence[str] | None = None

    def to_dict(self) -> dict[str, object]:
        entries: dict[str, object] = {key: str(path) for key, path in self.files.items()}
        entries |= self.pipeline
        if self.skipped_images is not None:
            entries["skipped"] = list(self.skipped_images)
        return entries


@dataclass(frozen=True)
class SourceOutput:
    """The detections of one source, before they are aligned with the ground truth.

    Attributes
    ----------
    dataset
        The dataset that `detections` cover. It lacks any images that a model skipped.
    options
        The options of the source, including its own class names.
    input_paths
        Every file that was read to produce `detections`.
    inference
        The details of the forward passes, if the source is a model.
    """

    dataset: Dataset
    detections: RawDetections
    info: SourceInfo
    options: Options
    input_paths: Sequence[StrPath] = ()
    inference: InferenceResult | None = None


class DetectionSource(Protocol):
    """A model, a file or arrays, validated against a dataset and ready to produce detections."""

    @property
    def name(self) -> str:
        """The source's path, or a description if it has none."""

    @property
    def is_model(self) -> bool:
        """Whether `read_detections` runs a model on the images."""

    @property
    def supported_options(self) -> frozenset[str]:
        """The names of the source-specific options that apply to this source."""

    @property
    def input_paths(self) -> Sequence[StrPath]:
        """The files that the source reads, which no output may replace."""

    def read_detections(self, dataset: Dataset, progress: ProgressCallback = None) -> SourceOutput:
        """Return the detections on `dataset`. A model passes image counts to `progress`."""
