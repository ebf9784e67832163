"""Name the well-known annotation formats that darkmap does not read."""

import re
from pathlib import Path

from darkmap.filesystem import is_directory
from darkmap.formats.directories import list_files
from darkmap.formats.signatures import read_text_head

_NUMBER = r"-?\d++(?:\.\d*+)?(?:e[-+]?\d++)?"
_IMAGE_PATH = r"[^\n,]*?\.(?i:jpe?g|png|bmp)"

_FORMATS_BY_SUFFIX = {
    ".tfrecord": "TFRecord",
    ".tfrecords": "TFRecord",
    ".record": "TFRecord",
    ".parquet": "Parquet",
    ".odgt": "CrowdHuman ODGT",
    ".manifest": "SageMaker Ground Truth manifest",
    ".vott": "VoTT",
}
# A file has a format if its start contains all of the keys. The first match counts.
_JSON_KEYS = [
    ("Ultralytics NDJSON", ("type", "task", "class_names")),
    ("Ultralytics NDJSON", ("type", "file", "split")),
    ("SageMaker Ground Truth manifest", ("source-ref",)),
    ("Labelbox", ("data_row",)),
    ("Label Studio", ("data", "result")),
    ("Label Studio", ("rectanglelabels",)),
    ("CreateML", ("annotations", "label", "coordinates")),
    ("BDD100K", ("box2d",)),
    ("VGG Image Annotator (VIA)", ("shape_attributes",)),
    ("VGG Image Annotator (VIA)", ("_via_settings",)),
    ("Datumaro", ("categories", "items", "label")),
    ("Supervisely", ("classTitle",)),
    ("VoTT", ("asset", "regions")),
    ("Cityscapes", ("imgHeight", "objects")),
    ("FiftyOne", ("_cls",)),
    ("COCO panoptic", ("segments_info",)),
    ("PaliGemma JSON Lines", ("image", "prefix", "suffix")),
]
# Each pattern matches at the start of a file.
_TEXT_PATTERNS = [
    ("JSON Lines", r"\{[^\n]*\}[ \r]*\n\s*\{"),
    ("KITTI", rf"[A-Za-z_]\S*+(?: +{_NUMBER}){{14,15}} *$"),
    ("DOTA", rf"imagesource:|(?:{_NUMBER} +){{8}}[A-Za-z][\w-]*+(?: +\d)? *$"),
    ("VisDrone", r"\d++(?:,-?\d++){7},? *$"),
    ("MOT", rf"(?=.*, ?\d\d)\d++, ?-?\d++(?:, ?{_NUMBER}){{7,8}} *$"),
    ("ICDAR", r"(?:-?\d++,){8}[^\d\s.-]"),
    ("Keras YOLO annotation list", rf"(?s:.*?^)?{_IMAGE_PATH}(?: +(?:{_NUMBER},){{4}}\d++)+ *$"),
    ("WIDER FACE", rf"{_IMAGE_PATH}\n\d++\n\d++ \d++ \d++ \d++"),
    ("Open Images CSV", r"ImageID,[^\n]*LabelName"),
    ("VGG Image Annotator (VIA)", r"#?filename,file_size,file_attributes"),
    ("dlib imglab XML", r"(?s:.*?)<dataset>(?s:.*?)<box top="),
]
_TEXT_SUFFIXES = (".json", ".jsonl", ".ndjson", ".txt", ".csv", ".xml")
# Where these formats keep their annotation files.
_SUBDIRECTORIES = (
    "",
    "annotations",
    "labels",
    "label_2",
    "training/label_2",
    "labelTxt",
    "gt",
    "ann",
)
_MAX_SAMPLED_FILES = 5


def identify_unsupported_format(path: Path) -> str | None:
    """Return the name of the unsupported format of the file or directory at `path`, if any."""
    if not is_directory(path):
        return _identify_file(path)
    for directory in filter(is_directory, (path / name for name in _SUBDIRECTORIES)):
        files = list_files(directory, *_TEXT_SUFFIXES, *_FORMATS_BY_SUFFIX)
        if name := next(filter(None, map(_identify_file, files[:_MAX_SAMPLED_FILES])), None):
            return name
    return None


def _identify_file(path: Path) -> str | None:
    if name := _FORMATS_BY_SUFFIX.get(path.suffix.lower()):
        return name
    head = read_text_head(path).replace("\r\n", "\n").lstrip()
    if head.startswith(("{", "[")):
        keys = set(re.findall(r'"([\w-]++)"\s*+:', head))
        if keys & {"category_id", "file_name", "shapes"} and "segments_info" not in keys:
            keys.clear()  # COCO and LabelMe files may have any further keys
        for name, required_keys in _JSON_KEYS:
            if keys.issuperset(required_keys):
                return name
        patterns = _TEXT_PATTERNS[:1]
    else:
        patterns = _TEXT_PATTERNS[1:]
    return next((name for name, pattern in patterns if re.match(pattern, head, re.MULTILINE)), None)
