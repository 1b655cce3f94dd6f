"""NVIDIA rewrote its code between v5.0 and v5.1. Each of the two layouts is one object here."""

from mlconform.implementations.nvidia.layouts.base import Layout
from mlconform.implementations.nvidia.layouts.classes import ClassLayout
from mlconform.implementations.nvidia.layouts.tables import TableLayout
from mlconform.implementations.nvidia.releases import Release

__all__ = ["LAYOUTS", "Layout", "layout_of"]

LAYOUTS: tuple[Layout, ...] = (TableLayout(), ClassLayout())  # A mixed tree runs the newer code.


def layout_of(release: Release) -> Layout:
    return next(layout for layout in LAYOUTS if layout.since <= release <= layout.until)
