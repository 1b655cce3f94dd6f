"""Writes a report's folder: the record first, then everything that is rendered from it."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec

from mlconform.files import MIB, write_atomically
from mlconform.journal import REPORT_NAME
from mlconform.records import Report
from mlconform.report import folder
from mlconform.report.comparison import Comparison, compare_nights, hosts_known_from
from mlconform.report.formats import allure, junit, markdown, page, spreadsheet
from mlconform.report.history import Night, encode_history, ending_with, night_of, to_keep
from mlconform.report.masking import masked
from mlconform.report.vanished import with_vanished_gpus
from mlconform.report.view import View

_STEP_SUMMARY_LIMIT = MIB  # GitHub drops a step's whole summary if it is any larger.


def publish(
    report: Report,
    out_dir: Path,
    *,
    baseline: Report | None = None,
    history: Sequence[Night | Report] = (),
    keep_record: bool = False,
) -> Comparison | None:
    """Writes `report.json` and every format. `history` is the nights before the baseline.

    Cells for the cards that have vanished since then are added to `report`. With `keep_record`, the
    `report.json` that is there stays as it is.
    """
    earlier = [night if isinstance(night, Night) else night_of(masked(night)) for night in history]
    if baseline is not None:
        baseline = masked(baseline)
        earlier.append(night_of(baseline))
        whole = with_vanished_gpus(report, baseline, hosts_known_from(earlier))
        report.run, report.cells = whole.run, whole.cells
    report = masked(report)
    out_dir.mkdir(parents=True, exist_ok=True)
    if not keep_record:
        record = msgspec.json.format(msgspec.json.encode(report), indent=1)
        write_atomically(out_dir / REPORT_NAME, record + b"\n")

    nights = ending_with(night_of(report), earlier)
    comparison = None
    if baseline is not None:
        comparison = compare_nights(report, baseline, nights)
        write_atomically(out_dir / folder.BASELINE_NAME, msgspec.json.encode(baseline))
    else:
        (out_dir / folder.BASELINE_NAME).unlink(missing_ok=True)
    kept = to_keep(nights, comparison.onsets if comparison else {})
    write_atomically(out_dir / folder.HISTORY_NAME, encode_history(kept))
    _render(View(report, out_dir, comparison, nights), out_dir)
    return comparison


def _render(view: View, out_dir: Path) -> None:
    write_atomically(out_dir / folder.PAGE_NAME, page.render_page(view))
    write_atomically(out_dir / folder.JUNIT_NAME, junit.render_junit(view))
    write_atomically(out_dir / folder.CSV_NAME, spreadsheet.render_csv(view))
    write_atomically(out_dir / folder.MARKDOWN_NAME, text := markdown.render_markdown(view))
    allure.write_allure(view, out_dir / folder.ALLURE_NAME)
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(summary).open("ab") as stream:
                stream.write(markdown.within(f"\n{text}", _STEP_SUMMARY_LIMIT - stream.tell()))
        except OSError as error:  # A container may inherit the variable without the file.
            print(f"mlconform: no step summary was written to {summary}: {error.strerror}", file=sys.stderr)
