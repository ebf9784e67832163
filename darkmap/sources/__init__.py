"""Sources of detections: models, saved files and arrays, behind one interface."""

from darkmap.sources.base import DetectionSource, SourceInfo, SourceOutput
from darkmap.sources.loading import start_loading_sources
from darkmap.sources.parsing import SourceKind, SourceSpec, parse_sources
from darkmap.sources.validation import validate_options

__all__ = [
    "DetectionSource",
    "SourceInfo",
    "SourceKind",
    "SourceOutput",
    "SourceSpec",
    "parse_sources",
    "start_loading_sources",
    "validate_options",
]
