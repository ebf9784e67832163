import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.scenes import make_scene

import darkmap
from darkmap import DarkmapError
from darkmap.datasets.groups import read_groups
from darkmap.scoring import PROTOCOLS

NAMES = ["day/1/a.jpg", "day/2/a.jpg", "day/2/b c.png", "day/10/d.jpg"]
TRUTH = darkmap.Truth([], [], [], image_names=NAMES)
ROWS = "1/a.jpg,x\n2/a.jpg,y\nb c.png,y\nd.jpg,z\n"


@pytest.mark.parametrize("protocol", PROTOCOLS)
@settings(max_examples=15)
@given(st.integers(0, 99), st.lists(st.sampled_from("abcd"), min_size=8, max_size=8))
def test_group_metrics_equal_those_of_its_images_alone(protocol, seed, names):
    truth, detections = make_scene(seed, images=8)
    truth = replace(
        truth, class_id=truth.class_id * (truth.image % 3 > 0), difficult=truth.boxes[:, 0] < 20
    )
    groups = darkmap.score(truth, detections, protocol).by(names).groups
    assert [group.name for group in groups] == sorted(set(names))
    for group in groups:
        indices = [image for image, name in enumerate(names) if name == group.name]
        alone = darkmap.Result.from_boxes(
            truth.select_images(indices), detections.select_images(indices), PROTOCOLS[protocol]
        )
        actual = group.images, group.tp, group.fp, group.fn, group.hit_iou, group.map
        expected = (
            len(indices),
            alone.tp,
            alone.fp,
            alone.fn,
            alone.hit_iou,
            alone.map_present,
        )
        assert actual == pytest.approx(expected, abs=1e-12)


def test_directory_groups_drop_the_common_prefix_and_sort_numerically():
    truth, detections = make_scene(images=4)
    result = darkmap.score(replace(truth, image_names=NAMES), detections).by("folder")
    assert [(group.name, group.images) for group in result.groups] == [
        ("1", 1),
        ("2", 2),
        ("10", 1),
    ]


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        "\ufeffimage,group\r\n" + ROWS.replace("\n", "\r\n"),
        "Cameras, by day\n\n" + ROWS.replace(",", " ; "),
        ROWS.replace(",", "\t") + "train/e.jpg\tw\n",
        'x,"C:\\set\\day\\1\\a.jpg"\ny, 2/a\ny,B C.PNG\nz,d,\n',
        "day,file,Group\n" + "".join(f"monday,{row}\n" for row in ROWS.splitlines()),
    ],
)
def test_csv_variants_are_equivalent(tmp_path, text):
    (tmp_path / "groups.csv").write_bytes(text.encode())
    assert read_groups(tmp_path / "groups.csv", TRUTH) == ["x", "y", "y", "z"]


@pytest.mark.parametrize(
    ("text", "kind", "detail"),
    [
        ("", "invalid_file", "'a.jpg,camera 1'"),
        ("e.jpg,x\n", "invalid_file", "'a.jpg,camera 1'"),
        ("a.jpg,x\n", "ambiguous_input", "'day/1/a.jpg' or 'day/2/a.jpg'"),
        (ROWS + "d.jpg,w\n", "ambiguous_input", "'w', 'z'"),
        (ROWS.replace("\n", ",monday\n"), "ambiguous_input", "2 columns"),
        ("d,b c,x\nb c,d,y\n", "ambiguous_input", "columns 1 and 2"),
    ],
)
def test_invalid_or_ambiguous_csv_is_rejected(tmp_path, text, kind, detail):
    (tmp_path / "groups.csv").write_text(text)
    with pytest.raises(DarkmapError, match=detail) as caught:
        read_groups(tmp_path / "groups.csv", TRUTH)
    assert (caught.value.kind, Path(caught.value.file).name) == (kind, "groups.csv")


@pytest.mark.parametrize("header", [",image,group", ",frame,camera", "Unnamed: 0,still,camera"])
@pytest.mark.parametrize("suffix", [".jpg", ""])
def test_row_index_is_not_taken_for_numbered_images(tmp_path, header, suffix):
    truth = darkmap.Truth([], [], [], image_names=["0.jpg", "1.jpg", "2.jpg"])
    rows = [f"{index},{stem}{suffix},c{stem}" for index, stem in enumerate("201")]
    (tmp_path / "groups.csv").write_text("\n".join([header, *rows]))
    assert read_groups(tmp_path / "groups.csv", truth) == ["c0", "c1", "c2"]


def test_whitespace_variants_are_one_group():
    groups = dict(zip(NAMES, ["a b", "a\xa0b", "a  b", "a\tb"], strict=True))
    assert read_groups(groups, TRUTH) == ["a b"] * 4


def test_accent_variants_are_one_group_and_case_variants_get_a_warning(caplog):
    groups = dict(zip(NAMES, ["caf\xe9", "cafe\u0301", "day", "DAY"], strict=True))
    assert read_groups(groups, TRUTH) == ["caf\xe9", "caf\xe9", "day", "DAY"]
    assert "'day' and 'DAY'" in caplog.text


def test_images_without_a_group_are_logged(caplog):
    assert read_groups({"d.jpg": 7}, TRUTH) == ["(no group)"] * 3 + ["7"]
    assert "no group for 3 images: day/1/a.jpg" in caplog.text


def test_group_list_must_have_one_item_per_image():
    with pytest.raises(DarkmapError, match="2 group names for 6 images"):
        darkmap.score(*make_scene()).by(["a", "b"])


@pytest.mark.parametrize("command", ["map", "score"])
def test_by_option_prints_groups_that_match_the_json(cli, shapes, command):
    cli("map", *shapes, "--save-detections", "detections.json")
    Path("by.csv").write_text(
        "".join(f"{n:03}.jpg,{'night' if n > 30 else 'day'}\n" for n in range(1, 49))
    )
    arguments = (
        command,
        *(shapes if command == "map" else (shapes[0], "detections.json")),
        "--by",
        "by.csv",
    )
    run = cli(*arguments, "--json", "out.json")
    metrics = json.loads(Path("out.json").read_text())
    assert sum(group["tp"] for group in metrics["groups"]) == metrics["tp"]
    for line, group in zip(run.out.splitlines()[-3:-1], metrics["groups"], strict=True):
        assert line.split()[:3] == [
            group["name"],
            str(group["images"]),
            f"{100 * group['map']:.2f}",
        ]
    assert len(cli(*arguments, "--protocol", "all").out.splitlines()[-2].split()) == 2 + len(
        PROTOCOLS
    )
    assert cli(*arguments, "--json", "by.csv").error.kind == "output_conflict"
