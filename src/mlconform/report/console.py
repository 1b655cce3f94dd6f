"""Writes to a terminal or a CI log so that nothing in the text can act on either."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import chain, compress, zip_longest
from typing import NamedTuple, TextIO

from mlconform.report.text import one_line, shortened

_STYLES = {
    "bold": "1",
    "dim": "2",
    "pass": "32",
    "fail": "1;31",
    "error": "1;35",
    "known-fail": "33",
    "unsupported": "2",
    "absent": "1;33",
    "not-run": "1;36",
}
# What GitHub Actions and Azure Pipelines take for commands to themselves.
_RUNNER_COMMAND = re.compile(r"^(\s*:)(?=:)|(##)(?=(?:vso)?\[)")
_NARROWEST = 40
_LONGEST_PARAGRAPH = 1200
_GAP = "  "


class Span(NamedTuple):
    text: str
    style: str = ""


NOTHING = Span("-", "dim")


class TableColumn(NamedTuple):
    titles: Sequence[Span]
    values: Sequence[Span]  # One for each row.

    @property
    def room(self) -> int:
        return max(map(_length, (*self.titles, *self.values))) + len(_GAP)


class Console:
    def __init__(self, file: TextIO, *, color: bool, width: int) -> None:
        self.width = max(width, _NARROWEST)
        self._file = file
        self._color = color
        self._encoding = getattr(file, "encoding", None) or "utf-8"

    def line(self, *spans: Span | str) -> None:
        """One line, however long."""
        styled = (self._styled(span if isinstance(span, Span) else Span(span)) for span in spans)
        text = _RUNNER_COMMAND.sub(r"\1\2 ", "".join(styled).rstrip())
        self._file.write(text.encode(self._encoding, errors="replace").decode(self._encoding) + "\n")

    def heading(self, text: str, style: str = "bold") -> None:
        self.line()
        self.paragraph("", text, style=style)

    def paragraph(self, label: str, text: str, *, style: str = "", whole: bool = False) -> None:
        """Wrapped text that hangs beside its label. Unless `whole`, a very long one is cut short."""
        text = one_line(text) if whole else shortened(one_line(text), _LONGEST_PARAGRAPH)
        lines = textwrap.wrap(text, self.width - len(label), break_long_words=False, break_on_hyphens=False)
        for number, line in enumerate(lines):
            self.line(" " * len(label) if number else label, Span(line, style))

    def table(self, labels: Sequence[Sequence[Span]], groups: Sequence[Sequence[TableColumn]]) -> None:
        """Columns that do not fit go into further tables, which repeat the rows' labels.

        A group of columns is split only if it is too wide for a table of its own.
        """
        fixed = [TableColumn([], spans) for spans in zip(*labels, strict=True) if any(map(_length, spans))]
        room = self.width - _room(fixed)
        pages: list[list[TableColumn]] = []
        for group in groups:
            if not pages or _room([*pages[-1], *group]) > room:
                pages.append([])
            for column in group:
                if pages[-1] and _room([*pages[-1], column]) > room:
                    pages.append([])
                pages[-1].append(column)
        for page in pages:
            self._print_page(fixed, page)

    def _print_page(self, fixed: Sequence[TableColumn], page: Sequence[TableColumn]) -> None:
        columns = [*fixed, *page]
        titles = list(zip_longest(*(column.titles for column in columns), fillvalue=Span("")))
        values = list(zip(*(column.values for column in columns), strict=True))
        is_shown = [any(map(_length, row)) for row in titles]
        is_shown += [set(row[len(fixed) :]) != {NOTHING} for row in values]
        self.line()
        for row in compress(aligned([*titles, *values]), is_shown):
            self.line(_GAP, *row)

    def _styled(self, span: Span) -> str:
        text = one_line(span.text)
        return f"\x1b[{_STYLES[span.style]}m{text}\x1b[0m" if self._color and span.style and text else text


def aligned(rows: Sequence[Sequence[Span]]) -> Iterator[list[Span]]:
    """Each row, with the spaces that put its spans in columns."""
    rooms = [TableColumn([], spans).room for spans in zip(*rows, strict=True)]
    for row in rows:
        gaps = (Span(" " * (room - _length(span))) for span, room in zip(row, rooms, strict=True))
        yield list(chain.from_iterable(zip(row, gaps, strict=True)))


def _length(span: Span) -> int:
    return len(one_line(span.text))


def _room(columns: Sequence[TableColumn]) -> int:
    return sum(column.room for column in columns)
