"""Evaluate checkpoints as training saves them, and keep their history and the best weights."""

from darkmap.training.watcher import Watcher, watch

__all__ = ["Watcher", "watch"]
