"""Drives one entry's server: from its start, through the runs of our client, to its end."""

import time
from collections.abc import Sequence
from pathlib import Path

import msgspec
import psutil
from msgspec.structs import replace

from mlconform.catalog.models import all_models
from mlconform.client import contract, prompts
from mlconform.errors import StageFailure
from mlconform.execution.command import Command
from mlconform.execution.container import Containers, Mount, path_for
from mlconform.hardware.processes import Residence
from mlconform.implementations.job import Job
from mlconform.implementations.placeholders import fill, fill_variables
from mlconform.implementations.server import agreement, lengths, ports, preparation
from mlconform.implementations.server.entry import ServerEntry
from mlconform.implementations.server.process import ServerProcess
from mlconform.implementations.server.session import Session, ask
from mlconform.records import Capability
from mlconform.redaction import printable
from mlconform.workloads.contract import SEEDED_END_TOKEN

_LONGEST_CONTEXT_EXCEEDED = 16384  # A server that takes the prompt would compute it all.
_SHORTEST_PROBE_SECONDS, _PROBE_OVER_FIRST_ANSWER = 15.0, 20
_SHARE_OF_STAGE_TO_LOAD = 0.8  # The deadline itself would not say what the server answers.


class Driver:
    def __init__(self, entry: ServerEntry, containers: Containers) -> None:
        self._entry = entry
        self._settings = entry.settings
        self._containers = containers
        self._process: ServerProcess | None = None
        self._session: Session | None = None
        self._residence: Residence | None = None
        self.version = ""
        # The different answers of the latest harness stage, for the accuracy stage to judge too.
        self._timed: dict[tuple[int, str], contract.Reply] = {}
        self._timed_log: Path | None = None

    def ready(self, job: Job, folder: str = "start") -> Session:
        """Starts it, unless it is up."""
        if self._process:
            self._process.lend_to(job)
            self._process.require_alive(job, "between two runs")
        if self._session is None:
            began, weights = time.monotonic(), self._entry.weights_path(job.cell.model, job.engine_dir)
            url, seen_as = (self._entry.url, weights) if self._entry.url else self._launch(job, weights)
            names, is_certain = self._entry.names(job.cell.model, str(seen_as) if seen_as else None)
            patience = self._settings.request_timeout
            left = job.timeout * _SHARE_OF_STAGE_TO_LOAD - (time.monotonic() - job.started)
            task = contract.Await(
                url=url,
                patience=patience,
                names=names,
                name_is_certain=is_certain,
                seconds_to_load=left if self._process else min(left, patience),
            )
            greeting = ask(job, task, folder, self._process, self._entry.api_key).greeting
            assert greeting
            origin = f"The server at {url} serves {printable(greeting.model)}."
            if self._process:
                self._process.require_own_port(job)  # Ours may have lost a race for it.
                log = self._process.log_path.relative_to(job.run_dir)
                origin += f" It was ready in {time.monotonic() - began:.1f} s, and its output is in {log}."
            self._session, self.version = Session(url, greeting, origin), greeting.version
        return self._session

    def capabilities(self, job: Job) -> Sequence[Capability]:
        session = self.ready(job)
        if session.capabilities is None:
            # Unwatched, since a probe may end the server and is to fail nothing.
            result = ask(job, self._survey(job, session), "capabilities", None, self._entry.api_key)
            session = self._start_again(job, result.fatal_probe) if result.fatal_probe else self.ready(job)
            session.capabilities = result.capabilities
        return session.capabilities

    def run_loadgen(self, job: Job, samples: int, *, accuracy: bool) -> Path:
        session, model = self.ready(job), job.cell.model
        texts = preparation.expected(job).prompts or prompts.fitted(
            self._entry.longest_prompt(model), session.greeting.tokens_per_word
        )
        (job.work_dir / contract.USER_CONF).write_text(job.load.user_conf(loaded_samples=samples))
        task = contract.Run(
            url=session.url,
            patience=self._settings.request_timeout,
            model=session.greeting.model,
            loadgen_name=all_models()[model].loadgen_name,
            scenario=job.load.loadgen_scenario,
            prompts=texts[:samples],
            max_tokens=self._settings.max_tokens,
            accuracy=accuracy,
            earlier=[*self._timed_in(job), *session.first_answers] if accuracy else [],
        )
        replies = ask(job, task, "", self._process, self._entry.api_key).replies
        new = [reply for reply in replies if reply not in task.earlier]
        lengths.review(job, new, task.prompts, session.greeting, seeded=self._entry.seeds(model))
        if not accuracy:
            if job.log.path != self._timed_log:  # Another cell or try, and not one more run of this stage.
                self._timed, self._timed_log = {}, job.log.path
            self._timed |= {(reply.sample, reply.text): reply for reply in replies}
        return job.work_dir / contract.LOADGEN_FOLDER

    def judge(self, job: Job) -> None:
        result = msgspec.json.decode((job.work_dir / contract.RESULT_FILE).read_bytes(), type=contract.Result)
        verdict = agreement.judge(result, expected := preparation.expected(job))
        if not (expected.answers or self._entry.why_not_eager(job.cell.model)):
            job.warnings.append(f"The answers were not compared with the eager model: {expected.lacking}.")
        job.notes += verdict.notes
        job.warnings += verdict.warnings
        if self._session and not self._session.first_answers:
            alone = (reply for reply in result.replies if reply.manner == "unstreamed")
            self._session.first_answers = [replace(reply, manner="in an earlier scenario") for reply in alone]

    def is_resident(self, pid: int) -> bool | None:
        url = self._entry.url
        # Where we are in a container, NVML gives the host's numbers, which name nothing here.
        if (url or self._process) and not psutil.pid_exists(pid):
            return None
        if not url:
            return False
        self._residence = self._residence or ports.behind(url)
        found = self._residence(pid)
        return None if not found and self._settings.gpu_use == "unchecked" else found

    def stop(self) -> None:
        process, self._process, self._session, self._residence = self._process, None, None, None
        if process:
            process.stop()

    def _start_again(self, job: Job, fatal_probe: str) -> Session:
        if self._process:
            self._process.copy_output(job)
        job.warnings.append(cause := f"The server did not survive the probe of {fatal_probe}.")
        self.stop()
        try:
            return self.ready(job, "start-again")
        except StageFailure as failure:
            failure.reason = f"{cause} {failure.reason}"
            failure.fix = "Start it again, and leave out the probes with probes = false."
            raise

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
        is_ours = entry.seeds(model) or entry.tells_context or self._settings.context
        assumed = entry.context(model) if is_ours else given and given.positions
        # GPT-J looks its positions up in a table. A server that does not know its end would crash a kernel.
        if model == "gptj" and not (entry.tells_context or self._settings.context):
            assumed = None
        context = greeting.context or (assumed if assumed and assumed <= _LONGEST_CONTEXT_EXCEEDED else 0)
        usual_end = (
            SEEDED_END_TOKEN
            if entry.seeds(model)
            else next(iter(all_models()[model].answers.end_tokens), None)
        )
        return contract.Survey(
            url=session.url,
            patience=self._settings.request_timeout,
            model=greeting.model,
            seconds_each=min(
                max(_SHORTEST_PROBE_SECONDS, _PROBE_OVER_FIRST_ANSWER * greeting.seconds),
                self._settings.request_timeout,
                job.timeout / 8,
            ),
            end_token=given.end_token if given else usual_end,
            too_long=prompts.words(int(1.5 * context / greeting.tokens_per_word)) if context else None,
        )

    def _timed_in(self, job: Job) -> list[contract.Reply]:
        is_this_cell = self._timed_log and self._timed_log.parents[1] == job.log.path.parents[1]
        return list(self._timed.values()) if is_this_cell else []
