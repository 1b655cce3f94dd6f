"""Reads what `--baseline` names: last night to compare with, and the nights before it for the history."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mlconform.errors import InputError
from mlconform.records import Report
from mlconform.report.folder import BASELINE_NAME, HISTORY_NAME
from mlconform.report.history import (
    LONGEST_NIGHT_SECONDS,
    MOST_NIGHTS,
    Night,
    in_order,
    night_of,
    read_history,
    with_conditions,
)
from mlconform.report.identity import NEVER_REPORTED, CellKey, key_of
from mlconform.report.masking import masked
from mlconform.report.merging import combine
from mlconform.report.reading import find_runs, folder_of, load_run
from mlconform.report.text import credible_timestamp, timestamp, when

_MOST_CELLS_KEPT = 1000


@dataclass(frozen=True)
class Past:
    baseline: Report | None = None
    history: list[Night] = field(default_factory=list)  # The nights before the baseline, oldest first.
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Run:
    """Enough to place a run. Thirty large reports would not fit in memory together."""

    path: Path
    started: str
    time: float | None
    report: Report | None  # Kept if it is small, or the only one.


def load_past(paths: Sequence[Path], *, exclude: Sequence[Path] = ()) -> Past:
    """Each path is a run or a folder of runs.

    In a folder of runs, those in `exclude` are passed over, and so, with a warning, are the unreadable.
    """
    warnings: list[str] = []
    excluded = {folder_of(path) for path in exclude}
    found = (run for path in paths for run in _runs_at(Path(path), excluded, len(paths) == 1, warnings))
    runs = list({run.path.resolve(): run for run in found}.values())
    if not runs:
        return Past()
    ahead = [run for run in runs if run.time is not None and credible_timestamp(run.started) is None]
    if len(ahead) < len(runs):  # Or such a run would be the baseline until its day came.
        runs = [run for run in runs if run not in ahead]
        warnings += [f"{run.path} was passed over: it is dated {when(run.started)}." for run in ahead]
    if all(run.time is not None for run in runs):
        runs.sort(key=lambda run: run.time or 0.0)
    read = {run.started for run in runs}
    baseline, newest = _take_night(runs)
    history: list[Night] = []
    while runs and len(history) < MOST_NIGHTS:
        history.insert(0, night_of(masked(_take_night(runs)[0])))
    carried = with_conditions(_carried(newest, warnings), baseline.cells)
    # Only a night that was handed on knows of failures that began before the oldest of these runs.
    handed_on = {(night.started, night.id): night for night in carried if night.hosts and night.id}
    history = [handed_on.get((night.started, night.id), night) for night in history]
    return Past(baseline, in_order([*(n for n in carried if n.started not in read), *history]), warnings)


def own_past(runs: Sequence[Path]) -> Past:
    """The history that the runs already have, and a lone run's baseline, which rendering must not lose."""
    warnings: list[str] = []
    nights = in_order(_carried(runs, warnings))
    if len(runs) != 1 or not (kept := folder_of(runs[0]) / BASELINE_NAME).exists():
        return Past(None, nights, warnings)
    baseline = load_run(kept)
    return Past(baseline, [night for night in nights if night.started != baseline.run.started], warnings)


def _runs_at(path: Path, excluded: set[Path], is_only: bool, warnings: list[str]) -> list[_Run]:
    if (found := find_runs(path, warnings)) == [path]:
        return [_place(path, keep=is_only)]
    runs = []
    for folder in found:
        try:
            runs += [] if folder.resolve() in excluded else [_place(folder, keep=False)]
        except InputError as error:
            warnings.append(f"A run among the baselines was passed over: {error}")
    if not runs:
        raise InputError(f"{path} holds no earlier run that can be read. Name another, or drop --baseline.")
    return runs


def _place(path: Path, *, keep: bool) -> _Run:
    report = load_run(path)
    kept = report if keep or len(report.cells) <= _MOST_CELLS_KEPT else None
    return _Run(path, report.run.started, timestamp(report.run.started), kept)


def _take_night(runs: list[_Run]) -> tuple[Report, list[Path]]:
    """Takes the newest runs off the list, for as long as they are close in time and share no cell."""
    reports: list[Report] = []
    paths: list[Path] = []
    seen: set[CellKey] = set()
    latest = runs[-1].time or 0.0
    while runs and latest - (runs[-1].time or latest) <= LONGEST_NIGHT_SECONDS:
        report = runs[-1].report or load_run(runs[-1].path)
        keys = {key_of(cell) for cell in report.cells if cell.id != NEVER_REPORTED}
        if keys & seen:
            break
        seen |= keys
        reports.append(report)
        paths.append(runs.pop().path)
    return (combine(reports) if reports[1:] else reports[0]), paths


def _carried(runs: Sequence[Path], warnings: list[str]) -> list[Night]:
    """The nights that these runs were themselves compared with."""
    nights: list[Night] = []
    for path in (folder_of(run) / HISTORY_NAME for run in runs):
        try:
            nights += read_history(path)[:-1] if path.exists() else []  # The last is the run itself.
        except InputError as error:
            warnings.append(f"The history starts anew: {error}")
    return nights
