"""Keeps `trtllm-serve` running for the length of a harness run."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from mlconform.errors import StageFailure
from mlconform.execution.command import Command, Process
from mlconform.implementations.job import describe_exit
from mlconform.implementations.nvidia.make import Make
from mlconform.implementations.nvidia.workload import NvidiaWorkload
from mlconform.locks import host_lock

FIRST_PORT = 30000

_POLL_SECONDS = 0.2
# Upstream's make returns 0 when its servers have died, but a tree may also leave them starting behind it.
_SECONDS_AFTER_MAKE = 15.0

_KEEP_ALIVE = 'mark=$1; shift; "$@" || exit; : >"$mark"; while sleep 3600; do :; done'
# These run where the harness will, which may be a container with a network of its own.
_CONNECT = '(exec 3<>"/dev/tcp/127.0.0.1/$port") 2>/dev/null'
_ALL_FREE = f"for port; do {_CONNECT} && exit 3; done; exit 0"
_AWAIT_ALL = f"for port; do until {_CONNECT}; do sleep {_POLL_SECONDS}; done; done"


def ports(workload: NvidiaWorkload) -> list[int]:
    """Upstream starts one server for each group of GPUs that holds the model."""
    first = workload.site.settings.server_port or FIRST_PORT
    count = workload.cell.gpu_count // (workload.gpus_per_engine or workload.cell.gpu_count)
    return list(range(first, first + max(count, 1)))


def server_args(workload: NvidiaWorkload) -> list[str]:
    if not (workload.needs_server and workload.site.settings.server_port):
        return []
    return [f"--trtllm_server_urls={','.join(f'127.0.0.1:{port}' for port in ports(workload))}"]


@contextmanager
def serving(make: Make, folder: Path) -> Iterator[None]:
    """Does nothing for a workload that needs no server."""
    workload, job = make.workload, make.job
    if not workload.needs_server:
        yield
        return
    _require_first_gpus(make)
    if not workload.has_engine:  # There was no build stage, and this target also prepares the checkpoint.
        make.run("generate_engines", [], folder)
    lock = host_lock(f"port {ports(workload)[0]}")
    lock.acquire(job.tick)
    try:
        _require_free_ports(make)
        mark = folder / "make-returned"
        start = make.command("run_llm_server", [*server_args(workload), "--server_in_foreground"], folder)
        argv = ["bash", "-c", _KEEP_ALIVE, "bash", make.spell(mark), *start.argv]
        with job.background(replace(start, argv=argv), make.executor) as server:
            _await_ports(make, server, mark)
            yield
    finally:
        lock.release()


def _require_first_gpus(make: Make) -> None:
    """Upstream replaces our CUDA_VISIBLE_DEVICES with 0, 1, ... for its servers."""
    devices = make.job.devices
    are_first = sorted(device.index for device in devices if not device.parent_uuid) == list(
        range(len(devices))
    )
    if not (are_first or make.workload.site.settings.image):
        raise StageFailure(
            "NVIDIA's LLM server always takes the first GPUs that it can see, and this cell has others "
            f"({', '.join(str(device.index) for device in devices)}), so it would test the wrong ones.",
            category="bad-config",
            fix="Set `image` in the lab file, which hides the other GPUs, or choose the first with --gpu=0.",
        )


def _probe(make: Make, script: str) -> Command:
    argv = ["bash", "-c", script, "bash", *map(str, ports(make.workload))]
    return Command(argv, make.workload.site.root, inherit_env=False)


def _require_free_ports(make: Make) -> None:
    if make.job.run(_probe(make, _ALL_FREE), make.executor, check=False) == 3:
        raise StageFailure(
            f"Something already listens on port {' or '.join(map(str, ports(make.workload)))}, so the "
            "harness would measure that, not this cell's server.",
            category="network",
            fix="Stop the other server, or set `server_port` in the lab file.",
        )


def _await_ports(make: Make, server: Process, mark: Path) -> None:
    returned: float | None = None
    with make.job.background(_probe(make, _AWAIT_ALL), make.executor) as probe:
        while (answer := probe.wait(_POLL_SECONDS)) is None:
            make.job.tick()
            returned = returned or (time.monotonic() if mark.exists() else None)
            status = server.wait(0)
            if status is not None or (returned and time.monotonic() - returned > _SECONDS_AFTER_MAKE):
                make.require_system_and_config(failed=True)
                raise StageFailure(
                    f"make run_llm_server {describe_exit(status or 0)}, and no server listens on its port.",
                    exit_status=status or None,
                )
    if answer:
        raise StageFailure(f"The wait for the LLM server {describe_exit(answer)}", exit_status=answer)
