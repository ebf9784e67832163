"""The HTML report of `compare`, and its display in a notebook."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from darkmap.analysis.dependence import MIN_UNITS
from darkmap.boxes import FloatArray
from darkmap.comparison import summary
from darkmap.comparison.changes import sort_by_significance
from darkmap.comparison.result import Comparison, list_labeled_results
from darkmap.files import StrPath, encode_json, encode_text
from darkmap.output import INDEX_PAGE, OutputPlan, ReportKind
from darkmap.report.annotated_images import RenderedImage, render_images
from darkmap.report.outcomes import annotate_outcomes
from darkmap.report.pages import render_template
from darkmap.report.tables import get_image_names

_MAX_IMAGES = 12  # in each direction, shared between the candidates
_MIN_IMAGES = 3
_F1_CURVE_STRIDE = 5


class ChangedImage(NamedTuple):
    image_index: int
    name: str
    counts: list[list[int]]  # [A or B, (TP, FP, FN)]
    renderings: list[RenderedImage]  # of A and of B, if the image files are available


type ChangedImages = dict[str, list[ChangedImage]]  # under "worse" and "better"


def write_report(
    comparisons: Sequence[Comparison], data: Mapping[str, Any], directory: StrPath
) -> Path:
    """Write the page of `comparisons`, and `data` as its JSON file. Return the page's path."""
    results = list_labeled_results(comparisons)
    image_count = max(_MAX_IMAGES // len(comparisons), _MIN_IMAGES)
    changed_images = [_find_changed_images(item, image_count) for item in comparisons]
    files = _render_changed_images(comparisons, changed_images)
    pr_curves = {label: result.pr_curves for label, result in results}
    threshold_curves = {label: result.threshold_curve() for label, result in results}
    html = _render_comparisons(
        "comparison.html",
        comparisons,
        changed_images=changed_images,
        precision_chart=_build_chart(
            "Recall",
            "Precision",
            {label: (curve.recall, curve.mean_precision) for label, curve in pr_curves.items()},
        ),
        f1_chart=_build_chart(
            "Score threshold",
            "F1",
            {
                label: (curve.thresh[::_F1_CURVE_STRIDE], curve.f1[::_F1_CURVE_STRIDE])
                for label, curve in threshold_curves.items()
            },
        ),
    )
    files |= {ReportKind.COMPARISON.json_name: encode_json(data), INDEX_PAGE: encode_text(html)}
    plan = OutputPlan(path for _, result in results for path in result.input_paths)
    return plan.write_report(directory, ReportKind.COMPARISON, files)


def render_notebook_html(comparisons: Sequence[Comparison]) -> str:
    return _render_comparisons("notebook.html", comparisons)


def _render_comparisons(template: str, comparisons: Sequence[Comparison], **values: object) -> str:
    return render_template(
        f"comparison/templates/{template}",
        comparisons=comparisons,
        results=list_labeled_results(comparisons),
        summary=summary,
        sort_by_significance=sort_by_significance,
        min_units=MIN_UNITS,
        **values,
    )


def _build_chart(
    x_title: str, y_title: str, curves: Mapping[str, tuple[FloatArray, FloatArray]]
) -> dict[str, Any]:
    x_values = np.concatenate([x for x, _ in curves.values()]).round(4)
    return {
        "x": {
            "title": x_title,
            "low": float(x_values.min()),
            "high": float(x_values.max(initial=1)),
        },
        "y": {"title": y_title},
        "lines": [
            {"name": label, "x": x.round(4).tolist(), "y": y.round(4).tolist()}
            for label, (x, y) in curves.items()
        ],
    }


def _find_changed_images(comparison: Comparison, max_count: int) -> ChangedImages:
    """Return the images whose number of errors rises most from A to B, and those where it falls."""
    results = comparison.a, comparison.b
    names = max(map(get_image_names, results), key=len)
    counts = np.zeros((len(names), 2, 3), int)
    for index, result in enumerate(results):
        counts[: result.images, index] = result.mistakes.by_image
    added_errors = counts[:, 1, 1:].sum(axis=1) - counts[:, 0, 1:].sum(axis=1)
    return {
        direction: [
            ChangedImage(image, names[image], counts[image].tolist(), [])
            for image in np.argsort(-deltas, kind="stable")[:max_count].tolist()
            if deltas[image] > 0
        ]
        for direction, deltas in (("worse", added_errors), ("better", -added_errors))
    }


def _render_changed_images(
    comparisons: Sequence[Comparison], changed_images: Sequence[ChangedImages]
) -> dict[str, bytes]:
    """Fill in the `renderings` of `changed_images`, and return the image files that they show."""
    requests = [
        (image, result)
        for comparison, by_direction in zip(comparisons, changed_images, strict=True)
        if comparison.a.truth.image_paths and comparison.b.truth.image_paths
        for images in by_direction.values()
        for image in images
        for result in (comparison.a, comparison.b)
    ]
    renderings, files = render_images(
        [annotate_outcomes(result, image.image_index) for image, result in requests]
    )
    for (image, _), rendering in zip(requests, renderings, strict=True):
        image.renderings.append(rendering)
    return files
