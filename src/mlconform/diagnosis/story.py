"""Follows a log's errors as they come, and keeps those that the program did not survive.

Errors with no ordinary work between them are one episode. The last episode with a fatal error is the failure.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice

from mlconform.diagnosis import survival, tracebacks
from mlconform.diagnosis.lines import AFTER_BYTES, Line
from mlconform.diagnosis.matching import Hit
from mlconform.diagnosis.signature import Signature

_DISTANT_LINES = 200
_KEPT_OF_A_KIND = 4  # An episode's first three and its last, so that memory does not grow with the log.


@dataclass(frozen=True)
class Event:
    hit: Hit
    episode: int


class Story:
    def __init__(self, *, opening: str | None) -> None:
        """`opening` is the log's first words, or None if the log is known to hold one run."""
        self.opening = opening
        self.success: Hit | None = None
        self.earlier_run: Story | None = None  # The last one that failed, in a log that was appended to.
        self.has_ended = False  # If not, what looks like the next run may be another worker of this one.
        # An error just before the success, which a buffer may have held up.
        self.overtaken: Hit | None = None
        self._next_run: Line | None = None
        self._events: dict[tuple[Signature, survival.Fate], list[Event]] = {}
        self._episode = 0
        self._previous: Line | None = None
        self._gave_up_at = -1  # Where a tool last declared failure. A later success is some other job's.
        self._sign_off: Event | None = None
        self._heading: tuple[Signature, survival.Fate] | None = None

    @property
    def hits(self) -> list[Hit]:
        return [event.hit for event in self._in_order]

    @property
    def _in_order(self) -> list[Event]:
        kept = (event for events in self._events.values() for event in events)
        return sorted(kept, key=lambda event: event.hit.line.offset)

    @property
    def is_empty(self) -> bool:
        return not self._events

    @property
    def ended_well(self) -> bool:
        return self.success is not None or self._sign_off is not None

    def at(self, line: Line) -> "Story":
        """The story that this line belongs to: this one, or that of a run that was appended."""
        if self._next_run is None or line.offset < self._next_run.offset:
            return self
        following = Story(opening=self.opening)
        following.earlier_run, self.earlier_run = self, None
        return following

    def add(self, hit: Hit) -> None:
        if self._heading and tracebacks.is_exception(hit.line):  # The heading only stood in for this line.
            self._events.pop(self._heading, None)
        if hit.signature.name == "python-traceback":
            self._heading = (hit.signature, hit.fate)
        if hit.rank == "harmless" or hit.fate == "ignored":
            return
        self._advance(hit.line)
        if hit.rank == "success":
            self._clear(hit)
        elif hit.rank == "sign-off":
            self._sign_off = Event(hit, self._episode)
        else:
            self._record(hit)
            self._look_for_next_run(hit)

    def forget(self, is_over: Callable[[Hit], bool]) -> None:
        kept = {
            kind: [each for each in events if not is_over(each.hit)] for kind, events in self._events.items()
        }
        self._events = {kind: events for kind, events in kept.items() if events}

    def failure(self, *, has_failed: bool) -> list[Hit]:
        """Its errors, whatever passed them on later, and the warnings that could explain it."""
        events = self._in_order
        proofs = [event for event in events if self._proves_failure(event)]
        if not events or not (proofs or has_failed):
            return []
        last = (proofs or events)[-1]
        first = next((e for e in reversed(proofs) if e.hit.is_error or e.hit.rank == "hint"), last)
        return [
            event.hit
            for event in events
            if event.episode >= (last if event.hit.rank == "hint" else first).episode
            or event.hit.is_lasting
            or (event.hit.fate == "warning" and event.hit.rank in ("cause", "symptom"))
        ]

    def _proves_failure(self, event: Event) -> bool:
        hit, sign_off = event.hit, self._sign_off
        if hit.fate != "fatal":  # A log that ends on another try has not shown that it went any better.
            is_retried = hit.fate == "retried" or hit.category == "network"
            rest = list(islice(hit.line.later(), 8)) if is_retried else []
            lines = rest or [hit.line]
            return is_retried and len(rest) < 8 and all(survival.RETRY.search(each.message) for each in lines)
        if hit.signature.rule.lasting:
            return True
        if hit.line.offset <= self._gave_up_at:
            return hit.rank != "hint"
        if sign_off:  # A script may say "Done" right after its program has died.
            did_its_job = sign_off.hit.signature.rule.lasting
            is_fatal = tracebacks.is_exception(hit.line) if did_its_job else hit.rank in ("cause", "symptom")
            return event.episode == sign_off.episode and is_fatal
        return hit.rank != "hint" or _ends_the_log(hit)

    def _look_for_next_run(self, hit: Hit) -> None:
        if self.opening is None or hit.fate != "fatal" or hit.line.follows_skipped:
            return
        start = survival.next_run(hit.line)
        self.has_ended = bool(start) or hit.gives_up
        if not start and (hit.gives_up or hit.rank == "verdict" or tracebacks.is_exception(hit.line)):
            start = survival.next_opening(hit.line, self.opening)
        self._next_run = start or self._next_run

    def _record(self, hit: Hit) -> None:
        if survival.GIVES_UP.search(hit.line.message) and any(fate == "retried" for _, fate in self._events):
            self._revive_retried()
        self._keep(Event(hit, self._episode))
        if hit.fate == "fatal":
            self._sign_off = None
            if hit.gives_up:
                self._gave_up_at = hit.line.offset

    def _revive_retried(self) -> None:
        """Every try has failed, so all of them are one failure, whatever work came between."""
        events, self._events = self._in_order, {}
        since = min((e.episode for e in events if e.hit.fate == "retried"), default=self._episode)
        for event in events:
            hit = replace(event.hit, fate="fatal") if event.hit.fate == "retried" else event.hit
            episode = self._episode if event.episode >= since else event.episode
            self._keep(Event(hit, episode))

    def _keep(self, event: Event) -> None:
        kept = self._events.setdefault((event.hit.signature, event.hit.fate), [])
        if kept and kept[0].episode != event.episode:
            kept.clear()
        kept[_KEPT_OF_A_KIND - 1 :] = [event]

    def _advance(self, line: Line) -> None:
        previous, self._previous = self._previous, line
        if previous is None or line.follows_skipped:
            return
        between = line.offset - previous.offset - len(previous.raw)
        is_distant = line.number - previous.number > _DISTANT_LINES and not line.frame_above
        work = survival.count_progress(line.before[-between:]) if between > 0 else 0
        if is_distant or work >= survival.LEAST_WORK:
            self._episode += 1

    def _clear(self, success: Hit) -> None:
        categories, only = success.signature.rule.clears, success.signature.rule.clears_only

        def stays(hit: Hit) -> bool:
            if hit.line.offset <= self._gave_up_at or not success.signature.regex(only).search(hit.line.text):
                return True
            if hit.signature.rule.lasting and hit.fate == "fatal":
                return bool(categories) or hit.line.level != "warning"
            is_weak = hit.fate != "fatal" or hit.rank == "hint"
            return bool(categories) and hit.category not in categories and not is_weak

        if not categories and success.signature.name == "run-finished":
            recent = (e.hit for e in self._in_order if e.episode == self._episode and e.hit.fate == "fatal")
            self.overtaken = next((hit for hit in recent if hit.is_known and not stays(hit)), None)
        self.forget(lambda hit: not stays(hit))
        if not categories:
            self.success = success
            self._episode += 1


def _ends_the_log(hit: Hit) -> bool:
    """Programs say "failed to" and go on, so less may follow that than a line that calls itself an error."""
    most_lines, most_work = (2, 0) if hit.is_known else (30, 8) if hit.line.level == "error" else (0, 0)
    is_near = len(hit.line.after) < AFTER_BYTES and not any(islice(hit.line.later(), most_lines, None))
    return is_near and survival.count_progress(hit.line.after) <= most_work
