"""Makes one report of many runs."""

import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from mlconform.records import CellRecord, Report
from mlconform.report.absence import never_reported
from mlconform.report.ages import Ages
from mlconform.report.comparison import reaches_the_failure
from mlconform.report.identity import NEVER_REPORTED, CellKey, key_of, may_share_a_card
from mlconform.report.logs import LogCopier, copied_logs
from mlconform.report.merged_run import merged_run, oldest_first
from mlconform.report.outcome import FAILED, RAN, needs_attention, worst_first
from mlconform.report.reading import folder_of, load_run
from mlconform.report.text import credible_timestamp, when

Expected = Mapping[str, Sequence[str]]


class _Result(NamedTuple):
    cell: CellRecord
    run: int  # Its report's place among those given.
    started: str
    time: float | None
    follows_failure: bool = False  # No pass from before that failure vouches for it.
    is_stale: bool = False  # It stands for a result that is too old to count.


def merge(
    runs: Sequence[Path],
    out_dir: Path,
    *,
    expected: Expected | None = None,
    max_age: float | None = None,
    baseline: Report | None = None,
) -> Report:
    """One report of all the runs, with their logs copied into `out_dir` so that it stands alone.

    `expected` gives each host's GPUs, in place of what the runs recorded from their lab file. A result
    from over `max_age` seconds before the newest run, or before `baseline`, is `absent`. By default that
    holds for listed hosts.
    """
    reports = [load_run(run) for run in runs]
    merged, results = _assemble(reports, expected, max_age, baseline)
    out_dir.mkdir(parents=True, exist_ok=True)
    for stale in copied_logs(out_dir):
        shutil.rmtree(stale)
    copiers = [LogCopier(folder_of(run), report, out_dir) for run, report in zip(runs, reports, strict=True)]
    for result, cell in zip(results, merged.cells, strict=False):
        copiers[result.run].bring(cell)
    return merged


def combine(
    reports: Sequence[Report], *, expected: Expected | None = None, max_age: float | None = None
) -> Report:
    """Like `merge`, for records alone: paths in the result still start from each run's own folder."""
    return _assemble(reports, expected, max_age)[0]


def _assemble(
    reports: Sequence[Report],
    expected: Expected | None,
    max_age: float | None,
    baseline: Report | None = None,
) -> tuple[Report, list[_Result]]:
    """The report's first cells are those of the results, in their order."""
    if expected is None:
        by_age = oldest_first(report.run for report in reports)
        expected = {host: gpus for run in by_age for host, gpus in run.expected.items()}
    ages = Ages(reports, expected, max_age, baseline)
    results = _choose(reports, ages)
    current = [report.run for report in reports if not ages.is_past(report)]
    run = merged_run(current or [report.run for report in reports])
    run.expected = {host: list(gpus) for host, gpus in expected.items()}
    run.warnings = list(dict.fromkeys([*run.warnings, *ages.warnings()]))
    cells = [replace(result.cell, run_started=result.started) for result in results]
    return Report(run=run, cells=[*cells, *never_reported(run, cells)]), results


def _choose(reports: Sequence[Report], ages: Ages) -> list[_Result]:
    rivals: dict[CellKey, list[_Result]] = defaultdict(list)
    time_of = cache(credible_timestamp)
    for index, report in enumerate(reports):
        for cell in report.cells:
            if cell.id != NEVER_REPORTED:  # Those are worked out afresh, as the host may now be here.
                started = cell.run_started or report.run.started
                absent = ages.in_place_of(cell, report)
                result = _Result(absent or cell, index, started, time_of(started), is_stale=bool(absent))
                rivals[key_of(cell)].append(result)
    return [result for same in rivals.values() for result in _survivors(same)]


def _survivors(results: list[_Result]) -> list[_Result]:
    """Of several records of one cell, the one that counts for each card."""
    results = [result for result in results if not result.is_stale] or results
    if len({result.run for result in results}) == 1:
        return results
    dated = all(result.time is not None for result in results)
    # A result outranks a skip, then the newer the older. Where time cannot decide, the worse one stands.
    results.sort(
        key=lambda result: (
            result.cell.status not in RAN,
            result.cell.status != "unsupported",
            -(result.time or 0.0) if dated else 0.0,
            worst_first(result.cell),
        )
    )
    kept: list[_Result] = []
    for result in results:
        rivals = [index for index, other in enumerate(kept) if _are_rivals(other, result)]
        for index in rivals[:1] if result.cell.status in RAN else rivals:
            kept[index] = _settle(kept[index], result)
        kept = list({id(each): each for each in (kept if rivals else [*kept, result])}.values())
    return kept


def _are_rivals(winner: _Result, other: _Result) -> bool:
    if winner.run == other.run:
        return False  # One run lists a cell twice only if it ran twice.
    return other.cell.status not in RAN or may_share_a_card(winner.cell, other.cell)


def _settle(winner: _Result, other: _Result) -> _Result:
    if other.cell.status in RAN or (other.time or 0.0) <= (winner.time or 0.0):
        return _settle_results(winner, other)
    # The host has since skipped this cell, or given no result. An old pass must not stand in for one.
    if not needs_attention(winner.cell):
        return other
    return _with_warning(winner, f"It was {other.cell.status} in the later run of {when(other.started)}.")


def _with_warning(result: _Result, warning: str) -> _Result:
    warnings = list(dict.fromkeys([*result.cell.warnings, warning]))
    return result._replace(cell=replace(result.cell, warnings=warnings))


def _settle_results(newer: _Result, older: _Result) -> _Result:
    if newer.cell.status != "pass" or older.cell.status != "pass":
        if newer.cell.status == "pass" and older.cell.status in FAILED:
            if not reaches_the_failure(newer.cell, older.cell):
                return older
            warning = f"It was {older.cell.status} in the run of {when(older.started)}: {older.cell.reason}"
            return _with_warning(newer, warning)._replace(follows_failure=True)
    elif newer.cell.stages.keys() < older.cell.stages.keys() and not newer.follows_failure:
        return older  # It vouches for more stages, and the newer one does not contradict it.
    return newer
