"""The table in `harnesses.toml`."""

from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

from mlconform.files import read_toml
from mlconform.implementations.protocol import KnownFault


class Scorer(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    script: str
    arguments: list[str]
    modules: list[str] = []  # Beyond the harness's.
    submodule: str = ""  # A git submodule that it imports from.
    calls_a_shell: bool = False  # With its paths, unquoted.


class Harness(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    folder: str  # In the checkout. The paths below are relative to it.
    script: str
    arguments: list[str]  # Each also takes --scenario and --accuracy.
    on_a_gpu: list[str] = []
    synthetic: list[str] = []  # Further arguments, where the samples are ours.
    env: dict[str, str] = {}
    modules: list[str]  # What it imports beside torch, NumPy and LoadGen.
    copies: list[str] = []  # Folders that it reads from its working folder.
    in_data: list[str] = []  # Where the real data set is a folder, the files that it must have.
    beside_weights: str = ""  # A file that it needs to read the real data set.
    batch_size: int | None = None  # In place of the built-in workload's, as are the queries.
    queries: int | None = None
    server_qps: float  # At full size.
    swallowed: str = ""  # What it logs of a query that raised, before it answers with nothing.
    accuracy_mode_downloads: str = ""
    detours: list[str] = []  # Where we go round a path that is broken. Reports show them.
    faults: list[KnownFault] = []
    scorer: Scorer


@cache
def harnesses() -> dict[str, Harness]:
    return msgspec.convert(read_toml(Path(__file__).with_suffix(".toml")), dict[str, Harness])
