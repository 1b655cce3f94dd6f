"""Lets a run outlive the reader of its output, as in `pytest | head`."""

import os
import sys
from collections.abc import Callable
from typing import Any

import pytest


class ClosedPipe:
    def __init__(self, config: pytest.Config) -> None:
        self._writer = config.get_terminal_writer()
        for name in ("write", "write_raw", "flush"):
            if method := getattr(self._writer, name, None):  # Older releases of pytest lack the second.
                setattr(self._writer, name, _unfailing(method))

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self) -> None:
        self._writer.flush()


def _unfailing(method: Callable[..., None]) -> Callable[..., None]:
    def call(*arguments: Any, **keywords: Any) -> None:
        try:
            method(*arguments, **keywords)
        except BrokenPipeError:
            # What is in the buffer must go somewhere, or Python fails on it again as it exits.
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), sys.stdout.fileno())
            sys.stdout.flush()

    return call
