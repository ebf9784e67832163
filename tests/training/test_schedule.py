from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from darkmap.training import schedule
from darkmap.training.checkpoint_scores import CheckpointScore, rank_rows, split_training_runs
from darkmap.training.checkpoints import Checkpoint

METRIC_VALUES = st.sampled_from([0.0, 0.25, 0.5, 1.0])


def make_row(iteration, map=0.5, map_50_95=0.5, modified=None):
    return CheckpointScore(
        **dict.fromkeys(("format", "tp", "fp", "fn"), 1),
        iteration=iteration,
        map=map,
        map_50_95=map_50_95,
        classes=(),
        weights="",
        weights_sha256="",
        modified=iteration if modified is None else modified,
        settings={},
    )


def make_numbered_checkpoint(iteration):
    return Checkpoint(Path(str(iteration)), "numbered", iteration, 0, iteration, 0, 0)


def test_ties_are_broken_by_the_stricter_metric_and_then_by_iteration():
    rows = [
        make_row(100, 0.1 + 0.2, 0.1),
        make_row(200, 0.3, 0.2),
        make_row(300, 0.3, 0.1),
        make_row(400, 0.29, 0.29),
    ]
    assert [row.iteration for row in rank_rows(rows)] == [200, 300, 100, 400]


def test_runs_are_split_where_iterations_restart():
    rows = [
        make_row(200, modified=10),
        make_row(100, modified=11),
        make_row(300),
        make_row(100, modified=900),
    ]
    assert [[row.iteration for row in run] for run in split_training_runs(rows)] == [
        [100, 200, 300],
        [100],
    ]


@given(st.lists(st.tuples(METRIC_VALUES, METRIC_VALUES), min_size=1), st.randoms())
def test_count_without_improvement_is_independent_of_scoring_order(metric_pairs, random):
    best, count = (-1, -1), 0
    for metric_pair in metric_pairs:
        best, count = (metric_pair, 0) if metric_pair > best else (best, count + 1)
    rows = [
        make_row(100 * (index + 1), *metric_pair) for index, metric_pair in enumerate(metric_pairs)
    ]
    random.shuffle(rows)
    assert schedule.count_checkpoints_without_improvement(rows, []) == count


@given(st.sets(st.integers(1, 300)), st.integers(1, 60))
def test_incremental_and_batch_subsampling_agree(iterations, interval):
    incremental_rows = []
    for iteration in sorted(iterations):
        incremental_rows += map(
            make_row,
            (
                checkpoint.iteration
                for checkpoint in schedule.subsample_checkpoints(
                    [make_numbered_checkpoint(iteration)], incremental_rows, interval
                )
            ),
        )
    batch_selection = schedule.subsample_checkpoints(
        [*map(make_numbered_checkpoint, sorted(iterations))], [], interval
    )
    assert [row.iteration for row in incremental_rows] == [
        checkpoint.iteration for checkpoint in batch_selection
    ]
    assert {i for i in iterations if i % interval == 0} <= {
        row.iteration for row in incremental_rows
    }
    assert len({row.iteration // interval for row in incremental_rows}) == len(incremental_rows)


@pytest.mark.parametrize(
    ("name", "command", "expected"),
    [
        ("darknet", "./darknet detector train obj.data a.cfg", True),
        ("darknet", "./darknet detector map obj.data a.cfg", False),
        ("darknet", "./darknet detector train other.data a.cfg", False),
        ("vim", "vim train obj.data", False),
    ],
)
def test_trainer_is_identified_by_its_data_file(tmp_path, monkeypatch, name, command, expected):
    (tmp_path / "obj.data").touch()
    process = SimpleNamespace(name=lambda: name, cmdline=command.split, cwd=lambda: tmp_path)
    monkeypatch.setattr("psutil.process_iter", lambda: [process])
    assert schedule.is_trainer_running(tmp_path / "obj.data") is expected
