"""How the outcome of a stage becomes the outcome of its test."""

import pytest

from mlconform.runner.cell_run import Outcome


class CellFailed(pytest.fail.Exception):  # type: ignore[misc,name-defined]
    """The test fails for something that the cell's record already says."""


def assert_passed(outcome: Outcome) -> None:
    """Fails the test if its stage did not pass. A failure is reported once; what depends on it is skipped."""
    __tracebackhide__ = True
    cell, result = outcome.cell, outcome.result
    if cell.unexpected_pass:
        raise CellFailed(f"{cell.reason} {cell.fix}", pytrace=False)
    if result.status == "pass":
        return
    if result.status not in ("fail", "error"):
        pytest.skip(f"{result.status}: {cell.reason if cell.status == 'unsupported' else result.reason}")
    if outcome.already_reported:
        pytest.skip(f"the {outcome.stage} stage failed in {result.shared_with or cell.id}")
    if cell.status == "known-fail":
        pytest.xfail(f"{cell.known_failure} ({result.reason})")
    raise CellFailed(f"{outcome.stage}: {result.category}: {result.reason}\nFix: {result.fix}", pytrace=False)


def assert_proven(outcome: Outcome, name: str) -> None:
    """Like `assert_passed`, for one of the stage's proofs. Where none could be had, the test is skipped."""
    __tracebackhide__ = True
    proof = next((proof for proof in outcome.result.proofs if proof.name == name), None)
    if proof is None:
        assert_passed(outcome)
        pytest.skip(f"the {outcome.stage} stage has no proof named {name}")
    if proof.status == "unproven":
        pytest.skip(f"not proven: {proof.observed}")
    if proof.status == "broken":
        if outcome.cell.status == "known-fail":
            pytest.xfail(f"{outcome.cell.known_failure} ({proof.observed})")
        raise CellFailed(f"Observed: {proof.observed}\nWanted: {proof.wanted}.", pytrace=False)
