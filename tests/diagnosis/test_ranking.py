"""Which of a log's many errors is the root cause, and when there is none."""

import os
from pathlib import Path

import pytest

from benchmarks.faults import cases
from mlconform.diagnosis import explain
from tests.diagnosis.logs import MAKE_FAILED, OUT_OF_MEMORY, VALID, diagnose, progress, traceback
from tests.diagnosis.stories import FAILED, HEALTHY, ODD


@pytest.mark.parametrize("name", HEALTHY)
def test_no_alarm(name):
    found = diagnose("Starting", "Ready", *HEALTHY[name])
    assert (found.category, found.fix) == ("none", "")


@pytest.mark.parametrize("name", FAILED)
def test_root_cause(name):
    category, lines = FAILED[name]
    assert diagnose("Starting", "Ready", *lines).category == category


def test_a_log_that_only_warns_is_no_alarm_but_the_warning_is_shown():
    warning = "UserWarning: CUDA initialization: The NVIDIA driver on your system is too old"
    found = diagnose("Starting", warning, "False")
    assert (found.category, found.fix) == ("none", "")
    assert "driver is too old" in found.cause
    assert [(line.line, line.text) for line in found.evidence] == [(2, warning)]
    assert "driver" not in diagnose("Starting", warning, VALID).cause


def test_an_unknown_exception_is_quoted_with_its_place():
    found = diagnose(progress(3), traceback(ODD, "/work/sut.py"), MAKE_FAILED)
    assert f'"{ODD}" (in /work/sut.py, line 12: `main()`)' in found.cause
    assert [(evidence.line, evidence.text) for evidence in found.evidence] == [(7, ODD), (8, MAKE_FAILED)]


def test_the_variation_is_named_when_it_comes_on_a_line_of_its_own():
    found = diagnose(
        "Error : no scripts were found with tags: ['get', 'ml-model', 'gptj']",
        "variation tags ['fp8', 'tp-size.2'] are not matching for the found script get-ml-model-gptj with",
    )
    assert (found.category, "_tp-size.2" in found.cause) == ("automation", True)


def test_with_only_a_wrapper_the_lines_before_it_are_the_evidence():
    found = diagnose("one", "two", "", "the widget is sad", "[mlconform] a note", MAKE_FAILED)
    assert found.category == "unknown"
    assert [evidence.line for evidence in found.evidence] == [1, 2, 4, 6]


@pytest.mark.parametrize(
    ("status", "category", "words"),
    [
        (256, "unknown", "raw wait status 256, which is exit status 1"),
        (512, "unknown", "exit status 2"),
        (35072, "host-memory", "exit status 137, a death by signal 9 (SIGKILL)"),
        (137, "host-memory", "SIGKILL"),
        (-9, "host-memory", "SIGKILL"),
        (35584, "unknown", "SIGSEGV"),
        (-11, "unknown", "SIGSEGV"),
        (134, "unknown", "SIGABRT"),
        (-15, "unknown", "SIGTERM"),
        (124, "timeout", "`timeout`"),
        (32512, "dependency", "a command was not found"),
    ],
)
def test_statuses_are_decoded_in_the_log_and_beside_it(status, category, words):
    printed = diagnose(
        f"CM error: Portable CM script failed (name = benchmark-program, return code = {status})"
    )
    given = diagnose("working", exit_status=status)
    for found in (printed, given):
        assert found.category == category
        assert words in found.cause
    assert [evidence.text for evidence in given.evidence] == ["working"]


@pytest.mark.parametrize(
    ("lines", "status", "category"),
    [
        ([VALID], 0, "none"),
        ([VALID], 1, "unknown"),
        ([traceback(OUT_OF_MEMORY)], -9, "gpu-memory"),
        (["Result is : INVALID"], -9, "host-memory"),
        (["[W] CUDA initialization failure with error: 35"], None, "none"),
        (["[W] CUDA initialization failure with error: 35"], 1, "driver"),
        (["[mlconform] $ echo CUDA out of memory"], 1, "unknown"),
    ],
)
def test_a_known_exit_status(lines, status, category):
    assert diagnose(*lines, exit_status=status).category == category


@pytest.mark.parametrize(
    "line",
    [
        "fatal: unable to access 'https://lab:s3cr3tvalue@example.org/x': Could not resolve host",
        "RuntimeError: the server dislikes password=s3cr3tvalue",
        "main.py: error: unrecognized arguments: --hf-token s3cr3tvalue",
        "HTTP Error 500: https://example.org/m.onnx?X-Amz-Signature=s3cr3tvalue",
        "api_key=abcd/s3cr3tvalue.txt: No such file or directory",
    ],
)
def test_no_secret_is_repeated(line):
    found = diagnose(line, MAKE_FAILED)
    assert "***" in found.evidence[0].text
    assert "s3cr3t" not in repr(found)


# Folders of logs, each with a cases.tsv as `python -m benchmarks.faults make` writes it.
LABELLED = [Path(each) for each in os.environ.get("MLCONFORM_LABELLED_LOGS", "").split(os.pathsep) if each]


@pytest.mark.parametrize("folder", LABELLED, ids=str)
def test_every_labelled_log(folder):
    rows = cases.read(folder)
    assert rows
    for row in rows:
        status = int(row["exit_status"]) if row.get("exit_status") else None
        found = explain(folder / row["file"], exit_status=status)
        assert found.category in row["category"].split("|"), row["file"]
        assert any(words in found.cause.lower() for words in row.get("must_mention", "").lower().split("|"))
