"""What ResNet-50 and RetinaNet share, as they have one harness."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.models.resnet import Bottleneck

from mlconform.workloads.kits.base import Kit, reading

EXCERPT_IMAGES = 128

_RESIDUAL_SCALE = (
    0.2  # With full-sized branches, each block of a normalised random network amplifies rounding.
)


class ImageKit(Kit):
    convolves = True

    @cached_property
    def images(self) -> Tensor:
        return torch.stack([self.sample(index)["image"] for index in range(self.sample_count)])

    def write_images(self) -> tuple[Path, list[str]]:
        """As the harness keeps them once it has preprocessed them."""
        (folder := self.folder / "images").mkdir()
        names = [f"sample{index}" for index in range(self.sample_count)]
        for name, image in zip(names, self.images, strict=True):
            np.save(folder / name, image.numpy())
        return folder, names


def fit_batch_norms(model: nn.Module, batch: Tensor) -> None:
    """Without this, what all images have in common swamps what tells them apart."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
        elif isinstance(module, Bottleneck):
            module.bn3.weight *= _RESIDUAL_SCALE
    model.train()(batch)
    model.eval()


def require_images(folder: Path, names: Iterable[str]) -> None:
    """The harness passes over one that it cannot read in silence, and over all that follow it."""
    for file in (folder / name for name in names):
        with reading(file, "picture", "Fetch the data set again."), Image.open(file) as image:
            image.load()
