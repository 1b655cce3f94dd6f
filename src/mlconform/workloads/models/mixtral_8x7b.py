"""Mixtral 8x7B, from transformers."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear
from transformers import MixtralForCausalLM
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

from mlconform.workloads.base import Program, Tensors
from mlconform.workloads.decoding import TINY_DECODER, Decoder

_FULL = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 32000,
}


def _every_expert(experts: Any, hidden: Tensor, chosen: Tensor, shares: Tensor) -> Tensor:
    """Runs each expert on every token, and counts only the chosen ones. So no shape depends on the data."""
    total = torch.zeros_like(hidden)
    for expert in range(experts.num_experts):
        gate, up = linear(hidden, experts.gate_up_proj[expert]).chunk(2, -1)
        share = (shares * (chosen == expert)).sum(-1, keepdim=True).to(hidden.dtype)
        total = total + linear(experts.act_fn(gate) * share * up, experts.down_proj[expert])
    return total


ALL_EXPERTS_FUNCTIONS.register("every_expert", _every_expert)


class Mixtral(Decoder):
    model_class = MixtralForCausalLM
    routes_tokens = True
    error_growth = 2.0
    longest_prompt = 2048
    longest_context = 2048 + 1024

    def settings(self) -> dict[str, Any]:
        return {**(_FULL if self.full else TINY_DECODER), "num_local_experts": 8, "num_experts_per_tok": 2}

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

    def programs(self, model: Any) -> dict[str, Program]:
        model.config._experts_implementation = "every_expert"
        return super().programs(model)

    def reference_logits(self, model: Any, sample: Tensors, text: Tensor) -> Tensor:
        model.config._experts_implementation = "eager"  # The library's own routing, in any precision.
        return super().reference_logits(model, sample, text)


WORKLOAD = Mixtral
