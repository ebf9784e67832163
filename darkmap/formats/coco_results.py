"""COCO results: a JSON array of objects with image_id, category_id, bbox and score."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from darkmap.boxes import Detections, FloatArray, IndexArray, Truth
from darkmap.errors import DarkmapError
from darkmap.files import StrPath, open_atomically, translate_os_errors
from darkmap.formats._scanner import ScanError, scan_coco_results, scan_coco_results_file
from darkmap.formats.coco import assign_coco_ids
from darkmap.formats.dataset_options import BoxLayout
from darkmap.formats.indexing import Numbering, normalize_id, renumber
from darkmap.formats.interpretations import list_coco_layouts
from darkmap.formats.json_files import (
    MAX_JSON_BYTES,
    encode_records,
    make_syntax_error,
    transcode_json,
)
from darkmap.formats.raw_detections import Key, RawDetections

_ROWS_PER_CHUNK = 10_000


class _Result(msgspec.Struct, gc=False):
    image_id: int
    category_id: int
    bbox: list[float]
    score: float
    file_name: str
    category_name: str


def parse_coco_results(content: bytes, path: StrPath) -> RawDetections:
    """Parse `content`, the file at `path`. The GIL is released for most of the time."""
    try:
        columns = scan_coco_results(content)
    except ScanError as error:
        expected, offset, row = error.args
        message = f"results[{row}]: expected {expected}"
        raise make_syntax_error(content, offset, path, message) from error
    return _make_detections(*columns, path)


def stream_coco_results(path: Path) -> RawDetections | None:
    """Parse the regular file `path` without loading it, which saves memory and page faults.

    Return None if the scanner rejects the file; the caller then loads it to find the cause.
    """
    with translate_os_errors(path), path.open("rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        if status.st_size > MAX_JSON_BYTES:
            return None
        try:
            columns = scan_coco_results_file(file.fileno(), status.st_size)
        except ScanError:
            return None
        final_status = os.fstat(file.fileno())
    if (final_status.st_size, final_status.st_mtime_ns) != (status.st_size, status.st_mtime_ns):
        message = "the file changed while it was read; wait until it is complete"
        raise DarkmapError(message, kind="unreadable_file", file=path)
    return _make_detections(*columns, path)


def select_explicit_layout(detections: RawDetections, layout: BoxLayout | None) -> RawDetections:
    """Keep only the interpretation that `layout`, the value of --boxes, names, if there is one."""
    selected = [item for item in detections.layouts if item.option == f"--boxes {layout}"]
    return replace(detections, layouts=selected or detections.layouts)


def encode_coco_results(detections: Detections, truth: Truth) -> Iterator[bytes]:
    """Yield the JSON of `detections` in chunks.

    Each row also has its image and class name, so it matches ground truth in any format.
    """
    image_ids, category_ids = assign_coco_ids(truth)
    image_names, class_names = truth.image_names, truth.class_names
    yield b"["
    for start in range(0, len(detections), _ROWS_PER_CHUNK):
        chunk = detections[start : start + _ROWS_PER_CHUNK].to_format("xywh", truth.image_sizes)
        columns = chunk.image, chunk.class_id, chunk.boxes, chunk.score
        rows = zip(*(column.tolist() for column in columns), strict=True)
        results = [
            _Result(
                image_ids[image],
                category_ids[class_id],
                box,
                score,
                image_names[image],
                class_names[class_id],
            )
            for image, class_id, box, score in rows
        ]
        yield (b"," if start else b"") + encode_records(results)[1:-1]
    yield b"]\n"


def write_coco_results(path: StrPath, detections: Detections, truth: Truth) -> None:
    """Write `detections` to `path`, with the ids that `write_coco_truth` gives to `truth`."""
    with open_atomically(path) as file:
        file.writelines(encode_coco_results(detections, truth))


def _make_detections(
    image: IndexArray,
    class_id: IndexArray,
    boxes: FloatArray,
    scores: FloatArray,
    image_tokens: Sequence[tuple[bytes, bytes]],
    class_tokens: Sequence[tuple[bytes, bytes]],
    path: StrPath,
) -> RawDetections:
    """Convert the scanner's output for `path`."""
    image, image_keys = _merge_equal_keys(image, _decode_keys(image_tokens, path))
    categories = (Key(id_, name and name.strip()) for id_, name in _decode_keys(class_tokens, path))
    class_id, class_keys = _merge_equal_keys(class_id, categories)
    detections = Detections(image, class_id, boxes, scores, box_format="xywh")
    return RawDetections(
        list_coco_layouts(detections), image_keys, class_keys, [path], has_category_ids=True
    )


def _decode_keys(tokens: Sequence[tuple[bytes, bytes]], path: StrPath) -> list[Key]:
    """Decode `tokens`, each the JSON of an id and of a name, which may be empty."""
    pairs = b",".join([b"[%s,%s]" % (id_token, name or b'""') for id_token, name in tokens])
    try:
        values = msgspec.json.decode(transcode_json(b"[%s]" % pairs))
    except msgspec.DecodeError as error:
        message = f"an image or category has an invalid id or name: {error}"
        raise DarkmapError(message, kind="invalid_file", file=path) from error
    return [Key(normalize_id(id_), str(name) or None) for id_, name in values]


def _merge_equal_keys(indices: IndexArray, keys: Iterable[Key]) -> tuple[IndexArray, list[Key]]:
    """Renumber `indices` into the distinct `keys`. Different tokens, as 7 and 7.0, may be equal."""
    numbering: Numbering[Key] = Numbering()
    return renumber(indices, numbering(keys).tolist()), numbering.values
