"""The effect of leaked validation images on the mAP."""

from collections.abc import Iterable
from typing import NamedTuple

from darkmap.auditing.findings import Finding
from darkmap.errors import format_count
from darkmap.scoring import Scores


class LeakEffect(NamedTuple):
    """How the validation images that are also training images change the mAP."""

    images: int
    map_without: float | None  # None if no object remains
    worth: float | None  # the mAP that they add, over the classes that still have objects

    def describe(self, map_with: float) -> str:
        """Return a sentence that compares `map_with`, the mAP of all images, with this result."""
        if self.map_without is None or self.worth is None:
            return f"Every object is in a leaked image, so the mAP of {map_with:.2%} is not valid."
        sentence = (
            f"mAP is {self.map_without:.2%} without the {format_count(self.images, 'leaked image')}"
            f", and {map_with:.2%} with {'it' if self.images == 1 else 'them'}."
        )
        if abs(remainder := map_with - self.map_without - self.worth) > 1e-9:
            sentence += (
                f" Classes that occur only in leaked images account for {100 * remainder:+.2f} "
                "points of the difference."
            )
        return sentence


def compute_leak_effect(scores: Scores, findings: Iterable[Finding]) -> LeakEffect | None:
    """Score again without the leaks in `findings`, or return None if there are none."""
    leaked_paths = {finding.image for finding in findings if finding.kind == "leak"}
    if not (leaked_paths and len(scores.truth)):
        return None
    paths = scores.truth.image_paths
    retained_images = [image for image, path in enumerate(paths) if path not in leaked_paths]
    truth, leaked_count = (
        scores.truth.select_images(retained_images),
        len(paths) - len(retained_images),
    )
    if not len(truth):
        return LeakEffect(leaked_count, None, None)
    leak_free_scores = Scores.from_boxes(
        truth, scores.detections.select_images(retained_images), scores.protocol
    )
    gain = sum(
        (scores[row.id].ap or 0) - (row.ap or 0) for row in leak_free_scores.classes if row.truths
    )
    return LeakEffect(
        leaked_count, leak_free_scores.map, gain / max(len(scores.classes_in_mean), 1)
    )
