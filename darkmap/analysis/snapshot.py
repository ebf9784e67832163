"""What a paired bootstrap needs from one result, without its boxes.

The sampling units of a comparison depend on both results. A snapshot therefore keeps the input of
the bootstrap, and resamples it for whichever units a comparison chooses.
"""

import io
import zipfile
import zlib
from copy import replace
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from darkmap.analysis.bootstrap import (
    SAMPLE_COUNT,
    BootstrapInput,
    BootstrapSamples,
    Difference,
    estimate_difference,
)
from darkmap.analysis.dependence import (
    DependenceEvidence,
    SamplingUnits,
    choose_sampling_units,
    collect_evidence,
)
from darkmap.boxes import FloatArray
from darkmap.scoring import PROTOCOLS, Scores
from darkmap.scoring.average_precision import RankedLists

# The fields of a protocol that turn a precision-recall curve into AP.
_AP_FIELDS = ("points", "envelope", "single_recall", "trapezoid")
# A file starts with the mAP samples over single images, then the number of images with objects.
# Files from darkmap 0.2 end there.
_HEADER_DTYPE = np.dtype("<f8")
_HEADER_SIZE = (SAMPLE_COUNT + 1) * _HEADER_DTYPE.itemsize


@dataclass(frozen=True, eq=False)
class BootstrapSnapshot:
    """One result's bootstrap input and evidence of dependence."""

    bootstrap_input: BootstrapInput
    evidence: DependenceEvidence
    _samples_by_units: dict[tuple[str, bytes], BootstrapSamples] = field(default_factory=dict)

    @classmethod
    def from_scores(cls, scores: Scores) -> Self:
        return cls(BootstrapInput.from_scores(scores), collect_evidence(scores))

    def resample(self, units: SamplingUnits) -> BootstrapSamples:
        """Return the samples for `units`, which are computed once."""
        key = units.kind, units.image_unit.tobytes()
        if key not in self._samples_by_units:
            self._samples_by_units[key] = self.bootstrap_input.resample(units)
        return self._samples_by_units[key]


def choose_paired_units(a: BootstrapSnapshot, b: BootstrapSnapshot) -> SamplingUnits:
    """Choose the units for the difference between `a` and `b`."""
    return choose_sampling_units([a.evidence, b.evidence])


@dataclass(frozen=True, eq=False)
class StoredSnapshot:
    """A snapshot that can be written to a file, for results that cannot be computed again."""

    image_samples: FloatArray  # mAP by sample of single images, which most comparisons use
    labeled_image_count: int
    snapshot: BootstrapSnapshot | None  # None in a file from darkmap 0.2

    @classmethod
    def from_scores(cls, scores: Scores) -> Self:
        snapshot = BootstrapSnapshot.from_scores(scores)
        units = SamplingUnits.from_image_count(scores.images)
        samples = snapshot.bootstrap_input.resample(units)
        return cls(samples.map, samples.unit_count, snapshot)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self | None:
        """Parse what `to_bytes` returned. Return None if `data` is truncated or corrupt."""
        if len(data) < _HEADER_SIZE:
            return None
        header, archive = np.frombuffer(data[:_HEADER_SIZE], _HEADER_DTYPE), data[_HEADER_SIZE:]
        try:
            return cls(header[:-1], int(header[-1]), _decode_snapshot(archive) if archive else None)
        except ValueError, KeyError, OverflowError, EOFError, zipfile.BadZipFile, zlib.error:
            return None

    def to_bytes(self) -> bytes:
        header = np.append(self.image_samples, self.labeled_image_count).astype(_HEADER_DTYPE)
        return header.tobytes() + (_encode_snapshot(self.snapshot) if self.snapshot else b"")


def compare_stored_snapshots(delta: float, a: StoredSnapshot, b: StoredSnapshot) -> Difference:
    """Return the interval and verdict of `delta`, B's mAP minus A's, as `compare` computes them.

    If either side has no snapshot and the other's images are dependent, there is no interval.
    """
    snapshots = [stored_result.snapshot for stored_result in (a, b) if stored_result.snapshot]
    units = (
        choose_sampling_units([stored_result.evidence for stored_result in snapshots])
        if snapshots
        else None
    )
    if units is None or units.kind == "images":
        return estimate_difference(delta, a.image_samples, b.image_samples, a.labeled_image_count)
    if len(snapshots) < 2:
        return Difference(delta)
    samples_a, samples_b = (snapshot.resample(units) for snapshot in snapshots)
    return estimate_difference(delta, samples_a.map, samples_b.map, samples_a.unit_count)


def _encode_snapshot(snapshot: BootstrapSnapshot) -> bytes:
    lists, protocol, class_ids, map_scale = snapshot.bootstrap_input
    arrays: dict[str, Any] = {
        **lists._asdict(),
        **snapshot.evidence._asdict(),
        **{name: getattr(protocol, name) for name in _AP_FIELDS},
    }
    buffer = io.BytesIO()
    np.savez_compressed(buffer, class_ids=class_ids, map_scale=map_scale, **arrays)
    return buffer.getvalue()


def _decode_snapshot(archive: bytes) -> BootstrapSnapshot:
    with np.load(io.BytesIO(archive), allow_pickle=False) as arrays:
        lists = RankedLists(*(arrays[name] for name in RankedLists._fields))
        evidence = DependenceEvidence(*(arrays[name] for name in DependenceEvidence._fields))
        protocol = replace(
            PROTOCOLS["darknet"], **{name: arrays[name].item() for name in _AP_FIELDS}
        )
        class_ids, map_scale = arrays["class_ids"], float(arrays["map_scale"])
    return BootstrapSnapshot(BootstrapInput(lists, protocol, class_ids, map_scale), evidence)
