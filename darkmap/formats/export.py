"""Encode the files of `--save-detections PATH`: COCO JSON for a .json path, or else VOC results."""

import hashlib
import re
from pathlib import Path

from darkmap.boxes import Detections, Truth
from darkmap.files import StrPath, compute_sha256, read_bytes, read_head
from darkmap.formats.coco import encode_coco_truth
from darkmap.formats.coco_results import encode_coco_results
from darkmap.formats.json_files import MAX_JSON_BYTES
from darkmap.formats.voc_results import encode_voc_results, get_results_paths

TRUTH_SUFFIX = ".truth.json"

# The ground truth starts with a checksum of its remainder, which starts with that of the results.
_EMPTY_INFO = b'{"info":{}'
_TRUTH_CHECKSUM = re.compile(rb'\{"info":\{"darkmap_sha256":"(\w+)"\}')
_RESULTS_CHECKSUM = re.compile(rb',"darkmap_results_sha256":"(\w+)"')
# Version 0.2 stored no checksum of the results.
_RESULTS_START = re.compile(rb'\[\]\n|\[\{"image_id":[^{]+,"file_name":"[^"]+","category_name":"')


def is_json_export(path: StrPath) -> bool:
    """Return whether `path` selects COCO JSON, as opposed to a directory of VOC results."""
    return Path(path).suffix.lower() == ".json"


def get_export_paths(path: StrPath, truth: Truth) -> list[Path]:
    """Return the files that `encode_export` returns for `path` and `truth`."""
    if is_json_export(path):
        return [Path(path), Path(path).with_suffix(TRUTH_SUFFIX)]
    return get_results_paths(path, truth)


def encode_export(path: StrPath, detections: Detections, truth: Truth) -> dict[Path, bytes]:
    """Return the content of each file that saves `detections` and `truth` at `path`."""
    if not is_json_export(path):
        return encode_voc_results(path, detections, truth)
    results_path, truth_path = get_export_paths(path, truth)
    results = b"".join(encode_coco_results(detections, truth))
    remainder = b',"darkmap_results_sha256":"%s"' % _compute_checksum(results)
    remainder += encode_coco_truth(truth).removeprefix(_EMPTY_INFO)
    header = b'{"info":{"darkmap_sha256":"%s"}' % _compute_checksum(remainder)
    return {results_path: results, truth_path: header + remainder}


def is_exported_json(path: Path) -> bool:
    """Return whether `path` is an unedited results or ground truth file of `encode_export`."""
    if _has_valid_checksum(path):
        return True
    head = read_head(path.with_suffix(TRUTH_SUFFIX))
    if not (header := _TRUTH_CHECKSUM.match(head)):
        return False
    if checksum := _RESULTS_CHECKSUM.match(head, header.end()):
        return checksum[1].decode() == compute_sha256(path)
    return bool(_RESULTS_START.match(read_head(path)))


def _has_valid_checksum(path: Path) -> bool:
    if not (header := _TRUTH_CHECKSUM.match(read_head(path))):
        return False
    return header[1] == _compute_checksum(read_bytes(path, MAX_JSON_BYTES)[header.end() :])


def _compute_checksum(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()
