"""Mixtral 8x7B: as Llama 2, with the experts under the names of the published checkpoint."""

from collections.abc import Iterator

from torch import Tensor

from mlconform.workloads.accuracy import TOLERANCES
from mlconform.workloads.kits.language import LanguageKit
from mlconform.workloads.models.mixtral_8x7b import Mixtral


class MixtralKit(LanguageKit):
    workload_class = Mixtral
    fewest_tokens = 2

    @property
    def tolerance(self) -> float:
        """The harness names no type, so transformers 5 would run the published checkpoint in its bf16."""
        return TOLERANCES["bf16"] if self.weights else super().tolerance

    def as_stored(self, name: str, tensor: Tensor) -> Iterator[tuple[str, Tensor]]:
        """transformers 5 stacks the experts in memory, and transformers 4 cannot read them stacked."""
        name = name.replace(".mlp.", ".block_sparse_moe.")
        layer, _, kind = name.rpartition(".")
        if parts := {"gate_up_proj": ("w1", "w3"), "down_proj": ("w2",)}.get(kind):
            for number, expert in enumerate(tensor):
                for part, matrix in zip(parts, expert.chunk(len(parts)), strict=True):
                    yield f"{layer}.{number}.{part}.weight", matrix.clone()
        else:
            yield name, tensor


KIT = MixtralKit
