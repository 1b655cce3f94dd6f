"""The verdict on folders in the layout of the `inference-endpoint` client, which these tests write."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from mlconform.loadgen import endpoint_runs, logs
from mlconform.loadgen.endpoint_runs import CONFIG, EVENTS, SAMPLE_MAP, SCORES, SUMMARY, judge

MS = 1_000_000
QUIZ = {"name": "quiz", "type": "accuracy", "accuracy_config": {"eval_method": "string_match"}}


def event(kind, at=0, sample="", **more):
    return {"event_type": kind, "timestamp_ns": at, "sample_uuid": sample, "data": None, **more}


def issued(sample):
    return event("sample.issued", 10 * MS, sample, data=["PromptData", "Hello?", None])


def answered(sample, text="Grüß dich\u2028", reasoning=None, calls=None, finish_reason="stop"):
    data = ["TextModelOutput", text, reasoning, calls]
    return event("sample.complete", 110 * MS, sample, data=data, finish_reason=finish_reason)


def exchanges(count, prefix="s"):
    return [make(f"{prefix}{n}") for make in (issued, answered) for n in range(count)]


def session(timed, before=(), after=()):
    start, stop = (event(f"session.{word}_performance_tracking", 10 * MS) for word in ("start", "stop"))
    middle = [] if timed is None else [start, *timed, stop]
    return [event("session.started"), *before, *middle, *after, event("session.ended")]


def write_run(folder, events=None, *, count=3, summary=(), runtime=(), pattern=(), datasets=(), api="openai"):
    """The summary claims a flawless run of `count` samples whatever the events are, as the client's does."""
    config = {
        "datasets": [{"name": "prompts", "type": "performance"}, *datasets],
        "settings": {
            "runtime": {"min_duration_ms": 600_000, "n_samples_to_issue": count, **dict(runtime)},
            "load_pattern": {"type": "max_throughput", **dict(pattern)},
        },
        "endpoint_config": {"api_type": api},
    }
    claims = {"n_samples_issued": count, "n_samples_completed": count, "n_samples_failed": 0}
    claims |= {"duration_ns": 100 * MS if count else None, "complete": True, "qps": 1e9, **dict(summary)}
    events = session(exchanges(count)) if events is None else events
    for name, text in {
        EVENTS: "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in events),
        CONFIG: yaml.safe_dump(config),
        SUMMARY: json.dumps(claims),
        SAMPLE_MAP: json.dumps({"performance": {f"s{n}": n % 3 for n in range(count)}}),
        SCORES: json.dumps({"accuracy_scores": [{"dataset_name": "quiz", "total_samples": 2}]}),
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def fault_in(folder):
    verdict = judge(folder)
    assert (verdict.verdict, verdict.metric, verdict.figures) == ("fault", None, [])
    return " ".join(verdict.problems)


@pytest.mark.parametrize(
    ("pattern", "scenario"), [("max_throughput", "Offline"), ("poisson", "Server"), ("concurrency", "Server")]
)
def test_a_sound_run_has_its_figures_from_the_events(tmp_path, pattern, scenario):
    verdict = judge(write_run(tmp_path, pattern={"type": pattern}))
    assert (verdict.verdict, verdict.valid, verdict.scenario, verdict.queries) == ("ok", None, scenario, 3)
    assert (verdict.metric.value, verdict.figures[0].value) == (30, 100)


@pytest.mark.parametrize(
    "answer",
    [
        answered("s0", ["Hi", " there"], finish_reason="length"),
        answered("s0", "", reasoning=["Let me see"]),
        answered("s0", [], calls=[[{"function": {"name": "add"}}]], finish_reason="tool_calls"),
    ],
)
def test_chunks_reasoning_and_tool_calls_are_answers(tmp_path, answer):
    assert judge(write_run(tmp_path, session([issued("s0"), answer]), count=1)).verdict == "ok"


@pytest.mark.parametrize(
    ("replies", "words"),
    [
        ([], "1 of 1 samples were never answered"),
        ([answered("s0", finish_reason=None)], "no finish reason"),
        ([answered("s0", finish_reason="abort")], "improper finish reason, such as: abort"),
        ([answered("s0", [" ", "\n"])], "are empty"),
        ([event("sample.complete", 110 * MS, "s0", finish_reason="stop")], "are empty"),
        ([answered("s0"), answered("s0")], "repeats"),
        ([answered("s0"), answered("stranger")], "no issued sample"),
        ([issued("s0"), answered("s0")], "issued twice"),
        ([answered("s0"), event("error.client")], "error.client"),
    ],
)
def test_a_flawless_summary_hides_nothing(tmp_path, replies, words):
    assert words in fault_in(write_run(tmp_path, session([issued("s0"), *replies]), count=1))


def test_an_error_is_quoted_without_its_secret(tmp_path):
    error = event("error.generic", 0, "s0", data=["ErrorData", "error", "HTTP 500: api_key=hunter2hunter2"])
    events = session([issued("s0"), error, event("sample.complete", 110 * MS, "s0")])
    assert fault_in(write_run(tmp_path, events, count=1)).endswith("such as: HTTP 500: api_key=***")


def test_a_run_of_nothing_and_two_runs_in_one_file(tmp_path):
    assert "No sample was issued" in fault_in(write_run(tmp_path, count=0))
    assert "one whole session" in fault_in(write_run(tmp_path, 2 * session(exchanges(3))))


@pytest.mark.parametrize(
    ("count", "asked", "milliseconds", "words"),
    [
        (3, 4, 0, "3 of at least 4"),
        (3, 2, 0, "only 2 were asked for"),
        (12, None, 1000, ""),
        (9, None, 1000, "9 of at least 12"),
        (11, None, 1000, "11 of at least 12"),
        (3, None, 0, ""),
    ],
)
def test_an_interruption_shows_only_in_the_count(tmp_path, count, asked, milliseconds, words):
    write_run(tmp_path, count=count, runtime={"n_samples_to_issue": asked, "min_duration_ms": milliseconds})
    assert words in fault_in(tmp_path) if words else judge(tmp_path).verdict == "ok"


def test_the_warm_up_need_not_log_answers_but_may_not_fail(tmp_path):
    warm_up = [issued("w0"), issued("w1")]
    verdict = judge(write_run(tmp_path, session([answered("w1"), *exchanges(3)], before=warm_up)))
    assert (verdict.verdict, verdict.queries) == ("ok", 3)
    failed = session(exchanges(3), before=[*warm_up, event("error.generic", 0, "w0")])
    assert "1 error(s)" in fault_in(write_run(tmp_path, failed))


def test_the_accuracy_phase_is_held_to_its_own_count(tmp_path):
    def run(answers, count=3):
        events = session(exchanges(count) if count else None, after=exchanges(answers, "a"))
        return write_run(tmp_path, events, count=count, datasets=[QUIZ])

    both, alone = judge(run(2)), judge(run(2, count=0))
    assert (both.verdict, both.mode, both.queries) == ("ok", "PerformanceAndAccuracy", 3)
    assert (alone.verdict, alone.mode, alone.queries, alone.metric) == ("ok", "AccuracyOnly", 2, None)
    assert "accuracy phase issued 1 of at least 2" in fault_in(run(1))
    (run(0) / SCORES).unlink()
    assert "accuracy phase did not finish" in fault_in(tmp_path)


@pytest.mark.parametrize(
    "claim",
    [
        {"n_samples_issued": 4},
        {"n_samples_completed": 2},
        {"n_samples_failed": 1},
        {"duration_ns": 100 * MS + 1},
        {"complete": False},
    ],
)
def test_the_summary_must_be_of_the_same_run(tmp_path, claim):
    assert SUMMARY in fault_in(write_run(tmp_path, summary=claim))


def test_what_cannot_be_checked_is_not_passed(tmp_path):
    assert "logs no finish reasons" in fault_in(write_run(tmp_path / "a", api="sglang"))
    assert "record their size" in fault_in(write_run(tmp_path / "b", pattern={"type": "agentic_inference"}))
    assert "record their size" in fault_in(write_run(tmp_path / "audit" / "reference"))


@pytest.mark.parametrize("name", [EVENTS, SUMMARY, CONFIG])
def test_a_missing_or_damaged_file_is_named(tmp_path, name):
    (write_run(tmp_path) / name).write_text("[" * 5000)
    assert f"{tmp_path / name} is " in fault_in(tmp_path)
    (tmp_path / name).unlink()
    assert f"There is no {tmp_path / name}" in fault_in(tmp_path)


def test_a_line_over_the_limit_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(endpoint_runs, "LINE_LIMIT_MIB", 1)
    write_run(tmp_path, session([issued("s0"), answered("s0", "x" * 2**20)]), count=1)
    assert "at line 4: the line is over 1 MiB" in fault_in(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_read_the_same(tmp_path, encoding):
    clean = judge(write_run(tmp_path))
    for path in (tmp_path / EVENTS, tmp_path / SUMMARY, tmp_path / CONFIG):
        path.write_text(path.read_text(encoding="utf-8") + "\n", encoding=encoding, newline="\r\n")
    assert judge(tmp_path) == clean


@given(data=st.data(), count=st.integers(1, 5), repeat=st.booleans())
def test_any_order_of_answers_passes_and_no_lost_or_repeated_event_does(
    tmp_path_factory, data, count, repeat
):
    folder, timed = tmp_path_factory.mktemp("run"), exchanges(count)
    events = session(timed[:count] + data.draw(st.permutations(timed[count:])))
    assert judge(write_run(folder, events, count=count)).verdict == "ok"
    at = data.draw(st.integers(0, len(events) - 1))
    events[at : at + 1] = [events[at]] * 2 if repeat else []
    assert fault_in(write_run(folder, events, count=count))


@given(name=st.sampled_from([EVENTS, SUMMARY, CONFIG]), share=st.floats(0, 1), junk=st.binary(max_size=20))
def test_no_cut_passes_and_no_junk_crashes(tmp_path_factory, name, share, junk):
    folder = write_run(tmp_path_factory.mktemp("run"))
    whole = (folder / name).read_bytes().rstrip()
    at = int(share * (len(whole) - 1))
    (folder / name).write_bytes(whole[:at])
    # YAML that is cut off can still be whole, and ask for as many samples.
    assert judge(folder).verdict == "fault" or name == CONFIG
    (folder / name).write_bytes(whole[:at] + junk + whole[at:])
    judge(folder)


@pytest.mark.parametrize("named", [".", "a/run", "a/run/performance", f"a/run/{EVENTS}", f"a/run/{SUMMARY}"])
def test_the_command_finds_the_folder(mlconform, tmp_path, named):
    write_run(tmp_path / "a" / "run")
    result = mlconform("loadgen", named, "--json")
    assert (result.ret, json.loads(result.stdout)["queries"]) == (0, 3)


def test_the_command_says_why_a_summary_is_not_enough(mlconform, tmp_path):
    (write_run(tmp_path / "run") / EVENTS).unlink()
    result = mlconform("loadgen", ".")
    assert result.ret == 1
    assert "a summary cannot show failed or cut-off answers" in result.stdout


def test_the_command_neither_hides_a_run_nor_mistakes_a_strangers_events(mlconform, tmp_path):
    (tmp_path / "loadgen").mkdir()
    (tmp_path / "loadgen" / logs.DETAIL).touch()
    (tmp_path / EVENTS).touch()
    assert "holds no LoadGen records" in mlconform("loadgen", ".").stdout
    (tmp_path / EVENTS).unlink()
    write_run(tmp_path / "run")
    assert "holds 2 results" in mlconform("loadgen", ".").stderr
