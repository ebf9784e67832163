"""Result: the metrics of one evaluation, and the methods that present them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from darkmap.analysis import Analysis
from darkmap.datasets.groups import GroupSpec, read_groups
from darkmap.errors import DarkmapError, format_count
from darkmap.files import StrPath, is_path
from darkmap.metrics import flatten_metrics

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Result(Analysis):
    """The return value of `evaluate` and `score`. Metrics are fractions, or None if undefined.

    Attributes
    ----------
    map, map_present, map_50_95
        The mAP; the mAP over only the classes that have objects; the mAP over IoU 0.5 to 0.95.
    tp, fp, fn, precision, recall, f1
        The counts and ratios above the score threshold.
    classes
        Each class's `id`, `name`, `ap` and counts. `result["name"]` returns one of them.
    truth, detections, protocol, run
        The boxes that were scored, the scoring rules, and the files and settings of the run.

    Examples
    --------
    >>> result = darkmap.evaluate("cfg/shapes.data", "cfg/shapes.cfg", "cfg/shapes.weights")
    >>> round(result["circle"].ap, 4), result.table("classes")["tp"]
    (0.9418, [51, 60, 59])
    """

    input_paths: Sequence[StrPath] = ()  # `save_report` never replaces these

    def by(self, groups: GroupSpec) -> Self:
        """Return this result with metrics for each camera, day or site, as `--by` does.

        Parameters
        ----------
        groups
            "folder"; a CSV file with an image and a group in each row; a mapping from image
            to group; or a sequence with each image's group.

        Examples
        --------
        >>> result = darkmap.evaluate("cfg/shapes.data", "cfg/shapes.cfg", "cfg/shapes.weights")
        >>> [(g.name, g.images) for g in result.by(["day"] * 30 + ["night"] * 18).groups]
        [('day', 30), ('night', 18)]
        """
        group_names = read_groups(groups, self.truth)
        # Arrays have no rows for trailing empty images, so more names than images may be correct.
        has_too_many = bool(self.truth.image_names) and len(group_names) > self.images
        if len(group_names) < self.images or has_too_many:
            raise DarkmapError(
                f"found {format_count(len(group_names), 'group name')} for {self.images:,} images",
                kind="invalid_argument",
            )
        input_paths = [*self.input_paths, groups] if is_path(groups) else self.input_paths
        return replace(self, image_groups=group_names, input_paths=input_paths)

    def to_metrics(self, prefix: str = "") -> dict[str, float]:
        """Return a flat dictionary of the defined metrics, for MLflow or Weights & Biases.

        Parameters
        ----------
        prefix
            The start of every key, such as "val/".

        Examples
        --------
        >>> result = darkmap.evaluate("cfg/shapes.data", "cfg/shapes.cfg", "cfg/shapes.weights")
        >>> metrics = result.to_metrics("val/")
        >>> round(metrics["val/map"], 4), round(metrics["val/ap/circle"], 4)
        (0.8833, 0.9418)
        """
        return {prefix + key: value for key, value in flatten_metrics(self).items()}

    # The report package is imported on first use, so that scoring loads none of its libraries.

    def table(self, name: str = "classes") -> dict[str, list[Any]]:
        """Return a table as a dictionary of columns, which `pandas.DataFrame` accepts.

        Parameters
        ----------
        name
            The name of one of the report's CSV files, or "detections" or "objects". Those two
            list every box with its outcome, in the order of `detections` and of `truth`.

        Examples
        --------
        >>> result = darkmap.evaluate("cfg/shapes.data", "cfg/shapes.cfg", "cfg/shapes.weights")
        >>> result.table("objects")["outcome"].count("FN") == result.fn
        True
        """
        from darkmap.report.tables import build_table

        return build_table(self, name)

    def plot(self, name: str = "pr") -> Figure:
        """Return one of the report's plots as a Matplotlib figure.

        Parameters
        ----------
        name
            "pr", "thresholds", "ap", "confusion" or "mistakes".

        Examples
        --------
        >>> result = darkmap.evaluate("cfg/shapes.data", "cfg/shapes.cfg", "cfg/shapes.weights")
        >>> result.plot("confusion").savefig("confusion.pdf")
        """
        from darkmap.report.plots import draw_plot

        return draw_plot(self, name)

    def show(self, image: int | StrPath) -> Figure:
        """Return a Matplotlib figure of one image with its TPs, FPs and FNs.

        Parameters
        ----------
        image
            The image's index, its path, or a suffix of its path that no other image has.

        Examples
        --------
        >>> result = darkmap.evaluate("cfg/shapes.data", "cfg/shapes.cfg", "cfg/shapes.weights")
        >>> result.show("002.jpg").savefig("002-boxes.png")
        """
        from darkmap.report.image_plot import plot_image

        return plot_image(self, image)

    def save_report(self, directory: StrPath) -> Path:
        """Write the report that `--report` writes, and return the path of its index.html.

        Parameters
        ----------
        directory
            The output directory, which is created if necessary. An earlier report of the same
            kind in it is replaced.

        Examples
        --------
        >>> result = darkmap.evaluate("cfg/shapes.data", "cfg/shapes.cfg", "cfg/shapes.weights")
        >>> result.save_report("report").name
        'index.html'
        """
        from darkmap.report.result_report import write_report

        return write_report(self, directory, self.input_paths)

    def _repr_html_(self) -> str:
        from darkmap.report.result_page import render_notebook_html

        return render_notebook_html(self)
