"""A stage's progress lines. Their times make each log a profile of its stage."""

import time
from functools import cache


@cache
def _start() -> float:
    return time.monotonic()  # At the first line, and so in the stage, not in the server that it forked from.


def restart_clock() -> None:
    _start.cache_clear()


def say(text: str) -> None:
    started = _start()
    print(f"[{time.monotonic() - started:6.2f} s] {text}")
