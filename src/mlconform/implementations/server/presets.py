"""The table in `presets.toml`."""

from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

from mlconform.files import read_toml
from mlconform.implementations.job import Cell

# For every server that we start.
NO_USAGE_REPORTS = dict.fromkeys(
    (
        *("DO_NOT_TRACK", "VLLM_NO_USAGE_STATS", "TRTLLM_NO_USAGE_STATS"),
        *("HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_UPDATE_CHECK"),
    ),
    "1",
)


class Preset(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    executable: str
    arguments: list[str]
    on_a_gpu: list[str] = []
    on_gpus: list[str] = []
    on_the_cpu: list[str] = []
    env: dict[str, str] = {}
    name: str = "{served_model}"
    gguf: bool = False  # It reads one such file, and no transformers folder.
    # Where it is in our own environment: what it imports to serve, and whose version is its own.
    modules: list[str] = []
    distribution: str = ""
    install: str

    def arguments_for(self, cell: Cell) -> list[str]:
        on_cards = self.on_gpus if cell.gpu_count > 1 else self.on_a_gpu
        return [*self.arguments, *(self.on_the_cpu if cell.gpu.is_cpu else on_cards)]


@cache
def presets() -> dict[str, Preset]:
    return msgspec.convert(read_toml(Path(__file__).with_suffix(".toml")), dict[str, Preset])
