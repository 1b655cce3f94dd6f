"""Loads what the stand-in for trtllm-build wrote."""

import json
from pathlib import Path

from model import use_gpus


def load_engine(folder, batch_size):
    """Gives the sizes that it was built for."""
    built = json.loads(Path(folder, "rank0.engine").read_text())["build_config"]
    if batch_size > built["max_batch_size"]:
        raise RuntimeError(
            f"The engine was built for a batch of {built['max_batch_size']}, not {batch_size}."
        )
    use_gpus()
    return built
