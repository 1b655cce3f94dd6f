"""Creates one of our containers, in each engine's own terms."""

import os
import pwd
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from mlconform.execution.container import ownership
from mlconform.execution.container.engine import START_SECONDS, ContainerEngine
from mlconform.execution.container.paths import place_of
from mlconform.execution.container.settings import ContainerSettings, Mount, size_in_bytes

# Process 1. It ends when its input does, and collects orphans while it waits for its child.
_KEEP_ALIVE = "(trap '' HUP INT TERM; while read -r _; do :; done); exit 0"
_PODMAN_NETWORK_MODES = ("none", "host", "bridge", "private", "slirp4netns", "pasta")


@dataclass(frozen=True)
class Blueprint:
    name: str
    image_id: str
    settings: ContainerSettings
    gpu_uuids: Sequence[str]
    mounts: Sequence[Mount]
    rootless: bool
    gpu_names: Sequence[str] = ()  # What the engine calls those GPUs, if not by their UUIDs.

    @property
    def user(self) -> str:
        return self.settings.user or ("0:0" if self.rootless else f"{os.getuid()}:{os.getgid()}")

    @property
    def groups(self) -> list[str]:
        """Shared data is often readable through a group. A rootless engine cannot map those."""
        return [] if self.rootless or self.settings.user else [str(group) for group in os.getgroups()]

    @property
    def environment(self) -> dict[str, str]:
        # CUDA images ask for every GPU by default. `void` makes NVIDIA's runtime add none.
        environment = {"NVIDIA_VISIBLE_DEVICES": ",".join(self.gpu_uuids) or "void"}
        if not self.settings.user:
            with suppress(KeyError):  # PyTorch wants a user name, and the image may have none for this id.
                environment["USER"] = pwd.getpwuid(os.getuid()).pw_name
        return environment

    @property
    def gpus_to_request(self) -> Sequence[str]:
        """NVIDIA's runtime goes by the variable alone, and on a Jetson it refuses a request beside it."""
        return () if "nvidia" in (self.settings.runtime or "") else self.gpu_names or self.gpu_uuids

    @property
    def shm_bytes(self) -> int | None:
        return None if self.settings.ipc == "host" else size_in_bytes("shm_size", self.settings.shm_size)

    @property
    def memory_bytes(self) -> int | None:
        return size_in_bytes("memory", self.settings.memory) if self.settings.memory else None


def create(engine: ContainerEngine, blueprint: Blueprint) -> None:
    with engine.calling(f"create a container of {blueprint.settings.image}", START_SECONDS) as api:
        (_create_on_podman if engine.is_podman else _create_on_docker)(api, blueprint)


def _create_on_docker(api: Any, plan: Blueprint) -> None:
    from docker.types import Mount as BindMount

    settings = plan.settings
    request = {"Driver": "", "DeviceIDs": list(plan.gpus_to_request), "Capabilities": [["gpu"]]}
    host_config = api.create_host_config(
        auto_remove=True,
        mounts=[
            BindMount(str(place_of(m)), str(m.source.resolve()), "bind", m.read_only) for m in plan.mounts
        ],
        device_requests=[request] if plan.gpus_to_request else None,
        devices=settings.devices,
        group_add=plan.groups,
        network_mode=settings.network,
        shm_size=plan.shm_bytes,
        mem_limit=plan.memory_bytes,
        ipc_mode=settings.ipc,
        ulimits=[{"name": name, "soft": limit, "hard": limit} for name, limit in settings.ulimits.items()],
        cap_add=settings.capabilities,
        security_opt=settings.security_options,
        privileged=settings.privileged,
        runtime=settings.runtime,
    )
    api.create_container(
        plan.image_id,
        name=plan.name,
        labels=ownership.labels_for(plan.name),
        entrypoint=["sh", "-c"],
        command=[_KEEP_ALIVE],
        stdin_open=True,
        user=plan.user,
        environment=plan.environment,
        healthcheck={"test": ["NONE"]},
        host_config=host_config,
    )


def _create_on_podman(api: Any, plan: Blueprint) -> None:
    """Through podman's own endpoint: its imitation of Docker's drops GPU requests and the runtime."""
    from docker.errors import APIError

    settings = plan.settings
    devices = [*settings.devices, *(f"nvidia.com/gpu={name}" for name in plan.gpus_to_request)]
    named_network = settings.network not in _PODMAN_NETWORK_MODES
    specification = {
        "name": plan.name,
        "image": plan.image_id.removeprefix("sha256:"),
        "labels": ownership.labels_for(plan.name),
        "entrypoint": ["sh", "-c"],
        "command": [_KEEP_ALIVE],
        "stdin": True,
        "remove": True,
        "user": plan.user,
        "groups": plan.groups,
        "env": plan.environment,
        "healthconfig": {"Test": ["NONE"]},
        "mounts": [
            {
                "type": "bind",
                "source": str(mount.source.resolve()),
                "destination": str(place_of(mount)),
                "options": ["rbind", "ro" if mount.read_only else "rw"],
            }
            for mount in plan.mounts
        ],
        "devices": [{"path": device} for device in devices],
        "netns": {"nsmode": "bridge" if named_network else settings.network},
        "Networks": {settings.network: {}} if named_network else None,
        "shm_size": plan.shm_bytes,
        "resource_limits": {"memory": {"limit": plan.memory_bytes}} if plan.memory_bytes else None,
        "ipcns": {"nsmode": settings.ipc} if settings.ipc else None,
        "r_limits": [  # Unsigned, so that -1, for no limit, is the largest number.
            {"type": name, "soft": limit % 2**64, "hard": limit % 2**64}
            for name, limit in settings.ulimits.items()
        ],
        "cap_add": settings.capabilities,
        "privileged": settings.privileged,
        "oci_runtime": settings.runtime,
        **_podman_security(settings.security_options),
    }
    response = api.post(
        f"{api.base_url}/v4.0.0/libpod/containers/create", json=specification, timeout=START_SECONDS
    )
    if not response.ok:
        raise APIError(response.reason, response, response.json().get("message"))


def _podman_security(options: Sequence[str]) -> dict[str, Any]:
    fields: dict[str, Any] = {"selinux_opts": []}
    for option in options:
        key, _, value = option.partition("=")
        if key == "label":
            fields["selinux_opts"].append(value)
        elif key == "no-new-privileges":
            fields["no_new_privileges"] = value != "false"
        else:
            fields[{"seccomp": "seccomp_profile_path", "apparmor": "apparmor_profile"}[key]] = value
    return fields
