"""What the page's script needs to filter cells and to fill a cell's panel."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from mlconform.records import STATUSES, CellRecord, StageRecord, variant_of
from mlconform.report import capabilities, checks, notes
from mlconform.report.causes import Cause
from mlconform.report.history import points_of
from mlconform.report.identity import key_text
from mlconform.report.outcome import needs_attention
from mlconform.report.text import pairs, printable, when
from mlconform.report.view import View

_PLAIN_PATH = re.compile(r"[A-Za-z0-9_./-]+")
_NOT_IN_AN_ADDRESS = re.compile(r"[^A-Za-z0-9_.-]+")
_SUMMARY_NAME = "mlperf_log_summary.txt"
_STATUS_DIGITS = {status: str(number) for number, status in enumerate(STATUSES)}


def addresses(cells: Iterable[CellRecord]) -> list[str]:
    """For links, which must mean the same cell on a later night. They need no quoting."""
    seen: Counter[str] = Counter()
    found = []
    for cell in cells:
        name = _NOT_IN_AN_ADDRESS.sub("_", f"{cell.impl}-{cell.model}-{cell.scenario}-{cell.gpu}"[:100])
        address = f"{name}-{_checksum(key_text(cell))}"
        seen[address] += 1  # Separate runs may have used different cards.
        found.append(address if seen[address] == 1 else f"{address}-{seen[address]}")
    return found


def cause_address(cause: Cause) -> str:
    return _checksum(repr(cause.key))


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


def page_data(view: View, names: Sequence[str]) -> dict[str, object]:
    """`names` are the cells' addresses."""
    causes = ((cause, cause_address(cause)) for cause in view.causes)
    cause_of = {id(cell): address for cause, address in causes for cell in cause.cells}
    matrix_of = {
        id(cell): number
        for number, matrix in enumerate(view.matrices)
        for cell in (*matrix.cells, *matrix.not_offered)
    }
    return {
        "statuses": STATUSES,
        "legend": notes.LEGEND,
        "nights": [printable(when(night.started)) for night in view.nights],
        "cells": [
            _cell(view, cell, cause_of.get(id(cell))) | {"address": address, "matrix": matrix_of[id(cell)]}
            for cell, address in zip(view.report.cells, names, strict=True)
        ],
    }


def _cell(view: View, cell: CellRecord, cause: str | None) -> dict[str, object]:
    kind, change = view.change(cell)
    is_doubtful = any(note.mark in "dat" for note in view.notes(cell))
    return _given(
        impl=cell.impl,
        model=cell.model,
        scenario=cell.scenario,
        gpu=cell.gpu,
        host=cell.host,
        card=cell.card,
        uuids=cell.gpu_uuids,
        variant=pairs(variant_of(cell)),
        batch=None if str(cell.batch_size) == cell.conditions.get("batch_size") else cell.batch_size,
        lacking=cell.not_offered or None,
        status=cell.status,
        attention=needs_attention(cell) or kind == "regressed" or is_doubtful or None,
        cause=cause,
        category=None if cell.category == "none" else cell.category,
        reason=printable(notes.explanation(cell)),
        fix=printable(notes.remedy(cell)),
        known=printable(cell.known_failure),
        forecast=printable(notes.forecast(cell)),
        rerun=printable(cell.rerun),
        change=kind,
        since=printable(str(change or "")),
        onset=printable(view.remarks.since(cell)),
        notes=[(note.mark, printable(note.detail)) for note in view.notes(cell)],
        stages=[_stage(view, name, stage) for name, stage in cell.stages.items()],
        proofs=[
            printable(f"{name}, {proof.name}: {proof.status}. {proof.observed}")
            for name, stage in cell.stages.items()
            for proof in stage.proofs
        ],
        capabilities=[printable(capabilities.describe(each)) for each in cell.capabilities],
        checks=[printable(checks.describe(check)) for check in cell.checks],
        attempts=[_stage(view, tried.stage, tried.result, tried.batch_size) for tried in cell.attempts],
        loadgen=_loadgen(view, cell),
        telemetry=cell.telemetry,
        history=_history(view, cell),
    )


def _stage(view: View, name: str, stage: StageRecord, batch: int | None = None) -> dict[str, object]:
    data: dict[str, object] = {"name": name, "status": stage.status, "seconds": stage.seconds}
    if log := _link(view, stage.log):
        data["log"] = log
    if stage.reason or stage.notes or stage.evidence or stage.cached or stage.shared_with or batch:
        data |= _given(
            reason=printable(stage.reason),
            notes=[printable(note) for note in stage.notes],
            evidence=[(evidence.line, printable(evidence.text)) for evidence in stage.evidence],
            cached=stage.cached or None,
            shared=stage.shared_with,
            batch=batch,
        )
    return data


def _loadgen(view: View, cell: CellRecord) -> dict[str, object] | None:
    verdict, folder = cell.loadgen, cell.loadgen_dir
    summary = _link(view, f"{folder.rstrip('/')}/{_SUMMARY_NAME}") if folder else None
    if verdict is None:
        return {"summary": summary} if summary else None
    figures = dict.fromkeys([verdict.metric, *verdict.figures] if verdict.metric else verdict.figures)
    return _given(
        verdict=verdict.verdict,
        valid=verdict.valid,
        queries=verdict.queries,
        figures=[(metric.name, metric.value, metric.unit) for metric in figures],
        remarks=[
            printable(remark) for remark in (*verdict.problems, *verdict.notes) if remark not in cell.reason
        ],
        summary=summary,
    )


def _history(view: View, cell: CellRecord) -> dict[str, object] | None:
    if len(view.nights) < 2:
        return None
    points = points_of(cell, view.nights)
    latencies = [point and point.latency_ms for point in points]
    builds = [point and point.build_seconds for point in points]
    unit = next((point.unit for point in reversed(points) if point and point.figure), "")
    figures = [point.figure if point and point.unit == unit else None for point in points]
    return _given(
        statuses="".join([_STATUS_DIGITS[point.status] if point else " " for point in points]),
        retried=[night for night, point in enumerate(points) if point and point.retried],
        builds=builds if any(builds) else None,
        unit=unit,
        figures=figures if any(figures) else None,
        latencies=latencies if any(latencies) else None,
    )


def _link(view: View, path: str | None) -> str | None:
    """Quoting keeps a name such as "javascript:x" or "\\\\host" a file's name."""
    if path is None or view.folder.file(path) is None:
        return None
    return path if _PLAIN_PATH.fullmatch(path) else quote(path)


def _given(**values: object) -> dict[str, object]:
    return {name: value for name, value in values.items() if value or value == 0}
