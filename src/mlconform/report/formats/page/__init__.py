"""`index.html`: one file that works offline. The matrix needs no script; filters and a cell's panel do."""

import base64
import hashlib
from pathlib import Path

import jinja2
import msgspec
from markupsafe import Markup

from mlconform import __version__
from mlconform.records import CellRecord
from mlconform.report import notes, outcome, text
from mlconform.report.comparison import counted_as
from mlconform.report.formats.page.data import addresses, cause_address, page_data
from mlconform.report.view import View

_HERE = Path(__file__).parent
# With more columns a matrix starts dense: a symbol to a cell. The script then goes by the window's width.
_MOST_WIDE_COLUMNS = 8
# In a dense matrix these marks become one dot. The others are too common to be worth one.
_NOTABLE_MARKS = frozenset("udatflbw")
_SCRIPTS = ("elements.js", "panel.js", "log.js", "filters.js", "keyboard.js", "address.js")


def render_page(view: View) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: text.printable(value) if type(value) is str else value,
    )
    script = "\n".join(map(_asset, _SCRIPTS))
    cells = view.report.cells
    index = {id(cell): number for number, cell in enumerate(cells)}
    names = addresses(cells)
    return environment.from_string(_asset("page.html")).render(
        view=view,
        run=view.report.run,
        comparison=view.comparison,
        totals=outcome.totals(cells),
        tone=_tone(view),
        models=list(dict.fromkeys(cell.model for cell in cells)),
        longest_model=max((len(cell.model) for cell in cells if not cell.not_offered), default=0),
        gpus=list(
            dict.fromkeys(
                [*(c.place.gpu for m in view.matrices for c in m.columns), *(cell.gpu for cell in cells)]
            )
        ),
        marks={note.mark for cell in cells for note in view.notes(cell)},
        most_wide_columns=_MOST_WIDE_COLUMNS,
        glance=_glance,
        chip=lambda cell: _chip(view, cell, index[id(cell)]),
        address=lambda cell: names[index[id(cell)]] if id(cell) in index else None,
        cause_address=cause_address,
        counted_as=counted_as,
        notes=notes,
        outcome=outcome,
        text=text,
        version=__version__,
        style=Markup(_asset("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=Markup(_embeddable(page_data(view, names))),
    )


def _chip(view: View, cell: CellRecord, number: int) -> Markup:
    """A cell in the matrix. Only our own words go into it, so it needs no escaping."""
    marks = notes.marks(view.notes(cell))
    change = view.change(cell)[0]
    classes = (
        cell.status,
        change if change in ("regressed", "fixed") else "noted" if _NOTABLE_MARKS.intersection(marks) else "",
        "partial" if "p" in marks else "",
        "surprise" if cell.unexpected_pass else "",
    )
    attributes = f'class="chip {" ".join(filter(None, classes))}" data-cell="{number}" tabindex="-1"'
    return Markup(f"<button {attributes}>{cell.status}{f'<sup>{marks}</sup>' if marks else ''}</button>")


def _glance(cell: CellRecord) -> str:
    """What a matrix of one column has room to say beside a cell."""
    if cell.status != "pass" or cell.unexpected_pass:
        return text.shortened(notes.explanation(cell), 160)
    return " · ".join(
        f"{name} {'cached' if stage.cached else 'shared' if stage.shared_with else f'{stage.seconds:,.1f} s'}"
        for name, stage in cell.stages.items()
        if stage.seconds is not None and name != "preflight"
    )


def _tone(view: View) -> str:
    if outcome.exit_status(view.report) or (view.comparison and view.comparison.regressed):
        return "fail"
    comparison = view.comparison
    if view.remarks.disagreements or (comparison and (comparison.slower or comparison.other_answers)):
        return "doubt"
    return "pass" if any(cell.status == "pass" for cell in view.report.cells) else "unsupported"


def _asset(name: str) -> str:
    return (_HERE / name).read_text(encoding="utf-8")


def _embeddable(data: object) -> str:
    """JSON that cannot end its script element or open a comment in it."""
    return msgspec.json.encode(data).replace(b"<", b"\\u003c").replace(b">", b"\\u003e").decode()
