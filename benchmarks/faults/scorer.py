"""Holds `explain` to the labels of a folder of logs."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from benchmarks.faults import cases

LEAST_RIGHT_PERCENT = 85
MOST_WRONG_AND_CERTAIN_PERCENT = 3


def score(folders: Sequence[Path], *, misses: bool = False) -> bool:
    """Prints the figures, and returns whether they meet the targets."""
    from mlconform.diagnosis import explain  # Making logs must not depend on what is being measured.

    counts: Counter[str] = Counter()
    for folder in folders:
        for row in cases.read(folder):
            path, status = folder / row["file"], row["exit_status"].strip()
            found = explain(path, exit_status=int(status) if status else None)
            confidence = getattr(found, "confidence", "certain")
            marks = _marks(row, found.category, found.cause, certain=confidence == "certain")
            counts.update(name for name, earned in marks.items() if earned)
            if misses and marks["miss"]:
                print(f"{path}: {row['how it was made']}")
                print(f"  wanted {row['category']}: {row['must_mention']}")
                print(f"  got    {found.category} ({confidence}): {found.cause}")

    failures = counts["failure"]
    if not failures + counts["healthy"]:
        raise ValueError("There are no logs to score.")
    for name in ("category right", "specifics right", "both right", "wrong and certain"):
        share = f" ({counts[name] / failures:.1%})" if failures else ""
        print(f"{name}: {counts[name]} of {failures} failures{share}")
    print(f"alarms: {counts['alarm']} of {counts['healthy']} healthy runs")
    return (
        100 * counts["both right"] >= LEAST_RIGHT_PERCENT * failures
        and 100 * counts["wrong and certain"] <= MOST_WRONG_AND_CERTAIN_PERCENT * failures
        and not counts["alarm"]
    )


def _marks(row: cases.Row, category: str, cause: str, *, certain: bool) -> dict[str, bool]:
    wanted, mentions = cases.alternatives(row["category"]), cases.alternatives(row["must_mention"])
    right = category in wanted
    if wanted == ["none"]:
        return {"healthy": True, "alarm": not right, "miss": not right}
    specific = not mentions or any(text in cause.lower() for text in mentions)
    return {
        "failure": True,
        "category right": right,
        "specifics right": specific,
        "both right": right and specific,
        "wrong and certain": certain and not right,
        "miss": not (right and specific),
    }
