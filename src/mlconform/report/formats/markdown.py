"""`matrix.md`, which is also GitHub's step summary."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from textwrap import indent

from mlconform.records import CellRecord
from mlconform.report import capabilities, checks, notes
from mlconform.report.causes import Cause
from mlconform.report.comparison import Comparison
from mlconform.report.folder import PAGE_NAME
from mlconform.report.matrix import Matrix
from mlconform.report.outcome import DISCLAIMER, SYMBOLS, counted, totals_line
from mlconform.report.remarks import AMONG_THE_CHANGES
from mlconform.report.text import cell_name, cell_names, listed, one_line, pairs, shortened, when
from mlconform.report.view import View

_MOST_LISTED = 50
_MOST_NAMES = 12
_LONGEST_TEXT = 1000
_CUT = f"\n\n**The rest does not fit here. See {PAGE_NAME}.**\n"

_SPECIAL = re.compile(r"[\\`*\[\]|~#$&<>]|(?<![A-Za-z0-9])[_@]|_(?![A-Za-z0-9])|:(?=//)")
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "|": "&#124;", "@": "&#64;", ":": "&#58;"}


def render_markdown(view: View) -> str:
    blocks = [*_summary(view), *_changes(view.comparison)]
    for matrix in view.matrices:
        blocks += _matrix(view, matrix)
    blocks += [*_causes(view), *_checks(view.checks), *_capabilities(view), *_environment(view)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def within(markdown: str, limit: int) -> bytes:
    """As many whole lines as fit in `limit` bytes. What matters most comes first, so the end is what goes."""
    data = markdown.encode(errors="replace")
    if len(data) <= limit:
        return data
    room = limit - len(_CUT)
    return data[:room].rpartition(b"\n")[0] + _CUT.encode() if room > 0 else b""


def escaped(text: str) -> str:
    text = shortened(one_line(text), _LONGEST_TEXT)
    return _SPECIAL.sub(lambda found: _ENTITIES.get(found[0], f"\\{found[0]}"), text)


def _code(text: str) -> str:
    text = one_line(text)
    ticks = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def _bullets(items: Iterable[str]) -> str:
    lines = [f"- {item}" for item in items]
    rest = [f"- ... and {len(lines) - _MOST_LISTED:,} more in {PAGE_NAME}"] if lines[_MOST_LISTED:] else []
    return "\n".join([*lines[:_MOST_LISTED], *rest])


def _summary(view: View) -> Iterator[str]:
    run = view.report.run
    hosts = f" on {listed([host.name for host in run.hosts], _MOST_NAMES)}" if run.hosts else ""
    shown = f" Implementations: {', '.join(view.about)}." if view.about else ""
    yield f"# MLPerf Inference conformance: {view.headline}"
    yield f"**{totals_line(view.report.cells)}.** " + escaped(f"Started {when(run.started)}{hosts}.{shown}")
    yield DISCLAIMER
    if run.stopped:
        yield f"**Incomplete:** {escaped(run.stopped)}"
    yield _bullets(f"**Warning:** {escaped(warning)}" for warning in run.warnings)


def _changes(comparison: Comparison | None) -> Iterator[str]:
    if comparison is None:
        return
    yield f"## Since {escaped(when(comparison.baseline_started))}: {comparison}"
    lists = {
        kind: [f"{cell_name(change.cell)}: {change}" for change in changes]
        for kind, changes in comparison.groups().items()
    }
    lists["flaky"] = [cell_name(cell) for cell in comparison.flaky]
    lists["environment"] = [f"{one} ({listed(one.hosts, _MOST_NAMES)})" for one in comparison.environment]
    for title, items in lists.items():
        if items:
            yield f"**{title.capitalize()}**\n{_bullets(map(escaped, items))}"


def _matrix(view: View, matrix: Matrix) -> Iterator[str]:
    yield f"## {escaped(matrix.impl)}" + (f" ({escaped(matrix.variant)})" if matrix.variant else "")
    yield f"*{escaped(matrix.about)}*" if matrix.about else ""
    titles = [
        f"{column.place.gpu} {column.where}".strip() + (f" ({column.variant})" if column.variant else "")
        for column in matrix.columns
    ]
    table = [["Model", "Scenario", *map(escaped, titles)], ["---"] * (2 + len(titles))]
    for row in matrix.rows:
        scenario = f"{row.scenario} ({row.variant})" if row.variant else row.scenario
        table.append([escaped(row.model), escaped(scenario), *(_slot(view, slot) for slot in row.slots)])
    yield "\n".join(f"| {' | '.join(line)} |" for line in table if matrix.rows)
    yield escaped(matrix.lacking)
    details: dict[str, list[str]] = defaultdict(list)
    for cell in matrix.cells:
        for note in view.notes(cell):
            is_new = note.detail and note.mark not in AMONG_THE_CHANGES
            details[note.mark] += [f"{cell_name(cell)}: {note.detail}"] if is_new else []
    yield _bullets(
        f"({mark}) {meaning}\n{indent(_bullets(map(escaped, details[mark])), '  ')}".rstrip()
        for mark, meaning in notes.LEGEND.items()
        if mark in details
    )


def _slot(view: View, cells: Sequence[CellRecord]) -> str:
    words = []
    for cell in cells:
        word = f"{SYMBOLS[cell.status]} {cell.status}"
        if marks := notes.marks(view.notes(cell)):
            word += f" ({marks})"
        if (kind := view.change(cell)[0]) in ("regressed", "fixed"):
            word += f", {kind}"
        words.append(f"**{word}**" if cell.status in ("fail", "error") or cell.unexpected_pass else word)
    return " / ".join(words)


def _causes(view: View) -> Iterator[str]:
    if view.causes:
        yield "## By cause"
    yield _bullets(_cause(view, cause) for cause in view.causes)


def _cause(view: View, cause: Cause) -> str:
    first = cause.cells[0]
    forecasts = dict.fromkeys(filter(None, map(notes.forecast, cause.cells)))
    lines = [f"**{cause.title}, {counted(len(cause.cells), 'cell')}:** {escaped(cause.reason)}"]
    facts = {
        "Cells": escaped(listed(cell_names(cause.cells), _MOST_NAMES)),
        "History": escaped(listed(view.histories(cause), 3)),
        "Known failure": escaped(first.known_failure),
        "Gates": escaped(listed(list(forecasts), _MOST_NAMES)),
        "Fix": escaped(cause.fix),
        "Rerun the first": _code(first.rerun) if first.rerun and first.status != "unsupported" else "",
    }
    return "\n".join([*lines, *(f"  - {label}: {text}" for label, text in facts.items() if text)])


def _checks(groups: Sequence[checks.CheckGroup]) -> Iterator[str]:
    if groups:
        yield f"## {checks.TITLE}"
    yield _bullets(
        f"**{group.status}:** {escaped(listed(group.tests, _MOST_NAMES))}"
        + (f"\n  - Reason: {escaped(group.reason)}" if group.reason else "")
        for group in groups
    )


def _capabilities(view: View) -> Iterator[str]:
    if servers := capabilities.groups(view.report.cells):
        yield f"## {capabilities.TITLE}"
    yield _bullets(
        f"**{escaped(listed(cell_names(cells), _MOST_NAMES))}**\n"
        + indent(_bullets(escaped(capabilities.describe(each)) for each in cells[0].capabilities), "  ")
        for cells in servers
    )


def _environment(view: View) -> Iterator[str]:
    lines = []
    for host in view.report.run.hosts:
        for name, facts in (("", host.environment), *host.implementations.items()):
            if facts:
                lines.append(f"**{escaped(f'{host.name} {name}'.strip())}:** {escaped(pairs(facts))}")
    if lines:
        yield "## Environment"
    yield _bullets(lines)
