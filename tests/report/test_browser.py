from collections import Counter
from dataclasses import replace

import pytest
from PIL import Image
from support.browser import run_in_browser
from support.error_cases import make_crowded_boxes, make_square, score_boxes

from darkmap import Result
from darkmap.report import gallery
from darkmap.scoring import get_protocol

GALLERY_HELPERS = """
function getCardTitles() {
  while (!getById("show-more").hidden) clickByText("Show more");
  return queryAll("#cards .card").map((card) => card.title);
}
const dispatchClick = (link) => link.dispatchEvent(new MouseEvent("click"));
const getGalleryState = () =>
  ({ cards: getCardTitles(), note: getById("gallery-note").textContent });
"""


def convert_to_rows(table):
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


def rescore_at(result, thresh):
    return result.rescore(replace(result.protocol, thresh=thresh))


@pytest.fixture
def write_blank_images(tmp_path):
    """Return a function that writes `count` blank images and returns their paths."""

    def write_images(count):
        for image in range(count):
            Image.new("RGB", (900, 100)).save(tmp_path / f"{image:03}.jpg")
        return [str(tmp_path / f"{image:03}.jpg") for image in range(count)]

    return write_images


@pytest.mark.parametrize("protocol", ["darknet", "coco"])
def test_slider_matches_rescoring_at_each_threshold(
    protocol, write_blank_images, tmp_path, without_plots
):
    truth, detections = make_crowded_boxes(3, image_count=6, object_count=40, detection_count=150)
    truth = replace(truth, image_paths=write_blank_images(6))
    result = Result.from_boxes(truth, detections, get_protocol(protocol, thresh=0.3337))
    thresholds = [0, 0.05, 0.3, 0.35, 0.55, 0.7, 0.95, 1]
    script = """
    const readState = () => ({
      total: getTexts("#counts b"),
      classes: queryAll("#class-table [data-class]").map((row) =>
        [...row.querySelectorAll("th, [data-metric]")].map((e) => e.textContent)),
      kinds: getTexts("#mistakes tbody [data-metric]").map(Number),
      matrix: getTexts("#matrix a title"),
      drawn: ["tp", "fp", "fn"].map((role) => queryAll(`#cards .box.${role}`).length),
      images: getTexts("#cards p:nth-of-type(2)"),
    });
    observed.steps = THRESHOLDS.map((thresh) => (setValue("threshold", thresh), readState()));
    clickByText("As run: 0.3337");
    observed.steps.push(readState());
    """.replace("THRESHOLDS", str(thresholds))
    steps = run_in_browser(result.save_report(tmp_path / "report"), script)["steps"]

    for thresh, observed in zip([*thresholds, 0.3337], steps, strict=True):
        rescored = rescore_at(result, thresh)
        assert (
            observed["drawn"]
            == list(map(int, observed["total"]))
            == [rescored.tp, rescored.fp, rescored.fn]
        )
        assert len(observed["classes"]) == 3
        for name, *cell_texts in observed["classes"]:
            row = rescored[name]
            ratios = ["–" if r is None else f"{r:.2f}" for r in (row.precision, row.recall, row.f1)]
            assert cell_texts == [str(row.tp), str(row.fp), str(row.fn), *ratios]
        kinds = [count for cost in rescored.mistakes.costs for count in (cost.fp, cost.fn)]
        assert list(filter(None, observed["kinds"])) == list(filter(None, kinds))
        cells = zip(*rescored.table("confusion").values(), strict=True)
        assert set(observed["matrix"]) == {
            f"{count} labeled {labeled or '(background)'}, detected {detected or '(background)'}"
            for labeled, detected, count in cells
        }
        counts = (f"{tp} TP, {fp} FP, {fn} FN" for tp, fp, fn in rescored.mistakes.by_image)
        assert Counter(observed["images"]) == Counter(counts)


@pytest.mark.inference
def test_links_sorting_and_search(shapes_report):
    result, directory = shapes_report
    script = """
    const getClassNames = () => getTexts("#class-table tbody tr:not([hidden]) th");
    observed.worst = getCardTitles();
    clickByText("FP", "#classes");
    observed.descending = getClassNames();
    clickByText("FP", "#classes");
    observed.ascending = getClassNames();
    clickByText("Class");
    observed.alphabetical = getClassNames();
    setValue("class-search", "SQU");
    observed.searched = getClassNames();
    dispatchClick(queryAll('[data-class="1"] .meter')[0]);
    observed.curve = getTexts("#curve-subject")[0];
    setValue("gallery-search", "007.JP");
    observed.searchResult = getCardTitles();
    setValue("threshold", 0.1);
    dispatchClick(queryAll('[data-class="1"] [data-filter-role="fp"]')[0]);
    observed.classGallery = getGalleryState();
    setValue("gallery-kind", 0, "change");
    clickByText("Confident FPs");
    getCardTitles();
    observed.confident = getTexts("#cards strong");
    clickByText("Wrong class");
    observed.kindGallery = getGalleryState();
    observed.cells = queryAll("#matrix a").map((cell) =>
      (dispatchClick(cell), [cell.textContent, getGalleryState()]));
    """
    observed = run_in_browser(directory / "index.html", GALLERY_HELPERS + script)

    fp = sorted(row.fp for row in result.classes)
    assert [result[name].fp for name in observed["ascending"]] == fp
    assert [result[name].fp for name in observed["descending"]] == fp[::-1]
    assert observed["alphabetical"] == ["circle", "square", "triangle"]
    assert observed["searched"] == ["square"]
    assert observed["curve"] == f"square, {result['square'].truths} objects"
    assert observed["searchResult"] == ["cfg/shapes/007.jpg"]
    severity = dict(zip(result.table("images")["image"], result.mistakes.severity, strict=True))
    assert [severity[name] for name in observed["worst"]] == sorted(severity.values(), reverse=True)

    rescored = rescore_at(result, 0.1)
    rows = convert_to_rows(rescored.table("mistakes"))
    squares = [row for row in rows if (row["class"], row["type"]) == ("square", "false alarm")]
    assert set(observed["classGallery"]["cards"]) == {row["image"] for row in squares}
    assert observed["classGallery"]["note"].startswith(f"Showing {len(squares)} of {len(squares)},")
    scores = [row["score"] for row in squares if row["kind"] == "wrong class"]
    assert scores
    assert [float(text.split()[1]) for text in observed["confident"]] == pytest.approx(
        scores, abs=0.01
    )
    assert set(observed["kindGallery"]["cards"]) == {
        r["image"] for r in rows if r["kind"] == "wrong class"
    }
    assert len(observed["cells"]) == len(rescored.confusion.count)
    for title, state in observed["cells"]:
        assert state["note"].startswith("Showing {0} of {0},".format(*title.split()))


def test_gallery_reports_that_it_is_a_subset(
    write_blank_images, tmp_path, monkeypatch, without_plots
):
    monkeypatch.setattr(gallery, "MAX_IMAGES", 3)
    paths = write_blank_images(8)
    objects = [(image, 0, make_square(0)) for image in range(8)]
    detections = [(image, int(image > 2), make_square(0), 0.9) for image in range(8)]
    result = score_boxes(objects, detections, image_paths=paths).by(["day"] * 4 + ["night"] * 4)
    page = result.save_report(tmp_path / "report")
    script = """
    clickByText("dog", "#misclassifications");
    observed.misclassification = getGalleryState();
    dispatchClick(getById("gallery-cell"));
    setValue("gallery-search", "007.jpg");
    observed.searchResult = getGalleryState();
    observed.omissions = getTexts("#gallery-others")[0];
    clickByText("night");
    observed.groupCards = getCardTitles();
    """
    observed = run_in_browser(page, GALLERY_HELPERS + script)
    subset_note = "The report contains 3 of the 8 images."
    assert observed["misclassification"] == {
        "cards": paths[3:6],
        "note": f"Showing 3 of 5, in 3 images. {subset_note}",
    }
    assert observed["groupCards"] == paths[4:6]
    assert observed["searchResult"] == {"cards": [], "note": f"Found 0 images. {subset_note}"}
    assert f"{paths[7]} (0 TP, 1 FP, 1 FN)" in observed["omissions"]


def test_viewer_zooms_and_captions_cover_no_box(write_blank_images, tmp_path, without_plots):
    objects = [(0, 0, [400 + 14 * i, 40, 408 + 14 * i, 48]) for i in range(8)]
    page = score_boxes(objects, [], image_paths=write_blank_images(1)).save_report(
        tmp_path / "report"
    )
    script = """
    const getBounds = (selector) =>
      queryAll(`#viewer ${selector}`).map((e) => e.getBoundingClientRect());
    const areDisjoint = (a, b) =>
      a.right <= b.left || b.right <= a.left || a.bottom <= b.top || b.bottom <= a.top;
    const readState = () => ({
      width: getBounds(".box")[0].width,
      captions: getBounds(".captions rect").length,
      isUnobstructed: getBounds(".captions rect").every((a) =>
        getBounds(".box").every((b) => areDisjoint(a, b))),
    });
    queryAll("#cards button")[0].click();
    observed.initial = readState();
    queryAll("#viewer-boxes tr")[0].click();
    observed.atBox = readState();
    clickByText("+");
    observed.zoomedIn = readState();
    clickByText("Fit");
    observed.reset = readState();
    """
    observed = run_in_browser(page, script)
    assert observed["initial"] == observed["reset"]
    assert (
        observed["initial"]["width"]
        < 20
        < 100
        < observed["atBox"]["width"]
        < observed["zoomedIn"]["width"]
    )
    assert all(view["isUnobstructed"] and view["captions"] for view in observed.values())


def test_per_class_thresholds_are_shown_until_the_slider_moves(
    write_blank_images, tmp_path, without_plots
):
    truth, detections = make_crowded_boxes(3, image_count=6, object_count=40, detection_count=150)
    truth = replace(truth, image_paths=write_blank_images(6))
    protocol = get_protocol("darknet", class_thresholds={"class 0": 0.8, "class 1": 0.07})
    result = Result.from_boxes(truth, detections, protocol)
    uniform_result = Result.from_boxes(truth, detections, get_protocol("darknet", thresh=0.25))
    script = """
    const readCounts = () => [
      getTexts("#counts b").map(Number),
      ["tp", "fp", "fn"].map((role) => queryAll(`#cards .box.${role}`).length),
    ];
    observed.initial = readCounts();
    setValue("threshold", 0.25);
    observed.uniform = readCounts();
    clickByText("As run: per class");
    observed.reset = readCounts();
    """
    observed = run_in_browser(result.save_report(tmp_path / "report"), script)
    assert observed["initial"] == observed["reset"] == [[result.tp, result.fp, result.fn]] * 2
    assert observed["uniform"] == [[uniform_result.tp, uniform_result.fp, uniform_result.fn]] * 2
    assert observed["uniform"] != observed["initial"]


@pytest.mark.parametrize("width", [390, 1366])
def test_page_fits_the_viewport_and_totals_cover_no_class(tmp_path, without_plots, width):
    boxes = make_crowded_boxes(0, class_count=60, object_count=900, detection_count=900)
    page = Result.from_boxes(*boxes, get_protocol("darknet")).save_report(tmp_path)
    script = """
    const getBounds = (selector) => queryAll(selector).map((e) => e.getBoundingClientRect());
    const [totals] = getBounds("#class-table tfoot th");
    observed.coveredCount = getBounds("#class-table tbody th")
      .filter((cell) => cell.bottom > totals.top + 1).length;
    observed.overflow = document.documentElement.scrollWidth - innerWidth;
    observed.width = innerWidth;
    observed.fnColumnEnd = getBounds('#class-table [data-metric="fn"]')[0].right;
    """
    observed = run_in_browser(page, script, width)
    assert (observed["width"], observed["coveredCount"]) == (width, 0)
    assert observed["overflow"] <= 0
    assert observed["fnColumnEnd"] < width
