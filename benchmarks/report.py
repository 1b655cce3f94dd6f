"""Times `mlconform report` on made-up runs: python benchmarks/report.py [--cells 2500 5000 10000]

It exits 1 if 10,000 cells take 5 s or 500 MB, or if the cost of a cell grows with their number.
Copying the logs into the merged folder is bound by the disk, so it is shown apart, beside `cp -r`.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import msgspec
import numpy as np

from mlconform.answers.digests import digest_of
from mlconform.answers.sketches import Sketch
from mlconform.catalog.schema import AnswerFormat
from mlconform.records import (
    AnswerDigest,
    CellRecord,
    Evidence,
    HostRecord,
    LoadgenVerdict,
    Metric,
    Report,
    RunInfo,
    StageRecord,
    Telemetry,
)

MOST_SECONDS = 5.0
MOST_MB = 500
TARGET_CELLS = 10_000

ROWS = list(
    itertools.product(("v41", "v51"), range(25), ("Offline", "Server", "SingleStream", "MultiStream"))
)
LOG = "[TRT] [I] Total weights memory: 51,234,816 bytes, in 0.21 seconds\n" * 30

# What a pytest run pays at its end. By then pytest has imported msgspec, the records and allure-pytest.
END_OF_A_RUN = """
import io, sys, time, pathlib, pytest, allure_pytest.plugin, mlconform.journal
start = time.perf_counter()
from mlconform.report import load_run, print_summary, publish
folder = pathlib.Path(sys.argv[1])
report = load_run(folder)
publish(report, folder)
print_summary(report, folder, file=io.StringIO(), color=False, width=80)
print(time.perf_counter() - start)
"""


@cache
def digest(day: int, host: int) -> AnswerDigest | None:
    """Of four samples, rounded differently on each host and night, which is the slowest to compare."""
    answers = (np.arange(64, dtype=np.float32) * (n + 1 + (day * 100 + host) / 1e6) for n in range(4))
    sketches = [Sketch(n, 64, f"{day:04}{host:04}", answer.tobytes()) for n, answer in enumerate(answers)]
    return digest_of(sketches, AnswerFormat(kind="numbers"), "")


def make_cell(number: int, day: int) -> CellRecord:
    """One in ten fails, and which ones do shifts from night to night."""
    impl, model, scenario = ROWS[number % len(ROWS)]
    host = number // len(ROWS)
    name = f"{impl}-model{model}-{scenario}-gpu{host % 12}"
    cell = CellRecord(
        impl=impl,
        model=f"model{model}",
        scenario=scenario,
        gpu=f"gpu{host % 12}",
        host=f"lab-{host}",
        status="pass",
        id=name,
        rerun=f"pytest --impl={impl} -m 'model{model} and {scenario.lower()}' --gpu=gpu{host % 12}",
        variant={"release": impl, "precision": "fp16"},
        gpu_uuids=[f"GPU-{host:032x}"],
        telemetry=[Telemetry(uuid=f"GPU-{host:032x}", peak_memory_mib=number, peak_power_watts=300.5)],
        stages={
            stage: StageRecord(status="pass", seconds=number / 70, log=f"logs/{name}/{stage}.log")
            for stage in ("preflight", "build", "harness")
        },
    )
    if (number * 7 + host + day * (number % 50 == 0)) % 10:
        metric = Metric("Samples per second", number / 3, "samples/s")
        cell.loadgen = LoadgenVerdict(
            scenario=scenario, valid=False, verdict="short", metric=metric, queries=64
        )
        cell.answers = digest(day, host)
        return cell
    stage = cell.stages["harness"]
    cell.status = stage.status = "fail"
    cell.category = stage.category = "gpu-memory"
    cell.reason = stage.reason = f"The GPU ran out of memory when asked for {number} MiB."
    stage.evidence = [Evidence(30, f"CUDA out of memory. Tried to allocate {number} MiB")]
    return cell


def write_night(folder: Path, count: int, day: int, *, logs: bool) -> None:
    """A run for each host."""
    cells = (make_cell(number, day) for number in range(count))
    for host, own in itertools.groupby(cells, key=lambda cell: cell.host):
        hosts = [HostRecord(name=host, environment={"driver": f"5{day}0", "CUDA": "12.8"})]
        report = Report(run=RunInfo(started=f"2026-03-0{day}T00:00:00+00:00", hosts=hosts), cells=list(own))
        (folder / host).mkdir(parents=True)
        for cell in report.cells:
            for stage in cell.stages.values():
                if logs and stage.log:
                    (folder / host / stage.log).parent.mkdir(parents=True, exist_ok=True)
                    (folder / host / stage.log).write_text(LOG)
                else:
                    stage.log = None
        (folder / host / "report.json").write_bytes(msgspec.json.encode(report))


def measure(*arguments: object) -> tuple[float, float]:
    """The seconds and the peak megabytes of the whole command, start-up included."""
    command = [sys.executable, "-m", "mlconform", "report", *map(str, arguments)]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        printed = child.stdout.read()
        _, _, usage = os.wait4(child.pid, 0)
    if b"Report: " not in printed:
        sys.exit(f"{' '.join(command)} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, nargs="+", default=[2500, 5000, TARGET_CELLS, 20_000])
    counts = sorted(parser.parse_args().cells)
    os.environ.pop("GITHUB_STEP_SUMMARY", None)
    per_cell, missed = [], False
    print(f"{'cells':>7}  {'merge and render':>18}  {'and compare':>18}  {'with 3 logs a cell':>18}  cp -r")
    for count in counts:
        with tempfile.TemporaryDirectory() as temporary:
            root = Path(temporary)
            for name, day, logs in (("before", 1, False), ("now", 2, False), ("logged", 2, True)):
                write_night(root / name, count, day, logs=logs)
            results = [
                measure(root / "before", "--out", root / "a"),
                measure(root / "now", "--out", root / "b", "--baseline", root / "a"),
                measure(root / "logged", "--out", root / "c"),
            ]
            start = time.perf_counter()
            subprocess.run(["cp", "-r", root / "logged", root / "copy"], check=True)
            copying = f"{time.perf_counter() - start:.2f} s"
        print(
            f"{count:7,}", *(f"{seconds:8.2f} s {mb:4.0f} MB" for seconds, mb in results), copying, sep="  "
        )
        per_cell.append(results[0][0] / count)
        missed |= count <= TARGET_CELLS and any(s >= MOST_SECONDS or mb >= MOST_MB for s, mb in results[:2])
    with tempfile.TemporaryDirectory() as temporary:
        write_night(Path(temporary), 4, 1, logs=True)
        command = [sys.executable, "-c", END_OF_A_RUN, f"{temporary}/lab-0"]
        seconds = min(float(subprocess.check_output(command)) for _ in range(5))
    print(f"The end of a pytest run of 4 cells, imports included: {seconds * 1000:.0f} ms (best of 5)")
    return int(missed or per_cell[-1] > 1.5 * per_cell[0])


if __name__ == "__main__":
    sys.exit(main())
