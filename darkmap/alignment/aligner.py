"""`align`, which numbers the images and classes of detections as their ground truth does."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from darkmap.alignment.class_ids import ClassMap, ClassMatcher
from darkmap.alignment.class_names import (
    NAMES_HINT,
    assign_truth_class_names,
    load_names_option,
    parse_rename,
)
from darkmap.alignment.hypotheses import Hypothesis, HypothesisEvaluator, map_column
from darkmap.alignment.image_ids import list_image_maps, report_image_coverage, validate_split
from darkmap.alignment.merging import merge_classes
from darkmap.alignment.model_classes import resolve_model_classes
from darkmap.alignment.score_units import normalize_scores, report_high_min_score
from darkmap.alignment.selection import select_hypothesis
from darkmap.alignment.unmapped_classes import (
    OverlapTable,
    find_undetectable_classes,
    report_undetectable_classes,
    report_unmapped_classes,
)
from darkmap.boxes import MAX_CLASSES, Detections, Truth, make_numeric_names
from darkmap.datasets.image_sizes import apply_image_sizes
from darkmap.datasets.label_rules import apply_label_rules
from darkmap.errors import DarkmapError, format_count, get_logger
from darkmap.formats.dataset import Dataset
from darkmap.formats.dataset_options import BoxLayout
from darkmap.formats.interpretations import Interpretation, Layout, make_explicit_layouts
from darkmap.formats.raw_detections import Key, RawDetections
from darkmap.images import read_image_sizes
from darkmap.scoring import Protocol
from darkmap.scoring.selection import resolve_class_selection

log = get_logger(__name__)


@dataclass(frozen=True, eq=False)
class Alignment:
    """Ground truth and detections that number their images and classes alike."""

    truth: Truth
    detections: Detections
    model_names: Sequence[str]  # empty if unknown, or if they are the ground truth's
    dataset: Dataset
    is_voc_results: bool

    def prepare_scoring(self, protocol: Protocol) -> tuple[Truth, Detections, Protocol]:
        """Return the arguments of `Result.from_boxes`, with what `protocol` requires applied."""
        truth, detections = self.truth, self.detections
        is_normalized = "yolo" in (truth.box_format, detections.box_format)
        if (is_normalized and protocol.needs_pixels) or (protocol.clips and truth.image_paths):
            truth = _require_image_sizes(truth, self.dataset)
        if self.is_voc_results and protocol.name in ("voc07", "voc12"):
            protocol = replace(protocol, quicksort_ties=True)
        if note := self.dataset.notes.get(protocol.name):
            log.warning(note)
        return *apply_label_rules(self.dataset, truth, detections, protocol.name), protocol


def align(
    dataset: Dataset,
    raw_detections: RawDetections,
    options: Mapping[str, Any],
    *,
    check_class_order: bool = True,
) -> Alignment:
    """Resolve the box layouts, image ids, class ids and score units of `raw_detections`.

    If not `check_class_order`, classes that lie on other classes are accepted, as an audit needs.
    """
    is_unnamed = not dataset.truth.class_names
    dataset = _apply_image_sizes(dataset, raw_detections, options)
    names, truth, raw_detections = _resolve_names(dataset, raw_detections, options)
    truth, raw_detections = _reconcile_units(truth, dataset, raw_detections)
    named_dataset = replace(dataset, truth=truth)
    source_name = raw_detections.source_name

    with _locate_errors(raw_detections):
        evaluator = HypothesisEvaluator(named_dataset, raw_detections)
        alternatives = (
            dataset.layouts or make_explicit_layouts(truth),
            raw_detections.layouts,
            list_image_maps(dataset, raw_detections, options.get("image_ids")),
            _list_class_maps(named_dataset, raw_detections, names, options),
        )
        hypothesis = select_hypothesis(alternatives, evaluator.measure_hypothesis, source_name)
        validate_split(dataset, raw_detections, evaluator, hypothesis)
        truth, detections = evaluator.get_boxes(hypothesis)
        if (class_map := hypothesis.class_map.value) is not None:
            if not check_class_order:
                class_map = replace(class_map, assumes_order=False)
            _validate_class_map(
                truth, class_map, evaluator, hypothesis, raw_detections, names, options
            )
            if options.get("rename"):
                model = raw_detections.model
                postprocessing = model.postprocessing if model else None
                detections = merge_classes(detections, class_map.truth_ids, postprocessing)
            else:
                detections = map_column(detections, "class_id", class_map.truth_ids)
    if is_unnamed and not names:
        truth = replace(truth, class_names=(), has_class_list=True)

    if raw_detections.model is None:
        detections = normalize_scores(detections, options.get("scores"), source_name)
        if raw_detections.files or dataset.files:
            _log_summary(truth, detections, raw_detections)
    return Alignment(truth, detections, names, dataset, raw_detections.is_voc_results)


@contextmanager
def _locate_errors(raw_detections: RawDetections) -> Iterator[None]:
    """Give the file of `raw_detections`, if it has one, to the block's errors that name none."""
    model = raw_detections.model
    try:
        yield
    except DarkmapError as error:
        if error.file or not (raw_detections.files or (model and model.file)):
            raise
        located = (replace(item, file=raw_detections.source_name) for item in error.problems)
        raise error.from_problems(located) from None


def uses_box_layout(
    dataset: Dataset, raw_detections: RawDetections, layout: BoxLayout | None
) -> bool:
    """Return whether `layout`, the value of the option `boxes`, describes either input."""
    if None in (dataset.first_pixel, raw_detections.first_pixel):  # plain pixels, in any layout
        return True
    interpretations: list[Interpretation[Any]] = [*dataset.layouts, *raw_detections.layouts]
    options = [item.option for item in interpretations]
    return any(layout in option.split() for option in options)


def _log_summary(truth: Truth, detections: Detections, raw_detections: RawDetections) -> None:
    """Log the size of the input, and warn if the saved `detections` seem incomplete."""
    if raw_detections.files:
        report_high_min_score(detections, raw_detections.source_name)
    log.info(
        f"scoring {format_count(len(detections), 'detection')} against "
        f"{format_count(len(truth), 'object')} in {format_count(len(truth.image_names), 'image')}"
    )
    report_image_coverage(truth, detections, raw_detections.source_name)


def _is_normalized(raw_detections: RawDetections) -> bool:
    layout = raw_detections.layouts[0].value
    return layout.is_normalized or layout.boxes.box_format == "yolo"


def _apply_image_sizes(
    dataset: Dataset, raw_detections: RawDetections, options: Mapping[str, Any]
) -> Dataset:
    """Check the sizes that label files state. Those of ground truth in memory are the caller's."""
    sizes, has_pixels = raw_detections.image_sizes, not _is_normalized(raw_detections)
    if sizes is None and not dataset.files:
        return dataset
    return apply_image_sizes(dataset, sizes, options, has_pixel_detections=has_pixels)


def _resolve_names(
    dataset: Dataset, raw_detections: RawDetections, options: Mapping[str, Any]
) -> tuple[list[str], Truth, RawDetections]:
    """Return the detector's names, the truth with its final classes, and the keyed detections."""
    if raw_detections.model is not None:
        max_class_id = int(raw_detections.layouts[0].value.boxes.class_id.max(initial=0))
        names, truth = resolve_model_classes(dataset, raw_detections.model, options, max_class_id)
        if max_class_id >= (class_count := len(names or truth.class_names)):
            raise DarkmapError(
                f"{raw_detections.source_name}: it detected class {max_class_id}, but there are "
                f"only {format_count(class_count, 'class')}; {NAMES_HINT}",
                kind="class_count_mismatch",
            )
        model_keys = [*map(Key, range(len(names)))] if names else None
        return names, truth, replace(raw_detections, class_keys=model_keys)
    names, truth, keys = load_names_option(options), dataset.truth, raw_detections.class_keys
    if keys is None:
        return names, truth, raw_detections
    if not truth.class_names:
        ids = [key.id + 1 for key in keys if isinstance(key.id, int) and key.id < MAX_CLASSES - 1]
        class_names = make_numeric_names(max([int(truth.class_id.max(initial=0)), *ids]) + 1)
        return names, replace(truth, class_names=class_names, has_class_list=False), raw_detections
    detected_names = [key.name for key in keys if key.name]
    return names, assign_truth_class_names(dataset, names, detected_names), raw_detections


def _reconcile_units(
    truth: Truth, dataset: Dataset, raw_detections: RawDetections
) -> tuple[Truth, RawDetections]:
    """Add the image sizes to `truth` if exactly one side is normalized."""
    layout = raw_detections.layouts[0].value
    if not len(layout.boxes):  # no rows, so any units will do
        empty = Layout(replace(layout.boxes, box_format=truth.box_format))
        return truth, replace(raw_detections, layouts=[Interpretation(empty)])
    if _is_normalized(raw_detections) != (truth.box_format == "yolo"):
        truth = _require_image_sizes(truth, dataset)
    return truth, raw_detections


def _require_image_sizes(truth: Truth, dataset: Dataset) -> Truth:
    if truth.image_sizes is not None:
        return truth
    if truth.image_paths:
        return replace(truth, image_sizes=read_image_sizes(truth.image_paths))
    hint = "pass image_sizes, or use the darknet protocol"
    raise DarkmapError(
        "converting normalized boxes to pixels requires the image sizes; "
        + ("pass the image directory with --images" if dataset.files else hint),
        kind="missing_image_sizes",
    )


def _list_class_maps(
    dataset: Dataset,
    raw_detections: RawDetections,
    names: Sequence[str],
    options: Mapping[str, Any],
) -> Sequence[Interpretation[Any]]:
    if raw_detections.class_keys is None:
        return [Interpretation(None)]
    matcher = ClassMatcher(dataset, raw_detections, names, parse_rename(options.get("rename")))
    numbering = options.get("class_ids") if raw_detections.model is None else "from-0"
    return matcher.list_interpretations(numbering)


def _validate_class_map(
    truth: Truth,
    class_map: ClassMap,
    evaluator: HypothesisEvaluator,
    hypothesis: Hypothesis,
    raw_detections: RawDetections,
    names: Sequence[str],
    options: Mapping[str, Any],
) -> None:
    """Reject `class_map` if the boxes contradict it, and report the classes that one side lacks."""
    source_name = raw_detections.source_name
    scored_ids = set(resolve_class_selection(truth.class_names, options.get("classes")))
    undetectable_ids = find_undetectable_classes(truth, scored_ids, class_map, names)
    if class_map.assumes_order or -1 in class_map.truth_ids:
        table = OverlapTable(*evaluator.get_sample(hypothesis), class_map)
        if class_map.assumes_order:
            is_explicit = options.get("class_ids") is not None
            table.validate_order(scored_ids, allows_offset=is_explicit)
        ids_to_validate = scored_ids if class_map.assumes_order else undetectable_ids
        table.validate_unmapped(ids_to_validate)
    undetectable_names = [truth.class_names[class_id] for class_id in sorted(undetectable_ids)]
    report_undetectable_classes(undetectable_names, raw_detections, has_detector_names=bool(names))
    report_unmapped_classes(class_map, source_name)
