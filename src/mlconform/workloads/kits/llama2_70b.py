"""Llama 2 70B: a transformers folder, and a pickled table of prompts."""

from mlconform.workloads.kits.language import LanguageKit
from mlconform.workloads.models.llama2_70b import Llama2


class Llama2Kit(LanguageKit):
    workload_class = Llama2


KIT = Llama2Kit
