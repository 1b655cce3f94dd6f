"""Messages that the tools print, by category, each inside the logs that usually surround it.

A file in messages/ holds one message to a line, with " ⏎ " where the message has a line break.
"""

from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from mlconform import records
from tests.diagnosis.logs import MAKE_FAILED, VALID, diagnose, traceback

# A fall back to the CPU is seen on the card, and not in a log.
CATEGORIES = [category for category in records.CATEGORIES if category != "cpu-fallback"]
FOLDER = Path(__file__).with_name("messages")
NOISE = """\
rm: cannot remove 'a.out': No such file or directory
./tmp-run.sh: line 3: /home/u/venv/bin/activate: No such file or directory
[2025-03-01 10:00:00,000 systems.py:170 WARNING] nvidia-smi failed to execute - Ignoring NUMA detection.
[2025-03-01 10:00:01,000 main.py:220 INFO] Detected system ID: KnownSystem.lab
image.py:13: UserWarning: Failed to load image Python extension: 'libpng16.so.16: cannot open shared object'
[TensorRT-LLM][WARNING] [json.exception.out_of_range.403] key 'lora_config' not found"""
BAD_ENDINGS = (
    MAKE_FAILED,
    traceback(f"RuntimeError: Building engines failed!\n{MAKE_FAILED}", "/work/code/actionhandler/base.py"),
    "\nCM error: Portable CM script failed (name = benchmark-program, return code = 256)\n^^^^^^^^",
    traceback(
        "mlc.script_action.ScriptExecutionError: Script run execution failed. "
        "Error : MLC script failed (name = build-docker-image, return code = 256)",
        "/venv/site-packages/mlc/script_action.py",
    ),
)
GOOD_ENDINGS = (
    VALID,
    "[2025-03-01 10:09:00,000 engines.py:170 INFO] Finished building engines for bert benchmark",
    "Time taken to generate engines: 80.2 seconds\nmake[1]: Leaving directory '/work'",
    "[ 50%] Building CXX object a.o\n[100%] Built target harness\nmake[1]: Leaving directory '/work'",
    "Running LoadGen test...\nNo warnings encountered during test.\nNo errors encountered during test.",
    "[I] Loaded the engine\n[I] Starting inference\n[I] Throughput: 912 qps",
)


def messages(category):
    lines = (FOLDER / f"{category}.txt").read_text(encoding="utf-8").splitlines()
    return [line.replace(" ⏎ ", "\n") for line in lines]


@pytest.mark.parametrize("category", CATEGORIES)
@pytest.mark.slow
def test_every_message_gets_its_category_whatever_follows(category):
    endings = GOOD_ENDINGS if category == "none" else BAD_ENDINGS
    found = {text: {diagnose(NOISE, text, end).category for end in endings} for text in messages(category)}
    assert len(found) > 10
    assert {text: got for text, got in found.items() if got != {category}} == {}


@pytest.mark.parametrize("category", sorted(set(CATEGORIES) - {"none"}))
def test_a_log_that_ends_on_the_message_is_not_healthy(category):
    assert [text for text in messages(category) if diagnose(NOISE, text).category == "none"] == []


@given(st.lists(st.sampled_from([text for name in CATEGORIES for text in messages(name)]), max_size=4))
@example(["docker: failed to start the container", "Docker could not go on"])
def test_a_log_that_ends_on_a_failed_step_is_never_healthy(texts):
    assert diagnose("Starting", "Still starting", *texts, MAKE_FAILED).category != "none"


@pytest.mark.parametrize(
    "category", ["gpu-memory", "dependency", "bad-config", "missing-artifact", "unknown"]
)
def test_a_harmless_message_does_not_take_the_blame(category):
    failure = traceback(next(text for text in messages(category) if text.startswith("RuntimeError")))
    work = "[I] Loading the model\n[I] Loaded the model\n[I] Starting"
    assert [
        text for text in messages("none") if diagnose(text, work, failure, MAKE_FAILED).category != category
    ] == []
