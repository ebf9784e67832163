"""Select the images of a dataset that a list or directory names."""

import re
from collections.abc import Sequence
from pathlib import Path

from darkmap import filesystem
from darkmap.errors import DarkmapError, format_examples, quote_excerpt
from darkmap.files import read_lines
from darkmap.formats.directories import list_images
from darkmap.formats.image_keys import get_parent_split_kind
from darkmap.formats.names import match_paths
from darkmap.paths import normalize_path

# VOC's per-class lists end each line with whether the image has that class.
_PRESENCE_FLAG = re.compile(r"\s+(-1|0|1)$")


def read_image_set(path: Path) -> list[tuple[int | None, str]]:
    """Return the line number and name of each image in the list or directory `path`."""
    if filesystem.is_directory(path):
        return [(None, image) for image in list_images(path)]
    lines = [(line, text) for line, text in read_lines(path) if not text.startswith("# ")]
    texts = [text for _, text in lines]
    has_flags = all(map(_PRESENCE_FLAG.search, texts)) and any(t.endswith("-1") for t in texts)
    return [
        (line, normalize_path(_PRESENCE_FLAG.sub("", text) if has_flags else text))
        for line, text in lines
    ]


def select_image_set(path: Path, image_names: Sequence[str]) -> list[int]:
    """Return the ascending indices in `image_names` of the images that `path` names."""
    if not (entries := read_image_set(path)):
        raise DarkmapError("it has no images", kind="invalid_file", file=path)
    all_matches = match_paths([name for _, name in entries], image_names)
    if unknown := [e for e, matches in zip(entries, all_matches, strict=True) if not matches]:
        message = (
            f"the ground truth lacks {len(unknown):,} of these {len(entries):,} images: "
            f"{format_examples(quote_excerpt(name, 200) for _, name in unknown)}. "
            f"It has {format_examples(map(repr, image_names))}"
        )
        raise DarkmapError(message, kind="unknown_image", file=path, line=unknown[0][0])
    names_by_index: dict[int, str] = {}
    for (line, name), matches in zip(entries, all_matches, strict=True):
        matched_name, excerpt = image_names[matches[0]], quote_excerpt(name, 200)
        first_name = names_by_index.setdefault(matches[0], name)
        split_kinds = {get_parent_split_kind(name), get_parent_split_kind(matched_name)}
        if len({image_names[index] for index in matches}) > 1:
            alternatives = format_examples(repr(image_names[index]) for index in matches)
            message = f"{excerpt} could be any of {alternatives}; add its directory"
        elif first_name != name:
            message = f"both {quote_excerpt(first_name, 200)} and {excerpt} match {matched_name!r}"
        elif len(split_kinds - {None}) > 1:
            message = f"{excerpt} matches only {matched_name!r}, which is in another split"
        else:
            names_by_index.update(dict.fromkeys(matches, name))
            continue
        raise DarkmapError(message, kind="ambiguous_input", file=path, line=line)
    return sorted(names_by_index)
