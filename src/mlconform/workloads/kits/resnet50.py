"""ResNet-50: a whole pickled module, and ImageNet's `val_map.txt`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mlconform.workloads import weights
from mlconform.workloads.kits.base import Answered, Data, fill_strictly, require_length, shortfall
from mlconform.workloads.kits.images import EXCERPT_IMAGES, ImageKit, fit_batch_norms, require_images
from mlconform.workloads.models.resnet50 import ResNet50

_CLASS_STEP = 29  # So that no sample's class is merely its index.
_MARGIN, _SENSITIVITY = 0.2, 1.0  # A label changes once the features are about a tenth off.


class _HostLogits(nn.Module):
    """The harness hands the first of a model's outputs to NumPy."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> list[Tensor]:
        return [self.model(images).cpu()]


class ResNet50Kit(ImageKit):
    workload_class = ResNet50
    sample_count = 32

    def write_model(self) -> Path:
        if self.weights is None:
            model = self._with_a_class_for_each_sample(self.workload.model())
        elif self.weights.is_dir():
            model = weights.load_strictly(self._skeleton(), self.weights, torch.float32)
        else:  # The file that upstream links to is of a format that `weights_only` refuses.
            model = fill_strictly(self._skeleton(), self.weights, weights_only=False)
        # A traced module is pickled as source code, so the harness needs no class of ours to load it.
        traced = torch.fx.symbolic_trace(_HostLogits(model.cpu().eval()))
        torch.save(traced, file := self.folder / "resnet50.pth")
        return file

    def write_samples(self) -> Data:
        folder, names = self.write_images()
        listing = folder / "val_map.txt"
        listing.write_text("".join(f"{name} {_class_of(index)}\n" for index, name in enumerate(names)))
        return Data(folder, len(names), listing)

    def open_data(self, path: Path) -> Data:
        text = (path / "val_map.txt").read_text(encoding="utf-8-sig")
        rows = [(name, int(label)) for name, label in filter(None, map(str.split, text.splitlines()))]
        require_images(path, (name for name, _ in rows[:EXCERPT_IMAGES]))
        whole, excerpt = self.folder / "val_map.txt", self.folder / "excerpt.txt"
        for file, part in ((whole, rows), (excerpt, rows[:EXCERPT_IMAGES])):
            file.write_text("".join(f"{name} {label}\n" for name, label in part), encoding="utf-8")
        return Data(path, min(len(rows), EXCERPT_IMAGES), whole, excerpt)

    def judge(self, model: Path, answers: Sequence[Answered], harness_dir: Path) -> str:
        eager = torch.load(model, weights_only=False).to(self.device)
        shortfalls = []
        for sample, label in answers:
            require_length(sample, label, 1)
            [logits] = eager(self.images[sample][None].to(self.device))
            shortfalls.append((sample, shortfall(logits, label.cpu())))
        return self.judge_choices(shortfalls, "labels")

    def _skeleton(self) -> nn.Module:
        return weights.skeleton(self.workload.architecture)

    def _with_a_class_for_each_sample(self, model: Any) -> Any:
        """A label must outlast rounding, and yet change with any real fault in the features.

        So a sample's class points along its own features, and wins by a margin over some thirty rivals.
        Each rival also has a random part that no sample's features touch, and which any error sets off.
        """
        images, last = self.images.to(self.device), model.fc
        fit_batch_norms(model, images)
        model.fc = nn.Identity()
        features = model(images)
        model.fc, usual = last, features.mean(0)
        own = nn.functional.normalize(features - usual)
        basis = torch.linalg.qr(own.T).Q
        aside = nn.functional.normalize(last.weight - last.weight @ basis @ basis.T) * own.shape[1] ** 0.5
        rivals = own[torch.arange(len(aside), device=self.device) % len(own)]
        last.weight.copy_((1 - _MARGIN) * rivals + _SENSITIVITY * aside)
        last.weight[[_class_of(sample) for sample in range(len(own))]] = own
        last.bias.copy_(-last.weight @ usual)
        return model


def _class_of(sample: int) -> int:
    return (sample + 1) * _CLASS_STEP


KIT = ResNet50Kit
