"""Stable Diffusion XL: a diffusers pipeline, captions, and the one noise that every image starts from."""

import csv
import json
import string
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from diffusers import EulerDiscreteScheduler, StableDiffusionXLPipeline
from torch import Tensor
from transformers import CLIPTokenizer

from mlconform.workloads.kits.base import WEIGHTS_FIX, Answered, Data, Kit, reading
from mlconform.workloads.kits.texts import gibberish
from mlconform.workloads.models.sdxl import GUIDANCE, PROMPT_TOKENS, STEPS, Sdxl, new_scheduler

_PIPELINE, _SCHEDULER = "checkpoint_pipe", "checkpoint_scheduler/scheduler"
_CAPTIONS, _LATENTS = "captions/captions.tsv", "latents/latents.pt"
# MLPerf's rules fix it.
_NEGATIVE_PROMPT = "normal quality, low quality, worst quality, low res, blurry, nsfw, nude"
_BRIGHTEST = 255


class SdxlKit(Kit):
    workload_class = Sdxl
    convolves = True

    @property
    def tolerance(self) -> float:
        """A pixel has eight bits, so the least difference may change it by one."""
        return max(super().tolerance, 1 / _BRIGHTEST)

    def write_model(self) -> Path:
        if self.weights:
            with reading(self.weights, "checkpoint", WEIGHTS_FIX):
                self._load(self.weights)
            return self.weights
        folder, model = self.folder / "model", self.workload.model().to(memory_format=torch.contiguous_format)
        model.unet.register_to_config(sample_size=self.workload.side // 8)
        tokenizer = CLIPTokenizer.from_pretrained(self._write_vocabulary(self.folder / "vocabulary"))
        _pipeline(model, (tokenizer, tokenizer), new_scheduler()).save_pretrained(folder / _PIPELINE)
        new_scheduler().save_pretrained(folder / _SCHEDULER)
        return folder

    def write_samples(self) -> Data:
        folder = self.folder / "coco"
        for name in (_CAPTIONS, _LATENTS):
            (folder / name).parent.mkdir(parents=True)
        rows = "".join(f"{_caption(index)}\tsample{index}\n" for index in range(self.sample_count))
        (folder / _CAPTIONS).write_text(f"caption\tfile_name\n{rows}")
        torch.save(self._noise(), folder / _LATENTS)
        return Data(folder, self.sample_count)

    def open_data(self, path: Path) -> Data:
        (path / _LATENTS).stat()
        with (path / _CAPTIONS).open(encoding="utf-8-sig", newline="") as stream:
            return Data(path, len([row["caption"] for row in csv.DictReader(stream, delimiter="\t")]))

    def judge(self, model: Path, answers: Sequence[Answered], harness_dir: Path) -> str:
        eager = self._load(model).to(self.device, self.workload.dtype)
        eager.set_progress_bar_config(disable=True)

        def right(sample: int) -> Tensor:
            images: Tensor = eager(
                prompt=_caption(sample),
                negative_prompt=_NEGATIVE_PROMPT,
                guidance_scale=GUIDANCE,
                num_inference_steps=STEPS,
                latents=self._noise().to(self.device, self.workload.dtype),
                output_type="pt",
            ).images
            return (images[0].permute(1, 2, 0).float() * _BRIGHTEST).round()

        return self.judge_numbers(answers, right)

    def _noise(self) -> Tensor:
        return self.sample(0)["noise"][None]

    def _load(self, folder: Path) -> Any:
        parts = folder / _PIPELINE
        tokenizers = [CLIPTokenizer.from_pretrained(parts / name) for name in ("tokenizer", "tokenizer_2")]
        scheduler = EulerDiscreteScheduler.from_pretrained(folder / _SCHEDULER)
        return _pipeline(self.workload.pretrained(parts), tokenizers, scheduler)

    def _write_vocabulary(self, folder: Path) -> Path:
        """A token for each letter. The end token has the highest number, as CLIP finds it by that."""
        start, end, letters = "<|startoftext|>", "<|endoftext|>", string.ascii_lowercase + ","
        tokens = [*letters, *(f"{letter}</w>" for letter in letters), start, end]
        folder.mkdir()
        (folder / "vocab.json").write_text(json.dumps({token: n for n, token in enumerate(tokens)}))
        (folder / "merges.txt").write_text("#version: 0.2\n")
        (folder / "tokenizer_config.json").write_text(json.dumps({"model_max_length": PROMPT_TOKENS}))
        return folder


def _caption(sample: int) -> str:
    return gibberish(sample, PROMPT_TOKENS, string.ascii_lowercase)


def _pipeline(model: Any, tokenizers: Sequence[Any], scheduler: Any) -> Any:
    return StableDiffusionXLPipeline(
        model.vae, *model.text, *tokenizers, model.unet, scheduler, add_watermarker=False
    )


KIT = SdxlKit
