"""Tests that need a real outside program skip without it, except in CI, where a skip would hide a gap."""

import os
import shutil

import pytest


def unavailable(reason):
    if os.environ.get("MLCONFORM_REQUIRE_RIGS"):
        pytest.fail(f"{reason}, and MLCONFORM_REQUIRE_RIGS is set", pytrace=False)
    pytest.skip(reason)


def require_programs(*names):
    if missing := [name for name in names if not shutil.which(name)]:
        unavailable(f"needs {', '.join(missing)}")


def require_root():
    if os.geteuid() != 0:
        unavailable("needs root")


def held_to_file_rights():
    """What to put before a command, so that it cannot read or write everything even if we are root."""
    if os.geteuid() != 0:
        return []
    require_programs("setpriv")
    return ["setpriv", "--bounding-set=-dac_override,-dac_read_search", "--inh-caps=-all"]
