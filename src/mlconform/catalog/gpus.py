"""The GPU catalog, `gpus.toml`, and the many ways in which one card is spelt.

A name is reduced to the words that tell cards apart, and those must then match exactly: an A10 is not
nearly an A100.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, structs

from mlconform.errors import InputError, suggest
from mlconform.files import read_toml
from mlconform.records import CPU, Gpu
from mlconform.validation import parse_table

_FILE = Path(__file__).with_name("gpus.toml")
_LONGEST_NAME = 200
# ECC and the driver take up to a tenth of the size on the box, and Jetson's system somewhat more.
_MEMORY_TOLERANCE = 0.15
_FIRST_SM_WITH_MIG, _SM_WITHOUT_MIG = 80, (86, 87, 89)

_MIG_PROFILE = re.compile(r"(?:\d+x)?((?:\d+c\.)?\d+g\.(\d+)gb)(?:[+.-]?(?:me\.all|me|gfx)\b)?")
_MEMORY = re.compile(r"\b(\d+) ?(?:gib|gb|g|c|q)\b")  # C and Q end the profiles of virtual GPUs.
_NOISE = re.compile(
    r"\((?:ada lovelace|nvgpu)\)|\b(?:nvidia|geforce|tesla|virtualized|grid|jetson|tegra|hgx|dgx|gpu"
    r"|generation|edition|blackwell|grace ?hopper|superchip|sxm\d?|hbm\de?|cts|0\d)\b"
)
_LAPTOP = re.compile(r"\b(?:with max q design|mobile)\b")
_BUS = re.compile(r"\bpcie?\b")

_Size = Annotated[float, Meta(gt=0, le=1e6)]


class _Entry(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    sm: Annotated[int, Meta(ge=10, le=999)]
    gib: _Size
    other_gib: tuple[_Size, ...] = ()  # Sizes that are sold under the same name.
    unified: bool = False
    aliases: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Name:
    key: str  # The telling words, run together.
    gib: float | None  # The memory size, if the name states one.
    profile: str | None  # Of a MIG slice.


@dataclass(frozen=True)
class _Catalog:
    gpus: dict[str, Gpu]
    sizes: dict[str, tuple[float, ...]]
    families: dict[str, list[str]]  # By key, the slugs that differ in memory alone.
    exact: dict[str, str]  # Slugs and aliases, slugified, with their slug.


def all_gpus() -> dict[str, Gpu]:
    return _catalog().gpus


def slugify(name: str) -> str:
    """A name that is safe in test ids and paths."""
    words = re.sub(r"\b(?:nvidia|geforce|tesla)\b", " ", name[:_LONGEST_NAME].lower())
    return re.sub(r"[^a-z0-9.]+", "-", words).strip("-.") or "gpu"


def is_mig_slice(gpu: Gpu) -> bool:
    return "mig" in gpu.slug.split("-")


def find_gpu(spelling: str) -> Gpu | None:
    """The GPU with this slug, everyday name or NVML name, or the CPU."""
    return CPU if spelling.strip().lower() == "cpu" else _look_up(spelling, None)


def require_gpu(spelling: str) -> Gpu:
    if gpu := find_gpu(spelling):
        return gpu
    raise InputError(f"Unknown GPU '{spelling}'. {suggest_gpu(spelling)}")


def suggest_gpu(spelling: str, present: Sequence[str] = ()) -> str:
    """Another size of the same chip is a better guess than another chip whose name looks alike."""
    slugs = list(dict.fromkeys([*all_gpus(), *present, CPU.slug]))
    chip = slugify(spelling).partition("-")[0]
    if len(kin := [slug for slug in slugs if slug.partition("-")[0] == chip]) > 1 and chip[-1].isdecimal():
        return f"Choose one of: {', '.join(kin)}."
    return suggest(slugify(spelling), slugs)


def identify(nvml_name: str, sm: int | None, memory_gib: float | None) -> Gpu:
    """A real device. What NVML says of it overrules the catalog; what neither knows is 0."""
    known = _look_up(nvml_name, memory_gib) or Gpu(slugify(nvml_name), nvml_name.strip() or "GPU", 0, 0.0)
    if known.is_cpu:  # Whatever a device calls itself, it must not be taken for the CPU.
        known = structs.replace(known, slug="gpu")
    if any(gpu.unified_memory and gpu.sm == sm for gpu in all_gpus().values()):
        known = structs.replace(known, unified_memory=True)  # No card with memory of its own has such an SM.
    # Jetson modules of every size give one name, so there the catalog's size would be a guess.
    listed_gib = 0.0 if known.unified_memory else known.memory_gib
    return structs.replace(known, sm=sm or known.sm, memory_gib=memory_gib or listed_gib)


def satisfies(found: Gpu, spelling: str) -> bool:
    """Whether a device that is present is what the user asked for. `a100` covers `a100-80gb`."""
    wanted = find_gpu(spelling)
    if wanted is None:
        return slugify(spelling) in (found.slug, slugify(found.name))
    name = _parse(spelling)
    if name.profile or wanted.is_cpu:
        return found.slug == wanted.slug
    if name.gib is not None:
        return found.slug == wanted.slug and _near(found.memory_gib, wanted.memory_gib)
    return found.slug == wanted.slug or found.slug in _family(name.key)


def _look_up(spelling: str, measured_gib: float | None) -> Gpu | None:
    catalog = _catalog()
    if len(spelling) > _LONGEST_NAME:
        return None
    name = _parse(spelling)
    if (slug := catalog.exact.get(slugify(spelling))) and (name.gib or not measured_gib):
        return catalog.gpus[slug]
    if not (family := _family(name.key)):
        return None
    if name.profile and name.gib:
        card = catalog.gpus[family[0]]
        largest = max(gib for slug in family for gib in catalog.sizes[slug])
        if (
            card.sm < _FIRST_SM_WITH_MIG
            or card.sm in _SM_WITHOUT_MIG
            or name.gib > largest * (1 + _MEMORY_TOLERANCE)
        ):
            return None
        slug = f"{card.slug}-mig-{name.profile}"
        return Gpu(slug, f"{card.name} MIG {name.profile}", card.sm, name.gib)
    if size := name.gib or measured_gib:
        # Backwards, so that `a100-40gb` wins over the `a100` that heads its family.
        options = [
            (slug, gib) for slug in reversed(family) for gib in catalog.sizes[slug] if _near(size, gib)
        ]
        if options:
            slug, gib = min(options, key=lambda option: abs(option[1] - size))
            return structs.replace(catalog.gpus[slug], memory_gib=gib)
    return None if name.gib else catalog.gpus[family[0]]


def _family(key: str) -> list[str]:
    families = _catalog().families
    # Only where the catalog has a PCIe card of its own does that word tell cards apart.
    keys = (key, key.replace("pcie", ""), f"rtx{key}")
    return next((families[candidate] for candidate in keys if candidate in families), [])


def _near(size: float, nominal: float) -> bool:
    return abs(size - nominal) <= _MEMORY_TOLERANCE * nominal


@lru_cache(maxsize=1024)
def _parse(spelling: str) -> _Name:
    text = spelling.lower()
    mig = _MIG_PROFILE.search(text)
    text = re.sub(r"[-_\s]+", " ", _MIG_PROFILE.sub(" ", text))
    stated = _MEMORY.search(text)
    text = _LAPTOP.sub("laptop", _BUS.sub("pcie", _NOISE.sub(" ", _MEMORY.sub(" ", text))))
    key = re.sub(r"[\W_]+", "", text)
    if mig:
        return _Name(key.replace("mig", ""), float(mig[2]), mig[1])
    return _Name(key, float(stated[1]) if stated else None, None)


@cache
def _catalog() -> _Catalog:
    catalog = _Catalog({}, {}, {}, {})
    for slug, entry in _read_entries(_FILE).items():
        catalog.gpus[slug] = Gpu(slug, entry.name, entry.sm, entry.gib, entry.unified)
        catalog.sizes[slug] = (entry.gib, *entry.other_gib)
        for spelling in (slug, *entry.aliases):
            if (owner := catalog.exact.setdefault(slugify(spelling), slug)) != slug:
                raise InputError(
                    f"{_FILE} {slug}: '{spelling}' already means {owner}. Remove one of the two."
                )
        names = [_parse(spelling) for spelling in (slug, entry.name, *entry.aliases)]
        for key in dict.fromkeys(name.key for name in names if not name.profile):
            catalog.families.setdefault(key, []).append(slug)
    return catalog


def _read_entries(path: Path) -> dict[str, _Entry]:
    tables = read_toml(path)
    for slug in tables:
        if slug != slugify(slug) or slug == CPU.slug:
            raise InputError(f"{path}: rename '{slug}', using lower-case letters, digits, '.' and '-'.")
    return {
        slug: parse_table(table, _Entry, where=f"{path} {slug}", folder=path.parent)
        for slug, table in tables.items()
    }
