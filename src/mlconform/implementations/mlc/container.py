"""The container of `mlcr --docker`. mlcr starts it; we name it, label it, read its output and remove it.

Left alone, mlcr keeps a failed job's container running, discards its output, and reuses and then kills
whichever container of the image is newest, the user's own included.
"""

import re
import shlex
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from mlconform.errors import StageFailure
from mlconform.execution.container import ownership
from mlconform.implementations.job import Job
from mlconform.implementations.mlc.evidence import ENGINE_SUFFIXES, Engines
from mlconform.implementations.mlc.settings import MlcSettings

_ANSWER_SECONDS = 60
# It waits on a pipe that only we hold, so it acts even if we are killed. In that case a container may still
# have been starting, hence the second try.
_JANITOR = """
remove() { docker kill "$0"; docker rm --force --volumes "$0"; }
read -r _ || { remove; sleep 3; }
remove
"""
_LIST_ENGINES = """
for folder in "${MLC_REPOS:-$HOME/MLC/repos}"/local/cache/*/*/closed/NVIDIA/build/engines; do
    if [ -d "$folder" ]; then find -L "$folder" -type f -newer "$0" -exec stat -L -c '%s %Y %n' {} +; fi
done
"""


def inside(path: Path) -> Path:
    """Where MLC mounts a folder of the host."""
    return Path("/mlc-mount", *path.parts[1:])


class MlcContainer:
    """One container, for one set of GPUs. NVIDIA's engines lie inside it, so a cell's stages share it."""

    def __init__(self, job: Job, run_dir: Path, environment: Mapping[str, str]) -> None:
        """`run_dir` is the run's folder, by the path that mlcr is given."""
        self.name = ownership.new_name()
        self._devices = job.devices
        self._engine_dir = job.engine_dir
        self._run_dir = run_dir
        self._environment = environment
        self._calls = 0
        self._id = ""
        self._janitor = subprocess.Popen(
            ["/bin/sh", "-c", _JANITOR, self.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=environment,
            start_new_session=True,
        )

    def arguments(self, settings: MlcSettings, output: Path) -> list[str]:
        """The flags for the next call. What the job prints goes to the file `output`, in the run's folder."""
        self._calls += 1
        options = [*settings.docker_args, f"--name={self.name}", f"--env=MLCONFORM_CONTAINER={self.name}"]
        options += [f"--label={key}={value}" for key, value in ownership.labels_for(self.name).items()]
        options.append(f"--volume={self._run_dir}:{inside(self._run_dir)}")  # Mounts are fixed at the start.
        if self._devices:
            options.append(f'--gpus="device={",".join(device.uuid for device in self._devices)}"')
        # These replace `mlc pull repo`, so the image's scripts stay as they were when it was built.
        first = [f"test x$MLCONFORM_CONTAINER = x{self.name}", f"exec >>{inside(output)} 2>&1"]
        return [
            "--docker_dt",
            "--docker_keep_alive",
            "--docker_all_gpus=",
            f"--docker_privileged={'yes' if settings.privileged else 'no'}",
            f"--env.MLC_DOCKER_REUSE_EXISTING_CONTAINER={'yes' if self._calls > 1 else 'no'}",
            f"--docker_extra_run_args={shlex.join(options)}",
            f"--docker_pre_run_cmds,={','.join(first)}",
        ]

    def serves(self, job: Job) -> bool:
        """Whether it has this job's build and GPUs, is running, and is the one that mlcr will pick."""
        is_for_job = (job.engine_dir, job.devices) == (self._engine_dir, self._devices)
        return is_for_job and self._mlcrs_pick() == self.name

    def owns(self, pid: int) -> bool:
        """Whether a process of the host runs in it. The engine names its control group after its id."""
        with suppress(OSError, StageFailure):
            groups = Path(f"/proc/{pid}/cgroup").read_text()
            if re.search("[0-9a-f]{64}", groups):
                self._id = self._id or self._docker("inspect", "--format={{.Id}}", self.name).strip()
            return bool(self._id) and self._id in groups
        return False

    def require_no_rival(self) -> None:
        """After a failed call: it was stopped by our guard if mlcr took another container for ours."""
        if self._calls > 1 and (rival := self._mlcrs_pick()) not in (None, self.name):
            raise StageFailure(
                f"mlcr took the container {rival} for ours, since it has the same image. Nothing ran in it.",
                category="container",
                fix="Run again when no other container of that image is running.",
            )

    def engines(self, newer_than: Path) -> Engines:
        listing = self._docker("exec", self.name, "sh", "-c", _LIST_ENGINES, str(inside(newer_than)))
        rows = [row for line in listing.splitlines() if len(row := line.split(" ", 2)) == 3]
        return {path: (int(size), int(time)) for size, time, path in rows if path.endswith(ENGINE_SUFFIXES)}

    def remove(self) -> None:
        """This also ends whatever still runs in it."""
        with suppress(subprocess.TimeoutExpired):  # The janitor goes on by itself.
            self._janitor.communicate(b"\n", timeout=_ANSWER_SECONDS)

    def _mlcrs_pick(self) -> str | None:
        """The container that mlcr would reuse, as long as ours exists."""
        with suppress(StageFailure):
            image = self._docker("inspect", "--format={{.Config.Image}}", self.name).strip()
            names = self._docker("ps", "--format={{.Names}}", f"--filter=ancestor={image}").split()
            return names[0] if names else None
        return None

    def _docker(self, *arguments: str) -> str:
        try:
            return subprocess.run(
                ["docker", *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                env=self._environment,
                timeout=_ANSWER_SECONDS,
                check=True,
            ).stdout
        except (OSError, subprocess.SubprocessError) as error:
            detail = str(getattr(error, "stderr", None) or error).strip()[:300]
            raise StageFailure(
                f"`docker {arguments[0]}` failed on mlcr's container {self.name}: {detail}",
                category="container",
                fix="Check that nothing stops containers or restarts Docker during a run.",
            ) from None
