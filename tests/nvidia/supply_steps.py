"""A cell's recipes as the tests compare them: each with all the paths that it makes."""

from typing import NamedTuple

from mlconform.implementations.nvidia.supplies import recipes


class Supply(NamedTuple):
    kind: str
    title: str
    command: str
    note: str
    download_gb: float | None
    makes: tuple[str, ...]


def supplies(cell, release, precision, tensor_parallelism):
    return [
        Supply(recipe.kind, recipe.title, recipe.command, recipe.note, recipe.download_gb, recipe.paths)
        for recipe in recipes(cell, release, precision, tensor_parallelism)
    ]
