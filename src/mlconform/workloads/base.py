"""What a workload provides: a model, its samples, the programs of its engine, and a way to serve them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from mlconform.workloads import weights
from mlconform.workloads.contract import Recipe
from mlconform.workloads.engine import Engine
from mlconform.workloads.sut import Server
from mlconform.workloads.traits import Traits

Tensors = dict[str, Tensor]

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


@dataclass(frozen=True)
class Program:
    """One exported graph. All the programs of an engine share one set of named buffers.

    `function(module, buffers)` may change buffers in place, and returns new values for others by name.
    """

    module: nn.Module
    function: Callable[[Any, Tensors], Tensors]


class Workload(ABC):
    """An answer is a float32 matrix. Each row is judged by itself, so a small output is not drowned."""

    distinct_samples: ClassVar[int] = 8  # LoadGen's samples cycle through this many inputs.
    generates_tokens: ClassVar[bool] = False  # Then a row starts with its token.
    routes_tokens: ClassVar[bool] = False  # A mixture of experts.
    gain: ClassVar[float] = 1.0  # Scales the seeded weights, so that signals neither die nor overflow.
    error_growth: ClassVar[float] = 1.0  # Scales the tolerance, for a model that amplifies rounding.
    # cuDNN compiles its attention anew in each process: 2 to 3 s for a large model, more than it saves.
    cudnn_attention: ClassVar[bool] = False
    # No program reads a buffer that only another's outputs bring about, so all can be exported at once.
    programs_stand_alone: ClassVar[bool] = False

    def __init__(self, recipe: Recipe, device: torch.device, checkpoint: Path | None = None) -> None:
        self.recipe = recipe
        self.device = device
        self.checkpoint = checkpoint
        self.dtype = DTYPES[recipe.precision]
        self.full = recipe.size == "full"

    @property
    @abstractmethod
    def answer_rows(self) -> int: ...

    @abstractmethod
    def architecture(self) -> nn.Module:
        """The model. Its parameters take no memory yet."""

    @abstractmethod
    def summary(self) -> str:
        """A sentence for the report: what one sample is."""

    @abstractmethod
    def sample(self, index: int, random: torch.Generator) -> Tensors:
        """One input, on the CPU and with no batch dimension."""

    @abstractmethod
    def buffers(self) -> Tensors:
        """The engine's inputs and state, as zeros on the device."""

    @abstractmethod
    def programs(self, model: Any) -> dict[str, Program]: ...

    @abstractmethod
    def server(self, engine: Engine) -> Server: ...

    @abstractmethod
    def reference(self, model: Any, sample: Tensors, tokens: Tensor) -> Tensor:
        """The right answer for a batch of one, by the eager model. `tokens` are those the engine chose.

        Where tokens are generated, a row starts with how far the chosen token's logit fell short of the best.
        """

    @property
    def traits(self) -> Traits:
        return Traits(
            summary=self.summary(),
            answer_rows=self.answer_rows,
            distinct_samples=self.distinct_samples,
            generates_tokens=self.generates_tokens,
            routes_tokens=self.routes_tokens,
            error_growth=self.error_growth,
            cudnn_attention=self.cudnn_attention,
        )

    def original(self) -> "Workload":
        return self

    def is_stored(self, weight: str) -> bool:
        """False for a seeded weight that is too large for the disk. Each stage makes that one anew."""
        return True

    def pretrained(self, folder: Path) -> nn.Module:
        return weights.load_strictly(weights.skeleton(self.architecture), folder, self.dtype)

    def model(self) -> nn.Module:
        """The eager model on the device, in the recipe's precision."""
        if self.checkpoint:
            model = self.pretrained(self.checkpoint)
        else:
            model = weights.skeleton(self.architecture)
            weights.seed(model, self.dtype, self.device, self.gain)
        model.to(self.device).eval().requires_grad_(False)
        for parameter in model.parameters():
            parameter.data = self._lay_out(parameter.data)
        return model

    def samples(self) -> Tensors:
        """All the distinct samples on the device, stacked by name."""
        made = [self.sample(i, torch.Generator().manual_seed(i)) for i in range(self.distinct_samples)]
        stacks = {name: torch.stack([sample[name] for sample in made]) for name in made[0]}
        return {
            name: self._lay_out(weights.cast(stack, self.dtype).to(self.device))
            for name, stack in stacks.items()
        }

    def batch_like_samples(self, size: int) -> Tensors:
        return {
            name: self._lay_out(stack.new_zeros(size, *stack.shape[1:]))
            for name, stack in self.samples().items()
        }

    def _lay_out(self, tensor: Tensor) -> Tensor:
        """Images and convolution weights go channels-last, as tensor cores want them.

        Not for AOTInductor, which chooses layouts itself, and in PyTorch 2.11 miscompiles a channels-last
        ResNet-50 for CUDA.
        """
        layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(tensor.dim())
        return tensor.to(memory_format=layout) if layout and self.recipe.format != "aoti" else tensor
