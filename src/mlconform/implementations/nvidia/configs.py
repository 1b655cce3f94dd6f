"""Reads benchmark configs, in both of upstream's formats, without importing them."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from mlconform.errors import InputError
from mlconform.implementations.nvidia.syntax import (
    UNKNOWN,
    NotPython,
    assignment,
    evaluate,
    last_name,
    parse_file,
)


@dataclass(frozen=True)
class Setting:
    name: str
    value: object  # Or `UNKNOWN`.
    path: Path
    line: int
    annotated: bool = False  # Upstream's generator annotates every stub that it writes.

    def __str__(self) -> str:
        shown = repr(self.value) if self.value is not UNKNOWN else "..."
        return f"{self.path.name}:{self.line} `{self.name} = {shown[:80]}`"


@dataclass(frozen=True)
class Variant:
    """Upstream's `WorkloadSetting`."""

    harness: str = "custom"  # In lower case. LWIS is merely the custom harness of the vision models.
    high_accuracy: bool = False
    power: str = "maxp"
    label: str = ""  # v5.0 tells further configs of one system apart by a label.


@dataclass(frozen=True)
class Config:
    name: str
    path: Path
    line: int
    system: str
    variant: Variant
    settings: Mapping[str, Setting]  # Inherited ones included.
    is_exact: bool = True  # False if code that we do not follow may change it.

    def get(self, name: str) -> object:
        return self.settings[name].value if name in self.settings else None


@dataclass
class ConfigFile:
    path: Path
    configs: list[Config] = field(default_factory=list)
    source: ast.Module | None = None
    problem: InputError | None = None  # Why there is no source.
    is_exact: bool = True  # False if it may hold configs that we did not find.

    @property
    def is_broken(self) -> bool:
        return isinstance(self.problem, NotPython)


def _open(path: Path, text: str | None) -> ConfigFile:
    if text is not None:
        return ConfigFile(path, source=ast.parse(text))
    try:
        return ConfigFile(path, source=parse_file(path))
    except InputError as error:
        return ConfigFile(path, problem=error, is_exact=False)


def read_classes(paths: list[Path], last_text: str | None = None) -> list[ConfigFile]:
    """Each of the files that exists may inherit from those before it. `last_text` stands for the last."""
    classes: dict[str, dict[str, Setting]] = {}
    names: dict[str, object] = {}
    texts = {paths[-1]: last_text} if last_text else {}
    files = [_open(path, texts.get(path)) for path in paths if path in texts or path.exists()]
    for file in files:
        body = file.source.body if file.source else []
        file.is_exact &= not any(isinstance(s, ast.For | ast.If | ast.Try | ast.FunctionDef) for s in body)
        for statement in body:
            if assigned := assignment(statement):
                names[assigned[0]] = evaluate(assigned[1], names)
            elif isinstance(statement, ast.ClassDef):
                settings = classes[statement.name] = _class_settings(statement, file.path, classes, names)
                names |= {f"{statement.name}.{name}": each.value for name, each in settings.items()}
                file.configs += _registered(statement, file, settings)
    return files


def _class_settings(
    node: ast.ClassDef, path: Path, classes: Mapping[str, Mapping[str, Setting]], names: Mapping[str, object]
) -> dict[str, Setting]:
    settings = {name: each for base in node.bases for name, each in classes.get(last_name(base), {}).items()}
    local = dict(names)
    for statement in node.body:
        if assigned := assignment(statement):
            name, expression = assigned
            value = last_name(expression) if name == "system" else evaluate(expression, local)
            inherited = settings[name].value if name in settings else None
            if name.startswith("trtllm_") and isinstance(value, dict) and isinstance(inherited, dict):
                value = inherited | value  # As v5.0 merges them.
            local[name] = value
            settings[name] = Setting(
                name, value, path, statement.lineno, isinstance(statement, ast.AnnAssign)
            )
    return settings


def _registered(node: ast.ClassDef, file: ConfigFile, settings: Mapping[str, Setting]) -> Iterator[Config]:
    system = str(settings["system"].value) if "system" in settings else ""
    for decorator in node.decorator_list:
        if isinstance(decorator, ast.Call) and last_name(decorator.func) == "register":
            yield Config(
                node.name, file.path, node.lineno, system, _variant(decorator), settings, file.is_exact
            )
    if not node.decorator_list and system and file.path.name == "custom.py":
        # It may be a base class, or be registered in a way that we do not know.
        yield Config(node.name, file.path, node.lineno, system, Variant(), settings, is_exact=False)


def _variant(call: ast.Call) -> Variant:
    variant = Variant()
    for argument in (*call.args, *(keyword.value for keyword in call.keywords)):
        match argument:
            case ast.Attribute(owner, name) if last_name(owner) == "HarnessType":
                variant = replace(variant, harness=harness_kind(name))
            case ast.Attribute(owner, name) if last_name(owner) == "PowerSetting":
                variant = replace(variant, power=name.lower())
            case ast.Attribute(attr="k_99_9") | ast.Call(args=[ast.Constant(0.999)]):
                variant = replace(variant, high_accuracy=True)
            case ast.Constant(str(label)):
                variant = replace(variant, label=label)
    return variant


def harness_kind(name: str) -> str:
    return "custom" if name.lower() in ("lwis", "auto") else name.lower()


def read_exports(path: Path, text: str | None = None) -> ConfigFile:
    """A `<system>/<scenario>/<benchmark>.py`, or `text` in its place."""
    file = _open(path, text)
    reader = _Tables(path)
    for statement in file.source.body if file.source else []:
        reader.read(statement)
    file.is_exact &= reader.is_exact and isinstance(reader.exports, ast.Dict)
    if isinstance(reader.exports, ast.Dict):
        for key, value in zip(reader.exports.keys, reader.exports.values, strict=True):
            settings = reader.table(value)
            is_exact = file.is_exact and reader.is_exact and isinstance(key, ast.Call)
            variant = _variant(key) if isinstance(key, ast.Call) else Variant()
            line = (key or value).lineno
            file.configs.append(
                Config("EXPORTS", path, line, path.parent.parent.name, variant, settings, is_exact)
            )
            file.is_exact = is_exact
    return file


class _Tables:
    """Follows the dicts of a module, statement by statement."""

    def __init__(self, path: Path) -> None:
        self.exports: ast.expr | None = None
        self.is_exact = True
        self._path = path
        self._names: dict[str, object] = {}
        self._tables: dict[str, dict[str, Setting]] = {}

    def read(self, statement: ast.stmt) -> None:
        name, value = assignment(statement) or ("", None)
        if name == "EXPORTS":
            self.exports = value
        elif value is None:  # Such as `base.update(...)`, or a loop.
            touched = {last_name(node) for node in ast.walk(statement) if isinstance(node, ast.Name)}
            self.is_exact &= touched.isdisjoint({"EXPORTS", *self._tables})
        else:
            self._names[name] = evaluate(value, self._names)
            if isinstance(value, ast.Dict) or last_name(getattr(value, "left", value)) in self._tables:
                self._tables[name] = self.table(value)
            else:
                self._tables.pop(name, None)

    def table(self, node: ast.expr) -> dict[str, Setting]:
        match node:
            case ast.Name(name) if name in self._tables:
                return self._tables[name]
            case ast.BinOp(ast.Name() | ast.Dict() as left, ast.BitOr(), right):
                return self.table(left) | self.table(right)
            case ast.Dict(keys, values):
                settings: dict[str, Setting] = {}
                for key, value in zip(keys, values, strict=True):
                    if key is None:
                        settings |= self.table(value)
                    elif name := last_name(key):
                        settings[name] = Setting(name, evaluate(value, self._names), self._path, key.lineno)
                return settings
        self.is_exact = False
        return {}
