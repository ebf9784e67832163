"""Select the input size and NMS threshold to deploy."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from darkmap.analysis.bootstrap import Difference, estimate_difference
from darkmap.analysis.dependence import SamplingUnits, find_sampling_units
from darkmap.analysis.snapshot import BootstrapSnapshot, choose_paired_units
from darkmap.result import Result
from darkmap.tuning.thresholds import Objective, ThresholdTable

# A cheaper size may lose this much of mAP: the smaller of an absolute and a relative limit.
_MAX_MAP_LOSS = 0.01
_MAX_RELATIVE_MAP_LOSS = 0.05
# On fewer units, two settings can agree by chance, which gives an interval of almost no width.
_MIN_UNITS_FOR_NON_INFERIORITY = 20


@dataclass(eq=False)
class Setting:
    """One input size and NMS threshold. Each is None where the source has none."""

    result: Result = field(repr=False)  # deleted by `release_result`
    width: int | None = None
    height: int | None = None
    nms: float | None = None
    milliseconds: float | None = None  # per image
    multiply_adds: float = 0  # per image; unlike the time, it is the same on every run
    is_default_size: bool = True
    is_default_nms: bool = True
    is_size_fixed: bool = False

    def __post_init__(self) -> None:
        self.map = self.result.map
        self.f1 = float(self.result.threshold_curve().f1.max())  # at the best threshold
        grouping = self.result.grouping  # `tune` has groups only in order to resample them
        self.group_units = SamplingUnits(grouping.group_of_image, "groups") if grouping else None

    def __str__(self) -> str:
        nms = None if self.nms is None else f"NMS {self.nms:g}"
        return " with ".join(filter(None, [self.size_label, nms])) or "the detections"

    @property
    def size_label(self) -> str | None:
        return None if self.width is None else f"{self.width}x{self.height}"

    @cached_property
    def threshold_table(self) -> ThresholdTable:
        return ThresholdTable(self.result, self.group_units or find_sampling_units(self.result))

    @cached_property
    def snapshot(self) -> BootstrapSnapshot:
        return BootstrapSnapshot.from_scores(self.result)

    def release_result(self) -> None:
        """Free the boxes. The properties that have been computed remain."""
        del self.result

    def to_dict(self) -> dict[str, Any]:
        names = ("width", "height", "nms", "map", "f1", "milliseconds")
        return {name: getattr(self, name) for name in names}


class Selection(NamedTuple):
    """The recommended setting, and the one with the best mAP among those that meet `objective`."""

    chosen: Setting
    best: Setting
    objective: Objective  # relaxed, if no setting meets the original
    max_loss: float | None  # the upper confidence limit of the mAP that a cheaper size loses


def select_setting(settings: Sequence[Setting], objective: Objective) -> Selection:
    """Select the cheapest size that can meet `objective` and is shown to lose little mAP."""
    objective = objective.relax(setting.threshold_table for setting in settings)
    eligible = [
        setting
        for setting in settings
        if not objective.minimum or setting.threshold_table.can_meet(objective)
    ]
    best = max(eligible, key=_get_rank_key)
    by_size: dict[str | None, list[Setting]] = {}
    for setting in sorted(eligible, key=lambda setting: setting.multiply_adds):
        by_size.setdefault(setting.size_label, []).append(setting)
    loss_limit = min(_MAX_MAP_LOSS, _MAX_RELATIVE_MAP_LOSS * best.map)
    for size_settings in by_size.values():
        if size_settings[0].multiply_adds < best.multiply_adds:
            candidate = _select_nms(size_settings)
            difference, unit_count = _compare_settings(best, candidate)
            has_evidence = unit_count >= _MIN_UNITS_FOR_NON_INFERIORITY
            if has_evidence and difference.low is not None and -difference.low <= loss_limit:
                return Selection(candidate, best, objective, max(0.0, -difference.low))
    return Selection(_select_nms(by_size[best.size_label]), best, objective, None)


def release_unselected_results(size_settings: Sequence[Setting], objective: Objective) -> None:
    """Free the boxes of all `size_settings` but the one that `select_setting` can choose."""
    selected_setting = select_setting(size_settings, objective).chosen
    for setting in size_settings:
        if setting is not selected_setting:
            setting.release_result()


def _get_rank_key(setting: Setting) -> tuple[float, bool, float, bool]:
    """Order by mAP. A tie goes to the default or larger size: it is no evidence by itself."""
    return setting.map, setting.is_default_size, setting.multiply_adds, setting.is_default_nms


def _select_nms(size_settings: Sequence[Setting]) -> Setting:
    """Keep the default NMS threshold, unless another has a significantly better mAP."""
    best = max(size_settings, key=_get_rank_key)
    default = next((setting for setting in size_settings if setting.is_default_nms), best)
    if default is best:
        return best
    difference, _ = _compare_settings(best, default)
    return default if difference.low is not None and difference.verdict == "unclear" else best


def _compare_settings(a: Setting, b: Setting) -> tuple[Difference, int]:
    """Return B's mAP minus A's, and the number of sampling units with objects."""
    units = a.group_units or choose_paired_units(a.snapshot, b.snapshot)
    samples_a, samples_b = a.snapshot.resample(units), b.snapshot.resample(units)
    unit_count = samples_a.unit_count
    return estimate_difference(b.map - a.map, samples_a.map, samples_b.map, unit_count), unit_count
