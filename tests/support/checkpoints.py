"""Checkpoints of the example network, with a chosen accuracy and modification time."""

import json
import os
import struct
import time
from pathlib import Path

import numpy as np

TRAINED_WEIGHTS = (Path(__file__).parents[2] / "cfg/shapes.weights").read_bytes()
HEADER_SIZE = 20
BATCH_SIZE = 16
TRAINING_START_TIME = time.time() - 86_400


def make_weights(iteration, noise=0.0):
    """Return weights with relative `noise`, which lowers the mAP. NaN gives diverged weights."""
    values = np.frombuffer(TRAINED_WEIGHTS, "<f4", offset=HEADER_SIZE)
    perturbation = np.random.default_rng(0).uniform(-1, 1, len(values))
    header = TRAINED_WEIGHTS[:12] + struct.pack("<Q", iteration * BATCH_SIZE)
    return header + (values * (1 + noise * perturbation)).astype("<f4").tobytes()


def save_checkpoint(suffix, iteration=None, noise=0.0, *, elapsed_seconds=None):
    """Write backup/shapes_SUFFIX.weights. By default, each iteration takes one second."""
    iteration = suffix if iteration is None else iteration
    path = Path(f"backup/shapes_{suffix}.weights")
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(make_weights(iteration, noise))
    mtime = TRAINING_START_TIME + (iteration if elapsed_seconds is None else elapsed_seconds)
    os.utime(path, (mtime, mtime))
    return path


def read_history(directory="backup/darkmap"):
    return [json.loads(line) for line in Path(directory, "history.jsonl").read_text().splitlines()]


def read_best_weights(directory="backup/darkmap"):
    return Path(directory, "best.weights").read_bytes()
