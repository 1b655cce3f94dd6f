"""What a call of `mlcr` must have left behind. Its exit status of 0 means little."""

import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from mlconform.catalog.models import find_model
from mlconform.errors import InputError, StageFailure
from mlconform.files import MIB, read_text
from mlconform.implementations.job import Job
from mlconform.implementations.mlc import gpu_proof
from mlconform.implementations.mlc.home import Home
from mlconform.redaction import redact

Engines = dict[str, tuple[int, int]]  # By path: size, and time of writing.

CODE_PATH = "MLC_MLPERF_INFERENCE_NVIDIA_CODE_PATH"
ENGINE_SUFFIXES = (".plan", ".engine")

_PROOF, _SETTINGS = "gpu_proof.py", "add-settings.sh"
_FALLBACK = re.compile(
    rb"Specified provider 'CUDAExecutionProvider' is not in available|Failed to create CUDAExecutionProvider"
    rb"|Falling back to \[?'?CPUExecutionProvider"
)
# The vision harness catches whatever the model raises, and gives LoadGen an empty answer.
_SWALLOWED = re.compile(rb"thread: failed on contentid=(?:\[.*?\], )?(.*)")
_NO_FALLBACK = (
    "Install the framework's CUDA build (onnxruntime-gpu without onnxruntime, or a CUDA build of torch) in "
    "MLC's Python, with the CUDA and cuDNN libraries that it needs. For a run on the CPU, use --gpu=cpu."
)


class _Proof(msgspec.Struct):
    problem: str
    devices: str


def engines_in(home: Home) -> Engines:
    found = {}
    for checkout in home.exported(CODE_PATH):
        for path in Path(checkout, "build", "engines").rglob("*"):
            with suppress(OSError):
                if path.suffix in ENGINE_SUFFIXES and path.is_file():
                    found[str(path)] = (path.stat().st_size, path.stat().st_mtime_ns)
    return found


def new_engines(before: Engines, after: Engines) -> Engines:
    built = {path: stamp for path, stamp in after.items() if before.get(path) != stamp}
    if not built or not all(size for size, _ in built.values()):
        outcome = "left an empty engine" if built else "wrote no new engine"
        raise StageFailure(f"mlcr exited with status 0, but {outcome} in NVIDIA's build/engines.")
    return built


def require_release(engines: Engines, home: Home, release: str) -> None:
    """The checkout's cache entry is tagged with the address that it was cloned from."""
    for entry in home.entries:
        cloned = re.search(r"/inference_results_(v\d\.\d)", ",".join(entry.tags))
        if (
            cloned
            and cloned[1] != release
            and any(Path(path).is_relative_to(entry.folder) for path in engines)
        ):
            raise StageFailure(
                f"mlcr built with NVIDIA's {cloned[1]} code in {entry.folder}, and not with {release}.",
                category="automation",
                fix="Give each `version` a `home` of its own: MLC's cache mixes them up.",
            )


def prepared_system(results: Path) -> str:
    """MLC's name for the system, which it makes a folder for once the framework, model and data are there."""
    if folder := next(results.glob("*_results/*/*/*/performance/run_1"), None):
        return folder.relative_to(results).parts[1]
    raise StageFailure(
        "mlcr exited with status 0 before it had prepared the benchmark.", otherwise="automation"
    )


def require_honest_harness(results: Path, job: Job) -> None:
    """Fails a run that LoadGen cannot tell from a good one."""
    for line in _console_lines(results):
        if job.devices and _FALLBACK.search(line):
            raise _on_cpu(f"ONNX Runtime fell back to the CPU: {_quoted(line)}")
        if swallowed := _SWALLOWED.search(line):
            raise StageFailure(
                f"The model raised an error, and the harness gave empty answers: {_quoted(swallowed[1])}",
                otherwise="invalid-run",
            )


def ask_before_harness(results: Path, seen_as: Path, job: Job, framework_to_check: str | None) -> str:
    """The flag that has MLC add our settings to its user.conf, and stop if the framework has no GPU."""
    # MLC's own lines name the model, and so would outrank any that do not.
    additions = job.load.additions("*") + job.load.additions(find_model(job.cell.model).loadgen_name)
    (results / _SETTINGS).write_text(
        f'[ ! -f "$MLC_MLPERF_USER_CONF" ] || cat >>"$MLC_MLPERF_USER_CONF" <<END\n\n{additions}END\n'
    )
    commands = [f"sh {seen_as / _SETTINGS}"]
    if framework_to_check:
        shutil.copyfile(gpu_proof.__file__, results / _PROOF)
        commands.append(f"python3 {seen_as / _PROOF} {framework_to_check} || exit 1")
    return f"--env.MLC_PRE_RUN_CMD_EXTERNAL={'; '.join(commands)}"


def require_gpu_proof(results: Path, job: Job, *, finished: bool) -> None:
    """A call that did not finish may have failed before the proof was due."""
    try:
        proof = msgspec.json.decode(
            read_text((results / _PROOF).with_suffix(".json"), limit_mib=1), type=_Proof
        )
    except (InputError, ValueError):
        if not finished:
            return
        raise StageFailure(
            "mlcr did not run our check of the device, so nothing shows that the harness used the GPU.",
            category="automation",
            fix="Update the scripts (`mlc pull repo`): they must honour MLC_PRE_RUN_CMD_EXTERNAL.",
        ) from None
    if proof.problem:
        raise _on_cpu(f"The harness would run on the CPU: {proof.problem}.")
    if proof.devices != (leased := job.gpu_environment["CUDA_VISIBLE_DEVICES"]):
        raise StageFailure(
            f"MLC gave the harness CUDA_VISIBLE_DEVICES={proof.devices}, and the cell's GPU is {leased}.",
            category="automation",
            fix="Update mlcflow, so that --const outranks what a script sets.",
        )


def _console_lines(results: Path) -> Iterator[bytes]:
    for path in results.rglob("console.out"):
        with path.open("rb") as console:
            while line := console.readline(MIB):
                yield line


def _quoted(line: bytes) -> str:
    return redact(line.decode(errors="replace").strip())[:300]


def _on_cpu(reason: str) -> StageFailure:
    return StageFailure(reason, category="cpu-fallback", fix=_NO_FALLBACK)
