"""The options of `audit` and `fix`."""

from collections.abc import Mapping
from typing import Annotated, Any, TypedDict

from darkmap.files import StrPath
from darkmap.formats.dataset_options import DatasetOptions
from darkmap.formats.options import DetectionOptions, InputOptions
from darkmap.inference.options import DetectorOptions
from darkmap.models.darknet.forks import ForkName
from darkmap.options import Flag
from darkmap.scoring import Protocol
from darkmap.scoring.options import ProtocolName, ProtocolSettings

# On planted errors, most label findings above this are real. See benchmarks/auditing.py.
DEFAULT_MIN_CERTAINTY = 0.35


class TrainingSplitOptions(TypedDict, total=False):
    train: Annotated[
        StrPath | None,
        Flag("the training split: a name, a list or directory of images, or a dataset", "SPLIT"),
    ]


class FindingOptions(TypedDict, total=False):
    min_certainty: Annotated[
        float | None,
        Flag(f"count findings below this instead of listing them ({DEFAULT_MIN_CERTAINTY})", "P"),
    ]
    baseline: Annotated[
        StrPath | Mapping[str, Any] | None,
        Flag("hide the findings that this review rejects", "REVIEW"),
    ]


class AuditOptions(
    TrainingSplitOptions,
    FindingOptions,
    ProtocolSettings,
    InputOptions,
    DetectionOptions,
    DetectorOptions,
    total=False,
):
    protocol: ProtocolName | Protocol | None


class DestinationOptions(TypedDict, total=False):
    out: Annotated[StrPath | None, Flag("write the fixed dataset to this new directory", "DIR")]
    in_place: Annotated[bool, Flag("edit the dataset's own files, and keep a backup")]
    dry_run: Annotated[bool, Flag("print the changes, and write nothing")]


class FixInputOptions(DatasetOptions, TrainingSplitOptions, total=False):
    fork: Annotated[ForkName, Flag("the Darknet whose label paths apply (the audit's)")]


class FixOptions(DestinationOptions, FixInputOptions, total=False):
    pass
