"""Build a `Dataset` from annotations that name their class, as in VOC, CVAT, LabelMe and CSV."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darkmap.boxes import Truth
from darkmap.errors import escape_control_characters, format_count, get_logger, quote_excerpt
from darkmap.formats.dataset import Dataset, Origins
from darkmap.formats.geometry import Corners, bound_boxes
from darkmap.formats.indexing import Numbering, sort_classes

log = get_logger(__name__)

_FLAG_VALUES = {"1": True, "true": True, "0": False, "false": False, "": False}
_FLAG_VALUES |= {"unspecified": False, "1.0": True, "0.0": False}
# A decimal comma; or thousands separators, if a different decimal separator makes them certain.
_LOCALIZED_NUMBER = re.compile(
    r"(?P<integer>-?\d+|-?\d{1,3}(?:(?P<separator>[\s.,'])\d{3})+)"
    r"(?!(?P=separator))[.,](?P<fraction>\d+(?:[eE][-+]?\d+)?)"
)


class Annotation(NamedTuple):
    """One object, and its location in the annotation file."""

    class_name: str
    corners: Corners  # in pixels, from 0
    is_difficult: bool = False
    line: int = 0  # 0 if unknown
    record_index: int = 0  # among the objects or shapes of its parent element


class AnnotatedImage(NamedTuple):
    name: str
    size: tuple[float, float]  # the stated width and height; 0 if unknown
    annotations: list[Annotation]


def build_dataset(
    images: Sequence[AnnotatedImage],
    files: Sequence[Path],
    *,
    has_file_per_image: bool,
    class_names: Sequence[str] = (),
) -> Dataset:
    """Combine `images`, which were read from `files`, into a dataset under the voc12 protocol.

    The classes are in alphabetical order, unless the annotation file lists `class_names`.
    """
    annotations = [annotation for image in images for annotation in image.annotations]
    counts = np.array([len(image.annotations) for image in images], int)
    image_index = np.arange(len(images), dtype=np.int32).repeat(counts)
    classes: Numbering[str] = Numbering()
    classes(class_names)
    class_id, names = classes(annotation.class_name for annotation in annotations), classes.values
    if not class_names:
        class_id, names = sort_classes(class_id, names)
    sizes = np.array([image.size for image in images], float)
    truth = Truth(
        image_index,
        class_id,
        np.reshape([annotation.corners for annotation in annotations], (-1, 4)),
        difficult=np.array([annotation.is_difficult for annotation in annotations], bool),
        class_names=[escape_control_characters(name) for name in names],
        has_class_list=bool(class_names),
        image_names=[image.name for image in images],
        image_sizes=sizes if sizes.size and (sizes > 0).all() else None,
    )
    origins = Origins(
        files,
        image_index if has_file_per_image else np.zeros_like(image_index),
        np.array([annotation.line for annotation in annotations], np.int32),
        index=np.array([annotation.record_index for annotation in annotations], np.int32),
        label_files=[str(file) for file in files] if has_file_per_image else (),
        stated_sizes=sizes,
    )
    return Dataset(truth, "voc12", files, origins=origins)


def group_shapes(shapes: Iterable[tuple[Annotation, Hashable]]) -> list[list[Annotation]]:
    """Group `shapes`, each an annotation and a group id, by the object that they belong to.

    Shapes are parts of one object if they have the same class and a group id other than None.
    """
    groups: defaultdict[Hashable, list[Annotation]] = defaultdict(list)
    for index, (annotation, group_id) in enumerate(shapes):
        groups[index if group_id is None else (annotation.class_name, group_id)].append(annotation)
    return list(groups.values())


def merge_shapes(shapes: Sequence[Annotation]) -> Annotation:
    """Return the object that `shapes` are parts of, with the location of the first."""
    if len(shapes) == 1:
        return shapes[0]
    return shapes[0]._replace(
        corners=bound_boxes(shape.corners for shape in shapes),
        is_difficult=any(shape.is_difficult for shape in shapes),
    )


def warn_of_excluded_shapes(path: Path, counts: Counter[str]) -> None:
    """Report the `counts`, by shape type, of the shapes in `path` that define no box."""
    if counts:
        types = ", ".join(f"{count:,} {shape_type}" for shape_type, count in counts.items())
        total = format_count(counts.total(), "shape")
        log.warning(f"{path}: excluded {total} without a bounding box: {types}")


def parse_number(text: str | None, field: str) -> float:
    """Parse `text`, the value of `field`. Raise ValueError unless it is a finite number."""
    try:
        value = float(text or "")
    except ValueError:
        value = _parse_localized_number(text or "")
    if not math.isfinite(value):
        actual_text = "nothing" if text is None else quote_excerpt(text)
        raise ValueError(f"expected a number in {field}; found {actual_text}")
    return value


def parse_flag(text: str | None, field: str) -> bool:
    """Parse `text`, the value of the Boolean `field`. An absent field is false."""
    flag = _FLAG_VALUES.get((text or "").strip().lower())
    if flag is None:
        raise ValueError(f"expected 0 or 1 in {field}; found {quote_excerpt(text or '')}")
    return flag


def parse_size(width: str | float | None, height: str | float | None) -> tuple[float, float]:
    """Parse a stated image size. Return zeros unless `width` and `height` are both numbers."""
    try:
        return parse_number(str(width), "width"), parse_number(str(height), "height")
    except ValueError:
        return 0, 0


def validate_corners(corners: Sequence[float]) -> Corners:
    """Return `corners`, or raise ValueError if their width or height is negative."""
    left, top, right, bottom = corners
    if right < left or bottom < top:
        raise ValueError(f"xmax < xmin or ymax < ymin in {list(corners)}")
    return left, top, right, bottom


def validate_class_name(text: str | None, field: str) -> str:
    """Return `text` with normalized whitespace, or raise ValueError if `field` is empty."""
    if not (name := " ".join((text or "").split())):
        raise ValueError(f"expected a class name in {field}")
    return name


def _parse_localized_number(text: str) -> float:
    """Parse a number such as 10,5 or 1.100,5. Return NaN for any other `text`."""
    if not (match := _LOCALIZED_NUMBER.fullmatch(text.strip())):
        return math.nan
    integer = match["integer"].replace(match["separator"] or "", "")
    return float(f"{integer}.{match['fraction']}")
