"""What a kit provides. The architecture, the sizes and the seeds are those of the built-in workload."""

import pickle
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor

from mlconform.answers.form import likeliest_type, values_of
from mlconform.errors import StageFailure
from mlconform.loadgen import logs
from mlconform.workloads import accuracy, contract, weights
from mlconform.workloads.base import Tensors, Workload
from mlconform.workloads.progress import say

WEIGHTS_FIX = "Give --weights a whole checkpoint of this model, in the form that docs/reference.md lists."
_WRONG_FIX = (
    "Check how the harness loads its weights and pairs answers with queries, and whether the checkout has "
    "changes. `--impl=builtin` tests the same model without the harness."
)
_IN_A_LAYER = re.compile(r"\.\d+\.")
# The harnesses leave cuDNN's TF32 on, so on a GPU their fp32 convolutions round as fp16 does.
_TF32_ALLOWANCE = accuracy.TOLERANCES["fp16"] / accuracy.TOLERANCES["fp32"]


class Answered(NamedTuple):
    sample: int
    values: Tensor  # On the kit's device.


class Data(NamedTuple):
    """As in `contract.Inputs`."""

    path: Path
    samples: int
    listing: Path | None = None
    excerpt: Path | None = None


class Kit(ABC):
    workload_class: ClassVar[type[Workload]]
    sample_count: ClassVar[int] = 8
    convolves: ClassVar[bool] = False

    def __init__(self, recipe: contract.Recipe, device: torch.device, folder: Path) -> None:
        self.recipe = recipe
        self.device = device
        self.folder = folder
        self.working_files = folder / contract.WORKING_FILES
        self.weights = Path(recipe.weights) if recipe.weights else None
        checkpoint = self.weights if self.weights and self.weights.is_dir() else None
        self.workload: Any = self.workload_class(recipe, device, checkpoint)

    @abstractmethod
    def write_model(self) -> Path:
        """What the harness is to load. Real weights are checked, since some harnesses take any file."""

    @abstractmethod
    def write_samples(self) -> Data: ...

    @abstractmethod
    def open_data(self, path: Path) -> Data:
        """A real data set. Any error means that it is not of the right form."""

    @abstractmethod
    def judge(self, model: Path, answers: Sequence[Answered], harness_dir: Path) -> str:
        """How near the answers are to the eager model's. Raises `StageFailure` unless all are right."""

    def supply(self, real_data: str | None) -> str:
        self.working_files.mkdir()
        data = None
        if real_data:  # First, as it is the quicker to fail.
            with reading(Path(real_data), "data set", "Set `data` to what docs/reference.md lists for it."):
                if not (data := self.open_data(Path(real_data))).samples:
                    raise ValueError("it has no samples")
        say("Making the model")
        model = self.write_model()
        data = data or self.write_samples()
        inputs = contract.Inputs(
            model=self._name(model),
            data=self._name(data.path),
            samples=data.samples,
            listing=self._name(data.listing),
            excerpt=self._name(data.excerpt or data.listing),
        )
        (self.folder / contract.INPUTS_FILE).write_bytes(msgspec.json.encode(inputs))
        samples = (
            f"the samples are from {real_data}" if real_data else f"{data.samples} samples are synthetic"
        )
        return f"The weights are {f'from {self.weights}' if self.weights else 'seeded'}, and {samples}."

    def compare(self, request: contract.Compare) -> str:
        inputs = msgspec.json.decode((self.folder / contract.INPUTS_FILE).read_bytes(), type=contract.Inputs)
        logged = list(logs.logged_answers(Path(request.accuracy_log)))
        if not logged or any(not 0 <= answer.sample < inputs.samples for answer in logged):
            raise wrong(f"LoadGen's log does not hold answers to our {inputs.samples} samples.")
        number_type = likeliest_type(logged, request.answers)
        answers = []
        for answer in logged:
            values = values_of(answer.data, number_type)
            if values.nbytes != len(answer.data) or not np.isfinite(values).all():
                raise wrong(
                    f"The answer to sample {answer.sample} is not made of finite {number_type} values."
                )
            answers.append(Answered(answer.sample, torch.tensor(values, device=self.device)))
        say("Comparing with the eager model")
        measure = self.judge(self.folder / inputs.model, answers, Path(request.harness_dir))
        if len({a.sample for a in logged}) > 1 and len({a.data for a in logged}) == 1:
            raise StageFailure(
                "The model gives one answer to all the synthetic samples that were run, so a harness that "
                "ignored them would look right.",
                category="bad-config",
                fix="Raise --queries, or give it real samples with `data` in the lab file.",
            )
        return f"All {len(answers)} answers agree with the eager model's: {measure}."

    @property
    def tolerance(self) -> float:
        """The relative error that rounding may cause."""
        usual: float = accuracy.TOLERANCES[self.recipe.precision] * self.workload.error_growth
        has_tf32 = self.convolves and self.recipe.precision == "fp32" and self.device.type == "cuda"
        return (
            usual * (_TF32_ALLOWANCE if has_tf32 else 1) * (accuracy.TRAINED_ALLOWANCE if self.weights else 1)
        )

    def sample(self, index: int) -> Tensors:
        made: Tensors = self.workload.sample(index, torch.Generator().manual_seed(index))
        return made

    def judge_numbers(self, answers: Sequence[Answered], right: Callable[[int], Tensor]) -> str:
        wanted = {sample: right(sample).float().reshape(1, -1) for sample in {a.sample for a in answers}}
        comparisons = []
        for sample, values in answers:
            require_length(sample, values, wanted[sample].numel())
            given = values.float()[None].cpu().numpy()
            comparisons.append(
                accuracy.Comparison(sample, given, wanted[sample].cpu().numpy(), np.zeros(1, np.float32))
            )
        try:
            error = accuracy.judge(comparisons, self.tolerance)
        except StageFailure as failure:
            raise wrong(failure.reason.replace("engine's", "harness's")) from None
        return f"relative error {error:.1e}, within {self.tolerance:.1e}"

    def judge_choices(
        self, shortfalls: Iterable[tuple[int, Tensor]], noun: str, odd_share: float = 0.0
    ) -> str:
        """`shortfalls` are by sample. A near-tie may rightly go either way, so equality is not asked."""
        limit, worst = self.tolerance * accuracy.TIE_ALLOWANCE, 0.0
        for sample, shortfall in shortfalls:
            if (beyond := ~(shortfall <= limit)).float().mean() > odd_share:
                raise wrong(
                    f"The answer to sample {sample} differs from the eager model's in {int(beyond.sum()):,} "
                    f"of {len(beyond):,} {noun}, first at place {int(beyond.byte().argmax())}. The chosen "
                    f"logit falls short by up to {float(shortfall.max()):.1e}, where {limit:.1e} is allowed."
                )
            worst = max(worst, float(shortfall.max()))
        return (
            f"their {noun} fall short of its choice by at most {worst:.1e}, where {limit:.1e} is a near-tie"
        )

    def _name(self, path: Path | None) -> str:
        if path is None:
            return ""
        return str(path.relative_to(self.folder) if path.is_relative_to(self.folder) else path)


def shortfall(logits: Tensor, chosen: Tensor, rank: int = 1) -> Tensor:
    """For each row, how far the chosen logit is below the best `rank`, in the logits' own scale."""
    logits, chosen = logits.float(), chosen.double()
    exists = (chosen >= 0) & (chosen < logits.shape[1]) & (chosen == chosen.floor())
    gap = logits.topk(rank).values[:, -1] - logits.gather(1, (chosen * exists).long()[:, None])[:, 0]
    scale = logits.nan_to_num(neginf=0.0).square().mean().sqrt()
    return (gap / scale).clamp(min=0).where(exists, torch.inf)


def require_length(sample: int, values: Tensor, length: int) -> None:
    if len(values) != length:
        raise wrong(f"The answer to sample {sample} has {len(values):,} values, and should have {length:,}.")


def wrong(reason: str) -> StageFailure:
    return StageFailure(reason, category="accuracy", fix=_WRONG_FIX)


def fill_strictly(model: torch.nn.Module, file: Path, *, weights_only: bool = True) -> Any:
    """Gives a skeleton the weights of a state dict, which must have them all."""
    with reading(file, "checkpoint", WEIGHTS_FIX):
        state = dict(torch.load(file, map_location="cpu", weights_only=weights_only))
        shapes = {name: tensor.shape for name, tensor in state.items()}
    weights.require_all(file, weights.lacking(model, shapes), WEIGHTS_FIX)
    # Spare parts, such as BERT's pooler, are usual. A spare layer means a deeper model.
    if deeper := sorted(
        name for name in state.keys() - model.state_dict().keys() if _IN_A_LAYER.search(name)
    ):
        raise weights.wrong_checkpoint(
            file, f"it has more layers than this model, as in {deeper[0]}", WEIGHTS_FIX
        )
    model.load_state_dict(state, assign=True, strict=False)
    return model.float().eval()


@contextmanager
def reading(path: Path, noun: str, fix: str) -> Iterator[None]:
    try:
        yield
    except (StageFailure, MemoryError, PermissionError, torch.OutOfMemoryError, torch.AcceleratorError):
        raise
    except Exception as error:  # Unpickling alone may raise anything.
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300].rstrip(".")
        raise StageFailure(
            f"{path} is not a {noun} in the form that this harness reads ({cause}).",
            category="bad-config",
            fix=fix,
        ) from None


class Call:
    """Pickles as a call of a public function, which any version of its library can repeat."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._reduced = (function, arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


def write_pickle(path: Path, value: object) -> Path:
    path.write_bytes(pickle.dumps(value, protocol=4))
    return path
