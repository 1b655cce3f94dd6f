"""The `builtin` kind: MLPerf's models in PyTorch, with no checkout and no data set."""

import hashlib
import os
import platform
import shlex
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, structs

from mlconform import workloads
from mlconform.catalog import gates
from mlconform.catalog.models import all_models, find_model
from mlconform.catalog.schema import AnswerFormat
from mlconform.errors import InputError, StageFailure
from mlconform.files import GIB
from mlconform.implementations.builtin import checkpoints
from mlconform.implementations.builtin.base import NoSettings, WorkloadProgram, device_kind
from mlconform.implementations.builtin.launcher import patience_with_work_ahead
from mlconform.implementations.job import Cell, Job
from mlconform.implementations.protocol import Artifact, Needs, ProofTerms
from mlconform.loadgen.settings import DEFAULT_QUERIES, MOST_QUERIES
from mlconform.options import EngineFormat, Precision, RunOptions, Size
from mlconform.records import Gpu, Prediction, Stage
from mlconform.workloads import contract
from mlconform.workloads.registry import WORKLOADS

_TINY_SERVER_QPS = 20.0
_TINY_ENGINE_GIB = 0.1
_LARGEST_TINY_BATCH = 4
# An answer is a matrix that stands for the model's output. The accuracy stage holds it to a finer tolerance.
_ROWS = AnswerFormat(kind="numbers", types=("float32",), tolerance=0.25)
_TOKEN_ROWS = AnswerFormat(kind="tokens", types=("float32",), repeats="mostly", token_rows=True)


class BuiltinSettings(NoSettings, frozen=True, kw_only=True):
    """The flags of the same names, which overrule these."""

    size: Size | None = None
    precision: Precision | None = None
    engine: EngineFormat | None = None
    batch_size: Annotated[int, Meta(ge=1, le=2**31)] | None = None
    queries: Annotated[int, Meta(ge=1, le=MOST_QUERIES)] | None = None
    weights: dict[str, Annotated[str, Meta(pattern=r"^[^\x00]+$")]] = {}


class Builtin(WorkloadProgram):
    kind = "builtin"
    settings_type = BuiltinSettings
    takes_precision = True
    works_ahead = True

    def __init__(self, name: str, settings: NoSettings, options: RunOptions, folder: Path) -> None:
        keys = structs.asdict(settings)
        weights = {
            model: checkpoints.resolve(text, folder) for model, text in keys.pop("weights", {}).items()
        }
        weights |= {model: checkpoints.resolve(text) for model, text in options.weights.items()}
        keys = {key: value for key, value in keys.items() if value and not options.is_given(key)}
        super().__init__(name, settings, structs.replace(options, **keys), folder)
        self._weights = {find_model(model).name: source for model, source in weights.items()}
        self._ahead_dirs: dict[tuple[contract.Recipe, str], Path] = {}
        if strangers := [model for model in self._weights if model not in WORKLOADS]:
            source = "--weights" if strangers[0] in options.weights else "`weights`"
            raise InputError(
                f"{source} names {strangers[0]}, which has no built-in workload. "
                f"Choose from: {', '.join(WORKLOADS)}."
            )

    def offers(self) -> Mapping[str, Sequence[str]]:
        """Also the models with no workload, so that their cells say which implementations have them."""
        return {name: model.scenarios for name, model in all_models().items()}

    def stages(self, cell: Cell) -> Sequence[Stage]:
        return ("preflight", "build", "harness", "accuracy")

    def proof_terms(self, cell: Cell) -> ProofTerms:
        model = all_models()[cell.model]
        return ProofTerms(
            answer_format=_TOKEN_ROWS if model.kv_cache else _ROWS,
            accuracy_unscored="builtin has no data set, and compares its answers with the eager model's",
            has_accuracy_mode=True,
            answers_depend_on=card_of(
                cell.gpu
            ),  # Even with real weights, an answer is summed under seeded signs.
        )

    def predict(self, model: str, scenario: str, gpu: Gpu, available: int) -> Prediction:
        size, precision = self._size(model, gpu), self._precision(gpu)
        return gates.predict(self.kind, model, scenario, gpu, available, precision=precision, size=size)

    def variant(self, cell: Cell) -> dict[str, str]:
        return {
            "size": self._size(cell.model, cell.gpu),
            "precision": self._precision(cell.gpu),
            "engine": self.options.engine,
            "weights": self._weights.get(cell.model, "seeded"),
        }

    def libraries(self, cell: Cell | None) -> Sequence[str]:
        entries = [entry for model, entry in WORKLOADS.items() if cell is None or cell.model == model]
        return [library for entry in entries for library in entry.libraries]

    def needs(self, cell: Cell) -> Needs:
        folder = checkpoints.local_folder(self._weights.get(cell.model))
        fix = (
            f"Give --weights={cell.model}= a folder with a safetensors checkpoint, or a hub id (OWNER/NAME)."
        )
        compiler = shlex.split(os.environ.get("CXX") or "g++")[:1]
        return Needs(
            artifacts=[Artifact(folder, f"the {cell.model} checkpoint", fix, is_checkpoint=True)]
            if folder
            else (),
            programs=compiler if self.options.engine == "aoti" else (),
            engine_gib=engine_gib(cell.model, self._size(cell.model, cell.gpu), self._precision(cell.gpu)),
        )

    def default_timeout(self, cell: Cell, stage: Stage) -> float:
        slow = self.options.engine == "aoti" or cell.model in self._weights or self.options.strict_latency
        return 3600.0 if slow or self._size(cell.model, cell.gpu) == "full" else 600.0

    def default_batch_size(self, cell: Cell) -> int | None:
        if not (entry := WORKLOADS.get(cell.model)):
            return None
        return entry.batch_size if self._is_full(cell) else min(entry.batch_size, _LARGEST_TINY_BATCH)

    def default_queries(self, cell: Cell) -> int:
        entry = WORKLOADS.get(cell.model)
        return entry.queries if entry and entry.queries else DEFAULT_QUERIES

    def server_qps(self, cell: Cell) -> float:
        if cell.model in WORKLOADS and self._is_full(cell):
            return WORKLOADS[cell.model].server_qps
        return _TINY_SERVER_QPS

    def engine_key(self, cell: Cell) -> Mapping[str, str]:
        folder = checkpoints.local_folder(self._weights.get(cell.model))
        return {
            **self.variant(cell),
            **self.versions(),
            "source": source_digest(),
            "checkpoint": checkpoints.fingerprint(folder) if folder else "",
            "card": card_of(cell.gpu),
            "processor": _processor() if self.options.engine == "aoti" else "",
        }

    def caches_engines(self, cell: Cell) -> bool:
        """What a hub id stands for can change, and only the hub knows when."""
        weights = self._weights.get(cell.model)
        return weights is None or checkpoints.local_folder(weights) is not None

    def work_ahead(self, builds: Sequence[Cell], folder: Path, processes: int) -> None:
        """A checkpoint must be read to know its model, and AOTInductor compiles with the card."""
        seeded = [cell for cell in builds if cell.model in WORKLOADS and cell.model not in self._weights]
        engines = dict.fromkeys((self._recipe(cell), device_kind(cell)) for cell in seeded)
        for number, (recipe, device) in enumerate(engines if self.options.engine == "export" else ()):
            (own := folder / str(number)).mkdir()
            request = contract.Build(recipe=recipe, device=device, engine_dir=str(own))
            (own / contract.REQUEST_FILE).write_bytes(msgspec.json.encode(request))
            self._ahead_dirs[recipe, device] = own
        self.launcher.work_ahead(list(self._ahead_dirs.values()), processes)

    def build(self, job: Job) -> Sequence[Path]:
        recipe, device = self._recipe(job.cell), device_kind(job.cell)
        request = contract.Build(
            recipe=recipe,
            device=device,
            engine_dir=str(job.engine_dir.absolute()),
            # Only once: a build that is tried or measured again does all its work again.
            ahead_dir=str(self._ahead_dirs.pop((recipe, device), "")),
            ahead_patience=patience_with_work_ahead(job),
        )
        self.launcher.run(job, request)
        return sorted(job.engine_dir.iterdir())

    def harness(self, job: Job) -> Path:
        return self._serve(job, accuracy=False)

    def accuracy(self, job: Job) -> Path:
        return self._serve(job, accuracy=True)

    def accuracy_mode(self, job: Job) -> Path:
        return self.accuracy(job)

    def _serve(self, job: Job, *, accuracy: bool) -> Path:
        samples = job.load.held_samples if accuracy else job.load.issued_samples
        (job.work_dir / contract.USER_CONF).write_text(
            job.load.user_conf(loaded_samples=job.load.held_samples)
        )
        request = contract.Serve(
            recipe=self._recipe(job.cell),
            device=device_kind(job.cell),
            engine_dir=str(job.engine_dir.absolute()),
            loadgen_name=find_model(job.cell.model).loadgen_name,
            scenario=job.load.loadgen_scenario,
            samples=samples,
            accuracy=accuracy,
        )
        self.launcher.run(job, request, keeping=(request.recipe, _state_of(job.engine_dir)))
        return job.work_dir / contract.LOADGEN_FOLDER

    def close(self) -> None:
        super().close()
        self._ahead_dirs.clear()

    def _recipe(self, cell: Cell) -> contract.Recipe:
        if (default_batch_size := self.default_batch_size(cell)) is None:  # Reached with --force.
            others = ", ".join(gates.implementations_with(cell.model)) or "command"
            raise StageFailure(
                f"There is no built-in workload for {cell.model}.",
                category="bad-config",
                fix=f"Use an implementation that has it: {others}.",
            )
        return contract.Recipe(
            model=cell.model,
            size=self._size(cell.model, cell.gpu),
            precision=self._precision(cell.gpu),
            format=self.options.engine,
            batch_size=cell.batch_size or default_batch_size,
            weights=self._weights.get(cell.model),
        )

    def _size(self, model: str, gpu: Gpu) -> Size:
        """A checkpoint is a real model, so it gets real inputs on the CPU too."""
        return self.options.size or ("tiny" if gpu.is_cpu and model not in self._weights else "full")

    def _is_full(self, cell: Cell) -> bool:
        return self._size(cell.model, cell.gpu) == "full"

    def _precision(self, gpu: Gpu) -> Precision:
        return self.options.precision or ("fp32" if gpu.is_cpu else "fp16")


def _state_of(engine_dir: Path) -> tuple[object, ...]:
    """Changes when the engine's files do, so that a copy in memory never passes in their place."""
    # Another run may be writing the reference just now, under a longer name.
    files = sorted(
        path for path in engine_dir.absolute().iterdir() if contract.REFERENCE_FILE not in path.name
    )
    return tuple(
        (path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path in files if (stat := path.stat())
    )


def engine_gib(model: str, size: Size, precision: Precision) -> float:
    if model not in WORKLOADS or size == "tiny":
        return _TINY_ENGINE_GIB
    return WORKLOADS[model].stored_millions * 1e6 * (4 if precision == "fp32" else 2) / GIB


def card_of(gpu: Gpu) -> str:
    """Seeded numbers depend on a card's count of multiprocessors, which differs within a kind."""
    return f"{gpu.name}, {gpu.memory_gib:.0f} GiB"


@cache
def source_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(Path(workloads.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


@cache
def _processor() -> str:
    """AOTInductor compiles its host code for this processor's instructions and this C library."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    features = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return f"{platform.machine()} {platform.libc_ver()} {hashlib.sha256(features.encode()).hexdigest()[:16]}"
