"""Decides from its events whether a run of MLCommons' `inference-endpoint` client was sound.

Its summary decides nothing: that counts failures as completed, and calls an interrupted run complete.
"""

import io
import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
import yaml
from msgspec import Struct

from mlconform.errors import InputError
from mlconform.files import MIB, read_text, sniff_encoding
from mlconform.records import MEAN_LATENCY, LoadgenVerdict, Metric
from mlconform.redaction import redact

EVENTS = "events.jsonl"
SUMMARY = "performance/result_summary.json"
CONFIG = "config.yaml"
SAMPLE_MAP = "sample_idx_map.json"
SCORES = "accuracy/accuracy_results.json"

LINE_LIMIT_MIB = 64

# A client that was killed leaves only the last.
_MARKS = (EVENTS, SUMMARY, "metrics/.ready")
_SCENARIOS = {"max_throughput": "Offline", "poisson": "Server", "concurrency": "Server"}
_TIMED = ("session.start_performance_tracking", "session.stop_performance_tracking")
_PROPER_ENDS = ("stop", "length", "tool_calls", "function_call")
_T = TypeVar("_T")


class _Summary(Struct):
    n_samples_issued: int
    n_samples_completed: int
    n_samples_failed: int
    duration_ns: int | None
    complete: bool
    version: str = ""


class _Runtime(Struct):
    min_duration_ms: int
    n_samples_to_issue: int | None = None


class _Pattern(Struct):
    type: str
    target_qps: float | None = None


class _Settings(Struct):
    runtime: _Runtime
    load_pattern: _Pattern


class _Dataset(Struct):
    name: str
    type: str
    accuracy_config: dict[str, object] = {}


class _Config(Struct):
    datasets: list[_Dataset]
    settings: _Settings
    endpoint_config: dict[str, object]


class _Score(Struct):
    dataset_name: str
    total_samples: int


class _Scores(Struct):
    accuracy_scores: list[_Score]


class _Prompt(Struct, tag="PromptData", array_like=True):
    pass


class _Error(Struct, tag="ErrorData", array_like=True):
    kind: str
    message: str = ""


class _Answer(Struct, tag="TextModelOutput", array_like=True):
    text: str | list[str] = ""
    reasoning: str | list[str] | None = None
    tool_calls: list[object] | None = None


class _Event(Struct):
    event_type: str
    timestamp_ns: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
    sample_uuid: str = ""
    data: _Prompt | _Error | _Answer | None = None
    finish_reason: str | None = None


class _Tally:
    """What the events add up to. It keeps no text, but for one example of each flaw."""

    def __init__(self) -> None:
        self.session: list[str] = []
        self.issued: Counter[str] = Counter()
        self.duration_ns = self.total_latency_ns = self._start_ns = 0
        self._phase = "accuracy"  # Unless a timed phase follows, which shows it to have been the warm-up.
        self._waiting: dict[str, tuple[str, int]] = {}
        self._warming: set[str] = set()
        self._failed: set[str] = set()
        self._flaws: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    @property
    def is_timed(self) -> bool:
        return _TIMED[0] in self.session

    def add(self, event: _Event) -> None:
        kind, sample = event.event_type, event.sample_uuid
        if kind in ("session.started", *_TIMED, "session.ended"):
            self.session.append(kind)
            self._phase = "performance" if kind == _TIMED[0] else "accuracy"
        if kind == _TIMED[0]:
            # The client logs only those answers of the warm-up that come after its end.
            self._warming, self._waiting, self._start_ns = set(self._waiting), {}, event.timestamp_ns
            self.issued.clear()
        elif kind == "sample.issued":
            self._flaws["sample(s) were issued twice"] += sample in self._waiting
            self._waiting[sample] = self._phase, event.timestamp_ns
            self.issued[self._phase] += 1
        elif kind == "sample.complete":
            self._complete(event)
        elif kind.startswith("error."):
            self._failed.add(sample)
            said = (event.data.message or event.data.kind) if isinstance(event.data, _Error) else kind
            self._flag("error(s) were logged", said)

    def _complete(self, event: _Event) -> None:
        sample, answer = event.sample_uuid, event.data
        phase, issued_ns = self._waiting.pop(sample, ("", 0))
        if phase == "performance":
            self.duration_ns = max(self.duration_ns, event.timestamp_ns - self._start_ns)
            self.total_latency_ns += event.timestamp_ns - issued_ns
        elif not phase and sample not in self._warming:
            self._flag("answer(s) are repeats, or belong to no issued sample")
        self._warming.discard(sample)
        if sample in self._failed:
            return
        if not isinstance(answer, _Answer) or not (
            "".join(answer.text).strip() or "".join(answer.reasoning or "").strip() or answer.tool_calls
        ):
            self._flag("answer(s) are empty")
        if not event.finish_reason:
            self._flag("answer(s) have no finish reason, as when a stream breaks off or reports an error")
        elif event.finish_reason not in _PROPER_ENDS:
            self._flag("answer(s) have an improper finish reason", event.finish_reason)

    def _flag(self, flaw: str, example: str = "") -> None:
        self._flaws[flaw] += 1
        if example and flaw not in self._examples:
            self._examples[flaw] = f", such as: {redact(example)[:300].strip()}"

    def problems(self) -> Iterator[str]:
        if "session.ended" not in self.session:
            yield f"{EVENTS} ends before the session does: it is cut off, or the client crashed."
        elif self.session != ["session.started", *(_TIMED if self.is_timed else ()), "session.ended"]:
            yield f"{EVENTS} does not hold exactly one whole session. Get it as the client wrote it."
        if not self.issued:
            yield "No sample was issued."
        if self._waiting:
            yield f"{len(self._waiting)} of {self.issued.total()} samples were never answered."
        yield from (f"{n} {flaw}{self._examples.get(flaw, '.')}" for flaw, n in self._flaws.items() if n)


def result_folders(path: Path) -> list[Path]:
    """The report folder that `path` is or is a part of, else those below it."""
    whole = path.resolve()
    if path.is_file():
        return [path.parent] if path.name == EVENTS else [whole.parents[1]] if whole.match(SUMMARY) else []
    for folder in (path, whole.parent) if whole.name == "performance" else (path,):
        if any((folder / mark).is_file() for mark in _MARKS):
            return [folder]
    return sorted({found.parents[mark.count("/")] for mark in _MARKS for found in path.rglob(mark)})


def judge(folder: Path) -> LoadgenVerdict:
    result = LoadgenVerdict(scenario=None, valid=None, verdict="fault", version="inference-endpoint")
    try:
        tally = _read_events(folder / EVENTS)
        result.problems += tally.problems()
        config = _read(folder / CONFIG, _Config, "what was asked for is unknown")
        result.scenario = _SCENARIOS.get(config.settings.load_pattern.type)
        result.queries = tally.issued["performance" if tally.is_timed else "accuracy"]
        both = "PerformanceAndAccuracy" if tally.issued["accuracy"] else "PerformanceOnly"
        result.mode = both if tally.is_timed else "AccuracyOnly" if result.queries else None
        result.problems += _shortfalls(folder, config, tally)
        summary = _read(folder / SUMMARY, _Summary, "the client did not finish")
        result.version = redact(f"inference-endpoint {summary.version}".strip())
        if not result.problems:
            result.problems += _disagreements(summary, tally)
    except InputError as error:
        result.problems.append(str(error))
    result.problems = [redact(problem) for problem in result.problems]
    if not result.problems:
        result.verdict = "ok"
        result.notes.append(
            "Every sample has an answer. Latency bounds, token limits and accuracy scores were not judged."
        )
        # Only now, as a server that refuses every request is the fastest of all.
        if result.queries and tally.duration_ns:
            rate = result.queries * 1e9 / tally.duration_ns
            result.metric = Metric("Completed samples per second", float(f"{rate:.6g}"), "samples/s")
            result.figures = [Metric(MEAN_LATENCY, tally.total_latency_ns / result.queries / 1e6, "ms")]
    return result


def _read_events(path: Path) -> _Tally:
    if not path.is_file():
        raise InputError(
            f"There is no {path}, and a summary cannot show failed or cut-off answers. "
            "Get the whole folder, or run again if the client was killed."
        )
    tally, decoder, number, line = _Tally(), msgspec.json.Decoder(_Event), 1, ""
    try:
        with path.open("rb") as raw, io.TextIOWrapper(raw, sniff_encoding(raw.peek())) as stream:
            while line := stream.readline(LINE_LIMIT_MIB * MIB):
                if not line.isspace():
                    tally.add(decoder.decode(line))
                number += 1
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check its rights.") from None
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        # Text is decoded in blocks, so a bad byte may lie some lines further on.
        where = f"{'at or after' if isinstance(error, UnicodeError) else 'at'} line {number}"
        cause = f"the line is over {LINE_LIMIT_MIB} MiB" if len(line) == LINE_LIMIT_MIB * MIB else error
        raise InputError(f"{path} is damaged {where}: {cause}. Get it as the client wrote it.") from None
    return tally


def _read(path: Path, shape: type[_T], otherwise: str, *, limit_mib: int = 16) -> _T:
    if not path.exists():
        raise InputError(f"There is no {path}, so {otherwise}. Get the whole folder, or run again.")
    text = read_text(path, limit_mib=limit_mib)
    try:
        if path.suffix == ".json":
            return msgspec.json.decode(text, type=shape)
        # msgspec's own YAML reader uses libyaml, where too deep a nest ends the process.
        return msgspec.convert(yaml.safe_load(text), shape)
    except (ValueError, msgspec.DecodeError, yaml.YAMLError, RecursionError) as error:
        cause = " ".join(redact(str(error)).split())[:200]
        raise InputError(f"{path} is cut off or damaged: {cause}. Get it as the client wrote it.") from None


def _shortfalls(folder: Path, config: _Config, tally: _Tally) -> Iterator[str]:
    """After Ctrl-C the client ends its session as usual, so only the counts show an interruption."""
    if (api := config.endpoint_config.get("api_type")) in ("sglang", "videogen"):
        yield f"The client logs no finish reasons for its {api} API, so cut-off answers cannot be ruled out."
    is_audit = folder.resolve().parts[-2:] in (("audit", "reference"), ("audit", "output_caching"))
    if is_audit or config.settings.load_pattern.type == "agentic_inference":
        yield "Agentic runs and audits do not record their size, so an interruption cannot be ruled out."
        return
    asked = {"performance": _timed_samples(folder, config.settings)} if tally.is_timed else {}
    # That scorer sends its own requests, which are not among the events.
    scored = [d for d in config.datasets if d.accuracy_config.get("eval_method") != "swe_bench_scorer"]
    names = {dataset.name for dataset in scored if dataset.type == "accuracy"}
    scores = _read(folder / SCORES, _Scores, "the accuracy phase did not finish") if names else _Scores([])
    asked["accuracy"] = sum(s.total_samples for s in scores.accuracy_scores if s.dataset_name in names)
    for phase, count in asked.items():
        if (issued := tally.issued[phase]) < count:
            yield f"The {phase} phase issued {issued} of at least {count} samples: it was stopped early."
        elif issued > count:
            yield f"The {phase} phase issued {issued} samples, but only {count} were asked for."


def _timed_samples(folder: Path, settings: _Settings) -> int:
    """Given no count, the client sizes a run by rate and duration, in whole passes over the data set."""
    if settings.runtime.n_samples_to_issue is not None:
        return settings.runtime.n_samples_to_issue
    phases = _read(folder / SAMPLE_MAP, dict[str, dict[str, int]], "the size is unknown", limit_mib=512)
    rows = max([0, *phases.get("performance", {}).values()]) + 1
    try:
        # Grouped as the client does it, since another order can round the other way.
        seconds = settings.runtime.min_duration_ms / 1000
        fewest = max(1, math.ceil((settings.load_pattern.target_qps or 10.0) * seconds * 1.1))
    except (OverflowError, ValueError):
        raise InputError(f"{folder / CONFIG} has an impossible rate or duration. Get the original.") from None
    return fewest + -fewest % rows


def _disagreements(summary: _Summary, tally: _Tally) -> Iterator[str]:
    if not summary.complete:
        yield f"{SUMMARY} calls itself incomplete: the client was stopped while it worked out its figures."
    for name, printed, logged in (
        ("n_samples_issued", summary.n_samples_issued, tally.issued["performance"]),
        ("n_samples_completed", summary.n_samples_completed, tally.issued["performance"]),
        ("n_samples_failed", summary.n_samples_failed, 0),
        # It is in whole nanoseconds, so no two runs share it.
        ("duration_ns", summary.duration_ns or 0, tally.duration_ns),
    ):
        if printed != logged:
            yield f"{SUMMARY} gives {name} as {printed} and the events as {logged}: they are not of one run."
            return
