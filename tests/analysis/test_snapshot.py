import numpy as np
import pytest
from support.simulation import simulate_results

import darkmap
from darkmap.analysis.bootstrap import SAMPLE_COUNT, Difference
from darkmap.analysis.snapshot import StoredSnapshot, compare_stored_snapshots

HEADER_SIZE = 8 * (SAMPLE_COUNT + 1)


def encode_results(results):
    return [StoredSnapshot.from_scores(result).to_bytes() for result in results]


@pytest.mark.parametrize("protocol", ["darknet", "coco", "voc07", "ultralytics"])
@pytest.mark.parametrize("clip_length", [1, 10, 100])
def test_stored_snapshots_give_the_difference_of_compare(protocol, clip_length):
    a, b = simulate_results(0, 400, 3, [1, 1.5], clip_length=clip_length, protocol=protocol)
    snapshots = map(StoredSnapshot.from_bytes, encode_results([a, b]))
    assert compare_stored_snapshots(b.map - a.map, *snapshots) == darkmap.compare(a, b).difference


@pytest.mark.parametrize("clip_length", [1, 10])
def test_file_with_only_image_samples_pairs_with_independent_images(clip_length):
    a, b = simulate_results(0, 400, 3, [1, 1.5], clip_length=clip_length)
    data_a, data_b = encode_results([a, b])
    snapshots = map(StoredSnapshot.from_bytes, (data_a[:HEADER_SIZE], data_b))
    expected = darkmap.compare(a, b).difference if clip_length == 1 else Difference(b.map - a.map)
    assert compare_stored_snapshots(b.map - a.map, *snapshots) == expected


def test_corrupt_file_is_rejected():
    (data,) = encode_results(simulate_results(0, 20, 2, [1]))
    for length in (0, 100, HEADER_SIZE + 1, HEADER_SIZE + 200, len(data) - 30):
        assert StoredSnapshot.from_bytes(data[:length]) is None
    assert StoredSnapshot.from_bytes(np.full(SAMPLE_COUNT + 1, np.nan).tobytes()) is None
