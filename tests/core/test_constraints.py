"""`make run` installs with constraints.txt, so each pin must exist for every Python that it applies to."""

from importlib.metadata import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

LINES = (Path(__file__).parents[2] / "constraints.txt").read_text().splitlines()
PINS = [Requirement(line) for line in LINES if not line.startswith("#")]


def pins_for(python):
    return [pin for pin in PINS if not pin.marker or pin.marker.evaluate({"python_version": python})]


@pytest.mark.parametrize("python", ["3.10", "3.11", "3.12", "3.13"])
@pytest.mark.slow
def test_every_supported_python_has_one_pin_that_it_can_install(python):
    pins = pins_for(python)
    assert sorted(pin.name for pin in pins) == sorted({pin.name for pin in PINS})
    # Only the installed release says which Pythons it takes.
    installed = [found for pin in pins if (found := metadata(pin.name))["Version"] in pin.specifier]
    too_new = [
        each["Name"] for each in installed if python not in SpecifierSet(each["Requires-Python"] or "")
    ]
    assert too_new == []
