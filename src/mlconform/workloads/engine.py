"""Loads an engine and runs its programs, on a GPU as CUDA graphs."""

import math
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import torch
from msgspec import Struct
from torch import Tensor

from mlconform.errors import StageFailure
from mlconform.workloads import weight_file
from mlconform.workloads.contract import Recipe
from mlconform.workloads.progress import say
from mlconform.workloads.weight_file import Layout
from mlconform.workloads.weights import seeded

MANIFEST_FILE = "manifest.json"
WEIGHTS_FILE = "weights.bin"
SOURCE_MEMBER = "forward.py"

_REBUILD = "Build it again with --rebuild."

_Function = Callable[..., Sequence[Tensor]]


class WeightRecord(Struct, frozen=True):
    layout: Layout
    offset: int | None  # In the weights file. `None` for a weight that is seeded anew at each load.


class ProgramRecord(Struct, frozen=True):
    """A program takes its weights and then its input buffers, and returns its output buffers."""

    weights: list[str]
    inputs: list[str]
    outputs: list[str]


class Manifest(Struct, frozen=True, kw_only=True):
    recipe: Recipe
    checkpoint: str | None  # The folder that the recipe's weights were found in.
    gain: float
    weight_bytes: int
    weights: dict[str, WeightRecord]
    buffers: dict[str, Layout]
    programs: dict[str, ProgramRecord]


def program_file(folder: Path, name: str) -> Path:
    return folder / f"{name}.pt2"


class Engine:
    """Fill `buffers`, `run` a program, and read `buffers`. They never move, as CUDA graphs require."""

    def __init__(self, folder: Path, recipe: Recipe, device: torch.device) -> None:
        with reading(folder / MANIFEST_FILE) as path:
            manifest = msgspec.json.decode(path.read_bytes(), type=Manifest)
        if manifest.recipe != recipe:
            raise StageFailure(
                f"The engine in {folder} was built as {manifest.recipe}, not as {recipe}.",
                category="engine-mismatch",
                fix=_REBUILD,
            )
        self.checkpoint = Path(manifest.checkpoint) if manifest.checkpoint else None
        self.buffers = {name: layout.zeros(device) for name, layout in manifest.buffers.items()}
        say("Loading the weights")
        self.weights = _load_weights(folder, manifest, device)
        say("Loading the programs")
        load = _load_exported
        if recipe.format == "aoti":
            configure_inductor(recipe, device)
            load = _load_compiled
        self._steps: dict[str, Callable[[], None]] = {}
        for name, record in manifest.programs.items():
            with reading(program_file(folder, name)) as path:
                _verify_checksums(path)
                function = load(path)
            arguments = [self.weights[n] for n in record.weights] + [self.buffers[n] for n in record.inputs]
            self._steps[name] = partial(_call, function, arguments, [self.buffers[n] for n in record.outputs])
        self._graphs = _capture(self._steps) if device.type == "cuda" else {}

    def run(self, program: str) -> None:
        """On a GPU this only queues the work."""
        if self._graphs:
            self._graphs[program].replay()
        else:
            self._steps[program]()


def _call(function: _Function, arguments: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    for buffer, value in zip(outputs, function(*arguments), strict=True):
        buffer.copy_(value)


def _capture(steps: dict[str, Callable[[], None]]) -> dict[str, torch.cuda.CUDAGraph]:
    say("Capturing CUDA graphs")
    stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for step in steps.values():
            step()  # Libraries choose kernels and allocate at a first call, which a capture forbids.
    # One pool serves all: programs never overlap, and keep nothing outside the buffers.
    pool = torch.cuda.graph_pool_handle()
    graphs = {name: torch.cuda.CUDAGraph() for name in steps}
    for name, step in steps.items():
        with torch.cuda.graph(graphs[name], pool=pool, stream=stream):
            step()
    return graphs


def _load_weights(folder: Path, manifest: Manifest, device: torch.device) -> dict[str, Tensor]:
    with reading(folder / WEIGHTS_FILE) as path:
        block = weight_file.read(path, manifest.weight_bytes, device)
    return {
        name: seeded(name, record.layout.shape, record.layout.torch_dtype, device, manifest.gain)
        if record.offset is None
        else record.layout.view(block, record.offset)
        for name, record in manifest.weights.items()
    }


def configure_inductor(recipe: Recipe, device: torch.device) -> None:
    """Spares AOTInductor minutes of work on host code, which matters only to a real model on the CPU."""
    from torch._inductor import config

    if device.type == "cuda" or recipe.size == "tiny":
        config.cpp.vec_isa_ok = False  # Or it tries each vector extension in a new interpreter, even to load.
        config.aot_inductor.compile_wrapper_opt_level = "O0"


def _verify_checksums(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        if damaged := archive.testzip():
            raise zipfile.BadZipFile(f"{damaged} fails its checksum")


def _load_exported(path: Path) -> _Function:
    """Runs the Python that torch.export generated, where the build has put that in the archive.

    `torch.export.load` arrives at the same code by rebuilding the graph node by node, which takes seconds
    for a large model, in every stage.
    """
    with zipfile.ZipFile(path) as archive:
        sources = [archive.read(name) for name in archive.namelist() if name.endswith(f"/{SOURCE_MEMBER}")]
    if not sources:
        return torch.export.load(path).module()
    scope: dict[str, Any] = {"torch": torch, "device": torch.device, "inf": math.inf, "nan": math.nan}
    exec(compile(sources[0], f"{path}/{SOURCE_MEMBER}", "exec"), scope)
    return partial(scope["forward"], None)


def _load_compiled(path: Path) -> _Function:
    from torch._inductor import aoti_load_package

    # Its threaded runner waits on CUDA events, which a capture forbids.
    function: _Function = aoti_load_package(str(path), run_single_threaded=True)
    return function


@contextmanager
def reading(path: Path) -> Iterator[Path]:
    try:
        yield path
    except FileNotFoundError as error:
        lacking = error.filename or path
        raise StageFailure(
            f"The engine lacks {lacking}.", category="missing-artifact", fix=_REBUILD
        ) from None
    except (msgspec.DecodeError, zipfile.BadZipFile, EOFError, KeyError) as error:
        raise StageFailure(
            f"The engine file {path} is damaged: {error}.", category="corrupt-artifact", fix=_REBUILD
        ) from None
