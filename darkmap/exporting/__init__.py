"""Export of a Darknet model to ONNX, with checks that the file is equivalent to it."""

from darkmap.exporting.exporter import ExportOptions, export
from darkmap.exporting.result import ExportResult

__all__ = ["ExportOptions", "ExportResult", "export"]
