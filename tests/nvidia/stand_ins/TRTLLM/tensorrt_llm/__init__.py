"""Stands in for TensorRT-LLM. Its engines are their own settings, in JSON."""

from types import SimpleNamespace

__version__ = "0.0.stand-in"


def mpi_rank():
    return 0


def Mapping(_world_size, _rank):  # noqa: N802
    return SimpleNamespace(gpus_per_node=8)
