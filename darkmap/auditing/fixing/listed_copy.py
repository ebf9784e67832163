"""Lay out a fixed copy of a dataset whose .data file or data.yaml lists its images."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from darkmap.auditing.fixing.edits import ChangeSet
from darkmap.auditing.fixing.file_tree import FileTree, find_common_directory, get_absolute_path
from darkmap.auditing.fixing.planning import FixPlan
from darkmap.auditing.fixing.removals import find_difficult_list
from darkmap.auditing.fixing.settings_files import edit_data_file, edit_yaml_file, read_yaml_scalar
from darkmap.auditing.fixing.text_files import encode_edited
from darkmap.auditing.splits import Split
from darkmap.errors import DarkmapError
from darkmap.files import MAX_TEXT_BYTES, read_bytes


def build_listed_copy(
    splits: Sequence[Split], plan: FixPlan, directory: Path, *, uses_hard_links: bool
) -> tuple[FileTree, Path]:
    """Return the tree of the copy in `directory`, and the relative path of its settings file."""
    info = splits[0].dataset.info
    settings_file = get_absolute_path(info.file or "")
    # The images of a training split are often on another machine. Its list then stays as it is.
    available_splits = [split for split in splits if split.truth.image_paths]
    changed_roles = {change.split for change in plan.applied} | {splits[0].role}
    for split in splits:
        is_copyable = split in available_splits and split.dataset.info.file == info.file
        if split.role in changed_roles and not is_copyable:
            message = "--out needs this split's images, listed in the same dataset; use --in-place"
            raise DarkmapError(message, kind="unsupported_edit", file=split.dataset.info.list_file)

    tree = _create_tree(available_splits, plan, directory, settings_file.parent)
    paths_by_key = {}
    for split in splits:
        paths = [get_absolute_path(split.dataset.info.list_file or "")]
        if split in available_splits:
            paths = _add_split_sources(tree, split, plan.changes)
        if split.dataset.info.split and split.dataset.info.file == info.file:
            paths_by_key[split.dataset.info.split.lower()] = paths

    original = read_bytes(settings_file, MAX_TEXT_BYTES)
    if info.format == "darknet":
        names_file = Path(info.names_file or "")
        paths_by_key["names"] = [tree.add_top_level_file(names_file.name, names_file)]
        for split in available_splits:
            _link_changed_images(tree, split, uses_hard_links)
            if difficult_list := find_difficult_list(split):
                paths_by_key["difficult"] = [_add_difficult_list(tree, split, difficult_list, plan)]
        # Darknet resolves a relative path from its working directory.
        values = {
            key: (tree.directory / path).as_posix() for key, (path, *_) in paths_by_key.items()
        }
        settings = edit_data_file(original, values)
    else:
        names_file = settings_file.parent / (read_yaml_scalar(original, "names") or "")
        if names_file.is_file():
            paths_by_key["names"] = [tree.add_top_level_file(names_file.name, names_file)]
        paths_by_key["path"] = [tree.directory]
        texts = {key: [path.as_posix() for path in paths] for key, paths in paths_by_key.items()}
        yaml_values = {key: paths if len(paths) > 1 else paths[0] for key, paths in texts.items()}
        settings = edit_yaml_file(original, yaml_values, settings_file)
    return tree, tree.add_top_level_file(settings_file.name, settings)


def list_source_directories(split: Split) -> list[str]:
    """Return the directories that the settings file gives for `split` in place of a list."""
    entries = split.dataset.origins.list_entries if split.dataset.origins else ()
    files = dict.fromkeys(file for file, line in entries if line is None)
    return [file for file in files if Path(file).is_dir()]


def _create_tree(
    splits: Sequence[Split], plan: FixPlan, directory: Path, settings_directory: Path
) -> FileTree:
    """Mirror the labels and images of `splits`, so that the rule that pairs them still holds."""
    label_files = [
        *plan.changes.label_files,
        *(f for split in splits for f in _list_label_files(split)),
    ]
    images = [
        path
        for split in splits
        for image, path in enumerate(split.images)
        if image not in plan.changes.removed_images[split.role]
    ]
    source_directories = [path for split in splits for path in list_source_directories(split)]
    all_images = (path for split in splits for path in split.images)
    root = find_common_directory([*label_files, *all_images], source_directories)
    root = settings_directory if root.is_relative_to(settings_directory) else root.parent
    tree = FileTree(directory, {root: Path()}, plan.contents)
    # The label file of a removed image would have no image, unless another entry uses it.
    removed_files, used_files = set[str | None](), set[str | None]()
    for split in splits:
        for image in range(len(split.images)):
            is_removed = image in plan.changes.removed_images[split.role]
            (removed_files if is_removed else used_files).add(split.dataset.get_label_file(image))
    tree.add_copies(set(label_files) - {file for file in removed_files - used_files if file})
    tree.add_links(images)
    return tree


def _list_label_files(split: Split) -> Iterator[str]:
    """Yield the label files of `split`, including those that have no image."""
    origins = split.dataset.origins
    yield from map(str, filter(None, origins.files if origins else ()))
    yield from split.missing_image_labels.values()
    for problem in split.problems:
        if problem.kind == "label_without_image" and problem.file:
            yield problem.file


def _add_split_sources(tree: FileTree, split: Split, changes: ChangeSet) -> list[Path]:
    """Add the directories of `split`, or a new list of its images. Return their relative paths."""
    origins, info = split.dataset.origins, split.dataset.info
    directories = list_source_directories(split)
    if origins and {file for file, _ in origins.list_entries} == set(directories):
        return [tree.add_directory(directory) for directory in directories]
    list_file = Path(info.list_file or "")
    name = list_file.name if list_file.suffix == ".txt" else f"{info.split or split.role}.txt"
    text = "".join(f"{line}\n" for _, line in _list_entries(tree, split, changes))
    return [tree.add_top_level_file(name, encode_edited(text, "utf-8"))]


def _list_entries(tree: FileTree, split: Split, changes: ChangeSet) -> list[tuple[int | None, str]]:
    """Return the image index and new text of each remaining entry, in their original order.

    The entry of a missing image has no index, and keeps its text.
    """
    entries: dict[str | None, list[tuple[int, int | None, str]]] = {}
    for image, path in enumerate(split.images):
        file, line = split.dataset.get_list_entry(image) or (None, None)
        if image not in changes.removed_images[split.role]:
            text = (tree.directory / tree.get_relative_path(path)).as_posix()
            entries.setdefault(file, []).append((line or 0, image, text))
    for problem in split.problems:
        is_removed = problem.line in changes.list_lines.get(problem.file or "", ())
        if problem.kind == "missing_image" and problem.image and not is_removed:
            entries.setdefault(problem.file, []).append((problem.line or 0, None, problem.image))
    return [
        (image, text)
        for file_entries in entries.values()
        for _, image, text in sorted(file_entries, key=lambda entry: entry[0])
    ]


def _link_changed_images(tree: FileTree, split: Split, links_all: bool) -> None:
    """Use hard links where labels may change. hank-ai's Darknet resolves a symbolic link first."""

    def has_new_labels(image: int) -> bool:
        label_file = split.dataset.get_label_file(image)
        return label_file is None or tree.get_new_contents(label_file) is not None

    tree.prefer_hard_links(
        path for image, path in enumerate(split.images) if links_all or has_new_labels(image)
    )


def _add_difficult_list(tree: FileTree, split: Split, difficult_list: Path, plan: FixPlan) -> Path:
    """Add a `difficult` list for the copied labels. Darknet does not open its images."""
    origins = split.dataset.origins
    label_files = origins.files[len(split.images) :] if origins else ()
    contents = tree.get_new_contents(difficult_list) or difficult_list
    if label_files:  # otherwise the fork ignores the list
        lines = []
        for image, _ in _list_entries(tree, split, plan.changes):
            file = None if image is None else label_files[image]
            path = tree.get_relative_path(file) if file else Path("no-difficult-labels")
            lines.append(f"{(tree.directory / path).with_suffix('.jpg').as_posix()}\n")
        contents = encode_edited("".join(lines), "utf-8")
    return tree.add_top_level_file(difficult_list.name, contents)
