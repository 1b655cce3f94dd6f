"""Tells which engines a build wrote. Upstream keeps those of every earlier build beside them."""

import os
from contextlib import suppress
from pathlib import Path

from mlconform.errors import StageFailure
from mlconform.implementations.nvidia.make import Make
from mlconform.implementations.nvidia.releases import BENCHMARKS
from mlconform.implementations.nvidia.workload import NvidiaWorkload
from mlconform.implementations.nvidia.workspace import output_folder
from mlconform.loadgen.settings import loadgen_scenario
from mlconform.records import SCENARIOS

# An LLM build also leaves logs and a config.json there, even when it fails.
_ENGINE_SUFFIXES = (".plan", ".engine")


def engine_folder(workload: NvidiaWorkload) -> Path:
    given = workload.setting("engine_dir")
    return workload.site.host_path(given if given and isinstance(given, str) else "build/engines")


def was_built(workload: NvidiaWorkload) -> bool:
    return any(workload.scenario in path.parts for path in _engines(workload))


def build_engines(make: Make) -> list[Path]:
    with output_folder(make.job, make.workload.site) as folder:
        before = _engines(make.workload)
        make.run("generate_engines", [], folder)
        written = sorted(path for path, state in _engines(make.workload).items() if state != before.get(path))
    if not written:
        raise _nothing_built(make)
    if empty := [path for path in written if path.stat().st_size == 0]:
        raise StageFailure(f"make generate_engines exited with status 0, but the engine {empty[0]} is empty.")
    return written


def _engines(workload: NvidiaWorkload) -> dict[Path, tuple[int, ...]]:
    root = engine_folder(workload)
    others = {benchmark.name for benchmark in BENCHMARKS.values()} - {workload.benchmark.name}
    others |= set(SCENARIOS) - {workload.scenario, loadgen_scenario(workload.scenario)}
    found: dict[Path, tuple[int, ...]] = {}
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if name not in others]
        for path in (Path(folder, name) for name in names if name.endswith(_ENGINE_SUFFIXES)):
            with suppress(OSError):
                status = path.stat()
                found[path] = (status.st_ino, status.st_size, status.st_mtime_ns)
    return found


def _nothing_built(make: Make) -> StageFailure:
    signs, workload = make.signs(), make.workload
    # Up to v5.0, the code stops without a word if no system has a config for the benchmark and scenario.
    is_silent = workload.site.layout.registers_systems and "building" not in signs
    if is_silent and ("system" in signs or not workload.configs):
        return make.missing_config(signs)
    return StageFailure(
        f"make generate_engines exited with status 0, but wrote no engine in {engine_folder(workload)}.",
        fix="Read the build's log. An engine left by an earlier build does not count.",
    )
