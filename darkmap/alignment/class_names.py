"""The class names of the ground truth, and the options `names` and `rename`."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from darkmap.boxes import Truth, make_numeric_names
from darkmap.errors import (
    DarkmapError,
    format_examples,
    format_suggestion,
    get_logger,
    quote_excerpt,
)
from darkmap.formats.class_names import load_names
from darkmap.formats.dataset import Dataset
from darkmap.formats.indexing import renumber
from darkmap.formats.interpretations import deduplicate
from darkmap.formats.names import normalize_class_name

log = get_logger(__name__)

NAMES_HINT = "pass --names with a file of the detector's class names, in order"


class ClassNameIndex:
    """Looks up the ids of `names`, by exact or by normalized spelling."""

    def __init__(self, names: Sequence[str]) -> None:
        self._ids_by_name: dict[str, list[int]] = {}
        self._ids_by_normalized_name: dict[str, list[int]] = {}
        for class_id, name in enumerate(names):
            self._ids_by_name.setdefault(name, []).append(class_id)
            self._ids_by_normalized_name.setdefault(normalize_class_name(name), []).append(class_id)

    def find_exact(self, name: str) -> list[int]:
        return self._ids_by_name.get(name, [])

    def find_normalized(self, name: str) -> list[int]:
        return self._ids_by_normalized_name.get(normalize_class_name(name), [])


def load_names_option(options: Mapping[str, Any], expected_count: int | None = None) -> list[str]:
    """Return the option `names`: a file, a list, or a dictionary by id as Ultralytics has."""
    names = options.get("names")
    if isinstance(names, Mapping):
        if names.keys() != set(range(len(names))):
            raise DarkmapError(
                f"the keys of names must be the ids from 0 to {len(names) - 1}; "
                f"found {format_examples(map(repr, names), 8)}",
                kind="invalid_option",
            )
        names = [names[class_id] for class_id in range(len(names))]
    return [] if names is None else load_names(names, expected_count)


def parse_rename(rename: str | Mapping[str, str] | None) -> dict[str, str]:
    """Parse `OLD=NEW,...`, in which a backslash escapes a comma or an equals sign."""
    if not isinstance(rename, str):
        return {str(old_name): str(new) for old_name, new in (rename or {}).items()}
    new_names: dict[str, str] = {}
    for item in filter(str.strip, re.split(r"(?<!\\),", rename)):
        pair = [re.sub(r"\\([,=])", r"\1", name.strip()) for name in re.split(r"(?<!\\)=", item)]
        if len(pair) != 2 or not all(pair):
            raise DarkmapError(
                rf"--rename takes OLD=NEW,OLD=NEW, with \, for a comma in a name; "
                f"found {quote_excerpt(item)}",
                kind="invalid_option",
            )
        if new_names.setdefault(pair[0], pair[1]) != pair[1]:
            raise DarkmapError(f"--rename gives {pair[0]!r} two names", kind="invalid_option")
    return new_names


def format_rename(pairs: Iterable[tuple[str, str]]) -> str:
    """Return the text that `parse_rename` reads as `pairs`."""
    return ",".join("=".join(re.sub("[,=]", r"\\\g<0>", name) for name in pair) for pair in pairs)


def resolve_rename_targets(
    rename: Mapping[str, str], detector_names: Sequence[str], truth_names: Sequence[str]
) -> dict[str, int]:
    """Return the ground-truth class id for each key of `rename`. `detector_names` may be empty."""
    index, listed_names = ClassNameIndex(truth_names if rename else ()), set(detector_names)
    targets = {}
    for old_name, new in rename.items():
        if listed_names and old_name not in listed_names:
            hint = format_suggestion(old_name, detector_names)
            if new in listed_names and index.find_exact(old_name):
                hint = (
                    f"; the detector's name comes first, as in {format_rename([(new, old_name)])}"
                )
            raise DarkmapError(
                f"--rename: the detector has no class {old_name!r}{hint}", kind="unknown_class"
            )
        if len(class_ids := index.find_exact(new) or index.find_normalized(new)) != 1:
            problem = "several classes named" if class_ids else "no class"
            hint = format_suggestion(new, truth_names)
            hint = hint or f"; its classes are {format_examples(truth_names, 8)}"
            raise DarkmapError(
                f"--rename: the ground truth has {problem} {new!r}{hint}", kind="unknown_class"
            )
        targets[old_name] = class_ids[0]
    return targets


def assign_truth_class_names(
    dataset: Dataset, detector_names: Sequence[str], detected_names: Sequence[str] = ()
) -> Truth:
    """Return the truth with its final classes, which depend on the detector if it lists none.

    Numeric labels are indices into `detector_names`, unless they are such names themselves.
    `detected_names` are the names that occur in the detections.
    """
    truth, labels = dataset.truth, dataset.truth.class_names
    if truth.has_class_list:
        return truth
    are_names = (
        truth.box_format != "yolo"
        and set(labels) <= set(detector_names)
        and detector_names != make_numeric_names(len(detector_names))
    )
    if are_names or not (detector_names and are_numeric(labels)):
        return _merge_spellings(truth, detector_names, detector_names or detected_names)
    indices = [*map(int, labels)]
    if max(indices, default=0) >= len(detector_names):
        raise DarkmapError(
            f"the ground truth has class {max(indices)}, but the detector has only "
            f"{len(detector_names):,} classes ({format_examples(map(repr, detector_names))})",
            kind="class_count_mismatch",
            file=dataset.info.path,
        )
    class_id = renumber(truth.class_id, indices)
    return replace(truth, class_id=class_id, class_names=detector_names, has_class_list=True)


def _merge_spellings(truth: Truth, order: Sequence[str], detector_names: Sequence[str]) -> Truth:
    """Merge labels such as Person and person into the most common, and sort them as in `order`.

    They stay separate if `detector_names` has both, or if they are single characters.
    """
    labels = truth.class_names
    spelling_counts = Counter(map(normalize_class_name, set(detector_names)))
    keys = [
        key if len(label) > 1 and spelling_counts[key := normalize_class_name(label)] < 2 else label
        for label in labels
    ]
    by_frequency = np.argsort(-np.bincount(truth.class_id, minlength=len(labels)), kind="stable")
    rank = {normalize_class_name(name): index for index, name in enumerate(order)}
    unique_ids = deduplicate(by_frequency.tolist(), keys.__getitem__)
    unique_ids.sort(key=lambda class_id: (rank.get(keys[class_id], len(rank)), class_id))
    new_id_by_key = {keys[class_id]: new_id for new_id, class_id in enumerate(unique_ids)}
    if merged_ids := sorted(set(range(len(labels))) - set(unique_ids)):
        merged_labels = format_examples(repr(labels[class_id]) for class_id in merged_ids)
        log.info(f"merged the ground truth's {merged_labels} with another spelling of that name")
    return replace(
        truth,
        class_id=renumber(truth.class_id, [new_id_by_key[key] for key in keys]),
        class_names=[labels[class_id] for class_id in unique_ids],
    )


def are_numeric(names: Iterable[str]) -> bool:
    """Return whether all `names` are non-negative integers that fit in 64 bits."""
    return all(name.isdecimal() and len(name) < 19 for name in names)
