"""A progress bar, shown if the standard error is a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from darkmap.sources.base import ProgressCallback


@contextmanager
def show_progress_bar(image_count: int) -> Iterator[ProgressCallback]:
    """Yield a callback that advances a bar of `image_count` images, or None if there is no bar."""
    if not (image_count and sys.stderr and sys.stderr.isatty()):
        yield None
        return
    from tqdm import tqdm

    with tqdm(total=image_count, unit=" images", leave=False) as progress_bar:
        yield progress_bar.update
