"""What a starting config should say for a GPU, whichever format it is written in."""

import re
from dataclasses import dataclass

from mlconform.catalog import gates
from mlconform.catalog.memory import capacity_gib, largest_batch, weights_gib
from mlconform.catalog.models import find_model
from mlconform.errors import InputError
from mlconform.implementations.job import Cell
from mlconform.implementations.nvidia.releases import BENCHMARKS, V5_0, Benchmark, Release, upstream_names
from mlconform.records import Gpu

# Our memory sums are lower bounds, and TensorRT needs workspace besides. So a start takes a quarter of what
# they allow, and no more than upstream gives its smaller GPUs.
_HEADROOM = 4
_LARGEST_START = {
    "resnet50": 64,
    "retinanet": 2,
    "bert": 16,
    "rnnt": 128,
    "3d-unet": 1,
    "dlrm-v2": 1024,
    "gptj": 16,
    "sdxl": 1,
    "whisper": 16,
    "rgat": 1024,
}
_LARGEST_LLM_START = 64
_SAMPLES_PER_QUERY = {"SingleStream": 1, "MultiStream": 8}
_HOST_OFFLOAD = ("dlrm-v2", "rgat")
_WITHOUT_START = ("wan-2.2-t2v-a14b", "qwen3-vl-235b-a22b")


class Code(str):
    """Written into the config as it is, without quotes."""

    __repr__ = str.__str__


def starting_precision(model: str, gpu: Gpu, release: Release) -> str | None:
    """The precision that upstream would use on this GPU, if it has one for it."""
    # v5.0 is the last release to list ResNet-50, which users revive in later ones.
    shipped = gates.precisions(
        "nvidia", model, gpu, (min(release, V5_0) if model == "resnet50" else release).name
    )
    # Where both run, fp4 is what upstream ships and has checkpoints for.
    return "fp4" if "fp4" in shipped else next(iter(shipped), None)


def most_samples(cell: Cell, precision: str, split_over: int) -> int | None:
    """An upper bound on the batch size, where a sample's size is known. Only language models are split."""
    count = split_over if BENCHMARKS[cell.model].is_split else 1
    offload = cell.model in _HOST_OFFLOAD
    return largest_batch(cell.model, cell.gpu, precision, gpu_count=count, host_offload=offload)


def fitting_batch_size(cell: Cell, precision: str) -> int | None:
    if cell.model in _WITHOUT_START:
        return None
    size = _LARGEST_START.get(cell.model, _LARGEST_LLM_START)
    size = min(size, _SAMPLES_PER_QUERY.get(cell.scenario, size))
    if (most := most_samples(cell, precision, cell.gpu_count)) is not None:
        size = max(min(size, most // _HEADROOM), 1)
    return 1 << (size.bit_length() - 1)


def default_system_name(cell: Cell) -> str:
    """Valid as a member of `KnownSystem`, and as a folder."""
    name = re.sub(r"[^A-Z0-9]+", "_", cell.gpu.slug.upper())
    return f"{'' if name[:1].isalpha() else 'GPU_'}{name}x{cell.gpu_count}"


@dataclass(frozen=True)
class Start:
    cell: Cell
    release: Release
    system: str
    precision: str

    def __post_init__(self) -> None:
        if self.cell.model in _WITHOUT_START:
            raise InputError(
                f"The config of {self.cell.model} cannot be derived from the GPU. "
                "Copy the nearest one under configs/ in the checkout."
            )

    @property
    def batch_size(self) -> int:
        return self.cell.batch_size or fitting_batch_size(self.cell, self.precision) or 1

    @property
    def split(self) -> int:
        """The tensor parallelism. A model that is not split runs whole on each GPU."""
        return self.cell.gpu_count if self.benchmark.is_split else 1

    @property
    def benchmark(self) -> Benchmark:
        return BENCHMARKS[self.cell.model]

    @property
    def names(self) -> tuple[str, str]:
        """Upstream's, for the benchmark and the scenario."""
        return upstream_names(self.cell.model, self.cell.scenario, self.release)

    @property
    def share_of_tables(self) -> float:
        """DLRM keeps the rest of its embedding tables in host memory. An L4 holds 0.3 of them."""
        share = capacity_gib(self.cell.gpu) / 3 / weights_gib(find_model("dlrm-v2"), self.precision)
        return max(min(round(share, 2), 1.0), 0.01)

    @property
    def checkpoint_flags(self) -> dict[str, object]:
        flags: dict[str, object] = {"kv_cache_dtype": "fp8"}
        if self.cell.model == "mixtral-8x7b":  # Its builder insists on these.
            bits = 7.25 if self.precision == "fp4" else 8.75
            flags |= {"effective_bits": bits, "num_score_steps": 8, "num_calib_steps": 64}
        return flags

    @property
    def heading(self) -> str:
        cell = self.cell
        return (
            f"# A starting config for {cell.model} {cell.scenario} on {cell.gpu_count} x {cell.gpu.name}, "
            f"for {self.release.name}.\n# It is sized to run, not tuned: the rate below is a placeholder.\n"
        )
