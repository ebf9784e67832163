"""The metadata of the ONNX files that darkmap exports. Each value is JSON."""

import json
from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec

from darkmap.models.darknet.forks import ForkName
from darkmap.models.postprocessing import NmsKind, Postprocessing
from darkmap.models.preprocessing import Preprocessor, ResizeMethod

FORMAT_KEY = "darkmap_format"

_Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]


class ExportMetadata(msgspec.Struct, frozen=True, kw_only=True):
    """The pipeline that reproduces the original model's detections from `confs` and `boxes`."""

    darkmap_format: Literal[1]
    names: list[str]  # empty if the export was given none
    fork: ForkName
    resize: ResizeMethod
    letter_box: bool
    corrects_boxes: bool
    min_score: _Fraction
    nms_kind: NmsKind
    nms: Annotated[float, msgspec.Meta(gt=0, le=1)]
    beta_nms: float


def create_metadata(
    names: list[str], fork: ForkName, preprocessor: Preprocessor, postprocessing: Postprocessing
) -> ExportMetadata:
    assert postprocessing.nms_kind != "none"  # every Darknet network needs NMS
    return ExportMetadata(
        darkmap_format=1,
        names=names,
        fork=fork,
        resize=preprocessor.resize,
        letter_box=bool(preprocessor.letter_box),
        corrects_boxes=bool(preprocessor.corrects_boxes),
        min_score=postprocessing.min_score,
        nms_kind=postprocessing.nms_kind,
        nms=postprocessing.nms_threshold,
        beta_nms=postprocessing.beta_nms,
    )


def encode_metadata(metadata: ExportMetadata) -> dict[str, str]:
    return {key: json.dumps(value) for key, value in msgspec.structs.asdict(metadata).items()}


def decode_metadata(entries: Mapping[str, str]) -> ExportMetadata:
    """Decode darkmap's keys in `entries`. Raise msgspec.DecodeError if one is invalid."""
    keys = entries.keys() & ExportMetadata.__struct_fields__
    return msgspec.convert({key: msgspec.json.decode(entries[key]) for key in keys}, ExportMetadata)
