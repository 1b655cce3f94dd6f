"""One pass over a log, from its bytes to a diagnosis."""

import io
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from msgspec.structs import replace as amend

from mlconform.diagnosis import quoting, survival, tracebacks, wording
from mlconform.diagnosis.lines import Line, end_of, lines_at, lines_of
from mlconform.diagnosis.loading import built_in_signatures, load_signature_files
from mlconform.diagnosis.matching import Hit, Matcher
from mlconform.diagnosis.prefilter import Prefilter
from mlconform.diagnosis.ranking import Root, find_root
from mlconform.diagnosis.reader import Block, read_blocks
from mlconform.diagnosis.story import Story
from mlconform.errors import InputError
from mlconform.records import Confidence, Diagnosis

_CONTROL_BYTES = bytes(set(range(32)) - set(b"\a\b\t\n\f\r\x1b"))
_MOST_CONTROL_BYTES_IN_TEXT = 0.03
_NO_FAILURE = "No failure is visible in the log."
_CAPTURE = "Give the run's console output, with its errors: `COMMAND > run.log 2>&1`."


def explain(
    path: Path, *, extra_signatures: Sequence[Path] = (), exit_status: int | None = None
) -> Diagnosis:
    """The root cause in a log.

    `exit_status` is as `Popen` gives it. If it is not zero, the run is known to have failed.
    """
    try:
        with path.open("rb") as stream:
            return explain_stream(
                stream, str(path), extra_signatures=extra_signatures, exit_status=exit_status
            )
    except IsADirectoryError:
        raise InputError(
            f"{path} is a folder. Give one log in it; for LoadGen's results, use `mlconform loadgen`."
        ) from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path and its rights.") from None


def explain_stream(
    stream: io.BufferedReader,
    name: str,
    *,
    extra_signatures: Sequence[Path] = (),
    exit_status: int | None = None,
) -> Diagnosis:
    matcher = matcher_with(extra_signatures)
    story, end = follow(stream, name, matcher, exit_status)
    if exit_status == 0 and any(map(_outlasts_status, story.hits)):
        story.forget(lambda hit: not _outlasts_status(hit))
    root = find_root(story, end, matcher, has_failed=bool(exit_status))
    earlier = story.earlier_run and find_root(story.earlier_run, end, matcher, has_failed=True)
    is_silent = root is None or (root.error.is_bare and not root.known_by.is_known)
    if earlier and story.earlier_run and is_silent and not (story.earlier_run.has_ended or story.ended_well):
        root, earlier = replace(earlier, is_certain=False), None
    found = _judge(root, exit_status) if root else _healthy(story, end, exit_status)
    if earlier and found.category in ("none", "unknown"):
        note = f"An earlier run in this log had an error, at line {earlier.error.line.number}."
        note += f" {wording.diagnose(earlier).cause}" if root and is_silent else ""
        return amend(found, cause=f"{found.cause} {note}")
    return found


def follow(
    stream: io.BufferedReader, name: str, matcher: Matcher, exit_status: int | None, *, one_run: bool = False
) -> tuple[Story, Line]:
    """What happened in the log's last run, and the log's end."""
    story, prefilter = Story(opening=None), Prefilter(matcher.index)
    for block in read_blocks(stream, name):
        if block.offset == 0 and not one_run:
            story.opening = _opening(block, matcher)
        positions, sampled = prefilter.positions(block)
        positions = sorted({*positions, *tracebacks.exception_positions(block.data, positions)})
        unread = block.start
        for line in lines_at(block, positions, sampled=sampled):
            if hit := matcher.match(line):
                _distrust_opening(story, block, unread, line.offset - block.offset)
                story, unread = story.at(line), line.offset - block.offset
                story.add(hit)
        _distrust_opening(story, block, unread, block.end)
    end = end_of(block)
    story = story.at(end)
    if exit_status:
        story.opening = None
        story.add(_hit_for_status(exit_status, end))
    return story, end


@cache
def built_in_matcher() -> Matcher:
    return Matcher(built_in_signatures())


def matcher_with(extra_signatures: Sequence[Path]) -> Matcher:
    if not extra_signatures:
        return built_in_matcher()
    return Matcher([*load_signature_files(extra_signatures), *built_in_signatures()])


def _opening(block: Block, matcher: Matcher) -> str:
    first = next(lines_of(block.data[:400]), None)
    if first is None or first.level not in ("info", "unmarked") or matcher.match(first):
        return ""
    words = survival.without_time(first.message)
    return words if any(map(str.isalpha, words)) else ""


def _distrust_opening(story: Story, block: Block, start: int, end: int) -> None:
    """First words that come again before any error are the log's refrain, and not the start of a run."""
    if story.opening and story.is_empty and not story.earlier_run:
        start = max(start, block.data.find(b"\n") if block.offset == 0 else 0)
        if block.data.find(story.opening.encode(), start, end) >= 0:
            story.opening = ""


def _outlasts_status(hit: Hit) -> bool:
    """A harness exits with 0 whatever its verdict."""
    return hit.is_lasting or hit.rank == "verdict"


def _judge(root: Root, exit_status: int | None) -> Diagnosis:
    if exit_status != 0 or _outlasts_status(root.error):
        return wording.diagnose(root)
    return _no_failure("The command exited with status 0. If it failed all the same, start here.", root)


def _healthy(story: Story, end: Line, exit_status: int | None) -> Diagnosis:
    is_plain = exit_status == 0 or (story.success and not story.overtaken)
    confidence: Confidence = "certain" if is_plain else "guess"
    if story.success:
        cause = "No failure: the log reports success."
        cause += (
            f" An error comes just before, at line {story.overtaken.line.number}." if story.overtaken else ""
        )
        return Diagnosis("none", cause, "", quoting.evidence_of(story.success), confidence)
    if _is_binary(end.before):
        return Diagnosis(
            "unknown", "This is not a text log, and no known error is in it.", _CAPTURE, (), "guess"
        )
    if not quoting.last_lines(end):
        cause = "The log is empty, so it shows neither success nor failure."
        return Diagnosis("unknown", cause, _CAPTURE, (), "guess")
    for hit in story.hits:
        if hit.fate == "warning" and hit.rank == "cause":
            root = Root(hit, hit, False)
            return _no_failure(f"{_NO_FAILURE} If the run did fail, start from this warning.", root)
    return Diagnosis("none", _NO_FAILURE, confidence=confidence)


def _no_failure(why: str, root: Root) -> Diagnosis:
    found = wording.diagnose(root)
    return Diagnosis("none", f"{why} {found.cause}", "", found.evidence[:1], "guess")


def _hit_for_status(status: int, end: Line) -> Hit:
    """The status is judged as if a shell had printed it last, but it is no line of the log to quote."""
    hit = built_in_matcher().match(replace(end, raw=f"The command exited with status {status}".encode()))
    assert hit, "a built-in signature takes every status"
    return replace(hit, line=end)


def _is_binary(data: bytes) -> bool:
    return len(data) - len(data.translate(None, _CONTROL_BYTES)) > _MOST_CONTROL_BYTES_IN_TEXT * len(data)
