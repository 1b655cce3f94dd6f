"""How far a user has got with NVIDIA's container, as far as the container engine and `python3` can tell."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from mlconform.errors import StageFailure
from mlconform.execution.container import Containers, ContainerSettings
from mlconform.implementations.nvidia import host_checks, toolchain
from mlconform.implementations.nvidia.releases import V6_0
from mlconform.implementations.nvidia.workload import NvidiaWorkload


@dataclass(frozen=True)
class ContainerState:
    name: str  # Of the container that the steps start.
    image: str  # The one that they keep it as.
    runs_here: bool = False  # This is NVIDIA's container already, or a host with all that it has.
    is_open: bool = False
    has_image: bool = False
    is_image_stale: bool = False  # It is older than the build, which installs into the container.
    engine_problem: str = ""  # Why the last three are not known.


def container_state(workload: NvidiaWorkload) -> ContainerState:
    site, settings = workload.site, workload.site.settings
    # It is the host name too, so it has no dot.
    name = settings.container or f"mlperf-{site.release.name.replace('.', '-')}"
    ours = f"mlperf-inference:mlconform-{site.release.name}" + f"-{workload.cell.model}" * (
        site.release >= V6_0
    )
    image = settings.image or ours
    if not site.root.exists():
        return ContainerState(name, image)
    if not settings.uses_container and not host_checks.lacking_on_host(site)[1]:
        return ContainerState(name, image, runs_here=True)
    try:
        with closing(Containers(ContainerSettings(image=image), Path())) as containers:
            made = containers.image_time()
    except StageFailure as failure:
        return ContainerState(name, image, engine_problem=f"{failure.reason} {failure.fix}")
    with closing(Containers(ContainerSettings(container=name), Path())) as containers:
        is_open = not containers.check(needs_gpu=False)
    # An image of the user's own may have got its packages in another way.
    is_stale = made is not None and image == ours and _build_time(workload) > made + 1
    return ContainerState(name, image, is_open=is_open, has_image=made is not None, is_image_stale=is_stale)


def _build_time(workload: NvidiaWorkload) -> float:
    patterns = filter(None, [toolchain.harness_binary(workload), *toolchain.wheels(workload).values()])
    products = (path for pattern in patterns for path in workload.site.root.glob(pattern))
    return max((path.lstat().st_mtime for path in products), default=0.0)
