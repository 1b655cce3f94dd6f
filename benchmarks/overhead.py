"""Our cost per cell, collection and start-up, beside ReFrame and bare pytest.

    python -m benchmarks.overhead --reframe=PATH/TO/reframe

Cost per cell is (the time for 1 + N cells, less that for one) / N. Every cell has its own build and all its
stages, with every report on. Its commands are one-line shell scripts, and their time counts as ours.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from mlconform.catalog.models import all_models
from mlconform.loadgen.settings import DEFAULT_QUERIES, Load, new_stamp
from tests.support import harness
from tests.support.suite import MLCONFORM

TESTS_PER_CELL = 5
RECORDED_STAMP = new_stamp()
# Replays a real LoadGen result with this attempt's stamp in it, so that LoadGen's own time is left out.
REPLAY = (
    'cp mlperf_log_summary.txt mlperf_log_accuracy.json "$1"; '
    'stamp=$(sed -n "s/.*max_duration = //p" "$2"); '
    f'sed "s/{RECORDED_STAMP}/$stamp/" mlperf_log_detail.txt > "$1/mlperf_log_detail.txt"'
)
REFRAME_TEST = """
import reframe as rfm, reframe.utility.sanity as sn

@rfm.simple_test
class trivial(rfm.RunOnlyRegressionTest):
    number = parameter(range({count}))
    valid_systems = valid_prog_environs = ["*"]
    executable = "echo ok"

    @sanity_function
    def said_ok(self):
        return sn.assert_found("ok", self.stdout)
"""


def measure(argv: list[str], folder: Path, repeats: int) -> tuple[float, float]:
    """Median seconds, and the most megabytes that any one process held."""
    seconds, megabytes = [], 0.0
    for _ in range(repeats):
        start = time.perf_counter()
        environment = {**os.environ, "HOME": str(folder)}
        process = subprocess.Popen(argv, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds.append(time.perf_counter() - start)
        megabytes = max(megabytes, usage.ru_maxrss / 1024)
        if status:
            sys.exit(f"{argv} failed")
    return statistics.median(seconds), megabytes


def ours(folder: Path, cells: int, models: list[str], *flags: str) -> list[str]:
    entries = (
        f"""[impl.trivial{start}]
        kind = "command"
        models = {models[: cells - start]}
        scenarios = ["Offline"]
        build = ["sh", "-c", 'echo engine > "$1/engine"', "sh", "{{engine_dir}}"]
        run = ["sh", "-c", '{REPLAY}', "sh", "{{log_dir}}", "{{user_conf}}"]\n"""
        for start in range(0, cells, len(models))
    )
    (folder / f"lab{cells}.toml").write_text("".join(entries))
    return [*MLCONFORM, "run", "--gpu=cpu", "--rebuild", f"--lab=lab{cells}.toml", *flags]


def reframe(program: str, folder: Path, tests: int, *flags: str) -> list[str]:
    (folder / f"reframe{tests}.py").write_text(REFRAME_TEST.format(count=tests))
    return [program, "-c", f"reframe{tests}.py", *flags]


def bare_pytest(folder: Path, tests: int, *flags: str) -> list[str]:
    source = (
        f"import pytest\n@pytest.mark.parametrize('n', range({tests}))\ndef test_trivial(n): assert n >= 0"
    )
    (folder / f"test_{tests}.py").write_text(source)
    return [sys.executable, "-m", "pytest", "--disable-plugin-autoload", f"test_{tests}.py", *flags]


def record_loadgen(folder: Path) -> None:
    load = Load(scenario="Offline", queries=DEFAULT_QUERIES, stamp=RECORDED_STAMP, logged_answers=1024)
    (folder / "user.conf").write_text(load.user_conf(loaded_samples=load.repeating()))
    environment = {**os.environ, "HARNESS": "", "CUDA_VISIBLE_DEVICES": ""}
    argv = [sys.executable, harness.__file__, "run", "resnet50", "Offline", "user.conf", "."]
    subprocess.run(argv, cwd=folder, env=environment, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reframe", required=True, help="ReFrame's program, from an environment of its own")
    parser.add_argument("--cells", type=int, default=100)
    parser.add_argument("--collected", type=int, default=5000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        record_loadgen(folder)

        def show(label: str, argv: list[str], repeats: int = args.repeats) -> None:
            seconds, megabytes = measure(argv, folder, repeats)
            print(f"{label:40}{seconds:8.2f} s{megabytes:6.0f} MB", flush=True)

        runners = {
            "mlconform": lambda count: ours(folder, count, ["resnet50"]),
            "ReFrame": lambda count: reframe(args.reframe, folder, count, "-r"),
            "ReFrame, serial": lambda count: reframe(
                args.reframe, folder, count, "-r", "--exec-policy=serial"
            ),
            "bare pytest": lambda count: bare_pytest(folder, count),
        }
        for label, command in runners.items():
            (one, _), (many, megabytes) = (
                measure(command(n), folder, args.repeats) for n in (1, 1 + args.cells)
            )
            print(f"{'each cell: ' + label:40}{(many - one) / args.cells * 1000:8.1f} ms{megabytes:5.0f} MB")

        cells = -(-args.collected // TESTS_PER_CELL)
        models = [name for name, model in all_models().items() if "Offline" in model.scenarios]
        show("collection: mlconform", ours(folder, cells, models, "--collect-only", "-q"))
        show("collection: ReFrame", reframe(args.reframe, folder, args.collected, "-l"))
        show("collection: bare pytest", bare_pytest(folder, args.collected, "--collect-only", "-q"))
        show("start-up: mlconform --help", [*MLCONFORM, "--help"], repeats=9)
        show("start-up: mlconform plan", [*MLCONFORM, "plan", "--gpu=rtx3060"], repeats=9)
        show("start-up: bare pytest, one test", bare_pytest(folder, 1), repeats=9)


if __name__ == "__main__":
    main()
