"""The result of `tune`."""

from collections.abc import Sequence
from dataclasses import asdict, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from darkmap.analysis import JSON_HEADER
from darkmap.files import StrPath
from darkmap.models.pipeline import format_pipeline
from darkmap.tuning.class_thresholds import (
    ClassThresholds,
    CombinedMetrics,
    select_class_thresholds,
)
from darkmap.tuning.command import join_arguments
from darkmap.tuning.settings import Setting, select_setting
from darkmap.tuning.thresholds import CONFIDENCE, Objective, Threshold


class Tuning:
    """The result of `tune`: the settings and score thresholds to deploy. Metrics are fractions.

    Attributes
    ----------
    settings, chosen
        Each has `width`, `height`, `nms`, `map`, `f1` and `milliseconds`. The chosen one also
        has its `result`.
    threshold
        `thresh`; the `precision`, `recall` and `f1` there; the lower bounds `min_precision` and
        `min_recall`; and `meets_aim`. None if no detection is a TP.
    class_thresholds
        The same by class id, for the classes with enough objects.
    combined
        The metrics and lower bounds over all classes when `class_thresholds` are applied.
    pipeline
        The resize, NMS and score floor that the thresholds are for; None if they are unknown.
    command
        The command that reproduces the recommendation; None if the inputs were not files.

    Examples
    --------
    >>> tuning = darkmap.tune("cfg/shapes.data", "cfg/shapes.cfg", "cfg/shapes.weights")
    >>> len(tuning.settings), tuning.threshold.min_precision < tuning.threshold.precision
    (9, True)
    """

    def __init__(
        self, settings: Sequence[Setting], objective: Objective, arguments: Sequence[str] | None
    ) -> None:
        self.settings, self.objective = tuple(settings), objective
        self.selection = select_setting(settings, objective)
        self.chosen = self.selection.chosen
        self._arguments = arguments  # of the command that evaluates the same inputs
        table = self.chosen.threshold_table
        self._threshold_index = index = table.select_index(objective)
        self.threshold = None if index is None else table.get_threshold(index, objective)

    def __repr__(self) -> str:
        thresh = self.threshold and self.threshold.thresh
        return f"Tuning({self.chosen}, thresh={thresh}, map={self.chosen.map:.4f})"

    @property
    def class_thresholds(self) -> dict[int, Threshold]:
        return self._class_selection.by_class_id if self._class_selection else {}

    @property
    def combined(self) -> CombinedMetrics | None:
        return self._class_selection.combined if self._class_selection else None

    @property
    def pipeline(self) -> str | None:
        return format_pipeline(self.chosen.result.run)

    @property
    def command(self) -> str | None:
        # --thresh cannot state a score outside 0 to 1.
        if self._arguments is None or (self.threshold and not 0 <= self.threshold.thresh <= 1):
            return None
        arguments, selected_setting = list(self._arguments), self.chosen
        if selected_setting.size_label is not None and not selected_setting.is_size_fixed:
            arguments += ["--size", selected_setting.size_label]
        if selected_setting.nms is not None:
            arguments += ["--nms", str(selected_setting.nms)]
        if self.threshold:
            arguments += ["--thresh", str(self.threshold.thresh)]
        return join_arguments(arguments)

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` writes, and `--thresholds` reads."""
        result = self.chosen.result
        classes = [
            {"id": class_id, "name": result[class_id].name, "truths": result[class_id].truths}
            | asdict(threshold)
            for class_id, threshold in self.class_thresholds.items()
        ]
        return {
            **JSON_HEADER,
            "protocol": result.protocol.name,
            "aim": {"figure": self.objective.metric, "least": self.objective.minimum},
            "confidence": CONFIDENCE,
            "resampled": self.chosen.threshold_table.units.kind,
            "settings": [setting.to_dict() for setting in self.settings],
            "chosen": {
                **self.chosen.to_dict(),
                **self._serialize_threshold(),
                "classes": classes,
                "combined": self.combined and self.combined._asdict(),
            },
            "pipeline": self.pipeline,
            "command": self.command,
            "run": dict(result.run),
        }

    def to_metrics(self) -> dict[str, float]:
        """Return a flat dictionary for MLflow or W&B. Undefined metrics are omitted.

        Examples
        --------
        >>> tuning = darkmap.tune("cfg/shapes.data", "cfg/shapes.cfg", "cfg/shapes.weights")
        >>> tuning.to_metrics()["thresh"] == tuning.threshold.thresh
        True
        """
        metrics = self.chosen.to_dict() | self._serialize_threshold()
        if self.combined:
            metrics |= {
                f"combined/{name}": value for name, value in self.combined._asdict().items()
            }
        return {name: float(value) for name, value in metrics.items() if value is not None}

    def save_report(self, directory: StrPath) -> Path:
        """Write what `--report` writes, and return the path of index.html.

        Parameters
        ----------
        directory
            It is created if necessary. An earlier report in it is replaced.

        Examples
        --------
        >>> tuning = darkmap.tune("cfg/shapes.data", "cfg/shapes.cfg", "cfg/shapes.weights")
        >>> tuning.save_report("tuning").name
        'index.html'
        """
        from darkmap.tuning.page import write_report

        return write_report(self, directory)

    def _repr_html_(self) -> str:
        from darkmap.tuning.page import render_notebook_html

        return render_notebook_html(self)

    @cached_property
    def _class_selection(self) -> ClassThresholds | None:
        if self._threshold_index is None:
            return None
        result, table = self.chosen.result, self.chosen.threshold_table
        return select_class_thresholds(result, table, self._threshold_index, self.objective)

    def _serialize_threshold(self) -> dict[str, Any]:
        return {
            field.name: getattr(self.threshold, field.name, None) for field in fields(Threshold)
        }
