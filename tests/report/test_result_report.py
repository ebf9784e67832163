import csv
import json
import pickle
import re
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from support.error_cases import (
    make_all_error_kinds,
    make_crowded_boxes,
    make_square,
    score_boxes,
)

import darkmap
from darkmap import DarkmapError, Detections, Result, Truth
from darkmap.analysis.error_analysis import ErrorKind
from darkmap.analysis.sweep import sweep_thresholds
from darkmap.report import gallery, tables
from darkmap.scoring import PROTOCOLS, get_protocol


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_page_data(directory):
    page = (directory / "index.html").read_text("utf-8")
    return json.loads(re.search("^const report = (.*);$", page, re.MULTILINE)[1])


def assert_counts_add_up(directory, tp, fp, fn):
    for name in ("classes", "images"):
        table = read_csv(directory / f"{name}.csv")
        assert [sum(int(row[key]) for row in table) for key in ("tp", "fp", "fn")] == [tp, fp, fn]
    kinds = read_csv(directory / "kinds.csv")
    assert [sum(int(row[key]) for row in kinds) for key in ("fp", "fn")] == [fp, fn]
    types = Counter(row["type"] for row in read_csv(directory / "mistakes.csv"))
    assert (types["false alarm"], types["miss"]) == (fp, fn)
    cells = [tuple(row.values()) for row in read_csv(directory / "confusion.csv")]
    assert sum(int(count) for truth, detected, count in cells if truth == detected) == tp
    assert sum(int(count) for _, detected, count in cells if detected) == tp + fp
    assert sum(int(count) for truth, _, count in cells if truth) == tp + fn


@pytest.mark.inference
def test_csv_counts_equal_printed_counts(cli, shapes, tmp_path, without_plots):
    directory = tmp_path / "report"
    output = cli("map", *shapes, "--report", directory, "--json", "result.json")
    assert output.status == 0
    assert (directory / "result.json").read_bytes() == (tmp_path / "result.json").read_bytes()
    counts = re.search(r"(\d+) true \w+, (\d+) false \w+, (\d+) false", output.out).groups()
    tp, fp, fn = map(int, counts)
    assert_counts_add_up(directory, tp, fp, fn)
    images = read_csv(directory / "images.csv")
    images_with_fn = {image["image"] for image in images if image["fn"] != "0"}
    assert set((directory / "missed.txt").read_text().splitlines()) == images_with_fn


@pytest.mark.inference
def test_every_link_targets_a_report_file(shapes_report):
    result, directory = shapes_report
    page, data = (directory / "index.html").read_text("utf-8"), read_page_data(directory)
    links = set(re.findall('(?:href|src)="(?!#|data:)(.*?)"', page))
    links |= {row["file"] for row in data["classes"]} | {
        index["source"] for index in data["images"]
    }
    report_files = {path.relative_to(directory).as_posix() for path in directory.rglob("*.*")}
    assert links == report_files - {"index.html", ".darkmap-report"}
    originals = [(directory / unquote(image["original"])).resolve() for image in data["images"]]
    assert [path.name for path in originals if path.is_file()] == [
        image["name"][-7:] for image in data["images"]
    ]
    assert json.loads((directory / "result.json").read_text()) == result.to_dict()


@pytest.mark.inference
def test_run_without_report_imports_no_report_library(shapes):
    code = (
        "import sys; from darkmap.cli import main; status = main(sys.argv[1:]);"
        "print(status, {'matplotlib', 'jinja2', 'PIL', 'darkmap.report'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", code, "map", *shapes, "--json", "result.json"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert output.splitlines()[-1] == "0 set()"


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_every_protocol_without_images(protocol, tmp_path, without_plots):
    result = Result.from_boxes(*make_crowded_boxes(1), get_protocol(protocol))
    page = result.save_report(tmp_path).read_text("utf-8")
    assert_counts_add_up(tmp_path, result.tp, result.fp, result.fn)
    assert f"{100 * result.map:.2f}" in page
    assert 'id="gallery"' not in page
    assert len(read_csv(tmp_path / "interpolated.csv")) == 3 * (
        101 if protocol in ("coco", "ultralytics") else 11
    )


@pytest.mark.parametrize(
    ("objects", "detections", "protocol"),
    [([(0, 0, make_square(0))], [], "darknet"), ([], [(0, 0, make_square(0), 87.0)], "coco")],
    ids=["no detections", "no truth"],
)
def test_empty_ground_truth_or_detections(objects, detections, protocol, tmp_path, caplog):
    result = score_boxes(objects, detections, protocol, image_paths=["gone.jpg"])
    assert "The mAP is low" in result.save_report(tmp_path).read_text("utf-8")
    assert_counts_add_up(tmp_path, 0, len(detections), len(objects))
    assert "cannot show 1 image: gone.jpg" in caplog.text


def test_normalized_boxes_are_scaled_to_the_image_size(tmp_path, without_plots):
    Image.new("RGB", (200, 100)).save(tmp_path / "a.png")
    truth_fields = {"box_format": "yolo", "image_paths": [str(tmp_path / "a.png")]}
    truth = Truth([0], [0], [[0.5, 0.5, 0.5, 0.2]], **truth_fields)
    detections = Detections([], [], [], [], box_format="yolo")
    Result.from_boxes(truth, detections, get_protocol("darknet")).save_report(tmp_path)
    assert read_page_data(tmp_path)["images"][0]["boxes"]["objects"][0][:4] == [50, 40, 150, 60]
    assert read_csv(tmp_path / "mistakes.csv")[0]["left"] == "0.25"


def test_error_and_pr_csv_rows(tmp_path, without_plots):
    make_all_error_kinds(image_names=["a.jpg", "b.jpg"]).save_report(tmp_path)
    lines = (tmp_path / "mistakes.csv").read_text().splitlines()
    assert lines[1] == "a.jpg,false alarm,wrong class,cat,0.9,200.0,0.0,300.0,100.0,dog,1.0"
    assert lines[8] == "b.jpg,miss,missed,dog,,0.0,0.0,100.0,100.0,,"
    lines = (tmp_path / "pr.csv").read_text().splitlines()
    assert (len(lines), lines[0]) == (8, "class,score,precision,recall")
    assert lines[4] == "cat,0.6,0.25,0.333333"


def test_large_pr_csv_has_only_curve_vertices(tmp_path, monkeypatch, without_plots):
    monkeypatch.setattr(tables, "MAX_PR_ROWS", 6)
    result = make_all_error_kinds()
    assert "the rank before it" in result.save_report(tmp_path).read_text("utf-8")
    scores = [float(row["score"]) for row in read_csv(tmp_path / "pr.csv")]
    assert scores == [0.9, 0.7, 0.6, 0.4, 0.1]
    assert len(result.table("pr")["score"]) == 7


def test_class_names_are_escaped(tmp_path):
    names = ["=1+1", "</script><b>$\\frac$", "../a/b", "猫", "CON", 'a,"b"\x07', "_x", "_x"]
    boxes = [(0, index, make_square(index)) for index in range(len(names))]
    result = score_boxes(boxes, [(*boxes[0], 0.9)], names=names, image_names=["@a<i>.jpg"])
    page = result.save_report(tmp_path).read_text("utf-8")
    assert page.count("</script>") == 1
    assert "<b>$" not in page + result._repr_html_()
    assert [row["name"] for row in read_csv(tmp_path / "classes.csv")] == ["'=1+1", *names[1:]]
    assert (tmp_path / "classes.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert read_csv(tmp_path / "mistakes.csv")[0]["image"] == "'@a<i>.jpg"
    assert (tmp_path / "missed.txt").read_text() == "@a<i>.jpg\n"
    plots = sorted((tmp_path / "classes").iterdir())
    titles = [ElementTree.parse(plot).find("{*}text").text for plot in plots]
    assert titles == [name.replace("\x07", "\\x07") for name in names]


def test_undecodable_bytes_and_control_characters_are_escaped(tmp_path):
    names = ["caf\udce9", "a\x00b", "two\nlines\x1b[2J", "half\ud83d\uffff\ufffe"]
    boxes = [(index, index, make_square(0)) for index in range(4)]
    paths = [f"{name}.jpg" for name in names]
    result = score_boxes(boxes, [(0, 1, make_square(0), 0.9)], names=names, image_paths=paths).by(
        names
    )
    page = result.save_report(tmp_path).read_text("utf-8")
    assert not set("\x00\x1b") & set(page + result._repr_html_())
    assert_counts_add_up(tmp_path, 0, 1, 4)
    assert len([ElementTree.parse(plot) for plot in (tmp_path / "classes").iterdir()]) == 4
    lines = (tmp_path / "missed.txt").read_bytes().splitlines()
    assert (len(lines), lines[0]) == (4, b"caf\xe9.jpg")


def test_standard_errors_and_groups_are_in_page_and_tables(tmp_path, without_plots):
    boxes = make_crowded_boxes(0, image_count=20, object_count=90, detection_count=400)
    result = Result.from_boxes(*boxes, get_protocol("darknet")).by(["day", "night"] * 10)
    page = result.save_report(tmp_path).read_text("utf-8")
    for standard_error in (
        result.noise.map,
        *result.noise.ap,
        *(group.noise for group in result.groups),
    ):
        assert f"± {100 * standard_error:.1f}<" in page
    standard_errors = [float(row["noise"]) for row in read_csv(tmp_path / "classes.csv")]
    assert standard_errors == pytest.approx(result.noise.ap, abs=1e-6)
    groups = {row["name"]: float(row["map"]) for row in read_csv(tmp_path / "groups.csv")}
    assert groups == pytest.approx({group.name: group.map for group in result.groups}, abs=1e-6)


def test_rare_classes_are_ranked_last(tmp_path, without_plots):
    objects = [(0, 0, make_square(0)), *((0, 1, make_square(index)) for index in range(1, 11))]
    result = score_boxes(objects, [(*truth, 0.9) for truth in objects[:6]])
    assert (result["cat"].ap, result["dog"].ap) == (1, 0.5)
    for text in (result.save_report(tmp_path).read_text("utf-8"), result._repr_html_()):
        assert text.index(">dog<") < text.index(">cat<")
    assert read_page_data(tmp_path)["rankedClassIds"] == [[1], [0]]
    labels = result.plot("ap").axes[0].get_yticklabels()
    assert [label.get_text() for label in labels] == ["dog", "cat (1 object)"]


def test_images_are_sorted_by_error_rate(tmp_path, without_plots):
    dense_objects = [(0, 0, make_square(index)) for index in range(30)]
    objects = [
        *dense_objects,
        (1, 0, make_square(0)),
        (2, 0, make_square(0)),
        (2, 0, make_square(1)),
    ]
    detections = [(*truth, 0.9) for truth in dense_objects[:24]]
    score_boxes(objects, detections, image_paths=["crowded", "one", "two"]).save_report(tmp_path)
    assert [image["name"] for image in read_page_data(tmp_path)["images"]] == [
        "two",
        "one",
        "crowded",
    ]


def test_gallery_selects_worst_rare_and_confident_images(monkeypatch):
    monkeypatch.setattr(gallery, "MAX_IMAGES", 100)
    objects = [
        (image, 0, make_square(index)) for image in range(300) for index in range(2 + image // 290)
    ]
    objects += [(300, 1, make_square(0))]
    paths = [f"{image}.jpg" for image in range(302)]
    result = score_boxes(objects, [(301, 0, make_square(0), 0.99)], image_paths=paths)
    images = gallery.build_gallery(result, sweep_thresholds(result, result.mistakes), ".").images
    assert len(images) == 100
    assert [image["name"] for image in images[:10]] == paths[290:300]
    assert [image["name"] for image in images[-2:]] == paths[300:]
    assert images[-1]["boxes"]["fp"] == [
        [*make_square(0), 0, ErrorKind.BACKGROUND, 0.99, 0, -1, 99, 1]
    ]


def test_rerun_removes_stale_files_and_keeps_user_files(tmp_path, without_plots):
    Image.fromarray(np.zeros((8, 8), np.uint8)).save(tmp_path / "a.png")
    make_all_error_kinds(image_paths=[str(tmp_path / "a.png")] * 2).save_report(tmp_path)
    assert len(list(tmp_path.glob("gallery/*"))) == 1
    (tmp_path / "classes/notes.svg").write_text("mine")
    make_all_error_kinds(names=["cat", "fox"]).save_report(tmp_path)
    file_names = sorted(path.name for path in (tmp_path / "classes").iterdir())
    assert file_names == ["0-cat.svg", "1-fox.svg", "notes.svg"]
    assert (tmp_path / "a.png").exists()
    assert not (tmp_path / "gallery").exists()


def test_unknown_table_or_plot_is_rejected():
    with pytest.raises(DarkmapError, match="the tables are classes, pr"):
        make_all_error_kinds().table("nope")
    with pytest.raises(DarkmapError, match="the plots are pr, thresholds"):
        make_all_error_kinds().plot("nope")


@pytest.mark.inference
def test_unpickled_result_from_a_zip_has_a_gallery(shapes, without_plots):
    with zipfile.ZipFile("set.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in Path("cfg/shapes").iterdir():
            archive.write(path, f"images/{path.name}")
        archive.writestr("data.yaml", "val: images\nnames: [circle, square, triangle]\n")
    result = pickle.loads(pickle.dumps(darkmap.evaluate("set.zip", *shapes[1:])))
    images = read_page_data(result.save_report("report").parent)["images"]
    assert len(images) == 48
    for image in images:
        assert Path("report", image["source"]).is_file()
        assert (image["name"][:15], image["original"]) == ("set.zip/images/", None)
    assert result.show("001.jpg").axes[0].images
