"""Registers our markers, and refuses a mistyped one: pytest alone would quietly select nothing for it."""

import re

import pytest

from mlconform.catalog.models import all_models, find_model
from mlconform.errors import InputError, suggest
from mlconform.records import SCENARIOS, STAGES
from mlconform.runner.plan import Plan

# A name, unless it is a keyword argument of one; quoted values are passed over.
_WORD = re.compile(r"""(?P<quoted>"[^"]*"|'[^']*')|(?P<name>[\w:+.\[\]\\/-]+)(?P<keyword>\s*=)?""")
GPU_ONLY = "gpu_only"

_OPERATORS = {"and", "or", "not"}
# These spellings name something that the model's marker would not select.
_VARIANTS = (
    (re.compile(r"[-_]99\.9$"), "The 99.9% target is chosen in the lab file, not by a marker"),
    (re.compile(r"[-_]interactive$"), "Add 'and interactive' to the model's marker"),
)


def register_markers(config: pytest.Config, plan: Plan) -> None:
    descriptions = {name: f"the model {model.title}" for name, model in all_models().items()}
    for planned in plan.cells.values():
        descriptions.setdefault(planned.cell.model, f"{planned.cell.model}, of {planned.impl.name}")
    descriptions |= {scenario.lower(): f"the {scenario} scenario" for scenario in SCENARIOS}
    descriptions |= {stage: f"the {stage} stage" for stage in STAGES}
    descriptions[GPU_ONLY] = "a test that takes `cell`, and is not for cells on the CPU"
    for name, description in descriptions.items():
        config.addinivalue_line("markers", f"{name}: {description}")


def respell_expression(config: pytest.Config) -> None:
    """Rewrites aliases and other letter cases in `-m` to the markers that they stand for."""
    expression: str = config.option.markexpr
    known = {re.split(r"[:(]", line)[0].strip() for line in config.getini("markers")}
    if "," in expression and "(" not in expression:
        raise InputError(f'-m takes no commas. Write: -m "{" or ".join(re.split(", *", expression))}"')

    def respell(word: re.Match[str]) -> str:
        name = word["name"]
        if not name or word["keyword"] or name in known or expression[: word.start()].rstrip().endswith("="):
            return word[0]
        return name.lower() if name.lower() in known | _OPERATORS else _model_marker(name, known)

    config.option.markexpr = _WORD.sub(respell, expression)


def _model_marker(name: str, known: set[str]) -> str:
    for suffix, advice in _VARIANTS:
        if suffix.search(name.lower()):
            raise InputError(
                f"-m: '{name}' is not a marker. {advice}. {suggest(suffix.sub('', name), known)}"
            )
    try:
        return find_model(name).name
    except InputError:
        raise InputError(f"-m: '{name}' is not a marker. {suggest(name, known)}") from None
