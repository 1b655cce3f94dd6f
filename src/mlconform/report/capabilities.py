"""What the servers of a run can do. The scenarios of a model share one server, and so one list."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from mlconform.records import Capability, CellRecord

TITLE = "Capabilities of the servers, which fail no cell"

_WORDS = {True: "yes", False: "no", None: "unknown"}


def groups(cells: Iterable[CellRecord]) -> list[list[CellRecord]]:
    """The cells of one entry in which the same was found."""
    found: dict[object, list[CellRecord]] = defaultdict(list)
    for cell in cells:
        if cell.capabilities:
            answers = tuple((each.name, each.supported) for each in cell.capabilities)
            found[cell.impl, cell.label, answers].append(cell)
    return list(found.values())


def describe(capability: Capability) -> str:
    needed = f" Needed by {capability.needed_by}." if capability.needed_by else ""
    return f"{capability.name}: {_WORDS[capability.supported]} ({capability.observed.rstrip('.')}).{needed}"


def in_brief(capabilities: Sequence[Capability]) -> str:
    names: dict[bool | None, list[str]] = {answer: [] for answer in _WORDS}
    for each in capabilities:
        is_missed = each.supported is False and each.needed_by
        names[each.supported].append(f"{each.name} (needed by {each.needed_by})" if is_missed else each.name)
    return " ".join(
        f"{_WORDS[answer].capitalize()}: {'; '.join(found)}." for answer, found in names.items() if found
    )
