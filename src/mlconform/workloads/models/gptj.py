"""GPT-J 6B, from transformers, with a forward pass of the engine's own."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import GPTJForCausalLM

from mlconform.workloads.decoding import Decoder

_FULL = {"n_embd": 4096, "n_layer": 28, "n_head": 16, "rotary_dim": 64, "vocab_size": 50400}
_TINY = {"n_embd": 64, "n_layer": 2, "n_head": 4, "rotary_dim": 8, "vocab_size": 512}
_ROTARY_BASE = 10_000


class GptJ(Decoder):
    model_class = GPTJForCausalLM
    longest_prompt = 1919
    longest_context = 2048

    def settings(self) -> dict[str, Any]:
        return {**(_FULL if self.full else _TINY), "bos_token_id": 0, "eos_token_id": 0}

    def hidden_states(
        self, model: Any, tokens: Tensor, positions: Tensor, keys: int, inputs: dict[str, Any]
    ) -> Tensor:
        """The library's has no fused attention, and copies the whole cache to fp32 for each token.

        This one takes half the time to export and to run. The reference is still the library's.
        """
        body, (_, heads, size) = model.transformer, self.cache_shape()
        cosines, sines = self._rotation(positions, size)
        is_prefill = tokens.shape[1] == keys
        seen = None if is_prefill else torch.arange(keys, device=self.device) <= positions[:, None, :, None]

        def rotated(values: Any) -> Tensor:
            pairs = values.unflatten(-1, (heads, size // 2, 2))
            return torch.addcmul(pairs * cosines, pairs.flip(-1), sines).flatten(-2).transpose(1, 2)

        hidden = body.wte(tokens)
        for layer, block in enumerate(body.h):
            normed, attention = block.ln_1(hidden), block.attn
            query, key = rotated(attention.q_proj(normed)), rotated(attention.k_proj(normed))
            value = attention.v_proj(normed).unflatten(-1, (heads, size)).transpose(1, 2)
            key, value = inputs["cache"].update(key, value, layer)
            attended = functional.scaled_dot_product_attention(query, key, value, seen, is_causal=is_prefill)
            mixed = attention.out_proj(attended.transpose(1, 2).flatten(2))
            hidden = mixed + block.mlp.fc_out(self._activate(block.mlp, block.mlp.fc_in(normed))) + hidden
        last: Tensor = body.ln_f(hidden)
        return last

    def _rotation(self, positions: Tensor, size: int) -> tuple[Tensor, Tensor]:
        """For each pair of a head's numbers. Those past `rotary_dim` turn by no angle."""
        turning = self.config.rotary_dim or size
        places = torch.arange(0, size, 2, device=self.device)
        angles = positions[..., None, None] * (_ROTARY_BASE ** (-places / turning) * (places < turning))
        sines = torch.stack([-angles.sin(), angles.sin()], -1)
        return angles.cos()[..., None].to(self.dtype), sines.to(self.dtype)

    def _activate(self, mlp: Any, values: Tensor) -> Tensor:
        if self.config.activation_function == "gelu_new":  # The library spells it out in eight operations.
            return functional.gelu(values, approximate="tanh")
        activated: Tensor = mlp.act(values)
        return activated


WORKLOAD = GptJ
