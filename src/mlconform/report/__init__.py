"""Reads, merges, compares and renders recorded runs. It knows nothing of how they were made."""

from importlib import import_module
from typing import TYPE_CHECKING

from mlconform.report.comparison import Comparison, compare
from mlconform.report.merging import combine, merge
from mlconform.report.outcome import exit_status
from mlconform.report.past import Past, load_past
from mlconform.report.reading import load_run

if TYPE_CHECKING:
    from mlconform.report.publishing import publish
    from mlconform.report.terminal import print_summary

__all__ = [
    "Comparison",
    "Past",
    "combine",
    "compare",
    "exit_status",
    "load_past",
    "load_run",
    "merge",
    "print_summary",
    "publish",
]

_RENDERERS = {"publish": "publishing", "print_summary": "terminal"}


def __getattr__(name: str) -> object:
    """The runner uses the rules of comparison in this package, and needs no renderer until it ends."""
    if name not in _RENDERERS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_RENDERERS[name]}"), name)
