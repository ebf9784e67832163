"""Identify images and findings independently of line numbers and the dataset's location."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from darkmap.auditing.findings import KINDS, Finding, get_default_action
from darkmap.auditing.geometry import Box

_ID_LENGTH = 12


def split_path(path: str) -> tuple[str, ...]:
    """Return the components of `path` after any `..`, with either separator."""
    relative_path = f"/{path}".replace("\\", "/").rpartition("/../")[2]
    return tuple(component for component in relative_path.split("/") if component not in ("", "."))


class ImageKeys:
    """Maps an image path to its shortest suffix that is unique among the `paths` of a split."""

    def __init__(self, paths: Iterable[str]) -> None:
        components_by_name = defaultdict(list)
        for components in filter(None, map(split_path, set(paths))):
            components_by_name[components[-1]].append(components)
        self._suffix_counts = Counter(
            components[start:]
            for same_name_paths in components_by_name.values()
            if len(same_name_paths) > 1
            for components in same_name_paths
            for start in range(len(components))
        )

    def get_key(self, path: str | None) -> str:
        """Return the key of `path`, which is usually its file name."""
        components = split_path(path or "")
        start = len(components) - 1
        while start > 0 and self._suffix_counts[components[start:]] > 1:
            start -= 1
        return "/".join(components[start:])


def assign_ids(findings: Iterable[Finding], keys: Mapping[str, ImageKeys]) -> Iterator[Finding]:
    """Set the id and default action of `findings`. `keys` has an entry for each split."""
    occurrence_counts = Counter[str]()
    for finding in findings:
        finding_id = compute_id(finding, keys)
        occurrence_counts[finding_id] += 1
        if (count := occurrence_counts[finding_id]) > 1:
            finding_id = f"{finding_id}-{count}"
        yield replace(finding, id=finding_id, action=get_default_action(finding))


def compute_id(finding: Finding, keys: Mapping[str, ImageKeys]) -> str:
    """Hash the subject of `finding`. Equal rows of one file have equal hashes."""
    id_components: list[object] = [finding.kind, finding.split, finding.class_name]
    if finding.image and finding.split in keys:
        id_components.append(keys[finding.split].get_key(finding.image))
    else:
        id_components.append(split_path(finding.file or "")[-1:] if not finding.class_name else ())
    if finding.kind == "missing_label":
        id_components += [finding.suggested_class, _format_edges(finding.suggested_box, 2)]
    elif finding.kind == "bad_row" or finding.kind not in KINDS:
        id_components.append(get_row_excerpt(finding.message))
    else:
        id_components.append(_format_edges(finding.box, 4))
    if finding.kind in ("wrong_class", "swapped_classes"):
        id_components.append(finding.suggested_class)
    if finding.kind in ("duplicate_box", "duplicate_image"):
        id_components.append(finding.is_fault)  # a rejected warning must not hide a later error
    return hashlib.sha256(ascii(id_components).encode()).hexdigest()[:_ID_LENGTH]


def get_row_excerpt(message: str) -> str:
    """Return the part of a reader's `message` that identifies an invalid row.

    It omits the row's index, which changes with the rows before it, and the advice after it.
    """
    return re.sub(r"^\w+ \d+:? ", "", message).partition("; ")[0]


def _format_edges(box: Box | None, decimals: int) -> list[str]:
    return [f"{edge:z.{decimals}f}" for edge in box or ()]
