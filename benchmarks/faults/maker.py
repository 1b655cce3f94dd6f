"""Runs faults, and keeps the logs of those that did what their labels say."""

import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from benchmarks.faults import cases, catalog
from benchmarks.faults.catalog import Fault

TIMEOUT = 300

# With no network but its own loopback, a fault can reach no other host, and its ports are always free.
_ISOLATE = ("unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child")
_PROBES = {
    "isolation": (*_ISOLATE, "busybox", "ip", "link", "set", "lo", "up"),
    "a GPU": ("nvidia-smi", "--id=0"),
}
_INHERITED = ("PYTHONPATH", "LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_VISIBLE_DEVICES")


class LeftOut(Exception):
    """Why a fault has no row."""


def make(faults: Mapping[str, Fault], folder: Path, inputs: Path | None = None) -> dict[str, str]:
    """Returns the faults that were left out, with the reasons."""
    folder.mkdir(parents=True, exist_ok=True)
    left_out = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, fault in faults.items():
            start = time.monotonic()
            try:
                _make_one(name, fault, folder, (inputs or Path(scratch)).resolve())
                print(f"{name}: made in {time.monotonic() - start:.0f} s", flush=True)
            except LeftOut as reason:
                left_out[name] = str(reason)
                print(f"{name}: left out: {reason}", flush=True)
    print(f"{len(faults) - len(left_out)} made, {len(left_out)} left out")
    return left_out


@cache
def has(need: str) -> bool:
    if probe := _PROBES.get(need):
        return has(probe[0]) and subprocess.run(probe, capture_output=True).returncode == 0
    if need.startswith("$"):
        return bool(path := os.environ.get(need[1:])) and Path(path or "").exists()
    if need.startswith("py:"):
        return importlib.util.find_spec(need[3:]) is not None
    return shutil.which(need) is not None


def _make_one(name: str, fault: Fault, folder: Path, inputs: Path) -> None:
    needs = catalog.needs(name, fault)
    if lacking := [need for need in needs if not has(need)]:
        raise LeftOut(f"it needs {', '.join(lacking)}")  # Its row from another host stays.

    log, rejected = folder / f"{name}.log", folder / f"{name}.rejected"
    cases.replace(folder, log.name, [])
    log.unlink(missing_ok=True)
    try:
        status = _run(fault, rejected, inputs, needs)
        _check(fault, status, rejected.read_text(errors="replace"))
    except LeftOut as reason:
        raise LeftOut(f"{reason} (see {rejected})") from None
    rejected.rename(log)
    how = ", under ".join([fault.how, *fault.under])
    values = (log.name, fault.category, fault.must_mention, str(status), how)
    cases.replace(folder, log.name, [dict(zip(cases.COLUMNS, values, strict=True))])


def _check(fault: Fault, status: int, text: str) -> None:
    if fault.healthy != (status == 0):
        raise LeftOut(f"it exited with status {status}")
    if absent := [each for each in cases.alternatives(fault.must_mention) if each not in text.lower()]:
        raise LeftOut(f"its log does not hold {absent[0]!r}")


def _run(fault: Fault, log: Path, inputs: Path, needs: list[str]) -> int:
    isolated = "isolation" in needs
    # The folder's name shows in the log, so it says nothing of the fault.
    with tempfile.TemporaryDirectory() as temporary, log.open("wb") as output:
        top = Path(temporary)
        for name in ("home", "tmp", "work"):
            (top / name).mkdir()
        (top / "job.sh").write_text(_script(fault, isolated=isolated))
        process = subprocess.Popen(
            [*(_ISOLATE if isolated else ()), "bash", top / "job.sh"],
            cwd=top / "work",
            env=_environment(top, inputs, needs),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            status = process.wait(TIMEOUT)
        except subprocess.TimeoutExpired:
            raise LeftOut(f"it ran for over {TIMEOUT} s") from None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if not (top / "ready").exists():
            with suppress(FileNotFoundError):
                output.write((top / "setup.log").read_bytes())
            raise LeftOut("its setup failed")
        return status if status >= 0 else 128 - status


def _script(fault: Fault, *, isolated: bool) -> str:
    lines = [
        'exec 3>&1 >"$TOP/setup.log" 2>&1',
        "set -e",
        "busybox ip link set lo up" if isolated else "",
        'source "$FAULTS/prelude.sh"',
        fault.setup,
        f"COMMAND=({fault.run})",
        *(f"under_{wrapper}" for wrapper in fault.under),
        'touch "$TOP/ready"',
        "set +e",
        "exec >&3 2>&3 3>&-",
        'eval "$(quoted)"',  # So that the shell reports a signal with the command, and not the array's name.
    ]
    return "\n".join(lines) + "\n"


def _environment(top: Path, inputs: Path, needs: list[str]) -> dict[str, str]:
    """Little of the caller's, so that no token, proxy or package index gets into a fault or its log."""
    inputs.mkdir(parents=True, exist_ok=True)
    tools = [need[1:] for need in needs if need.startswith("$")]
    return {
        **{name: os.environ[name] for name in _INHERITED if name in os.environ},
        **{name: str(Path(os.environ[name]).absolute()) for name in tools},
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(top / "home"),
        "TMPDIR": str(top / "tmp"),
        "TOP": str(top),
        "INPUTS": str(inputs),
        "FAULTS": str(catalog.HERE),
    }
