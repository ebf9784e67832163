"""A Result as plain text. No line matches the patterns that scripts use on Darknet's report."""

from collections.abc import Iterator, Sequence

from darkmap.errors import format_count
from darkmap.models.pipeline import format_pipeline
from darkmap.result import Result
from darkmap.scoring import PROTOCOLS, Counts, Protocol
from darkmap.terminal import format_percent, format_table, get_plus_minus_sign

GROUP_NOTE = "A group's mean is over only the classes that have objects in it."

_RATIO_HEADINGS = ("Precision", "Recall", "F1")


def format_results(results: Sequence[Result]) -> list[str]:
    """Return the table of one result, or of the same detections under several protocols."""
    return format_protocols_table(results) if len(results) > 1 else format_class_table(results[0])


def format_class_table(result: Result) -> list[str]:
    """Return the protocol, a row for each class, the totals and the summary of `result`."""
    *class_lines, totals_line = format_table(get_class_rows(result, get_plus_minus_sign()))
    return [
        f"Protocol {result.protocol.name}: {describe_protocol(result.protocol)}",
        "",
        *class_lines,
        "-" * len(totals_line),
        totals_line,
        "",
        *_format_coco_lines(result),
        f"mAP = {result.map:.6f} ({format_percent(result.map)} %), the mean of "
        f"{format_count(len(result.classes_in_mean), 'class')} "
        f"at IoU {format_iou_range(result.protocol)}",
        *format_summary_lines(result),
    ]


def get_class_rows(result: Result, error_heading: str) -> list[list[str]]:
    """Return the header, one row for each class and the totals.

    `error_heading` is the heading of the standard error, whose column is omitted if undefined.
    """
    errors = result.noise
    rows = [
        ["Class", "AP %", error_heading, "Truths", "TP", "FP", "FN", *_RATIO_HEADINGS],
        *(
            [row.name, format_percent(row.ap), format_percent(error), *_format_counts(row)]
            for row, error in zip(result.classes, errors.ap, strict=True)
        ),
        ["All", format_percent(result.map), format_percent(errors.map), *_format_counts(result)],
    ]
    return [row[:2] + row[3:] for row in rows] if errors.map is None else rows


def format_summary_lines(result: Result, *, follows_darknet_counts: bool = False) -> list[str]:
    """Return the lines that follow either layout. They avoid "TP" and "FP", which scripts match."""
    protocol = result.protocol
    lines = [
        f"{describe_threshold(protocol)}, best match first: "
        f"{format_count(result.tp, 'true positive')}, {format_count(result.fp, 'false positive')}, "
        f"{format_count(result.fn, 'false negative')}"
    ]
    if follows_darknet_counts and (causes := _explain_darknet_counts(result)):
        lines.append(f"Quote these counts, not Darknet's above: Darknet {causes}")
    if result.hit_iou is not None:
        lines.append(f"Mean IoU of the true positives: {format_percent(result.hit_iou)} %")
    labeled_class_count = sum(bool(row.truths) for row in result.classes)
    if 0 < labeled_class_count < len(result.classes_in_mean):
        lines.append(
            f"Mean AP of the {format_count(labeled_class_count, 'class')} with labelled objects: "
            f"{format_percent(result.map_present)} %"
        )
    if not protocol.iou_sweep:
        lines.append(f"Mean AP over IoU 0.5 to 0.95: {format_percent(result.map_50_95)} %")
    elif not result.coco:
        lines.append(f"Mean AP at IoU 0.5 alone: {format_percent(result.map_by_iou[0.5])} %")
    lines += _format_standard_error_lines(result)
    if best := result.best_threshold:
        lines.append(
            f"Best F1 is {best.f1:.2f}, with -thresh {best.thresh:g} "
            f"(precision {best.precision:.2f} and recall {best.recall:.2f})"
        )
    if pipeline := format_pipeline(result.run):
        lines.append(f"Pipeline: {pipeline}")
    return lines


def describe_threshold(protocol: Protocol) -> str:
    """Return the phrase that says which detections TP, FP and FN count under `protocol`."""
    threshold = (
        "each class's threshold" if protocol.class_thresholds else f"score {protocol.thresh:g}"
    )
    return f"Above {threshold}" + (f" at IoU {protocol.iou_thresh:g}" if protocol.iou_sweep else "")


def _format_standard_error_lines(result: Result) -> Iterator[str]:
    errors = result.noise
    if errors.map is not None:
        yield (
            f"Mean AP and its standard error: {format_percent(result.map)} "
            f"{get_plus_minus_sign()} {format_percent(errors.map)} % "
            f"(bootstrap over {errors.units.kind})"
        )
    if errors.units.kind != "images":
        yield errors.units.describe()


def _explain_darknet_counts(result: Result) -> str:
    """Return why Darknet's TP and FP differ from those of `result`, or "" if they do not."""
    count_pairs = [(row, row.darknet) for row in result.classes if row.darknet]
    causes = {
        "matches each object to its first box, not its highest-scoring one": any(
            counts.tp != darknet_counts.tp for counts, darknet_counts in count_pairs
        ),
        "counts a box on a difficult object as a false positive": any(
            counts.tp + counts.fp != darknet_counts.tp + darknet_counts.fp
            for counts, darknet_counts in count_pairs
        ),
    }
    return ", and ".join(cause for cause, is_applicable in causes.items() if is_applicable)


def format_protocols_table(results: Sequence[Result]) -> list[str]:
    """Return each class's AP under the protocol of each of `results`, and the protocols' rules."""
    *class_lines, map_line, error_line = format_table(
        get_protocol_rows(results, get_plus_minus_sign())
    )
    notes = []
    for result in results:
        description = describe_protocol(result.protocol)
        if result.protocol.iou_sweep:
            description += f" (at IoU 0.5 alone: {format_percent(result.map_by_iou[0.5])} %)"
        notes.append([f"{result.protocol.name}:", description])
    note_lines = format_table(notes, left_columns=(0, 1))
    return [*class_lines, "-" * len(map_line), map_line, error_line, "", *note_lines]


def get_protocol_rows(results: Sequence[Result], error_heading: str) -> list[list[str]]:
    """Return the header, a row for each class, the mAP and its standard error, by protocol."""
    rows_by_class = zip(*(result.classes for result in results), strict=True)
    return [
        ["AP %", *(result.protocol.name for result in results)],
        *([rows[0].name, *(format_percent(row.ap) for row in rows)] for rows in rows_by_class),
        ["mAP", *(format_percent(result.map) for result in results)],
        [error_heading, *(format_percent(result.noise.map) for result in results)],
    ]


def format_group_table(results: Sequence[Result]) -> list[str]:
    """Return the table of the groups of images in `results`, or no lines if there are none."""
    if not results[0].groups:
        return []
    return ["", *format_table(get_group_rows(results, get_plus_minus_sign())), GROUP_NOTE]


def get_group_rows(results: Sequence[Result], error_heading: str) -> list[list[str]]:
    """Return the header and a row for each group: its metrics, or its mAP under each protocol."""
    groups = results[0].groups
    if len(results) > 1:
        headings: list[str] = [result.protocol.name for result in results]
        versions_by_group = zip(*(result.groups for result in results), strict=True)
        cells = [[format_percent(g.map) for g in versions] for versions in versions_by_group]
    else:
        headings = ["Mean AP %", error_heading, "Classes", "Objects"]
        headings += ["True pos.", "False pos.", "False neg.", *_RATIO_HEADINGS]
        cells = [
            [format_percent(g.map), format_percent(g.noise), str(g.classes), *_format_counts(g)]
            for g in groups
        ]
    return [
        ["Group", "Images", *headings],
        *([group.name, str(group.images), *row] for group, row in zip(groups, cells, strict=True)),
    ]


def _format_coco_lines(result: Result) -> list[str]:
    """Return the twelve COCO metrics in pycocotools' layout, where -1 means undefined."""
    if not result.coco:
        return []
    lines = []
    for name, value in result.coco.items():
        metric, _, area = name.partition("_")
        kind, parameter = metric[:2], metric[2:]
        title = "Average Precision  (AP)" if kind == "ap" else "Average Recall     (AR)"
        iou = f"0.{parameter}" if kind == "ap" and parameter else "0.50:0.95"
        max_detections = parameter if kind == "ar" and parameter else result.protocol.limits[-1]
        lines.append(
            f" {title} @[ IoU={iou:<9} | area={area or 'all':>6} | maxDets={max_detections:>3} ] "
            f"= {-1 if value is None else value:.3f}"
        )
    return [*lines, ""]


def describe_protocol(protocol: Protocol) -> str:
    """Return the summary of `protocol`, followed by the settings that differ from its defaults."""
    default, overrides = PROTOCOLS[protocol.name], []
    if (protocol.points, protocol.envelope) != (default.points, default.envelope):
        area = f"the area under the {'envelope' if protocol.envelope else 'raw curve'}"
        overrides.append(format_count(protocol.points, "recall point") if protocol.points else area)
    if protocol.iou_thresh != default.iou_thresh and not protocol.iou_sweep:
        overrides.append(f"IoU {protocol.iou_thresh:g}")
    if protocol.use_difficult:
        overrides.append("difficult objects counted")
    if protocol.limits != default.limits:
        overrides.append(f"{format_count(protocol.limits[-1], 'box')} per image and class")
    return protocol.summary + (f"; here with {', '.join(overrides)}" if overrides else "")


def format_iou_range(protocol: Protocol) -> str:
    return "0.5 to 0.95" if protocol.iou_sweep else f"{protocol.iou_thresh:g}"


def _format_counts(counts: Counts) -> list[str]:
    ratios = (counts.precision, counts.recall, counts.f1)
    return [
        *map(str, (counts.tp + counts.fn, counts.tp, counts.fp, counts.fn)),
        *("-" if ratio is None else f"{ratio:.3f}" for ratio in ratios),
    ]
