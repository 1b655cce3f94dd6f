"""Survived errors, earlier runs, failures in plain words, and how sure the answer is."""

import pytest

from tests.diagnosis.logs import DISK_FULL, MAKE_FAILED, OUT_OF_MEMORY, VALID, diagnose, progress, traceback
from tests.diagnosis.stories import FAILED, NO_DNS, NO_MODULE, ODD, OLD_DRIVER

HEALTH_CHECK = 'INFO: 127.0.0.1:4 - "GET /health HTTP/1.1" 200 OK'
VERDICTS = ("invalid-run", "timeout", "bad-config")


@pytest.mark.parametrize("name", [name for name, story in FAILED.items() if story[0] not in VERDICTS])
def test_status_zero_is_no_alarm(name):
    found = diagnose("Starting", *FAILED[name][1], exit_status=0)
    assert (found.category, found.fix) == ("none", "") or "INVALID" in found.cause


def test_status_zero_still_shows_where_to_look():
    found = diagnose(traceback(OUT_OF_MEMORY), exit_status=0)
    assert (found.category, found.confidence, OUT_OF_MEMORY in found.cause) == ("none", "guess", True)
    assert diagnose(progress(3), exit_status=0).confidence == "certain"


@pytest.mark.parametrize(
    ("line", "category"),
    [("Result is : INVALID", "invalid-run"), ("accuracy: [FAILED] F1: 7.1 (Threshold=89.9)", "accuracy")],
)
def test_status_zero_does_not_excuse_a_verdict(line, category):
    assert diagnose(line, progress(3), exit_status=0).category == category
    assert diagnose(traceback(NO_MODULE), line, exit_status=0).category == category


def test_an_exception_that_was_logged_on_the_way_to_a_fallback():
    lines = ["ERROR:root:no GPU, falling back to the CPU", traceback("RuntimeError: Found no NVIDIA driver")]
    assert diagnose(*lines, progress(4)).category == "none"
    assert diagnose(*lines).category == "driver"


def stamped(day, words):
    return f"[2025-03-0{day} 09:00:00,000 main.py:7 {words}"


RUNS = {
    "same-first-words": (
        ["make run", traceback(OUT_OF_MEMORY), MAKE_FAILED, MAKE_FAILED],
        ["make run", progress(4)],
    ),
    "automation": ([stamped(1, f"ERROR] - {OUT_OF_MEMORY}")], [stamped(1, "INFO] - * mlcr detect,os")]),
    "pause": ([stamped(1, "INFO] Go"), traceback(OUT_OF_MEMORY)], [stamped(2, "INFO] Loading")] * 3),
}


@pytest.mark.parametrize("name", RUNS)
def test_only_the_last_run_of_an_appended_log_is_judged(name):
    earlier, later = RUNS[name]
    healthy = diagnose(*earlier, *later)
    assert (healthy.category, "An earlier run" in healthy.cause) == ("none", True)
    assert diagnose(*earlier, *later, traceback(NO_MODULE)).category == "dependency"
    assert "memory" not in diagnose(*earlier, *later, traceback(ODD)).cause
    silent = diagnose(*earlier, *later, exit_status=1)
    assert (silent.category, OUT_OF_MEMORY in silent.cause) == ("unknown", True)


@pytest.mark.parametrize(
    "lines",
    [
        ["Fetching", traceback(DISK_FULL), "Retrying", "Fetching", "Giving up"],
        ["tick", "tock", "tick", traceback(DISK_FULL), "tick", "tock"],
        ["tick", traceback(DISK_FULL), "tick", "tick"],
        ["Loading the model", traceback(DISK_FULL), "Loading the model", "Loaded"],
        [stamped(1, "INFO] Go"), traceback(DISK_FULL), stamped(2, "INFO] Waiting for the workers")],
        ["*****", traceback(DISK_FULL), "*****", "a summary"],
        [stamped(1, "INFO] Go"), traceback(DISK_FULL), stamped(2, "ERROR] no answer")],
    ],
)
@pytest.mark.parametrize("status", [None, 1])
def test_what_only_looks_like_another_run(lines, status):
    assert diagnose(*lines, exit_status=status).category == "disk-space"


@pytest.mark.parametrize("failure", [traceback(DISK_FULL), "Result is : INVALID"])
def test_a_run_that_starts_alike_and_has_an_end_of_its_own_is_another(failure):
    assert diagnose("Starting", failure, "Starting", VALID).category == "none"
    assert diagnose("Starting", failure, "Starting", traceback(NO_MODULE)).category == "dependency"


def test_a_success_that_a_buffer_held_up_does_not_hide_why_the_run_failed():
    assert diagnose(traceback(DISK_FULL), VALID, exit_status=1).category == "disk-space"
    assert diagnose(traceback(DISK_FULL), VALID).confidence == "guess"


@pytest.mark.parametrize("status", [None, 1])
@pytest.mark.parametrize(
    ("lines", "category", "words"),
    [
        (["DATA_DIR not set"], "bad-config", "DATA_DIR"),
        (["rules.mk:1: *** DATA_DIR not set.  Stop."], "bad-config", "DATA_DIR"),
        (["rules.mk:2: *** missing separator.  Stop."], "unknown", "separator"),
        (["Model file resnet50.onnx does not exist"], "missing-artifact", "resnet50.onnx"),
        (["Error: the environment variable MODEL_DIR is not set"], "bad-config", "MODEL_DIR"),
        (
            ["usage: main.py [-h]", "main.py: error: valid scenarios: Offline"],
            "bad-config",
            "valid scenarios",
        ),
        (["- Status: FAILED", *[f"Hint {n}: see the folder" for n in range(40)]], "unknown", "FAILED"),
        ([NO_DNS, HEALTH_CHECK], "network", "models.example.org"),
        (["ConnectionResetError: Connection reset by peer", HEALTH_CHECK], "network", "reset"),
        (["The weights file cannot be found", "Warning: the cache is cold"], "missing-artifact", "weights"),
    ],
)
def test_a_plain_failure_is_seen(lines, category, words, status):
    found = diagnose("Starting", *lines, exit_status=status)
    assert (found.category, words in found.cause) == (category, True)


def test_a_health_check_clears_a_refusal_by_this_host_alone():
    local = "curl: (7) Failed to connect to localhost port 8000: Connection refused"
    assert diagnose(local, HEALTH_CHECK).category == "none"
    assert diagnose(NO_DNS, local, HEALTH_CHECK).category == "network"


def test_the_last_line_is_quoted_when_nothing_else_is_known():
    assert "tile_7 is upside down" in diagnose(progress(3), "tile_7 is upside down", exit_status=1).cause


@pytest.mark.parametrize(
    ("lines", "category", "confidence"),
    [
        ([traceback(OUT_OF_MEMORY), MAKE_FAILED], "gpu-memory", "certain"),
        ([traceback(NO_MODULE), *["INFO: Shutting down"] * 4], "dependency", "certain"),
        (
            ["a.cc:1:9: fatal error: a.h: No such file or directory", MAKE_FAILED, progress(9), MAKE_FAILED],
            "dependency",
            "certain",
        ),
        (["sh: 1: cmake: not found", MAKE_FAILED], "dependency", "certain"),
        (["sh: 1: cmake: not found", "so much for that", MAKE_FAILED], "dependency", "guess"),
        ([traceback(NO_MODULE), progress(9), MAKE_FAILED], "dependency", "guess"),
        ([traceback(NO_MODULE), progress(9), traceback(ODD)], "dependency", "guess"),
        ([OLD_DRIVER, traceback(ODD)], "driver", "guess"),
        ([OLD_DRIVER, "one thing", "another", MAKE_FAILED], "driver", "guess"),
        ([OLD_DRIVER, MAKE_FAILED], "driver", "certain"),
        ([NO_MODULE, "Reading a", "Reading b", "Scoring them", MAKE_FAILED], "dependency", "guess"),
        ([traceback("RuntimeError: kernel produced invalid values in fp16")], "bad-config", "guess"),
        ([traceback("RuntimeError: kernel produced invalid values")], "unknown", "guess"),
        (["Killed", MAKE_FAILED], "host-memory", "guess"),
        ([VALID], "none", "certain"),
    ],
)
def test_confidence(lines, category, confidence):
    found = diagnose("Starting", *lines)
    assert (found.category, found.confidence) == (category, confidence)
    assert found.cause.startswith("A guess: ") == (confidence == "guess" and category != "unknown")
