"""What an implementation is given to work with: a cell, and one try at one of its stages."""

import shlex
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from mlconform.errors import StageFailure
from mlconform.execution.command import Command, Detached, Executor, Process
from mlconform.execution.host import HOST
from mlconform.execution.log import StageLog
from mlconform.loadgen.settings import Load
from mlconform.records import Device, Gpu
from mlconform.redaction import remember_secrets

_TICK_SECONDS = 0.25


@dataclass(frozen=True)
class Cell:
    model: str  # The name in markers.toml.
    scenario: str  # One of `records.SCENARIOS`, or `records.PROBE_SCENARIO`.
    gpu: Gpu
    gpu_count: int = 1
    batch_size: int | None = None  # Set by --batch-size or --fit-batch; otherwise the implementation's own.


@dataclass
class Job:
    """One try at one stage. All the commands run through it share its log and its deadline."""

    cell: Cell
    devices: tuple[Device, ...]  # Leased for this cell. Empty on the CPU.
    load: Load
    run_dir: Path  # The run's folder. It holds `work_dir`, so one mount serves every stage.
    work_dir: Path  # New and empty, inside the run's folder, and kept with the report.
    engine_dir: Path  # Empty when a build starts, and the same folder in the later stages.
    engine_root: Path  # The engine cache, which holds `engine_dir`.
    log: StageLog
    timeout: float
    on_tick: Callable[[str], None] = lambda last_line: None
    engine_files: tuple[Path, ...] = ()  # After the build: the files that it returned.
    notes: list[str] = field(default_factory=list)  # Facts for the report, such as a measured error.
    started: float = field(default_factory=time.monotonic)
    # Each says whether a process id of the host is this job's, for processes that do not descend from us.
    owners: list[Callable[[int], bool]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # They mark the cell in the matrix.
    seconds_ahead: float = 0.0  # Of this stage's work, what was done before it began.
    reuses_process: bool = False  # Whether an earlier stage's process was on the cards as it began.

    @property
    def gpu_environment(self) -> dict[str, str]:
        """Shows a child the cell's GPUs and no others; on the CPU, none."""
        # A Jetson's one GPU has a UUID of another form, or none, and NVIDIA's code refuses both.
        names = (str(d.index) if d.gpu.unified_memory else d.uuid for d in self.devices)
        return {"CUDA_VISIBLE_DEVICES": ",".join(names)}

    def run(self, command: Command, executor: Executor = HOST, *, check: bool = True) -> int:
        """Runs a command to its end. Raises `StageFailure` at the deadline, and with `check` if it fails."""
        with self.background(command, executor) as process:
            while (status := process.wait(_TICK_SECONDS)) is None:
                self.tick()
        self._require_whole_log()
        if check and status:
            raise StageFailure(f"{Path(command.argv[0]).name} {describe_exit(status)}", exit_status=status)
        return status

    @contextmanager
    def background(self, command: Command, executor: Executor = HOST) -> Iterator[Process]:
        """Keeps a command, such as a server, running for the length of the block, and no longer."""
        self.tick()
        remember_secrets(command.env)
        self.log.note(f"$ {shlex.join(command.argv)}")
        environment = {**command.env, **self.gpu_environment}
        process = executor.start(
            Command(command.argv, command.cwd, environment, command.inherit_env), self.log
        )
        if isinstance(process, Detached):
            self.owners.append(process.owns)
        try:
            yield process
        finally:
            process.stop()

    def tick(self) -> None:
        """Call often in any wait: it shows progress, and raises `StageFailure` at the deadline."""
        self._require_whole_log()
        self.on_tick(self.log.last_line)
        if time.monotonic() - self.started > self.timeout:
            raise StageTimeout(self.timeout)

    def _require_whole_log(self) -> None:
        if self.log.error:
            raise StageFailure(
                f"The log {self.log.path} could not be written: {self.log.error.strerror}.",
                category="disk-space",
                fix="Free space there, or choose another disk with --report-dir.",
            )


class StageTimeout(StageFailure):
    def __init__(self, seconds: float) -> None:
        super().__init__(
            f"It was still running after {seconds:g} s, and was stopped.",
            category="timeout",
            fix="If it was making progress, raise --stage-timeout. If it hung, the log's end shows where.",
        )


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    try:
        return f"was ended by {signal.Signals(-status).name}"
    except ValueError:
        return f"was ended by signal {-status}"
