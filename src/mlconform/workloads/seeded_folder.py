"""Writes a seeded language model as a transformers folder, with a tokenizer of our own."""

import json
from collections.abc import Iterator
from pathlib import Path

from safetensors.torch import save_file
from torch import Tensor

from mlconform.files import GIB
from mlconform.workloads import weights
from mlconform.workloads.decoding import Decoder
from mlconform.workloads.kits import texts

_SHARD_BYTES = 2 * GIB
_SPECIAL_TOKEN_SCALE = 0.01
_LIVELY_QUERY_SCALE = 4.0


def write(workload: Decoder, folder: Path, *, lively: bool = False, **generation: object) -> None:
    """A shard at a time, since the model may be larger than any one GPU and than the host's memory."""
    config = workload.config
    config.update({"bos_token_id": 1, "eos_token_id": texts.END_TOKEN, "dtype": workload.dtype})
    config.architectures = [workload.model_class.__name__]
    config.save_pretrained(folder)
    (folder / "generation_config.json").write_text(
        json.dumps({"eos_token_id": texts.END_TOKEN, **generation})
    )
    texts.write_tokenizer(folder, config.vocab_size)
    places: dict[str, str] = {}
    for number, shard in enumerate(_shards(workload, lively), 1):
        save_file(shard, folder / (file := f"model-{number:05}.safetensors"), {"format": "pt"})
        places |= dict.fromkeys(shard, file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))


def weight(workload: Decoder, name: str, empty: Tensor, *, lively: bool) -> Tensor:
    """On the CPU.

    A plainly seeded model attends to all its prompt alike, and answers with one token over and over. That
    shows little of a server, which gives no logits. In a `lively` one the last token weighs as much as all
    that the layers add, and attention picks out a few places.
    """
    tensor = weights.seeded(name, empty.shape, workload.dtype, workload.device, workload.gain).cpu()
    if name.startswith("lm_head."):  # Or an answer would end early, by chance.
        tensor[: len(texts.SPECIAL_TOKENS)] *= _SPECIAL_TOKEN_SCALE
    elif lively and name.endswith(("embed_tokens.weight", "wte.weight")):
        tensor *= (tensor.shape[1] * workload.config.num_hidden_layers / 2) ** 0.5
    elif lively and name.endswith("q_proj.weight"):
        tensor *= _LIVELY_QUERY_SCALE
    return tensor


def _shards(workload: Decoder, lively: bool) -> Iterator[dict[str, Tensor]]:
    shard: dict[str, Tensor] = {}
    for name, empty in weights.skeleton(workload.architecture).named_parameters():
        if sum(tensor.nbytes for tensor in shard.values()) > _SHARD_BYTES:
            yield shard
            shard = {}
        shard |= dict(workload.as_stored(name, weight(workload, name, empty, lively=lively)))
    yield shard
