"""Runs commands in containers, on Docker or podman. `Containers` is all that an implementation needs."""

import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import msgspec

from mlconform.errors import StageFailure
from mlconform.execution.command import Executor
from mlconform.execution.container import gpus, ownership
from mlconform.execution.container.engine import ContainerEngine, NotFound
from mlconform.execution.container.executors import (
    AttachedContainer,
    ContainerExecutor,
    OwnContainer,
    inspect_running,
    require_sources,
)
from mlconform.execution.container.settings import ContainerSettings, Mount, check_settings, parse_mount
from mlconform.execution.host import HOST
from mlconform.records import Finding

__all__ = ["ContainerSettings", "Containers", "Mount", "path_for"]

# Without this pause, an engine that hangs would cost every cell a wait of its own.
_RECONNECT_SECONDS = 60


class Containers:
    """One implementation's containers. Where its settings name none, commands run on the host."""

    def __init__(self, settings: ContainerSettings, folder: Path) -> None:
        """`folder` is the lab file's. Bad settings raise `InputError`. The engine is not contacted yet."""
        check_settings(settings)
        self.settings = settings
        self.lab_mounts = [parse_mount(text, folder) for text in settings.mounts]
        self._engine: ContainerEngine | None = None
        self._refusal: tuple[float, StageFailure] | None = None
        self._image = ""
        self._executors: dict[object, ContainerExecutor] = {}

    def executor(self, *, gpu_uuids: Sequence[str], mounts: Sequence[Mount]) -> Executor:
        """Runs commands that see these GPUs and folders. Equal requests share one container until `close`.

        Write commands with the host's paths. In arguments, variables and the working folder, a path under
        one of `mounts` is changed to where the container has it.
        """
        if not self.settings.uses_container:
            return HOST
        key = (frozenset(gpu_uuids), frozenset(mounts))
        if key not in self._executors:
            shared = (self._connect, self.settings, tuple(gpu_uuids), tuple(mounts))
            self._executors[key] = (
                AttachedContainer(*shared)
                if self.settings.container
                else OwnContainer(*shared, lab_mounts=self.lab_mounts, image_id=self._image_id)
            )
        return self._executors[key]

    def check(self, needs_gpu: bool) -> list[Finding]:
        """What would stop a container from running. Starts none."""
        if not self.settings.uses_container:
            return []
        checks = [lambda: require_sources(self.lab_mounts), self._image_id]
        if self.settings.image:
            checks.append(lambda: self._require_runtime(needs_gpu))
        findings = []
        for check in checks:
            try:
                check()
            except StageFailure as failure:
                findings.append(
                    Finding("error", failure.category or "container", failure.reason, failure.fix)
                )
        return list(dict.fromkeys(findings))

    def versions(self) -> dict[str, str]:
        """The image and the engine, as far as they can be learnt. `check` reports what is wrong."""
        if not self.settings.uses_container:
            return {}
        found = {"image": self.settings.image} if self.settings.image else {}
        with suppress(StageFailure):
            engine = self._connect()
            found["container_engine"] = f"{engine.program} {engine.version.get('Version', '')}"
            if self.settings.container:
                inspection = inspect_running(engine, self.settings.container)
                # Its id too, since what is installed in a container is no part of its image.
                found["container"] = f"{self.settings.container} {inspection['Id'][:12]}"
                found["image"] = inspection["Config"]["Image"]
            found["image_id"] = self._image_id()
        return found

    def network(self) -> str:
        """As the engine names it, such as "host". It may raise `StageFailure`."""
        if not self.settings.container:
            return self.settings.network
        return str(inspect_running(self._connect(), self.settings.container)["HostConfig"]["NetworkMode"])

    def image_time(self) -> float | None:
        """When the image was made, or `None` if it is not here. It may raise `StageFailure`."""
        with suppress(NotFound), self._connect().calling("inspect an image") as api:
            created = api.inspect_image(self.settings.image)["Created"]
            return msgspec.convert(created, datetime).timestamp()
        return None

    def close(self) -> None:
        """Removes the containers that we made."""
        for executor in self._executors.values():
            executor.close()
        if self._engine:
            self._engine.close()

    def _connect(self) -> ContainerEngine:
        if self._engine is None:
            if self._refusal and time.monotonic() - self._refusal[0] < _RECONNECT_SECONDS:
                raise self._refusal[1]
            try:
                self._engine = ContainerEngine()
            except StageFailure as failure:
                self._refusal = (time.monotonic(), failure)
                raise
            ownership.clear_leftovers(self._engine)
        return self._engine

    def _image_id(self) -> str:
        """Settled once, so that a tag which moves in the night does not change what is being tested."""
        engine, image = self._connect(), self.settings.image
        if self.settings.container:
            return str(inspect_running(engine, self.settings.container)["Image"])
        try:
            with engine.calling(f"inspect the image {image}") as api:
                self._image = self._image or api.inspect_image(image)["Id"]
        except NotFound:
            raise StageFailure(
                f"The image {image} is not on this host.",
                category="container",
                fix=f"Build it, or run `{engine.program} pull {image}`. "
                f"`{engine.program} images` lists those that are here.",
            ) from None
        return self._image

    def _require_runtime(self, needs_gpu: bool) -> None:
        engine, runtime = self._connect(), self.settings.runtime
        known = engine.info.get("Runtimes") or {}
        if runtime and runtime not in known:
            if "nvidia" in runtime:
                raise gpus.no_gpu_support(engine, f"it has no runtime named {runtime}")
            raise StageFailure(
                f"The container engine has no runtime named {runtime}.",
                category="container",
                fix=f"Set `runtime` to one of {', '.join(sorted(known))}, or remove it.",
            )
        if needs_gpu:
            gpus.require_gpu_support(engine)


def path_for(executor: Executor, host_path: Path) -> Path:
    """Where the executor's commands see a path. Only needed for one that is written into a file."""
    return executor.path(host_path) if isinstance(executor, ContainerExecutor) else host_path
