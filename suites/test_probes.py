"""Quick checks of the card itself, to hold the gates in `markers.toml` against."""

from mlconform.api import CellRun, assert_passed


def test_probe(cell: CellRun) -> None:
    """A matrix product in one precision, or fused attention, runs on this GPU and gives the right numbers."""
    assert_passed(cell.probe())
