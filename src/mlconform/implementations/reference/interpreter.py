"""Asks the Python that runs the harnesses what it has, without importing any of it."""

import json
import shlex
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import cached_property
from pathlib import Path

from mlconform.errors import StageFailure
from mlconform.execution.command import Command
from mlconform.execution.container import Containers
from mlconform.execution.log import StageLog
from mlconform.implementations.builtin.base import missing_modules
from mlconform.implementations.job import describe_exit
from mlconform.implementations.reference.harnesses import harnesses
from mlconform.records import Finding

EVERY_HARNESS = ("torch", "numpy", "mlperf_loadgen")

_INSTALL_EXTRA = "In a clone of mlconform, with this environment active, run: pip install '.[reference]'"
_PACKAGES = {
    "absl": "absl-py",
    "cv2": "opencv-python-headless",
    "mlperf_loadgen": "mlcommons-loadgen",
    "open_clip": "open-clip-torch",
    "PIL": "pillow",
    "rouge_score": "rouge-score",
}
_NOT_IN_THE_EXTRA = {
    "boto3": "Install boto3 for that Python.",
    "mxeval": "Install mxeval from source, as language/mixtral-8x7b/Dockerfile.eval does.",
    "pkg_resources": "Install a setuptools that still has pkg_resources: pip install 'setuptools<81'",
}
_REPORTED = ("torch", "transformers", "diffusers", "scipy", "mlcommons-loadgen")
_SECONDS_TO_ANSWER = 60.0
_MARK = "mlconform-survey:"
_SURVEY = f"""
import importlib.metadata as metadata, importlib.util as util, json, platform, sys
sys.path[:] = filter(None, sys.path)
modules, packages = json.loads(sys.argv[1])
versions = dict(python=platform.python_version())
for name in packages:
    try:
        versions[name] = metadata.version(name)
    except metadata.PackageNotFoundError:
        pass
print({_MARK!r}, json.dumps([[name for name in modules if not util.find_spec(name)], versions]))
"""


class Interpreter:
    def __init__(self, program: str, variables: dict[str, str], containers: Containers) -> None:
        self.program = program
        self._variables = variables
        self._containers = containers
        self._is_ours = program == sys.executable and not containers.settings.uses_container
        self._was_asked = False

    def versions(self) -> dict[str, str]:
        """A container is not started for this alone."""
        if self._containers.settings.uses_container and not self._was_asked:
            return {}
        return {} if isinstance(self._survey, Finding) else self._survey[1]

    def check(self, modules: Iterable[str], user: str) -> Iterator[Finding]:
        if isinstance(self._survey, Finding):
            yield self._survey
        elif missing := [name for name in dict.fromkeys(modules) if name in self._survey[0]]:
            packages = [_PACKAGES.get(name, name) for name in missing if name not in _NOT_IN_THE_EXTRA]
            install = shlex.join([self.program, "-m", "pip", "install", *packages])
            place = "In the container's image, run" if self._containers.settings.uses_container else "Run"
            fixes = [_INSTALL_EXTRA if self._is_ours else f"{place}: {install}"] if packages else []
            fixes += [fix for name, fix in _NOT_IN_THE_EXTRA.items() if name in missing]
            message = f"{self.program} cannot find {', '.join(missing)}, which {user} imports."
            yield Finding("error", "dependency", message, " ".join(fixes))

    @cached_property
    def _survey(self) -> tuple[list[str], dict[str, str]] | Finding:
        """The modules that it lacks, and its versions."""
        self._was_asked = True
        modules = [name for each in harnesses().values() for name in (*each.modules, *each.scorer.modules)]
        argv = [self.program, "-c", _SURVEY, json.dumps([[*EVERY_HARNESS, *modules], _REPORTED])]
        fix = "Set `python` in the lab file to a Python 3.8 or newer with PyTorch, such as VENV/bin/python."
        try:
            status, output = self._output_of(Command(argv, Path("/"), self._variables))
        except StageFailure as failure:
            category = failure.category or "dependency"
            return Finding("error", category, failure.reason, failure.fix if category == "container" else fix)
        if status == 0 and (answer := output.partition(_MARK)[2]):
            missing, versions = json.loads(answer.splitlines()[0])
            return missing, versions
        ending = f"gave no answer in {_SECONDS_TO_ANSWER:g} s" if status is None else describe_exit(status)
        said = output.strip().rpartition("\n")[2][:200]
        message = f"Asked for its modules, {self.program} {ending}{f': {said}' if said else '.'}"
        return Finding("error", "dependency", message, fix)

    def _output_of(self, command: Command) -> tuple[int | None, str]:
        with tempfile.TemporaryDirectory() as folder, closing(StageLog(Path(folder, "survey.log"))) as log:
            process = self._containers.executor(gpu_uuids=[], mounts=[]).start(command, log)
            try:
                return process.wait(_SECONDS_TO_ANSWER), log.path.read_text(errors="replace")
            finally:
                process.stop()


def check_our_modules(modules: Iterable[str]) -> Iterator[Finding]:
    """The build and the comparison run in our own environment, wherever the harness does."""
    if missing := missing_modules(modules):
        message = f"The `reference` extra is not installed: {', '.join(missing)} cannot be found."
        yield Finding("error", "dependency", message, _INSTALL_EXTRA)
