"""Runs commands in a container: one of ours, made from an image, or a running one of the user's."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mlconform.errors import StageFailure
from mlconform.execution.command import Command
from mlconform.execution.container import gpus, ownership, paths
from mlconform.execution.container.creation import Blueprint, create
from mlconform.execution.container.engine import (
    ANSWER_SECONDS,
    START_SECONDS,
    Channel,
    ContainerEngine,
    NotFound,
)
from mlconform.execution.container.process import STOP_SECONDS, ContainerProcess, new_mark
from mlconform.execution.container.settings import ContainerSettings, Mount
from mlconform.execution.log import StageLog

_SURVEY = (
    f'for file in {gpus.DEVICE_FILES}; do [ -e "$file" ] && echo "gpu $file"; done;'
    'for map in uid gid; do while read -r row; do echo "$map $row"; done </proc/self/${map}_map; done'
)


class _Capture(bytearray):
    def feed(self, chunk: bytes, source: object) -> None:
        self.extend(chunk)

    def end(self, source: object) -> None:
        pass


class ContainerExecutor(ABC):
    """Takes commands with the host's paths, and changes those that the container has elsewhere."""

    def __init__(
        self,
        connect: Callable[[], ContainerEngine],
        settings: ContainerSettings,
        gpu_uuids: Sequence[str],
        mounts: Sequence[Mount],
    ) -> None:
        self._connect = connect
        self._settings = settings
        self._gpu_uuids = gpu_uuids
        self._mounts = mounts
        self._name = settings.container or ""
        self._user = ""
        self._default_user = ""  # The container's own, where we made it.
        self._gpu_files: list[str] = []  # The device files that the last survey found.

    def start(self, command: Command, log: StageLog) -> ContainerProcess:
        if any("\0" in text for text in (*command.argv, *command.env, *command.env.values())):
            raise StageFailure(
                "The command holds a NUL character.",
                category="bad-config",
                fix="Remove it from the lab file.",
            )
        self._prepare(log)
        translate = self._paths().translate
        inside = Command(
            [translate(argument) for argument in command.argv],
            Path(translate(str(command.cwd))),
            {name: translate(value) for name, value in command.env.items()},
        )
        mark = new_mark()
        return ContainerProcess(
            self._connect(),
            self._name,
            inside,
            log,
            # Podman drops the added groups if the user is named again.
            user="" if self._user == self._default_user else self._user,
            mark=mark,
            end_by_force=lambda: self._end_by_force(mark),
        )

    def path(self, host_path: Path) -> Path:
        """Where the container sees a path, for one that is written into a file."""
        return Path(self._paths().translate(str(host_path)))

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _prepare(self, log: StageLog) -> None:
        """Sees to it that the container is running, and fit for the cell."""

    @abstractmethod
    def _paths(self) -> paths.PathMap: ...

    @abstractmethod
    def _end_by_force(self, mark: int) -> None:
        """Ends what the supervisor could not: it was killed, or a process changed user through sudo."""

    def _survey(self) -> bool:
        """Chooses the user, and says whether the container has the GPUs that it needs."""
        rootless = self._connect().is_rootless
        self._user = self._settings.user or f"{os.getuid()}:{os.getgid()}"
        if not (rootless or self._gpu_uuids):
            return True
        rows = [line.split() for line in self._ask(_SURVEY, new_mark(), ANSWER_SECONDS).splitlines()]
        if rootless and not self._settings.user:
            # The caller is root to a rootless engine. With `keep-id`, that root has another number inside.
            own = {row[0]: row[1] for row in rows if row[2:] == ["0", "1"]}
            self._user = f"{own.get('uid', 0)}:{own.get('gid', 0)}"
        self._gpu_files = [row[-1] for row in rows if row[:1] == ["gpu"]]
        return not self._gpu_uuids or bool(self._gpu_files)

    def _ask(self, script: str, mark: int, seconds: float) -> str:
        answer = _Capture()
        command = Command(["sh", "-c", script], Path("/"))
        process = ContainerProcess(self._connect(), self._name, command, answer, user="0:0", mark=mark)
        try:
            if process.wait(seconds) is None:
                raise StageFailure(
                    f"The container {self._name} does not answer.",
                    category="container",
                    fix="Restart the container engine, and check that its disk is not full.",
                )
        finally:
            process.stop()
        return answer.decode(errors="replace")


class OwnContainer(ContainerExecutor):
    """Made at the first command. It removes itself when we hang up, which dying does too."""

    def __init__(
        self,
        connect: Callable[[], ContainerEngine],
        settings: ContainerSettings,
        gpu_uuids: Sequence[str],
        mounts: Sequence[Mount],
        *,
        lab_mounts: Sequence[Mount],
        image_id: Callable[[], str],
    ) -> None:
        super().__init__(connect, settings, gpu_uuids, mounts)
        self._lab_mounts = lab_mounts
        self._image_id = image_id
        self._lifeline: Channel | None = None

    def close(self) -> None:
        if self._lifeline:
            self._lifeline.close()
            self._lifeline = None
        if self._name:
            ownership.remove(self._connect(), self._name)
            self._name = ""

    def _prepare(self, log: StageLog) -> None:
        if self._name and not self._is_running():
            log.note(f"The container {self._name} has stopped, and what was installed in it is lost.")
            self.close()
        if not self._name:
            try:
                self._launch(self._connect())
            except BaseException:
                self.close()
                raise
        settings = self._settings
        log.note(
            f"In container {self._name} of {settings.image}, as {self._user}, network {settings.network}."
        )

    def _paths(self) -> paths.PathMap:
        return paths.own_paths(self._mounts, self._name)

    def _end_by_force(self, mark: int) -> None:
        self.close()

    def _is_running(self) -> bool:
        with suppress(NotFound), self._connect().calling("inspect a container") as api:
            return bool(api.inspect_container(self._name)["State"]["Status"] == "running")
        return False

    def _launch(self, engine: ContainerEngine) -> None:
        # One mount to a place. The lab file's comes last, so that it can make ours read-only, or writable.
        ours = sorted(self._mounts, key=lambda mount: not mount.read_only)
        mounts = list({paths.place_of(mount): mount for mount in (*ours, *self._lab_mounts)}.values())
        require_sources(mounts)
        refusals = []
        for naming in gpus.ways_to_name(self._gpu_uuids):
            try:
                self._start(engine, mounts, naming.names)
                break
            except StageFailure as failure:
                if "unresolvable CDI devices" not in failure.reason:
                    raise self._explain(engine, failure) from None
                refusals.append(failure)
                self.close()
        else:
            raise self._explain(engine, refusals[0])
        if not self._survey():
            raise gpus.no_gpu_support(engine, "the container started without any GPU device")
        naming.require_same_cards(engine, self._gpu_files, privileged=self._settings.privileged)

    def _start(self, engine: ContainerEngine, mounts: Sequence[Mount], gpu_names: Sequence[str]) -> None:
        blueprint = Blueprint(
            ownership.new_name(),
            self._image_id(),
            self._settings,
            self._gpu_uuids,
            mounts,
            engine.is_rootless,
            gpu_names,
        )
        self._name, self._default_user = blueprint.name, blueprint.user
        create(engine, blueprint)
        with engine.calling(f"start a container of {self._settings.image}", START_SECONDS) as api:
            self._lifeline = Channel(api.attach_socket(self._name, {"stdin": 1, "stdout": 1, "stream": 1}))
            api.start(self._name)

    def _explain(self, engine: ContainerEngine, failure: StageFailure) -> StageFailure:
        detail = failure.reason.partition(": ")[2].rstrip(".")
        if self._gpu_uuids and any(cue in detail for cue in ("[gpu]", "nvidia-container", "CDI")):
            return gpus.no_gpu_support(engine, detail)
        if '"sh"' in detail or "`sh`" in detail:
            failure.fix = "Use an image that has `sh` on its PATH. Busybox's is enough."
        return failure


class AttachedContainer(ContainerExecutor):
    """The user's own. We start and stop our commands in it, and never the container or its other work."""

    def close(self) -> None:
        pass

    def _prepare(self, log: StageLog) -> None:
        inspect_running(self._connect(), self._name)
        if not self._survey():
            raise StageFailure(
                f"The container {self._name} has no GPU device.",
                category="container",
                fix="Start it again with `--gpus all` (podman: `--device nvidia.com/gpu=all`).",
            )
        log.note(f"In your container {self._name}, as {self._user}.")

    def _paths(self) -> paths.PathMap:
        return paths.attached_paths(self._mounts, inspect_running(self._connect(), self._name), self._name)

    def _end_by_force(self, mark: int) -> None:
        # A supervisor ends whatever carries its mark, so root's, with nothing to run, ends the other's work.
        with suppress(StageFailure):
            self._ask(":", mark, STOP_SECONDS)


def inspect_running(engine: ContainerEngine, name: str) -> dict[str, Any]:
    try:
        with engine.calling(f"inspect the container {name}") as api:
            inspection = dict(api.inspect_container(name))
    except NotFound:
        raise StageFailure(
            f"There is no container named {name}.",
            category="container",
            fix=f"Start it, or correct `container` in the lab file. `{engine.program} ps` lists the names.",
        ) from None
    if (state := inspection["State"]["Status"]) != "running":
        raise StageFailure(
            f"The container {name} is {state}, not running.",
            category="container",
            fix=f"Run `{engine.program} {'unpause' if state == 'paused' else 'start'} {name}`.",
        )
    return inspection


def require_sources(mounts: Sequence[Mount]) -> None:
    for mount in mounts:
        if not os.path.exists(mount.source):  # noqa: PTH110 - Path.exists raises where it may not look.
            raise StageFailure(
                f"{mount.source} is to be mounted in the container, but is not there.",
                category="container",
                fix="Create it, or correct its path in the lab file.",
            )
