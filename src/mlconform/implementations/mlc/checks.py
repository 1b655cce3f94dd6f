"""Preflight for the `mlc` kind."""

import re
import shutil
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from mlconform.errors import StageFailure, suggest
from mlconform.execution.container import gpus, ownership
from mlconform.execution.container.engine import ContainerEngine
from mlconform.implementations.job import Cell
from mlconform.implementations.mlc import pip_checks
from mlconform.implementations.mlc.arguments import variable_in
from mlconform.implementations.mlc.cache_checks import check_cache
from mlconform.implementations.mlc.chain import Chain
from mlconform.implementations.mlc.home import Home, exists
from mlconform.implementations.mlc.installed import Installed
from mlconform.implementations.mlc.program import Program
from mlconform.implementations.mlc.routes import survey_nvidia, unexplained_ambiguities
from mlconform.implementations.mlc.scripts import table
from mlconform.implementations.mlc.settings import flag_name
from mlconform.implementations.protocol import Artifact, Needs
from mlconform.records import CPU, Finding

_ANY_CELL = Cell("resnet50", "Offline", CPU)
_MODEL_KEYS = ("MLC_ML_MODEL_FILE_WITH_PATH", "GPTJ_CHECKPOINT_PATH", "LLAMA2_CHECKPOINT_PATH")
# What mlcflow itself understands, beside each script's own inputs.
_ENGINE_FLAG = re.compile(
    r"(env|const|state|adr|ad|add_deps|add_deps_recursive)\..+|(docker|print|skip)_\w+|(gh|hf)_token"
    r"|verbose|silent|quiet|time|space|new|renew|accept_license|git_ssh|verify_ssl|outdirname|version|name"
)


class Checks:
    def __init__(self, program: Program, installed: Installed) -> None:
        self._settings = program.settings
        self._program = program
        self._installed = installed
        self._of_home: tuple[Home, list[Finding]] | None = None
        self._of_docker: dict[bool, list[Finding]] = {}

    def check(self, cell: Cell | None) -> list[Finding]:
        home = self._installed.home()
        if not self._of_home or self._of_home[0] is not home:
            self._of_home = (home, [*self._check_set_up(home), *check_cache(home), *self._survey(home)])
        chain = self._installed.chain(cell or _ANY_CELL)
        findings = [*self._of_home[1], *chain.findings]
        if self._settings.is_nvidia:
            findings += unexplained_ambiguities(chain)
            findings += self._check_installs(chain, gptj=bool(cell and cell.model == "gptj"))
        if self._settings.docker:
            needs_gpu = self._settings.is_nvidia or bool(cell and not cell.gpu.is_cpu)
            if needs_gpu not in self._of_docker:
                self._of_docker[needs_gpu] = list(self._check_docker(needs_gpu))
            findings += self._of_docker[needs_gpu]
        fix = "Restore the file with git: mlcr reads every script's."
        findings += [Finding("error", "automation", s.problem, fix) for s in home.scripts.all if s.problem]
        return list(dict.fromkeys(findings))

    def needs(self, cell: Cell) -> Needs:
        artifacts = {}
        for entry in (visit.entry for visit in self._installed.chain(cell).visits if visit.entry):
            for path in (Path(value) for key in _MODEL_KEYS if (value := entry.value(key)).startswith("/")):
                artifacts[path] = Artifact(path, "the model in MLC's cache", entry.removal, certain=False)
        writable = [self._program.home]
        if not self._settings.docker:
            if (path := Path(variable_in(self._settings, "MLC_MLPERF_CUSTOM_MODEL_PATH"))).is_absolute():
                artifacts[path] = Artifact(path, "the model named in the lab file", "Correct that path.")
            if top := self._installed.top_script():
                writable.append(top.path.parents[1])  # It writes each run's user.conf among its scripts.
        return Needs(artifacts=list(artifacts.values()), writable=writable)

    def _survey(self, home: Home) -> list[Finding]:
        """Whoever names no implementation, as with `doctor --impl=mlc`, may well mean NVIDIA's."""
        if self._settings.implementation:
            return []
        chain = survey_nvidia(home)
        findings = [
            *chain.findings,
            *pip_checks.check_ammo(chain.visits, home, gptj=True),
            *pip_checks.check_user_install(home, self._program.environment["PATH"], certain=False),
            *pip_checks.check_user_install_in_image(home),
        ]
        return [Finding("warning", f.category, f"With NVIDIA's code: {f.message}", f.fix) for f in findings]

    def _check_installs(self, chain: Chain, *, gptj: bool) -> Iterator[Finding]:
        yield from pip_checks.check_ammo(chain.visits, chain.home, gptj=gptj)
        compiles = [v for v in chain.visits if v.script.name == pip_checks.COMPILE_SCRIPT and not v.entry]
        if str(self._settings.version_tag) >= "r6":  # MLC then compiles the harness without the Makefile.
            return
        if self._settings.docker:
            yield from pip_checks.check_user_install_in_image(chain.home)
        elif compiles or not chain.visits:
            certain = any(visit.call.certain for visit in compiles)
            path = self._program.environment["PATH"]
            yield from pip_checks.check_user_install(chain.home, path, certain=certain)

    def _check_set_up(self, home: Home) -> Iterator[Finding]:
        if not self._program.path:
            given = self._settings.mlcr
            message = f"{given} is not a program." if given else "mlcr is not on PATH."
            fix = "Install mlcflow in a venv of its own, and set `mlcr` in the lab file to its bin/mlcr."
            yield Finding("error", "dependency", message, fix)
        register = f"Run `MLC_REPOS={home.path} mlc add repo <a checkout of mlcommons/mlperf-automations>`."
        if home.problem:
            yield Finding("error", "automation", home.problem, f"Remove that file. {register}")
        elif not (top := self._installed.top_script()):
            cause = f"No repository with MLPerf's scripts is registered in {home.path}"
            if lost := next((path for path in home.repositories if not exists(path)), None):
                cause = f"{lost}, which is registered in {home.path}, is gone"
            message = f"{cause}. mlcr will try to clone the newest scripts, which cannot be checked here."
            yield Finding("warning", "automation", message, register)
        elif inputs := table(top.meta.get("input_mapping")):
            for name in map(flag_name, self._settings.args):
                if name not in inputs and not _ENGINE_FLAG.fullmatch(name):
                    message = f"mlcr will silently ignore --{name} in `args`."
                    yield Finding("warning", "bad-config", message, suggest(name, inputs))

    def _check_docker(self, needs_gpu: bool) -> Iterator[Finding]:
        if not shutil.which("docker", path=self._program.environment["PATH"]):
            yield Finding("error", "container", "docker is not on PATH.", "Install Docker's client.")
        try:
            with closing(ContainerEngine()) as engine:
                ownership.clear_leftovers(engine)
                if needs_gpu:
                    gpus.require_gpu_support(engine)
        except StageFailure as failure:
            yield Finding("error", failure.category or "container", failure.reason, failure.fix)
