import json
from copy import replace

import pytest
from support.browser import run_in_browser
from support.simulation import simulate_results

import darkmap

HTML_NAME = "<img src=x onerror=alert(1)>"


@pytest.fixture
def results(shapes):
    """The example's result, and the same without the class "square"."""
    a = darkmap.evaluate(*shapes)
    return a, darkmap.Result.from_boxes(
        a.truth, a.detections[a.detections.class_id != 1], a.protocol
    )


def test_page_leads_with_the_verdict_and_the_largest_changes(results, tmp_path):
    comparison = darkmap.compare(*results, [HTML_NAME] * 30 + ["night"] * 18)
    observed = run_in_browser(
        comparison.save_report(tmp_path / "report"),
        """observed.summary = getTexts(".summary.worse :is(.sentence, .notice)");
        observed.largest = getTexts(".largest .worse th");
        observed.lineCount = queryAll("#curves polyline").length;
        observed.groups = getTexts("#group-table-B tbody th").sort();
        observed.imagesPerCard =
          queryAll("#images .annotated-image").length / queryAll("#images .card").length;""",
    )
    assert observed == {
        "summary": str(comparison).splitlines(),
        "largest": ["square"],
        "lineCount": 4,
        "groups": [HTML_NAME, "night"],
        "imagesPerCard": 2,
    }


def test_phone_shows_each_difference_and_verdict_without_scrolling(results, tmp_path):
    comparison = darkmap.compare(*results, results[0], by=["x" * 80] * 30 + ["night"] * 18)
    observed = run_in_browser(
        comparison.save_report(tmp_path / "report"),
        """observed.verdictCount = queryAll(".changes .verdict").length;
        observed.overflowCount = [document.documentElement, ...queryAll("main .scroll")]
          .filter((element) => element.scrollWidth > element.clientWidth).length;""",
        width=390,
    )
    assert observed == {"verdictCount": 2 * (3 + 2), "overflowCount": 0}


def test_report_without_image_files_or_detections(tmp_path):
    (a,) = simulate_results(0, 30, 2, [1])
    darkmap.compare(a, darkmap.score(a.truth, a.detections[:0]), "folder").save_report(tmp_path)
    assert json.loads((tmp_path / "comparison.json").read_text())["verdict"] == "worse"


@pytest.mark.parametrize("source_count", [2, 3])
def test_notebook_shows_the_summary_with_escaped_names(source_count):
    results = [
        darkmap.score(replace(result.truth, class_names=[HTML_NAME, "b"]), result.detections)
        for result in simulate_results(0, 60, 2, [3, -1, 3][:source_count])
    ]
    html = darkmap.compare(*results)._repr_html_()
    assert "B is worse by" in html and html.count("Largest changes") == source_count - 1
    assert "&lt;img" in html and "<img" not in html
