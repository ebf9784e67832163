"""The recommendation of `tune` as sentences, and its output for a terminal."""

from collections.abc import Iterator

from darkmap.analysis.dependence import MIN_UNITS
from darkmap.terminal import format_percent, format_table
from darkmap.tuning.class_thresholds import MIN_CLASS_OBJECTS, CombinedMetrics
from darkmap.tuning.result import Tuning
from darkmap.tuning.thresholds import CONFIDENCE, Threshold

METRIC_TITLES = ("precision", "recall", "F1", "min precision", "min recall")


def format_text(tuning: Tuning) -> Iterator[str]:
    """Yield the lines that `darkmap tune` prints."""
    selected_setting = tuning.chosen
    if len(tuning.settings) > 1:
        yield from (
            *_format_settings_table(tuning),
            "",
            f"Use {selected_setting}. {explain_setting(tuning)}",
        )
    else:
        yield (
            f"mAP is {format_percent(selected_setting.map)} %, and the best F1 is "
            f"{selected_setting.f1:.3f}."
        )
    yield from list_warnings(tuning)
    if tuning.threshold:
        yield from (describe_threshold(tuning, tuning.threshold), describe_pipeline(tuning), "")
        rows = [["", "thresh", *METRIC_TITLES, ""], *build_threshold_rows(tuning)]
        yield from (*format_table(rows, (0, 1, 7)), "", *list_footnotes(tuning))
    if tuning.command:
        yield from ("", tuning.command)


def explain_setting(tuning: Tuning) -> str:
    """Return why `tuning.chosen` is recommended."""
    selected_setting, best, _, max_loss = tuning.selection
    is_best_of_all = best.map == max(setting.map for setting in tuning.settings)
    scope = "" if is_best_of_all else " among the settings that meet the objective"
    if selected_setting is best:
        return f"It has the best mAP{scope}."
    loss = (
        f"Its mAP is {100 * (best.map - selected_setting.map):.1f} points below the "
        f"best{scope} ({best})"
    )
    if max_loss is None:
        return f"{loss}, which is not statistically significant, and it keeps the default NMS."
    return f"{loss}, at most {100 * max_loss:.1f} by the 95 % CI, and it needs less computation."


def describe_threshold(tuning: Tuning, threshold: Threshold) -> str:
    if not tuning.chosen.threshold_table.has_bounds:
        return f"Judging by these images alone, keep scores above {threshold.thresh:g}."
    return f"For {tuning.selection.objective}, keep scores above {threshold.thresh:g}."


def describe_pipeline(tuning: Tuning) -> str:
    if tuning.pipeline is None:
        return "The thresholds are for the pipeline that produced these detections."
    return f"The thresholds are for this pipeline ({tuning.pipeline})."


def list_warnings(tuning: Tuning) -> list[str]:
    """Return the sentences on dependent images, and on why the objective is not met."""
    if tuning.threshold is None:
        return ["No detection is a TP, so there is no threshold to recommend."]
    table, reachable = tuning.chosen.threshold_table, tuning.selection.objective
    warnings = [] if table.units.kind == "images" else [table.units.describe()]
    if not table.has_bounds:
        warnings.append(
            f"Lower bounds require at least {MIN_UNITS} {table.units.kind} with objects."
        )
    if not tuning.threshold.meets_aim:
        reachable_hint = f"; the closest that can is {reachable}" if reachable.minimum else ""
        warnings.append(
            f"The objective, {tuning.objective}, cannot be met with {100 * CONFIDENCE:.0f} % "
            f"confidence on these images{reachable_hint}."
        )
    return warnings


def list_footnotes(tuning: Tuning) -> list[str]:
    footnotes = [
        f'"min" is a lower bound for new images, with {100 * CONFIDENCE:.0f} % confidence.'
    ]
    if tuning.class_thresholds:
        footnotes.append('"per class" applies each threshold to its class, as --thresholds does.')
    if len(tuning.class_thresholds) < len(tuning.chosen.result.classes):
        footnotes.append(
            f"A class with fewer than {MIN_CLASS_OBJECTS} objects, or no TP, "
            "uses the overall threshold."
        )
    return footnotes


def build_threshold_rows(tuning: Tuning) -> list[list[str]]:
    """Return rows of a name, a threshold, the metrics of METRIC_TITLES and a note."""

    def build_row(name: str, threshold: Threshold) -> list[str]:
        note = "" if threshold.meets_aim else "objective not met"
        return [name, f"{threshold.thresh:g}", *_format_metrics(threshold), note]

    if tuning.threshold is None:
        return []
    rows, result = [build_row("all classes", tuning.threshold)], tuning.chosen.result
    if tuning.class_thresholds and tuning.combined:
        rows.append(["all classes", "per class", *_format_metrics(tuning.combined), ""])
    return rows + [
        build_row(result[class_id].name, threshold)
        for class_id, threshold in tuning.class_thresholds.items()
    ]


def _format_metrics(metrics: Threshold | CombinedMetrics) -> list[str]:
    values = (f"{value:.3f}" for value in (metrics.precision, metrics.recall, metrics.f1))
    bounds = (
        f"{bound:.3f}" if bound else "-" for bound in (metrics.min_precision, metrics.min_recall)
    )
    return [*values, *bounds]


def _format_settings_table(tuning: Tuning) -> list[str]:
    rows = [
        [
            setting.size_label or "-",
            "-" if setting.nms is None else f"{setting.nms:g}",
            format_percent(setting.map),
            f"{setting.f1:.3f}",
            f"{setting.milliseconds:.2f}",
            "recommended" if setting is tuning.chosen else "",
        ]
        for setting in tuning.settings
    ]
    return format_table([["size", "NMS", "mAP %", "best F1", "ms/image", ""], *rows], (0, 1, 5))
