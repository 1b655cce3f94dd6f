"""What the page's script needs to filter cells and to fill a cell's panel."""

import re
from urllib.parse import quote

from mlconform.records import STATUSES, CellRecord, StageRecord
from mlconform.report import checks, notes
from mlconform.report.history import points_of
from mlconform.report.outcome import needs_attention
from mlconform.report.text import pairs, printable, when
from mlconform.report.view import View

_PLAIN_PATH = re.compile(r"[A-Za-z0-9_./-]+")
_SUMMARY_NAME = "mlperf_log_summary.txt"
_STATUS_DIGITS = {status: str(number) for number, status in enumerate(STATUSES)}


def page_data(view: View) -> dict[str, object]:
    cause_of = {id(cell): number for number, cause in enumerate(view.causes) for cell in cause.cells}
    return {
        "statuses": STATUSES,
        "legend": notes.LEGEND,
        "nights": [printable(when(night.started)) for night in view.nights],
        "cells": [_cell(view, cell, cause_of.get(id(cell))) for cell in view.report.cells],
    }


def _cell(view: View, cell: CellRecord, cause: int | None) -> dict[str, object]:
    kind, change = view.change(cell)
    return _given(
        impl=cell.impl,
        model=cell.model,
        scenario=cell.scenario,
        gpu=cell.gpu,
        host=cell.host,
        card=cell.card,
        uuids=cell.gpu_uuids,
        variant=pairs(cell.variant),
        batch=cell.batch_size,
        status=cell.status,
        attention=needs_attention(cell) or kind == "regressed" or None,
        cause=cause,
        category=None if cell.category == "none" else cell.category,
        reason=printable(notes.explanation(cell)),
        fix=printable(notes.remedy(cell)),
        known=printable(cell.known_failure),
        forecast=printable(notes.forecast(cell)),
        rerun=printable(cell.rerun),
        change=kind,
        since=str(change or ""),
        notes=[(note.mark, printable(note.detail)) for note in view.notes(cell)],
        stages=[_stage(view, name, stage) for name, stage in cell.stages.items()],
        proofs=[
            printable(f"{name}, {proof.name}: {proof.status}. {proof.observed}")
            for name, stage in cell.stages.items()
            for proof in stage.proofs
        ],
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
    builds = [point and point.build_seconds for point in points]
    unit = next((point.unit for point in reversed(points) if point and point.figure), "")
    figures = [point.figure if point and point.unit == unit else None for point in points]
    return _given(
        statuses="".join([_STATUS_DIGITS[point.status] if point else " " for point in points]),
        retried=[night for night, point in enumerate(points) if point and point.retried],
        builds=builds if any(builds) else None,
        unit=unit,
        figures=figures if any(figures) else None,
    )


def _link(view: View, path: str | None) -> str | None:
    """Quoting keeps a name such as "javascript:x" or "\\\\host" a file's name."""
    if path is None or view.folder.file(path) is None:
        return None
    return path if _PLAIN_PATH.fullmatch(path) else quote(path)


def _given(**values: object) -> dict[str, object]:
    return {name: value for name, value in values.items() if value or value == 0}
