from matplotlib import font_manager
from support.error_cases import make_all_error_kinds, make_crowded_boxes, score_boxes

from darkmap import Result
from darkmap.report.class_labels import create_class_labels
from darkmap.report.plots import PLOT_FUNCTIONS
from darkmap.report.result_report import PLOT_NAMES
from darkmap.scoring import get_protocol


def get_legend_texts(figure):
    return [text.get_text() for text in figure.axes[0].get_legend().get_texts()]


def test_legend_has_each_ap_and_the_mean():
    assert get_legend_texts(make_all_error_kinds().plot("pr")) == [
        "9.5%  mean",
        "19.0%  cat (3 objects)",
        "0.0%  dog (2 objects)",
    ]


def test_plots_of_600_classes_are_summarized():
    boxes = make_crowded_boxes(0, class_count=600, object_count=9000, detection_count=9000)
    result = Result.from_boxes(*boxes, get_protocol("darknet"))
    labels = get_legend_texts(result.plot("pr"))
    assert (len(labels), labels[-1]) == (12, "590 other classes")
    axes = result.plot("confusion").axes[0]
    assert [text.get_text() for text in axes.get_yticklabels()][24:] == [
        "(576 more)",
        "(background)",
    ]
    assert sum(int(text.get_text()) for text in axes.texts) == result.confusion.count.sum()
    assert "580 more" in result._repr_html_()


def test_truncated_or_escaped_labels_are_unique(monkeypatch):
    bundled_fonts = [
        font for font in font_manager.fontManager.ttflist if font.name == "DejaVu Sans"
    ]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", bundled_fonts)
    names = ["猫", "кот", "dog", "dog", "a" * 20 + "b" + "c" * 20]
    assert create_class_labels(score_boxes([], [], names=names).classes)[0] == [
        "#0 <732B>",
        "кот",
        "#2 dog",
        "#3 dog",
        f"#4 {'a' * 14}…{'c' * 13}",
    ]


def test_notebook_displays_a_plot_without_pyplot():
    assert make_all_error_kinds().plot("mistakes")._repr_png_().startswith(b"\x89PNG")


def test_report_writes_every_plot():
    assert tuple(PLOT_FUNCTIONS) == PLOT_NAMES
