"""What stops upstream from importing a user's `custom.py`, whichever of its configs is wanted."""

import ast
import builtins
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from mlconform.errors import InputError, suggest
from mlconform.implementations.nvidia.advice import REGISTER_COMMAND, severity
from mlconform.implementations.nvidia.configs import Config, ConfigFile
from mlconform.implementations.nvidia.releases import BENCHMARKS, V4_1
from mlconform.implementations.nvidia.site import Site
from mlconform.implementations.nvidia.syntax import assignment, last_name, parse_file
from mlconform.records import Finding

_DEFAULT_HARNESS = {benchmark.name: benchmark.harness for benchmark in BENCHMARKS.values()}
_NOT_FIELDS = {"benchmark", "scenario", "system", "action", "harness_type"}
_DEEPEST_IMPORT = 5


def check_classes(site: Site, file: ConfigFile) -> Iterator[Finding]:
    assert file.source
    classes = [statement for statement in file.source.body if isinstance(statement, ast.ClassDef)]
    yield from _unregistered_systems(site, file)
    yield from _duplicates(site, file)
    yield from _undefined_names(site, file, classes)
    if site.checkout.is_whole:
        yield from _wrong_harness(file, classes)
        yield from _unknown_fields(site, file, classes)
    yield from _never_registered(file, classes)


def _pair(file: ConfigFile) -> tuple[str, str]:
    """Its benchmark and its scenario."""
    return file.path.parent.parent.name, file.path.parent.name


def _unregistered_systems(site: Site, file: ConfigFile) -> Iterator[Finding]:
    known = site.systems
    settings = {
        c.system: c.settings["system"]
        for c in file.configs
        if c.system not in ("", site.layout.any_system, *known.by_name)
    }
    for name, setting in settings.items():
        yield Finding(
            severity(known.is_complete and site.is_certain and file.is_exact),
            "unknown-system",
            f"{setting.path}:{setting.line} is for the system {name}, which is not registered in "
            f"{known.custom_list}.",
            f"Run `{REGISTER_COMMAND}` in the checkout and give that name, or correct the name.",
        )


def _duplicates(site: Site, file: ConfigFile) -> Iterator[Finding]:
    earlier: dict[object, Config] = {}
    for config in (config for each in site.config_files(*_pair(file)) for config in each.configs):
        if not (config.is_exact and config.system):
            continue
        first = earlier.setdefault((config.system, config.variant), config)
        if first is config or config.path != file.path:
            continue
        if first.path == file.path:
            what = (
                f"the same config for {config.system} more than once, at lines {first.line} and {config.line}"
            )
            fix = "Keep one. Each run of add_custom_system appends its stubs again."
        else:
            what = (
                f"a config for {config.system} at line {config.line}, and {first.path}:{first.line} has one"
            )
            fix = "Delete yours. To change a value of the one that ships, give it in `run_args`."
        yield Finding("error", "bad-config", f"{file.path} registers {what}.", fix)
        return


def _undefined_names(site: Site, file: ConfigFile, classes: Sequence[ast.ClassDef]) -> Iterator[Finding]:
    known = _names_in(site, file.path, file.path.parent)
    if known is None:
        return
    bases = [part for node in classes for part in (*node.bases, *node.decorator_list)]
    # The generator of v4.1 annotates with `Dict`, which its file never imports.
    hints = [s.annotation for node in classes for s in node.body if isinstance(s, ast.AnnAssign)]
    for parts, fix in (
        (bases, "Start the file with `from . import *`, and derive from a class of that package."),
        (hints * ("annotations" not in known), "Delete the `: {}` annotations, in the Triton classes too."),
    ):
        used = (node for part in parts for node in ast.walk(part) if isinstance(node, ast.Name))
        if name := next((n for n in used if n.id not in known and not hasattr(builtins, n.id)), None):
            yield Finding(
                severity(site.checkout.is_whole),
                "bad-config",
                f"{file.path}:{name.lineno} uses `{name.id}` without importing it, so the file raises a "
                "NameError.",
                fix.format(name.id),
            )
            return


@cache  # By site, which reads each file once: every cell asks about the same few modules.
def _names_in(site: Site, path: Path, package: Path, depth: int = 0) -> frozenset[str] | None:
    """Every name that a module binds. `None` if it imports everything from one that we cannot read."""
    try:
        source = parse_file(path)
    except InputError:
        return None
    names: set[str] = set()
    for node in ast.walk(source):
        match node:
            case ast.ImportFrom(module, [ast.alias("*")], level):
                start = (site.root, package, package.parent)[min(level, 2)]
                base = start.joinpath(*(module or "").split("."))
                found = base / "__init__.py" if base.is_dir() else base.with_suffix(".py")
                more = _names_in(site, found, found.parent, depth + 1) if depth < _DEEPEST_IMPORT else None
                if more is None:
                    return None
                names |= more
            case ast.alias(name, asname):
                names.add(asname or name.partition(".")[0])
            case ast.ClassDef(name) | ast.FunctionDef(name) | ast.Name(name, ast.Store()):
                names.add(name)
    return frozenset(names)


def _wrong_harness(file: ConfigFile, classes: Sequence[ast.ClassDef]) -> Iterator[Finding]:
    benchmark, _ = _pair(file)
    wanted = _DEFAULT_HARNESS.get(benchmark)
    for node in (part for each in classes for call in each.decorator_list for part in ast.walk(call)):
        if not (isinstance(node, ast.Attribute) and last_name(node.value) == "HarnessType"):
            continue
        if wanted and node.attr in {"LWIS", "Custom"} - {wanted}:
            message = (
                f"{file.path}:{node.lineno} names HarnessType.{node.attr}, which {benchmark} does not have."
            )
            yield Finding("error", "bad-config", message, f"Write HarnessType.{wanted}.")
            return


def _unknown_fields(site: Site, file: ConfigFile, classes: Sequence[ast.ClassDef]) -> Iterator[Finding]:
    fields = _fields_in(site.root / "code" / "common" / "fields.py")
    for statement in (statement for node in classes if node.decorator_list for statement in node.body):
        name, value = assignment(statement) or ("_", None)
        is_unset = isinstance(value, ast.Constant) and value.value is None
        if fields and not (name.startswith("_") or is_unset or name in fields or name in _NOT_FIELDS):
            yield Finding(
                severity(site.release == V4_1),  # The only one whose loader has been read for this.
                "bad-config",
                f"{file.path}:{statement.lineno} sets `{name}`, which is no field in {site.release.name}.",
                f"Correct it or delete it. {suggest(name, fields)}",
            )


@cache
def _fields_in(path: Path) -> frozenset[str]:
    """Empty if they cannot be read."""
    with suppress(InputError):
        calls = (node for node in ast.walk(parse_file(path)) if isinstance(node, ast.Call))
        names = (call.args[0] for call in calls if last_name(call.func) == "Field" and call.args)
        return frozenset(str(name.value) for name in names if isinstance(name, ast.Constant))
    return frozenset()


def _never_registered(file: ConfigFile, classes: Sequence[ast.ClassDef]) -> Iterator[Finding]:
    assert file.source
    used = {node.id for node in ast.walk(file.source) if isinstance(node, ast.Name)}
    bare = {node.name for node in classes if not node.decorator_list} - used
    for config in file.configs:
        if config.name in bare:
            message = (
                f"{file.path}:{config.line} never registers the class {config.name}, so no run can use it."
            )
            fix = "Put `@ConfigRegistry.register(...)` above it, as `mlconform config` does."
            yield Finding("warning", "bad-config", message, fix)
