"""The review page: an audit's findings, with a preview of each image that they concern."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from darkmap.auditing.findings import Finding, get_advice
from darkmap.auditing.splits import Split
from darkmap.auditing.text import build_count_table, build_summary_sentences
from darkmap.errors import DarkmapError, format_count, format_examples, get_logger
from darkmap.files import MEGABYTE, encode_json, encode_text
from darkmap.images import open_oriented_image, read_image_header
from darkmap.output import INDEX_PAGE, ReportKind
from darkmap.report.pages import render_template
from darkmap.report.thumbnails import encode_jpeg
from darkmap.system import create_thread_pool, get_usable_core_count

if TYPE_CHECKING:
    from darkmap.auditing.result import Audit

log = get_logger(__name__)

_TARGET_BYTES = 64 * MEGABYTE  # for all previews, unless they would fall below the minimum size
_MIN_PREVIEW_BYTES, _MAX_PREVIEW_BYTES = 30_000, 500_000
_MAX_PREVIEW_DIMENSION = 2048
_PIXELS_PER_SQRT_BYTE = 3  # about the largest photo that fits in a number of bytes
_DETAIL_SIZE, _DETAIL_BYTES = 480, 24_000
_DETAIL_CONTEXT = 3  # a detail's side over its box's
_MIN_DETAIL_GAIN = 1.5  # in resolution over the preview
_MAX_NOTEBOOK_ROWS = 20
_KINDS_WITHOUT_PREVIEW = ("missing_image", "unreadable_image", "label_without_image")


class _Preview(NamedTuple):
    """The files that show one image."""

    size: tuple[int, int]
    jpeg: bytes
    details: dict[int, tuple[list[float], bytes]]  # region and JPEG, by finding index


def build_report(audit: Audit) -> dict[str, bytes]:
    """Return the files of the report directory, by name."""
    splits = {split.role: split for split in audit.splits}
    finding_indices: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for index, finding in enumerate(audit.findings):
        for key in filter(None, _get_image_keys(finding, splits)):
            finding_indices[key].append(index)
    previews = _create_previews(audit.findings, finding_indices)

    document = audit.to_dict()
    audit_json = encode_json(document)
    files = {ReportKind.AUDIT.json_name: audit_json}
    images: list[dict[str, Any]] = []
    details = {}
    for (role, path), preview in previews.items():
        source = f"gallery/{len(images)}.jpg"
        files[source] = preview.jpeg
        width, height = preview.size
        labels = splits[role].list_labels(path)
        images.append(
            {"source": source, "width": width, "height": height, "split": role, "labels": labels}
        )
        for index, (region, jpeg) in preview.details.items():
            details[index] = {"source": f"gallery/detail-{index}.jpg", "region": region}
            files[f"gallery/detail-{index}.jpg"] = jpeg
    image_indices = {key: index for index, key in enumerate(previews)}

    def describe_preview(index: int, finding: Finding) -> dict[str, Any]:
        image, other_image = (
            key and image_indices.get(key) for key in _get_image_keys(finding, splits)
        )
        return {"image": image, "otherImage": other_image, "detail": details.get(index)}

    data = {
        "audit": document,
        "storageKey": f"darkmap-review-{hashlib.sha256(audit_json).hexdigest()[:16]}",
        "classNames": {role: [*split.truth.class_names] for role, split in splits.items()},
        "images": images,
        "previews": [describe_preview(*item) for item in enumerate(audit.findings)],
    }
    html = render_template(
        "auditing/templates/audit.html",
        dataset_path=audit.run.get("data", ""),
        data=data,
        get_advice=get_advice,
        **_build_summary(audit),
    )
    return {**files, INDEX_PAGE: encode_text(html)}


def render_notebook_html(audit: Audit) -> str:
    """Return the summary and first findings of `audit` as an HTML fragment."""
    return render_template(
        "auditing/templates/notebook.html",
        findings=audit.findings[:_MAX_NOTEBOOK_ROWS],
        omitted_count=len(audit.findings[_MAX_NOTEBOOK_ROWS:]),
        **_build_summary(audit),
    )


def _build_summary(audit: Audit) -> dict[str, Any]:
    titles, *rows = build_count_table(audit)
    return {"sentences": build_summary_sentences(audit), "titles": titles, "rows": rows}


def _get_image_keys(finding: Finding, splits: dict[str, Split]) -> list[tuple[str, str] | None]:
    """Return the split and path of the image of `finding` and of its other image, if shown."""
    keys = [(finding.split, finding.image), (finding.other_split, finding.other_image)]
    has_preview = finding.kind not in _KINDS_WITHOUT_PREVIEW
    return [
        (role, path) if has_preview and role and path and splits[role].has_image(path) else None
        for role, path in keys
    ]


def _create_previews(
    findings: Sequence[Finding], finding_indices: dict[tuple[str, str], list[int]]
) -> dict[tuple[str, str], _Preview]:
    bytes_per_preview = _TARGET_BYTES // max(len(finding_indices), 1)
    max_bytes = min(max(bytes_per_preview, _MIN_PREVIEW_BYTES), _MAX_PREVIEW_BYTES)

    def create_preview(key: tuple[str, str]) -> _Preview | None:
        try:
            findings_by_index = {index: findings[index] for index in finding_indices[key]}
            return _create_preview(key[1], findings_by_index, max_bytes)
        except DarkmapError:
            return None

    with create_thread_pool(get_usable_core_count()) as pool:
        previews = dict(
            zip(finding_indices, pool.map(create_preview, finding_indices), strict=True)
        )
    if failed := [path for (_, path), preview in previews.items() if preview is None]:
        count = format_count(len(failed), "image")
        log.warning(f"the report cannot show {count}: {format_examples(failed)}")
    return {key: preview for key, preview in previews.items() if preview}


def _create_preview(path: str, findings: dict[int, Finding], max_bytes: int) -> _Preview:
    """Encode the image at `path`, and a sharper crop for each of `findings` that needs one."""
    header = read_image_header(path)
    size = header.width, header.height
    max_dimension = min(int(_PIXELS_PER_SQRT_BYTE * math.sqrt(max_bytes)), _MAX_PREVIEW_DIMENSION)
    regions = {
        index: region
        for index, finding in findings.items()
        if (region := _select_detail_region(finding, size, max_dimension))
    }
    image = open_oriented_image(path, None if regions else max_dimension)
    details = {
        index: (np.divide(region, size * 2).tolist(), _encode_detail(image, region))
        for index, region in regions.items()
    }
    return _Preview(size, encode_jpeg(image, max_dimension, max_bytes).data, details)


def _encode_detail(image: Image.Image, region: tuple[int, int, int, int]) -> bytes:
    return encode_jpeg(image.crop(region), _DETAIL_SIZE, _DETAIL_BYTES).data


def _select_detail_region(
    finding: Finding, size: tuple[int, int], preview_dimension: int
) -> tuple[int, int, int, int] | None:
    """Return the pixels around the boxes of `finding`, unless the preview shows them as well."""
    if not (boxes := [box for box in (finding.box, finding.suggested_box) if box]):
        return None
    points = np.reshape(boxes, (-1, 2)).clip(0, 1) * size
    region_size = max(_DETAIL_CONTEXT * np.ptp(points, axis=0).max(), _DETAIL_SIZE / 3)
    if min(_DETAIL_SIZE / region_size, 1) < _MIN_DETAIL_GAIN * preview_dimension / max(size):
        return None
    extent = np.minimum(region_size, size)
    start = np.clip((points.min(axis=0) + points.max(axis=0) - extent) / 2, 0, size - extent)
    left, top, right, bottom = np.append(start, start + extent).astype(int).tolist()
    return left, top, right, bottom
