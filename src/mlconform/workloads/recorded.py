"""An engine's record of its workload. Importing a model's library takes longer than most runs do."""

from collections.abc import Callable
from pathlib import Path

import msgspec
import torch
from msgspec import Struct
from torch import Tensor

from mlconform.workloads import weight_file
from mlconform.workloads.base import Workload
from mlconform.workloads.contract import Recipe
from mlconform.workloads.engine import reading
from mlconform.workloads.traits import Traits
from mlconform.workloads.weight_file import Layout

RECORD_FILE = "workload.json"
SAMPLES_FILE = "samples.bin"


class _Record(Struct, frozen=True):
    traits: Traits
    checkpoint: str | None
    sample_bytes: int
    samples: dict[str, tuple[Layout, int]]  # Each with its offset.


def record(workload: Workload, folder: Path) -> None:
    samples = workload.samples()
    offsets, size = weight_file.write(folder / SAMPLES_FILE, samples.values())
    places = {name: (Layout.of(samples[name]), at) for name, at in zip(samples, offsets, strict=True)}
    checkpoint = str(workload.checkpoint) if workload.checkpoint else None
    (folder / RECORD_FILE).write_bytes(
        msgspec.json.encode(_Record(workload.traits, checkpoint, size, places))
    )


class Recorded:
    def __init__(
        self, folder: Path, recipe: Recipe, device: torch.device, find_class: Callable[[], type[Workload]]
    ) -> None:
        with reading(folder / RECORD_FILE) as path:
            self._record = msgspec.json.decode(path.read_bytes(), type=_Record)
        self.recipe = recipe
        self.device = device
        self.checkpoint = Path(self._record.checkpoint) if self._record.checkpoint else None
        self.traits = self._record.traits
        self._folder = folder
        self._find_class = find_class

    def samples(self) -> dict[str, Tensor]:
        with reading(self._folder / SAMPLES_FILE) as path:
            block = weight_file.read(path, self._record.sample_bytes, self.device)
        return {name: layout.view(block, at) for name, (layout, at) in self._record.samples.items()}

    def original(self) -> Workload:
        return self._find_class()(self.recipe, self.device, self.checkpoint)
