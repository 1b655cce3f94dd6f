"""What is wrong with the place where `make` will run: the host's Python, or the container's rights."""

import os
import platform
from collections.abc import Iterator
from pathlib import Path

from mlconform.implementations.nvidia.advice import severity
from mlconform.implementations.nvidia.environment import missing_modules
from mlconform.implementations.nvidia.releases import V4_1, V5_0, V5_1
from mlconform.implementations.nvidia.site import Site
from mlconform.implementations.nvidia.workload import NvidiaWorkload
from mlconform.records import Finding

# Parts of upstream's code, and the environments that it makes in the checkout, have this path built in.
CHECKOUT_IN_CONTAINER = Path("/work")
# The lab file's spelling of what `make prebuild` grants its container.
RIGHTS = (
    'capabilities = ["SYS_ADMIN"]',
    'security_options = ["seccomp=unconfined", "apparmor=unconfined"]',
    "ulimits = { memlock = -1 }",
)

_IMAGE_MODULES = ("tensorrt", "nvmitten")
_HOPPER = 90
_USE_THE_IMAGE = (
    "Name NVIDIA's image as `image` in the lab file, or start the suite inside that container. "
    "`mlconform setup` lists the steps."
)


def lacking_on_host(site: Site) -> tuple[str | None, list[str]]:
    """The Python that the Makefile chooses here, and what it lacks of NVIDIA's image."""
    return missing_modules(site.variables, _IMAGE_MODULES)


def check_python(site: Site) -> Iterator[Finding]:
    if site.settings.uses_container or "which python3" not in site.checkout.text("Makefile.const"):
        return
    python, missing = lacking_on_host(site)
    if missing:
        imported = site.checkout.text("code/common/constants.py") + site.checkout.text(
            "code/common/harness.py"
        )
        found = f"is {python}, which has no {' or '.join(missing)}" if python else "is not there"
        yield Finding(
            severity(site.checkout.is_whole and any(module in imported for module in missing)),
            "dependency",
            f"NVIDIA's Makefile runs the first python3 on PATH, apart from the suite's own. That {found}.",
            _USE_THE_IMAGE,
        )


def check_workload(workload: NvidiaWorkload) -> Iterator[Finding]:
    yield from _rights(workload)
    yield from _network(workload)
    yield from _built_in_path(workload)


def _rights(workload: NvidiaWorkload) -> Iterator[Finding]:
    """Warnings, since a checkout may have been patched, and an engine may grant more by default."""
    settings, release, sm = workload.site.settings, workload.site.release, workload.cell.gpu.sm
    if not settings.image or settings.privileged:
        return
    granted = {name.upper().removeprefix("CAP_") for name in settings.capabilities}
    fix = f"Add what NVIDIA's own container has to the lab file's entry: {', '.join(RIGHTS)}."
    is_in_config = sm >= _HOPPER and any(c.get("vboost_slider") is not None for c in workload.configs)
    sets_slider = (release == V4_1 and sm == _HOPPER) or (release == V5_0 and is_in_config)
    if sets_slider and granted.isdisjoint({"SYS_ADMIN", "ALL"}):
        message = (
            f"On {workload.cell.gpu.name} the harness runs `sudo nvidia-smi boost-slider` and stops if that "
            "fails, as it does in a container without SYS_ADMIN."
        )
        yield Finding("warning", "container", message, fix)
    may_bind_memory = "seccomp=unconfined" in settings.security_options or granted & {"SYS_NICE", "ALL"}
    if not may_bind_memory and any(config.get("numa_config") for config in workload.configs):
        message = "The config sets numa_config, and the harness aborts where seccomp refuses set_mempolicy."
        yield Finding("warning", "container", message, fix)


def _network(workload: NvidiaWorkload) -> Iterator[Finding]:
    site = workload.site
    name = "llm" if workload.benchmark.uses_trtllm else workload.benchmark.name
    environment = site.root / f".{name}_{platform.machine()}"
    installs = site.release == V5_1 and site.checkout.text(
        f"docker/common/requirements/requirements.{name}.txt"
    )
    if (
        installs
        and site.settings.image
        and site.settings.network == "none"
        and not os.path.lexists(environment)
    ):
        message = f"The first run installs packages into {environment}, and the container has no network."
        yield Finding("warning", "network", message, 'Set network = "host" in the lab file\'s entry.')


def _built_in_path(workload: NvidiaWorkload) -> Iterator[Finding]:
    site = workload.site
    builder = "code/whisper/tensorrt" if workload.cell.model == "whisper" else "code/llmlib"
    is_used = (workload.cell.model == "whisper" or workload.needs_server) and not site.settings.uses_container
    path = CHECKOUT_IN_CONTAINER / builder
    if is_used and str(path) in site.checkout.text(f"{builder}/builder.py") and not os.path.lexists(path):
        message = (
            f"{site.root / builder / 'builder.py'} looks for its scripts in {path}, wherever the checkout is."
        )
        fix = f"{_USE_THE_IMAGE} Or make {CHECKOUT_IN_CONTAINER} a link to the checkout."
        yield Finding("warning", "missing-artifact", message, fix)
