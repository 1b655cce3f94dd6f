"""Picks the root cause among the errors that were not survived, by the rules in docs/explain.md."""

from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain, islice, takewhile

from mlconform.diagnosis import messages, survival, tracebacks
from mlconform.diagnosis.ending import last_words
from mlconform.diagnosis.lines import Line
from mlconform.diagnosis.matching import Hit, Matcher
from mlconform.diagnosis.signature import RANKS
from mlconform.diagnosis.story import Story

# No program provokes these on purpose, so they are the cause of whatever is raised in handling them.
_EXHAUSTION = ("disk-space", "gpu-memory", "host-memory")
_HINT_REACH = 3
_NEARBY_LINES = 200


@dataclass(frozen=True)
class Root:
    error: Hit  # Whose message is the cause.
    known_by: Hit  # Whose signature gives the category and the fix.
    is_certain: bool
    company: tuple[Hit, ...] = ()  # The other errors of the same failure, in order.


def find_root(story: Story, end: Line, matcher: Matcher, *, has_failed: bool) -> Root | None:
    failure = story.failure(has_failed=has_failed)
    error = _strongest(_up_to_giving_up(failure))
    if error is None or (error.rank == "wrapper" and error.is_bare):
        may_have_failed = has_failed or error is not None or not story.ended_well
        closing = may_have_failed and last_words(
            error.line if error else end, matcher, has_failed=bool(error)
        )
        error = closing or error
    if error is None:
        return None
    company = tuple(hit for hit in failure if hit.fate != "warning" and hit.line.offset != error.line.offset)
    known_by = _known_by(error, company, matcher)
    if not known_by.is_known and (outlived := _outlived_cause(story, error)):
        return Root(outlived, outlived, False, (error,))
    is_plain = known_by.is_known and known_by.rank != "lead" and not known_by.signature.rule.guess
    return Root(error, known_by, is_plain and _stopped_the_run(error, failure, matcher), company)


def _up_to_giving_up(hits: list[Hit]) -> list[Hit]:
    """Once a step has failed for a known reason, the errors of later steps only follow from that."""
    has_reason = False
    for index, hit in enumerate(hits):
        if has_reason and hit.gives_up and not hit.line.indent:
            return hits[: index + 1] + [later for later in hits[index + 1 :] if later.is_lasting]
        is_last_word = any(later.line.number == hit.line.number + 1 for later in hits if later.gives_up)
        has_reason |= hit.is_known and (hit.is_error or (hit.rank == "hint" and is_last_word))
    return hits


def _strongest(hits: list[Hit]) -> Hit | None:
    unchained = _one_of_each_chain(hits)
    inner = [hit for hit in unchained if not any(_holds(hit, other) for other in unchained if other.is_error)]
    surest = min((hit for hit in inner if hit.is_error), key=_strength, default=None)
    counted = (
        hit
        for hit in inner
        if not (surest and hit.fate != "fatal" and _is_beside_the_point(hit, surest))
        and (hit.rank != "hint" or _fails_right_after(hit, hits))
    )
    return min(counted, key=_strength, default=None)


def _strength(hit: Hit) -> tuple[int, ...]:
    """By rank, and then the first. Of hints, it is the last that stopped the run."""
    # A traceback or a crash explains the symptoms after it. Any other unknown error may be a part of them.
    is_vague = not hit.is_known and not (hit.is_error and (tracebacks.is_exception(hit.line) or hit.is_bare))
    place = -hit.line.offset if hit.rank == "hint" and hit.is_known else hit.line.offset
    return RANKS.index(hit.rank), not hit.signature.from_lab, is_vague, place


def _holds(outer: Hit, inner: Hit) -> bool:
    """Whether one error is set in under another, or is a later line of its message, and says as much."""
    if messages.encloses(outer.line, inner.line):
        return inner.is_known or not outer.is_known
    says_more = inner.is_known and not outer.is_known and tracebacks.is_exception(outer.line)
    return says_more and outer.line.number < inner.line.number <= messages.whole(outer.line)[-1].number


def _one_of_each_chain(hits: list[Hit]) -> list[Hit]:
    chains: list[list[Hit]] = []
    for hit in (hit for hit in hits if tracebacks.is_exception(hit.line)):
        if chains and tracebacks.are_chained(chains[-1][-1].line, hit.line):
            chains[-1].append(hit)
        else:
            chains.append([hit])
    others = [hit for hit in hits if not tracebacks.is_exception(hit.line)]
    return others + [reduce(_better_of_chain, each) for each in chains]


def _better_of_chain(first: Hit, second: Hit) -> Hit:
    """The later exception is the authors' own account of the earlier, unless it knows less."""
    if first.rank == "wrapper" and not second.is_known:
        return first  # What is raised for a failed command only passes it on too.
    if not (first.is_error and second.is_error) or first.category in _EXHAUSTION:
        return first if first.is_error else second
    if not second.is_known and not tracebacks.is_raised_for(second.line, first.line):
        return second  # The program did without what it had missed, and met something else.
    sureness = [hit.is_known + (hit.is_known and not hit.signature.rule.guess) for hit in (first, second)]
    advises_too = first.category == second.category and bool(
        messages.advice_in(messages.message_at(first.line))
    )
    return first if sureness[0] + advises_too > sureness[1] else second


def _is_beside_the_point(survived: Hit, error: Hit) -> bool:
    """Whether a warning, or an error that was tried again, is no reason for the error that ended the run."""
    if error.category == survived.category or (
        survived.fate == "retried" and survived.category in _EXHAUSTION
    ):
        return False
    explains = survived.signature.rule.explains
    return error.is_known and (error.rank == "cause" or (bool(explains) and error.category not in explains))


def _fails_right_after(hint: Hit, hits: list[Hit]) -> bool:
    if hint.fate == "fatal" and (hint.gives_up or hint.line.level == "error" or hint.signature.from_lab):
        return True
    following = list(islice(hint.line.later(), _HINT_REACH))
    errors = [hit for hit in hits if hit.fate == "fatal" and hit.rank != "hint"]
    is_near = len(following) < _HINT_REACH or any(_is_among(line, errors) for line in following)
    return is_near and (hint.is_known or hint.fate == "fatal")


def _is_among(line: Line, hits: list[Hit]) -> bool:
    return any(hit.line.number == line.number for hit in hits) or tracebacks.HEADING in line.message


def _known_by(error: Hit, company: tuple[Hit, ...], matcher: Matcher) -> Hit:
    """An unknown error takes its category from what encloses it, from its words, or from its wrapper."""
    if error.is_known and not (error.rank == "wrapper" and error.signature.rule.guess):
        return error
    message = messages.message_at(error.line)
    rejoined = matcher.match(replace(error.line, raw=message.replace("\n", " ").encode()))
    if rejoined and rejoined.is_known and rejoined.is_error:  # Its words were wrapped over lines.
        return replace(rejoined, line=error.line)
    known = [hit for hit in company if hit.is_known and hit.fate == "fatal"]
    around = (hit for hit in reversed(known) if messages.encloses(hit.line, error.line))
    wrappers = (hit for hit in known if hit.rank == "wrapper" and hit.line.offset > error.line.offset)
    lead = None if error.is_bare else matcher.lead_for(error.line, message)
    return next(around, None) or lead or (error if error.is_known else next(wrappers, error))


def _outlived_cause(story: Story, error: Hit) -> Hit | None:
    """A known error not long before, from which the program went on, is the best guess that is left."""
    if story.overtaken and error.rank == "wrapper":
        return story.overtaken
    for hit in reversed(story.hits):
        is_outspoken = hit.is_known and hit.is_error and hit.line.level == "error"
        if is_outspoken and 0 < error.line.number - hit.line.number <= _NEARBY_LINES:
            return hit
    return None


def _stopped_the_run(error: Hit, failure: list[Hit], matcher: Matcher) -> bool:
    """Whether the log shows that it did. Otherwise it is a guess that it did."""
    if error.is_lasting or not error.line.raw:
        return True
    fatal = [hit for hit in failure if hit.is_error]
    if error.fate != "fatal" and fatal:
        explained = (error.category, *error.signature.rule.explains)
        if error.rank == "hint" or any(hit.category not in explained for hit in fatal):
            return False
    elif error.fate != "fatal" or (error.rank in ("hint", "lead") and error.line.level != "error"):
        speaker = error.line.message.partition(": ")[0] + ": "
        following = next((line for line in error.line.later() if not line.message.startswith(speaker)), None)
        return following is None or _is_among(following, failure)
    later = takewhile(lambda line: not _passes_on(line, matcher), chain([error.line], error.line.later()))
    work = [line for line in islice(later, 1, None) if survival.is_work(line) and not line.indent]
    return len(work) < survival.LEAST_WORK


def _passes_on(line: Line, matcher: Matcher) -> bool:
    hit = matcher.match(line)
    return hit is not None and hit.rank == "wrapper" and tracebacks.HEADING not in line.message
