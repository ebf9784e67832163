"""The compiled scanners agree with Python's `float` and `json`."""

import json
from decimal import Decimal, localcontext

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from darkmap.formats._scanner import (
    ScanError,
    scan_coco_results,
    scan_coco_results_file,
    scan_text_rows,
)

FLOATS = st.floats(allow_nan=False, allow_infinity=False)
IDS = st.integers(0, 5) | st.text(max_size=3)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text(max_size=4),
    lambda children: st.lists(children) | st.dictionaries(st.text(max_size=4), children),
    max_leaves=6,
)
RESULTS = st.fixed_dictionaries(
    {
        "image_id": IDS,
        "category_id": IDS,
        "bbox": st.lists(FLOATS, min_size=4, max_size=4),
        "score": FLOATS,
    },
    optional={"file_name": st.text(max_size=4), "segmentation": JSON_VALUES},
).flatmap(lambda result: st.permutations(list(result.items())).map(dict))


def assert_parsed_as_float(texts):
    numbers = scan_text_rows("\n".join(texts), 1)[2]
    assert numbers.tobytes() == np.array([float(text) for text in texts]).tobytes()


@pytest.mark.parametrize("format_spec", ["", ".3f", ".17g", ".18e", ".25f"])
def test_numbers_of_any_magnitude(format_spec):
    random = np.random.default_rng(0)
    values = random.normal(size=20_000) * 10.0 ** random.integers(-25, 25, 20_000)
    assert_parsed_as_float([format(value, format_spec) for value in values.tolist()])


@pytest.mark.parametrize("digit_count", [17, 18, 19, 20, 100])
def test_numbers_close_to_the_midpoint_of_two_doubles(digit_count):
    values = np.random.default_rng(1).uniform(0, 1000, 5000).tolist()
    with localcontext(prec=digit_count):
        midpoints = [Decimal(value) + Decimal(np.spacing(value)) / 2 for value in values]
    assert_parsed_as_float([*map(str, midpoints)])


def test_unusual_number_spellings():
    texts = ["-0", "+1", ".5", "5.", "1E+2", "0" * 30, "0." + "0" * 400 + "1", "1" * 300, "5e-324"]
    assert_parsed_as_float([*texts, "9007199254740993", "4503599627370496.5", "1e-" + "9" * 30])


@pytest.mark.parametrize("text", ["nan", "inf", "1e999", "9" * 5000, "1e", "-", ".", "1_0", "1\0"])
def test_invalid_number_reports_its_line_index(text):
    with pytest.raises(ScanError) as raised:
        scan_text_rows(f"1\n\n{text}\n2", 1)
    assert raised.value.args[2] == 2


def test_label_is_the_text_before_the_numbers():
    lines, indices, numbers, labels = scan_text_rows("a 7 1 2\r\n\n 3\t4 \na 7 5 6", 2)
    assert (lines.tolist(), indices.tolist(), labels) == ([0, 2, 3], [0, 1, 0], [b"a 7", b""])
    assert numbers.tolist() == [[1, 2], [3, 4], [5, 6]]


def test_many_distinct_labels():
    labels = [f"image{index * 7 % 3000}" for index in range(9000)]
    _, indices, _, names = scan_text_rows("".join(f"{label} 1\n" for label in labels), 1)
    assert len(names) == 3000
    assert [names[index].decode() for index in indices] == labels


@settings(max_examples=60)
@given(st.lists(RESULTS, max_size=4), st.sampled_from([None, 1, "\t"]), st.booleans())
def test_coco_results_in_any_key_order_and_style(results, indent, ensure_ascii):
    text = json.dumps(results, indent=indent, ensure_ascii=ensure_ascii)
    image, category, boxes, scores, images, categories = scan_coco_results(text.encode())
    assert boxes.tolist() == [result["bbox"] for result in results]
    assert scores.tolist() == [result["score"] for result in results]
    for result, image_index, category_index in zip(results, image, category, strict=True):
        image_id, file_name = images[image_index]
        assert json.loads(image_id) == result["image_id"]
        assert json.loads(file_name or "null") == result.get("file_name")
        assert json.loads(categories[category_index][0]) == result["category_id"]


def test_every_truncation_and_missing_delimiter_is_rejected():
    result = '{"image_id":1,"category_id":"a\\"","bbox":[1,2,3,4],"score":1,"x":[{"y":null},{}]}'
    text = f"[{result},{result}]"
    assert len(scan_coco_results(text.encode())[0]) == 2
    delimiters = [index for index, character in enumerate(text) if character in ",:[]{}"]
    damaged = [text[:length] for length in range(len(text))]
    damaged += [f"{text[:index]} {text[index + 1 :]}" for index in delimiters]
    damaged += [text + text, text + "\0", f"[{result},]", '[{"x":' + "[" * 100_000]
    for damaged_text in damaged:
        with pytest.raises(ScanError):
            scan_coco_results(damaged_text.encode())


@pytest.mark.parametrize("indent", [None, 8])
def test_file_of_many_buffers_is_scanned_as_its_content(tmp_path, indent):
    random = np.random.default_rng(0)
    results = [
        {"image_id": row // 7, "file_name": "x" * (row // 7 % 90), "category_id": row % 11}
        | {"bbox": random.random(4).tolist(), "score": random.random()}
        for row in range(10_000)
    ]
    content = json.dumps(results, indent=indent).encode()
    (tmp_path / "a.json").write_bytes(content)
    with (tmp_path / "a.json").open("rb", buffering=0) as file:
        columns = scan_coco_results_file(file.fileno(), len(content))
    assert columns[3].tolist() == [result["score"] for result in results]
    np.testing.assert_equal(columns, scan_coco_results(content))
