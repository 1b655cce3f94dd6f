"""The files of a run's folder. A report may come from anywhere, so its paths never lead outside."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

PAGE_NAME = "index.html"
MARKDOWN_NAME = "matrix.md"
CSV_NAME = "matrix.csv"
JUNIT_NAME = "junit.xml"
ALLURE_NAME = "allure-results"
HISTORY_NAME = "history.json"
BASELINE_NAME = "baseline.json"


def is_inside(path: str) -> bool:
    """Whether a path from a report stays in the run's folder, going by its spelling alone."""
    return bool(path) and not path.startswith("/") and "\0" not in path and ".." not in path.split("/")


def write_file(path: str, pieces: Iterable[bytes]) -> None:
    with Path(path).open("wb") as stream:
        stream.writelines(pieces)


class RunFolder:
    """Looks up the paths of one report. They are strings, not `Path`s, as there can be 50,000 of them."""

    def __init__(self, root: Path) -> None:
        self.root = str(root.resolve())
        self._folders: dict[str, str | None] = {"": self.root}

    def file(self, path: str | None) -> str | None:
        """The real path of a plain file inside the folder, else `None`."""
        return self._find(path, stat.S_IFREG) if path and is_inside(path) else None

    def _folder(self, path: str) -> str | None:
        if path not in self._folders:
            self._folders[path] = self._find(path, stat.S_IFDIR)
        return self._folders[path]

    def _find(self, path: str, kind: int) -> str | None:
        parent, _, name = path.rpartition("/")
        if parent.count("/") > 100 or (real_parent := self._folder(parent)) is None:
            return None
        real = f"{real_parent}/{name}"
        try:
            mode = os.lstat(real).st_mode
            if stat.S_ISLNK(mode):
                real = os.path.realpath(real)
                mode = os.lstat(real).st_mode if real.startswith(f"{self.root}/") else 0
        except OSError:
            return None
        return real if stat.S_IFMT(mode) == kind else None
