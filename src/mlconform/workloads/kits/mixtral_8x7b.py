"""Mixtral 8x7B: as Llama 2."""

from mlconform.workloads.accuracy import TOLERANCES
from mlconform.workloads.kits.language import LanguageKit
from mlconform.workloads.models.mixtral_8x7b import Mixtral


class MixtralKit(LanguageKit):
    workload_class = Mixtral
    fewest_tokens = 2

    @property
    def tolerance(self) -> float:
        """The harness names no type, so transformers 5 would run the published checkpoint in its bf16."""
        return TOLERANCES["bf16"] if self.weights else super().tolerance


KIT = MixtralKit
