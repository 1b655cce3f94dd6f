"""Recognises a `closed/NVIDIA` folder, and its release."""

import subprocess
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mlconform.errors import InputError
from mlconform.files import read_text
from mlconform.implementations.nvidia.layouts import LAYOUTS, Layout, layout_of
from mlconform.implementations.nvidia.releases import NOT_DRIVEN, RELEASES, Release, find_release

_SUPPORTED = f"mlconform drives {', '.join(RELEASES)}"


@dataclass(frozen=True)
class Checkout:
    root: Path  # The folder with the Makefile.
    release: Release

    @property
    def layout(self) -> Layout:
        return layout_of(self.release)

    @property
    def is_whole(self) -> bool:
        """Whether it has upstream's loader and harness sources, so that we know what it will do.

        A tree that was cut down or rewritten gets warnings where upstream's gets errors.
        """
        return all(
            (self.root / name).is_file() for name in (self.layout.loader, "code/harness/CMakeLists.txt")
        )

    def text(self, name: str) -> str:
        """One of its files, or nothing if that cannot be read."""
        with suppress(InputError):
            return read_text(self.root / name, limit_mib=1)
        return ""

    @cached_property
    def commit(self) -> str | None:
        with suppress(OSError, subprocess.SubprocessError):
            argv = ["git", "-C", str(self.root), "rev-parse", "--short=12", "HEAD"]
            return subprocess.run(argv, capture_output=True, text=True, timeout=5, check=True).stdout.strip()
        return None


def open_checkout(path: Path, release: Release | None = None) -> Checkout:
    """`path` is `closed/NVIDIA`, a copy of it, or the repository. `release` replaces `VERSION`."""
    try:
        if not path.is_dir():
            raise InputError(f"The checkout {path} is not a folder. Check its path.")
        inner = path / "closed" / "NVIDIA"
        root = (inner if inner.is_dir() else path).resolve()
        layout = _layout(root)
    except OSError as error:
        raise InputError(f"The checkout {path} cannot be read: {error.strerror}. Check its rights.") from None
    stated = release or _stated_release(root)
    # Submitters' copies often carry the VERSION of the neighbouring round. The code is what runs.
    return Checkout(root, min(max(stated, layout.since), layout.until))


def _layout(root: Path) -> Layout:
    if (root / "src" / "nv_mlpinf").is_dir():
        raise InputError(
            f"{root} has the layout of v6.1 (src/nv_mlpinf), which is not supported. {NOT_DRIVEN}"
        )
    for layout in LAYOUTS:
        if (root / "Makefile").is_file() and layout.recognises(root):
            return layout
    if (root / "loadgen").is_dir() and (root / "language").is_dir():
        raise InputError(f"{root} is MLCommons' code, not NVIDIA's. Test it with --impl=reference.")
    raise InputError(
        f"{root} has an unknown layout. {_SUPPORTED}: give the path of their closed/NVIDIA folder, which has "
        "a Makefile and either code/actionhandler, or code/ops and code/fields."
    )


def _stated_release(root: Path) -> Release:
    path = root / "VERSION"
    stated = read_text(path, limit_mib=1).strip() if path.exists() else ""
    try:
        return find_release(stated)
    except InputError:
        problem = f"names the unknown release {stated[:20]!r}" if stated else "is missing or empty"
        raise InputError(
            f"{path} {problem}. {_SUPPORTED}; if this tree is one of them, set `release` in the lab file."
        ) from None
