"""`matrix.csv`: a row per cell, and one for each added test that takes no cell and failed."""

import csv
import io

from mlconform.records import CellRecord, Check, variant_of
from mlconform.report import checks, notes
from mlconform.report.outcome import failed_stage
from mlconform.report.text import one_line, pairs
from mlconform.report.view import View

# Programs may count columns, so new ones go at the end.
_FIRST_STAGES, _LAST_STAGES = (
    ("preflight", "build", "harness", "accuracy", "probe"),
    ("answers", "compliance"),
)
_COLUMNS = (
    *("impl", "model", "scenario", "gpu", "host", "card", "variant", "status", "change", "category"),
    *("stage", "reason", "fix", "notes", *(f"{stage}_seconds" for stage in _FIRST_STAGES)),
    *("loadgen_verdict", "metric", "value", "unit", "log", "rerun", "disclaimer"),
    *(*(f"{stage}_seconds" for stage in _LAST_STAGES), "added_tests", "not_offered", "history"),
)
_LONGEST_FIELD = 32_000  # A spreadsheet's cell holds no more.


def render_csv(view: View) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_COLUMNS)
    rows = [_row(view, cell) for cell in view.report.cells]
    for row in (*rows, *(_check_row(check) for check in view.report.run.checks if check.status == "fail")):
        writer.writerow([_inert(field) if field and isinstance(field, str) else field for field in row])
    return text.getvalue()


def _row(view: View, cell: CellRecord) -> tuple[str | float | None, ...]:
    metric = cell.loadgen.metric if cell.loadgen else None
    remarks = [notes.forecast(cell), *map(notes.sentence, view.notes(cell))]
    return (
        *(cell.impl, cell.model, cell.scenario, cell.gpu, cell.host, cell.card, pairs(variant_of(cell))),
        *(cell.status, view.change(cell)[0], cell.category),
        failed[0] if (failed := failed_stage(cell)) else "",
        *(notes.explanation(cell), notes.remedy(cell), "; ".join(filter(None, remarks))),
        *(cell.stages[stage].seconds if stage in cell.stages else None for stage in _FIRST_STAGES),
        cell.loadgen.verdict if cell.loadgen else "",
        *((metric.name, metric.value, metric.unit) if metric else ("", "", "")),
        *(view.log_of(cell), cell.rerun, "not an MLPerf result"),
        *(cell.stages[stage].seconds if stage in cell.stages else None for stage in _LAST_STAGES),
        "; ".join(map(checks.describe, cell.checks)),
        *("yes" if cell.not_offered else "", view.remarks.since(cell)),
    )


def _check_row(check: Check) -> list[str]:
    given = {"host": check.host, "status": check.status, "reason": check.reason, "added_tests": check.id}
    return [given.get(column, "") for column in _COLUMNS]


def _inert(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running the text as a formula."""
    text = one_line(text)[:_LONGEST_FIELD]
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
