"""Check the image files of an audit: corruption, stated sizes, duplicates and leaks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from darkmap.auditing.duplicates import DuplicateFinder, Match
from darkmap.auditing.findings import LOW_CERTAINTY, Finding
from darkmap.auditing.fingerprints import Fingerprints
from darkmap.auditing.splits import Split
from darkmap.formats.indexing import Numbering
from darkmap.sources.base import ProgressCallback

_DIGEST_LENGTH = 16  # hexadecimal digits
_WRONG_SIZE_CERTAINTY = 0.9
# These multiply an image pair's similarity. Only similarity between splits inflates the mAP.
_CROSS_SPLIT_WEIGHT, _SAME_SPLIT_WEIGHT = 0.5, 0.05


class ImageChecker:
    """Reads each image of `splits` once. Its own `splits` have the measured image sizes."""

    def __init__(
        self, splits: Sequence[Split], thread_count: int, progress: ProgressCallback
    ) -> None:
        numbering = Numbering[str]()
        self._rows = {split.role: numbering(split.truth.image_paths) for split in splits}
        validation_count = len(set(self._rows.get("valid", ())))
        self._fingerprints = Fingerprints(
            numbering.values, validation_count, thread_count, progress
        )
        self._finder = DuplicateFinder(self._fingerprints, thread_count)
        self.splits = [
            replace(split, measured_sizes=self._fingerprints.sizes[self._rows[split.role]])
            if split.truth.image_paths
            else split
            for split in splits
        ]

    def check_images(self) -> Iterator[Finding]:
        if len(self.splits) == 2:
            for match in self._finder.find_across(self._rows["valid"], self._rows["train"]):
                yield _create_match_finding(match, *self.splits)
        for split in self.splits:
            rows, errors = self._rows[split.role], self._fingerprints.errors
            for image in (index for index, row in enumerate(rows.tolist()) if row in errors):
                message = f"{split.images[image]}: {errors[rows[image]]}"
                yield split.create_entry_finding("unreadable_image", image, message)
            yield from _check_declared_sizes(split)
            for match in self._finder.find_within(rows, is_training=split.role == "train"):
                yield _create_match_finding(match, split, split)

    def add_digests(self, findings: Iterable[Finding]) -> Iterator[Finding]:
        """Set the digests of the readable images that `findings` name."""
        digests: dict[str | None, str] = {
            path: digest.hex()[:_DIGEST_LENGTH]
            for path, digest in zip(
                self._fingerprints.paths, self._fingerprints.digests, strict=True
            )
            if digest
        }
        for finding in findings:
            yield replace(
                finding,
                image_digest=digests.get(finding.image),
                other_image_digest=digests.get(finding.other_image),
            )


def _check_declared_sizes(split: Split) -> Iterator[Finding]:
    declared_sizes, measured_sizes = split.truth.image_sizes, split.measured_sizes
    if declared_sizes is None or measured_sizes is None:
        return
    for image in np.flatnonzero((np.abs(declared_sizes - measured_sizes) > 1).any(axis=1)).tolist():
        message = "the labels state {:g} x {:g} pixels, but the image has {:g} x {:g}".format(
            *declared_sizes[image], *measured_sizes[image]
        )
        location = split.dataset.get_label_file(image), None, split.images[image]
        yield Finding("wrong_size", message, *location, split.role, _WRONG_SIZE_CERTAINTY)


def _create_match_finding(match: Match, split: Split, other_split: Split) -> Finding:
    path, other_path = split.images[match.image], other_split.images[match.other_image]
    is_cross_split = split is not other_split
    kind, certainty = "leak" if is_cross_split else "duplicate_image", 1.0
    message = f"{path} {match.relation} {'the training image ' * is_cross_split}{other_path}"
    if not match.is_copy:
        weight = _CROSS_SPLIT_WEIGHT if is_cross_split else _SAME_SPLIT_WEIGHT
        kind, certainty = "similar_image", round(weight * match.similarity, 6)
    elif path == other_path:
        message = f"{path} is {'also in the training split' if is_cross_split else 'listed again'}"
        if split.role == "train":  # repeating a line is a common way to oversample
            certainty = LOW_CERTAINTY
    finding = split.create_entry_finding(kind, match.image, message, certainty)
    return replace(finding, other_image=other_path, other_split=other_split.role)
