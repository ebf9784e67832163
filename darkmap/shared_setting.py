"""Temporary overrides of a library's process-wide setting, safe under concurrent threads."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class SharedSetting[Value]:
    """A process-wide setting that `get_value` reads and `set_value` writes."""

    def __init__(
        self, get_value: Callable[[], Value], set_value: Callable[[Value], object]
    ) -> None:
        self._get_value, self._set_value = get_value, set_value
        self._lock = threading.Lock()
        self._values: dict[object, Value] = {}  # the original value, then each active override

    @contextmanager
    def override(self, value: Value) -> Iterator[None]:
        """Set `value` for the duration of the context.

        Contexts may exit in any order. The most recent active override applies, and the last
        context to exit restores the original value.
        """
        token = object()
        with self._lock:
            if len(self._values) <= 1:
                self._values[None] = self._get_value()
            self._set_value(value)
            self._values[token] = value
        try:
            yield
        finally:
            with self._lock:
                del self._values[token]
                self._set_value(next(reversed(self._values.values())))
