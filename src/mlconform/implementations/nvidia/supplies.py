"""The steps that put a cell's model and data where upstream reads them, from `supplies.toml`."""

from functools import cache
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct, structs

from mlconform.files import read_toml
from mlconform.implementations.job import Cell
from mlconform.implementations.nvidia.releases import BENCHMARKS, RELEASES, V5_1, V6_0, Release

_FILE = Path(__file__).with_name("supplies.toml")
_DOWNLOADER = "https://raw.githubusercontent.com/mlcommons/r2-downloader/refs/heads/main/mlc-r2-downloader.sh"
_STORE = "https://inference.mlcommons-storage.org/metadata"
# Repositories hold the same weights again in these forms.
_UNREAD_WEIGHTS = ["original/*", "metal/*", "pytorch_model*", "consolidated*"]
_ON_JETSON = (
    "NVIDIA does not promise that these steps work on a Jetson. If one fails, run it on a computer with a "
    "graphics card, and copy the scratch folder."
)


class Recipe(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A row of the table: a supply, the cells that it is for, and how much each of its files matters."""

    kind: Literal["model", "data", "quantize"]
    title: str
    command: str = ""  # One bash line, for closed/NVIDIA in NVIDIA's container. Empty if none can do it.
    note: str = ""
    download_gb: float | None = None
    hub: str = ""  # `repository@revision` on Hugging Face, to download before the command.
    environment: str = ""  # The virtual environment that v5.1 keeps the command's packages in.

    makes: tuple[str, ...] = ()  # The cell reads these.
    spare: tuple[str, ...] = ()  # It may do without these, but not with damaged ones.
    spare_in: tuple[str, ...] = ()  # Releases in which `makes` is only the source of a quantized checkpoint.
    unchecked: tuple[str, ...] = ()  # Preflight cannot tell whether these are still needed.

    since: str = "v3.1"
    until: str = "v6.0"
    precisions: tuple[str, ...] = ()
    on_jetson: bool | None = None
    below_sm: int | None = None
    split: bool | None = None  # Whether the tensor parallelism is above one.

    @property
    def paths(self) -> tuple[str, ...]:
        return (*self.makes, *self.spare, *self.unchecked)

    def is_for(self, cell: Cell, release: Release, precision: str, tensor_parallelism: int) -> bool:
        return (
            RELEASES[self.since] <= release <= RELEASES[self.until]
            and (not self.precisions or precision in self.precisions)
            and self.on_jetson in (None, cell.gpu.unified_memory)
            and (self.below_sm is None or 0 < cell.gpu.sm < self.below_sm)
            and self.split in (None, tensor_parallelism > 1)
        )


def recipes(cell: Cell, release: Release, precision: str, tensor_parallelism: int) -> list[Recipe]:
    """The cell's rows in the order to run, with every blank filled in."""
    rows = [row for row in rows_of(cell.model) if row.is_for(cell, release, precision, tensor_parallelism)]
    if not rows:
        return []
    if cell.gpu.unified_memory and release < V5_1:
        rows[0] = structs.replace(rows[0], note=f"{rows[0].note} {_ON_JETSON}".strip())
    name = BENCHMARKS[cell.model].name
    variables = f"BENCHMARKS={name} EXTERNAL_USER=1"
    # From v5.1, `make` would import the benchmark's package first, and all that a run needs with it.
    script = f"python3 code/{name}/tensorrt/preprocess_data.py"
    words = {
        "benchmark": variables,
        "preprocess": script if release >= V5_1 else f"make preprocess_data {variables}",
        "fetch": f"bash <(curl -fsSL {_DOWNLOADER})",
        "store": _STORE,
        "inference": "3rdparty/mlc-inference" if release >= V6_0 else "build/inference",
        "precision": precision,
        "tp": str(tensor_parallelism),
    }
    return [_filled(row, release, words) for row in rows]


def rows_of(model: str) -> list[Recipe]:
    return _table().get(model, [])


@cache
def _table() -> dict[str, list[Recipe]]:
    return msgspec.convert(read_toml(_FILE), dict[str, list[Recipe]])


def _filled(row: Recipe, release: Release, words: dict[str, str]) -> Recipe:
    makes, spare, unchecked = (
        tuple(path.format_map(words) for path in paths) for paths in (row.makes, row.spare, row.unchecked)
    )
    words = words | {"out": (*makes, *spare, *unchecked, "")[0]}
    if release.name in row.spare_in:
        makes, spare = (), makes + spare
    steps = [_hub_download(row.hub, words["out"]) if row.hub else "", row.command.format_map(words)]
    command = " && ".join(filter(None, steps))
    if row.environment and release == V5_1:
        command = _in_environment(row.environment, command)
    if command and release >= V6_0 and not command.startswith("make "):
        # v6.0 has no `make build` to link the scratch folder, and a real folder would block the link.
        command = f"make link_dirs EXTERNAL_USER=1 && {command}"
    note = row.note.format_map(words)
    return structs.replace(row, command=command, note=note, makes=makes, spare=spare, unchecked=unchecked)


def _hub_download(source: str, folder: str) -> str:
    """The library's command has changed its name, and its old versions link into a cache unless told."""
    repository, _, revision = source.partition("@")
    arguments = (
        f"{repository!r}, revision={revision!r}, local_dir={folder!r}, local_dir_use_symlinks=False, "
        f"ignore_patterns={_UNREAD_WEIGHTS}"
    )
    return f'python3 -c "import huggingface_hub; huggingface_hub.snapshot_download({arguments})"'


def _in_environment(name: str, command: str) -> str:
    """Upstream makes this environment only in a benchmark's first run, which comes after the data."""
    folder = f".{name}_$(uname -m)"
    return (
        f"(python3 -m venv --system-site-packages {folder} && source {folder}/bin/activate && "
        f"pip install -r docker/common/requirements/requirements.{name}.txt && {command})"
    )
