"""How often a sound harness fails on a loaded machine: python -m benchmarks.honest_runs

The harness serves the real LoadGen on a simulated GPU, with rounding noise in its numbers, while two busy
processes for each core compete with it. Each run of the suite has another time zone, and both audits.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path

from tests.support.harness import lab_entry
from tests.support.nvml import SimulatedGpus, compile_library
from tests.support.suite import Suite

MODELS = ["resnet50", "retinanet", "bert", "dlrm-v2", "gptj", "llama2-70b"]
ZONES = ["UTC", "America/Los_Angeles", "Asia/Kathmandu", "Pacific/Kiritimati"]
HARNESS = """
def reply(sample):
    values = right(sample)
    if model.startswith(("bert", "dlrm")):
        return array.array("f", [value * random.uniform(0.99, 1) for value in values])
    return values

def issue(samples):
    for sample in samples:
        sum(range(random.randrange(100_000, 300_000)))
        answer([sample])
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=200, help="stop after this many")
    wanted = parser.parse_args().cells
    cells = []
    with tempfile.TemporaryDirectory() as name, ExitStack() as load:
        for _ in range(2 * len(os.sched_getaffinity(0))):
            load.callback(
                load.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"])).kill
            )
        folder = Path(name)
        gpus = SimulatedGpus(compile_library(folder), folder / "gpus", ["h200"])
        suite = Suite(folder, lambda: {**os.environ, **gpus.env})
        lab = lab_entry(models=MODELS, scenarios=None, harness=HARNESS, accuracy=True, server_qps=50)
        for zone in cycle(ZONES):
            ran = suite("--compliance", lab=lab, env={"TZ": zone}).cells
            cells += [cell for cell in ran if cell["status"] != "unsupported"]
            if len(cells) >= wanted:
                break
    failed = [cell for cell in cells if cell["status"] != "pass"]
    for cell in failed:
        print(f"{cell['id']}: {cell['reason']}")
    proofs = [
        proof for cell in cells for stage in cell["stages"].values() for proof in stage.get("proofs", [])
    ]
    for (proof, status), count in sorted(Counter((p["name"], p["status"]) for p in proofs).items()):
        print(f"{proof:10}{status:10}{count:5}")
    print(f"{len(failed)} of {len(cells)} cells failed")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
