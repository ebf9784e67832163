"""Write the report of a result: its page, tables, plots and gallery."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from darkmap.analysis import Analysis
from darkmap.analysis.sweep import sweep_thresholds
from darkmap.files import StrPath, encode_json, encode_text
from darkmap.output import INDEX_PAGE, OutputPlan, ReportKind
from darkmap.report.gallery import build_gallery
from darkmap.report.result_page import render_class_plots, render_index_html
from darkmap.report.tables import CSV_TABLE_NAMES, encode_missed_images, format_csv

MISSED_IMAGES_FILE = "missed.txt"
PLOT_NAMES = ("pr", "thresholds", "ap", "confusion", "mistakes")


def get_report_file_names(*, grouped: bool) -> list[str]:
    """Return the names of the report's data files that do not depend on the result."""
    csv_names = (f"{name}.csv" for name in _get_table_names(grouped))
    plot_names = (f"{name}.png" for name in PLOT_NAMES)
    return [MISSED_IMAGES_FILE, *csv_names, *plot_names]


def write_report(result: Analysis, directory: StrPath, input_paths: Iterable[StrPath] = ()) -> Path:
    """Replace the report in `directory` with that of `result`. Return the path of index.html."""
    plan = OutputPlan(input_paths)
    plan.add_report(
        directory, ReportKind.RESULT, get_report_file_names(grouped=bool(result.groups))
    )
    sweep = sweep_thresholds(result, result.mistakes)
    # Image decoding releases the GIL, so it overlaps with importing Matplotlib and drawing.
    with ThreadPoolExecutor(1) as executor:
        gallery_future = executor.submit(build_gallery, result, sweep, directory)
        files = _encode_data_files(result)
        gallery = gallery_future.result()
    files |= gallery.files if gallery else {}
    files[INDEX_PAGE] = encode_text(render_index_html(result, sweep, gallery))
    return plan.write_report(directory, ReportKind.RESULT, files)


def _get_table_names(has_groups: bool) -> list[str]:
    return [*CSV_TABLE_NAMES, "groups"] if has_groups else CSV_TABLE_NAMES


def _encode_data_files(result: Analysis) -> dict[str, bytes]:
    from darkmap.report.plots import draw_plot

    table_names = _get_table_names(bool(result.groups))
    return {
        ReportKind.RESULT.json_name: encode_json(result.to_dict()),
        MISSED_IMAGES_FILE: encode_missed_images(result),
        **{f"{name}.csv": encode_text(format_csv(result, name)) for name in table_names},
        **{f"{name}.png": draw_plot(result, name).encode_png() for name in PLOT_NAMES},
        **{name: encode_text(svg) for name, svg in render_class_plots(result).items()},
    }
