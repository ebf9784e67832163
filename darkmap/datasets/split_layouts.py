"""Find the splits of a format that has one label file for each image, and declares no splits."""

from pathlib import Path

from darkmap.errors import DarkmapError
from darkmap.formats.dataset import SplitFiles
from darkmap.formats.directories import list_files, list_subdirectories
from darkmap.paths import get_split_kind, select_split_names


def list_split_directories(files: SplitFiles) -> list[Path]:
    """List the subdirectories that divide `files.label_files` into splits, if there are any."""
    depth = len(files.path.parts)
    # The name is empty for the label files of `files.path` itself.
    names = {"".join(file.parts[depth:-1][:1]) for file in files.label_files}
    if not (split_names := select_split_names(sorted(names))):
        return []
    if "" in names:
        message = (
            f"it has label files of its own, and more in {split_names[0]}/; pass that directory, "
            "or move the labels into splits"
        )
        raise DarkmapError(message, kind="ambiguous_input", file=files.path)
    return [files.path / name for name in sorted(names)]


def find_split_lists(root: Path, files: SplitFiles) -> list[Path]:
    """Find lists such as train.txt and val.txt that divide `files`, in `root` or its ImageSets/.

    Lists among the label files are notes, since that directory was passed for all of its labels.
    """
    directories = [] if any(file.parent == root for file in files.label_files) else [root]
    for directory in list_subdirectories(root):
        if directory.name.lower() == "imagesets":
            main = [path for path in list_subdirectories(directory) if path.name.lower() == "main"]
            directories = [*main, directory, *directories]
    for directory in directories:
        lists = [path for path in list_files(directory, ".txt") if get_split_kind(path.stem)]
        if len({get_split_kind(path.stem) for path in lists}) > 1:
            return lists
    return []
