"""A name that is listed here has been promised to users. Add to the list, and never take from it."""

from mlconform import api, plugin
from tests.support.suite import CHECKOUT

PROMISED = {
    *("CellRun", "Outcome", "assert_passed", "assert_proven"),
    *("Implementation", "Cell", "Job", "Load", "Command", "RunOptions", "Needs", "Artifact", "ProofTerms"),
    "KnownFault",
    *("AnswerFormat", "Finding", "Prediction", "Gpu", "Device", "Stage", "StageFailure", "InputError"),
    *("load_run", "Report", "CellRecord", "StageRecord", "LoadgenVerdict", "Proof", "Check", "Capability"),
}


def test_the_api_is_what_was_promised():
    assert set(api.__all__) == PROMISED
    assert set(vars(api)) >= PROMISED
    assert (plugin.CellRun, plugin.assert_passed) == (api.CellRun, api.assert_passed)


def test_every_name_is_in_the_manual():
    manual = (CHECKOUT / "docs/extending.md").read_text()
    assert [name for name in sorted(PROMISED) if f"`{name}`" not in manual] == []
