"""Reads, merges, compares and renders recorded runs. It knows nothing of how they were made."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mlconform.report.comparison import Comparison, compare
    from mlconform.report.merging import combine, merge
    from mlconform.report.outcome import exit_status
    from mlconform.report.past import Past, load_past
    from mlconform.report.publishing import publish
    from mlconform.report.reading import load_run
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

_NAMES_IN = {
    "comparison": ("Comparison", "compare"),
    "merging": ("combine", "merge"),
    "outcome": ("exit_status",),
    "past": ("Past", "load_past"),
    "publishing": ("publish",),
    "reading": ("load_run",),
    "terminal": ("print_summary",),
}


def __getattr__(name: str) -> object:
    """Loads on first use, so that the runner can import a rule without a renderer, and `plan` the reverse."""
    for module, names in _NAMES_IN.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
