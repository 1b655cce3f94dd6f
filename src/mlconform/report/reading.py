"""Finds runs and reads them: from `report.json`, or from the journal when that knows more."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from mlconform.errors import InputError, suggest
from mlconform.files import MIB, read_text
from mlconform.journal import JOURNAL_NAME, REPORT_NAME, Journal
from mlconform.records import SCHEMA_VERSION, STAGES, STATUSES, Report
from mlconform.report.migration import fill_in_later_fields
from mlconform.report.outcome import failed_stage

REPORT_LIMIT_MIB = 256
JOURNAL_LIMIT_MIB = 1024

_DEEPEST_RUN = 3  # In a folder of runs: artifacts/lab-3/reports/RUN.
_RESTORE = f"Copy it again, or remove it to render the run from its {JOURNAL_NAME}."


def load_run(path: Path) -> Report:
    """The run in a folder, a `report.json` or a journal."""
    source = record_of(Path(path))
    report = _replay(source) if source.suffix.lower() == ".jsonl" else _read_report(source)
    only_host = report.run.hosts[0].name if len(report.run.hosts) == 1 else ""
    for cell in report.cells:
        cell.host = cell.host or only_host
        if cell.status == "pass" and (failure := failed_stage(cell)):  # Edited, or written by another tool.
            cell.status, cell.reason = "error", f"The record says pass, but its {failure[0]} stage failed."
        # A tool that sorts keys, such as `jq -S`, has put accuracy before build.
        cell.stages = {**{name: cell.stages[name] for name in STAGES if name in cell.stages}, **cell.stages}
        cell.not_offered = cell.not_offered and cell.status == "unsupported"
    fill_in_later_fields(report)
    return report


def record_of(path: Path) -> Path:
    """The file that holds the newest state of the run at `path`."""
    if not path.is_dir():
        if not path.exists():
            raise InputError(f"{path} does not exist. Give a run's folder or its {REPORT_NAME}.")
        return path
    report, journal = path / REPORT_NAME, path / JOURNAL_NAME
    if not _is_run(path):
        raise InputError(f"{path} has no {REPORT_NAME} and no {JOURNAL_NAME}. Give a run's folder.")
    if not report.exists() or (journal.is_file() and _journal_is_ahead(journal, report)):
        return journal
    return report


def find_runs(path: Path, warnings: list[str] | None = None) -> list[Path]:
    """`path` if it is a run, else the runs below it, each once although `latest` points to one.

    A folder below it that cannot be read may hold a run. That is an error, or is added to `warnings`.
    """
    try:
        if not path.is_dir() or _is_run(path):
            return [path]
        return list({run.resolve(): run for run in _runs_below(path, _DEEPEST_RUN, warnings)}.values())
    except OSError as error:
        raise InputError(_unreadable(path, error)) from None


def folder_of(run: Path) -> Path:
    """The folder that the run's paths start from."""
    return (run if run.is_dir() else run.parent).resolve()


def _is_run(folder: Path) -> bool:
    """Raises `OSError` for a folder that we may not look into, where newer Pythons' `exists` says no."""
    for name in (REPORT_NAME, JOURNAL_NAME):
        with suppress(FileNotFoundError):
            return bool((folder / name).stat())
    return False


def _runs_below(folder: Path, depth: int, warnings: list[str] | None) -> Iterator[Path]:
    for child in sorted(folder.iterdir()):
        try:
            if child.name.startswith(".") or child.name == "lost+found" or not child.is_dir():
                continue
            if _is_run(child):
                yield child
            elif depth > 1:
                yield from _runs_below(child, depth - 1, warnings)
        except OSError as error:
            if warnings is None:
                raise InputError(_unreadable(child, error)) from None
            warnings.append(f"A folder among the baselines was passed over: {_unreadable(child, error)}")


def _unreadable(folder: Path, error: OSError) -> str:
    return f"{folder} cannot be read: {error.strerror}. Mend its rights, or name the runs one by one."


class _Ending(msgspec.Struct):
    finished: str | None = None


class _HasEnding(msgspec.Struct):
    run: _Ending


def _journal_is_ahead(journal: Path, report: Path) -> bool:
    """Whether the run went on after its report was written. File times do not survive a copy, so ask both."""
    try:
        reported = msgspec.json.decode(read_text(report, limit_mib=REPORT_LIMIT_MIB), type=_HasEnding).run
        journalled = _replay(journal).run
    except (InputError, msgspec.DecodeError, RecursionError):
        return False  # Reading the report will say what is wrong with it, if anything is.
    return reported.finished is None or reported.finished != journalled.finished


def _replay(path: Path) -> Report:
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give a run's folder.")
    if (size := path.stat().st_size) > JOURNAL_LIMIT_MIB * MIB:
        raise InputError(
            f"{path} is {size / MIB:.0f} MiB, over the limit of {JOURNAL_LIMIT_MIB} MiB for a journal. "
            "Check that it is the right file."
        )
    journal = Journal(path.parent)
    journal.path = path
    report = journal.replay()
    if report.run.finished is None and not report.run.stopped:
        report.run.stopped = "The run was killed, or is still going. This is what its journal holds."
    return report


def _read_report(path: Path) -> Report:
    text = read_text(path, limit_mib=REPORT_LIMIT_MIB)
    try:
        report = msgspec.json.decode(text, type=Report)
        if report.schema_version == SCHEMA_VERSION and report.cells:
            return report
    except (msgspec.DecodeError, RecursionError):
        pass  # The slower way below forgives more, and explains what it cannot forgive.
    try:
        return _convert(json.loads(text), path)
    except json.JSONDecodeError as error:
        problem = f"{error.msg}, line {error.lineno}" if text.strip() else "it is empty"
        raise InputError(f"{path} is damaged, or is not JSON ({problem}). {_RESTORE}") from None
    except (RecursionError, ValueError, OverflowError):
        raise InputError(f"{path} is damaged: it holds values that no report has. {_RESTORE}") from None


def _convert(document: Any, path: Path) -> Report:
    version = document.get("schema_version", SCHEMA_VERSION) if isinstance(document, dict) else None
    if str(version).isdecimal() and int(str(version)) > SCHEMA_VERSION:
        raise InputError(
            f"{path} has schema version {version}; this mlconform reads up to {SCHEMA_VERSION}. "
            "Upgrade mlconform."
        )
    if not isinstance(document, dict) or not isinstance(document.get("cells"), list):
        raise InputError(f"{path} is not a run's report: it has no list of cells. Give a run's folder.")
    run = document["run"] = document.get("run") or {}
    if isinstance(run, dict):
        run["started"] = run.get("started") or ""
    try:
        report = msgspec.convert(_tidy(document, _report_type()), Report, strict=False)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$.", "`")
        if problem.startswith("Invalid enum value '") and problem.endswith(".status`"):
            problem += ". " + suggest(problem.split("'")[1], STATUSES).rstrip(".")
        raise InputError(f"{path} is damaged: {problem}. {_RESTORE}") from None
    if report.schema_version != SCHEMA_VERSION:
        raise InputError(f"{path} is damaged: there is no schema version {version}. {_RESTORE}")
    return report


@cache
def _report_type() -> inspect.Type:
    return inspect.type_info(Report)


def _tidy(value: Any, wanted: inspect.Type) -> Any:
    """The value as we would have written it, where its meaning is plain. The rest is left to fail."""
    if isinstance(wanted, inspect.UnionType):
        return _tidy(value, wanted.types[0])
    if isinstance(wanted, inspect.StructType):
        return _tidy_record(value, wanted)
    if isinstance(wanted, inspect.DictType) and isinstance(value, dict):
        return {_text(key): _tidy(item, wanted.value_type) for key, item in value.items() if _is_given(item)}
    if isinstance(wanted, inspect.CollectionType) and isinstance(value, list):
        return [_tidy(item, wanted.item_type) for item in value if _is_given(item)]
    if isinstance(wanted, inspect.StrType) and isinstance(value, str | int | float):
        return _text(value)
    if isinstance(wanted, inspect.LiteralType) and isinstance(value, str):
        choice = value.strip().lower().replace("_", "-")
        if "unknown" in wanted.values and choice not in wanted.values:
            return "unknown" if choice else "none"  # A later release may know more categories.
        return choice
    return value


def _tidy_record(value: Any, wanted: inspect.StructType) -> Any:
    if isinstance(value, str) and wanted.fields[0].name in ("name", "status"):
        value = {wanted.fields[0].name: value}  # A host by its name alone, a stage by its status.
    if not isinstance(value, dict):
        return value
    return {
        field.name: _tidy(value[field.name], field.type)
        for field in wanted.fields
        if field.name in value and (field.required or _is_given(value[field.name]))
    }


def _is_given(value: object) -> bool:
    return value is not None and not (isinstance(value, float) and not math.isfinite(value))


def _text(value: object) -> str:
    return str(value).encode(errors="replace").decode()
