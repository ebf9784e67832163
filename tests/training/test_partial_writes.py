"""A partly written checkpoint is never scored or kept, and a pruned checkpoint is."""

import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.checkpoints import (
    HEADER_SIZE,
    TRAINED_WEIGHTS,
    make_weights,
    read_best_weights,
    read_history,
    save_checkpoint,
)

from darkmap.models.darknet.cfg import read_cfg
from darkmap.models.darknet.weights import parse_weights
from darkmap.training.partial_writes import find_unwritten_layer
from darkmap.training.watcher import StopReason

pytestmark = pytest.mark.inference

NETWORK = read_cfg(Path(__file__).parents[2] / "cfg/shapes.cfg")
SIZE = len(TRAINED_WEIGHTS)
FINAL_PATH = Path("backup/shapes_final.weights")


def zero_range(data, start, end):
    return data[:start] + bytes(len(data[start:end])) + data[end:]


def is_partial(data):
    return find_unwritten_layer(parse_weights(data, "a.weights", NETWORK)) is not None


@given(st.integers(HEADER_SIZE, SIZE - 1) | st.integers(SIZE - 300, SIZE - 1))
def test_unwritten_suffix_of_any_length_is_detected(start):
    assert is_partial(zero_range(TRAINED_WEIGHTS, start, SIZE))


@given(st.integers(1, SIZE // 4096 - 1), st.integers(3, 20))
def test_unwritten_blocks_are_detected(first_block, block_count):
    assert is_partial(
        zero_range(TRAINED_WEIGHTS, 4096 * first_block, 4096 * (first_block + block_count))
    )


@pytest.mark.parametrize(
    "pruning", ["none", "weights", "filters", "channels", "statistics", "decay"]
)
def test_pruned_or_untrained_weights_are_complete(pruning):
    data = bytearray(TRAINED_WEIGHTS)
    weights = parse_weights(data, "a.weights", NETWORK)
    all_parameters = [weights.get_raw_parameters(layer) for layer in NETWORK.layers]
    for parameters in filter(None, all_parameters):
        kernel = parameters["weights"]
        if pruning == "weights":
            kernel[np.abs(kernel) < np.quantile(np.abs(kernel), 0.9)] = 0
        elif pruning == "filters" and "scale" in parameters:
            kernel[len(kernel) // 4 :] = 0
        elif pruning == "channels":
            kernel[:, kernel.shape[1] // 2 :] = 0
        elif pruning == "decay":  # unused filters and channels decay to subnormal values
            kernel[:, -1] *= 1e-37
            kernel[1 : len(kernel) // 2] *= 1e-37
        elif pruning == "statistics":
            for name in parameters.keys() - {"weights", "scale"}:
                parameters[name][:] = 0
    assert not is_partial(bytes(data))


@pytest.mark.parametrize("preserves_mtime", [False, True])
@pytest.mark.parametrize(
    "unwritten_range",
    [(0, SIZE), (SIZE // 2, SIZE), (SIZE - 1, SIZE), (40_960, 81_920), (0, 4096)],
    ids=["all", "second half", "last byte", "middle", "header"],
)
def test_watcher_waits_for_a_stalled_writer(
    create_watcher, trainer, caplog, unwritten_range, preserves_mtime
):
    def write_final(data):
        FINAL_PATH.write_bytes(data)
        if preserves_mtime:
            os.utime(FINAL_PATH, (1e9, 1e9))

    data, watcher = make_weights(100), create_watcher(poll=1)
    trainer.queue_actions(
        partial(write_final, zero_range(data, *unwritten_range)),
        *[lambda: None] * 30,
        partial(write_final, data),
        lambda: None,
    )
    assert len(list(watcher.follow())) == len(read_history()) == 1
    assert (read_best_weights(), watcher.ending) == (data, StopReason.FINAL)
    assert "not scored" not in caplog.text


def test_abandoned_partial_file_is_rejected(create_watcher, trainer, caplog):
    save_checkpoint(100, noise=0.4)
    FINAL_PATH.write_bytes(zero_range(make_weights(200), SIZE - 8, SIZE))
    trainer.queue_actions(*[lambda: None] * 5)
    assert [row.iteration for row in create_watcher(poll=30, once=True).follow()] == [100]
    assert read_best_weights() == make_weights(100, 0.4)
    assert "shapes_final.weights: it is only partly written" in caplog.text


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists the open files")
def test_watcher_waits_for_a_file_that_is_overwritten_in_place(create_watcher, trainer):
    data = make_weights(200)
    FINAL_PATH.write_bytes(make_weights(100, 0.4))
    with FINAL_PATH.open("r+b", buffering=0) as file:
        file.write(data[: SIZE // 2])
        trainer.queue_actions(
            *[lambda: None] * 5, partial(file.write, data[SIZE // 2 :]), file.close, lambda: None
        )
        assert len(list(create_watcher(poll=1).follow())) == 1
    assert read_best_weights() == data


def test_result_is_discarded_if_the_file_is_completed_during_evaluation(create_watcher):
    def evaluate(evaluator, weights):
        if FINAL_PATH.read_bytes() != make_weights(200):
            save_checkpoint("final", 200, elapsed_seconds=300)
        return evaluator.evaluate(weights)

    save_checkpoint("final", 200, 0.1)
    assert len(list(create_watcher().follow(evaluate))) == 1
    assert read_best_weights() == make_weights(200)
