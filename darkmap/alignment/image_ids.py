"""The mapping of a source's images to those of the ground truth, and checks of that mapping."""

from collections.abc import Sequence
from typing import Any

from darkmap.alignment.evidence import has_much_higher_fit
from darkmap.alignment.hypotheses import Hypothesis, HypothesisEvaluator
from darkmap.boxes import Detections, Truth, get_unique_ids
from darkmap.errors import DarkmapError, format_count, get_logger
from darkmap.formats.dataset import Dataset
from darkmap.formats.image_keys import ImageMatcher, get_parent_split_kind
from darkmap.formats.interpretations import Interpretation
from darkmap.formats.names import get_image_stem
from darkmap.formats.raw_detections import Key, RawDetections

log = get_logger(__name__)


def list_image_maps(
    dataset: Dataset, raw_detections: RawDetections, numbering: str | None
) -> Sequence[Interpretation[Any]]:
    """List the valid image mappings. An image that the dataset lists but excludes maps to -1."""
    keys = raw_detections.image_keys
    if keys is None:
        return [Interpretation(None)]
    if (selection := dataset.selection) is None:
        truth = dataset.truth
        matcher = ImageMatcher(truth.image_names, dataset.image_ids, truth.image_paths)
        return matcher.list_interpretations(keys, numbering)
    matcher = ImageMatcher(selection.names, selection.ids, ())
    image_maps = matcher.list_interpretations(keys, numbering)
    new_index = {image: index for index, image in enumerate(selection.indices)}
    if excluded_count := sum(image not in new_index for image in image_maps[0].value):
        log.info(
            f"ignoring the detections on {format_count(excluded_count, 'image')} not in "
            f"{dataset.info.list_file or 'the evaluated set'}"
        )
    return [
        item._replace(value=[new_index.get(image, -1) for image in item.value])
        for item in image_maps
    ]


def validate_split(
    dataset: Dataset,
    raw_detections: RawDetections,
    evaluator: HypothesisEvaluator,
    hypothesis: Hypothesis,
) -> None:
    """Raise an error if the detections may belong to a split other than the default one.

    Splits often number their images alike, so valid ids prove nothing. The detections must fit
    their own images far better than they fit other images of the split.
    """
    info, image_map = dataset.info, hypothesis.image_map.value
    if not (image_map and _may_match_other_splits(dataset, raw_detections.image_keys or ())):
        return
    image_count = len(dataset.truth.image_names)
    rotated_map = [(image + image_count // 2) % image_count for image in image_map]
    fit = evaluator.measure_hypothesis(hypothesis)
    baseline_fit = evaluator.measure_hypothesis(
        hypothesis._replace(image_map=Interpretation(rotated_map))
    )
    if fit is None or baseline_fit is None or 2 * fit.total_credit >= fit.max_credit:
        return
    # Boxes that lie on the objects belong to this split, even if their classes are wrong.
    localization = evaluator.measure_localization(hypothesis)
    is_localized = 2 * localization.total_credit > localization.max_credit
    if not (is_localized or has_much_higher_fit(fit, baseline_fit, 0)):
        splits = ", ".join([*info.other_splits, str(info.split)])
        raise DarkmapError(
            f"its boxes fit the images of split {info.split!r} no "
            "better than chance, and other splits may use the same image ids; pass --valid with "
            f"its split: {splits}",
            kind="ambiguous_split",
        )


def _may_match_other_splits(dataset: Dataset, keys: Sequence[Key]) -> bool:
    """Return whether `keys` are numbers that another split of `dataset` could also use."""
    if not dataset.info.other_splits:
        return False
    stems = [get_image_stem(key.name) for key in keys if key.name]
    if dataset.image_ids and not stems:
        return True
    # File names can repeat only if each split has a directory of its own.
    paths = dataset.truth.image_paths or dataset.truth.image_names
    return all(map(str.isdecimal, stems)) and any(map(get_parent_split_kind, paths[:1]))


def report_image_coverage(truth: Truth, detections: Detections, source_name: str) -> None:
    image_count, covered_count = len(truth.image_names), len(get_unique_ids(detections.image))
    if 0 < 2 * covered_count <= image_count:
        log.warning(
            f"{source_name}: only {covered_count:,} of the ground truth's {image_count:,} images "
            "have detections, and the objects in the others count as FN; to score a subset of "
            "the images, pass --image-set"
        )
