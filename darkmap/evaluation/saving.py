"""Writes the files of `--save-detections` through an OutputPlan."""

from pathlib import Path

from darkmap.boxes import Truth
from darkmap.files import StrPath
from darkmap.formats.export import (
    encode_export,
    get_export_paths,
    is_exported_json,
    is_json_export,
)
from darkmap.output import FileKind, OutputPlan, is_replaceable_json
from darkmap.result import Result

_DETECTIONS_MANIFEST = ".darkmap-detections"


def plan_detection_files(plan: OutputPlan, path: StrPath, truth: Truth) -> None:
    """Add the files that `write_detection_files` writes for `path` and `truth` to `plan`."""
    file_paths = get_export_paths(path, truth)
    if is_json_export(path):
        for file_path in file_paths:
            plan.add_file(file_path, _get_file_kind(path))
    else:
        plan.add_directory(path, [file.name for file in file_paths], _DETECTIONS_MANIFEST)


def write_detection_files(plan: OutputPlan, path: StrPath, result: Result) -> None:
    """Save the detections of `result` at `path`, as COCO JSON or a directory of VOC results."""
    files = encode_export(path, result.detections, result.truth)
    if is_json_export(path):
        plan.write_files(files, _get_file_kind(path))
    else:
        files_by_name = {file.name: data for file, data in files.items()}
        plan.write_directory(path, files_by_name, _DETECTIONS_MANIFEST)


def _get_file_kind(named_path: StrPath) -> FileKind:
    """Return the kind of both JSON files, which is stricter unless it is at `named_path`."""

    def can_replace(path: Path) -> bool:
        return is_exported_json(path) or (path == Path(named_path) and is_replaceable_json(path))

    return FileKind("detections that darkmap saved", can_replace)
