"""Loads what the stand-in for trtllm-build wrote."""

import json
from pathlib import Path

from faults import LARGEST_BATCH_THAT_FITS
from model import use_gpus


def load_engine(folder, batch_size):
    """Gives the sizes that it was built for."""
    built = json.loads(Path(folder, "rank0.engine").read_text())["build_config"]
    if batch_size > built["max_batch_size"]:
        raise RuntimeError(
            f"The engine was built for a batch of {built['max_batch_size']}, not {batch_size}."
        )
    if built["max_batch_size"] > LARGEST_BATCH_THAT_FITS:
        raise RuntimeError("CUDA runtime error in cudaMallocAsync: out of memory")
    use_gpus()
    return built
