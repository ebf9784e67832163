"""The images of a dataset that the ids or names in saved detections can refer to."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import takewhile

from darkmap.errors import DarkmapError, format_count, format_examples
from darkmap.formats.interpretations import ID_PRIOR_MARGIN, Interpretation, deduplicate
from darkmap.formats.names import get_image_stem, match_paths, strip_image_suffix
from darkmap.formats.raw_detections import Key
from darkmap.paths import get_split_kind

type Candidates = list[list[int]]  # for each key, the indices of the images that match it

_TRAILING_NUMBER = re.compile(r"(?:.*\D)?(\d{1,18})")
# Roboflow renames a.jpg to a_jpg.rf.HASH.jpg.
_ROBOFLOW_SUFFIX = re.compile(r"_[A-Za-z]{3,4}\.rf\.\w+$")
_NUMBERING_DESCRIPTIONS = {
    "id": "image ids as the ground truth's ids",
    "name": "image ids as the numbers in the file names",
    "from-0": "image ids as indices into the ground truth's list, from 0",
    "from-1": "image ids as indices into the ground truth's list, from 1",
}


class ImageMatcher:
    """Matches keys to the images with `names`, and with `ids` and `paths` if those are known."""

    def __init__(
        self, names: Sequence[str], ids: Sequence[int | str], paths: Sequence[str]
    ) -> None:
        self._names, self._ids, self._paths = names, ids, paths or names

    def list_interpretations(
        self, keys: Sequence[Key], numbering: str | None = None
    ) -> list[Interpretation[list[int]]]:
        """List the valid mappings of `keys`. `numbering` is the value of --image-ids."""
        if numbering == "id" and not self._ids:
            raise DarkmapError(
                "the ground truth has no image ids; omit --image-ids",
                kind="inapplicable_option",
            )
        interpretations: dict[str, Interpretation[list[int]]] = {}
        failures: list[Candidates] = []
        for name, candidates in self._iterate_numberings(keys):
            if name in interpretations or numbering not in (None, name):
                continue
            if any(len(images) != 1 for images in candidates):
                failures.append(candidates)
                continue
            image_map = [images[0] for images in candidates]
            conflict = self._find_split_conflict(keys, image_map) if name == "name" else None
            requires_evidence = numbering is None and bool(conflict or name.startswith("from"))
            interpretations[name] = Interpretation(
                image_map,
                conflict or _NUMBERING_DESCRIPTIONS[name],
                f"--image-ids {name}",
                0 if interpretations or requires_evidence else ID_PRIOR_MARGIN,
                requires_evidence,
            )
        if not interpretations:
            failures.append([[] for _ in keys])
            raise self._make_mismatch_error(keys, max(failures, key=lambda c: sum(map(bool, c))))
        distinct = deduplicate(interpretations.values(), lambda item: tuple(item.value))
        self._reject_duplicates(keys, distinct[0].value)
        return distinct

    def _iterate_numberings(self, keys: Sequence[Key]) -> Iterator[tuple[str, Candidates]]:
        """Yield the default first. A numbering may have several forms, in order of precedence."""
        stems = [*map(get_image_stem, self._names)]
        has_only_ids = all(key.name is None for key in keys)
        has_only_numbers = has_only_ids and all(isinstance(key.id, int) for key in keys)
        if self._ids:
            by_id = _find_equal_indices((str(key.id) for key in keys), map(str, self._ids))
            # Any two files share the ids 1, 2 and 3, so a name that contradicts an id overrides it.
            by_id = [
                [i for i in images if key.name is None or get_image_stem(key.name) == stems[i]]
                for key, images in zip(keys, by_id, strict=True)
            ]
            yield "id", by_id
            if not has_only_ids and all(by_id):
                return
            if has_only_numbers and [stem.lstrip("0") for stem in stems] == [*map(str, self._ids)]:
                yield "name", by_id  # as in the COCO dataset, whose file names are its ids
                return
        names = [str(key.id) if key.name is None else key.name for key in keys]
        by_name = (
            _find_equal_indices(names, stems)
            if has_only_numbers
            else match_paths(names, self._names)
        )
        yield "name", by_name
        if not all(by_name):
            # Darknet truncates a name at its first dot.
            yield "name", _find_equal_indices(names, (stem.split(".")[0] for stem in stems))
            numbers = [int(name) if name.isdecimal() and len(name) < 19 else name for name in names]
            yield "name", _find_equal_indices(numbers, map(_parse_trailing_number, stems))
        if not has_only_numbers and any(len(images) != 1 for images in by_name):
            yield "name", self._match_flattened_paths(names)
        if has_only_ids and len(keys) > 1:
            for first in (0, 1):
                indices = range(first, first + len(self._names))
                yield f"from-{first}", _find_equal_indices((key.id for key in keys), indices)

    def _match_flattened_paths(self, names: Sequence[str]) -> Candidates:
        """Match day_a to day/a.jpg, since Ultralytics' validator joins directories with `_`."""
        components = [
            strip_image_suffix(name).replace("\\", "/").split("/") for name in self._names
        ]
        directories_by_depth = zip(*(path[:-1] for path in components), strict=False)
        root_length = len(list(takewhile(lambda level: len(set(level)) == 1, directories_by_depth)))
        stems = [*map(get_image_stem, names)]
        # The path is relative to the split's directory, which may be above the common one.
        attempts = [
            _find_equal_indices(
                stems, ("_".join(path_components[start:]) for path_components in components)
            )
            for start in range(root_length, -1, -1)
        ]
        return max(attempts, key=lambda candidates: sum(map(bool, candidates)))

    def _find_split_conflict(self, keys: Sequence[Key], image_map: list[int]) -> str | None:
        """Describe the first key, such as train/1.jpg, that matches an image such as val/1.jpg."""
        for key, image in zip(keys, image_map, strict=True):
            if key.name and (split_kind := get_parent_split_kind(key.name)):
                path = self._paths[image]
                if get_parent_split_kind(path) not in (None, split_kind):
                    return f"{key} as {path!r}, which is in another split's directory"
        return None

    def _reject_duplicates(self, keys: Sequence[Key], image_map: list[int]) -> None:
        first_index: dict[int, int] = {}
        for index, image in enumerate(image_map):
            if first_index.setdefault(image, index) != index:
                raise DarkmapError(
                    f"both {keys[first_index[image]]} and {keys[index]} refer "
                    f"to the ground truth's image {self._names[image]!r}; keep one of them",
                    kind="duplicate_image",
                )

    def _make_mismatch_error(self, keys: Sequence[Key], candidates: Candidates) -> DarkmapError:
        pairs = list(zip(keys, candidates, strict=True))
        if not (unknown_keys := [key for key, images in pairs if not images]):
            key, images = next(pair for pair in pairs if len(pair[1]) > 1)
            alternatives = format_examples(repr(self._names[image]) for image in images)
            message = f"image {key} could be any of {alternatives}"
            return DarkmapError(message, kind="ambiguous_image_ids")
        has_only_ids = all(key.name is None for key in unknown_keys)
        known_keys = self._ids if has_only_ids and self._ids else self._names
        hint = "check that both describe the same images"
        if has_only_ids and len(keys) == 1 and len(self._names) > 1:
            hint = (
                "Darknet takes an image's id from the digits that begin its name, so without them "
                "all ids are equal; save VOC results, or use `darkmap map --save-detections`"
            )
        return DarkmapError(
            f"the ground truth lacks {len(unknown_keys):,} of its "
            f"{format_count(len(keys), 'image')}: {format_examples(unknown_keys)}. The ground "
            f"truth has {format_examples(map(repr, known_keys))}; {hint}",
            kind="unknown_image",
        )


def get_parent_split_kind(path: str) -> str | None:
    """Return the kind of split that one of the last two directories of `path` names."""
    directories = path.replace("\\", "/").split("/")[-3:-1]
    return next(filter(None, map(get_split_kind, reversed(directories))), None)


def _parse_trailing_number(stem: str) -> int | None:
    match = _TRAILING_NUMBER.fullmatch(_ROBOFLOW_SUFFIX.sub("", stem))
    return int(match[1]) if match else None


def _find_equal_indices(queries: Iterable[Hashable], values: Iterable[Hashable]) -> Candidates:
    """For each of `queries`, return the indices of the equal `values`."""
    indices: defaultdict[Hashable, list[int]] = defaultdict(list)
    for index, value in enumerate(values):
        indices[value].append(index)
    return [indices[query] for query in queries]
