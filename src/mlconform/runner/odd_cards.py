"""At the end of a run: a card whose answers are not those of identical cards is at fault."""

import re
from collections.abc import Iterator, Sequence

from mlconform.records import CellRecord, Proof
from mlconform.report.disagreements import disagreements
from mlconform.runner.stages import answers

_PROOF = "cards"
_FIX = "Test that card with NVIDIA's diagnostics (`dcgmi diag -r 3`), and look for Xid errors in `dmesg`."


def blame_odd_cards(cells: Sequence[CellRecord]) -> Iterator[CellRecord]:
    """Without a majority none of the cards can be trusted. A smaller difference is only noted in reports."""
    for found in disagreements([cell for cell in cells if cell.card is not None]):
        if found.among_identical_cards and found.difference.is_gross:
            cell, result = found.cell, found.cell.stages[answers.NAME]
            result.status, result.category, result.reason, result.fix = "error", "driver", f"{found}.", _FIX
            result.proofs.append(Proof(_PROOF, "broken", f"{found}.", "the same answers on identical cards"))
            # Alone, the card would have nothing to disagree with.
            cell.rerun = re.sub(r" --gpu=\S+", f" --gpu={cell.gpu} --each-gpu", cell.rerun, count=1)
            yield cell


def witnesses(cells: Sequence[CellRecord]) -> list[CellRecord]:
    """The cells that must run again with one that was blamed."""
    return answers.passes_beside(_PROOF, cells, lambda c: (c.impl, c.model, c.scenario, c.gpu, c.label))
