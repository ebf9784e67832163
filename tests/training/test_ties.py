"""The watcher's tie test gives the verdict of `compare`, from its snapshots alone."""

from types import SimpleNamespace

import pytest
from support.simulation import simulate_results

import darkmap
from darkmap.training.text import _format_ties
from darkmap.training.ties import SnapshotStore


def run_tie_test(directory, result, best_result):
    row, best_row = rows = [
        SimpleNamespace(
            iteration=index, map=item.map, weights_sha256=index, settings={}, images_sha256=""
        )
        for index, item in enumerate((result, best_result))
    ]
    for item, item_row in zip((result, best_result), rows, strict=True):
        SnapshotStore(directory).save_snapshot(item_row, item)
    [tie_test] = SnapshotStore(directory).run_tie_tests([row], best_row)
    return tie_test


@pytest.mark.parametrize(("clip_length", "expected_units"), [(1, "images"), (10, "blocks")])
def test_interval_equals_that_of_compare(tmp_path, clip_length, expected_units):
    results = simulate_results(0, 600, 3, [1, 1], clip_length=clip_length)
    tie_test, expected = run_tie_test(tmp_path, *results), darkmap.compare(*results).difference
    assert tie_test.units.kind == expected_units
    assert (tie_test.difference.low, tie_test.difference.high) == pytest.approx(
        (expected.low, expected.high)
    )
    assert tie_test.is_tied == (expected.verdict == "unclear")
    assert ("video frames" in _format_ties([tie_test])[-1]) == (expected_units == "blocks")


def test_corrupt_snapshot_gives_no_verdict(tmp_path):
    tie_test = run_tie_test(tmp_path, *simulate_results(0, 50, 3, [1, 1]))
    [path, _] = (tmp_path / ".draws").iterdir()
    path.write_bytes(path.read_bytes()[:-100])
    best_row = SimpleNamespace(**vars(tie_test.row) | {"weights_sha256": 1})
    [repeated_test] = SnapshotStore(tmp_path).run_tie_tests([tie_test.row], best_row)
    assert (tie_test.is_tied, repeated_test.is_tied) == (True, None)
