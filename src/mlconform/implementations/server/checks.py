"""What preflight asks of a `server` entry."""

import shutil
from collections.abc import Iterator
from contextlib import suppress

from mlconform.catalog.models import all_models
from mlconform.errors import StageFailure
from mlconform.execution.container import Containers
from mlconform.implementations.builtin.base import missing_modules
from mlconform.implementations.job import Cell
from mlconform.implementations.server import ports
from mlconform.implementations.server.entry import ServerEntry
from mlconform.records import Finding
from mlconform.workloads.registry import WORKLOADS

_INSTALL = "In a clone of mlconform, with this environment active, run: pip install '.[{}]'"


def of_the_entry(entry: ServerEntry, containers: Containers) -> Iterator[Finding]:
    if missing := missing_modules(("aiohttp", "mlperf_loadgen")):
        message = f"The `server` extra is not installed: {', '.join(missing)} cannot be found."
        yield Finding("error", "dependency", message, _INSTALL.format("server"))
    yield from _key(entry.settings.api_key_env, entry.api_key)
    if entry.url:
        if ports.is_closed_here(entry.url):
            yield Finding(
                "error", "network", f"Nothing listens at {entry.url}.", "Start it, or correct `url`."
            )
        if len(entry.models) > 1:
            message = (
                f"One server at one `url` stands for {len(entry.models)} models, and cannot be them all."
            )
            yield Finding("warning", "bad-config", message, "Give each model an entry of its own.")
        return
    if not entry.cwd.is_dir():
        yield Finding("error", "missing-artifact", f"{entry.cwd} is no folder.", "Correct `cwd`.")
    with suppress(StageFailure):  # `Containers.check` reports it.
        if entry.settings.container and containers.network() != "host":
            message = f"The container {entry.settings.container} has a network of its own."
            yield Finding("error", "container", message, "Start it again with `--network host`.")
    if entry.preset and not entry.settings.uses_container:
        fix = f"To get it, {entry.preset.install}. Or name it with `executable` in the lab file."
        if "/" not in (name := entry.executable()) and not shutil.which(name):
            yield Finding("error", "dependency", f"{name} is not on PATH.", fix)
        elif entry.is_in_our_environment and (missing := missing_modules(entry.preset.modules)):
            yield Finding("error", "dependency", f"{name} cannot serve without {', '.join(missing)}.", fix)


def of_a_cell(entry: ServerEntry, cell: Cell) -> Iterator[Finding]:
    model, options = cell.model, entry.options
    if entry.seeds(model):
        if model not in WORKLOADS:  # Reached with --force.
            yield Finding("error", "missing-artifact", f"{model} cannot be seeded.", "Give it --weights.")
        if missing := missing_modules(entry.modules_to_seed()):
            message = f"Seeding a model takes the `builtin` extra, and {', '.join(missing)} cannot be found."
            yield Finding(
                "error", "dependency", message, f"Give it `weights`. Or: {_INSTALL.format('builtin')}"
            )
    elif entry.reads_gguf and entry.checkpoints[model].is_folder:
        message = f"llama.cpp reads a GGUF file, and {entry.checkpoints[model].path} is a folder."
        yield Finding(
            "error", "bad-config", message, "Name the .gguf file, or convert with convert_hf_to_gguf.py."
        )
    if model in entry.checkpoints and (reason := entry.why_not_eager(model)).endswith("is not installed"):
        message = f"The answers will not be compared with the eager model: {reason}."
        yield Finding("warning", "dependency", message, _INSTALL.format("builtin"))
    idle = [
        *(["--precision"] if options.precision and not entry.sets_precision(model) else []),
        *(["--size"] if options.size and not entry.seeds(model) else []),
    ]
    if idle:
        message = f"{' and '.join(idle)} cannot change what this server runs."
        yield Finding(
            "warning", "bad-config", message, "Leave it out, or choose that in the server's own way."
        )
    if (longest := entry.longest_prompt(model)) < (wanted := all_models()[model].longest_prompt or 0):
        message = f"The context has room for prompts of only {longest} tokens, and MLPerf's reach {wanted}."
        yield Finding(
            "warning", "bad-config", message, "Raise `context`, or use weights that have a longer one."
        )


def _key(variable: str | None, key: str) -> Iterator[Finding]:
    if variable is None:
        return
    if not (key and key.isascii() and key.isprintable()):
        # What is no variable's usual name may be the key itself.
        name = variable if variable.isupper() else "The variable"
        problem = "holds characters that no key has" if key else "is not set"
        fix = "Export the key under that name. `api_key_env` is the variable's name, and never the key."
        yield Finding("error", "bad-config", f"{name}, which `api_key_env` names, {problem}.", fix)
