"""The kind `nvidia`: `make generate_engines` is the build, and `make run_harness` the harness."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from mlconform.catalog import gates
from mlconform.catalog.memory import weights_gib
from mlconform.catalog.models import find_model
from mlconform.errors import InputError, StageFailure, suggest
from mlconform.execution.container import Containers, Mount
from mlconform.implementations.data_sets import require_whole_data_set
from mlconform.implementations.job import Cell, Job
from mlconform.implementations.nvidia import config_checks, gating, host_checks, results, setup_checks
from mlconform.implementations.nvidia.artifacts import artifacts
from mlconform.implementations.nvidia.checkout import open_checkout
from mlconform.implementations.nvidia.engines import build_engines, engine_folder, was_built
from mlconform.implementations.nvidia.make import Make
from mlconform.implementations.nvidia.releases import BENCHMARKS, NOT_DRIVEN, find_release
from mlconform.implementations.nvidia.server import FIRST_PORT, server_args, serving
from mlconform.implementations.nvidia.settings import NvidiaSettings, lab_variables, split_run_args
from mlconform.implementations.nvidia.site import Site
from mlconform.implementations.nvidia.starter import fitting_batch_size, starting_precision
from mlconform.implementations.nvidia.workload import NvidiaWorkload
from mlconform.implementations.nvidia.workspace import output_folder
from mlconform.implementations.protocol import Implementation, Needs, ProofTerms
from mlconform.options import RunOptions
from mlconform.records import SCENARIOS, Category, Finding, Gpu, Prediction, Stage

_SLOW_MODELS = ("sdxl", "3d-unet", "whisper", "wan-2.2-t2v-a14b", "qwen3-vl-235b-a22b")


class Nvidia(Implementation[NvidiaSettings]):
    kind = "nvidia"
    settings_type = NvidiaSettings
    needs_gpu = True

    def __init__(self, name: str, settings: NvidiaSettings, options: RunOptions, folder: Path) -> None:
        super().__init__(name, settings, options, folder)
        self._containers = Containers(settings, folder)
        self._offers = _chosen_cells(settings)
        self._stated_release = find_release(settings.release) if settings.release else None
        self._checkout_path = options.checkout or settings.checkout
        self._tensorrt = ""
        # A checkout that is missing on one host must not stop the lab file's other entries there.
        self._site: Site | None = None
        self._problem = "No checkout of NVIDIA's code is given."
        checkout = None
        try:
            checkout = self._checkout_path and open_checkout(self._checkout_path, self._stated_release)
        except InputError as error:
            self._problem = str(error)
        if checkout:
            self._site = Site(
                checkout,
                settings,
                options.scratch or settings.scratch,
                auto_config=options.auto_config,
                is_forced=options.force,
            )
        else:  # Bad keys are refused all the same.
            split_run_args(settings)
            lab_variables(settings)

    @property
    def site(self) -> Site | None:
        """`None` if the checkout cannot be opened."""
        return self._site

    def offers(self) -> Mapping[str, Sequence[str]]:
        """Those of every release, so that a report says which ones this release lacks."""
        return self._offers

    def stages(self, cell: Cell) -> Sequence[Stage]:
        has_engine = self._workload(cell).has_engine if self._site else BENCHMARKS[cell.model].has_engine
        stages: list[Stage] = ["preflight", "build", "harness"] if has_engine else ["preflight", "harness"]
        return [*stages, "accuracy"] if self.options.full_accuracy or self.settings.full_accuracy else stages

    def proof_terms(self, cell: Cell) -> ProofTerms:
        if self._site is None:
            return ProofTerms()
        return ProofTerms(
            settings_out_of_reach=self._site.layout.settings_out_of_reach,
            # Whisper's builder does so unless its config says otherwise, and no flag can.
            rewrites_engine=cell.model == "whisper"
            and self._workload(cell).setting("force_build_engines") is not False,
        )

    def predict(self, model: str, scenario: str, gpu: Gpu, available: int) -> Prediction:
        if self._site is None:
            if self._checkout_path:  # No gate may hide a broken checkout behind a skip.
                return Prediction("untested", self._problem)
            release = self._stated_release.name if self._stated_release else None
            return gates.predict(self.kind, model, scenario, gpu, available, release=release)
        return gating.predict(self._site, Cell(model, scenario, gpu), available)

    def variant(self, cell: Cell) -> dict[str, str]:
        if self._site is None:
            return {}
        workload = self._workload(cell)
        found = {
            "release": self._site.release.name,
            "precision": workload.precision,
            "target": "99.9" if workload.high_accuracy else None,
            "config": workload.generated
            and ("shipped or generated" if workload.shipped_configs else "generated"),
        }
        return {name: value for name, value in found.items() if value}

    def versions(self) -> dict[str, str]:
        found = self._containers.versions()
        if self._site:
            ours = {"release": self._site.release.name, "commit": self._site.checkout.commit}
            found |= {name: value for name, value in (ours | {"tensorrt": self._tensorrt}).items() if value}
        return found

    def side_effects(self) -> Sequence[str]:
        if self._site is None:
            return ()
        effects = [
            "Every stage stops a running CUDA MPS daemon, and some Server builds start one.",
            f"It writes engines to {self._site.root / 'build'}, points the links there at the scratch "
            "folder, and deletes audit.config and accuracy.txt from the checkout.",
        ]
        effects += self._site.layout.side_effects(self._site.release, self.settings.server_port or FIRST_PORT)
        if "maxq" in " ".join(self._site.run_args).lower():
            effects.append("MaxQ changes the GPU's power limit.")
        return effects

    def needs(self, cell: Cell) -> Needs:
        if self._site is None or not self._is_in_release(cell):
            return Needs()
        site, workload = self._site, self._workload(cell)
        precision = workload.precision or starting_precision(cell.model, cell.gpu, site.release)
        # DLRM's tables are no part of its engine, and a new engine takes the place of an old one.
        sized = (
            site.is_certain and workload.has_engine and cell.model != "dlrm-v2" and not was_built(workload)
        )
        is_visible = site.given_scratch or not self.settings.container
        return Needs(
            artifacts=artifacts(workload) if is_visible else (),
            programs=() if self.settings.uses_container else ("make", "bash"),
            writable=(site.root / "build",),
            cuda=None if cell.gpu.unified_memory else site.release.cuda,  # Jetson has a CUDA of its own.
            engine_gib=weights_gib(cell.model, precision) if precision and sized else 0.0,
            engine_folder=engine_folder(workload),
        )

    def check(self, cell: Cell | None) -> Sequence[Finding]:
        findings = self._containers.check(needs_gpu=True)
        if (site := self._site) is None:
            category: Category = (
                "bad-config" if self._checkout_path and self._checkout_path.exists() else "missing-artifact"
            )
            which = "a closed/NVIDIA of v6.0 or earlier" if NOT_DRIVEN in self._problem else "closed/NVIDIA"
            fix = f"Give the path of {which} with --checkout, or as `checkout` in the lab file."
            return [Finding("error", category, self._problem, fix), *findings]
        if cell is None:
            findings += config_checks.check_all_configs(site)
        elif self._is_in_release(cell):
            workload = self._workload(cell)
            findings += [*config_checks.check_workload(workload), *setup_checks.check_workload(workload)]
            findings += host_checks.check_workload(workload)
        return list(
            dict.fromkeys([*findings, *setup_checks.check_site(site), *host_checks.check_python(site)])
        )

    def exclusive_resource(self) -> str | None:
        return f"checkout {self._site.root}" if self._site else None

    def default_timeout(self, cell: Cell, stage: Stage) -> float:
        # A language model may answer thousands of prompts in an accuracy run, on a single small GPU.
        return 24 * 3600.0 if stage == "accuracy" else super().default_timeout(cell, stage)

    def default_batch_size(self, cell: Cell) -> int | None:
        if self._site is None:
            return None
        workload = self._workload(cell)
        precision = workload.precision or starting_precision(cell.model, cell.gpu, self._site.release)
        return workload.configured_batch_size or (fitting_batch_size(cell, precision) if precision else None)

    def server_qps(self, cell: Cell) -> float:
        is_slow = BENCHMARKS[cell.model].llm or cell.model in _SLOW_MODELS
        return self.settings.server_qps or (0.5 if is_slow else 10.0)

    def engine_key(self, cell: Cell) -> Mapping[str, str]:
        """Upstream keeps an engine for each scenario and each system, which includes the number of GPUs."""
        return {"scenario": cell.scenario, "gpus": str(cell.gpu_count), "checkout": str(self._checkout_path)}

    def build(self, job: Job) -> Sequence[Path]:
        return build_engines(self._make(job))

    def harness(self, job: Job) -> Path:
        make = self._make(job)
        with output_folder(job, make.workload.site) as folder, serving(make, folder):
            user_conf = folder / "user.conf"
            if settings := make.workload.site.layout.user_conf(job.load):
                user_conf.write_text(settings)
            args = [*make.workload.load_args(job.load, make.spell(user_conf)), *server_args(make.workload)]
            # Upstream's summary would call any run under ten minutes INVALID.
            make.run("run_harness", args, folder, "NO_DISPLAY_RESULTS=1")
        self._read_results(make)
        if make.workload.site.layout.pads_answers:
            results.require_generated_tokens(job.work_dir, job.cell.model)
        return job.work_dir

    def accuracy(self, job: Job) -> Path:
        make = self._make(job)
        try:
            with output_folder(job, make.workload.site) as folder, serving(make, folder):
                args = [*make.workload.accuracy_args(job.load), *server_args(make.workload)]
                make.run("run_harness", args, folder)
        except StageFailure as failure:
            # From v5.1, make fails when a score is too low. The score is then the better reason.
            metadata = results.read_metadata(job.work_dir)
            if failure.category is None and results.scores_in(metadata):
                results.judge_accuracy(make.workload, metadata)
            raise
        job.notes += results.judge_accuracy(make.workload, self._read_results(make))
        require_whole_data_set(job.work_dir, job.cell.model, job.cell.scenario)
        return job.work_dir

    def close(self) -> None:
        self._containers.close()

    def _workload(self, cell: Cell) -> NvidiaWorkload:
        if self._site is None:
            raise StageFailure(self._problem, category="bad-config", fix="Correct --checkout or `checkout`.")
        return NvidiaWorkload(self._site, cell)

    def _is_in_release(self, cell: Cell) -> bool:
        return bool(self._site and gating.is_in_release(cell, self._site.checkout))

    def _make(self, job: Job) -> Make:
        workload = self._workload(job.cell)
        site = workload.site
        mounts = [Mount(site.root, host_checks.CHECKOUT_IN_CONTAINER)]
        # A user's container may have a scratch folder of its own at that path.
        for folder in (site.scratch, site.config_dir):
            if folder and not folder.is_relative_to(site.root) and folder.exists():
                mounts.append(Mount(folder))
        if site.auto_config and self.settings.image:
            mounts.append(Mount(job.run_dir, read_only=True))
        uuids = [device.uuid for device in job.devices]
        return Make(job, workload, self._containers.executor(gpu_uuids=uuids, mounts=mounts))

    def _read_results(self, make: Make) -> dict[str, object]:
        metadata = results.read_metadata(make.job.work_dir)
        self._tensorrt = str(metadata.get("tensorrt_version") or self._tensorrt)[:40]
        results.require_target(make.workload, metadata)
        return metadata


def _chosen_cells(settings: NvidiaSettings) -> dict[str, tuple[str, ...]]:
    offered = {model: found for model, found in gates.offered("nvidia").items() if model in BENCHMARKS}
    models = list(offered) if settings.models is None else [find_model(name).name for name in settings.models]
    spellings = {scenario.lower(): scenario for scenario in SCENARIOS}
    wanted = [
        name.strip().lower() for name in (SCENARIOS if settings.scenarios is None else settings.scenarios)
    ]
    for name in wanted:
        if name not in spellings:
            raise InputError(f"`scenarios`: '{name}' is not known. {suggest(name, SCENARIOS)}")
    for model in models:
        if model not in offered:
            raise InputError(f"`models`: NVIDIA's Makefile has no {model}. {suggest(model, offered)}")
    chosen = {model: tuple(s for s in offered[model] if s.lower() in wanted) for model in models}
    if not any(chosen.values()):
        raise InputError("`models` and `scenarios` leave nothing to run. Add to them, or remove them.")
    return {model: scenarios for model, scenarios in chosen.items() if scenarios}
