"""Reads LoadGen's three files as they are, whole or not. Judging them is `verdict`'s job."""

import io
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from mlconform.errors import InputError
from mlconform.files import MIB, read_text, sniff_encoding
from mlconform.records import Metric

SUMMARY = "mlperf_log_summary.txt"
DETAIL = "mlperf_log_detail.txt"
ACCURACY = "mlperf_log_accuracy.json"

SUMMARY_LIMIT_MIB = 4
DETAIL_LIMIT_MIB = 512
ANSWER_LIMIT_MIB = 256

_MARK = ":::MLLOG "
# A one-query Server run writes `-nan`, which is no JSON.
_NOT_A_NUMBER = re.compile(r'(?<="value": )-?(?:nan|inf)\b')
_FIGURE = re.compile(r"([^:]{1,100}?) *: *(-?(?:\d+\.?\d*(?:e[+-]?\d+)?|nan|inf))", re.I)
_ERROR_COUNT = re.compile(r"^(No|\d{1,12}) errors? encountered", re.I | re.M)
_ANSWER = re.compile(r'"qsl_idx" *: *(\d{1,20}), *"data" *: *"(.)')


@dataclass
class Summary:
    labels: dict[str, str]  # The first value of each `label : value` line.
    headline: Metric | None  # Its first figure.
    error_count: int | None  # From its last line, so `None` if it was cut off.


@dataclass
class Detail:
    values: dict[str, object] = field(default_factory=dict)  # The last value of each key.
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    damaged_lines: int = 0
    runs: int = 0

    def text(self, key: str) -> str | None:
        value = self.values.get(key)
        return value if isinstance(value, str) else None

    def number(self, key: str) -> float | None:
        value = self.values.get(key)
        if isinstance(value, bool) or not isinstance(value, int | float):
            return None
        return value if abs(value) < 1e30 else None

    def flag(self, key: str) -> bool | None:
        value = self.values.get(key)
        return value if isinstance(value, bool) else None

    @property
    def accuracy_samples(self) -> float | None:
        """How many samples accuracy mode issues: all that the harness offers, unless a setting caps it."""
        counts = map(self.number, ("effective_accuracy_sample_count", "qsl_reported_total_count"))
        return min(filter(None, counts), default=None)


@dataclass
class Answers:
    """What an accuracy log holds."""

    samples: int  # How many different samples were answered.
    any_data: bool
    complete: bool


class LoggedAnswer(msgspec.Struct, frozen=True):
    sample: int
    data: bytes
    token_count: int | None = None  # With token latencies.
    first_token: bytes | None = None  # The same, outside Offline.


class _LogEntry(msgspec.Struct):
    qsl_idx: int
    data: str
    token_count: int | None = None
    token_data: str | None = None


def find_file(folder: Path, name: str) -> Path | None:
    """The named file in any letter case."""
    if (exact := folder / name).is_file():
        return exact
    return next((path for path in folder.iterdir() if path.name.lower() == name and path.is_file()), None)


def result_folders(root: Path) -> list[Path]:
    """`root` if it holds LoadGen logs, else the folders below it that do."""
    if not root.is_dir():
        return []
    if find_file(root, DETAIL) or find_file(root, SUMMARY):
        return [root]
    return sorted({path.parent for name in (DETAIL, SUMMARY) for path in root.rglob(name)})


def read_summary(path: Path) -> Summary:
    text = read_text(path, limit_mib=SUMMARY_LIMIT_MIB)
    labels: dict[str, str] = {}
    headline = None
    for line in map(str.strip, text.split("\n")):
        label, colon, value = line.partition(":")
        if not colon:
            continue
        between_mode_and_result = "Mode" in labels and "Result is" not in labels
        if between_mode_and_result and headline is None and (figure := _FIGURE.fullmatch(line)):
            headline = Metric(figure[1], float(figure[2]), _unit_of(figure[1]))
        labels.setdefault(label.strip(), value.strip())
    if headline and not math.isfinite(headline.value):
        headline = None
    counts = _ERROR_COUNT.findall(text)
    return Summary(labels, headline, sum(int(c) for c in counts if c.isdigit()) if counts else None)


def read_detail(path: Path) -> Detail:
    detail = Detail()
    for line in read_text(path, limit_mib=DETAIL_LIMIT_MIB).split("\n"):
        before, mark, record = line.partition(_MARK)
        if not mark:
            detail.damaged_lines += _MARK.startswith(before) and bool(before)
        elif not record.startswith('{"key": "loaded_qsl_set"'):  # Megabytes that say nothing of the outcome.
            _add_record(detail, record)
    return detail


def _add_record(detail: Detail, text: str) -> None:
    try:
        record = json.loads(_NOT_A_NUMBER.sub("null", text), strict=False)
        key, value, metadata = str(record["key"]), record["value"], record["metadata"]
        is_error, is_warning = metadata["is_error"], metadata["is_warning"]
    except (ValueError, KeyError, TypeError, RecursionError):
        # LoadGen does not escape every character, so a commit message or a path can spoil a whole line.
        if '"is_error": true' in text:
            detail.errors.append(text[:300])
        elif not text.rstrip().endswith("}}"):
            detail.damaged_lines += 1
        return
    if is_error:
        detail.errors.append(str(value))
    elif is_warning:
        detail.warnings.append(str(value))
    else:
        detail.values[key] = value
        detail.runs += key == "effective_scenario"


def read_answers(path: Path) -> Answers:
    """Streams the accuracy log, which holds gigabytes for some models."""
    answered: set[str] = set()
    any_data = False
    overlap = ""
    for chunk in _text_chunks(path):
        window = overlap + chunk
        for index, first_character in _ANSWER.findall(window):
            answered.add(index)
            any_data = any_data or first_character != '"'
        overlap = window[-200:]
    return Answers(len(answered), any_data, complete=overlap.rstrip().endswith("]"))


def logged_answers(path: Path) -> Iterator[LoggedAnswer]:
    """Streams the entries of an accuracy log. Raises `InputError` on reaching one that is damaged."""
    pending: list[str] = []
    count = 0
    for chunk in _text_chunks(path):
        *ends, rest = chunk.split("}")
        for end in ends:
            text, pending, count = "".join([*pending, end, "}"]), [], count + 1
            yield _logged_answer(text[text.find("{") :], f"Entry {count} of {path}")
        pending.append(rest)
        if len(pending) > 2 * ANSWER_LIMIT_MIB:  # Two characters stand for a byte.
            raise InputError(f"{path} has an answer of over {ANSWER_LIMIT_MIB} MiB. Check the answers' size.")
    if not "".join(pending).rstrip().endswith("]"):
        raise InputError(f"{path} is cut off after {count} answers. Get the whole file.")


def _logged_answer(text: str, where: str) -> LoggedAnswer:
    try:
        entry = msgspec.json.decode(text, type=_LogEntry)
        first_token = None if entry.token_data is None else bytes.fromhex(entry.token_data)
        return LoggedAnswer(entry.qsl_idx, bytes.fromhex(entry.data), entry.token_count, first_token)
    except (ValueError, RecursionError):
        raise InputError(f"{where} is damaged or shortened. Get the file as LoadGen wrote it.") from None


def _text_chunks(path: Path) -> Iterator[str]:
    try:
        with path.open("rb") as raw, io.TextIOWrapper(raw, sniff_encoding(raw.peek()), "replace") as stream:
            yield from iter(lambda: stream.read(MIB), "")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check its rights.") from None


def _unit_of(label: str) -> str:
    units = {"(ns)": "ns", "samples per second": "samples/s", "tokens per second": "tokens/s"}
    return next((unit for cue, unit in units.items() if cue in label.lower()), "")
