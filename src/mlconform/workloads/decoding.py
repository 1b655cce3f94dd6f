"""Workloads that generate: a prefill for each query, then token by token over a KV cache."""

import inspect
from collections.abc import Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor
from transformers import Cache

from mlconform.workloads.base import Program, Tensors
from mlconform.workloads.engine import Engine
from mlconform.workloads.huggingface import TransformersWorkload
from mlconform.workloads.token_server import TokenServer, token_rows

_NEW_TOKENS = {"full": 32, "tiny": 6}
_TINY_PROMPT, _TINY_CONTEXT = 24, 32

# A few of everything, with several query heads to a key head.
TINY_DECODER = {
    "hidden_size": 64,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 512,
}


class Decoder(TransformersWorkload):
    """A subclass gives `model_class`, `settings` and the two lengths.

    Each of the batch's slots holds one query at its own position, so a query joins as soon as a slot is free.
    """

    generates_tokens = True
    programs_stand_alone = True
    distinct_samples = 4
    longest_prompt: ClassVar[int]
    longest_context: ClassVar[int]  # The prompt and MLPerf's longest answer. The cache is this long.

    @property
    def context(self) -> int:
        return self.longest_context if self.full else _TINY_CONTEXT

    @property
    def prompt_length(self) -> int:
        return self.longest_prompt if self.full else _TINY_PROMPT

    @property
    def answer_rows(self) -> int:
        return _NEW_TOKENS[self.recipe.size]

    def summary(self) -> str:
        return (
            f"A sample is a prompt of up to {self.prompt_length} tokens and {self.answer_rows} new ones, "
            f"over a KV cache of {self.context}."
        )

    def sample(self, index: int, random: torch.Generator) -> Tensors:
        prompt = torch.randint(self.config.vocab_size, (self.prompt_length,), generator=random)
        return {"prompt": prompt, "length": torch.tensor(max(self.prompt_length >> index, 1))}

    def as_stored(self, name: str, tensor: Tensor) -> Iterator[tuple[str, Tensor]]:
        """A weight as the published checkpoint has it."""
        yield name, tensor

    def cache_shape(self) -> tuple[int, int, int]:
        """Layers, key heads, and the size of a head."""
        config = self.config
        heads = config.num_attention_heads
        size = getattr(config, "head_dim", None) or config.hidden_size // heads
        return config.num_hidden_layers, getattr(config, "num_key_value_heads", heads), size

    def cache_buffers(self, prefix: str, length: int) -> Tensors:
        layers, heads, size = self.cache_shape()
        shape = (self.recipe.batch_size, heads, length, size)
        return {
            f"{prefix}{part}{layer}": torch.zeros(shape, dtype=self.dtype, device=self.device)
            for layer in range(layers)
            for part in ("keys", "values")
        }

    def buffers(self) -> Tensors:
        lengths = {"slot": 1, "tokens": self.recipe.batch_size, "positions": self.recipe.batch_size}
        counters = {name: torch.zeros(n, dtype=torch.long, device=self.device) for name, n in lengths.items()}
        return self.batch_like_samples(1) | counters | self.cache_buffers("", self.context)

    def programs(self, model: Any) -> dict[str, Program]:
        return {"prefill": Program(model, self.prefill), "decode": Program(model, self.decode)}

    def prefill(self, model: Any, buffers: Tensors) -> Tensors:
        """Reads one prompt, padded to the longest, into its slot of the cache."""
        positions = torch.arange(self.prompt_length, device=self.device)[None]
        inputs = self.prefill_inputs(model, buffers)
        hidden = self.hidden_states(model, buffers["prompt"], positions, self.prompt_length, inputs)
        logits = model.get_output_embeddings()(hidden[0, buffers["length"] - 1])
        buffers["tokens"].index_copy_(0, buffers["slot"], logits.argmax(-1))
        buffers["positions"].index_copy_(0, buffers["slot"], buffers["length"])
        return {"first_logits": logits}

    def decode(self, model: Any, buffers: Tensors) -> Tensors:
        """One more token for every slot. An idle slot runs too, and stays at the end of its cache."""
        tokens, positions = buffers["tokens"][:, None], buffers["positions"][:, None]
        hidden = self.hidden_states(model, tokens, positions, self.context, self.decode_inputs(buffers))
        logits = model.get_output_embeddings()(hidden[:, 0])
        following = (buffers["positions"] + 1).clamp(max=self.context - 1)
        return {"logits": logits, "tokens": logits.argmax(-1), "positions": following}

    def prefill_inputs(self, model: Any, buffers: Tensors) -> dict[str, Any]:
        return {"cache": PrefillCache(buffers)}

    def decode_inputs(self, buffers: Tensors) -> dict[str, Any]:
        return {"cache": DecodeCache(buffers)}

    def hidden_states(
        self, model: Any, tokens: Tensor, positions: Tensor, keys: int, inputs: dict[str, Any]
    ) -> Tensor:
        future = torch.arange(keys, device=self.device) > positions[:, None, :, None]
        mask = torch.zeros_like(future, dtype=self.dtype).masked_fill(future, torch.finfo(self.dtype).min)
        decoder = model.get_decoder()
        if "cache" not in inspect.signature(decoder.forward).parameters:  # Its name in older releases.
            inputs["past_key_values"] = inputs.pop("cache")
        output = decoder(
            input_ids=tokens, position_ids=positions, attention_mask=mask, use_cache=True, **inputs
        )
        hidden: Tensor = output.last_hidden_state
        return hidden

    def server(self, engine: Engine) -> TokenServer:
        return TokenServer(self, engine)

    def reference(self, model: Any, sample: Tensors, tokens: Tensor) -> Tensor:
        """One pass with no cache over the prompt and the engine's own tokens.

        Two logits are often nearly tied, and a reference that chose its own tokens would then part ways with
        a sound engine.
        """
        text = torch.cat([sample["prompt"][0, : int(sample["length"])], tokens[:-1]])
        logits = self.reference_logits(model, sample, text[None])[0, -len(tokens) :]
        shortfall = logits.amax(1) - logits.gather(1, tokens[:, None])[:, 0]
        return token_rows(shortfall / logits.square().mean(1).sqrt(), logits)

    def reference_logits(self, model: Any, sample: Tensors, text: Tensor) -> Tensor:
        logits: Tensor = model(input_ids=text, use_cache=False, logits_to_keep=self.answer_rows).logits
        return logits


class PrefillCache(Cache):  # type: ignore[misc]
    """What transformers' attention layers ask of a cache, kept in the engine's buffers."""

    def __init__(self, buffers: Tensors, prefix: str = "") -> None:
        super().__init__(layers=[])
        self._buffers = buffers
        self._prefix = prefix

    def get_seq_length(self, layer: int = 0) -> int:
        return 0  # Only used to make up positions, and we give those.

    def stored(self, layer: int) -> tuple[Tensor, Tensor]:
        return self._buffers[f"{self._prefix}keys{layer}"], self._buffers[f"{self._prefix}values{layer}"]

    def update(self, keys: Tensor, values: Tensor, layer: int, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        for store, new in zip(self.stored(layer), (keys, values), strict=True):
            store[:, :, : new.shape[2]].index_copy_(0, self._buffers["slot"], new)
        return keys, values


class DecodeCache(PrefillCache):
    def update(self, keys: Tensor, values: Tensor, layer: int, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        where = self._buffers["positions"].view(-1, 1, 1, 1).expand_as(keys)
        stored_keys, stored_values = self.stored(layer)
        return stored_keys.scatter_(2, where, keys), stored_values.scatter_(2, where, values)
