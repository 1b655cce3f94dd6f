"""RetinaNet: a whole pickled module, and annotations in COCO's form."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mlconform.answers.form import BOX_CLASS, BOX_CORNERS, BOX_INDEX, BOX_SCORE
from mlconform.workloads.kits.base import WEIGHTS_FIX, Answered, Data, reading, wrong
from mlconform.workloads.kits.images import EXCERPT_IMAGES, ImageKit, fit_batch_norms, require_images
from mlconform.workloads.models.retinanet import RetinaNetResNeXt

# The harness drops lower scores, and gives corners as fractions of this side.
_LEAST_SCORE, _SIDE = 0.05, 800
_BOX_VALUES = 7
_FEWEST_CANDIDATES = 40
_BOX_SPREAD = 0.2
# Rounding moves a box across the threshold, or makes another of two overlapping ones win.
_LEAST_SHARE_MATCHED, _FEW_BOXES = 0.6, 2
_CORNER_TOLERANCE, _SCORE_TOLERANCE = 0.02, 0.1  # Of the side, and of the score.


class RetinaNetKit(ImageKit):
    workload_class = RetinaNetResNeXt

    def write_model(self) -> Path:
        if self.weights and self.weights.is_file():
            with reading(self.weights, "checkpoint", WEIGHTS_FIX):
                self._load(self.weights)
            return self.weights
        model = self.workload.model()
        model.transform.min_size, model.transform.max_size = (self.workload.side,), self.workload.side
        if self.weights is None:
            self._make_it_detect(model)
        torch.save(model.cpu(), file := self.folder / "retinanet.pth")
        return file

    def write_samples(self) -> Data:
        folder, names = self.write_images()
        box = {"category_id": 1, "bbox": [0, 0, _SIDE, _SIDE], "area": _SIDE**2, "iscrowd": 0}
        contents = {
            "images": [
                {"id": n, "file_name": name, "height": _SIDE, "width": _SIDE} for n, name in enumerate(names)
            ],
            "annotations": [{"id": n + 1, "image_id": n, **box} for n in range(len(names))],
            "categories": [{"id": 1, "name": "anything"}],
        }
        (listing := folder / "annotations.json").write_text(json.dumps(contents))
        return Data(folder, len(names), listing)

    def open_data(self, path: Path) -> Data:
        listing, folder = path / "annotations" / "openimages-mlperf.json", path / "validation" / "data"
        contents = json.loads(listing.read_bytes())
        images = contents["images"][:EXCERPT_IMAGES]
        require_images(folder, (image["file_name"] for image in images))
        ids = {image["id"] for image in images}
        boxes = [box for box in contents["annotations"] if box["image_id"] in ids]
        excerpt = self.folder / "excerpt.json"
        excerpt.write_text(json.dumps({**contents, "images": images, "annotations": boxes}))
        return Data(folder, len(images), listing, excerpt)

    def judge(self, model: Path, answers: Sequence[Answered], harness_dir: Path) -> str:
        eager = self._load(model).to(self.device)
        matched = total = 0
        for sample, values in answers:
            if len(values) % _BOX_VALUES or (values[BOX_INDEX::_BOX_VALUES] != sample).any():
                raise wrong(f"The answer to sample {sample} is not a list of that sample's boxes.")
            given, wanted = values.view(-1, _BOX_VALUES), self._boxes(eager, sample)
            alike = self._alike(given, wanted)
            found, count = min(int(alike.any(0).sum()), int(alike.any(1).sum())), max(alike.shape)
            if count - found > max((1 - _LEAST_SHARE_MATCHED) * count, _FEW_BOXES):
                raise wrong(
                    f"The answer to sample {sample} has {len(given)} boxes and the eager model's has "
                    f"{len(wanted)}, but only {found} are the same."
                )
            matched, total = matched + found, total + count
        return f"{matched:,} of {total:,} boxes are the same in class, place and score"

    def _load(self, file: Path) -> Any:
        return torch.load(file, map_location="cpu", weights_only=False).eval()

    def _boxes(self, model: Any, sample: int) -> Tensor:
        [found] = model(self.images[sample][None].to(self.device))
        scores = found["scores"][:, None]
        corners = found["boxes"][:, [1, 0, 3, 2]] / _SIDE
        rows = torch.cat([torch.full_like(scores, sample), corners, scores, found["labels"][:, None]], 1)
        kept: Tensor = rows[found["scores"] >= _LEAST_SCORE]
        return kept

    def _alike(self, given: Tensor, wanted: Tensor) -> Tensor:
        gap = (given[:, None] - wanted[None]).abs()
        alike: Tensor = (
            (gap[..., BOX_CLASS] == 0)
            & (gap[..., BOX_CORNERS] <= _CORNER_TOLERANCE * self.workload.side / _SIDE).all(-1)
            & (gap[..., BOX_SCORE] <= _SCORE_TOLERANCE * wanted[:, BOX_SCORE])
        )
        return alike

    def _make_it_detect(self, model: Any) -> None:
        """Scales the heads so that every sample has some boxes over the threshold, of a sane size."""
        batch = model.transform(self.images.to(self.device))[0].tensors
        fit_batch_norms(model.backbone, batch)
        outputs = self.workload.forward(model, {"image": batch[:1]})
        classes, boxes = model.head.classification_head.cls_logits, model.head.regression_head.bbox_reg
        for layer, name, spread in ((classes, "cls_logits", 1.0), (boxes, "bbox_regression", _BOX_SPREAD)):
            for parameter in layer.parameters():
                parameter *= spread / outputs[name].std()
        logits = (self.workload.forward(model, {"image": image[None]})["cls_logits"] for image in batch)
        lowest = min(float(each.flatten().topk(_FEWEST_CANDIDATES).values[-1]) for each in logits)
        classes.bias += math.log(_LEAST_SCORE / (1 - _LEAST_SCORE)) - lowest


KIT = RetinaNetKit
