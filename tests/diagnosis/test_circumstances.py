"""What the suite knows beside a stage's log, and what a guess may not decide."""

from contextlib import closing

import pytest

from mlconform.diagnosis.loading import built_in_signatures
from mlconform.errors import StageFailure
from mlconform.execution.log import StageLog
from mlconform.records import CPU, Circumstances, Finding, Gpu
from mlconform.runner.failures import record_failure
from tests.diagnosis.logs import OUT_OF_MEMORY, traceback
from tests.diagnosis.stories import NO_MODULE, ODD, OLD_DRIVER

V100 = Gpu("v100", "Tesla V100", 70, 16.0)
SHORT_OF_RAM = Finding("warning", "host-memory", "The host has 8 GiB of RAM.", "Add some.")
GUESSES = [s for s in built_in_signatures() if s.category != "unknown" and (s.rule.guess or s.rank == "lead")]


@pytest.fixture
def record(tmp_path):
    def record(*lines, exit_status=1, failure=None, **known):
        (tmp_path / "output.log").unlink(missing_ok=True)
        with closing(StageLog(tmp_path / "output.log")) as log:
            log.feed("\n".join([*lines, ""]).encode(), tmp_path)
            failure = failure or StageFailure("It ended badly", exit_status=exit_status)
            return record_failure(failure, log, (), Circumstances(**known))

    return record


@pytest.mark.parametrize("signature", [s for s in GUESSES if "killed" not in s.name], ids=lambda s: s.name)
def test_no_guess_changes_the_status_or_a_stated_category(record, signature):
    found = record(signature.rule.example)
    assert (found.status, found.category, found.confidence) == ("fail", signature.category, "guess")
    found = record(
        signature.rule.example, failure=StageFailure("No run", otherwise="automation", exit_status=1)
    )
    assert (found.status, found.category, "A guess: " in found.reason) == ("error", "automation", True)


@pytest.mark.parametrize(("lines", "status"), [(["working"], -9), (["Killed"], 2)])
def test_a_kill_comes_from_outside_and_the_kernel_can_confirm_why(record, lines, status):
    for ran_out, confidence in ((False, "guess"), (True, "certain")):
        found = record(*lines, exit_status=status, host_ran_out=ran_out)
        assert (found.status, found.category, found.confidence) == ("error", "host-memory", confidence)


def test_another_process_that_ran_out_of_ram_explains_nothing(record):
    assert record(traceback(ODD), host_ran_out=True).category == "unknown"


def test_on_the_cpu_no_guess_blames_a_gpu(record):
    for lines in ([OLD_DRIVER, traceback(ODD)], [traceback("RuntimeError: it works only on Hopper")]):
        assert record(*lines, gpu=V100).category in ("driver", "unsupported-arch")
        assert record(*lines, gpu=CPU).category == "unknown"


def test_in_a_build_no_guess_blames_an_older_engine(record):
    line = "[E] Failed to deserialize engine"
    assert record(line, stage="harness").category == "engine-mismatch"
    assert record(line, stage="build").category == "unknown"


def test_the_gpu_is_named_where_it_matters(record):
    assert "Tesla V100 (SM 70, 16 GiB)" in record(traceback(OUT_OF_MEMORY), gpu=V100).reason
    assert "V100" not in record(traceback(NO_MODULE), gpu=V100).reason


def test_a_warning_of_preflight_is_recalled_unless_the_cause_is_plainly_another(record):
    for line, is_recalled in (("MemoryError", True), (ODD, True), (NO_MODULE, False)):
        assert (
            SHORT_OF_RAM.message in record(traceback(line), warnings=(SHORT_OF_RAM,)).reason
        ) == is_recalled


def test_a_short_runs_verdict_is_no_reason_for_an_exit_status(record):
    assert record("Result is : INVALID").category == "unknown"
    assert record("Result is : INVALID", "cp: cannot stat 'a': No such file or directory").status == "error"
