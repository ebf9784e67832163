"""Detections as their source provides them, before alignment with a dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

from darkmap.boxes import Detections, FloatArray
from darkmap.files import StrPath
from darkmap.formats.interpretations import Interpretation, Layout, make_explicit_layouts

if TYPE_CHECKING:
    from darkmap.models.postprocessing import Postprocessing


class Key(NamedTuple):
    """The id and the name by which a source refers to an image or a class."""

    id: int | str | None = None
    name: str | None = None

    def __str__(self) -> str:
        return repr(self.id if self.name is None else self.name)


@dataclass(frozen=True)
class ModelClasses:
    """What a model states about its classes."""

    class_count: int | None  # None for a Python function, which does not declare it
    names: Sequence[str] = ()  # from the model's metadata
    file: StrPath | None = None  # the .cfg or .onnx file
    line: int | None = None  # of `classes=`
    postprocessing: Postprocessing | None = None  # for NMS of the classes that `rename` merges


@dataclass(frozen=True)
class RawDetections:
    """In each of `layouts`, `image` indexes `image_keys` and `class_id` indexes `class_keys`."""

    layouts: Sequence[Interpretation[Layout[Detections]]]
    image_keys: Sequence[Key] | None = None  # None if images are numbered as in the ground truth
    class_keys: Sequence[Key] | None = None  # None if classes are
    files: Sequence[StrPath] = ()
    has_category_ids: bool = False  # otherwise, a class id is an index into a list of names
    first_pixel: int | None = 0  # None if the format does not define it
    is_voc_results: bool = False
    is_array: bool = False
    source_name: str = "detections"  # the prefix of messages
    model: ModelClasses | None = None  # set if a model has just produced the detections
    image_sizes: FloatArray | None = None  # of the images as the model decoded them

    @classmethod
    def from_model(
        cls, detections: Detections, model: ModelClasses, image_sizes: FloatArray
    ) -> Self:
        """Wrap the `detections` of `model` on a dataset whose images have `image_sizes`."""
        return cls(
            make_explicit_layouts(detections),
            source_name=str(model.file or "model"),
            model=model,
            image_sizes=image_sizes,
        )
