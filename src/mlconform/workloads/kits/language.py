"""What the language models share: a transformers folder, and answers that are judged token by token."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import pandas
import torch
from torch import Tensor
from transformers import AutoTokenizer

from mlconform.workloads import seeded_folder, weights
from mlconform.workloads.kits import texts
from mlconform.workloads.kits.base import (
    WEIGHTS_FIX,
    Answered,
    Call,
    Data,
    Kit,
    reading,
    shortfall,
    write_pickle,
    wrong,
)
from mlconform.workloads.reference import widen_language_model

_SEEDED_ANSWER_TOKENS = 32
# A seeded model never ends by itself, and a harness would go on for up to 1,024 tokens.
_FORCED_ENDING = [_SEEDED_ANSWER_TOKENS - 1, 1e12]
_TINY_PROMPT_TOKENS = 512  # Enough to outweigh a template that a harness puts around every prompt.
_SHARE_OF_REROUTED_TOKENS = 0.1


class LanguageKit(Kit):
    """The defaults are those of Llama 2's harness."""

    beams: ClassVar[int] = 1
    fewest_tokens: ClassVar[int] = 1
    most_tokens: ClassVar[int] = 1024

    def write_model(self) -> Path:
        if self.weights:
            with reading(self.weights, "checkpoint", WEIGHTS_FIX):
                (self.weights / "config.json").stat()
                self._load(self.weights)
            return self.weights
        folder = self.folder / "model"
        seeded_folder.write(self.workload, folder, exponential_decay_length_penalty=_FORCED_ENDING)
        return folder

    def write_samples(self) -> Data:
        tokenizer = self.tokenizer(self.weights or self.folder / "model")
        prompts = [self.text(sample) for sample in range(self.sample_count)]
        columns = {
            "input": prompts,
            "tok_input": tokenizer(prompts).input_ids,
            "dataset": ["OpenOrca"] * len(prompts),
        }
        return Data(write_pickle(self.folder / "samples.pkl", Call(pandas.DataFrame, columns)), len(prompts))

    def open_data(self, path: Path) -> Data:
        return Data(path, len(pandas.read_pickle(path)["tok_input"]))

    def text(self, sample: int) -> str:
        """The first is about as long as MLPerf's longest, since that decides the memory that a run takes."""
        longest = self.workload.longest_prompt if self.workload.full else _TINY_PROMPT_TOKENS
        return texts.gibberish(sample, longest * (14 - sample) // 16)

    def prompt(self, sample: int, harness_dir: Path) -> str:
        """The text as the model gets it."""
        return self.text(sample)

    def tokenizer(self, model: Path) -> Any:
        with reading(model, "checkpoint with a tokenizer", WEIGHTS_FIX):
            tokenizer = AutoTokenizer.from_pretrained(model)
            if not tokenizer("a", add_special_tokens=False).input_ids:
                raise ValueError("its tokenizer has no vocabulary")
        return tokenizer

    def judge(self, model: Path, answers: Sequence[Answered], harness_dir: Path) -> str:
        """One pass over the prompt and the harness's own tokens, so that a near-tie parts no ways."""
        eager, tokenizer = self._load(model), self.tokenizer(model)
        widen_language_model(eager)
        end = torch.tensor(eager.generation_config.eos_token_id, device=self.device).flatten()
        is_forced = list(eager.generation_config.exponential_decay_length_penalty or ()) == _FORCED_ENDING
        lengths = (_SEEDED_ANSWER_TOKENS,) * 2 if is_forced else (self.fewest_tokens, self.most_tokens)
        shortfalls = []
        for sample, answer in answers:
            tokens = self._without_ending(sample, answer.long(), end, eager.config.vocab_size)
            _require_between(sample, len(tokens), *lengths)
            prompt = torch.tensor(tokenizer(self.prompt(sample, harness_dir)).input_ids, device=self.device)
            text = torch.cat([prompt, tokens])[None]
            logits = eager(input_ids=text, use_cache=False, logits_to_keep=len(tokens) + 1).logits[0]
            shortfalls.append((sample, self._shortfall(logits.to(self.device), tokens, end, lengths[1])))
        odd_share = _SHARE_OF_REROUTED_TOKENS if self.workload.routes_tokens else 0.0
        return self.judge_choices(shortfalls, "tokens", odd_share)

    def _without_ending(self, sample: int, answer: Tensor, end: Tensor, vocabulary: int) -> Tensor:
        tokens = answer[torch.isin(answer, end).cumsum(0) == 0]
        if ((answer < 0) | (answer >= vocabulary)).any() or not torch.isin(answer[len(tokens) :], end).all():
            raise wrong(f"The answer to sample {sample} holds tokens that the model cannot have given.")
        return tokens

    def _shortfall(self, logits: Tensor, tokens: Tensor, end: Tensor, most: int) -> Tensor:
        """A beam search keeps only the best few of a text's continuations, so each token is among them."""
        logits[: self.fewest_tokens if self.beams == 1 else len(tokens), end] = -torch.inf
        if len(tokens) < most:  # It says that the model ended here.
            tokens = torch.cat([tokens, end[logits[-1, end].argmax()][None]])
        return shortfall(logits[: len(tokens)], tokens, self.beams)

    def _load(self, folder: Path) -> Any:
        """Over all the cell's GPUs, as the harness does."""
        model, report = self.workload.model_class.from_pretrained(
            folder,
            config=self.workload.config if self.weights else None,
            dtype=self.workload.dtype,
            device_map="auto" if torch.cuda.device_count() > 1 else self.device,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
        weights.require_all(folder, weights.not_loaded(report), WEIGHTS_FIX)
        return model


def _require_between(sample: int, length: int, fewest: int, most: int) -> None:
    if not fewest <= length <= most:
        wanted = most if fewest == most else f"{fewest} to {most}"
        raise wrong(
            f"The answer to sample {sample} has {length} tokens before its end, "
            f"where the model gives {wanted}."
        )
