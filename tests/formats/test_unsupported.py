"""Well-known formats that darkmap does not read are named, and never misread."""

import pytest
from support.formats import get_error, make_coco_truth
from support.writers import write_tree

from darkmap.datasets import load_dataset
from darkmap.formats.unsupported import identify_unsupported_format

SAMPLES = [
    ("KITTI", "label_2/a.txt", "Van 0.00 0 -1.5 120 90 200 150 1.5 1.6 3.7 3.0 1.4 7.6 -1.5\r\n"),
    ("DOTA", "labelTxt/a.txt", "10 10 50 10 50 50 10 50 small-vehicle 0\n"),
    ("DOTA", "a.txt", "imagesource:GoogleEarth\ngsd:0.1\n"),
    ("MOT", "gt/gt.txt", "1,1,912,484,97,109,0,7,1\n"),
    ("VisDrone", "annotations/a.txt", "684,8,273,116,0,0,0,0\n"),
    ("ICDAR", "gt_a.txt", "377,117,463,117,465,130,378,130,Theatre\n"),
    ("Keras", "train.txt", "my images/a.jpg 1,2,30,40,0 5,6,70,80,1\n"),
    ("Keras", "train.txt", "empty.jpg\nb.jpg 1,2,30,40,0\n"),
    ("WIDER FACE", "faces.txt", "0--Parade/a.jpg\n1\n449 330 122 149 0 0 0 0 0 0\n"),
    ("Open Images", "boxes.csv", "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax\n"),
    ("dlib", "a.xml", "<dataset><images><image><box top='1'/></image></images></dataset>"),
    ("Label Studio", "a.json", [{"annotations": [{"result": []}], "data": {"image": "a.jpg"}}]),
    ("CreateML", "a.json", [{"annotations": [{"label": "cat", "coordinates": {"x": 1}}]}]),
    ("BDD100K", "a.json", [{"name": "a.jpg", "labels": [{"box2d": {"x1": 1}}]}]),
    ("VIA", "via.json", {"a.jpg1": {"regions": [{"shape_attributes": {}}]}}),
    ("Supervisely", "ann/a.jpg.json", {"objects": [{"classTitle": "cat"}]}),
    (
        "Datumaro",
        "annotations/default.json",
        {"categories": {"label": {}}, "items": [{"annotations": []}]},
    ),
    ("panoptic", "a.json", {"annotations": [{"segments_info": [{"category_id": 1}]}]}),
    ("Ultralytics", "a.ndjson", '{"type": "dataset", "task": "detect", "class_names": {}}\n'),
    ("JSON Lines", "metadata.jsonl", '{"file_name": "a.jpg"}\n{"file_name": "b.jpg"}\n'),
    ("TFRecord", "valid.tfrecord", b"\x10\0\0\0"),
]


@pytest.mark.parametrize(("name", "file_name", "content"), SAMPLES, ids=range(len(SAMPLES)))
def test_format_is_named_for_its_file_and_its_directory(tmp_path, name, file_name, content):
    write_tree(tmp_path, {file_name: content})
    for path in (tmp_path / file_name, tmp_path):
        error = get_error(load_dataset, path)
        assert error.kind == "unsupported_format"
        assert name in error.problems[0].message


@pytest.mark.parametrize(
    "content",
    [
        "cat 10 10 50 50 1\n",
        "0,10,10,50,50,1\n",
        "0,0,0,1,0,1,1,0.5,0.5\n",
        "0" + " 0.5" * 14,
        "a.jpg 0.9 10 10 50 50\n",
        "a.jpg\nb.jpg\n" * 10_000,
        make_coco_truth({"attributes": {"data": 1, "result": 2}}),
    ],
    ids=range(7),
)
def test_supported_files_are_not_named(tmp_path, content):
    assert identify_unsupported_format(write_tree(tmp_path, {"a.txt": content})) is None
