"""What preflight asks of real weights and data, and of the script that scores a whole run."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from mlconform.implementations.protocol import Artifact
from mlconform.implementations.reference import checkout
from mlconform.implementations.reference.harnesses import Harness, harnesses
from mlconform.implementations.reference.interpreter import Interpreter
from mlconform.records import Finding

_FORMS = "docs/reference.md lists what each harness reads."


def real_inputs(model: str, weights: Path | None, data: Path | None) -> Iterator[Artifact]:
    if not (harness := harnesses().get(model)):
        return
    if data:
        for path in (data, *(data / name for name in harness.in_data)):
            yield Artifact(path, f"the {model} data set", f"Correct `data`. {_FORMS}")
    if weights and weights.is_absolute():  # Else it is a hub id, which has a finding of its own.
        fix = f"Correct --weights or `weights`. {_FORMS}"
        yield Artifact(weights, f"the {model} checkpoint", fix, is_checkpoint=True)
        if data and harness.beside_weights:
            folder = weights if os.path.isdir(weights) else weights.parent  # noqa: PTH112  It never raises.
            yield Artifact(folder / harness.beside_weights, "needed to read the data set", "Put it there.")


def check_scorer(
    harness: Harness, root: Path, data: Path, interpreter: Interpreter, may_download: bool
) -> Iterator[Finding]:
    scorer, folder = harness.scorer, root / harness.folder
    yield from checkout.check_file(root, f"{harness.folder}/{scorer.script}", "which scores the answers")
    yield from interpreter.check(scorer.modules, scorer.script)
    if scorer.submodule and not any((folder / scorer.submodule).glob("*")):
        update = shlex.join(["git", "-C", str(folder), "submodule", "update", "--init", scorer.submodule])
        message = f"{scorer.script} imports from the submodule {folder / scorer.submodule}, which is empty."
        yield Finding("error", "missing-artifact", message, f"Run: {update}")
    for path in (folder, data) if scorer.calls_a_shell else ():
        if shlex.quote(str(path)) != str(path):
            message = f"{scorer.script} would hand the path {path} to a shell, unquoted."
            yield Finding("error", "bad-config", message, "Give it by a link that has a plain name.")
    if (downloads := harness.accuracy_mode_downloads) and not may_download:
        message = f"In accuracy mode the harness needs {downloads}, and it may not download them."
        fix = "Unless they are cached, set allow_downloads = true in the lab file's entry."
        yield Finding("warning", "network", message, fix)
