"""The `server` kind."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from mlconform.catalog.models import all_models
from mlconform.catalog.schema import AnswerFormat
from mlconform.client import contract, prompts
from mlconform.execution.container import Containers
from mlconform.implementations.builtin.base import installed_versions
from mlconform.implementations.builtin.launcher import Launcher
from mlconform.implementations.builtin.models import card_of, source_digest
from mlconform.implementations.job import Cell, Job
from mlconform.implementations.protocol import Artifact, Implementation, KnownFault, Needs, ProofTerms
from mlconform.implementations.server import checks, ports, preparation
from mlconform.implementations.server.driver import Driver
from mlconform.implementations.server.entry import ServerEntry
from mlconform.implementations.server.settings import USUAL_ANSWER_TOKENS, ServerSettings
from mlconform.options import RunOptions
from mlconform.records import Capability, Finding, Gpu, Prediction, Stage
from mlconform.redaction import remember_secrets
from mlconform.workloads.registry import WORKLOADS

# Each number is the checksum of a word. An answer may be nothing but the end token.
_WORDS = AnswerFormat(kind="tokens", types=("int32",), repeats="mostly", counted=False, may_be_empty=True)
_AS_NUMBERS = KnownFault(
    sign=r"got (the same answer: )?\[[\d, .]*\]",
    cause=f"Each number stands for a word. The texts are in the harness stage's {contract.RESULT_FILE}.",
    fix="Check the server's weights and precision, and that it obeys temperature 0.",
)
_ELSEWHERE = KnownFault(
    sign="NVML saw no process",
    cause="The server at `url` is on the CPU, or on another card.",
    fix="`nvidia-smi` shows where it is. Choose that card with --gpu, or the CPU with --gpu=cpu.",
)
# Four-bit weights are a quarter of sixteen-bit ones. A smaller model is lost beside CUDA's own memory.
_SHARE_OF_WEIGHTS_ON_GPU, _SMALLEST_WEIGHED_GIB = 0.2, 5.0
_USUAL_QPS = 2.0


class Server(Implementation[ServerSettings]):
    kind = "server"
    settings_type = ServerSettings
    keeps_running = True
    takes_precision = True

    def __init__(self, name: str, settings: ServerSettings, options: RunOptions, folder: Path) -> None:
        super().__init__(name, settings, options, folder)
        remember_secrets(settings.env)
        self._entry = ServerEntry(settings, options, folder)
        remember_secrets({contract.KEY_VARIABLE: self._entry.api_key})
        self._containers = Containers(settings, folder)
        self._launcher = Launcher()
        self._driver = Driver(self._entry, self._containers)
        self.needs_gpu = settings.program == "trtllm"

    def offers(self) -> Mapping[str, Sequence[str]]:
        chosen = list(dict.fromkeys(self.settings.scenarios or ()))
        return {name: chosen or all_models()[name].scenarios for name in self._entry.models}

    def stages(self, cell: Cell) -> Sequence[Stage]:
        return ("preflight", "build", "harness", "accuracy")

    def proof_terms(self, cell: Cell) -> ProofTerms:
        entry, waived = self._entry, ""
        if self.settings.gpu_use == "unchecked":
            waived = f'[impl.{self.name}] has gpu_use = "unchecked".'
        elif entry.url and not ports.local_addresses(entry.url):
            waived = "the server is on another host, so nothing shows which GPU it has."
        gib = entry.weights_gib(cell)
        return ProofTerms(
            answer_format=_WORDS,
            gpu_use_waived=waived,
            accuracy_unscored="a server is tested with synthetic prompts",
            has_accuracy_mode=True,
            known_faults=[_AS_NUMBERS, *([_ELSEWHERE] if entry.url else [])],
            answers_depend_on=card_of(cell.gpu) if entry.seeds(cell.model) else "",
            least_gpu_mib=int(gib * 1024 * _SHARE_OF_WEIGHTS_ON_GPU) if gib > _SMALLEST_WEIGHED_GIB else 0,
        )

    def predict(self, model: str, scenario: str, gpu: Gpu, available: int) -> Prediction:
        if "precision" in self.variation.values and not self._entry.sets_precision(model):
            return Prediction("unsupported", f"--precision lists variants, and cannot change {self.name}")
        return self._entry.predict(model, scenario, gpu, available)

    def variant(self, cell: Cell) -> dict[str, str]:
        entry, settings, model = self._entry, self.settings, cell.model
        given = entry.checkpoints.get(model)
        found = {
            "url": entry.url,
            "size": entry.seeds(model) and entry.size(cell.gpu),
            "precision": entry.precision(model, cell.gpu),
            "weights": given.path if given else entry.seeds(model) and "seeded",
            "context": settings.context,
            "max_tokens": settings.max_tokens != USUAL_ANSWER_TOKENS and settings.max_tokens,
            "eager": not settings.eager and "off",
        }
        return {name: str(value) for name, value in found.items() if value}

    def versions(self) -> dict[str, str]:
        preset = self._entry.preset
        ours = preset and self._entry.is_in_our_environment and installed_versions().get(preset.distribution)
        found = {"program": self.settings.program, "version": ours or self._driver.version}
        return {name: value for name, value in found.items() if value} | self._containers.versions()

    def needs(self, cell: Cell) -> Needs:
        entry, fix = self._entry, "Correct `weights` or --weights. Nothing is downloaded, so give a path."
        given = entry.checkpoints.get(cell.model)
        on_the_host = not (entry.url or self.settings.uses_container or "PATH" in self.settings.env)
        program = entry.executable() if on_the_host else ""
        is_checked = program and "{" not in program and ("/" in program or not entry.preset)
        return Needs(
            artifacts=[Artifact(given.path, f"the {cell.model} checkpoint", fix, is_checkpoint=True)]
            if given
            else (),
            programs=[program] if is_checked else (),
            engine_gib=entry.weights_gib(cell) * (1 + entry.reads_gguf) if entry.seeds(cell.model) else 0.0,
        )

    def check(self, cell: Cell | None) -> Sequence[Finding]:
        own = (
            checks.of_a_cell(self._entry, cell)
            if cell
            else checks.of_the_entry(self._entry, self._containers)
        )
        return [*self._containers.check(needs_gpu=bool(cell and not cell.gpu.is_cpu)), *own]

    def default_timeout(self, cell: Cell, stage: Stage) -> float:
        return 3600.0

    def server_qps(self, cell: Cell) -> float:
        usual = WORKLOADS[cell.model].server_qps if cell.model in WORKLOADS else _USUAL_QPS
        return self.settings.server_qps or usual

    def engine_key(self, cell: Cell) -> Mapping[str, str]:
        """The server has no part in it, as it is started anew in every run."""
        entry = self._entry
        return {
            **self.variant(cell),
            **installed_versions(),
            "lengths": f"{entry.context(cell.model)} {entry.longest_prompt(cell.model)}",
            "gguf": str(entry.reads_gguf),
            "source": source_digest() + prompts.gauge() + str(prompts.lengths(10_000)),
            "card": card_of(cell.gpu),
        }

    def caches_engines(self, cell: Cell) -> bool:
        return self._entry.seeds(cell.model)

    def build(self, job: Job) -> Sequence[Path]:
        self.stop()  # It would hold the memory that the eager model needs.
        preparation.prepare(self._entry, job, self._launcher)
        return [job.engine_dir]

    def start(self, job: Job) -> None:
        job.notes.append(self._driver.ready(job).origin)

    def capabilities(self, job: Job) -> Sequence[Capability]:
        return self._driver.capabilities(job) if self.settings.probes else ()

    def harness(self, job: Job) -> Path:
        return self._driver.run_loadgen(job, min(job.load.held_samples, prompts.SAMPLES), accuracy=False)

    def accuracy(self, job: Job) -> Path:
        return self._driver.run_loadgen(job, prompts.SAMPLES, accuracy=True)

    def accuracy_mode(self, job: Job) -> Path:
        return self.accuracy(job)

    def judge_accuracy(self, job: Job, results: Path) -> None:
        self._driver.judge(job)

    def is_resident(self, pid: int) -> bool | None:
        return self._driver.is_resident(pid)

    def stop(self) -> None:
        self._driver.stop()

    def close(self) -> None:
        self.stop()
        self._launcher.close()
        self._containers.close()
