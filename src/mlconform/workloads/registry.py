"""The workloads and probes that exist, with what must be known of each before torch is imported."""

from typing import NamedTuple


class WorkloadEntry(NamedTuple):
    module: str  # In `models/`. It names its class `WORKLOAD`.
    libraries: tuple[str, ...]  # What it imports besides torch.
    stored_millions: float  # The parameters that a full-size engine holds on disk.
    batch_size: int
    server_qps: float  # At full size. A data-centre GPU keeps up with this.
    queries: int | None = None  # Fewer than the usual count, where one query takes half a second or more.


Entry = WorkloadEntry  # Its former name.

WORKLOADS = {
    "resnet50": WorkloadEntry("resnet50", ("torchvision",), 26, batch_size=32, server_qps=100),
    "retinanet": WorkloadEntry("retinanet", ("torchvision",), 38, batch_size=8, server_qps=20),
    "bert": WorkloadEntry("bert", ("transformers",), 335, batch_size=16, server_qps=40),
    "3d-unet": WorkloadEntry("unet3d", ("monai",), 32, batch_size=1, server_qps=5),
    "dlrm-v2": WorkloadEntry("dlrm_v2", (), 552, batch_size=16, server_qps=100),
    "gptj": WorkloadEntry("gptj", ("transformers",), 6_051, batch_size=4, server_qps=5, queries=4),
    "sdxl": WorkloadEntry(
        "sdxl", ("diffusers", "transformers"), 3_469, batch_size=1, server_qps=0.7, queries=2
    ),
    "whisper": WorkloadEntry("whisper", ("transformers",), 1_544, batch_size=4, server_qps=5),
    "llama3.1-8b": WorkloadEntry(
        "llama3_1_8b", ("transformers",), 8_031, batch_size=4, server_qps=5, queries=4
    ),
    "llama2-70b": WorkloadEntry(
        "llama2_70b", ("transformers",), 68_977, batch_size=4, server_qps=1, queries=4
    ),
    "llama3.1-405b": WorkloadEntry(
        "llama3_1_405b", ("transformers",), 405_854, batch_size=1, server_qps=0.1, queries=4
    ),
    "mixtral-8x7b": WorkloadEntry(
        "mixtral_8x7b", ("transformers",), 46_703, batch_size=4, server_qps=1, queries=4
    ),
}

PROBES = ("fp16", "bf16", "tf32", "int8", "fp8", "attention")
