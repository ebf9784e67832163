"""Edit a COCO annotation file. Only the bytes of the edited values change."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from darkmap.auditing.fixing.edits import FileEdits, Label, LabelEdit
from darkmap.auditing.fixing.json_spans import Span, parse_children, replace_elements, replace_spans
from darkmap.auditing.fixing.text_files import decode_for_editing, encode_edited

type Record = dict[str, Any]


def edit_coco_file(data: bytes, changes: FileEdits, file: str) -> bytes:
    """Apply `changes` to `data`, the contents of `file`."""
    text, encoding = decode_for_editing(data)
    members = {member.key: member for member in parse_children(text)}
    if changes.additions and "annotations" not in members:
        end = members["images"].end
        text = f'{text[:end]}, "annotations": []{text[end:]}'
        members = {member.key: member for member in parse_children(text)}
    # The reader equates 7 and 7.0, but other tools need the file's own spelling.
    image_ids, category_ids = (
        {_normalize_id(record["id"]): record["id"] for record in members[key].value}
        for key in ("images", "categories")
    )
    removed_ids = set(map(_normalize_id, changes.removed_image_ids))
    edits = {edit.index: edit for edit in changes.edits.values()}

    def edit_image(_index: int, image: Record, image_text: str) -> str | None:
        return None if _normalize_id(image["id"]) in removed_ids else image_text

    def edit_annotation(index: int, annotation: Record, annotation_text: str) -> str | None:
        if _normalize_id(annotation.get("image_id")) in removed_ids:
            return None
        if edit := edits.get(index):
            return _edit_annotation(annotation_text, edit, category_ids, file)
        return annotation_text

    annotations = (members["annotations"].value or []) if "annotations" in members else []
    labels = [item for item in changes.additions if _normalize_id(item.image_id) not in removed_ids]
    additions = list(_create_annotations(labels, annotations, image_ids, category_ids))
    replacements = []
    for key, edit_element, new_values in (
        ("images", edit_image, []),
        ("annotations", edit_annotation, additions),
    ):
        if member := members.get(key):
            array = text[member.start : member.end]
            elements = parse_children(array) if member.value else []
            new_texts = [
                edit_element(index, element.value, array[element.start : element.end])
                for index, element in enumerate(elements)
            ]
            replacements.append((member, replace_elements(array, elements, new_texts, new_values)))
    return encode_edited(replace_spans(text, replacements), encoding)


def _normalize_id(value: object) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _create_annotations(
    labels: Sequence[Label],
    annotations: Sequence[Record],
    image_ids: Mapping[str, object],
    category_ids: Mapping[str, object],
) -> Iterator[Record]:
    """Yield a record for each of `labels`, with an id that none of `annotations` has."""
    used_ids = (_normalize_id(annotation.get("id")) for annotation in annotations)
    last_id = max((int(value) for value in used_ids if value.isdecimal()), default=0)
    template = annotations[0] if annotations else {}
    for annotation_id, label in enumerate(labels, last_id + 1):
        bbox = _format_bbox(label)
        yield {
            "id": str(annotation_id) if isinstance(template.get("id"), str) else annotation_id,
            "image_id": image_ids[_normalize_id(label.image_id)],
            "category_id": category_ids[_normalize_id(label.category_id)],
            "bbox": bbox,
            "area": round(bbox[2] * bbox[3], 2),
            "iscrowd": 0,
            **({"segmentation": []} if "segmentation" in template else {}),
        }


def _edit_annotation(
    text: str, edit: LabelEdit, category_ids: Mapping[str, object], file: str
) -> str | None:
    """Return the annotation `text` with `edit` applied, or None if it is deleted."""
    if edit.new is None:
        return None
    fields = {field.key: field for field in parse_children(text)}
    replacements: list[tuple[Span, str]] = []
    if edit.changes_class:
        category_id = category_ids[_normalize_id(edit.new.category_id)]
        replacements.append((fields["category_id"], json.dumps(category_id)))
    if edit.changes_box:
        stored_bbox, bbox = fields["bbox"], _format_bbox(edit.new)
        left, top, width, height = map(float, stored_bbox.value)
        edit.validate_stored_box([left, top, left + width, top + height], file)
        array = text[stored_bbox.start : stored_bbox.end]
        numbers = zip(parse_children(array), map(json.dumps, bbox), strict=True)
        replacements.append((stored_bbox, replace_spans(array, numbers)))
        has_mask = "segmentation" in fields and fields["segmentation"].value
        if "area" in fields and not has_mask:  # otherwise it is the mask's area
            replacements.append((fields["area"], json.dumps(round(bbox[2] * bbox[3], 2))))
    return replace_spans(text, replacements)


def _format_bbox(label: Label) -> list[float]:
    left, top, right, bottom = label.pixel_box
    return [round(value, 2) for value in (left, top, right - left, bottom - top)]
