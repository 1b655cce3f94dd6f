"""A checkout of mlcommons/inference."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mlconform.implementations.reference.harnesses import harnesses
from mlconform.records import Finding

_CLONE = "git clone --depth=1 https://github.com/mlcommons/inference"
_GIT_SECONDS = 20


def check_root(root: Path | None) -> Iterator[Finding]:
    fix = f"Run `{_CLONE}`, and give that folder as --checkout or as `checkout` in the lab file."
    # Unlike Path's methods, these functions answer for a folder that may not be read.
    if root is None:
        yield Finding("error", "bad-config", "No checkout of MLCommons' code is given.", fix)
    elif not os.path.isdir(root):  # noqa: PTH112
        yield Finding("error", "bad-config", f"The checkout {root} is not a folder.", fix)
    elif not os.access(root, os.R_OK | os.X_OK):
        yield Finding("error", "permission", f"{root} cannot be read.", "Give this user the right to.")
    elif not _has_a_harness(root):
        if top := next(filter(_has_a_harness, (*root.parents, root / "inference")), None):
            fix = f"Give the top of the repository, {top}."
        elif os.path.isdir(root / "closed") or os.path.isdir(root / "code"):  # noqa: PTH112
            fix = f"For NVIDIA's code, use --impl=nvidia. For MLCommons': {fix}"
        message = f"{root} is not a checkout of mlcommons/inference: it has none of the harnesses."
        yield Finding("error", "bad-config", message, fix)


def check_file(root: Path, name: str, purpose: str) -> Iterator[Finding]:
    if not os.path.exists(root / name):  # noqa: PTH110
        fix = f"Use a whole checkout of a release that has it, such as the latest: `{_CLONE}`."
        yield Finding("error", "bad-config", f"The checkout {root} has no {name}, {purpose}.", fix)


def commit_of(root: Path) -> str:
    """With a word if the harnesses' code differs from it."""
    if not os.path.exists(root / ".git"):  # noqa: PTH110  Or git would answer for a repository above it.
        return "unknown (not a git checkout)"
    git = ["git", "--no-optional-locks", "-C", str(root)]
    code = [f":(glob){harness.folder}/**/*.py" for harness in harnesses().values()]
    with suppress(OSError, subprocess.SubprocessError):
        commit, changes = (
            subprocess.run([*git, *query], capture_output=True, timeout=_GIT_SECONDS, check=True).stdout
            for query in (["rev-parse", "--short=12", "HEAD"], ["status", "--porcelain", "--", *code])
        )
        return commit.decode().strip() + (" with local changes" if changes else "")
    return "unknown (git cannot read the checkout)"


def _has_a_harness(root: Path) -> bool:
    return any(os.path.isfile(root / each.folder / each.script) for each in harnesses().values())  # noqa: PTH113
