"""Each cell's results over many nights. `history.json` hands them from one night's folder to the next."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from mlconform.errors import InputError
from mlconform.files import read_text
from mlconform.records import (
    MEAN_LATENCY,
    SCHEMA_VERSION,
    AnswerDigest,
    CellRecord,
    HostRecord,
    Report,
    Status,
)
from mlconform.report.identity import as_first_released, key_text, key_without_conditions
from mlconform.report.outcome import FAILED, MISSING, severity, worst_first
from mlconform.report.text import credible_timestamp, timestamp

MOST_NIGHTS = 30
LONGEST_NIGHT_SECONDS = 12 * 3600
HISTORY_LIMIT_MIB = 256

_RECENT_RESULTS = 10
_RESULTS = ("pass", "fail", "known-fail")


class Onset(Struct, frozen=True, array_like=True):
    """When a cell began to fail."""

    started: str
    follows_a_pass: bool
    changes: list[str] | None = None  # On its host, since that pass. `None` if they were not recorded.


class Point(Struct, frozen=True, array_like=True, gc=False):
    """One cell on one night."""

    status: Status
    build_seconds: float | None = None  # Only of a build that really ran, and passed.
    figure: float | None = None  # LoadGen's first figure, only of a pass.
    unit: str = ""
    retried: bool = False
    latency_ms: float | None = None  # The mean, of a pass in any scenario but Offline.
    answers: AnswerDigest | None = None  # Kept only for the cell's last night that has one.
    onset: Onset | None = None  # Of a failure. It outlasts the night that it tells of.


class Night(Struct, frozen=True, dict=True):
    started: str
    id: str
    points: dict[str, Point]  # By `key_text`.
    hosts: list[HostRecord] = []

    @cached_property
    def by_place(self) -> dict[str, Point]:
        """The worst point of each row on each host's kind of GPU, whatever the card and the variant."""
        best_first = sorted(self.points.items(), key=lambda item: severity(item[1].status), reverse=True)
        return {_place_in(key): point for key, point in best_first}


class History(Struct, frozen=True):
    schema_version: int
    nights: list[Night]


def night_of(report: Report) -> Night:
    best_first = sorted(report.cells, key=worst_first, reverse=True)
    points = {key_text(cell): _point(cell) for cell in best_first}
    return Night(report.run.started, report.run.id, points, report.run.hosts)


def with_conditions(nights: Iterable[Night], cells: Iterable[CellRecord]) -> list[Night]:
    """The first release's nights have no hosts, and no conditions in their keys. They get the cells'."""
    nights = list(nights)
    if all(night.hosts for night in nights):
        return nights
    keys = {key_without_conditions(cell): key_text(cell) for cell in cells}
    return [night if night.hosts else _with_keys(night, keys) for night in nights]


def in_order(nights: Iterable[Night]) -> list[Night]:
    """Oldest first, with the runs of one night's hosts joined. Without readable times they stay as given."""
    ordered = list(nights)
    if any(timestamp(night.started) is None for night in ordered):
        return ordered
    # A night that a wrong clock dated ahead goes first, or it would count as the latest until its day came.
    ordered.sort(key=lambda night: (credible_timestamp(night.started) is not None, timestamp(night.started)))
    joined: list[Night] = []
    for night in ordered:
        if joined and _are_one_night(joined[-1], night):
            first = joined[-1]
            joined[-1] = replace(first, points=first.points | night.points, hosts=first.hosts + night.hosts)
        else:
            joined.append(night)
    return joined


def ending_with(tonight: Night, earlier: Iterable[Night]) -> list[Night]:
    """The latest nights. A run that is rendered twice, or resumed, is still one night."""
    others = (
        night
        for night in earlier
        if not (night == tonight or (night.id and (night.id, night.started) == (tonight.id, tonight.started)))
    )
    return [*following_moves(in_order(others), tonight.points.keys()), tonight][-MOST_NIGHTS:]


def following_moves(nights: list[Night], keys: Set[str]) -> list[Night]:
    """A scheduler picks another node, or a CI job has a new name. The cell's history goes with it."""
    fresh = [key for key in keys if not any(key in night.points for night in reversed(nights))]
    if not (nights and fresh):
        return nights
    ends: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, some in enumerate((nights[-1].points.keys() - keys, fresh)):
        for key in some:
            parts = key.split("|", 5)
            ends["|".join([*parts[:4], *parts[5:]])][side].append(key)
    moves = {old[0]: new[0] for old, new in ends.values() if len(old) == len(new) == 1}
    return [_with_keys(night, moves) for night in nights] if moves else nights


def _with_keys(night: Night, keys: Mapping[str, str]) -> Night:
    return replace(night, points={keys.get(key, key): point for key, point in night.points.items()})


def points_of(cell: CellRecord, nights: Sequence[Night]) -> list[Point | None]:
    key = key_text(cell)
    points = [night.points.get(key) for night in nights]
    if all(points):
        return points
    former_key, place = key_text(as_first_released(cell)), _place_in(key)

    def nearest(night: Night) -> Point | None:
        # A cell that never ran may not know its card or its variant, tonight or on that night.
        point = night.points.get(former_key) or night.by_place.get(place)
        fits = former_key in night.points or cell.status in MISSING or (point and point.status == "absent")
        return point if fits else None

    return [point or nearest(night) for point, night in zip(points, nights, strict=True)]


def is_unsteady(points: Sequence[Point | None]) -> bool:
    """Whether recent results flip, or needed a retry. Breaking, staying broken and being fixed is not flaky.

    An `error` is the host's fault, and no result.
    """
    recent = [point for point in points if point and point.status in _RESULTS][-_RECENT_RESULTS:]
    flips = [(one.status == "pass") != (other.status == "pass") for one, other in pairwise(recent)]
    is_flipping = sum(flips) >= 3 or any(one and following for one, following in pairwise(flips))
    return is_flipping or any(point.retried for point in recent)


def to_keep(nights: Sequence[Night], onsets: Mapping[str, Onset]) -> list[Night]:
    """The nights as `history.json` holds them. `onsets` are those of tonight's failures, by key."""
    kept = [replace(night, points=dict(night.points)) for night in nights]
    answered: set[str] = set()
    for night in reversed(kept):
        for key, point in night.points.items():
            if point.answers and (night is kept[-1] or key in answered):  # Tonight's are in report.json.
                night.points[key] = replace(point, answers=None)
            elif point.answers:
                answered.add(key)
    # The next run reads the last night from its record, so an onset goes on the one before.
    for key, onset in onsets.items():
        points = next((night.points for night in reversed(kept[:-1]) if key in night.points), None)
        if points and points[key].status in FAILED:
            points[key] = replace(points[key], onset=onset)
    return kept


def encode_history(nights: list[Night]) -> bytes:
    return msgspec.json.encode(History(SCHEMA_VERSION, nights))


def read_history(path: Path) -> list[Night]:
    try:
        history = msgspec.json.decode(read_text(path, limit_mib=HISTORY_LIMIT_MIB), type=History)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error}). Remove it to start the history anew.") from None
    if history.schema_version > SCHEMA_VERSION:
        raise InputError(f"{path} has schema version {history.schema_version}. Upgrade mlconform.")
    return history.nights


def _are_one_night(first: Night, second: Night) -> bool:
    apart = (timestamp(second.started) or 0.0) - (timestamp(first.started) or 0.0)
    return 0 <= apart <= LONGEST_NIGHT_SECONDS and first.points.keys().isdisjoint(second.points)


def _place_in(key: str) -> str:
    return "|".join(key.split("|", 5)[:5]).lower()


def build_seconds(cell: CellRecord) -> float | None:
    build = cell.stages.get("build")
    built = build and build.status == "pass" and not build.cached and not build.shared_with
    return build.work_seconds if build and built and build.seconds is not None else None


def _point(cell: CellRecord) -> Point:
    seconds = build_seconds(cell)
    if cell.status != "pass" or not cell.loadgen:
        return Point(cell.status, seconds, retried=cell.flaky)
    return replace(best_figures(cell), build_seconds=seconds, retried=cell.flaky, answers=cell.answers)


def best_figures(cell: CellRecord) -> Point:
    """Noise only ever slows a run, so of several the quickest says most."""
    runs = [run for run in (cell.loadgen, *cell.remeasured) if run]
    metrics = [run.metric for run in runs if run.metric]
    unit = metrics[0].unit if metrics else ""
    figure = (max if unit.endswith("/s") else min)((metric.value for metric in metrics), default=None)
    latencies = [each.value for run in runs for each in run.figures if each.name == MEAN_LATENCY]
    latency = min(latencies) if latencies and cell.scenario != "Offline" else None
    return Point("pass", figure=figure, unit=unit, latency_ms=latency)
