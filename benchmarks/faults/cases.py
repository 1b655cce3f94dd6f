"""The `cases.tsv` that labels a folder of logs."""

from collections.abc import Iterable, Mapping
from pathlib import Path

FILE = "cases.tsv"
COLUMNS = ("file", "category", "must_mention", "exit_status", "how it was made")

Row = Mapping[str, str]


def alternatives(label: str) -> list[str]:
    """The answers that are equally right, in lower case."""
    return [text.strip().lower() for text in label.split("|") if text.strip()]


def read(folder: Path) -> list[Row]:
    """Each row has every column, empty where the file lacks it."""
    lines = [line.split("\t") for line in (folder / FILE).read_text().splitlines() if line.strip()]
    rows: list[Row] = [
        dict.fromkeys(COLUMNS, "") | dict(zip(lines[0], row, strict=False)) for row in lines[1:]
    ]
    if not all(row["file"] and row["category"] for row in rows):
        raise ValueError(f"{folder / FILE}: every row needs the columns file and category.")
    return rows


def replace(folder: Path, file: str, new: Iterable[Row]) -> None:
    """Puts `new` in place of the row of one log, and keeps the other rows."""
    kept = [row for row in read(folder) if row["file"] != file] if (folder / FILE).exists() else []
    rows = sorted([*kept, *new], key=lambda row: row["file"])
    lines = [COLUMNS, *([row[column] for column in COLUMNS] for row in rows)]
    (folder / FILE).write_text("".join("\t".join(line) + "\n" for line in lines))
