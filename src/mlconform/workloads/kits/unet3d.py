"""3D U-Net: a TorchScript file, and volumes of one window each."""

import pickle
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mlconform.workloads.kits.base import (
    WEIGHTS_FIX,
    Answered,
    Call,
    Data,
    Kit,
    reading,
    require_length,
    shortfall,
    write_pickle,
)
from mlconform.workloads.models.unet3d import UNet3d
from mlconform.workloads.signals import picture

_WINDOW = (1, 128, 128, 128)  # The harness's own, whatever the model's size.
_LISTING = "preprocessed_files.pkl"


class UNet3dKit(Kit):
    workload_class = UNet3d
    sample_count = 4
    convolves = True

    def write_model(self) -> Path:
        if self.weights and self.weights.is_file():
            with reading(self.weights, "checkpoint", WEIGHTS_FIX):
                self._load(self.weights)
            return self.weights
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # That TorchScript is deprecated. The harness reads nothing else.
            example = self.sample(0)["window"][None].to(self.device)
            traced = torch.jit.trace(self.workload.model(), example, check_trace=False)  # type: ignore[no-untyped-call]
            traced.cpu().save(file := self.folder / "3dunet.ptc")
        return file

    def write_samples(self) -> Data:
        (folder := self.folder / "volumes").mkdir()
        cases = [f"case{index}" for index in range(self.sample_count)]
        for index, case in enumerate(cases):
            volume = Call(np.ndarray, _WINDOW, "float32", bytearray(_volume(index).numpy().tobytes()))
            write_pickle(folder / f"{case}.pkl", [volume])
        write_pickle(folder / _LISTING, {"file_list": cases})
        return Data(folder, len(cases))

    def open_data(self, path: Path) -> Data:
        cases = pickle.loads((path / _LISTING).read_bytes())["file_list"]
        for case in cases:
            (path / f"{case}.pkl").stat()
        return Data(path, len(cases))

    def judge(self, model: Path, answers: Sequence[Answered], harness_dir: Path) -> str:
        eager = self._load(model)

        def shortfall_of(sample: int, classes: Tensor) -> tuple[int, Tensor]:
            logits = eager(_volume(sample)[None].to(self.device))[0].flatten(1).T
            require_length(sample, classes, len(logits))
            return sample, shortfall(logits, classes)

        return self.judge_choices((shortfall_of(*answer) for answer in answers), "voxels")

    def _load(self, file: Path) -> Any:
        return torch.jit.load(file, map_location=self.device).eval()  # type: ignore[no-untyped-call]


def _volume(index: int) -> Tensor:
    return picture(_WINDOW, torch.Generator().manual_seed(index))


KIT = UNet3dKit
