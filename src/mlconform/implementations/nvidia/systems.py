"""The systems that a checkout knows, and which of them a GPU could be.

Upstream also matches on the CPU, the memory and the power limit, so we can rule a system out but never in.
"""

import ast
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from mlconform.errors import InputError
from mlconform.files import read_text
from mlconform.implementations.nvidia.syntax import LIMIT_MIB, last_name, parse_file
from mlconform.records import Gpu

if TYPE_CHECKING:
    from mlconform.implementations.nvidia.checkout import Checkout

FOLDER = "code/common/systems"
_MODEL_NUMBER = re.compile(r"[a-z]{1,2}\d+[a-z]?")
_JETSON_SYSTEMS = {"agx-orin": "Orin", "orin-nx": "Orin_NX"}  # By the start of the GPU's slug.
_FORM_FACTORS = {"pcie", "sxm", "nvl"}


@dataclass(frozen=True)
class System:
    name: str  # As a config refers to it: a member of `KnownSystem`, or a folder of configs.
    count: int | None = None  # `None` if the source does not show it.
    known_gpu: str = ""  # The member of upstream's `KnownGPU` or `KnownMIG`.
    gpu_name: str = ""  # As the driver names it, where a custom system spells that out.
    custom: bool = False

    @property
    def is_described(self) -> bool:
        return bool(self.known_gpu or self.gpu_name)

    def could_have(self, gpu: Gpu) -> bool:
        from mlconform.catalog.gpus import satisfies

        if self.name in _JETSON_SYSTEMS.values() and not self.custom:
            return self.name == jetson_system(gpu)
        if self.gpu_name:
            return _words(self.gpu_name) == _words(gpu.name) or satisfies(gpu, self.gpu_name)
        return not self.known_gpu or _resembles(self.known_gpu, gpu)


@dataclass(frozen=True)
class Systems:
    by_name: dict[str, System]
    is_complete: bool  # Every list was there to be read, and was understood.
    custom_list: Path | None  # Where the user registers more.

    def that_could_have(self, gpu: Gpu) -> list[System]:
        return [system for system in self.by_name.values() if system.could_have(gpu)]


def jetson_system(gpu: Gpu) -> str | None:
    """The one system of upstream's that a Jetson may be. Their names are too alike for `_resembles`."""
    return next((name for slug, name in _JETSON_SYSTEMS.items() if gpu.slug.startswith(slug)), None)


def read_systems(checkout: "Checkout", custom_folder: Path | None = None) -> Systems:
    """`custom_folder` holds configs and systems outside the checkout."""
    return checkout.layout.read_systems(checkout.root, checkout.release, custom_folder)


def read_lists(root: Path, custom_list: Path | None) -> Systems:
    """With no `custom_list`, systems go by their ids, as folders of configs do, and not by their members."""
    readers = {root / FOLDER / "system_list.py": partial(_stock_systems, by_id=custom_list is None)}
    if custom_list and custom_list.exists():
        readers[custom_list] = partial(_custom_systems)
    found: list[System] = []
    is_complete = True
    for path, read in readers.items():
        try:
            systems = read(path)
        except InputError:
            systems = []
        is_complete &= bool(systems) and all(system.name for system in systems)
        found += [system for system in systems if system.name]
    return Systems({system.name: system for system in found}, is_complete, custom_list)


def _stock_systems(path: Path, by_id: bool) -> list[System]:
    """A call that we cannot follow gives a system with no name."""
    found = []
    for call in ast.walk(parse_file(path)):
        if not (isinstance(call, ast.Call) and last_name(call.func) == "add_systems"):
            continue
        if any(keyword.arg == "target_dict" for keyword in call.keywords):
            continue  # Deprecated systems, which upstream recognises only in order to refuse them.
        match call.args:
            case [ast.Constant(str(member)), ast.Constant(str(folder)), _, gpu, ast.List(counts), *_]:
                name = folder if by_id else member
                numbers = [_integer(count) for count in counts]
                found += [
                    System(name.replace("{}", str(n)) if n else "", n, _known_gpu(gpu)) for n in numbers
                ]
            case _:
                found.append(System(""))
    return found


def _custom_systems(path: Path) -> list[System]:
    if path.suffix == ".json":
        try:
            described = json.loads(read_text(path, limit_mib=LIMIT_MIB))
            return [
                System(name, len(list(_json_gpus(entry))) or None, custom=True)
                for name, entry in described.items()
            ]
        except (ValueError, AttributeError, RecursionError):
            return []
    found = []
    for node in ast.walk(parse_file(path)):
        match node:
            case ast.Assign([ast.Subscript(ast.Name("custom_systems"), key)], value):
                found.append(_custom_system(key, value))
            case ast.Assign([ast.Name("custom_systems")], ast.Dict(keys, values)):
                found += [_custom_system(key, value) for key, value in zip(keys, values, strict=True)]
            case ast.Call(ast.Attribute(ast.Name("custom_systems"))):
                found.append(System(""))
    return found


def _custom_system(key: ast.expr | None, description: ast.expr) -> System:
    name = str(key.value) if isinstance(key, ast.Constant) else ""
    for node in ast.walk(description):
        match node:
            case ast.Dict([ast.expr() as gpu], [count]) if _known_gpu(gpu) or _gpu_name(gpu):
                return System(name, _integer(count), _known_gpu(gpu), _gpu_name(gpu), custom=True)
    return System(name, custom=True)


def _json_gpus(value: object) -> Iterator[object]:
    if isinstance(value, dict) and value.get("_component_classname") == "GPU":
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _json_gpus(item)


def _integer(node: ast.expr) -> int | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, int) else None


def _known_gpu(node: ast.expr) -> str:
    member = node.value if isinstance(node, ast.Attribute) and node.attr == "value" else node
    if isinstance(member, ast.Attribute) and last_name(member.value) in ("KnownGPU", "KnownMIG"):
        return member.attr + ("_MIG" if last_name(member.value) == "KnownMIG" else "")
    return ""


def _gpu_name(node: ast.expr) -> str:
    if isinstance(node, ast.Call) and last_name(node.func) == "GPU":
        for value in (*node.args[:1], *(keyword.value for keyword in node.keywords if keyword.arg == "name")):
            if isinstance(value, ast.Constant):
                return str(value.value)
    return ""


def _words(text: str) -> list[str]:
    return [
        re.sub(r"^sxm\d$", "sxm", word) for word in re.findall(r"[a-z0-9]+", text.lower()) if word != "nvidia"
    ]


def _resembles(known_gpu: str, gpu: Gpu) -> bool:
    """Whether nothing in a name such as `H100_SXM_80GB` contradicts the GPU."""
    theirs, ours = _words(known_gpu), _words(f"{gpu.name} {gpu.slug}")
    if ("mig" in theirs) != ("mig" in ours):
        return False
    model = next((word for word in theirs if _MODEL_NUMBER.fullmatch(word)), None)
    if model is None:
        return any(word[:4] in "".join(ours) for word in theirs)
    if model not in ours:
        return False
    if "mig" in ours:
        return True
    their_form, our_form = _FORM_FACTORS.intersection(theirs), _FORM_FACTORS.intersection(ours)
    sizes = [int(word[:-2]) for word in theirs if re.fullmatch(r"\d{1,4}gb", word)]
    return not (their_form and our_form and their_form != our_form) and all(
        0.8 < gpu.memory_gib / size < 1.2 for size in sizes if size
    )
