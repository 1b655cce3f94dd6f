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


def write(workload: Decoder, folder: Path, **generation: object) -> None:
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
    for number, shard in enumerate(_shards(workload), 1):
        save_file(shard, folder / (file := f"model-{number:05}.safetensors"), {"format": "pt"})
        places |= dict.fromkeys(shard, file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))


def weight(workload: Decoder, name: str, empty: Tensor) -> Tensor:
    """On the CPU."""
    tensor = weights.seeded(name, empty.shape, workload.dtype, workload.device, workload.gain).cpu()
    if name.startswith("lm_head."):  # Or an answer would end early, by chance.
        tensor[: len(texts.SPECIAL_TOKENS)] *= _SPECIAL_TOKEN_SCALE
    return tensor


def _shards(workload: Decoder) -> Iterator[dict[str, Tensor]]:
    shard: dict[str, Tensor] = {}
    for name, empty in weights.skeleton(workload.architecture).named_parameters():
        if sum(tensor.nbytes for tensor in shard.values()) > _SHARD_BYTES:
            yield shard
            shard = {}
        shard |= dict(workload.as_stored(name, weight(workload, name, empty)))
    yield shard
