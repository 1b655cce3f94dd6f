"""`allure-results/`, made from the record, so that crashed and not-run cells appear like any other."""

import hashlib
import os
import re
from pathlib import Path

import msgspec
from allure_commons import model2 as allure
from allure_commons.types import LabelType

from mlconform.files import MIB, write_atomically
from mlconform.records import CATEGORIES, CellRecord, Check, StageRecord, variant_of
from mlconform.report.folder import write_file
from mlconform.report.formats.markdown import escaped
from mlconform.report.identity import distinct_names
from mlconform.report.logs import excerpt
from mlconform.report.outcome import DISCLAIMER, FAILED, seconds_of
from mlconform.report.text import one_line, place, printable, timestamp
from mlconform.report.view import View

# Our files are told by their names from any others in the folder, such as Allure's own history.
_PREFIX = "mlconform-"
_LONGEST_ATTACHMENT = MIB // 4
# In a larger report only the logs of failed stages are attached, or there would be five files to a cell.
_MOST_CELLS_WITH_ALL_LOGS = 500

# Allure's pass rate leaves skips out, so a cell that should have run and did not is "broken".
_STATUSES = {
    "pass": allure.Status.PASSED,
    "fail": allure.Status.FAILED,
    "error": allure.Status.BROKEN,
    "known-fail": allure.Status.SKIPPED,
    "unsupported": allure.Status.SKIPPED,
    "absent": allure.Status.BROKEN,
    "not-run": allure.Status.BROKEN,
    "skipped": allure.Status.SKIPPED,
}


def write_allure(view: View, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    with os.scandir(folder) as entries:
        for stale in [entry.path for entry in entries if entry.name.startswith(_PREFIX)]:
            os.unlink(stale)  # noqa: PTH108 - pathlib doubles the time of a large report.
    writer = _Writer(view, folder)
    for cell, name in zip(view.report.cells, distinct_names(view.report.cells), strict=True):
        writer.add(cell, one_line(name))
    for check in view.report.run.checks:
        writer.add_check(check)
    write_atomically(folder / "categories.json", msgspec.json.encode(_categories()))
    write_atomically(folder / "environment.properties", _environment(view))


class _Writer:
    def __init__(self, view: View, folder: Path) -> None:
        self._view = view
        self._folder = str(folder)
        self._attach_all = len(view.report.cells) <= _MOST_CELLS_WITH_ALL_LOGS
        self._attached: dict[str, str | None] = {}
        self._descriptions = {
            impl: escaped(f"Implementation: {impl}{f' ({about})' if about else ''}. {DISCLAIMER}")
            for impl, about in view.about.items()
        }

    def _write(self, name: str, data: bytes) -> None:
        write_file(f"{self._folder}/{name}", [data])

    def add(self, cell: CellRecord, name: str) -> None:
        view = self._view
        started = cell.run_started or view.report.run.started
        start = _milliseconds(timestamp(started))
        status = _STATUSES[cell.status]
        looks_green = status in (allure.Status.PASSED, allure.Status.SKIPPED)
        if cell.unexpected_pass or (looks_green and view.change(cell)[0] == "regressed"):
            status = allure.Status.FAILED
        result = allure.TestResult(
            uuid=_digest(f"{view.report.run.id} {started} {name}"),
            # The name holds the GPU and the host. Without them a pass on one would hide a failure on another.
            historyId=_digest(name),
            testCaseId=_digest(f"{cell.impl} {cell.model} {cell.scenario}"),
            name=one_line(f"{cell.impl} {cell.model} {cell.scenario}"),
            fullName=name,
            description=self._descriptions[cell.impl],
            status=status,
            statusDetails=allure.StatusDetails(
                known=cell.status == "known-fail",
                flaky=any(note.mark == "f" for note in view.notes(cell)),
                message=printable(view.message(cell)),
                trace=view.details(cell),
            ),
            start=start,
            stop=start + _milliseconds(seconds_of(cell)),
            steps=self._steps(cell, start),
            parameters=_parameters(cell),
            labels=_labels(cell),
        )
        if hasattr(result, "titlePath"):  # Allure 3 groups by this; older models lack it.
            result.titlePath = [one_line(part) for part in (cell.model, cell.scenario, cell.gpu)]
        self._write(result.file_pattern.format(prefix=_PREFIX + result.uuid), msgspec.json.encode(result))

    def add_check(self, check: Check) -> None:
        run, name = self._view.report.run, one_line(f"{check.id} on {check.host}")
        start = _milliseconds(timestamp(run.started))
        result = allure.TestResult(
            uuid=_digest(f"{run.id} {name}"),
            historyId=_digest(name),
            name=one_line(check.id),
            fullName=name,
            status=_STATUSES[check.status],
            statusDetails=allure.StatusDetails(False, False, printable(check.reason), ""),
            start=start,
            stop=start,
            labels=[_label(LabelType.PARENT_SUITE, "added tests"), _label(LabelType.HOST, check.host)],
        )
        self._write(result.file_pattern.format(prefix=_PREFIX + result.uuid), msgspec.json.encode(result))

    def _steps(self, cell: CellRecord, start: int) -> list[allure.TestStepResult]:
        steps = []
        retried = [(f"{attempt.stage} (an earlier attempt)", attempt.result) for attempt in cell.attempts]
        for name, stage in (*retried, *cell.stages.items()):
            stop = start + _milliseconds(stage.seconds)
            step = allure.TestStepResult(
                name=one_line(f"{name} (cached)" if stage.cached else name),
                status=allure.Status.SKIPPED if stage.status == "not-run" else _STATUSES[stage.status],
                statusDetails=allure.StatusDetails(False, False, printable(stage.reason), ""),
                start=start,
                stop=stop,
            )
            if source := self._attach(stage):
                step.attachments = [allure.Attachment(one_line(f"{name} log"), source, "text/plain")]
            steps.append(step)
            start = stop
        return steps

    def _attach(self, stage: StageRecord) -> str | None:
        if not stage.log or not (self._attach_all or stage.status in FAILED):
            return None
        if stage.log not in self._attached:
            self._attached[stage.log] = None
            if (text := excerpt(self._view.folder.file(stage.log), _LONGEST_ATTACHMENT)) is not None:
                name = allure.ATTACHMENT_PATTERN.format(prefix=_PREFIX + _digest(stage.log), ext="txt")
                self._write(name, text.encode())
                self._attached[stage.log] = name
        return self._attached[stage.log]


def _milliseconds(seconds: float | None) -> int:
    """Within the range that Allure reads, whatever a report says."""
    return int(min(max(seconds or 0.0, 0.0), 1e12) * 1000)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _parameters(cell: CellRecord) -> list[allure.Parameter]:
    values = {"gpu": cell.gpu, "host": cell.host, "card": "" if cell.card is None else str(cell.card)}
    given = [*values.items(), *variant_of(cell).items()]
    return [_parameter(name, value) for name, value in given if value]


def _parameter(name: str, value: str) -> allure.Parameter:
    return allure.Parameter(one_line(name), one_line(value), excluded=False)


def _label(name: str, value: str) -> allure.Label:
    return allure.Label(name, one_line(value))


def _labels(cell: CellRecord) -> list[allure.Label]:
    labels = (
        (LabelType.PARENT_SUITE, cell.model),
        (LabelType.SUITE, cell.scenario),
        (LabelType.SUB_SUITE, cell.gpu),
        (LabelType.EPIC, cell.model),
        (LabelType.FEATURE, cell.scenario),
        (LabelType.STORY, cell.gpu),
        (LabelType.HOST, cell.host),
        (LabelType.THREAD, place(cell)),
        (LabelType.TAG, cell.impl),
        (LabelType.TAG, cell.status),
        (LabelType.TAG, "" if cell.category == "none" else cell.category),
        (LabelType.FRAMEWORK, "mlconform"),
    )
    return [_label(name, value) for name, value in labels if value]


def _categories() -> list[dict[str, object]]:
    """Allure sorts results into these by the start of their messages."""
    starts: dict[str, str] = {category: rf"\[{category}\]" for category in CATEGORIES if category != "none"}
    starts |= {status: f"{status}:" for status in ("known-fail", "unsupported", "absent", "not-run")}
    starts["unexpected pass"] = "It passed, but"
    return [{"name": name, "messageRegex": rf"^{start}[\s\S]*"} for name, start in starts.items()]


def _environment(view: View) -> str:
    facts = {"note": DISCLAIMER}
    facts |= {f"implementation.{impl}": about or impl for impl, about in view.about.items()}
    for host in view.report.run.hosts:
        facts |= {f"{host.name}.{name}": value for name, value in host.environment.items()}
        for impl, versions in host.implementations.items():
            facts |= {f"{host.name}.{impl}.{name}": value for name, value in versions.items()}
    lines = (f"{re.sub(r'[^A-Za-z0-9.-]', '_', name)}={_property(value)}\n" for name, value in facts.items())
    return "".join(lines)


def _property(value: str) -> str:
    return one_line(value).replace("\\", "\\\\")
