"""Stands in for the runner of Whisper's two engines. Its transcript depends on the audio alone."""

import random
import string
import zlib

import torch
from faults import GENERATES_NOTHING, fail_if_asked

from tensorrt_llm.engine import load_engine

PYTHON_BINDINGS = True


class ModelRunnerCpp:
    def __init__(self, encoder, decoder, batch_size):
        self._encoder, self._decoder, self._batch_size = encoder, decoder, batch_size

    @classmethod
    def from_dir(cls, engine_dir, max_batch_size, **_):
        engines = [load_engine(engine_dir / part, max_batch_size) for part in ("encoder", "decoder")]
        return cls(*engines, max_batch_size)

    def generate(self, batch_input_ids, encoder_input_features, max_new_tokens, end_id, **_):
        fail_if_asked()
        batch, prompt_length = batch_input_ids.shape
        assert batch <= self._batch_size, "the batch is above the engine's"
        assert prompt_length + max_new_tokens <= self._decoder["max_seq_len"], "the decoder is too short"
        outputs = []
        for prompt, features in zip(batch_input_ids.tolist(), encoder_input_features, strict=True):
            assert len(features) <= self._encoder["max_input_len"], "the encoder is too short"
            tokens = [] if GENERATES_NOTHING else _words(zlib.crc32(features.numpy().tobytes()))
            outputs.append([prompt + tokens + [end_id] * (max_new_tokens - len(tokens))])
        return {"output_ids": torch.tensor(outputs)}


def _words(seed):
    """In the rig's vocabulary, a letter's token is its byte."""
    rng = random.Random(seed)
    return list(" ".join("".join(rng.choices(string.ascii_lowercase, k=5)) for _ in range(8)).encode())
