"""Keeps Python's cycle collector out of the way of large reports."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Records hold no cycles, yet the collector would walk them all again and again while they are made.

    With it running, comparing 10,000 cells misses the target of benchmarks/report.py.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
