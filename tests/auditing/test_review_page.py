import json
from pathlib import Path

import pytest
from support.devtools import CONTROL, SHIFT, open_page
from support.photos import create_photo, write_image
from support.reviews import append_lines, duplicate_first_row, plant_leak, read_rows, write_rows

import darkmap


@pytest.fixture
def page(tmp_path):
    with open_page(tmp_path / "profile") as browser_page:
        yield browser_page


def count_elements(page, selector):
    return page.evaluate_script(f"document.querySelectorAll({json.dumps(selector)}).length")


def download_review(page):
    with page.expect_download(Path("review.json")):
        page.press_keys("s", modifiers=CONTROL)
    return json.loads(Path("review.json").read_text())


def test_keyboard_review_is_downloaded_and_applied(cli, project, page):
    plant_leak(3)
    duplicate_first_row("cfg/shapes/001.txt")
    duplicate_first_row("cfg/shapes/002.txt")
    first_row, *other_rows = read_rows("cfg/shapes/008.txt")
    write_rows("cfg/shapes/008.txt", other_rows)
    assert cli("audit", *project, "--report", "audit").status == 1
    audit = json.loads(Path("audit/audit.json").read_text())
    kinds = [finding["kind"] for finding in audit["findings"]]
    assert kinds[:3] == ["leak", "duplicate_box", "duplicate_box"]

    page.load_file(Path("audit/index.html"))
    assert count_elements(page, "#stage image") == 2
    page.press_keys("a", "r", "u", "a", "r")
    page.load_file(Path("audit/index.html"))
    assert page.get_text("#progress") == f"3 of {len(kinds)} reviewed"
    index = kinds.index("missing_label")
    page.press_keys(*"s" * (index - 3))
    page.press_keys("ArrowRight", modifiers=SHIFT)
    page.press_keys("c", "t", "Enter", "+", "a")
    review = download_review(page)

    decisions = [finding["decision"] for finding in review["findings"]]
    assert decisions[:3] == ["accept", "accept", "reject"]
    addition, proposal = review["findings"][index], audit["findings"][index]
    assert (addition["decision"], addition["suggested_class"]) == ("accept", "triangle")
    assert addition["suggested_box"][0] > proposal["suggested_box"][0]
    assert review | {"findings": None} == audit | {"findings": None}
    assert cli("fix", project[0], "review.json", "--out", "fixed").status == 0
    assert read_rows("fixed/shapes/008.txt")[:-1] == other_rows
    class_id, *box = map(float, read_rows("fixed/shapes/008.txt")[-1].split())
    assert (class_id, box) == (2, pytest.approx([*map(float, first_row.split()[1:])], abs=0.04))
    assert cli("audit", "fixed", "--baseline", "review.json").status == 0


def test_dragging_a_corner_moves_the_label_of_a_class_finding(shapes, page):
    page.load_file(darkmap.audit(*shapes).save_report("audit"))
    assert page.get_text("#finding-kind") == "Wrong class"
    page.drag_element("#stage circle", -30, -30)
    page.click_element("[data-command=accept]")
    finding = download_review(page)["findings"][0]
    assert (finding["action"], finding["suggested_box"][2:]) == ("move_box", finding["box"][2:])
    assert finding["suggested_box"][0] < finding["box"][0]
    assert darkmap.fix(shapes[0], "review.json", dry_run=True).counts == {"move_box": 1}


def test_grid_filters_5000_findings_on_a_phone_and_keeps_names_as_text(shapes, page):
    class_name = "</script><b>a"
    write_rows("cfg/shapes.names", [class_name, "square", "triangle"])
    append_lines("cfg/shapes/001.txt", *["0 .5 .5 .2 .2"] * 5000, "0 .5 .5 0 .2")
    page.load_file(darkmap.audit(shapes[0]).save_report("audit"), 390, 760)
    assert class_name in page.get_text("#finding-description")
    assert page.get_center("[data-command=undo]")[1] < 760
    for view in ("summary", "review", "grid"):
        page.click_element(f"[data-view={view}]")
        assert page.evaluate_script("document.documentElement.scrollWidth") <= 390
    assert (count_elements(page, ".grid-card"), count_elements(page, "b")) == (60, 0)
    page.click_element("#reject-all")
    assert page.get_text("#progress") == "5,000 of 5,000 reviewed"
    page.press_keys("u")
    page.evaluate_script("document.getElementById('kind-filter').focus()")
    page.press_keys("e", "Enter")
    page.click_element(".grid-card")
    assert (page.get_text("#finding-kind"), page.get_text("#position")) == ("Empty box", "1 of 1")
    assert page.get_text("#progress") == "0 of 5,000 reviewed"


def test_page_without_findings_shows_the_summary(shapes, page):
    page.load_file(darkmap.audit(shapes[0]).save_report("audit"))
    page.press_keys("a", "g", "u")
    assert "0 errors and 0 warnings" in page.evaluate_script("document.body.innerText")


def test_small_box_in_a_large_image_gets_a_full_resolution_detail(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image("set/1.jpg", create_photo(0, 4000, 300))
    write_rows("set/1.txt", ["0 .5 .5 .004 .05"] * 2)
    darkmap.audit("set").save_report("audit")
    assert {path.name for path in Path("audit/gallery").iterdir()} == {"0.jpg", "detail-0.jpg"}
