"""The `reference` kind."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from mlconform.catalog import gates
from mlconform.catalog.models import all_models, find_model
from mlconform.catalog.schema import AnswerFormat
from mlconform.errors import StageFailure
from mlconform.execution.container import Containers, Mount
from mlconform.implementations.build_inputs import fingerprint_inputs
from mlconform.implementations.builtin import checkpoints
from mlconform.implementations.builtin.base import device_kind, installed_versions
from mlconform.implementations.builtin.launcher import Launcher
from mlconform.implementations.builtin.models import card_of, engine_gib, source_digest
from mlconform.implementations.data_sets import require_whole_data_set
from mlconform.implementations.job import Cell, Job
from mlconform.implementations.protocol import Implementation, Needs, ProofTerms
from mlconform.implementations.reference import checkout
from mlconform.implementations.reference.call import Call, search_path
from mlconform.implementations.reference.harnesses import Harness, harnesses
from mlconform.implementations.reference.interpreter import EVERY_HARNESS, Interpreter, check_our_modules
from mlconform.implementations.reference.real_inputs import check_scorer, real_inputs
from mlconform.implementations.reference.settings import ReferenceSettings, absolute, paths_by_model
from mlconform.loadgen import logs
from mlconform.loadgen.settings import DEFAULT_QUERIES, MOST_QUERIES, MULTISTREAM_SAMPLES_PER_QUERY
from mlconform.options import Precision, RunOptions, Size
from mlconform.records import Finding, Gpu, Prediction, Stage
from mlconform.redaction import remember_secrets
from mlconform.workloads import contract
from mlconform.workloads.registry import WORKLOADS

_TINY_SERVER_QPS = 10.0
_TINY_IMAGE_VALUES = 64 * 64 * 3
_NAME_WHAT_THEY_SEE = ("resnet50", "retinanet", "3d-unet")
_FULL_ACCURACY_SECONDS = 7 * 86400.0  # The harnesses answer one sample at a time, and GPT-J has 13,368.


class ReferenceHarnesses(Implementation[ReferenceSettings]):
    kind = "reference"
    settings_type = ReferenceSettings
    engine_has_batch_size = False
    takes_precision = True

    def __init__(self, name: str, settings: ReferenceSettings, options: RunOptions, folder: Path) -> None:
        super().__init__(name, settings, options, folder)
        self._models = [find_model(model).name for model in settings.models or all_models()]
        self._root = options.checkout or settings.checkout
        flagged = {find_model(m).name: Path(checkpoints.resolve(w)) for m, w in options.weights.items()}
        self._weights = paths_by_model("weights", settings.weights, self._models, folder) | flagged
        self._data = paths_by_model("data", settings.data, self._models, folder)
        self._containers = Containers(settings, folder)
        self._launcher = Launcher()
        self._fingerprints: dict[str, str] = {}
        if settings.uses_container:
            python, self._variables = settings.python or "python3", settings.env
        else:
            python = settings.python or sys.executable
            python = str(absolute(python, folder)) if "/" in python else python
            self._variables = search_path(python) | settings.env
        self._interpreter = Interpreter(python, self._variables, self._containers)
        remember_secrets(settings.env)

    def offers(self) -> Mapping[str, Sequence[str]]:
        """Also the models that it cannot run, so that their cells say why."""
        return {name: all_models()[name].scenarios for name in self._models}

    def stages(self, cell: Cell) -> Sequence[Stage]:
        """We know the right answers to our own samples, and only a score can judge those to real ones."""
        is_judged = cell.model not in self._data or self._is_scored(cell)
        return (
            ("preflight", "build", "harness", "accuracy") if is_judged else ("preflight", "build", "harness")
        )

    def proof_terms(self, cell: Cell) -> ProofTerms:
        if not (harness := harnesses().get(cell.model)):
            return ProofTerms()
        downloads = "" if self._is_scored(cell) else harness.accuracy_mode_downloads
        return ProofTerms(
            answer_format=self._answer_format(cell),
            accuracy_unscored="" if self._has_real_inputs(cell) else "it takes both --weights and `data`",
            has_accuracy_mode=True,
            accuracy_mode_avoided=downloads and f"in accuracy mode the harness downloads {downloads}",
            known_faults=harness.faults,
            answers_depend_on="" if cell.model in self._weights else card_of(cell.gpu),
        )

    def predict(self, model: str, scenario: str, gpu: Gpu, available: int) -> Prediction:
        size, precision = self._size(model, gpu), self._precision(model, gpu)
        return gates.predict(self.kind, model, scenario, gpu, available, precision=precision, size=size)

    def variant(self, cell: Cell) -> dict[str, str]:
        return {
            "size": self._size(cell.model, cell.gpu),
            "precision": self._precision(cell.model, cell.gpu),
            "weights": str(self._weights.get(cell.model, "seeded")),
            "data": str(self._data.get(cell.model, "synthetic")),
        }

    def versions(self) -> dict[str, str]:
        return {**self._commit, **self._interpreter.versions(), **self._containers.versions()}

    def needs(self, cell: Cell) -> Needs:
        artifacts = real_inputs(cell.model, self._weights.get(cell.model), self._data.get(cell.model))
        is_written = cell.model not in self._weights and self._size(cell.model, cell.gpu) == "full"
        precision = self._precision(cell.model, cell.gpu)
        return Needs(
            list(artifacts), engine_gib=engine_gib(cell.model, "full" if is_written else "tiny", precision)
        )

    def check(self, cell: Cell | None) -> Sequence[Finding]:
        findings = [*checkout.check_root(self._root)]
        findings += self._containers.check(needs_gpu=bool(cell and not cell.gpu.is_cpu))
        findings += check_our_modules(("torch", "accelerate", "pandas"))
        if cell and not findings and cell.model in harnesses():
            findings += self._check_cell(cell)
        return findings

    def default_timeout(self, cell: Cell, stage: Stage) -> float:
        if stage == "accuracy" and self._is_scored(cell):
            return _FULL_ACCURACY_SECONDS
        return 3600.0 if self.options.strict_latency or self._size(cell.model, cell.gpu) == "full" else 600.0

    def default_batch_size(self, cell: Cell) -> int | None:
        harness = harnesses().get(cell.model)
        if harness and any("{batch_size}" in argument for argument in harness.arguments):
            return harness.batch_size or WORKLOADS[cell.model].batch_size
        return None

    def default_queries(self, cell: Cell) -> int:
        harness = harnesses().get(cell.model)
        usual = (harness and (harness.queries or WORKLOADS[cell.model].queries)) or DEFAULT_QUERIES
        # The harnesses pad no batch, so only a full one shows that its size fits.
        batch_size = self._batch_size(cell) if cell.scenario == "Offline" else 1
        return min(max(usual, batch_size), MOST_QUERIES)

    def server_qps(self, cell: Cell) -> float:
        harness = harnesses().get(cell.model)
        return (
            harness.server_qps if harness and self._size(cell.model, cell.gpu) == "full" else _TINY_SERVER_QPS
        )

    def engine_key(self, cell: Cell) -> Mapping[str, str]:
        """Neither the checkout nor the harness's interpreter has any part in a build."""
        if cell.model not in self._fingerprints:
            paths = [artifact.path for artifact in self.needs(cell).artifacts]
            self._fingerprints[cell.model] = fingerprint_inputs([], paths, Path("/"))["inputs"]
        return {
            **self.variant(cell),
            **installed_versions(),
            "source": source_digest(),
            "inputs": self._fingerprints[cell.model],
            "card": card_of(cell.gpu),
        }

    def caches_engines(self, cell: Cell) -> bool:
        return True

    def build(self, job: Job) -> Sequence[Path]:
        data = self._data.get(job.cell.model)
        request = contract.Supply(
            recipe=self._recipe(job.cell),
            device=device_kind(job.cell),
            engine_dir=str(job.engine_dir.absolute()),
            data=str(data) if data else None,
        )
        self._launcher.run(job, request)
        return [job.engine_dir]

    def harness(self, job: Job) -> Path:
        return self._call(job).run_loadgen()

    def accuracy_mode(self, job: Job) -> Path:
        return self.harness(job)

    def accuracy(self, job: Job) -> Path:
        return self._call(job, is_whole=self._is_scored(job.cell)).run_loadgen()

    def judge_accuracy(self, job: Job, results: Path) -> None:
        call = self._call(job, is_whole=self._is_scored(job.cell))
        if call.is_whole:
            require_whole_data_set(results, job.cell.model, job.cell.scenario)
            call.score(results / logs.ACCURACY)
            return
        request = contract.Compare(
            recipe=call.recipe,
            device=device_kind(job.cell),
            engine_dir=str(job.engine_dir.absolute()),
            harness_dir=str(call.harness_dir),
            accuracy_log=str(results.absolute() / logs.ACCURACY),
            answers=self._answer_format(job.cell),
        )
        self._launcher.run(job, request)

    def close(self) -> None:
        self._launcher.close()
        self._containers.close()

    @cached_property
    def _commit(self) -> dict[str, str]:
        return {"commit": checkout.commit_of(self._root)} if self._root else {}

    def _check_cell(self, cell: Cell) -> Iterator[Finding]:
        assert self._root
        harness, title = self._harness(cell), all_models()[cell.model].title
        for name in (harness.script, *harness.copies):
            yield from checkout.check_file(
                self._root, f"{harness.folder}/{name}", f"part of the {title} harness"
            )
        yield from check_our_modules(WORKLOADS[cell.model].libraries)
        yield from self._interpreter.check([*EVERY_HARNESS, *harness.modules], f"the {title} harness")
        weights = self._weights.get(cell.model)
        if weights and not weights.is_absolute():
            message = f"'{weights}' is no file or folder here, and the reference kind downloads nothing."
            yield Finding("error", "missing-artifact", message, "Give --weights the path of a local copy.")
        if cell.model in self._data and not weights and harness.beside_weights:
            message = f"`data` needs the real checkpoint of {title}, whose {harness.beside_weights} reads it."
            yield Finding("error", "bad-config", message, "Add --weights, or remove `data`.")
        if self._is_scored(cell):
            yield from check_scorer(
                harness, self._root, self._data[cell.model], self._interpreter, self.settings.allow_downloads
            )
        yield from self._check_reach(cell)

    def _check_reach(self, cell: Cell) -> Iterator[Finding]:
        """Where a pass would say less than one might think."""
        if "accuracy" not in self.stages(cell):
            message = "The answers to real samples are checked for their form, and not known to be right."
            fix = "Score them with real weights and --full-accuracy, or remove `data` to use ours."
            yield Finding("warning", "accuracy", message, fix)
        offline = self.options.queries or self.default_queries(cell)
        largest = {"Offline": offline, "MultiStream": MULTISTREAM_SAMPLES_PER_QUERY}.get(cell.scenario, 1)
        if cell.batch_size and cell.batch_size > largest:
            message = f"The batch size {cell.batch_size} is not tested: no batch here has over {largest}."
            yield Finding(
                "warning", "bad-config", message, "Test it in Offline, with at least as many queries."
            )

    def _call(self, job: Job, *, is_whole: bool = False) -> Call:
        for finding in checkout.check_root(self._root):  # Reached with --ignore-preflight.
            raise StageFailure(finding.message, category=finding.category, fix=finding.fix)
        assert self._root
        model, harness = job.cell.model, self._harness(job.cell)
        inputs = [self._root, *filter(None, (self._weights.get(model), self._data.get(model)))]
        mounts = [Mount(job.run_dir), *(Mount(path, read_only=True) for path in (job.engine_root, *inputs))]
        return Call(
            job=job,
            harness=harness,
            recipe=self._recipe(job.cell),
            harness_dir=self._root / harness.folder,
            python=self._interpreter.program,
            executor=self._containers.executor(gpu_uuids=[each.uuid for each in job.devices], mounts=mounts),
            variables=self._variables,
            given_data=self._data.get(model),
            is_whole=is_whole,
            may_download=is_whole and self.settings.allow_downloads,
        )

    def _harness(self, cell: Cell) -> Harness:
        if cell.model not in harnesses():  # Reached with --force.
            reason = gates.predict(self.kind, cell.model, cell.scenario, cell.gpu, 1).reason
            raise StageFailure(f"It cannot be forced: {reason}.", category="bad-config", fix="Leave it out.")
        return harnesses()[cell.model]

    def _recipe(self, cell: Cell) -> contract.Recipe:
        self._harness(cell)
        precision, weights = self._precision(cell.model, cell.gpu), self._weights.get(cell.model)
        if precision != "fp32" and self._usual_precision(cell.model) == "fp32":  # Reached with --force.
            reason = f"The harness of {cell.model} has no way to compute in {precision}."
            raise StageFailure(reason, category="bad-config", fix="Leave out --precision.")
        return contract.Recipe(
            model=cell.model,
            size=self._size(cell.model, cell.gpu),
            precision=precision,
            batch_size=self._batch_size(cell),
            weights=str(weights) if weights else None,
        )

    def _answer_format(self, cell: Cell) -> AnswerFormat:
        """MLPerf's, but for what synthetic samples change."""
        form = all_models()[cell.model].answers
        if cell.model in self._data:
            return form
        if self._size(cell.model, cell.gpu) == "tiny":
            length = (_TINY_IMAGE_VALUES,) * 2 if form.kind == "image" else form.length
            form = replace(form, length=length, padded_length={})
        if cell.model not in self._weights:
            return replace(form, may_be_empty=False)
        # A trained model may rightly see the same in every noisy picture. The accuracy stage can tell.
        return replace(form, distinct=MOST_QUERIES) if cell.model in _NAME_WHAT_THEY_SEE else form

    def _batch_size(self, cell: Cell) -> int:
        return cell.batch_size or self.default_batch_size(cell) or 1

    def _has_real_inputs(self, cell: Cell) -> bool:
        return cell.model in self._weights and cell.model in self._data

    def _is_scored(self, cell: Cell) -> bool:
        return self.options.full_accuracy and self._has_real_inputs(cell)

    def _size(self, model: str, gpu: Gpu) -> Size:
        is_real = model in self._weights or model in self._data
        return self.options.size or ("tiny" if gpu.is_cpu and not is_real else "full")

    def _precision(self, model: str, gpu: Gpu) -> Precision:
        return self.options.precision or ("fp32" if gpu.is_cpu else self._usual_precision(model))

    def _usual_precision(self, model: str) -> Precision:
        offers = gates.find_kind(self.kind).offer
        return "fp16" if any(model in o.models and "fp16" in o.precisions for o in offers) else "fp32"
