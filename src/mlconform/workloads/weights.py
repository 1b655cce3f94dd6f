"""Gives a model its weights: seeded ones, made on the device, or those of a checkpoint."""

import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from mlconform.errors import StageFailure
from mlconform.workloads.contract import Recipe

_JITTER = 0.05
# Rounding decides a router's near-ties. Between unrelated experts, that would look like a wrong answer.
_EXPERT_DIFFERENCE = 0.1
_MOST_NAMES_SHOWN = 3
_CHECKPOINT_FIX = "Give --weights a whole checkpoint of this model, in safetensors format."


def skeleton(construct: Callable[[], nn.Module]) -> nn.Module:
    """The model with its parameters on the meta device. Buffers, such as rotary tables, keep their values."""

    def to_meta(module: nn.Module, name: str, parameter: nn.Parameter | None) -> nn.Parameter | None:
        return None if parameter is None or parameter.is_meta else nn.Parameter(parameter.to("meta"))

    with register_module_parameter_registration_hook(to_meta):  # type: ignore[arg-type]
        return construct()


def seeded(
    name: str, shape: Collection[int], dtype: torch.dtype, device: torch.device, gain: float
) -> Tensor:
    """Depends on the name alone, so any process can make any weight again. None is all zeros or ones."""
    tensor = torch.empty(tuple(shape), dtype=dtype, device=device)
    if tensor.is_meta:
        return tensor
    random = torch.Generator(device).manual_seed(zlib.crc32(name.encode()))
    if tensor.dim() < 2:
        return tensor.normal_(0.0 if name.endswith("bias") else 1.0, _JITTER, generator=random)
    if tensor.dim() == 3 and "experts" in name:
        spread = gain / tensor.shape[-1] ** 0.5
        shared = torch.empty_like(tensor[0]).normal_(0.0, spread, generator=random)
        return tensor.normal_(0.0, _EXPERT_DIFFERENCE * spread, generator=random).add_(shared)
    return tensor.normal_(0.0, gain / tensor[0].numel() ** 0.5, generator=random)


def seed(model: nn.Module, dtype: torch.dtype, device: torch.device, gain: float) -> None:
    made = {
        id(parameter): nn.Parameter(seeded(name, parameter.shape, dtype, device, gain), requires_grad=False)
        for name, parameter in model.named_parameters()
    }
    # Tied weights have one parameter under several names.
    state = {name: made.get(id(tensor), tensor) for name, tensor in model.state_dict(keep_vars=True).items()}
    model.load_state_dict({name: cast(tensor, dtype) for name, tensor in state.items()}, assign=True)


def named_tensors(module: nn.Module) -> dict[str, Tensor]:
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}


def find_checkpoint(recipe: Recipe) -> Path | None:
    """The folder of the recipe's weights, downloaded if they are given by a hub id."""
    if recipe.weights is None:
        return None
    if Path(recipe.weights).is_absolute():
        return Path(recipe.weights)
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import RepositoryNotFoundError

    try:
        wanted = ["*.json", "*model*.safetensors"]
        return Path(snapshot_download(recipe.weights, allow_patterns=wanted, ignore_patterns="*.fp16.*"))
    except RepositoryNotFoundError:
        raise StageFailure(
            f"'{recipe.weights}' is no folder here, and no model on the hub that you may read.",
            category="missing-artifact",
            fix="Check the spelling in --weights. For a gated model, set HF_TOKEN.",
        ) from None


def load_strictly(model: nn.Module, folder: Path, dtype: torch.dtype) -> nn.Module:
    """Fills a skeleton from a state dict that has exactly its names and shapes."""
    from safetensors.torch import load_file

    state: dict[str, Tensor] = {}
    with reading_checkpoint(folder):
        for file in sorted(folder.glob("*.safetensors")):
            state |= {name: cast(tensor, dtype) for name, tensor in load_file(file).items()}
    require_all(folder, lacking(model, {name: tensor.shape for name, tensor in state.items()}))
    if extra := sorted(state.keys() - model.state_dict().keys()):
        raise wrong_checkpoint(folder, f"it has weights that this model has no place for: {_some(extra)}")
    model.load_state_dict(state, assign=True, strict=False)
    return model


def lacking(model: nn.Module, shapes: Mapping[str, torch.Size]) -> list[str]:
    """The model's weights that a checkpoint does not have in their shape."""
    wanted = {name: t for name, t in model.state_dict().items() if not name.endswith("num_batches_tracked")}
    return [name for name, tensor in wanted.items() if shapes.get(name) != tensor.shape]


def load_with_library(model_class: Any, folder: Path, **options: Any) -> Any:
    """`from_pretrained` of transformers or diffusers, which would fill any gap with random numbers."""
    with reading_checkpoint(folder):
        model, report = model_class.from_pretrained(
            folder, output_loading_info=True, use_safetensors=True, ignore_mismatched_sizes=True, **options
        )
    require_all(folder, not_loaded(report))
    return model


def not_loaded(report: dict[str, Any]) -> list[str]:
    """From the loading information of `from_pretrained`."""
    mismatched = [key if isinstance(key, str) else key[0] for key in report["mismatched_keys"]]
    return [*report["missing_keys"], *mismatched]


@contextmanager
def reading_checkpoint(folder: Path) -> Iterator[None]:
    from safetensors import SafetensorError

    if not any(folder.glob("*.safetensors")):
        raise StageFailure(
            f"The checkpoint {folder} has no .safetensors file.",
            category="missing-artifact",
            fix=_CHECKPOINT_FIX,
        )
    try:
        yield
    except SafetensorError as error:
        raise StageFailure(
            f"The checkpoint {folder} is damaged: {error}.",
            category="corrupt-artifact",
            fix="Download it again. In a git clone, run `git lfs pull`.",
        ) from None


def require_all(folder: Path, missing: Collection[str], fix: str = _CHECKPOINT_FIX) -> None:
    if missing:
        raise wrong_checkpoint(
            folder, f"it lacks these weights, or has them in other shapes: {_some(missing)}", fix
        )


def wrong_checkpoint(folder: Path, problem: str, fix: str = _CHECKPOINT_FIX) -> StageFailure:
    return StageFailure(f"The checkpoint {folder} does not fit: {problem}.", category="bad-config", fix=fix)


def _some(names: Collection[str]) -> str:
    rest = len(names) - _MOST_NAMES_SHOWN
    return ", ".join(sorted(names)[:_MOST_NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Leaves integers alone."""
    return tensor.to(dtype) if tensor.is_floating_point() else tensor
