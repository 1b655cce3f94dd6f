"""Runs a harness as `python SCRIPT` would, but prints the error if one of its callbacks to LoadGen raises.

    python launch.py SCRIPT [ARGUMENT ...]

Left to travel through LoadGen, the error crashes it, mostly before Python has printed the message.
This runs in the harness's interpreter, which may be an old one and has no mlconform.
"""

from __future__ import annotations

import os
import runpy
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any


def _reporting(callback: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        try:
            return callback(*arguments)
        except BaseException:
            traceback.print_exc()
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(1)

    return call


def _with_reporting(construct: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: construct(*(_reporting(each) if callable(each) else each for each in arguments))


if __name__ == "__main__":
    import mlperf_loadgen

    mlperf_loadgen.ConstructSUT = _with_reporting(mlperf_loadgen.ConstructSUT)
    mlperf_loadgen.ConstructQSL = _with_reporting(mlperf_loadgen.ConstructQSL)
    del sys.argv[0]
    sys.path.insert(0, str(Path(sys.argv[0]).parent))
    runpy.run_path(sys.argv[0], run_name="__main__")
