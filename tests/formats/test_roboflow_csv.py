"""CSV files with one row for each box."""

import pytest
from PIL import Image
from support.formats import get_corners, get_error, get_origin, load_files

HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax\n"
ROW = "a.jpg,100,100,cat,10.5,20,50,60\n"


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}\n{ROW}",
        (HEADER + ROW).replace("\n", "\r\n").encode("utf-8-sig"),
        (HEADER + ROW).replace("\n", "\r"),
        (HEADER + ROW).replace(",", "\t").encode("utf-16"),
        "sep=;\n" + (HEADER + ROW).replace(",", ";").replace("10.5", "10,5"),
        f"Labels,,\n\n{HEADER.title().replace(',', ' , ')},,,,,,,\n{ROW}{HEADER}",
        f",{HEADER}0,{ROW}",
        'class,"File Name",x_max,y_max,x_min,y_min,,\n"cat",a.jpg,50,60,"10,5",20,,\n',
        "a.jpg,10.5,20,50,60,cat\n",  # RetinaNet
    ],
    ids=range(9),
)
def test_variants_of_one_row(tmp_path, text):
    truth = load_files(tmp_path, {"_annotations.csv": text}).truth
    assert (truth.image_names, truth.class_names) == (["a.jpg"], ["cat"])
    assert get_corners(truth) == [[10.5, 20, 50, 60]]


@pytest.mark.parametrize(("name", "image_count"), [("_annotations.csv", 2), ("labels.csv", 1)])
def test_image_without_a_row_is_background_only_in_roboflow_exports(tmp_path, name, image_count):
    for image in ("a.jpg", "b.jpg"):
        Image.new("L", (100, 100)).save(tmp_path / image)
    truth = load_files(tmp_path, {name: HEADER + ROW}).truth
    assert truth.image_sizes.tolist() == [[100, 100]] * image_count


def test_file_names_state_the_splits(tmp_path):
    files = {"train_labels.csv": HEADER + ROW, "val_labels.csv": HEADER + ROW.replace("a.j", "b.j")}
    assert load_files(tmp_path, files).truth.image_names == ["b.jpg"]


def test_location_of_a_box(tmp_path):
    dataset = load_files(
        tmp_path, {"_annotations.csv": f"{HEADER}\n{ROW.replace('a.j', 'b.j')}{ROW}"}
    )
    assert [dataset.get_location(row).line for row in range(2)] == [4, 3]


@pytest.mark.parametrize(
    "row",
    [
        "a.jpg,100,100,cat,10,20,50",
        "a.jpg,100,100,cat,10,5,20,50,60,7",
        "a.jpg,100,100,cat,50,20,10,60,0",
        "a.jpg,100,100,,10,20,50,60,0",
        ",100,100,cat,10,20,50,60,0",
        "a.jpg,100,90,cat,10,20,50,60,0",
        "a.jpg,100,100,cat,10,20,50,60,45",
        f"a.jpg,100,100,cat,10,20,50,{'9' * 5000},0",
    ],
    ids=range(8),
)
def test_invalid_row_is_reported_with_its_line(tmp_path, row):
    text = f"{HEADER.strip()},rotation\n{ROW.strip()},0\n{row}"
    error = get_error(load_files, tmp_path, {"_annotations.csv": text})
    assert get_origin(error) == ("bad_row", "_annotations.csv", 3)


@pytest.mark.parametrize(
    ("header", "kind"),
    [(HEADER.replace("xmin", "left"), "invalid_file"), (f"class,{HEADER}", "ambiguous_input")],
)
def test_invalid_header(tmp_path, header, kind):
    assert get_error(load_files, tmp_path, {"_annotations.csv": header + ROW}).kind == kind


@pytest.mark.parametrize("cell", ["1,100.5", "1.100,5", "1\xa0100,5", "1100,5"])
def test_unambiguous_localized_number(tmp_path, cell):
    text = f'{HEADER}a.jpg,2000,100,cat,1,2,"{cell}",60'
    assert get_corners(load_files(tmp_path, {"_annotations.csv": text}).truth)[0][2] == 1100.5


@pytest.mark.parametrize(
    ("cell", "kind"),
    [("1,100", "ambiguous_input"), ("1.100", "ambiguous_input"), ("1,100,5", "bad_row")],
)
def test_ambiguous_thousands_separator(tmp_path, cell, kind):
    text = f'{HEADER}a.jpg,2000,100,cat,1,2,"{cell}",60'
    error = get_error(load_files, tmp_path, {"_annotations.csv": text})
    assert get_origin(error) == (kind, "_annotations.csv", 2)
