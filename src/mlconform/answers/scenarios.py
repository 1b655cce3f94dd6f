"""Holds a model's answers in one scenario against those that it gave in others, on the same cards.

They are kept in a folder for each model and card, with a file for each cell, so that every worker sees all.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from mlconform.answers import agreement
from mlconform.answers.form import Flaw
from mlconform.answers.sketches import Sketch
from mlconform.catalog.schema import AnswerFormat
from mlconform.files import write_atomically
from mlconform.records import CellRecord


class _Answered(msgspec.Struct):
    cell: str
    scenario: str
    form: AnswerFormat
    sketches: list[Sketch]


def add(
    folder: Path,
    cell: CellRecord,
    form: AnswerFormat,
    sketches: Sequence[Sketch],
    data_set_size: float | None,
) -> tuple[Flaw | None, list[str]]:
    """How the cell differs from most scenarios so far, if it does, and those with which it agrees."""
    own = _Answered(cell.id, cell.scenario, form, list(agreement.first_answers(sketches).values()))
    # In a data set of another size, an index may stand for another sample.
    same = (cell.impl, cell.model, cell.gpu, cell.gpu_uuids, cell.variant, data_set_size)
    group = folder / hashlib.sha256(ascii(same).encode()).hexdigest()[:32]
    group.mkdir(parents=True, exist_ok=True)
    write_atomically(group / cell.id, msgspec.msgpack.encode(own))
    return _dissent(own, _read(group))


def outvoted(folder: Path) -> Iterator[tuple[str, Flaw]]:
    """The cells that differ from most others, now that all are in. The first had none to differ from."""
    for everyone in map(_read, folder.iterdir()):
        for own in everyone:
            if flaw := _dissent(own, everyone)[0]:
                yield own.cell, flaw


def _dissent(own: _Answered, everyone: Sequence[_Answered]) -> tuple[Flaw | None, list[str]]:
    flaws, agreeing = [], []
    for other in (other for other in everyone if other.cell != own.cell):
        names = (f"in {other.scenario}", f"in {own.scenario}")
        pairs = agreement.pairs_between(other.sketches, own.sketches)
        if flaw := next(agreement.flaws_between(other.sketches, own.sketches, own.form, names), None):
            flaws.append(flaw)
        elif pairs and not agreement.differ_beyond_judging(pairs, own.form):
            agreeing.append(other.scenario)
    return (flaws[0] if len(flaws) > len(agreeing) else None), agreeing


def _read(group: Path) -> list[_Answered]:
    found = []
    for path in sorted(group.glob("[!.]*")):
        with suppress(msgspec.DecodeError):  # Of another release, in a run that was resumed.
            found.append(msgspec.msgpack.decode(path.read_bytes(), type=_Answered))
    return found
