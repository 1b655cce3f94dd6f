"""Divides a lab's night into jobs: which kind of GPU is tested where."""

from collections.abc import Sequence
from dataclasses import dataclass

from mlconform.catalog.gpus import find_gpu, require_gpu, satisfies, slugify
from mlconform.errors import InputError, suggest
from mlconform.lab.labfile import Lab

_LIST_HOSTS = 'List each host as [host.NAME] with a line such as gpus = ["h100"]'


@dataclass(frozen=True)
class Assignment:
    gpu: str  # A slug.
    host: str | None = None  # `None` leaves the choice to the scheduler.

    def __str__(self) -> str:
        return f"{self.gpu} on {self.host or 'any node'}"

    @property
    def label(self) -> str:
        """A file name. No slug or host name holds an `@`, so no two are equal."""
        return f"{self.gpu}@{self.host}" if self.host else self.gpu


def slug_of(spelling: str) -> str:
    return gpu.slug if (gpu := find_gpu(spelling)) else slugify(spelling)


def assign(lab: Lab, *, hosts: Sequence[str] = (), gpus: Sequence[str] = ()) -> list[Assignment]:
    """One for each kind of GPU of each listed host, and of `[slurm]`. `hosts` and `gpus` narrow that down.

    A kind in `gpus` that the lab file does not list is assigned to no host in particular.
    """
    listed = []
    for name in _chosen_hosts(lab, hosts):
        if not lab.hosts[name].gpus:
            raise InputError(f'{lab.path} [host.{name}]: `gpus` is empty. List its GPUs, or "cpu".')
        listed += [Assignment(slug_of(spelling), name) for spelling in lab.hosts[name].gpus]
    if lab.slurm and not hosts:
        listed += [Assignment(slug_of(spelling)) for spelling in lab.slurm.gpus]

    chosen = [] if gpus else listed
    for spelling in gpus:
        if matching := [each for each in listed if _answers_to(each.gpu, spelling)]:
            chosen += matching
        elif hosts:
            raise InputError(f"--gpu: {lab.path} lists no {spelling} for {', '.join(hosts)}. Choose another.")
        else:
            chosen.append(Assignment(require_gpu(spelling).slug))
    if not chosen:
        where = f"{lab.path} lists no host and no GPU" if lab.path else "There is no lab.toml here"
        raise InputError(f"{where}. {_LIST_HOSTS}, or name kinds with --gpu.")
    return list(dict.fromkeys(chosen))


def gpus_by_host(assignments: Sequence[Assignment]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for assignment in assignments:
        if assignment.host:
            found.setdefault(assignment.host, []).append(assignment.gpu)
    return found


def ci_matrix(lab: Lab, assignments: Sequence[Assignment]) -> list[dict[str, str]]:
    """A CI job for each host: its name, its runner's label, and the value of its `--gpu`."""
    if not (hosts := gpus_by_host(assignments)):
        raise InputError(f"A CI job needs a host, and the lab file lists none for these GPUs. {_LIST_HOSTS}.")
    return [
        {"host": name, "runner": lab.hosts[name].runner or name, "gpus": ",".join(slugs)}
        for name, slugs in hosts.items()
    ]


def _chosen_hosts(lab: Lab, wanted: Sequence[str]) -> list[str]:
    names = {name.lower(): name for name in lab.hosts}
    for name in wanted:
        if name.lower() not in names:
            advice = suggest(name, lab.hosts) if lab.hosts else f"{_LIST_HOSTS}."
            raise InputError(f"--host: '{name}' is not in the lab file. {advice}")
    return [names[name.lower()] for name in wanted] or list(lab.hosts)


def _answers_to(slug: str, spelling: str) -> bool:
    gpu = find_gpu(slug)
    return slug == slug_of(spelling) or (gpu is not None and satisfies(gpu, spelling))
