"""Times `mlconform explain` on large logs of awkward shapes, and checks that it finds the cause in each.

    python benchmarks/explain.py                 # 1 GB of each shape, and a quarter of that for linearity
    python benchmarks/explain.py --megabytes=64 one-line

The target is 30 s and 150 MB for 1 GB. Each log has one real failure, in its middle.
"""

import argparse
import gzip
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from mlconform.diagnosis.loading import built_in_signatures

MEGABYTE = 1_000_000
SECONDS_PER_GIGABYTE, PEAK_MEGABYTES = 30, 150
FAILURE = "\nOSError: [Errno 28] No space left on device\n"


def ordinary(n: int) -> str:
    return f"[03/01/2025-10:{n % 60:02}:00] [TRT] [I] [MemUsageChange] Init CUDA: CPU +{n}, GPU +0 (MiB)\n"


def failed_run(n: int) -> str:
    frames = '  File "/work/sut.py", line 9, in issue\n    answer(samples)\n' * 20
    failure = (
        f"Traceback (most recent call last):\n{frames}KeyError: {n}\nmake: *** [Makefile:2: run] Error 1\n"
    )
    return f"make run\n2025-03-01 10:00:00 INFO Starting\n{failure}"


def any_example(n: int) -> str:
    signatures = built_in_signatures()
    return signatures[n % len(signatures)].rule.example + "\n"


# The line for each number, and whether the failure stands out enough from them to have to be the answer.
SHAPES: dict[str, tuple[Callable[[int], str], bool]] = {
    "ordinary": (ordinary, True),
    "gzip": (ordinary, True),
    "utf-16": (ordinary, True),
    "coloured": (
        lambda n: f"\x1b[32m{n}\x1b[0m \x1b[1;34mINFO\x1b[0m sample {n} has been processed\r\n",
        True,
    ),
    "progress-bar": (lambda n: f"\r{n % 100:3}%|#####     | {n}/99999 [00:10<00:10, 9.50it/s]", True),
    "one-line": (lambda n: ordinary(n).replace("\n", " "), True),
    "warnings": (
        lambda n: f"[TRT] [W] Skipping tactic {n}: CUDA error 2: out of memory, allocation failed\n",
        True,
    ),
    "errors": (lambda n: f"ERROR: request {n} failed with a strange answer\n", True),
    "one-line-of-errors": (lambda n: f"ERROR: request {n} failed, CUDA out of memory ", False),
    "shortest-errors": (lambda n: "Killed\n", True),
    "tracebacks": (failed_run, False),
    "every-signature": (any_example, False),
    "junk": (lambda n: random.Random(n).randbytes(4096).decode("latin-1"), True),
}


def write_log(path: Path, shape: str, megabytes: int) -> None:
    encoding = {"utf-16": "utf-16-le", "junk": "latin-1"}.get(shape, "utf-8")
    filler, number = bytearray(), 0
    while len(filler) < MEGABYTE:
        filler += SHAPES[shape][0](number).encode(encoding)
        number += 1
    failure = FAILURE.replace("\n", " ") if shape.startswith("one-line") else FAILURE
    with gzip.open(path, "wb", compresslevel=1) if shape == "gzip" else path.open("wb") as log:
        for index in range(megabytes):
            log.write(failure.encode(encoding) * (index == megabytes // 2))
            log.write(filler)


def measure(path: Path) -> tuple[float, float, float, str]:
    """Seconds on the clock, CPU seconds, peak megabytes and the category."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "mlconform", "explain", "--json", str(path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        assert child.stdout
        category = json.load(child.stdout)["category"]
        usage = os.wait4(child.pid, 0)[2]
    return (
        time.perf_counter() - started,
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss * 1024 / MEGABYTE,
        category,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=", ".join(SHAPES))
    parser.add_argument("--megabytes", type=int, default=1000)
    args = parser.parse_args()
    if unknown := set(args.shapes) - set(SHAPES):
        parser.error(f"no such shape: {', '.join(unknown)}")
    missed = False
    print(f"{'shape':20}{'MB':>6}{'seconds':>9}{'CPU s':>8}{'peak MB':>9}  category")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "large.log")
        for shape in args.shapes or SHAPES:
            for megabytes in (max(1, args.megabytes // 4), args.megabytes):
                write_log(path, shape, megabytes)
                seconds, cpu, peak, category = measure(path)
                is_wrong = SHAPES[shape][1] and category != "disk-space"
                is_over = seconds > SECONDS_PER_GIGABYTE * max(1, megabytes / 1000) or peak > PEAK_MEGABYTES
                missed |= is_wrong or is_over
                remarks = " WRONG" * is_wrong + " OVER" * is_over
                print(
                    f"{shape:20}{megabytes:6}{seconds:9.1f}{cpu:8.1f}{peak:9.0f}  {category}{remarks}",
                    flush=True,
                )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
