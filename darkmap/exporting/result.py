"""ExportResult: what an export wrote, and how closely it matches the original."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from darkmap.errors import format_count, format_examples
from darkmap.models.pipeline import format_pipeline
from darkmap.version import __version__


class Verification(NamedTuple):
    """The mAP of the original model and of its export, on the same `image_count` images."""

    original_map: float
    exported_map: float
    image_count: int


@dataclass(frozen=True)
class ExportResult:
    """The result of `darkmap.export`. `print` shows the text of `darkmap export`.

    Attributes
    ----------
    path
        The ONNX file.
    input_shapes, output_shapes
        The shape of each of the file's input and output tensors, by name.
    class_names
        The names in the file's metadata. Empty if the export was given none.
    run
        The original's files, and the resize and NMS settings in the file's metadata.
    max_score_error, max_box_error
        The largest differences from the original on a test pattern. Boxes are normalized.
    verification
        The `original_map` and `exported_map` on the dataset `verify`, or None without one.

    Examples
    --------
    >>> result = darkmap.export("cfg/shapes.cfg", "cfg/shapes.weights", "shapes.onnx")
    >>> sorted(result.output_shapes), result.max_score_error < 0.001
    (['boxes', 'confs'], True)
    """

    path: Path
    input_shapes: Mapping[str, tuple[int, ...]]
    output_shapes: Mapping[str, tuple[int, ...]]
    class_names: list[str]
    run: Mapping[str, Any]
    max_score_error: float
    max_box_error: float
    verification: Verification | None

    def __str__(self) -> str:
        names = format_examples(self.class_names) or "none; pass --names to include them"
        lines = [
            f"Wrote {self.path}",
            f"  input: {_format_tensors(self.input_shapes)}",
            f"  outputs: {_format_tensors(self.output_shapes)}",
            f"  class names: {names}",
            f"  {format_pipeline(self.run)}",
            "On a test pattern, it differs from the original by at most "
            f"{self.max_score_error:.1e} in scores and {self.max_box_error:.1e} in boxes.",
        ]
        if verification := self.verification:
            lines.append(
                f"On {format_count(verification.image_count, 'image')}, its mAP is "
                f"{100 * verification.exported_map:.2f} % and the original's is "
                f"{100 * verification.original_map:.2f} %."
            )
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as `darkmap export --json` writes it."""
        return {
            "format": 1,
            "darkmap": __version__,
            "path": str(self.path),
            "inputs": {name: list(shape) for name, shape in self.input_shapes.items()},
            "outputs": {name: list(shape) for name, shape in self.output_shapes.items()},
            "names": self.class_names,
            "run": dict(self.run),
            "max_score_error": self.max_score_error,
            "max_box_error": self.max_box_error,
            "verification": self.verification._asdict() if self.verification else None,
        }


def _format_tensors(shapes: Mapping[str, tuple[int, ...]]) -> str:
    return ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
