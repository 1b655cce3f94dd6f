"""The arguments that `config` and `setup` share."""

import argparse
import re

from mlconform.catalog.models import find_model
from mlconform.errors import InputError, suggest
from mlconform.implementations.nvidia.releases import BENCHMARKS

_MOST_GPUS = 1024


def add_gpu_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--gpu", help="a name, or the index or UUID of one that is here (default: the first here)"
    )
    parser.add_argument("--gpu-count", type=int, metavar="N", help="default: the fewest that hold the model")


def find_scenario(model: str, spelling: str) -> str:
    scenarios = find_model(model).scenarios
    for scenario in scenarios:
        if scenario.lower() == re.sub(r"[\s_-]", "", spelling.lower()):
            return scenario
    raise InputError(f"--scenario: {model} has no scenario '{spelling}'. {suggest(spelling, scenarios)}")


def check_gpu_count(model: str, count: int | None) -> None:
    if count is not None and not 1 <= count <= _MOST_GPUS:
        raise InputError(f"--gpu-count is {count}. Give a number from 1 to {_MOST_GPUS}.")
    if count and count & (count - 1) and getattr(BENCHMARKS.get(model), "is_split", False):
        raise InputError(
            f"--gpu-count is {count}, and the attention heads of {model} divide only among a power of "
            f"two. Give {1 << count.bit_length() - 1}, and show the run that many GPUs."
        )
