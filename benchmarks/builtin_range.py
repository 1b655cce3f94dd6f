"""The time to a verdict on the built-in models, with a cold engine cache and then a warm one.

    python benchmarks/builtin_range.py [--keep=DIR] [--beside=CHECKOUT] [SUITE FLAGS, such as --gpu=h100]

With --beside, another checkout of mlconform runs next, in the same environment and with a cache of its own.
With --keep, the runs' reports stay in DIR. The engines take 40 GB under TMPDIR.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

STAGES = ("build", "harness", "accuracy")
OURS = Path(__file__).resolve().parents[1]
# So that the first run does not pay alone for reading the libraries from the disk.
WARM_THE_DISK = """
from mlconform.workloads import registry, stage
for model in registry.WORKLOADS: stage.workload_class(model)
import torch._export.serde.serialize
"""


def environment(checkout):
    entries = [str(checkout / "src"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(entries)}


def run_suite(checkout, flags, report_dir, engine_cache):
    """The exit status, the seconds, and the most megabytes that pytest's own process held."""
    command = [sys.executable, "-m", "pytest", "-q", "--impl=builtin", *flags]
    command += [f"--report-dir={report_dir}", f"--engine-cache={engine_cache}"]
    started, most_bytes = time.perf_counter(), 0
    process = psutil.Popen(command, cwd=checkout, env=environment(checkout), stdout=sys.stderr)
    while process.poll() is None:
        with suppress(psutil.Error):
            most_bytes = max(most_bytes, process.memory_info().rss)
        time.sleep(0.05)
    return process.returncode, time.perf_counter() - started, most_bytes / 1e6


def print_profile(heading, report_dir):
    cells = json.loads((report_dir / "report.json").read_text())["cells"]
    spent, peaks = defaultdict(Counter), Counter()
    for cell in (cell for cell in cells if cell["status"] != "unsupported" and cell["impl"] == "builtin"):
        spent[cell["model"]].update(
            {stage: record.get("seconds", 0) for stage, record in cell["stages"].items()}
        )
        for reading in cell["telemetry"]:
            peaks[cell["model"]] = max(peaks[cell["model"]], reading.get("peak_memory_mib", 0))
    statuses = ", ".join(f"{n} {status}" for status, n in Counter(cell["status"] for cell in cells).items())
    print(f"\n{heading}; {statuses}\n")
    print("| Model | Build, s | Harness, s | Accuracy, s | Peak by NVML, GiB |\n|---|---|---|---|---|")
    for model, stages in spent.items():
        times = " | ".join(f"{stages[stage]:.1f}" for stage in STAGES)
        print(f"| {model} | {times} | {peaks[model] / 1024:.1f} |", flush=True)


def measure(checkout, label, flags, keep):
    with tempfile.TemporaryDirectory() as folder:
        for cache in ("cold", "warm"):
            report_dir = (keep or Path(folder)).resolve() / f"{label}{cache}"
            status, seconds, megabytes = run_suite(checkout, flags, report_dir, Path(folder, "engines"))
            if (report_dir / "report.json").exists():
                print_profile(f"{label}{cache}: {seconds:.1f} s, pytest {megabytes:.0f} MB", report_dir)
            if status:
                sys.exit(status)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("--keep", type=Path, metavar="DIR")
    parser.add_argument("--beside", type=Path, metavar="CHECKOUT")
    options, flags = parser.parse_known_args()
    subprocess.run([sys.executable, "-c", WARM_THE_DISK], env=environment(OURS), check=True)
    measure(OURS, "", flags, options.keep)
    if options.beside:
        measure(options.beside.resolve(), "beside-", flags, options.keep)


if __name__ == "__main__":
    main()
