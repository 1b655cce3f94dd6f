"""Runs a harness or its scoring script, outside the checkout and away from the network."""

import os
import shutil
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec.structs import replace

from mlconform.catalog.models import find_model
from mlconform.errors import StageFailure
from mlconform.execution.command import Command, Executor
from mlconform.implementations.job import Job
from mlconform.implementations.placeholders import fill, fill_variables
from mlconform.implementations.reference import launch
from mlconform.implementations.reference.harnesses import Harness
from mlconform.implementations.scoring import printed_scores, require_every_score, require_marks
from mlconform.records import Evidence
from mlconform.redaction import printable
from mlconform.workloads import contract

_DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
_OFFLINE = ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_DATASETS_OFFLINE", "HF_EVALUATE_OFFLINE")
_PROXIES = ("http_proxy", "https_proxy", "all_proxy")
_DOWNLOADS_FIX = "Set allow_downloads = true in the lab file's entry, or run without --full-accuracy."


@dataclass(frozen=True)
class Call:
    job: Job
    harness: Harness
    recipe: contract.Recipe
    harness_dir: Path
    python: str
    executor: Executor
    variables: Mapping[str, str]  # The entry's own.
    given_data: Path | None
    is_whole: bool  # Whether it is to run, or to score, the whole of a real data set.
    may_download: bool

    def run_loadgen(self) -> Path:
        job, harness = self.job, self.harness
        # LoadGen crashes if it is told to hold more samples than there are.
        held = min(job.load.held_samples, self._inputs.samples)
        load = job.load if self.is_whole else replace(job.load, samples=held)
        (job.work_dir / contract.USER_CONF).write_text(load.user_conf(loaded_samples=held))
        (log_dir := job.work_dir / contract.LOADGEN_FOLDER).mkdir()
        arguments = [
            f"--scenario={load.loadgen_scenario}",
            *harness.arguments,
            *(harness.on_a_gpu if job.devices else ()),
            *(() if self.given_data else harness.synthetic),
            *(["--accuracy"] if load.mode == "AccuracyOnly" else ()),
        ]
        job.notes += harness.detours
        start = job.log.path.stat().st_size
        launcher = shutil.copyfile(launch.__file__, job.work_dir / "launch.py")  # Where a container sees it.
        self._run([launcher, self.harness_dir / harness.script], arguments, {})
        self._require_no_swallowed_error(start)
        return log_dir

    def score(self, accuracy_log: Path) -> None:
        job, scorer, model = self.job, self.harness.scorer, self.job.cell.model
        start = job.log.path.stat().st_size
        try:
            self._run([self.harness_dir / scorer.script], scorer.arguments, {"accuracy_log": accuracy_log})
        except StageFailure as failure:
            if failure.exit_status and not self.may_download and "evaluate" in scorer.modules:
                job.notes.append(f"{scorer.script} fetches its metric unless it is cached. {_DOWNLOADS_FIX}")
            raise
        scores = printed_scores(job.log.path, start, model)
        require_every_score(scores, model, f"the output of {scorer.script}")
        job.notes += require_marks(scores, model, high_accuracy=False, scenario=job.cell.scenario)

    @cached_property
    def _inputs(self) -> contract.Inputs:
        file = self.job.engine_dir / contract.INPUTS_FILE
        return msgspec.json.decode(file.read_bytes(), type=contract.Inputs)

    def _values(self) -> dict[str, object]:
        job, inputs, recipe = self.job, self._inputs, self.recipe
        return {
            "harness_dir": self.harness_dir,
            "model": job.engine_dir / inputs.model,
            "data": job.engine_dir / inputs.data,
            "given_data": self.given_data,
            "listing": job.engine_dir / (inputs.listing if self.is_whole else inputs.excerpt),
            "samples": inputs.samples,
            "batch_size": recipe.batch_size,
            "precision": recipe.precision,
            "dtype": _DTYPES[recipe.precision],
            "device": "cuda" if job.devices else "cpu",
            "cuda_0": "cuda:0" if job.devices else "cpu",
            "loadgen_model": find_model(recipe.model).loadgen_name_in(job.cell.scenario),
            "token_type": "int64" if job.cell.scenario == "Offline" else "int32",
            "skip_warm_up": int(not job.load.strict_latency),
            "user_conf": job.work_dir / contract.USER_CONF,
            "log_dir": job.work_dir / contract.LOADGEN_FOLDER,
        }

    def _run(self, scripts: Sequence[Path], arguments: Sequence[str], more: Mapping[str, object]) -> None:
        values = {**self._values(), **more}
        argv = [self.python, *map(str, scripts), *fill(arguments, values)]
        with self._working_folder() as folder, _offline() as offline:
            variables = {
                # For so little work, threads only wait for one another.
                **({"OMP_NUM_THREADS": "1"} if self.recipe.size == "tiny" else {}),
                **self.variables,
                **({} if self.may_download else offline),
                **fill_variables(self.harness.env, values),
                "PYTHONDONTWRITEBYTECODE": "1",
            }
            self.job.run(Command(argv, folder, variables), self.executor)

    @contextmanager
    def _working_folder(self) -> Iterator[Path]:
        """Harnesses cache whole data sets there, so it is not kept with the report."""
        folder = self.job.work_dir / contract.WORKING_FILES
        try:
            _copy(self.job.engine_dir / contract.WORKING_FILES, folder)
            for name in self.harness.copies:
                _copy(self.harness_dir / name, folder / name)
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _require_no_swallowed_error(self, start: int) -> None:
        if not (sign := self.harness.swallowed.encode()):
            return
        with self.job.log.path.open("rb") as stream:
            for number, line in enumerate(stream, 1):
                if sign in line and stream.tell() > start:
                    text = printable(line[:2000].decode(errors="replace").strip())
                    raise StageFailure(
                        f"A query failed, and the harness answered it with nothing: {text[-300:]}",
                        otherwise="invalid-run",
                        evidence=[Evidence(number, text)],
                    )


def search_path(python: str) -> dict[str, str]:
    """Upstream's scripts call `python3` by name."""
    if os.sep not in python:
        return {}
    return {"PATH": os.pathsep.join([str(Path(python).parent), os.environ.get("PATH", os.defpath)])}


def _copy(source: Path, target: Path) -> None:
    """Without the modes, since a copy of a read-only checkout could not be removed."""
    target.mkdir()
    for path in sorted(source.rglob("*")):
        copy = target / path.relative_to(source)
        copy.mkdir() if path.is_dir() else shutil.copyfile(path, copy)


@contextmanager
def _offline() -> Iterator[dict[str, str]]:
    """Not every library has an offline mode. The others get a proxy at a port of ours that never listens."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        routes = {**dict.fromkeys(_PROXIES, proxy), "no_proxy": ""}
        yield {**dict.fromkeys(_OFFLINE, "1"), **routes, **{name.upper(): to for name, to in routes.items()}}
