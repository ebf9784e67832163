"""Detections in plain text or YOLO text: one file for each image, and one row for each box."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from darkmap.boxes import Detections
from darkmap.errors import DarkmapError
from darkmap.formats import save_txt
from darkmap.formats.dataset_options import BoxLayout
from darkmap.formats.interpretations import (
    MAX_NORMALIZED_COORDINATE,
    Interpretation,
    Layout,
    is_normalized,
)
from darkmap.formats.options import FileOptions
from darkmap.formats.raw_detections import Key, RawDetections
from darkmap.formats.text import get_class_names, get_image_names, list_table_layouts
from darkmap.formats.text_table import Table, ValueColumn, is_number, iterate_rows, read_table

type _Layouts = list[Interpretation[Layout[Detections]]]

_ROW_LAYOUT = "[class] score x1 y1 x2 y2, or class x y width height score"
_SAMPLE_ROW_COUNT = 1000
_MAX_CLASS_ID = 2**53
_MIN_INSIDE_RATIO = 0.95


def read_text_detections(
    paths: Sequence[Path], directory: Path, options: FileOptions
) -> RawDetections:
    """Read `paths`, which are named after their images relative to `directory`."""
    sample = list(islice(iterate_rows(paths), _SAMPLE_ROW_COUNT))
    if row_layouts := save_txt.list_row_layouts(sample):
        table, layouts = _read_long_rows(paths, row_layouts, options)
        class_names = get_class_names(table, _ROW_LAYOUT)
    else:
        score_column = options.get("score_column") or _predict_score_column(sample)
        table = read_table(paths, score_column, _ROW_LAYOUT)
        class_names = get_class_names(table, _ROW_LAYOUT)
        layouts = _list_layouts(table, options)
    return RawDetections(
        layouts,
        [Key(name=name) for name in get_image_names(paths, directory)],
        _make_class_keys(table, class_names),
        paths,
        first_pixel=0 if layouts[0].value.is_normalized else None,
    )


def _read_long_rows(
    paths: Sequence[Path], row_layouts: list[save_txt.RowLayout], options: FileOptions
) -> tuple[Table, _Layouts]:
    """Read rows with keypoints, polygons or track ids under each of `row_layouts`."""
    selected = [layout for layout in row_layouts if layout.boxes_option == options.get("boxes")]
    layouts: _Layouts = []
    for row_layout in selected or row_layouts:
        table = read_table(paths, "last", _ROW_LAYOUT, row_layout.convert_row)
        _validate_yolo_rows(table, options)
        [layout] = list_table_layouts(_make_detections(table), "yolo", table)
        layouts.append(
            Interpretation(
                layout.value,
                row_layout.description,
                f"--boxes {row_layout.boxes_option}",
                requires_evidence=row_layout.requires_evidence and not selected,
            )
        )
    return table, layouts


def _predict_score_column(sample: list[list[str]]) -> ValueColumn:
    """Return the likely score column of the rows in `sample`. A wrong one only costs a copy."""
    ends_in_fraction = (is_number(fields[-1]) and float(fields[-1]) <= 1 for fields in sample)
    return "last" if 2 * sum(ends_in_fraction) > len(sample) else "second"


def _list_layouts(table: Table, options: FileOptions) -> _Layouts:
    """Return the valid combinations of score column and box layout, the default first."""
    sample = table.sample_rows(_SAMPLE_ROW_COUNT)
    if table.labels == [""] and is_normalized(sample.reinterpret("second").boxes):
        has_class_column = not (table.get_end_columns()[0] % 1).any()
        table.reject_rows(has_class_column, save_txt.MISSING_SCORE, "missing_score")
    has_class_ids = all(map(is_number, table.labels))
    # With class names, a trailing percentage is what makes the other column order look like pixels.
    is_yolo = is_normalized(sample.reinterpret("last").boxes) and (
        has_class_ids or not is_normalized(sample.reinterpret("second").boxes)
    )
    if is_yolo and options.get("score_column") != "second":
        table = table.reinterpret("last")
        _validate_yolo_rows(table, options)
    explicit_layout = options.get("boxes")
    if options.get("score_column"):
        return _list_box_layouts(table, explicit_layout)
    columns: list[ValueColumn] = ["last", "second"] if is_yolo else ["second", "last"]
    if (
        is_yolo
        and len(table.values) >= _SAMPLE_ROW_COUNT
        and _has_unambiguous_trailing_score(sample)
    ):
        columns.remove("second")  # which saves a copy of the boxes
    layouts: _Layouts = []
    errors = []
    for column in columns:
        try:
            _validate_score_column(table, sample, column)
            column_layouts = _list_box_layouts(table.reinterpret(column), explicit_layout)
        except DarkmapError as error:
            errors.append(error.problems)  # the traceback would keep the boxes in memory
            continue
        if layouts:
            column_layouts = [layout._replace(prior_margin=0) for layout in column_layouts]
        layouts += column_layouts
    if not layouts:
        raise DarkmapError.from_problems(errors[0])
    return layouts


def _has_unambiguous_trailing_score(sample: Table) -> bool:
    """Return whether the boxes of `sample` lie inside the image only if the score is last."""
    last_ratio = save_txt.is_inside_image(sample.reinterpret("last").boxes).mean()
    second_ratio = save_txt.is_inside_image(sample.reinterpret("second").boxes).mean()
    return bool(second_ratio < _MIN_INSIDE_RATIO <= last_ratio)


def _validate_yolo_rows(table: Table, options: FileOptions) -> None:
    if not (options.get("scores") or options.get("score_column")):
        save_txt.reject_track_ids(table)
    save_txt.reject_appended_runs(table)


def _validate_score_column(table: Table, sample: Table, column: ValueColumn) -> None:
    """Reject `column` if it holds pixels, while the other end of the rows holds scores."""
    if is_normalized(sample.reinterpret(column).boxes):
        return
    first, last_column = table.get_end_columns()
    scores, coordinates = (first, last_column) if column == "second" else (last_column, first)
    if ((coordinates >= 0) & (coordinates <= 1)).all() and (coordinates % 1).any():
        message = f"the {column} column does not hold scores"
        table.reject_rows(scores > MAX_NORMALIZED_COORDINATE, message)


def _list_box_layouts(table: Table, explicit_layout: BoxLayout | None) -> _Layouts:
    return [
        layout._replace(
            description=f"{layout.description}, with the score {table.value_column}",
            option=f"{layout.option} --score-column {table.value_column}",
        )
        for layout in list_table_layouts(_make_detections(table), explicit_layout, table)
    ]


def _make_detections(table: Table) -> Detections:
    return Detections(table.file_index, table.label_index, table.boxes, table.values)


def _make_class_keys(table: Table, class_names: list[str]) -> list[Key]:
    def is_invalid_id(name: str) -> bool:
        return not float(name).is_integer() or abs(float(name)) > _MAX_CLASS_ID

    if all(map(is_number, class_names)):
        table.reject_labels(is_invalid_id, "a class id must be an integer below 2**53")
    return [
        Key(int(float(name))) if is_number(name) and not is_invalid_id(name) else Key(name=name)
        for name in class_names
    ]
