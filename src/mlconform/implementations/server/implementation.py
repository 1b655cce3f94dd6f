"""The `server` kind."""

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from mlconform.catalog.models import all_models
from mlconform.catalog.schema import AnswerFormat
from mlconform.client import contract, prompts
from mlconform.execution.command import Command
from mlconform.execution.container import Containers, Mount, path_for
from mlconform.hardware.processes import Residence
from mlconform.implementations.builtin.base import installed_versions
from mlconform.implementations.builtin.launcher import Launcher
from mlconform.implementations.builtin.models import card_of, source_digest
from mlconform.implementations.job import Cell, Job
from mlconform.implementations.placeholders import fill, fill_variables
from mlconform.implementations.protocol import Artifact, Implementation, KnownFault, Needs, ProofTerms
from mlconform.implementations.server import agreement, checks, ports, preparation
from mlconform.implementations.server.entry import Entry
from mlconform.implementations.server.process import ServerProcess
from mlconform.implementations.server.session import Session, ask
from mlconform.implementations.server.settings import USUAL_ANSWER_TOKENS, ServerSettings
from mlconform.options import RunOptions
from mlconform.records import Capability, Finding, Gpu, Prediction, Stage
from mlconform.redaction import printable, remember_secrets
from mlconform.workloads.registry import WORKLOADS

# Each number is the checksum of a word. An answer may be nothing but the end token.
_WORDS = AnswerFormat(kind="tokens", types=("int32",), repeats="mostly", counted=False, may_be_empty=True)
_AS_NUMBERS = KnownFault(
    sign=r"got (the same answer: )?\[[\d, .]*\]",
    cause=f"Each number stands for a word. The texts are in the harness stage's {contract.RESULT_FILE}.",
    fix="Check the server's weights and precision, and that it obeys temperature 0.",
)
# Four-bit weights are a quarter of sixteen-bit ones. A smaller model is lost beside CUDA's own memory.
_SHARE_OF_WEIGHTS_ON_GPU, _SMALLEST_WEIGHED_GIB = 0.2, 5.0
_USUAL_QPS = 2.0
_SEEDED_END_TOKEN = 2
_LONGEST_CONTEXT_EXCEEDED = 16384  # A server that takes the prompt would compute it all.
_SHORTEST_PROBE_SECONDS, _PROBE_OVER_FIRST_ANSWER = 15.0, 20


class Server(Implementation[ServerSettings]):
    kind = "server"
    settings_type = ServerSettings
    keeps_running = True
    takes_precision = True

    def __init__(self, name: str, settings: ServerSettings, options: RunOptions, folder: Path) -> None:
        super().__init__(name, settings, options, folder)
        remember_secrets(settings.env)
        remember_secrets({contract.KEY_VARIABLE: os.environ.get(settings.api_key_env or "", "").strip()})
        self._entry = Entry(settings, options, folder)
        self._containers = Containers(settings, folder)
        self._launcher = Launcher()
        self._process: ServerProcess | None = None
        self._session: Session | None = None
        self._residence: Residence | None = None
        self._version = ""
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
            known_faults=[_AS_NUMBERS],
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
        found = {"program": self.settings.program, "version": ours or self._version}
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
        job.notes.append(self._ready(job).origin)

    def capabilities(self, job: Job) -> Sequence[Capability]:
        session = self._ready(job)
        if (found := session.capabilities) is None:
            # Unwatched, since a probe may end the server and is to fail nothing.
            result = ask(job, self._survey(job, session), "capabilities", None, self.settings.api_key_env)
            if result.fatal_probe:
                if self._process:
                    self._process.copy_output(job)
                job.warnings.append(f"The server did not survive the probe of {result.fatal_probe}.")
                self.stop()
            found = self._ready(job, "start-again").capabilities = result.capabilities
        return found

    def harness(self, job: Job) -> Path:
        return self._run_loadgen(job, min(job.load.held_samples, prompts.SAMPLES), accuracy=False)

    def accuracy(self, job: Job) -> Path:
        return self._run_loadgen(job, prompts.SAMPLES, accuracy=True)

    def accuracy_mode(self, job: Job) -> Path:
        return self.accuracy(job)

    def judge_accuracy(self, job: Job, results: Path) -> None:
        result = msgspec.json.decode((job.work_dir / contract.RESULT_FILE).read_bytes(), type=contract.Result)
        verdict = agreement.judge(result, expected := preparation.expected(job))
        if not (expected.answers or self._entry.why_not_eager(job.cell.model)):
            job.warnings.append(f"The answers were not compared with the eager model: {expected.lacking}.")
        job.notes += verdict.notes
        job.warnings += verdict.warnings

    def is_resident(self, pid: int) -> bool | None:
        if self.settings.gpu_use == "unchecked" and self._entry.url:
            return None
        if self._entry.url and self._residence is None:
            self._residence = ports.behind(self._entry.url)
        return self._residence(pid) if self._residence else False

    def stop(self) -> None:
        process, self._process, self._session, self._residence = self._process, None, None, None
        if process:
            process.stop()

    def close(self) -> None:
        self.stop()
        self._launcher.close()
        self._containers.close()

    def _ready(self, job: Job, folder: str = "start") -> Session:
        """Starts it, unless it is up."""
        if self._process:
            self._process.lend_to(job)
            self._process.require_alive(job, "between two runs")
        if self._session is None:
            began, weights = time.monotonic(), self._entry.weights_path(job.cell.model, job.engine_dir)
            url, seen_as = (self._entry.url, weights) if self._entry.url else self._launch(job, weights)
            names, is_certain = self._entry.names(job.cell.model, str(seen_as) if seen_as else None)
            patience = self.settings.request_timeout
            task = contract.Await(url=url, patience=patience, names=names, name_is_certain=is_certain)
            greeting = ask(job, task, folder, self._process, self.settings.api_key_env).greeting
            assert greeting
            origin = f"The server at {url} serves {printable(greeting.model)}."
            if self._process:
                self._process.require_own_port(job)  # Ours may have lost a race for it.
                log = self._process.log_path.relative_to(job.run_dir)
                origin += f" It was ready in {time.monotonic() - began:.1f} s, and its output is in {log}."
            self._session, self._version = Session(url, greeting, origin), greeting.version
        return self._session

    def _launch(self, job: Job, weights: Path | None) -> tuple[str, Path | None]:
        """Its URL, and the path at which it sees its weights."""
        entry, port = self._entry, ports.free_port()
        values = entry.values(job.cell) | {"port": port, "weights": weights, "log_dir": job.work_dir}
        read = [job.engine_root] if entry.seeds(job.cell.model) else filter(None, [weights])
        mounts = [Mount(entry.cwd), Mount(job.run_dir), *(Mount(path, read_only=True) for path in read)]
        executor = self._containers.executor(gpu_uuids=[each.uuid for each in job.devices], mounts=mounts)
        command = Command(
            fill(entry.command(job.cell), values), entry.cwd, fill_variables(entry.variables(), values)
        )
        self._process = ServerProcess(job, command, executor, port)
        self._process.lend_to(job)
        return self._process.await_port(job), weights and path_for(executor, weights)

    def _survey(self, job: Job, session: Session) -> contract.Survey:
        entry, model, greeting = self._entry, job.cell.model, session.greeting
        given = entry.checkpoints.get(model)
        is_ours = entry.seeds(model) or entry.tells_context or self.settings.context
        assumed = entry.context(model) if is_ours else given and given.positions
        context = greeting.context or (assumed if assumed and assumed <= _LONGEST_CONTEXT_EXCEEDED else 0)
        usual_end = (
            _SEEDED_END_TOKEN
            if entry.seeds(model)
            else next(iter(all_models()[model].answers.end_tokens), None)
        )
        return contract.Survey(
            url=session.url,
            patience=self.settings.request_timeout,
            model=greeting.model,
            seconds_each=min(
                max(_SHORTEST_PROBE_SECONDS, _PROBE_OVER_FIRST_ANSWER * greeting.seconds),
                self.settings.request_timeout,
                job.timeout / 8,
            ),
            end_token=given.end_token if given else usual_end,
            too_long=prompts.words(int(1.5 * context / greeting.tokens_per_word)) if context else None,
        )

    def _run_loadgen(self, job: Job, samples: int, *, accuracy: bool) -> Path:
        session, model = self._ready(job), job.cell.model
        texts = preparation.expected(job).prompts or prompts.fitted(
            self._entry.longest_prompt(model), session.greeting.tokens_per_word
        )
        (job.work_dir / contract.USER_CONF).write_text(job.load.user_conf(loaded_samples=samples))
        task = contract.Run(
            url=session.url,
            patience=self.settings.request_timeout,
            model=session.greeting.model,
            loadgen_name=all_models()[model].loadgen_name,
            scenario=job.load.loadgen_scenario,
            prompts=texts[:samples],
            max_tokens=self.settings.max_tokens,
            accuracy=accuracy,
        )
        replies = ask(job, task, "", self._process, self.settings.api_key_env).replies
        lengths = [reply.prompt_tokens for reply in replies] or [0]
        job.notes.append(
            f"{len(replies)} requests, with prompts of {min(lengths)} to {max(lengths)} tokens, were "
            f"answered whole, with {sum(reply.completion_tokens for reply in replies)} tokens."
        )
        return job.work_dir / contract.LOADGEN_FOLDER
