"""What makes a server's cell pass, and each fault that must not."""

import json

import pytest

from mlconform.loadgen import logs
from tests.server.conftest import capabilities, entry, failed_in, recorded, started


def test_a_sound_server_passes_every_scenario_on_one_start(conform, tmp_path):
    result = conform(lab=started("pace=0.002", scenarios=None))

    assert result.ret == 0, result.out
    assert [(cell["status"], cell["warnings"], cell["unproven"]) for cell in result.cells] == [
        ("pass", [], [])
    ] * 4
    assert {stage["status"] for cell in result.cells for stage in cell["stages"].values()} == {"pass"}
    [start] = recorded(tmp_path, "started")
    assert start["env"]["DO_NOT_TRACK"] == "1"
    assert result.report["run"]["hosts"][0]["implementations"]["served"]["version"] == "7.1"
    streamed = [each["words"] for each in recorded(tmp_path, "stream") if each["stream"]]
    assert 1800 < max(streamed) <= 2048

    server = next(cell for cell in result.cells if cell["scenario"] == "Server")
    detail = logs.read_detail(result.run_dir / server["loadgen_dir"] / logs.DETAIL)
    first, whole = (detail.number(f"result_{name}min_latency_ns") for name in ("first_token_", ""))
    assert 2e6 < first < whole - 10 * 2e6
    answers = logs.logged_answers(result.run_dir / server["loadgen_dir"] / logs.ACCURACY)
    assert {answer.token_count for answer in answers} == {32}


@pytest.mark.parametrize("traits", ["no-done crlf", "chunk=10", "half-a-character"])
def test_servers_may_differ_in_how_they_stream(conform, traits):
    result = conform("--queries=16", lab=started(*traits.split(), scenarios=["Server"]))

    assert (result.cell["status"], result.cell["warnings"]) == ("pass", []), result.out


@pytest.mark.parametrize(
    ("trait", "words"),
    [
        ("500", "HTTP 500"),
        ("error-event", "the engine is gone"),
        ("error-object", "the engine is gone"),
        ("error-field", "the engine is gone"),
        ("error-name", "the engine is gone"),
        ("error-type", "the engine is gone"),
        ("error-line", "the engine is gone"),
        ("aborts-first", "its finish reason is abort"),
        ("counts-at-most=1024", "1024 tokens in a prompt of at least 1843, so it cuts long prompts"),
        ("not-json", "no completion: <html>"),
        ("no-finish", "no finish reason"),
        ("aborts", "its finish reason is abort"),
        ("overrun", "overran the token limit"),
        ("endless", "overran the token limit"),
        ("wrong-total", "32 completion tokens, but a total of"),
        ("undercounts", "29 completion tokens, but the text came in 32 pieces"),
        ("blank", "the text has 0 bytes"),
        ("no-usage", "has no `usage`"),
        ("context=1000", "HTTP 400"),
    ],
)
def test_an_unsound_answer_fails_the_harness(conform, trait, words):
    result = conform(lab=started(trait))

    cell = result.cell
    assert (result.ret, cell["status"], cell["category"], failed_in(cell)) == (
        1,
        "fail",
        "invalid-run",
        "harness",
    )
    assert words in cell["reason"]


def test_one_failed_request_among_sound_ones_fails_the_cell(conform):
    """The warm-up has the longest prompt, and passes. Only the sample of 460 words is refused."""
    cell = conform(lab=started("refuses=460")).cell

    assert (cell["status"], failed_in(cell)) == ("fail", "harness")
    assert "sample 2, in the timed run" in cell["reason"]


@pytest.mark.parametrize(
    ("trait", "stage", "category", "words"),
    [
        ("always-500", "build", "invalid-run", "HTTP 500"),
        ("always-hangs", "build", "timeout", "for 2 s it answered nothing"),
        ("loading=3600", "build", "timeout", "HTTP 503"),
        ("hangs", "harness", "timeout", "for 2 s it answered nothing"),
        ("dies-at-start", "build", "gpu-memory", "9.00 GiB"),
        ("dies", "harness", "unsupported-arch", ""),
        ("out-of-memory", "harness", "gpu-memory", "HTTP 500"),
        ("constant", "answers", "accuracy", "Each number stands for a word"),
        ("random", "answers", "accuracy", "Each number stands for a word"),
        ("stream-differs", "accuracy", "accuracy", "other other"),
    ],
)
def test_each_failure_has_its_stage_and_cause(conform, trait, stage, category, words):
    flags = ["--stage-timeout=25"] if trait.startswith("loading") else []

    cell = conform(*flags, lab=started(trait, request_timeout=2)).cell

    assert (cell["status"], failed_in(cell), cell["category"]) == ("fail", stage, category)
    assert words in cell["reason"]
    assert cell["stages"][stage]["seconds"] < 60


def test_one_answer_to_everything_fails_accuracy_by_itself(conform):
    cell = conform("-m", "accuracy", lab=started("constant")).cell

    assert (cell["status"], cell["category"]) == ("fail", "accuracy")
    assert "All 8 prompts got one answer" in cell["reason"]


@pytest.mark.parametrize(
    ("traits", "status", "words"),
    [
        ("load-changes=1500", "fail", "that is no near-tie"),
        ("load-changes=130 near-tie", "pass", "part at a near-tie"),
        ("load-changes=130 deaf", "fail", "nothing shows a near-tie"),
        ("load-changes=600 deaf", "fail", "5 of 8 samples differ, and nothing shows a near-tie"),
        ("load-changes=600 from=20 deaf", "pass", "It may be rounding"),
        ("stream-differs from=31 deaf", "fail", "7 of 8 samples differ"),
        ("stream-stops deaf", "fail", "3 of 8 samples differ"),
        ("unsteady from=20 deaf", "pass", "It may be rounding"),
        ("unsteady from=20", "fail", "that is no near-tie"),
        ("unsteady from=2 deaf", "fail", "7 of 8 samples differ"),
        ("plural deaf", "pass", "It may be rounding"),
        ("nan", "fail", "when its logits are NaN"),
        ("loses-a-piece deaf", "fail", "that is no near-tie"),
    ],
)
def test_an_answer_may_change_only_at_a_near_tie(conform, traits, status, words):
    cell = conform("-m", "accuracy", lab=started(*traits.split(), scenarios=["SingleStream"])).cell

    assert cell["status"] == status
    assert words in json.dumps(cell)


@pytest.mark.parametrize(
    ("traits", "statuses", "words"),
    [
        ("until=9", ["fail", "fail"], "in the timed run, and that is no near-tie"),
        ("after=37", ["pass", "fail"], "in an earlier scenario, and that is no near-tie"),
    ],
)
def test_answers_that_are_steadily_wrong_for_a_while_fail(conform, traits, statuses, words):
    """The harness makes 9 long requests, and the accuracy stage 28."""
    result = conform(lab=started("goes-wrong", traits, scenarios=["Offline", "Server"]))

    assert [cell["status"] for cell in result.cells] == statuses
    assert words in result.cells[1]["reason"]


@pytest.mark.parametrize(
    ("trait", "words"),
    [
        ("ends-early", "got one token or none"),
        ("counts-at-most=5", "nothing shows that it reads its prompts"),
    ],
)
def test_a_pass_that_shows_less_says_so(conform, trait, words):
    cell = conform(lab=started(trait, scenarios=["Server"])).cell

    assert cell["status"] == "pass"
    assert words in cell["warnings"][0]


def test_a_running_server_that_a_probe_ends_can_be_spared_them(conform, running):
    cell = conform(lab=entry(url=running("dies-of-long"), context=4096)).cell

    assert cell["reason"].startswith("The server did not survive the probe of refuses over-long prompts.")
    assert "probes = false" in cell["fix"]

    cell = conform(lab=entry(url=running("dies-of-long"), context=4096, probes=False)).cell

    assert (cell["status"], cell["capabilities"]) == ("pass", [])


def test_capabilities_are_in_every_report(conform):
    result = conform(lab=started(context=4096))

    assert set(capabilities(result.cell).values()) == {True}
    assert len(capabilities(result.cell)) == 7
    assert "Capabilities of the servers" in result.out
    for name in ("matrix.md", "index.html"):
        assert "prompts: yes (8 ids were 8 tokens). Needed by NVIDIA" in (result.run_dir / name).read_text()


def test_a_field_that_is_accepted_and_ignored_is_no_capability(conform):
    cell = conform(lab=started("deaf")).cell

    assert cell["status"] == "pass"
    assert capabilities(cell) == {
        **dict.fromkeys(
            ["ignore_eos", "min_tokens", "logprobs", "stop strings", "max_completion_tokens"], False
        ),
        "token-id prompts": True,
        "refuses over-long prompts": None,
    }


def test_a_server_with_no_capability_passes_and_says_who_would_miss_them(conform):
    result = conform(lab=started("bare"))

    assert (result.cell["status"], result.cell["warnings"]) == ("pass", [])
    assert True not in capabilities(result.cell).values()
    assert "min_tokens (needed by NVIDIA's client)" in " ".join(result.out.split())


def test_a_probe_that_ends_the_server_fails_nothing(conform, tmp_path):
    cell = conform(lab=started("dies-of-long", context=4096)).cell

    assert (cell["status"], capabilities(cell)["refuses over-long prompts"]) == ("pass", False)
    assert cell["warnings"] == ["The server did not survive the probe of refuses over-long prompts."]
    assert len(recorded(tmp_path, "started")) == 2
