"""Draw one image with its boxes, as a matplotlib figure."""

import os
from pathlib import PureWindowsPath

import numpy as np
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from darkmap.analysis import Analysis
from darkmap.errors import DarkmapError, format_count, format_examples, quote_excerpt
from darkmap.files import StrPath
from darkmap.formats.names import match_paths
from darkmap.images import open_oriented_image
from darkmap.report.annotated_images import AnnotatedBox, compute_pixel_scale
from darkmap.report.class_labels import prepare_plot_texts
from darkmap.report.outcomes import annotate_outcomes, format_threshold
from darkmap.report.plots import NotebookFigure
from darkmap.report.tables import get_image_names
from darkmap.report.thumbnails import Size

_MAX_CAPTIONS_PER_COLUMN = 24
_BACKGROUND_COLOR = "#14181f"
# The color, dash pattern and width of each role's outline, as in annotated_images.css.
_LINE_STYLES = {
    "ignored": ("#aaaabb", ":", 0.8),
    "truth": ("#ffffff", ":", 0.8),
    "tp": ("#56b4e9", "-", 1.5),
    "fn": ("#f0e442", "--", 1.5),
    "fp": ("#ff7a33", "-", 1.5),
}


def plot_image(result: Analysis, image: int | StrPath) -> NotebookFigure:
    """Draw `image`, an index or a path suffix, with its TPs, FPs and FNs in `result`."""
    image_index = _find_image_index(result, image)
    annotated_image = annotate_outcomes(result, image_index)
    pixels = open_oriented_image(annotated_image.path)
    size = pixels.size
    scale = compute_pixel_scale(annotated_image.frame, size)
    boxes = [box._replace(edges=(scale * box.edges).tolist()) for box in annotated_image.boxes]

    figure_height = 0.7 + np.clip(7 * size[1] / size[0], 4.5, 7)
    figure = NotebookFigure((10.5, figure_height), facecolor=_BACKGROUND_COLOR)
    axes = figure.add_axes((1 / 6, 0.03, 2 / 3, 0.89))
    axes.imshow(np.asarray(pixels), extent=(0, size[0], size[1], 0))
    axes.set_axis_off()
    for box in boxes:
        _draw_outline(axes, box)
    _draw_captions(axes, [box for box in reversed(boxes) if box.role in ("tp", "fp", "fn")], size)
    tp, fp, fn = result.mistakes.by_image[image_index]
    # PureWindowsPath splits at both kinds of slash.
    (file_name,), text_style = prepare_plot_texts([PureWindowsPath(annotated_image.path).name])
    title = f"{file_name}: {tp} TP, {fp} FP, {fn} FN above {format_threshold(result.protocol)}"
    figure.suptitle(title, color="white", size=11, **text_style)
    return figure


def _find_image_index(result: Analysis, image: int | StrPath) -> int:
    names, paths = get_image_names(result), result.truth.image_paths
    if isinstance(image, int | np.integer):
        if not 0 <= image < len(names):
            raise DarkmapError(
                f"image index {image} is out of range; expected 0 to {len(names) - 1}",
                kind="invalid_argument",
            )
        index = int(image)
    else:
        (matches,) = match_paths([os.fspath(image)], names)
        if len(matches) != 1:
            choices = format_examples(names[index] for index in matches or range(len(names)))
            raise DarkmapError(
                f"{quote_excerpt(os.fspath(image))} matches {format_count(len(matches), 'image')}; "
                f"pass one of {choices}",
                kind="ambiguous_input" if matches else "invalid_argument",
            )
        index = matches[0]
    if not (index < len(paths) and paths[index]):
        raise DarkmapError(
            f"the file of image {names[index]} is unknown; score with `images=`",
            kind="missing_image",
        )
    return index


def _draw_outline(axes: Axes, box: AnnotatedBox) -> None:
    (left, top, right, bottom), (color, dashes, width) = box.edges, _LINE_STYLES[box.role]
    outline = Rectangle((left, top), right - left, bottom - top, fill=False)
    shadow = patheffects.withStroke(linewidth=width + 1, foreground="#0008")
    outline.set(color=color, linestyle=dashes, linewidth=width, path_effects=[shadow])
    axes.add_artist(outline)


def _draw_captions(axes: Axes, boxes: list[AnnotatedBox], image_size: Size) -> None:
    """Draw the captions in the left and right margins, each with a line to its box."""
    limit = _MAX_CAPTIONS_PER_COLUMN
    boxes = sorted(boxes[: 2 * limit], key=lambda box: box.edges[0] + box.edges[2])
    left_count = sum(box.edges[0] + box.edges[2] < image_size[0] for box in boxes)
    left_count = min(max(left_count, len(boxes) - limit), limit)
    for column_index, column in enumerate((boxes[:left_count], boxes[left_count:])):
        column.sort(key=lambda box: box.edges[1])
        texts, text_style = prepare_plot_texts([f"{b.role.upper()} {b.caption}" for b in column])
        for row_index, (box, text) in enumerate(zip(column, texts, strict=True)):
            color, line_start = _LINE_STYLES[box.role][0], (1 - column_index, 0.5)
            axes.annotate(
                text,
                np.clip((box.edges[2 * column_index], box.edges[1]), 0, image_size).tolist(),
                ((0.16, 0.84)[column_index], 0.92 - 0.89 * (row_index + 0.5) / len(column)),
                textcoords="figure fraction",
                arrowprops={"arrowstyle": "-", "color": color, "lw": 0.5, "relpos": line_start},
                ha=("right", "left")[column_index],
                va="center",
                color=color,
                size=8,
                **text_style,
            )
