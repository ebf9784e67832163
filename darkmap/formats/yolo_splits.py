"""Read the YOLO labels of listed images, for a .data file and a data.yaml alike."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from darkmap import filesystem
from darkmap.errors import (
    DarkmapError,
    Problem,
    format_count,
    format_examples,
    get_logger,
    quote_excerpt,
)
from darkmap.formats.dataset import (
    MISSING_IMAGE,
    Dataset,
    DatasetInfo,
    Exclusion,
    ImageSelection,
    ReadContext,
)
from darkmap.formats.directories import list_file_paths
from darkmap.formats.image_lists import ImageEntry, get_file_name
from darkmap.formats.yolo_labels import LabelLocator
from darkmap.formats.yolo_rows import RowSyntax, is_label_file, read_label_files
from darkmap.images import IMAGE_SUFFIXES
from darkmap.paths import PathResolver, fold_name, normalize_path

log = get_logger(__name__)


@dataclass(frozen=True)
class YoloSplitReader:
    class_names: list[str]
    resolver: PathResolver
    label_locator: LabelLocator
    syntax: RowSyntax
    context: ReadContext

    def read_dataset(self, entries: list[ImageEntry], source: Path) -> Dataset:
        """Read and validate the labels of `entries`, which come from `source`."""
        if not entries:
            raise DarkmapError("it has no images", kind="invalid_file", file=source)
        image_paths = [entry.path for entry in entries if entry.path]
        if repeat_count := len(image_paths) - len(set(image_paths)):
            lines = format_count(repeat_count, "repeated line")
            log.warning(f"{source}: {lines}; as in Darknet, each is evaluated")
        indices = [index for index, entry in enumerate(entries) if entry.path]
        label_files = self.label_locator.find_label_files(image_paths, self.resolver.directories)
        names = [e.path or e.declared_path or normalize_path(e.text) for e in entries]
        if not image_paths and any(files := self.find_labels_without_images(entries)):
            label_files, indices = files, list(range(len(entries)))
        missing_entries = [entry for entry in entries if not entry.path]
        if len(indices) == len(entries):
            missing_entries = []
        elif not (self.context.skip_missing and image_paths):
            self._report_missing_images(missing_entries, len(entries))

        problems = self.context.problems
        truth, origins = read_label_files(label_files, len(self.class_names), problems, self.syntax)
        if not problems and not len(truth):
            self._report_no_labels(names[indices[0]], label_files, entries[0].file)
        truth = replace(
            truth,
            boxes=truth.boxes.clip(0, 1) if self.context.fork.clamps_labels else truth.boxes,
            class_names=self.class_names,
            image_names=[names[index] for index in indices],
            image_paths=image_paths,
        )
        return Dataset(
            truth,
            "darknet",
            [*{entry.file: None for entry in entries}, *filter(None, label_files)],
            origins=replace(origins, list_entries=[entries[index][:2] for index in indices]),
            exclusions=[
                *(Exclusion(entry.text, MISSING_IMAGE) for entry in missing_entries),
                *self._exclude_orphan_labels(entries, label_files),
            ],
            selection=ImageSelection(names, (), indices) if missing_entries else None,
            info=DatasetInfo(list_file=entries[0].file, has_model_class_order=True),
        )

    def find_labels_without_images(self, entries: Sequence[ImageEntry]) -> list[str | None]:
        """Find the label files of `entries`, whose images need not exist."""
        if declared_paths := [entry.declared_path for entry in entries if entry.declared_path]:
            if len(declared_paths) < len(entries):
                return [None] * len(entries)
            return self.label_locator.find_label_files(declared_paths, self.resolver.directories)
        candidates = [self.label_locator.list_candidates(normalize_path(e.text)) for e in entries]
        label_files: list[str | None] = []
        for rank in range(max(map(len, candidates))):
            paths = [paths[min(rank, len(paths) - 1)] for paths in candidates]
            label_files = self.resolver.resolve_all(paths, entries[0].file, keep_parent=True)
            if any(label_files):
                break
        return label_files

    def _report_missing_images(self, missing_entries: list[ImageEntry], entry_count: int) -> None:
        if self.context.reports_all_problems:
            messages = [f"cannot find {quote_excerpt(e.text, 200)}" for e in missing_entries]
        else:
            first = missing_entries[0]
            hint = (
                f" (expected at {first.declared_path})"
                if first.declared_path
                else self.resolver.format_hint(first.text)
            )
            can_skip = len(missing_entries) < entry_count
            messages = [
                f"cannot find {len(missing_entries):,} of {format_count(entry_count, 'image')}: "
                f"{format_examples(quote_excerpt(e.text, 200) for e in missing_entries)}{hint}; "
                f"correct the list{', or exclude them with `map --skip-unreadable`' * can_skip}"
            ]
        self.context.problems.extend(
            Problem("missing_image", message, entry.file, entry.line, entry.text)
            for entry, message in zip(missing_entries, messages, strict=False)
        )

    def _report_no_labels(self, image: str, label_files: list[str | None], file: str) -> None:
        missing_count = label_files.count(None)
        message = (
            f"no labels at all ({len(label_files) - missing_count:,} files are empty, "
            f"{missing_count:,} missing); for {image}, searched for "
            f"{' and '.join(self.label_locator.list_candidates(image))}"
        )
        self.context.problems.append(Problem("no_labels", message, file))

    def _exclude_orphan_labels(
        self, entries: list[ImageEntry], label_files: list[str | None]
    ) -> Iterator[Exclusion]:
        """Yield the label files of the split that have no image. Darknet and Ultralytics skip them.

        A list defines its split without them, so its label directories are searched only when
        all problems are requested.
        """
        reports_all_problems = self.context.reports_all_problems
        entries = [entry for entry in entries if entry.line is None or reports_all_problems]
        used_files = set(label_files)
        missing_stems = {_get_stem(get_file_name(e.text)) for e in entries if not e.path}
        reported_files = set()
        for label_directory, image_directory, recursive in self._list_label_directories(entries):
            for file in list_file_paths(label_directory, (".txt",), recursive=recursive):
                if file in used_files or file in reported_files or _get_stem(file) in missing_stems:
                    continue
                relative_path = posixpath.relpath(file, label_directory or ".")
                image = posixpath.join(image_directory, posixpath.splitext(relative_path)[0])
                if self._has_image(image) or not is_label_file(file):
                    continue
                reported_files.add(file)
                yield Exclusion(file, "label file without an image")
                if reports_all_problems:
                    problem = Problem("label_without_image", "it has no image", file)
                    self.context.problems.append(problem)

    def _list_label_directories(self, entries: list[ImageEntry]) -> Iterator[tuple[str, str, bool]]:
        """Yield each label directory, its image directory, and whether subdirectories count."""
        image_directories = {posixpath.dirname(e.path): False for e in entries if e.path}
        sources = {entry.file for entry in entries if entry.line is None}
        image_directories |= dict.fromkeys(filter(filesystem.is_directory, sorted(sources)), True)
        for image_directory, recursive in image_directories.items():
            for path in self.label_locator.list_candidates(posixpath.join(image_directory, "_")):
                directory = self.resolver.directories.find_directory(posixpath.dirname(path))
                if directory is not None:
                    # labels/ may be below the image directory, where its own entry covers it.
                    yield directory, image_directory, recursive and directory != image_directory

    def _has_image(self, path_without_suffix: str) -> bool:
        directory, stem = posixpath.split(path_without_suffix)
        find_file = self.resolver.directories.find_file
        return any(find_file(directory, stem + suffix) for suffix in IMAGE_SUFFIXES)


def _get_stem(path: str) -> str:
    return fold_name(posixpath.splitext(posixpath.basename(path))[0])
