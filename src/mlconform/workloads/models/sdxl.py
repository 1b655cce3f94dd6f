"""Stable Diffusion XL, from diffusers: two text encoders, 20 guided Euler steps of the U-Net, and the VAE."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKL, EulerDiscreteScheduler, UNet2DConditionModel
from torch import Tensor, nn
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTextModelWithProjection

from mlconform.workloads import weights
from mlconform.workloads.base import Program, Tensors
from mlconform.workloads.feedforward import FeedForward
from mlconform.workloads.traits import Call

STEPS, GUIDANCE, PROMPT_TOKENS = 20, 8.0, 77


def new_scheduler() -> Any:
    scheduler = EulerDiscreteScheduler(
        beta_start=0.00085,
        beta_end=0.012,
        beta_schedule="scaled_linear",
        timestep_spacing="leading",
        steps_offset=1,
    )
    scheduler.set_timesteps(STEPS)
    return scheduler


class Sdxl(FeedForward):
    outputs = ("latents", "image")
    distinct_samples = 2
    needs_warm_up = False  # An image takes seconds, so a first call's few milliseconds do not show.
    error_growth = 2.0  # Guidance multiplies the difference of two rounded predictions by eight.

    @property
    def side(self) -> int:
        return 1024 if self.full else 64

    @property
    def vocabulary(self) -> int:
        return 49408 if self.full else 512

    def architecture(self) -> nn.Module:
        small, large = ((768, 12, 12), (1280, 32, 20)) if self.full else ((16, 2, 2), (32, 2, 2))
        groups, time_width = (32, 256) if self.full else (4, 8)
        unet = UNet2DConditionModel(
            block_out_channels=(320, 640, 1280) if self.full else (16, 32),
            down_block_types=("DownBlock2D", *["CrossAttnDownBlock2D"] * (2 if self.full else 1)),
            up_block_types=(*["CrossAttnUpBlock2D"] * (2 if self.full else 1), "UpBlock2D"),
            layers_per_block=2 if self.full else 1,
            transformer_layers_per_block=(1, 2, 10) if self.full else 1,
            attention_head_dim=(5, 10, 20) if self.full else 2,
            cross_attention_dim=small[0] + large[0],
            use_linear_projection=True,
            addition_embed_type="text_time",
            addition_time_embed_dim=time_width,
            projection_class_embeddings_input_dim=large[0] + 6 * time_width,
            norm_num_groups=groups,
        )
        vae = AutoencoderKL(
            block_out_channels=(128, 256, 512, 512) if self.full else (8, 8, 16, 16),
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            layers_per_block=2 if self.full else 1,
            scaling_factor=0.13025,
            norm_num_groups=groups,
        )
        first = CLIPTextModel(self._text_config(*small, "quick_gelu"))
        return _pipeline(first, CLIPTextModelWithProjection(self._text_config(*large, "gelu")), unet, vae)

    def _text_config(self, width: int, layers: int, heads: int, activation: str) -> Any:
        return CLIPTextConfig(
            hidden_size=width,
            intermediate_size=4 * width,
            projection_dim=width,
            num_hidden_layers=layers,
            num_attention_heads=heads,
            hidden_act=activation,
            vocab_size=self.vocabulary,
            bos_token_id=0,
            eos_token_id=2,
        )

    def pretrained(self, folder: Path) -> nn.Module:
        vae_dtype = torch.float32 if self.dtype == torch.float16 else self.dtype  # Its weights overflow fp16.
        return _pipeline(
            weights.load_with_library(CLIPTextModel, folder / "text_encoder", dtype=self.dtype),
            weights.load_with_library(
                CLIPTextModelWithProjection, folder / "text_encoder_2", dtype=self.dtype
            ),
            weights.load_with_library(UNet2DConditionModel, folder / "unet", low_cpu_mem_usage=False).to(
                self.dtype
            ),
            weights.load_with_library(AutoencoderKL, folder / "vae", low_cpu_mem_usage=False).to(vae_dtype),
        )

    def summary(self) -> str:
        return (
            f"A sample is an image of {self.side}x{self.side}, in {STEPS} steps with guidance {GUIDANCE:g}."
        )

    def sample(self, index: int, random: torch.Generator) -> Tensors:
        return {
            "prompts": torch.randint(
                self.vocabulary, (2, PROMPT_TOKENS), generator=random
            ),  # Negative first.
            "noise": torch.randn(4, self.side // 8, self.side // 8, generator=random),
        }

    def buffers(self) -> Tensors:
        return {**super().buffers(), "schedule": torch.zeros(3, device=self.device)}

    def programs(self, model: Any) -> dict[str, Program]:
        return {
            "encode": Program(model.text, self._start),
            "denoise": Program(model.unet, self._step),
            "decode": Program(model.vae, self._decode),
        }

    def calls(self) -> Sequence[Call]:
        scheduler = new_scheduler()
        # For each step its timestep, its noise level and the next one's.
        steps = torch.stack([scheduler.timesteps, scheduler.sigmas[:-1], scheduler.sigmas[1:]], 1).tolist()
        denoising = [Call("denoise", {"schedule": step}) for step in steps]
        return [Call("encode", {"schedule": steps[0]}), *denoising, Call("decode")]

    def forward(self, model: Any, batch: Tensors) -> Tensors:
        """The reference. It steps with diffusers' scheduler, and the engine with its own graph."""
        scheduler, text = new_scheduler(), self._encode(model.text, batch)
        latents = batch["noise"] * scheduler.init_noise_sigma
        for timestep in scheduler.timesteps:
            scaled = scheduler.scale_model_input(latents, timestep)
            noise = self._predict(model.unet, scaled, timestep.to(self.device), text)
            latents = scheduler.step(noise, timestep, latents).prev_sample
        return {
            "latents": latents,
            "image": model.vae.decode(latents / model.vae.config.scaling_factor).sample,
        }

    def _encode(self, encoders: Any, batch: Tensors) -> Tensors:
        prompts = batch["prompts"].transpose(0, 1).flatten(0, 1)
        first, second = (encoder(prompts, output_hidden_states=True) for encoder in encoders)
        text = torch.cat([first.hidden_states[-2], second.hidden_states[-2]], -1)
        return {"text": text, "pooled": second.text_embeds}

    def _predict(self, unet: Any, latents: Tensor, timestep: Tensor, text: Tensors) -> Tensor:
        pooled = text["pooled"]
        size = pooled.new_full((len(pooled), 2), self.side)
        conditions = {"text_embeds": pooled, "time_ids": torch.cat([size, 0 * size, size], 1)}
        both = torch.cat([latents, latents]).to(pooled.dtype)
        prediction = unet(both, timestep, text["text"], added_cond_kwargs=conditions).sample
        unguided, guided = prediction.to(latents.dtype).chunk(2)
        noise: Tensor = unguided + GUIDANCE * (guided - unguided)
        return noise

    def _start(self, encoders: Any, buffers: Tensors) -> Tensors:
        spread = (buffers["schedule"][1] ** 2 + 1).sqrt()
        return {**self._encode(encoders, buffers), "latents": buffers["noise"].float() * spread}

    def _step(self, unet: Any, buffers: Tensors) -> Tensors:
        timestep, level, next_level = buffers["schedule"].unbind()
        noise = self._predict(unet, buffers["latents"] / (level**2 + 1).sqrt(), timestep, buffers)
        return {"latents": buffers["latents"] + noise * (next_level - level)}

    def _decode(self, vae: Any, buffers: Tensors) -> Tensors:
        return {"image": vae.decode((buffers["latents"] / vae.config.scaling_factor).to(vae.dtype)).sample}


def _pipeline(first: nn.Module, second: nn.Module, unet: nn.Module, vae: nn.Module) -> nn.Module:
    return nn.ModuleDict({"text": nn.ModuleList([first, second]), "unet": unet, "vae": vae})


WORKLOAD = Sdxl
