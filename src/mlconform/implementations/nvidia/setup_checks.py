"""What is wrong with the checkout and the scratch folder, configs apart."""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from mlconform.implementations.nvidia import toolchain
from mlconform.implementations.nvidia.advice import setup_advice, severity
from mlconform.implementations.nvidia.environment import missing_modules
from mlconform.implementations.nvidia.gating import doubts
from mlconform.implementations.nvidia.releases import V3_1, V5_1
from mlconform.implementations.nvidia.settings import is_shell_safe
from mlconform.implementations.nvidia.site import Site
from mlconform.implementations.nvidia.workload import NvidiaWorkload
from mlconform.records import Finding


def check_site(site: Site) -> Iterator[Finding]:
    yield from _folders(site)
    if (audit := site.root / "audit.config").exists():
        yield Finding(
            "warning",
            "bad-config",
            f"{audit} is left from a compliance test. LoadGen lets such a file replace every setting; "
            "NVIDIA's code deletes it when it starts.",
            "Delete it, or move it away if you want to keep it.",
        )


def check_workload(workload: NvidiaWorkload) -> Iterator[Finding]:
    yield from _dependencies(workload)
    yield from unbuilt(workload)
    yield from check_leftovers(workload)
    yield from _doubts(workload)


def unbuilt(workload: NvidiaWorkload) -> Iterator[Finding]:
    """What says that `make build` is still to be run for this cell."""
    yield from check_harness(workload)
    yield from _other_products(workload)
    yield from _unfinished(workload)
    yield from _sm_line(workload)


def obstacles(workload: NvidiaWorkload) -> list[str]:
    """What stands between this GPU and the release as it ships, each with its remedy."""
    rebuilds = (f"{finding.message} {toolchain.build_advice(workload)}" for finding in _sm_line(workload))
    return [*(f"{finding.message} {finding.fix}" for finding in _doubts(workload)), *rebuilds]


def unsafe_paths(folders: Iterable[Path]) -> Iterator[str]:
    for folder in folders:
        if not is_shell_safe(folder) and not str(folder).replace("/", "").isalnum():
            yield f"NVIDIA's Makefile pastes {str(folder)!r} into shell lines without quotes."


def _doubts(workload: NvidiaWorkload) -> Iterator[Finding]:
    cell = workload.cell
    for doubt in doubts(workload):
        yield Finding(
            "warning",
            "unsupported-arch" if "need SM" in doubt else "gpu-memory",
            f"With {workload.site.release.name}, {cell.model} {doubt}.",
            f"`mlconform plan --gpu={cell.gpu.slug} --model={cell.model}` compares the releases.",
        )


def _dependencies(workload: NvidiaWorkload) -> Iterator[Finding]:
    site = workload.site
    for name, command in toolchain.dependencies(workload).items():
        # Only `make prebuild` reads mitten's.
        is_read = Path(name).name in site.checkout.text("code/common/paths.py")
        if is_read and not os.path.lexists(site.root / name):
            message = f"{site.root / name} is missing, and the code looks for it when it starts."
            yield Finding(
                severity(_sees_build(site)), "dependency", message, f"Run `{command}` in {site.root}."
            )


def check_harness(workload: NvidiaWorkload) -> Iterator[Finding]:
    site = workload.site
    if not (name := toolchain.harness_binary(workload)):
        return
    path, certain = site.root / name, _sees_build(site)
    if not os.path.lexists(path):
        # v3.1 has not been seen whole, and may name its binaries differently.
        certain &= site.release != V3_1 and not path.parent.is_symlink()
        problem = "is not compiled"
    elif not path.is_symlink() and not (path.stat().st_size and path.stat().st_mode & stat.S_IXUSR):
        problem = "is empty or not executable"
    elif not path.exists() and not site.settings.uses_container:  # A link may lead to a place in the image.
        problem = "is a dangling link"
    else:
        return
    yield Finding(severity(certain), "dependency", f"The harness {path} {problem}.", _build_advice(workload))


def _other_products(workload: NvidiaWorkload) -> Iterator[Finding]:
    site = workload.site
    for name, what in toolchain.other_products(workload).items():
        # From v5.1 the image may supply LoadGen's tools, and a user may have installed the rest elsewhere.
        is_sure = name == "build/inference" and site.release < V5_1
        is_expected = site.checkout.is_whole and (is_sure or _has_upstreams_build(site))
        if is_expected and not os.path.lexists(site.root / name):
            message = f"{site.root / name} ({what}) is missing: `make build` has not made it."
            yield Finding(
                severity(is_sure and _sees_build(site)), "dependency", message, _build_advice(workload)
            )


def _unfinished(workload: NvidiaWorkload) -> Iterator[Finding]:
    """Warnings, since an image may have the packages from elsewhere."""
    site = workload.site
    wheels = toolchain.wheels(workload) if _has_upstreams_build(site) else {}
    lacking = [
        module
        for module, wheel in wheels.items()
        if not any(site.root.glob(wheel)) and not any(site.root.glob(f".llm_*/lib/*/site-packages/{module}"))
    ]
    if lacking and not site.settings.uses_container:
        lacking = missing_modules(site.variables, tuple(lacking))[1]
    if lacking:
        message = f"`make build` has not finished: {site.root / wheels[lacking[0]]} is missing."
        yield Finding("warning", "dependency", message, _build_advice(workload))


def _has_upstreams_build(site: Site) -> bool:
    return site.checkout.is_whole and "build_loadgen" in site.checkout.text("Makefile.build")


def _sm_line(workload: NvidiaWorkload) -> Iterator[Finding]:
    """A warning, since TensorRT-LLM may have been built in another way."""
    site, gpu = workload.site, workload.cell.gpu
    if toolchain.sm_line_command(workload):
        sms = toolchain.compiled_sms(workload)
        fact = f'Makefile.build of {site.release.name} compiles TensorRT-LLM with -a="{sms}"'
    elif sms := toolchain.built_for_others(workload):
        fact = f"{site.root / toolchain.CMAKE_CACHE} says that TensorRT-LLM was built for {sms}"
    else:
        return
    message = f"{fact}, and {gpu.name} is SM {gpu.sm}, so its kernels would not run there."
    yield Finding("warning", "unsupported-arch", message, _build_advice(workload))


def check_leftovers(workload: NvidiaWorkload) -> Iterator[Finding]:
    """From v5.1, upstream takes the folder of a quantization that failed for a finished checkpoint."""
    site = workload.site
    if site.release < V5_1 or not workload.benchmark.llm:
        return
    for log in sorted(site.host_path("build/models").glob("*/*-quantized-modelopt/*/stderr.txt")):
        is_this_models = log.parent.name.replace("_", ".").startswith(workload.cell.model)
        if is_this_models and not any(log.parent.glob("*.safetensors")):
            message = f"{log.parent} is left from a quantization that failed, and would be taken as finished."
            yield Finding(
                "warning", "corrupt-artifact", message, f"Read {log.name} there, then delete the folder."
            )


def _sees_build(site: Site) -> bool:
    return site.is_certain and not site.settings.mounts and not (site.root / "build").is_symlink()


def _build_advice(workload: NvidiaWorkload) -> str:
    return f"{toolchain.build_advice(workload)} {setup_advice(workload)}"


def _folders(site: Site) -> Iterator[Finding]:
    fix = "Give --scratch, or `scratch` in the lab file: the folder with models/ and preprocessed_data/."
    if site.given_scratch is None and site.settings.container:
        message = "No scratch folder is given, so the container's own is used, and its files are not checked."
        yield Finding("warning", "missing-artifact", message, fix)
    elif site.given_scratch is None:
        yield Finding(
            "warning", "missing-artifact", f"No scratch folder is given, so {site.scratch} is used.", fix
        )
    elif not site.scratch.is_dir():
        message = f"The scratch folder {site.scratch} does not exist."
        yield Finding(severity(not site.settings.container), "missing-artifact", message, fix)
    if site.config_dir and not site.config_dir.is_dir():
        message = f"The folder of configs {site.config_dir} does not exist."
        yield Finding(severity(not site.settings.container), "bad-config", message, "Correct `config_dir`.")
    # A container has the checkout at /work, whatever it is called here.
    for folder in (site.scratch, *([] if site.settings.uses_container else [site.root])):
        for message in unsafe_paths([folder]):
            yield Finding(
                severity(site.is_certain and " " in str(folder)),
                "bad-config",
                message,
                "Move it to a path of letters, digits, '.', '_' and '-'.",
            )
