"""The ordered steps from what a user has to a passing cell. Preflight's own checks say which are done."""

import json
import os
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from mlconform.implementations.nvidia import config_checks, host_checks, setup_checks, toolchain
from mlconform.implementations.nvidia.advice import REGISTER_COMMAND, config_command
from mlconform.implementations.nvidia.artifacts import makers, recipes_for
from mlconform.implementations.nvidia.container_state import ContainerState, container_state
from mlconform.implementations.nvidia.gating import doubts
from mlconform.implementations.nvidia.releases import V3_1, V4_1, V5_0, V5_1, V6_0
from mlconform.implementations.nvidia.sizing import default_system_name
from mlconform.implementations.nvidia.supplies import Recipe
from mlconform.implementations.nvidia.workload import NvidiaWorkload
from mlconform.implementations.protocol import Artifact
from mlconform.records import Finding

_SETS_BOOST_SLIDER = (90, 100, 103)


class Step(Struct, kw_only=True):
    title: str
    command: str  # For bash. Empty if no command can do it; the note then says what does.
    done: bool
    in_container: bool = False  # Whether it runs in NVIDIA's container, in /work, or else on the host.
    download_gb: float | None = None
    note: str = ""


@dataclass(frozen=True)
class LabEntry:
    path: Path  # Of the lab file, which need not exist yet.
    name: str
    exists: bool


@dataclass
class Route:
    """`workload` is of a site with `auto_config`, whose checkout need not exist."""

    workload: NvidiaWorkload
    entry: LabEntry
    check_artifact: Callable[[Artifact], list[Finding]]

    def steps(self) -> list[Step]:
        inside = [*self._build(), *self._keep_image(), *self._supplies(), *self._config()]
        return [self._release(), *self._clones(), self._container(inside), *inside, self._lab(), self._run()]

    def _release(self) -> Step:
        cell, site = self.workload.cell, self.workload.site
        notes = [
            "The command compares the releases.",
            "These steps have been checked furthest on v4.1." * (site.release == V4_1),
            "mlconform has never run this release's own code." * (site.release in (V3_1, V5_0)),
            f"{site.release.name} needs a driver for CUDA {site.release.cuda}.",
            *(f"It {doubt}." for doubt in doubts(self.workload)),
        ]
        return Step(
            title=f"Choose release {site.release.name} of NVIDIA's code",
            command=f"mlconform plan --gpu={cell.gpu.slug} --model={cell.model}"
            + f" --gpu-count={cell.gpu_count}" * (cell.gpu_count > 1),
            done=self._is_cloned,
            note=" ".join(filter(None, notes)),
        )

    def _clones(self) -> Iterator[Step]:
        site = self.workload.site
        is_inner = site.root.parts[-2:] == ("closed", "NVIDIA")
        folder = _quoted(site.root.parent.parent if is_inner else site.root)
        address = f"https://github.com/mlcommons/inference_results_{site.release.name}.git"
        yield Step(
            title="Clone NVIDIA's folder of the results repository",
            command=f"git clone --depth 1 --filter=blob:none --sparse {address} {folder} && "
            f"git -C {folder} sparse-checkout set closed/NVIDIA",
            done=self._is_cloned,
        )
        for name, command in toolchain.dependencies(self.workload).items():
            yield Step(
                title=f"Clone {name}, which the published tree leaves out",
                command=f"(cd {_quoted(site.root)} && {command})",
                done=os.path.lexists(site.root / name),
            )

    def _container(self, inside: list[Step]) -> Step:
        site = self.workload.site
        root, scratch = _quoted(site.root), _quoted(site.scratch)
        state = self._state
        is_wanted = any(step.in_container and not step.done for step in inside)
        if state.has_image and not state.is_open and is_wanted:
            gpus = "--runtime=nvidia" if self.workload.cell.gpu.unified_memory else "--gpus=all"
            return Step(
                title="Open a shell in the image that `make prebuild` began",
                command=f"docker run --rm -it --name={self._state.name} {gpus} --network=host "
                f"--shm-size=32g --user=$(id -u) -w /work -v {root}:/work -v {scratch}:{scratch} "
                f"-e MLPERF_SCRATCH_PATH={scratch} {_quoted(self._state.image)} bash",
                done=False,
            )
        title = "Build NVIDIA's image, and open a shell in it"
        done = state.runs_here or state.is_open or state.has_image
        done |= bool(state.engine_problem) and self._is_built
        if (variables := toolchain.image_variables(self.workload)) is None:
            note = f"{site.release.name} has no image for this model. Its README says which one to adapt."
            return Step(title=title, command="", done=done, note=note)
        return Step(
            title=title,
            command=f"mkdir -p {scratch} && (cd {root} && MLPERF_SCRATCH_PATH={scratch} make prebuild "
            f"EXTERNAL_USER=1 ARCH=$(uname -m) DOCKER_NAME={self._state.name}{variables})",
            done=done,
            note="It needs Docker with NVIDIA's container toolkit, and a user other than root. Leave the "
            "shell open: the container is deleted when it ends.",
        )

    def _build(self) -> Iterator[Step]:
        workload = self.workload
        pending = toolchain.sm_line_command(workload)
        if command := pending or toolchain.sm_line_command(workload, as_shipped=True):
            yield Step(
                title=f"Add SM {workload.cell.gpu.sm} to the Makefile's line for TensorRT-LLM",
                command=command,
                done=not pending,
                in_container=True,
                note=f"As it ships, TensorRT-LLM is compiled without kernels for {workload.cell.gpu.name}.",
            )
        is_slow = workload.benchmark.uses_trtllm and workload.site.release < V6_0
        yield Step(
            title="Build what the harness needs",
            command=toolchain.build_command(workload),
            done=self._is_built and self._has_packages,
            in_container=True,
            note="It clones and compiles TensorRT-LLM, which can take hours." * is_slow,
        )

    def _keep_image(self) -> Iterator[Step]:
        state = self._state
        if state.runs_here or self.workload.site.settings.container:
            return
        note = (
            "Run it in a second terminal, while the container's shell is open: the build installs packages "
            "into the container, and they end with it."
        )
        yield Step(
            title="Keep the container as an image",
            command=f"docker commit {state.name} {_quoted(state.image)}",
            done=state.has_image and self._is_built and not state.is_image_stale,
            note=f"{note} {state.engine_problem}".strip(),
        )

    def _supplies(self) -> Iterator[Step]:
        recipes, made_by = recipes_for(self.workload), makers(self.workload)

        def problems_of(recipe: Recipe) -> list[Finding] | None:
            """`None` if preflight looks for none of its files."""
            own = [
                replace(artifact, certain=True)
                for artifact, maker in made_by.items()
                if maker == recipe or (maker is None and artifact.purpose.endswith(recipe.kind))
            ]
            errors = [f for artifact in own for f in self.check_artifact(artifact) if f.severity == "error"]
            return errors if own else None

        problems = {recipe: problems_of(recipe) for recipe in recipes}
        quantized = [problems[recipe] == [] for recipe in recipes if recipe.kind == "quantize"]
        for recipe in recipes:
            paths = [self.workload.site.host_path(path) for path in recipe.paths]
            is_all_there = bool(paths) and all(map(os.path.exists, paths))
            if problems[recipe] is None:  # A source is of no more use once it has been quantized.
                done = is_all_there or any(quantized)
            else:  # Quantizing reads more than a run does.
                done = not problems[recipe] and (is_all_there or all(quantized))
            # Upstream's scripts skip a file that is there.
            damage = [f for f in problems[recipe] or () if f.category == "corrupt-artifact"][:1]
            yield Step(
                title=recipe.title,
                command=recipe.command,
                done=done,
                in_container=True,
                download_gb=recipe.download_gb,
                note=" ".join([*(f"{f.message} Delete it first." for f in damage), recipe.note]).strip(),
            )

    def _config(self) -> Iterator[Step]:
        workload, site = self.workload, self.workload.site
        own = [f for f in config_checks.check_workload(workload) if f.severity == "error"]
        if own and (workload.found_configs or any(file.is_broken for file in workload.files)):
            note = " ".join(f"{finding.message} {finding.fix}" for finding in own)
            yield Step(title="Mend your config", command="", done=False, note=note)
            return
        if workload.generated or workload.found_configs:
            return
        why = f"--auto-config does not apply: {workload.why_not_generated}."
        if not site.layout.registers_systems:
            note = f"{why} Copy the nearest under configs/, and name its folder as `system_name`."
            yield Step(title="Write a config", command="", done=False, note=note)
            return
        yield Step(
            title="Register this machine",
            command=REGISTER_COMMAND,
            done=any(system.custom for system in workload.systems),
            in_container=True,
            note=f"{why} Name the system {default_system_name(workload.cell)}, and decline the stubs.",
        )
        path = _quoted(site.config_path(workload.name, workload.scenario))
        yield Step(title="Write a config", command=f"{config_command(workload)} >> {path}", done=False)

    def _lab(self) -> Step:
        site, cell = self.workload.site, self.workload.cell
        keys = {"kind": "nvidia", "checkout": str(site.root), "scratch": str(site.scratch)}
        lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items()]
        lines += ["auto_config = true"] * bool(self.workload.generated)
        lines += [f"gpu_count = {cell.gpu_count}"] * (cell.gpu_count > 1)
        lines += [f'models = ["{cell.model}"]'] * (site.release >= V6_0 or cell.gpu_count > 1)
        container = [f'image = "{self._state.image}"']
        container += host_checks.RIGHTS if cell.gpu.sm in _SETS_BOOST_SLIDER else ()
        container += ['runtime = "nvidia"'] * (cell.gpu.unified_memory and site.release < V5_1)
        container += ['network = "host"'] * (site.release >= V5_1)  # A first run installs packages.
        if self.entry.exists and not (self._state.runs_here or site.settings.uses_container):
            note = f"The entry runs on this host, which lacks TensorRT. Add to it: {', '.join(container)}."
            return Step(title=f"Name the image in {self.entry.path}", command="", done=False, note=note)
        table = "\n".join(
            ["", f'[impl."{self.entry.name}"]', *lines, *([] if self._state.runs_here else container)]
        )
        return Step(
            title="Add an entry to the lab file",
            command=f"cat >> {_quoted(self.entry.path)} <<'EOF'\n{table}\nEOF",
            done=self.entry.exists,
        )

    def _run(self) -> Step:
        workload, cell = self.workload, self.workload.cell
        # Only --auto-config is sure to leave no scenario without a config.
        has_all = workload.generated or workload.found_configs
        words = ["-m", cell.model if has_all else f"{cell.model} and {cell.scenario.lower()}"]
        words += [f"--gpu={cell.gpu.slug}", f"--lab={self.entry.path}", f"--impl={self.entry.name}"]
        if self.entry.exists and has_all and not workload.site.settings.auto_config:
            words.append("--auto-config")
        return Step(
            title="Run the suite",
            command=shlex.join(["mlconform", "run", *words]),
            done=False,
            note="In a clone of mlconform, `pytest` takes the same arguments as `mlconform run`.",
        )

    @cached_property
    def _is_cloned(self) -> bool:
        return (self.workload.site.root / "Makefile").is_file()

    @cached_property
    def _is_built(self) -> bool:
        return (self.workload.site.root / "build").is_dir() and not any(setup_checks.unbuilt(self.workload))

    @cached_property
    def _state(self) -> ContainerState:
        return container_state(self.workload)

    @property
    def _has_packages(self) -> bool:
        """Whether what the build installed is still somewhere. Where we cannot tell, we take it to be."""
        state = self._state
        is_kept = state.has_image and not state.is_image_stale
        return state.runs_here or state.is_open or is_kept or bool(state.engine_problem)


def _quoted(word: object) -> str:
    return shlex.quote(str(word))
