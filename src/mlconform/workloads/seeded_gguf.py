"""Writes a seeded Llama or Mixtral for llama.cpp, whose converter refuses an unknown tokenizer."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from torch import Tensor

from mlconform.workloads import seeded_folder, weights
from mlconform.workloads.decoding import Decoder
from mlconform.workloads.kits import texts

_NAMES = {
    "model.embed_tokens.weight": "token_embd",
    "model.norm.weight": "output_norm",
    "lm_head.weight": "output",
    "input_layernorm.weight": "attn_norm",
    "post_attention_layernorm.weight": "ffn_norm",
    "self_attn.q_proj.weight": "attn_q",
    "self_attn.k_proj.weight": "attn_k",
    "self_attn.v_proj.weight": "attn_v",
    "self_attn.o_proj.weight": "attn_output",
    "mlp.gate_proj.weight": "ffn_gate",
    "mlp.up_proj.weight": "ffn_up",
    "mlp.down_proj.weight": "ffn_down",
    "mlp.gate.weight": "ffn_gate_inp",
    "mlp.experts.gate_up_proj": "ffn_gate_exps ffn_up_exps",
    "mlp.experts.down_proj": "ffn_down_exps",
}
_TYPES = {
    torch.float32: gguf.GGMLQuantizationType.F32,
    torch.float16: gguf.GGMLQuantizationType.F16,
    torch.bfloat16: gguf.GGMLQuantizationType.BF16,
}


def write(workload: Decoder, path: Path) -> None:
    """The table of contents comes first, so the weights are gone through twice, at first without values."""
    model, head_size = weights.skeleton(workload.architecture), workload.cache_shape()[2]
    writer = gguf.GGUFWriter(path, "llama")
    _describe(writer, workload.config, head_size)

    def tensors(*, with_values: bool) -> Iterator[tuple[str, Tensor]]:
        yield "rope_freqs.weight", _rope_factors(model, head_size)
        for name, empty in model.named_parameters():
            tensor = seeded_folder.weight(workload, name, empty, lively=True) if with_values else empty
            yield from _as_stored(name, tensor.to(workload.dtype), head_size)

    for name, tensor in tensors(with_values=False):
        writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), tensor.nbytes, _TYPES[tensor.dtype])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for _, tensor in tensors(with_values=True):
        writer.write_tensor_data(tensor.contiguous().view(torch.uint8).numpy())  # NumPy has no bf16.
    writer.close()


def _describe(writer: Any, config: Any, head_size: int) -> None:
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    if experts := getattr(config, "num_local_experts", 0):
        writer.add_expert_count(experts)
        writer.add_expert_used_count(config.num_experts_per_tok)
    tokens, special = texts.vocabulary(config.vocab_size), len(texts.SPECIAL_TOKENS)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL] * special + [gguf.TokenType.NORMAL] * len(tokens[special:])
    )
    writer.add_token_merges([" ".join(texts.SPECIAL_TOKENS[:2])])  # It wants one. This one never applies.
    writer.add_bos_token_id(config.bos_token_id)
    writer.add_eos_token_id(config.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(texts.CHAT_TEMPLATE)


def _rope_factors(model: Any, head_size: int) -> Tensor:
    """By how much Llama 3 slows each rotation. They are ones for the other models."""
    plain = model.config.rope_parameters["rope_theta"] ** -(torch.arange(0, head_size, 2) / head_size)
    factors: Tensor = plain / model.model.rotary_emb.inv_freq
    return factors.float()


def _as_stored(name: str, tensor: Tensor, head_size: int) -> Iterator[tuple[str, Tensor]]:
    layer, _, within = name.removeprefix("model.layers.").partition(".")
    prefix, targets = (f"blk.{layer}.", _NAMES[within]) if layer.isdecimal() else ("", _NAMES[name])
    if targets in ("attn_q", "attn_k"):  # llama.cpp rotates neighbours, and transformers a head's two halves.
        tensor = torch.unflatten(tensor, 0, (-1, 2, head_size // 2)).transpose(1, 2).flatten(0, 2)
    if tensor.dim() == 1 or targets == "ffn_gate_inp":
        tensor = tensor.float()
    parts = targets.split()
    for target, part in zip(parts, tensor.chunk(len(parts), 1) if parts[1:] else [tensor], strict=True):
        yield f"{prefix}{target}.weight", part
