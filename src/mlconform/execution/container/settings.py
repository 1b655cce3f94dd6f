"""The lab file's keys for containers, and the folders that a container is given."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from mlconform.errors import InputError

_WORD = re.compile(r"[^\s\0]+")
_SECURITY_OPTION = re.compile(r"seccomp=unconfined|apparmor=\S+|label=\S+|no-new-privileges(=true|=false)?")
_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?) ?(?:([kmgt])i?)?b?", re.I)


@dataclass(frozen=True)
class Mount:
    source: Path
    target: Path | None = None  # By default the same path as on the host.
    read_only: bool = False


class ContainerSettings(Struct, kw_only=True):
    """The keys of `[impl.NAME]` that choose and shape a container. With neither of the first two, none."""

    image: str | None = None
    container: str | None = None  # A running one of the user's, by name or id.
    user: str | None = None  # By default whoever makes files that belong to the caller.

    mounts: list[str] = []  # "SOURCE[:TARGET][:ro]"
    network: str = "none"
    shm_size: str = "32g"  # A ceiling, not a reservation. NCCL and data loaders fail at the engines' 64 MiB.
    memory: str | None = None
    ipc: Literal["private", "host"] | None = None
    ulimits: dict[str, int] = {}
    capabilities: list[str] = []
    security_options: list[str] = []
    devices: list[str] = []
    privileged: bool = False
    runtime: str | None = None

    @property
    def uses_container(self) -> bool:
        return bool(self.image or self.container)


def check_settings(settings: ContainerSettings) -> None:
    """Refuses keys that would have no effect, since whoever wrote them relies on one."""
    _check_values(settings)
    if settings.image and settings.container:
        raise InputError("`image` and `container` are both given. Keep one.")
    if settings.image:
        return
    defaults = msgspec.structs.asdict(ContainerSettings(container=settings.container))
    defaults["network"] = next(f.default for f in msgspec.structs.fields(settings) if f.name == "network")
    for key, default in defaults.items():
        if getattr(settings, key) != default and not (key == "user" and settings.container):
            remedy = "give it when you start that container" if settings.container else "add `image`"
            raise InputError(
                f"`{key}` only applies to a container made from `image`. Remove it, or {remedy}."
            )


def _check_values(settings: ContainerSettings) -> None:
    for key in ("image", "container", "user", "network", "runtime"):
        if (value := getattr(settings, key)) is not None and not _WORD.fullmatch(value):
            raise InputError(
                f"`{key}`: {value!r} is not a name. Write one without spaces, or remove the key."
            )
    for option in settings.security_options:
        if not _SECURITY_OPTION.fullmatch(option):
            raise InputError(
                f"`security_options`: {option!r} is not known. Choose from seccomp=unconfined, "
                "apparmor=PROFILE, label=OPTION and no-new-privileges."
            )
    size_in_bytes("shm_size", settings.shm_size)
    size_in_bytes("memory", settings.memory or "0")


def size_in_bytes(key: str, text: str) -> int:
    if not (match := _SIZE.fullmatch(text.strip())):
        raise InputError(f'`{key}`: \'{text}\' is not a size. Write it like "512m" or "32g".')
    return int(float(match[1]) * 1024 ** " kmgt".index((match[2] or " ").lower()))


def parse_mount(text: str, folder: Path) -> Mount:
    """Reads Docker's `-v` form. A relative source is taken from `folder`."""
    source, *rest = text.strip().split(":")
    mode = rest.pop().lower() if rest and rest[-1].lower() in ("ro", "rw") else "rw"
    if not source or "\0" in text or len(rest) > 1 or not all(part.startswith("/") for part in rest):
        raise InputError(
            f'`mounts`: {text!r} is not understood. Write "SOURCE" or "SOURCE:/TARGET", '
            'with ":ro" after it for read-only.'
        )
    try:
        path = folder / Path(source).expanduser()
    except RuntimeError:
        raise InputError(f"`mounts`: the home folder in {text!r} is not known. Write it in full.") from None
    return Mount(path, Path(rest[0]) if rest else None, mode == "ro")
