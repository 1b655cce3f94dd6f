"""The ordered steps from what a user has to a passing cell. Preflight's own checks say which are done."""

import json
import os
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from mlconform.execution.container import Containers, ContainerSettings
from mlconform.implementations.nvidia import host_checks, setup_checks, toolchain
from mlconform.implementations.nvidia.advice import REGISTER_COMMAND, config_command
from mlconform.implementations.nvidia.artifacts import makers, recipes_for
from mlconform.implementations.nvidia.gating import doubts
from mlconform.implementations.nvidia.releases import V5_1, V6_0
from mlconform.implementations.nvidia.sizing import default_system_name
from mlconform.implementations.nvidia.supplies import Recipe
from mlconform.implementations.nvidia.workload import Workload
from mlconform.implementations.protocol import Artifact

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

    workload: Workload
    entry: LabEntry
    is_sound: Callable[[Artifact], bool]

    def steps(self) -> list[Step]:
        inside = [*self._build(), *self._keep_image(), *self._supplies(), *self._config_by_hand()]
        return [self._release(), *self._clones(), self._container(inside), *inside, self._lab(), self._run()]

    def _release(self) -> Step:
        cell, site = self.workload.cell, self.workload.site
        return Step(
            title=f"Choose release {site.release.name} of NVIDIA's code",
            command=f"mlconform plan --gpu={cell.gpu.slug} --model={cell.model}"
            + f" --gpu-count={cell.gpu_count}" * (cell.gpu_count > 1),
            done=self._is_cloned,
            note=" ".join(
                [
                    f"The command compares the releases. {site.release.name} needs a driver for CUDA "
                    f"{site.release.cuda}.",
                    *(f"It {doubt}." for doubt in doubts(self.workload)),
                ]
            ),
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
        if self._kept_image and any(step.in_container and not step.done for step in inside):
            gpus = "--runtime=nvidia" if self.workload.cell.gpu.unified_memory else "--gpus=all"
            return Step(
                title="Open a shell in the image that `make prebuild` began",
                command=f"docker run --rm -it --name={self._container_name} {gpus} --network=host "
                f"--shm-size=32g --user=$(id -u) -w /work -v {root}:/work -v {scratch}:{scratch} "
                f"-e MLPERF_SCRATCH_PATH={scratch} {_quoted(self._image)} bash",
                done=False,
            )
        title, done = "Build NVIDIA's image, and open a shell in it", self._is_prepared or self._is_built
        if (variables := toolchain.image_variables(self.workload)) is None:
            note = f"{site.release.name} has no image for this model. Its README says which one to adapt."
            return Step(title=title, command="", done=done, note=note)
        return Step(
            title=title,
            command=f"mkdir -p {scratch} && (cd {root} && MLPERF_SCRATCH_PATH={scratch} make prebuild "
            f"EXTERNAL_USER=1 ARCH=$(uname -m) DOCKER_NAME={self._container_name}{variables})",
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
            done=self._is_built,
            in_container=True,
            note="It clones and compiles TensorRT-LLM, which can take hours." * is_slow,
        )

    def _keep_image(self) -> Iterator[Step]:
        if not (self._runs_here or self.workload.site.settings.container):
            yield Step(
                title="Keep the container as an image",
                command=f"docker commit {self._container_name} {_quoted(self._image)}",
                done=self._kept_image and self._is_built,
                note="Run it in a second terminal, while the container's shell is open. The build installs "
                "packages into the container, so if that has ended, open it and build again.",
            )

    def _supplies(self) -> Iterator[Step]:
        recipes, made_by = recipes_for(self.workload), makers(self.workload)

        def is_made(recipe: Recipe) -> bool | None:
            """`None` if preflight looks for none of its files."""
            own = [
                artifact
                for artifact, maker in made_by.items()
                if maker == recipe or (maker is None and artifact.purpose.endswith(recipe.kind))
            ]
            return all(self.is_sound(replace(each, certain=True)) for each in own) if own else None

        quantized = [is_made(recipe) for recipe in recipes if recipe.kind == "quantize"]
        for recipe in recipes:
            paths = [self.workload.site.host_path(path) for path in recipe.paths]
            is_all_there = bool(paths) and all(map(os.path.exists, paths))
            if (done := is_made(recipe)) is None:  # A source is of no more use once it has been quantized.
                done = is_all_there or any(quantized)
            elif not all(quantized):  # Quantizing reads more than a run does.
                done = done and is_all_there
            yield Step(
                title=recipe.title,
                command=recipe.command,
                done=done,
                in_container=True,
                download_gb=recipe.download_gb,
                note=recipe.note,
            )

    def _config_by_hand(self) -> Iterator[Step]:
        workload, site = self.workload, self.workload.site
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
        lines += [f"gpu_count = {cell.gpu_count}"] * (cell.gpu_count > 1 and self.workload.benchmark.llm)
        lines += [f'models = ["{cell.model}"]'] * (site.release >= V6_0 or cell.gpu_count > 1)
        container = [f'image = "{self._image}"']
        container += host_checks.RIGHTS if cell.gpu.sm in _SETS_BOOST_SLIDER else ()
        container += ['runtime = "nvidia"'] * (cell.gpu.unified_memory and site.release < V5_1)
        container += ['network = "host"'] * (site.release >= V5_1)  # A first run installs packages.
        if self.entry.exists and not (self._runs_here or site.settings.uses_container):
            note = f"The entry runs on this host, which lacks TensorRT. Add to it: {', '.join(container)}."
            return Step(title=f"Name the image in {self.entry.path}", command="", done=False, note=note)
        table = "\n".join(
            ["", f'[impl."{self.entry.name}"]', *lines, *([] if self._runs_here else container)]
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
    def _runs_here(self) -> bool:
        """Whether this is NVIDIA's container already, or a host with all that it has."""
        site = self.workload.site
        return (
            self._is_cloned and not site.settings.uses_container and not host_checks.lacking_on_host(site)[1]
        )

    @cached_property
    def _kept_image(self) -> bool:
        is_wanted = self._is_cloned and not (self._runs_here or self.workload.site.settings.container)
        return is_wanted and _is_there(ContainerSettings(image=self._image))

    @property
    def _is_prepared(self) -> bool:
        name = self.workload.site.settings.container
        return (
            self._runs_here or self._kept_image or bool(name and _is_there(ContainerSettings(container=name)))
        )

    @property
    def _image(self) -> str:
        site = self.workload.site
        for_model = f"-{self.workload.cell.model}" * (site.release >= V6_0)
        return site.settings.image or f"mlperf-inference:mlconform-{site.release.name}{for_model}"

    @property
    def _container_name(self) -> str:
        return f"mlperf-{self.workload.site.release.name.replace('.', '-')}"  # It is the host name too.


def _is_there(settings: ContainerSettings) -> bool:
    containers = Containers(settings, Path.cwd())
    try:
        return not containers.check(needs_gpu=False)
    finally:
        containers.close()


def _quoted(word: object) -> str:
    return shlex.quote(str(word))
