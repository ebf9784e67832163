from pathlib import Path

import pytest

from darkmap.training import Watcher


@pytest.fixture
def create_watcher(shapes, monkeypatch):
    """Return a factory for watchers of backup/ that evaluate eight images and draw no chart."""
    Path("backup").mkdir()
    image_list = Path("cfg/shapes.txt")
    image_list.write_text("\n".join(image_list.read_text().splitlines()[:8]))
    monkeypatch.setattr("darkmap.training.output.draw_chart", lambda *_: None)
    return lambda **options: Watcher(
        *shapes[:2], "backup", **{"poll": 0.01, "engine": "opencv", "threads": 1, **options}
    )


@pytest.fixture
def score_once(create_watcher):
    """Return a function that runs a watcher with `once`, and returns the new rows' iterations."""
    return lambda **options: [
        row.iteration for row in create_watcher(once=True, **options).follow()
    ]


class FakeTrainer:
    """Replaces the clock, and runs one queued action each time that the watcher sleeps."""

    class QueueEmptyError(Exception):
        """The watcher is still polling after the last action."""

    def __init__(self):
        self.actions, self.current_time = [], 0.0

    def queue_actions(self, *actions):
        self.actions += actions

    def advance_clock(self, seconds):
        self.current_time += seconds
        if seconds:
            if not self.actions:
                raise self.QueueEmptyError
            self.actions.pop(0)()


@pytest.fixture
def trainer(monkeypatch):
    fake_trainer = FakeTrainer()
    monkeypatch.setattr("time.sleep", fake_trainer.advance_clock)
    monkeypatch.setattr("time.monotonic", lambda: fake_trainer.current_time)
    return fake_trainer
