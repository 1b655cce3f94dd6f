"""Marks containers as ours, and removes those whose run has died."""

import os
import secrets
import socket
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mlconform.errors import StageFailure
from mlconform.execution.container.engine import ContainerEngine

NAME_LABEL = "mlconform.name"


def new_name() -> str:
    return f"mlconform-{secrets.token_hex(6)}"


def labels_for(name: str) -> dict[str, str]:
    """The labels of a container that this process owns. `name` is from `new_name`."""
    pid = os.getpid()
    return {
        NAME_LABEL: name,
        **_whereabouts(),
        "mlconform.pid": str(pid),
        "mlconform.born": _birth(pid) or "",
    }


def remove(engine: ContainerEngine, container: str) -> None:
    # It may be removing itself already. What cannot be removed now is left for the next run to clear.
    with suppress(StageFailure), engine.calling("stop a container") as api:
        api.kill(container)  # Asked only to remove it, podman first waits ten seconds for it to stop.
    with suppress(StageFailure), engine.calling("remove a container") as api:
        api.remove_container(container, force=True, v=True)


def clear_leftovers(engine: ContainerEngine) -> None:
    with suppress(StageFailure):  # Podman fails to list while another run's container is being removed.
        with engine.calling("list its containers") as api:
            labelled = api.containers(all=True, filters={"label": NAME_LABEL})
        for container in labelled:
            if _run_is_over(container) and not _inherited_its_labels(engine, container):
                remove(engine, container["Id"])


def _inherited_its_labels(engine: ContainerEngine, container: Mapping[str, Any]) -> bool:
    """An image committed from one of our containers passes our labels on to the user's own."""
    with suppress(StageFailure), engine.calling("inspect an image") as api:
        of_image = api.inspect_image(container["ImageID"])["Config"].get("Labels") or {}
        return bool(of_image.get(NAME_LABEL) == container["Labels"][NAME_LABEL])
    return True


def _run_is_over(container: Mapping[str, Any]) -> bool:
    """False wherever there is a doubt."""
    labels = container["Labels"]
    if container.get("State") in ("exited", "dead"):
        return True
    here = _whereabouts()
    if labels.get("mlconform.boot") != here["mlconform.boot"]:
        return bool(labels.get("mlconform.host") == here["mlconform.host"])
    pid = labels.get("mlconform.pid", "")
    if labels.get("mlconform.pid-namespace") != here["mlconform.pid-namespace"] or not pid.isdecimal():
        return False  # Its run is in a container of its own, where we cannot see it.
    return not _is_alive(int(pid), labels.get("mlconform.born"))


def _whereabouts() -> dict[str, str]:
    """What a process id is only unique within."""
    return {
        "mlconform.host": socket.gethostname(),
        "mlconform.boot": Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
        "mlconform.pid-namespace": str(Path("/proc/self/ns/pid").stat().st_ino),
    }


def _is_alive(pid: int, born: str | None) -> bool:
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        pass
    return _birth(pid) in (born, None)  # /proc may hide another user's processes.


def _birth(pid: int) -> str | None:
    """When it started, in ticks since boot, which unlike a date stays put when the clock is set."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (OSError, ValueError):
        return None
    return "ended" if state == b"Z" else fields[18].decode()
