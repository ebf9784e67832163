"""The valid mappings from a detector's classes to those of the ground truth."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from darkmap.alignment.class_names import (
    NAMES_HINT,
    ClassNameIndex,
    are_numeric,
    resolve_rename_targets,
)
from darkmap.errors import (
    DarkmapError,
    escape_control_characters,
    format_examples,
    format_suggestion,
    get_logger,
)
from darkmap.formats.dataset import Dataset
from darkmap.formats.indexing import ONLY_CLASS
from darkmap.formats.interpretations import ID_PRIOR_MARGIN, Interpretation, deduplicate
from darkmap.formats.names import COCO_IDS
from darkmap.formats.raw_detections import Key, RawDetections

log = get_logger(__name__)

_NUMBERING_DESCRIPTIONS = {
    "category": "class ids as the ground truth's category ids",
    "from-0": "class ids counted from 0",
    "from-1": "class ids counted from 1",
    "coco": "class ids with the gaps of COCO's",
    "after-background": "class ids counted from the ground truth's second class",
    "name": "class ids as class names",
}


@dataclass(frozen=True)
class ClassMap:
    truth_ids: list[int]  # for each class key; -1 if the ground truth lacks the class
    names: list[str]  # the detector's name for each class key
    assumes_order: bool = False  # nothing states that both sides order their classes alike


@dataclass(frozen=True)
class ClassMatcher:
    """Maps the class keys of `raw_detections` to the classes of `dataset`."""

    dataset: Dataset
    raw_detections: RawDetections
    detector_names: Sequence[str]  # empty if unknown
    rename: Mapping[str, str]

    def list_interpretations(self, numbering: str | None) -> list[Interpretation[ClassMap]]:
        """List the distinct valid mappings. `numbering` is the value of --class-ids."""
        keys, truth_names = self.raw_detections.class_keys or (), self._truth_names
        labels = [
            str(key.id) if key.name is None else escape_control_characters(key.name) for key in keys
        ]
        self._validate_rename(labels)
        if len(keys) == len(truth_names) == 1 and ONLY_CLASS in (labels[0], truth_names[0]):
            return [Interpretation(ClassMap([0], labels))]
        if not keys or (ids := self._get_numeric_ids(keys, labels)) is None:
            return [Interpretation(self._match_names(labels, keys))]
        class_maps = self._list_numberings(ids, numbering)
        if numbering is None:
            # A numeral that is stated as a name is an index, whatever id accompanies it.
            has_category_ids = self.raw_detections.has_category_ids and ids == [k.id for k in keys]
            return self._apply_convention(class_maps, ids, has_category_ids=has_category_ids)
        if numbering not in class_maps:
            raise DarkmapError(
                f"--class-ids {numbering} is invalid for class ids from "
                f"{min(ids)} to {max(ids)}; valid values: {', '.join(class_maps)}",
                kind="invalid_class_ids",
            )
        return [Interpretation(class_maps[numbering])]

    def _apply_convention(
        self, class_maps: Mapping[str, ClassMap], ids: list[int], *, has_category_ids: bool
    ) -> list[Interpretation[ClassMap]]:
        """Put the default of `class_maps` first, and mark whether overlap may replace it."""
        default = self._find_default(class_maps, ids, has_category_ids=has_category_ids)
        has_unknown_ids = default == "category" and -1 in class_maps[default].truth_ids
        is_array = self.raw_detections.is_array
        if is_array and default is None:
            options = " or ".join(f"class_ids={numbering!r}" for numbering in class_maps)
            raise DarkmapError(
                f"class ids from {min(ids)} to {max(ids)} are not those of "
                f"the ground truth; pass {options}",
                kind="invalid_class_ids",
            )
        if is_array and default and not has_unknown_ids:
            return [Interpretation(class_maps[default])]
        # An unused category 0 is often a root or a background, which a detector does not count.
        may_skip_category_0 = (
            default == "from-0"
            and "after-background" in class_maps
            and self._index_by_category.get("0") == 0
        )
        has_convention = is_array or not (has_unknown_ids or may_skip_category_0)
        interpretations = deduplicate(
            (
                Interpretation(
                    class_maps[numbering],
                    _NUMBERING_DESCRIPTIONS[numbering],
                    f"--class-ids {numbering}",
                    prior_margin=ID_PRIOR_MARGIN if numbering == default else 0,
                    requires_evidence=numbering == "category" and self._has_unknown_zero(ids),
                    is_convention=has_convention and numbering == default,
                )
                for numbering in sorted(class_maps, key=lambda numbering: numbering != default)
            ),
            lambda interpretation: tuple(interpretation.value.truth_ids),
        )
        first = interpretations[0]
        if default is None and len(interpretations) == 1 and not first.requires_evidence:
            log.info(f"{self._source_name}: reading {first.description}")
        return interpretations

    def _find_default(
        self, class_maps: Mapping[str, ClassMap], ids: list[int], *, has_category_ids: bool
    ) -> str | None:
        """Return the numbering that the format defines, or None if it has none that is valid."""
        if not has_category_ids:
            return "from-0" if "from-0" in class_maps else None
        if not self.dataset.category_ids or self._has_unknown_zero(ids):
            return None
        if "category" in class_maps:
            return "category"
        # --names takes precedence, and the category ids confirm the numbering that they equal.
        truth_ids = self._match_categories(ids).truth_ids
        return next((name for name in class_maps if class_maps[name].truth_ids == truth_ids), None)

    def _validate_rename(self, labels: Sequence[str]) -> None:
        """Reject only a likely typo, since the detections need not contain every class."""
        unmatched_labels = set(labels) - {*self.rename, *self._truth_names}
        for detector_name in sorted(self.rename.keys() - {*labels, *self.detector_names}):
            if not detector_name.isdecimal() and (
                hint := format_suggestion(detector_name, unmatched_labels)
            ):
                raise DarkmapError(
                    f"--rename: the detections have no class {detector_name!r}{hint}",
                    kind="unknown_class",
                )

    def _get_numeric_ids(self, keys: Sequence[Key], labels: list[str]) -> list[int] | None:
        """Return the numbers of `keys`, or None if they are matched by name."""
        is_overridden = bool(self.detector_names) and not set(labels) <= set(self.detector_names)
        if are_numeric(label.removeprefix("-") for label in labels):
            # Names may be numerals, as on number plates. One that the source states is a name.
            known_names = {*self._truth_names, *self.detector_names, *self.rename}
            are_names = all(key.name in known_names for key in keys) and not is_overridden
            return None if are_names else [*map(int, labels)]
        ids = [key.id for key in keys if isinstance(key.id, int)]
        if len(ids) < len(keys) or -1 not in self._match_names(labels, keys).truth_ids:
            return None
        return ids if is_overridden or are_numeric(self._truth_names) else None

    def _list_numberings(self, ids: list[int], explicit: str | None) -> dict[str, ClassMap]:
        """Return the mapping of each numbering under which `ids` are valid."""
        labels, truth_names = [*map(str, ids)], self._truth_names
        are_names = set(labels) <= {*truth_names, *self.rename}
        class_list = self.detector_names or truth_names
        if not (self.detector_names or self.dataset.truth.has_class_list):
            class_list = ()
            if not (are_names or are_numeric(truth_names)):
                raise DarkmapError(
                    "its classes are numbers "
                    f"({format_examples(sorted(ids))}), but those of the ground truth are names "
                    f"({format_examples(map(repr, truth_names))}); {NAMES_HINT}",
                    kind="missing_class_names",
                )
        class_maps = {
            numbering: self._match_indices(labels, indices)
            for numbering, indices in self._list_indices(ids, len(class_list), explicit).items()
        }
        if self.dataset.category_ids and not (self.detector_names and class_maps):
            categories = self._match_categories(ids)
            is_fallback = self.raw_detections.has_category_ids and not class_maps
            if max(categories.truth_ids) >= 0 or is_fallback or explicit == "category":
                class_maps["category"] = categories
        if are_names and not (self.detector_names and class_maps):
            class_maps["name"] = self._match_names(labels, ())
        if not class_maps:
            raise DarkmapError(
                f"its class ids run from {min(ids)} to {max(ids)}, "
                f"but there are {len(class_list):,} classes; {NAMES_HINT}",
                kind="invalid_class_ids",
            )
        return class_maps

    def _list_indices(
        self, ids: list[int], class_count: int, explicit: str | None
    ) -> dict[str, list[int]]:
        """Convert `ids` to indices below `class_count` (0 if unknown), by each valid numbering."""
        truth = self.dataset.truth
        numberings = {"from-0": ids, "from-1": [class_id - 1 for class_id in ids]}
        if set(ids) <= set(COCO_IDS) and (class_count <= len(COCO_IDS) or explicit == "coco"):
            numberings["coco"] = [*map(COCO_IDS.index, ids)]
        is_first_unused = truth.class_id.min(initial=1) > 0 or not (
            class_count or "0" in truth.class_names
        )
        if explicit == "after-background" or (is_first_unused and not self.detector_names):
            numberings["after-background"] = [class_id + 1 for class_id in ids]
        return {
            numbering: indices
            for numbering, indices in numberings.items()
            if min(indices) >= 0 and (not class_count or max(indices) < class_count)
        }

    def _match_indices(self, labels: list[str], indices: list[int]) -> ClassMap:
        """Map `indices` into the detector's class list, or else into the ground truth's."""
        truth, names = self.dataset.truth, self.detector_names
        if names or not truth.has_class_list:
            names = [names[index] if names else str(index) for index in indices]
            return self._match_names(names, [*map(Key, indices)])
        names = [truth.class_names[index] for index in indices]
        truth_ids = self._apply_rename(labels, self._apply_rename(names, indices))
        # The class list of YOLO labels is, by that format, also the list of the detections.
        has_same_list = truth.box_format == "yolo" or self.raw_detections.is_array
        return ClassMap(truth_ids, names, assumes_order=not has_same_list)

    def _match_categories(self, ids: list[int]) -> ClassMap:
        """Map `ids` as pycocotools does, which ignores an id that the ground truth lacks."""
        labels = [*map(str, ids)]
        truth_ids = [self._index_by_category.get(label, -1) for label in labels]
        truth_ids = self._apply_rename(labels, truth_ids)
        return ClassMap(truth_ids, labels, assumes_order=-1 in truth_ids or bool(self.rename))

    def _has_unknown_zero(self, ids: list[int]) -> bool:
        """Return whether `ids` have a 0 that is no category, which suggests counting from 0."""
        return 0 in ids and "0" not in self._index_by_category and "0" not in self.rename

    def _match_names(self, names: Sequence[str], keys: Sequence[Key]) -> ClassMap:
        """Map `names` by exact spelling, or else by an unambiguous normalized spelling."""
        index, exact_names = self._name_index, {*names, *self.detector_names}
        truth_ids = []
        for position, name in enumerate(names):
            similar_ids = [
                class_id
                for class_id in index.find_normalized(name)
                if self._truth_names[class_id] not in exact_names
            ]
            candidates = index.find_exact(name) or (similar_ids if len(similar_ids) == 1 else [-1])
            if len(candidates) > 1:
                candidates = [
                    self._disambiguate_class(candidates, name, keys[position] if keys else Key())
                ]
            truth_ids += candidates
        return ClassMap(self._apply_rename(names, truth_ids), list(names))

    def _disambiguate_class(self, candidates: list[int], name: str, key: Key) -> int:
        """Select among `candidates` that share `name`: by id, or else the one with objects."""
        if self.detector_names and isinstance(key.id, int) and key.name is None:
            indices = [
                index
                for index, detector_name in enumerate(self.detector_names)
                if detector_name == name
            ]
            if len(indices) == len(candidates):
                return candidates[indices.index(key.id)]
        elif self.raw_detections.has_category_ids:
            count = len(self._truth_names)
            default_ids = COCO_IDS if count == len(COCO_IDS) else range(1, count + 1)
            categories = self.dataset.category_ids or default_ids
            candidates = [
                index for index in candidates if categories[index] == key.id
            ] or candidates
        elif key.id in candidates:
            candidates = [int(key.id)]
        labelled = [class_id for class_id in candidates if class_id in self.dataset.truth.class_id]
        if len(labelled) > 1:
            raise DarkmapError(
                f"the ground truth has several classes named {name!r}; rename one of them",
                kind="duplicate_class_name",
            )
        return (labelled or candidates)[0]

    def _apply_rename(self, names: Sequence[str], truth_ids: Sequence[int]) -> list[int]:
        pairs = zip(names, truth_ids, strict=True)
        return [self._rename_targets.get(name, truth_id) for name, truth_id in pairs]

    @property
    def _truth_names(self) -> Sequence[str]:
        return self.dataset.truth.class_names

    @property
    def _source_name(self) -> str:
        return self.raw_detections.source_name

    @cached_property
    def _index_by_category(self) -> dict[str, int]:
        return {str(category): index for index, category in enumerate(self.dataset.category_ids)}

    @cached_property
    def _rename_targets(self) -> dict[str, int]:
        return resolve_rename_targets(self.rename, self.detector_names, self._truth_names)

    @cached_property
    def _name_index(self) -> ClassNameIndex:
        return ClassNameIndex(self._truth_names)
