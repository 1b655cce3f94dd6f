"""Signs that a program went on after an error: its own words, ordinary work, another try, or another run."""

import re
from datetime import datetime, timedelta
from itertools import islice
from typing import Literal

from mlconform.diagnosis import tracebacks
from mlconform.diagnosis.lines import Line

Fate = Literal[
    "fatal",  # Nothing says that the program went on.
    "retried",
    "warning",  # It can explain a failure, but is no proof of one.
    "ignored",
]

_CARRIES_ON = re.compile(
    r"\b(?:fall(?:ing|s)? back|using fallback|continuing|non-fatal|skipping tactic)\b"
    r"|\bwill (?:be )?(?:ignore|skip|continue)|\. +(?-i:Using|Defaulting|Assuming) "
    r"|, trying \d|\bgoing to \S+ instead$"
    r"|\((?:optional|ignored)\)|\boptional (?:plugin|dependency|module|package|feature|library)\b"
    r"|\b(?:ignoring|skipping)(?: it)?\W*$|[,;] (?:skipping|ignoring|assuming|defaulting) "
    r"|[,;] using (?:\S+ ){0,2}(?:\S+$|instead|default)|\b(?:this is expected|can be (?:safely )?ignored)\b",
    re.I,
)
RETRY = re.compile(
    r"\b(?:retrying|will retry|retry (?:in|scheduled)|trying (?:again|next|the next|mirror|to resume))\b"
    r"|\b(?:attempt|retry|try):? #?[2-9]",
    re.I,
)
GIVES_UP = re.compile(
    r"fail\w* after \d+ (?:attempt|retr|tries)|giving up|all \d* ?(?:attempts|retries|tries)", re.I
)
_GOES_ON_WITHOUT = re.compile(r"\] Error \d+ \(ignored\)|\bfalling back\b|\bcontinuing (?:with|anyway)", re.I)
_PRINTED_ONLY = re.compile(r"Exception ignored|Error in atexit|--- Logging error")
_PROGRESS = re.compile(
    rb"(?:INFO|\[I\]|\nI\d{4} |\d I )"
    rb"(?![^\n]{0,120}(?:[Ss]hut|[Tt]erminat|[Cc]lean|[Ss]topp|[Ee]xit|Finished server))"
    rb"|%\||%\] |it/s|\n(?:Downloading|Collecting|Epoch|Loading|Loaded|Running|Building) "
)
_WORK = re.compile(
    r"""[*>\s-]*(?:
          (?!(?:Abort|Clean|Clos|Compil|Dur|Exit|Forc|Kill|Miss|Noth|Quitt|Roll|Shutt|Someth|Stopp|Terminat|Warn)ing)
          [A-Z][a-z]+ing\b(?!.*\b(?:[Ee]rror|[Ff]ailed)\W*$)
        | (?:Built|Complete|Created|Done|Finished|Generated|Installed|Loaded|OK|Processed|Ready|Saved|Started
            |Stored|Success|Wrote|Epoch|Step|Iter)
        | (?!.*(?i:error|fail|cannot|unable|not\ |exit|return|signal|expect))
          (?: [\w ()/%@-]{1,50}[:=]\s*-?\d+(?:\.\d+(?![\d.])|$)           # A figure.
            | .*\d\ ?(?:ms|sec|seconds|qps|QPS|[a-z]+/s(?:ec)?)\b
            | .*\b(?i:successful|succeeded|passed) ))""",
    re.X,
)
LEAST_WORK = 3  # Lines of it, which show that a program has gone on.
_TIME = re.compile(r"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)")
_PAUSE_BETWEEN_RUNS = timedelta(hours=1)
_AUTOMATION_STARTS = re.compile(r"(?:INFO ?\] - |INFO:root:)\* (?:mlcr|cm run script) ")


def fate_of(line: Line) -> Fate:
    if tracebacks.is_exception(line):  # It was fatal whatever its own words, unless it was only printed.
        reason = tracebacks.announcement(line)
        if _PRINTED_ONLY.search(reason) or (_CARRIES_ON.search(reason) and _work_follows(line)):
            return "ignored"
    elif RETRY.search(line.message):
        return "warning" if line.level == "warning" else "retried"
    elif line.level in ("warning", "info") or (
        (found := _CARRIES_ON.search(line.message))
        and not ("Error: " in line.message and found[0][0] in ",;")
    ):
        return "warning"
    next_lines = b"\n".join(line.after[:800].lstrip().split(b"\n", 2)[:2]).decode(errors="replace")
    if _GOES_ON_WITHOUT.search(next_lines):
        return "ignored" if "(ignored)" in next_lines else "warning"
    return "retried" if RETRY.search(next_lines) else "fatal"


def count_progress(text: bytes) -> int:
    """How many signs of ordinary work the text holds. Winding down is none."""
    return len(_PROGRESS.findall(text))


def is_work(line: Line) -> bool:
    # NCCL logs the way back from a failed call at the level of its ordinary work.
    if line.level in ("error", "warning") or re.search(r"NCCL INFO \S+ -> \d", line.message):
        return False
    if _WORK.match(line.message):
        return True
    return bool(count_progress(b"\n" + line.raw)) and not line.message.lower().endswith(("error", "failed"))


def next_run(line: Line) -> Line | None:
    """The start of a run that was appended after this error: the automation's own, or work after a pause."""
    times = _TIME.findall(line.before[-2000:].decode(errors="replace") + line.text)
    for following in islice(line.later(), 10):
        if RETRY.search(following.message) or following.level == "error":
            break
        if _AUTOMATION_STARTS.search(following.message):
            return following
        if times and (found := _TIME.search(following.text)):
            is_at_work = count_progress(following.raw + following.after) >= LEAST_WORK and is_work(following)
            return (
                following if is_at_work and _pause(times[-1], found.groups()) > _PAUSE_BETWEEN_RUNS else None
            )
    return None


def next_opening(line: Line, opening: str) -> Line | None:
    """Where the log's first words come again after this error, if that is no retry and no refrain."""
    for following in line.later() if opening and opening.encode() in line.after else ():
        if RETRY.search(following.message) or following.level == "error":
            break
        if without_time(following.message) == opening:
            is_refrain = any(each.message == following.message for each in islice(following.later(), 1))
            return None if is_refrain else following
    return None


def without_time(message: str) -> str:
    return re.split(r"\d\d:\d\d:\d\d[.,\d]*", message)[-1]


def _pause(before: tuple[str, ...], after: tuple[str, ...]) -> timedelta:
    try:
        return datetime.fromisoformat(" ".join(after)) - datetime.fromisoformat(" ".join(before))
    except ValueError:  # Digits that only look like a date.
        return timedelta()


def _work_follows(line: Line) -> bool:
    return any(map(is_work, islice(line.later(), 10)))
