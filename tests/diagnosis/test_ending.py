"""Failures that do not call themselves errors, and messages that are spread over lines."""

import pytest

from tests.diagnosis.logs import MAKE_FAILED, VALID, diagnose, progress, traceback

ADVICE = ["Details are in /tmp/tool.log", "and in the journal", "on this host", "goodbye"]
FRAMES = ['  File "/work/a.py", line 3, in <module>', "    main()", '  File "/work/a.py", line 9, in main']


@pytest.mark.parametrize(
    ("lines", "category"),
    [
        (["An unexpected error has occurred.", *ADVICE], "unknown"),
        (["cublas runtime error : the call went wrong at Blas.cu:278", *ADVICE], "unknown"),
        (["Could not pull", "Use `git lfs logs last` to view the log.", "-----", "Press any key"], "unknown"),
        (["The weights file cannot be found in the model folder"], "missing-artifact"),
        (["The shard file is malformed and cannot be used", "  in shard 3"], "unknown"),
        (["编译失败"], "unknown"),
        (["Got cutlass error: Error Internal at: 363"], "unknown"),
        (["run.sh: exec: --: invalid option", "exec: usage: exec [-cl] [command]"], "bad-config"),
        (["app-12.8  | nvcc fatal   : A single input file is required"], "dependency"),
        (FRAMES, "unknown"),
        (["OSError" + " " * 35 + "Traceback (most recent call last)", "Cell In[1], line 1"], "unknown"),
        (["WARNING: the lock is stale.", "An unexpected error has occurred."], "unknown"),
        (
            ["n1:7:7 [0] NCCL WARN Cuda failure 'bad handle'", *["n1:7:7 [0] NCCL INFO a.cc:9 -> 1"] * 12],
            "unknown",
        ),
    ],
)
def test_a_log_that_ends_badly_is_not_healthy(lines, category):
    found = diagnose(progress(3), *lines)
    assert found.category == category
    assert found.evidence[-1].line > 3
    assert all(
        each.text == ["", *progress(3).split("\n"), *lines][each.line].strip() for each in found.evidence
    )


@pytest.mark.parametrize(
    "lines",
    [
        ["An unexpected error has occurred.", "Loading the next model"],
        ["An unexpected error has occurred.", "latency: 12.5"],
        ["An unexpected error has occurred.", "ran 50 queries in 3 seconds"],
        ["An unexpected error has occurred.", VALID],
        [VALID, "a note on an exception to the rules"],
        ["The timing cache cannot be used", "results are in /work/out"],
        ["flash_attn is not installed. Using the plain kernel."],
        ["/venv/a.py:9: UserWarning:", "The profiler cannot be used here.", "It is an error to rely on it."],
        [
            "CMake Warning at CMakeLists.txt:9 (message):",
            "  Doxygen was not found.",
            "",
            "  No error follows.",
        ],
        ["warning  libmamba The cache has an invalid MD5 checksum"],
        ["errors: 0", "failed requests: 0", "Word error rate 7.4", "LOG_LEVEL: ERROR"],
        ["Run it again if it fails"],
        ["This model type is untested and can yield errors"],
        ["WARNING: results pile up, causing potential out-of-memory", "", "errors for long videos."],
        ["WARNING: this plan is for another device and is likely to", "run slowly or even cause errors."],
        ["Vulnerability Tsx async abort:           Not affected"],
        ["[n1:18] 4 more processes have sent help message help-mpi-btl-openib.txt / error in device init"],
        ["[conda] Could not collect"],
        ["-rw-r--r-- 1 u u 0 error.log", "tools/error_codes.h"],
        [*FRAMES, "Epoch 2"],
    ],
)
def test_words_of_failure_are_no_alarm_in_a_log_that_goes_on_or_only_warns(lines):
    assert diagnose(progress(3), *lines).category == "none"


def test_a_plain_reason_some_lines_before_a_wrapper_explains_it():
    found = diagnose("The dataset folder cannot be found", "Please see the manual.", "-----", MAKE_FAILED)
    assert (found.category, found.evidence[0].line) == ("missing-artifact", 1)


def test_a_plain_complaint_does_not_outweigh_an_exception():
    found = diagnose("The dataset folder cannot be found", traceback("IndexError: odd"), MAKE_FAILED)
    assert found.category == "unknown"


@pytest.mark.parametrize(
    ("lines", "category"),
    [
        (["OSError: could not write, as there is No space", "left on device"], "disk-space"),
        (["ValueError: the run was refused for this reason:", "  the scenario is missing"], "bad-config"),
        (["ValueError: the run was refused.", "the scenario is missing"], "unknown"),
    ],
)
def test_a_message_is_read_across_the_lines_that_it_was_wrapped_over(lines, category):
    found = diagnose("Starting", *lines)
    assert (found.category, found.evidence[0].text) == (category, lines[0])


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_any_line_ending(ending):
    found = diagnose(
        ending.join(["Loading it", "The dataset folder cannot be found", "Please look.", ""]).encode()
    )
    assert (found.category, found.evidence[0].line) == ("missing-artifact", 2)
