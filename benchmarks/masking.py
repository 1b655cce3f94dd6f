"""What masking costs a harness whose every line has a word that also names secrets, such as "tokens".

    python -m benchmarks.masking [--beside=OTHER_CHECKOUT] [--mib=200] [--only=NAME ...]

Each figure is a whole run of one `command` cell, whose harness prints that much and then serves LoadGen.
The same output is run twice: as it is, and with the word changed for a harmless one of the same length.
To measure a commit beside this checkout: mkdir OTHER && git archive COMMIT | tar -x -C OTHER
"""

import argparse
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.chatter import CHATTER, lines_like
from tests.support.harness import lab_entry
from tests.support.suite import CHECKOUT, MLCONFORM

MIB = 1 << 20
PRINT = "block = Path('block').read_bytes()\nfor _ in range({mib}): sys.stdout.buffer.write(block)"


def without(word: str, text: str) -> str:
    return re.sub(re.escape(word), "moral"[: len(word)], text, flags=re.I)


def run_cell(checkout: Path, folder: Path, block: str, mib: int) -> tuple[float, float]:
    """Seconds on the clock and of CPU, for a harness that prints the block `mib` times."""
    (folder / "block").write_text(block)
    (folder / "lab.toml").write_text(lab_entry(build=None, harness=PRINT.format(mib=mib)))
    argv = [*MLCONFORM, "run", "--gpu=cpu", "--impl=mine", "--engine-cache=engines", "--report-dir=run"]
    environment = {**os.environ, "PYTHONPATH": str(checkout / "src")}
    before = os.times()
    start = time.perf_counter()
    done = subprocess.run(argv, cwd=folder, env=environment, capture_output=True, text=True)
    seconds, after = time.perf_counter() - start, os.times()
    logged = sum(log.stat().st_size for log in folder.glob("run/**/output.log"))
    if done.returncode or logged < mib * MIB:
        sys.exit(f"The cell failed in {checkout}, or logged too little ({logged} bytes):\n{done.stdout}")
    shutil.rmtree(folder / "run")
    return seconds, sum(after[2:4]) - sum(before[2:4])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--beside", type=Path, metavar="DIR", help="another checkout to measure")
    parser.add_argument("--mib", type=int, default=200, help="how much the harness prints")
    parser.add_argument("--only", nargs="+", choices=CHATTER, default=list(CHATTER), metavar="NAME")
    parser.add_argument("--repeats", type=int, default=1, help="the quickest of this many runs counts")
    args = parser.parse_args()
    if args.beside and not (args.beside / "src/mlconform").is_dir():
        parser.error(f"{args.beside} is no checkout of mlconform")
    checkouts = {"this": CHECKOUT, **({args.beside.name: args.beside.resolve()} if args.beside else {})}

    print("| Lines | Checkout | With the word, s | Without, s | Ratio | CPU with, s | Without, s | Ratio |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for checkout in checkouts.values():  # The first run compiles the source.
            run_cell(checkout, Path(folder), "", 0)
        for name in args.only:
            word, template = CHATTER[name]
            block = lines_like(template, MIB, random.Random(0))
            for label, checkout in checkouts.items():
                pairs = [
                    [
                        run_cell(checkout, Path(folder), text, args.mib)
                        for text in (block, without(word, block))
                    ]
                    for _ in range(args.repeats)
                ]
                loud, plain = map(min, zip(*pairs, strict=True))
                figures = (f"{a:.1f} | {b:.1f} | {a / b:.2f}" for a, b in zip(loud, plain, strict=True))
                print(f"| {name} | {label} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
