"""What a `server` entry means for each cell: its weights, its lengths, its command and its gates."""

import os
import shutil
import sys
from pathlib import Path

from msgspec.structs import replace

from mlconform.catalog import gates
from mlconform.catalog.memory import capacity_gib, show_gib
from mlconform.catalog.models import all_models, find_model
from mlconform.errors import InputError
from mlconform.files import GIB
from mlconform.implementations.builtin.base import missing_modules
from mlconform.implementations.builtin.models import engine_gib
from mlconform.implementations.job import Cell
from mlconform.implementations.placeholders import used_in
from mlconform.implementations.reference.settings import absolute
from mlconform.implementations.server import settings as keys
from mlconform.implementations.server.checkpoint import Checkpoint
from mlconform.implementations.server.presets import NO_USAGE_REPORTS, presets
from mlconform.options import Precision, RunOptions, Size
from mlconform.records import Gpu, Prediction
from mlconform.workloads import contract
from mlconform.workloads.registry import WORKLOADS

_SPARE_TOKENS = 64  # For start tokens, and what servers keep back.
_SHORTEST_PROMPT = 64
_DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
_EAGER_MODULES = ("torch", "transformers", "accelerate", "safetensors")
_GPU_COUNTS = (1, 2, 4, 8)


class ServerEntry:
    def __init__(self, settings: keys.ServerSettings, options: RunOptions, folder: Path) -> None:
        keys.check(settings)
        self.settings = settings
        self.options = options
        self.preset = presets()[settings.program] if settings.program else None
        self.url = keys.base_url(settings.url) if settings.url else None
        self.models = keys.language_models(settings.models)
        self.cwd = settings.cwd or folder
        self._folder = folder
        self._uses = used_in([*(settings.start or ()), *settings.arguments, *settings.env.values()])
        self._uses |= used_in(self.preset.arguments) if self.preset else set()
        given = settings.weights
        by_name = dict.fromkeys(self.models, given) if isinstance(given, str) else given
        paths = {find_model(name).name: absolute(text, folder) for name, text in by_name.items()}
        if strangers := sorted(set(paths) - set(self.models)):
            raise InputError(f"`weights` names {strangers[0]}. Choose from: {', '.join(self.models)}.")
        paths |= {name: absolute(text, Path()) for name, text in options.weights.items()}
        self.checkpoints = {name: Checkpoint(path) for name, path in paths.items()}
        if settings.context and settings.context < settings.max_tokens + _SPARE_TOKENS + _SHORTEST_PROMPT:
            raise InputError("`context` leaves no room for a prompt beside `max_tokens`. Raise it.")

    @property
    def api_key(self) -> str:
        return os.environ.get(self.settings.api_key_env or "", "").strip()

    @property
    def tells_context(self) -> bool:
        return "context" in self._uses or "four_contexts" in self._uses

    @property
    def reads_gguf(self) -> bool:
        return bool(self.preset and self.preset.gguf)

    def seeds(self, model: str) -> bool:
        return "weights" in self._uses and model not in self.checkpoints

    def sets_precision(self, model: str) -> bool:
        return self.seeds(model) or "dtype" in self._uses

    def size(self, gpu: Gpu) -> Size:
        return self.options.size or ("tiny" if gpu.is_cpu else "full")

    def precision(self, model: str, gpu: Gpu) -> Precision | None:
        """`None` where it is the server's choice."""
        usual: Precision = "fp32" if gpu.is_cpu else "fp16"
        chosen = self.options.precision if self.sets_precision(model) else None
        return chosen or (usual if self.seeds(model) else None)

    def weights_gib(self, cell: Cell) -> float:
        """0 where it is not known."""
        if self.seeds(cell.model):
            return engine_gib(cell.model, self.size(cell.gpu), self.precision(cell.model, cell.gpu) or "fp16")
        return self.checkpoints[cell.model].size / GIB if cell.model in self.checkpoints else 0.0

    def weights_path(self, model: str, engine_dir: Path) -> Path | None:
        if self.seeds(model):
            return engine_dir / (contract.GGUF_FILE if self.reads_gguf else contract.MODEL_FOLDER)
        return self.checkpoints[model].path if model in self.checkpoints else None

    def context(self, model: str) -> int:
        needed = (all_models()[model].longest_prompt or 0) + self.settings.max_tokens + _SPARE_TOKENS
        positions = self.checkpoints[model].positions if model in self.checkpoints else None
        return self.settings.context or min(needed, positions or needed)

    def longest_prompt(self, model: str) -> int:
        """MLPerf's, unless the context is too short for it."""
        room = max(self.context(model) - self.settings.max_tokens - _SPARE_TOKENS, _SHORTEST_PROMPT)
        return min(all_models()[model].longest_prompt or room, room)

    def why_not_eager(self, model: str) -> str:
        if not self.settings.eager:
            return "the entry has eager = false"
        if self.seeds(model):
            return ""
        if model not in self.checkpoints:
            return "the entry names no `weights`"
        lacking = missing_modules(_EAGER_MODULES)
        return self.checkpoints[model].why_not_eager or (f"{lacking[0]} is not installed" if lacking else "")

    def modules_to_seed(self) -> tuple[str, ...]:
        return (*_EAGER_MODULES, *(["gguf"] if self.reads_gguf else []))

    def executable(self) -> str:
        """A preset's may also lie beside our own Python, in an environment that is not activated."""
        if self.settings.start:
            name = self.settings.start[0]
            return str(self.cwd / name) if "/" in name and not self.settings.uses_container else name
        assert self.preset
        name = self.settings.executable or self.preset.executable
        if self.settings.uses_container:
            return name
        if "/" in name:
            return str(absolute(name, self._folder))
        folders = [
            self.settings.env.get("PATH") or os.environ.get("PATH", ""),
            str(Path(sys.executable).parent),
        ]
        found = shutil.which(name, path=os.pathsep.join(folders))
        return str(Path(found).absolute()) if found else name

    @property
    def is_in_our_environment(self) -> bool:
        return (
            not self.settings.uses_container and Path(self.executable()).parent == Path(sys.executable).parent
        )

    def command(self, cell: Cell) -> list[str]:
        """With its placeholders."""
        if self.preset:
            return [self.executable(), *self.preset.arguments_for(cell), *self.settings.arguments]
        return list(self.settings.start or ())

    def variables(self) -> dict[str, str]:
        found = dict(NO_USAGE_REPORTS)
        if self.preset:
            found |= {"HF_HUB_OFFLINE": "1", **self.preset.env}
            if not self.settings.uses_container:  # Servers call their environment's tools, such as ninja.
                found["PATH"] = os.pathsep.join(
                    [str(Path(self.executable()).parent), os.environ.get("PATH", "")]
                )
        if (name := self.settings.api_key_env) and name in os.environ:  # A container inherits nothing.
            found[name] = os.environ[name]
        return found | self.settings.env

    def values(self, cell: Cell) -> dict[str, object]:
        """Of the placeholders that are known before a start."""
        precision = self.precision(cell.model, cell.gpu)
        return {
            "model": cell.model,
            "served_model": self.settings.served_model or cell.model,
            "context": self.context(cell.model),
            "four_contexts": 4 * self.context(cell.model),
            "dtype": _DTYPES[precision] if precision else "auto",
            "device": "cpu" if cell.gpu.is_cpu else "cuda",
            "gpu_count": cell.gpu_count,
        }

    def names(self, model: str, weights: str | None) -> tuple[list[str], bool]:
        """What requests may call the model, and whether that is certain."""
        if self.preset and self.preset.name == "{weights}":
            return [weights or model], True
        if self.settings.served_model or "served_model" in self._uses:
            return [self.settings.served_model or model], True
        return [*([weights] if weights else []), model], False

    def predict(self, model: str, scenario: str, gpu: Gpu, available: int) -> Prediction:
        count = self.settings.gpu_count or 1
        if scenario not in all_models()[model].scenarios:
            reason = f"MLPerf has no {scenario} scenario for {model}"
            return Prediction("unsupported", reason, count, not_offered=True)
        if count > available and not gpu.is_cpu:
            return Prediction("unsupported", f"needs {count} GPUs; there is {available} x {gpu.name}", count)
        found = self._gated(model, scenario, gpu, self.settings.gpu_count or available)
        if self.seeds(model) and model not in WORKLOADS and not found.not_offered:
            reason = f"{model} cannot be seeded, so it needs `weights` or --weights"
            return Prediction("unsupported", reason, count, not_offered=True)
        return replace(found, gpu_count=count) if self.settings.gpu_count else found

    def _gated(self, model: str, scenario: str, gpu: Gpu, available: int) -> Prediction:
        if not (program := self.settings.program):
            return Prediction("untested", "only a preset has gates, so only a run can tell")
        precision = self.precision(model, gpu)
        size = self.size(gpu) if self.seeds(model) else "unknown"
        found = gates.predict(program, model, scenario, gpu, available, precision=precision, size=size)
        if self.seeds(model) or found.prediction == "unsupported":
            return found
        gib, each = self.checkpoints[model].size / GIB, capacity_gib(gpu)
        counts = [count for count in _GPU_COUNTS if count <= available and not (gpu.is_cpu and count > 1)]
        if count := next((count for count in counts if gib < count * each), 0):
            passes = found.reason.startswith("passes the gates")
            reason = f"passes the gates ({show_gib(gib)} of weights)" if passes else found.reason
            return replace(found, reason=reason, gpu_count=count)
        there = f"{counts[-1]} x {gpu.name} has {show_gib(counts[-1] * each)}"
        reason = f"{show_gib(gib)} of memory for its weights; {there}"
        if self.settings.arguments:  # They may quantize the weights, or keep some on the host.
            return Prediction("untested", f"may need {reason}", counts[-1])
        return Prediction("unsupported", f"needs {reason}", counts[-1])


Entry = ServerEntry  # Its former name.
