"""ResNet-50 v1.5, from torchvision."""

from pathlib import Path
from typing import Any

import torch
from torch import nn
from torchvision.models.resnet import Bottleneck, ResNet

from mlconform.workloads import huggingface, weights
from mlconform.workloads.base import Tensors
from mlconform.workloads.feedforward import FeedForward
from mlconform.workloads.signals import picture


class ResNet50(FeedForward):
    outputs = ("logits",)

    @property
    def side(self) -> int:
        return 224 if self.full else 32

    def architecture(self) -> nn.Module:
        real = self.full or self.recipe.weights
        model: nn.Module = ResNet(
            Bottleneck, [3, 4, 6, 3] if real else [1] * 4, width_per_group=64 if real else 8
        )
        return model

    def pretrained(self, folder: Path) -> nn.Module:
        """torchvision's and timm's checkpoints have our names. transformers has its own ResNet."""
        if huggingface.model_type(folder) is None:
            return super().pretrained(folder)
        from transformers import ResNetForImageClassification

        config = huggingface.read_config(ResNetForImageClassification, folder)
        model: nn.Module = weights.load_with_library(
            ResNetForImageClassification, folder, config=config, dtype=self.dtype
        )
        return model

    def summary(self) -> str:
        return f"A sample is an image of 3x{self.side}x{self.side}."

    def sample(self, index: int, random: torch.Generator) -> Tensors:
        return {"image": picture((3, self.side, self.side), random)}

    def forward(self, model: Any, batch: Tensors) -> Tensors:
        output = model(batch["image"])
        return {"logits": getattr(output, "logits", output)}


WORKLOAD = ResNet50
