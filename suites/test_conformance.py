"""What conformance means. Each test runs once for each cell: one implementation, model, scenario and GPU.

The word after `test_` is a test's stage. A stage runs once, after the earlier ones that it needs.
"""

import pytest

from mlconform.api import CellRun, assert_passed, assert_proven


def test_preflight(cell: CellRun) -> None:
    """The models, data, configs and host are as the build needs them."""
    assert_passed(cell.preflight())


def test_build(cell: CellRun) -> None:
    """The engine builds for this GPU, and its files are there."""
    assert_passed(cell.build())


def test_harness(cell: CellRun) -> None:
    """It ran to the end: every query of a small run was answered, with our settings and no GPU error."""
    assert_passed(cell.harness())


def test_harness_ran_in_this_attempt(cell: CellRun) -> None:
    """LoadGen's logs echo a setting that no other attempt was given, or else are new and not seen before."""
    assert_proven(cell.harness(), "attempt")


@pytest.mark.gpu_only
def test_harness_ran_on_this_gpu(cell: CellRun) -> None:
    """NVML saw the harness's own processes on each of the cell's cards."""
    assert_proven(cell.harness(), "gpu")


def test_answers(cell: CellRun) -> None:
    """That run's answers are well-formed, differ for different samples, and agree for the same one."""
    assert_passed(cell.answers())


def test_accuracy(cell: CellRun) -> None:
    """The answers that the harness gives in LoadGen's accuracy mode are right."""
    assert_passed(cell.accuracy())


def test_compliance(cell: CellRun) -> None:
    """No answer comes from a cache (TEST04), and timing a run does not change its answers (TEST01)."""
    assert_passed(cell.compliance())
