"""Pairs each cell of tonight's report with the baseline's record of it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

from mlconform.records import CellRecord
from mlconform.report.identity import as_first_released, key_of
from mlconform.report.outcome import FAILED, MISSING


def has_regressed(before: CellRecord, after: CellRecord) -> bool:
    # A known failure is one that the lab has already seen and signed for.
    return before.status == "pass" and after.status not in ("pass", "known-fail")


def match(
    old: Sequence[CellRecord], new: Sequence[CellRecord]
) -> tuple[list[tuple[CellRecord, CellRecord]], list[CellRecord], list[CellRecord]]:
    """Pairs of one cell before and after, then the old and the new cells that have no partner.

    A scheduler picks another node, a CI runner gets another name and a lab changes a precision, and none of
    that may hide a regression. So what is left after exact matches is matched more loosely, but a pass
    somewhere else is never taken for a fix.
    """

    def always(_before: CellRecord, _after: CellRecord) -> bool:
        return True

    def lost_or_back(before: CellRecord, after: CellRecord) -> bool:
        return has_regressed(before, after) or before.status in MISSING or after.status in MISSING

    def no_fix(before: CellRecord, after: CellRecord) -> bool:
        return not (before.status in FAILED and after.status == "pass")

    def same_cards(before: CellRecord, after: CellRecord) -> bool:
        return before.card is not None and after.card is not None and bool(after.gpu_uuids)

    def first_released(before: CellRecord, after: CellRecord) -> bool:
        return key_of(before) == key_of(as_first_released(after))

    rounds: list[tuple[Callable[[CellRecord], Hashable], Callable[[CellRecord, CellRecord], bool]]] = [
        (lambda cell: (key_of(cell), *cell.gpu_uuids), always),
        # When a card goes, those after it get other numbers.
        (lambda cell: (key_of(cell)._replace(card=None), *cell.gpu_uuids), same_cards),
        (key_of, always),
        (lambda cell: key_of(as_first_released(cell)), first_released),
        (lambda cell: key_of(cell)[:5], lost_or_back),
        (lambda cell: key_of(cell)._replace(host="", card=None), no_fix),
        (lambda cell: key_of(cell)[:4], has_regressed),
    ]
    matched = []
    old_left, new_left = list(old), list(new)
    for key, accepts in rounds:
        if not (old_left and new_left):
            break
        waiting: dict[Hashable, dict[str, list[CellRecord]]] = defaultdict(lambda: defaultdict(list))
        for cell in reversed(old_left):
            waiting[key(cell)][cell.status].append(cell)
        taken: set[int] = set()
        for after in new_left:
            by_status = waiting.get(key(after), {})
            for status in (after.status, "pass", *by_status):
                if (candidates := by_status.get(status)) and accepts(candidates[-1], after):
                    matched.append((candidates.pop(), after))
                    taken.update(map(id, matched[-1]))
                    break
        old_left = [cell for cell in old_left if id(cell) not in taken]
        new_left = [cell for cell in new_left if id(cell) not in taken]
    return matched, old_left, new_left
