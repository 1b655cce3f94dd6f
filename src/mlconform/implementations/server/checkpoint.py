"""What can be told of a user's weights from their files, without loading them."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from mlconform.errors import InputError
from mlconform.files import read_text


@dataclass(frozen=True)
class Checkpoint:
    """A fault in it is for preflight and the server to report, so nothing here raises."""

    path: Path

    @property
    def is_folder(self) -> bool:
        return os.path.isdir(self.path)  # noqa: PTH112  Unlike Path's, it never raises.

    @cached_property
    def size(self) -> int:
        """In bytes, or 0. A folder may hold the same weights in several formats, so only one counts."""
        with suppress(OSError):
            files = self.path.glob("model*.safetensors") if self.is_folder else [self.path]
            return sum(file.stat().st_size for file in files)
        return 0

    @property
    def positions(self) -> int | None:
        return self._number("max_position_embeddings") or self._number("n_positions")

    @property
    def end_token(self) -> int | None:
        return self._number("eos_token_id")

    @property
    def why_not_eager(self) -> str:
        if not self._config or not self.size:
            return "the weights are no transformers folder with safetensors"
        if self._config.get("quantization_config") or (self.path / "hf_quant_config.json").exists():
            return "the weights are quantized, so each engine rounds them in its own way"
        return ""

    def _number(self, key: str) -> int | None:
        value = self._config.get(key)
        first = value[0] if isinstance(value, list) and value else value
        return first if isinstance(first, int) else None

    @cached_property
    def _config(self) -> dict[str, Any]:
        with suppress(InputError, msgspec.DecodeError):
            return msgspec.json.decode(
                read_text(self.path / "config.json", limit_mib=16), type=dict[str, Any]
            )
        return {}
