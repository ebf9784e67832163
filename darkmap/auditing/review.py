"""Read a review: an audit's JSON with a decision on some findings."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple

import msgspec
import numpy as np

from darkmap.auditing.findings import Finding, get_default_action
from darkmap.auditing.geometry import compute_ious
from darkmap.auditing.identity import ImageKeys, assign_ids
from darkmap.auditing.label_errors import SAME_OBJECT_IOU
from darkmap.errors import DarkmapError, quote_excerpt
from darkmap.files import StrPath, is_path, read_text

type ReviewInput = StrPath | Mapping[str, Any]

_FORMAT_VERSION = 1
_FIELD_NAMES = frozenset(field.name for field in fields(Finding))
_KEYWORD_FIELD_NAMES = frozenset({"kind", "split", "other_split", "action", "decision"})


class Review(NamedTuple):
    """The findings that have a decision, and the arguments of their audit."""

    accepted: list[Finding]
    rejected: list[Finding]
    run: Mapping[str, Any]
    file: str | None


def read_review(review: ReviewInput) -> Review:
    """Read and validate `review`, a path or a loaded dictionary."""
    file = str(review) if is_path(review) else None
    document = review if file is None else _parse_json(file)
    if not (isinstance(document, Mapping) and isinstance(document.get("findings"), list)):
        message = "expected an audit's JSON with a `findings` list, as saved by the review page"
        if file is None:
            message += "; in Python, pass audit.to_dict() with a `decision` on the findings"
        raise DarkmapError(message, kind="invalid_file", file=file)
    if (version := document.get("format", _FORMAT_VERSION)) not in (
        _FORMAT_VERSION,
        str(_FORMAT_VERSION),
    ):
        message = f"format {version!r} is not supported; this version reads {_FORMAT_VERSION}"
        raise DarkmapError(message, kind="unsupported_format", file=file)
    findings: dict[str | None, list[Finding]] = {"accept": [], "reject": []}
    for key in ("findings", "dismissed"):
        if not isinstance(entries := document.get(key) or [], list):
            raise DarkmapError(f"`{key}` must be a list", kind="invalid_file", file=file)
        for index, entry in enumerate(entries):
            try:
                if finding := _parse_finding(entry):
                    findings[finding.decision].append(finding)
            except ValueError as error:
                message = f"{key}[{index}] is invalid: {error}"
                raise DarkmapError(message, kind="invalid_file", file=file) from error
    run = document.get("run")
    return Review(
        findings["accept"], findings["reject"], run if isinstance(run, dict) else {}, file
    )


def _parse_json(file: str) -> object:
    try:
        return json.loads(read_text(file))
    except (ValueError, RecursionError) as error:
        message = f"invalid JSON: {getattr(error, 'msg', error)}"
        line = getattr(error, "lineno", None)
        raise DarkmapError(message, kind="invalid_file", file=file, line=line) from error


def _parse_finding(entry: object) -> Finding | None:
    """Convert `entry` to a Finding, or return None if it has no decision."""
    if not isinstance(entry, Mapping):
        raise ValueError("expected an object")
    decision = str(entry.get("decision") or "").strip().lower()
    if decision in ("", "skip"):
        return None
    if decision not in ("accept", "reject"):
        raise ValueError(f'`decision` must be "accept" or "reject", not {quote_excerpt(decision)}')
    values = {
        key: value for key, value in entry.items() if key in _FIELD_NAMES and value is not None
    }
    for key in values.keys() & _KEYWORD_FIELD_NAMES:
        values[key] = str(values[key]).strip().lower()
    try:
        finding = msgspec.convert({"message": ""} | values, Finding, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from error
    if not all(map(math.isfinite, (*(finding.box or ()), *(finding.suggested_box or ())))):
        raise ValueError("a box must hold four finite numbers")
    return replace(finding, action=finding.action or get_default_action(finding))


def remove_rejected(
    findings: Sequence[Finding], rejected: Sequence[Finding], keys: Mapping[str, ImageKeys]
) -> list[Finding]:
    """Return the `findings` that match none of the `rejected` findings of an earlier audit."""
    # Ids are computed again, since version 0.2 stored none and an image's key can change.
    rejected_ids = {finding.id for finding in rejected}
    for stored, computed in zip(rejected, assign_ids(rejected, keys), strict=True):
        _, separator, occurrence = stored.id.partition("-")
        base_id = computed.id.partition("-")[0]
        rejected_ids.add(f"{base_id}{separator}{occurrence}" if stored.id else computed.id)

    def get_object_key(finding: Finding) -> tuple[str, str, str | None]:
        image_key = keys[finding.split].get_key(finding.image) if finding.split in keys else ""
        return finding.split, image_key, finding.suggested_class

    # Another checkpoint or engine detects the same object with a slightly different box.
    rejected_boxes = defaultdict(list)
    for finding in rejected:
        if finding.kind == "missing_label" and finding.suggested_box:
            rejected_boxes[get_object_key(finding)].append(finding.suggested_box)
    corners_by_key = {key: np.array(boxes) for key, boxes in rejected_boxes.items()}

    def is_rejected(finding: Finding) -> bool:
        if finding.id in rejected_ids:
            return True
        if finding.kind != "missing_label" or not finding.suggested_box:
            return False
        corners = corners_by_key.get(get_object_key(finding), np.zeros((0, 4)))
        return bool((compute_ious(corners, finding.suggested_box) >= SAME_OBJECT_IOU).any())

    return [finding for finding in findings if not is_rejected(finding)]
