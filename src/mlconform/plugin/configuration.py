"""From pytest's options to a request for a run."""

import argparse
import filecmp
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import pytest

from mlconform.catalog.models import by_model
from mlconform.engine_cache import DEFAULT_LIMIT_GIB, default_cache_dir
from mlconform.errors import InputError
from mlconform.files import as_utf8
from mlconform.hardware.inventory import discover
from mlconform.journal import Journal
from mlconform.lab.labfile import default_lab_file
from mlconform.options import from_flags
from mlconform.plugin import flags
from mlconform.records import CellRecord, Report
from mlconform.redaction import redact
from mlconform.resources import data_root
from mlconform.runner import odd_cards
from mlconform.runner.folder import new_run_id
from mlconform.runner.host_record import default_host_name
from mlconform.runner.request import Request
from mlconform.runner.stages import answers

# `mlconform run` sets this ini option, so that rerun commands and `reports/` suit the user's own folder.
PACKAGED_RUN = "mlconform_packaged_run"
_PACKAGED = f"--override-ini={PACKAGED_RUN}=true"


def packaged_arguments(typed: Sequence[str] = ()) -> list[str]:
    """What `mlconform run` adds, so that pytest finds our suites and the user's, and no other settings."""
    ours, theirs = data_root() / "suites", _users_suites(typed)
    arguments = [
        *(_PACKAGED, "-p", "mlconform.plugin", "-c", str(Path(__file__).with_name("pytest.ini"))),
        *(f"--rootdir={ours.parent}", "-o", f"cache_dir={Path.cwd() / '.pytest_cache'}"),
    ]
    if theirs is None or theirs.resolve() == ours:
        return [*arguments, f"--confcutdir={ours}", str(ours)]
    # A clone holds our own tests too, which need not run twice.
    copies, _, _ = filecmp.cmpfiles(ours, theirs, [file.name for file in ours.glob("*.py")], shallow=False)
    arguments += [f"--ignore={theirs / name}" for name in copies]
    return [*arguments, f"--suites={theirs}", f"--confcutdir={theirs}", str(ours), str(theirs)]


def _users_suites(typed: Sequence[str]) -> Path | None:
    """pytest needs its folders before it reads our flags, so they are read here first."""
    try:
        given, _ = flags.among(typed)
        values = _in_effect(given, _earlier_run(given)[0])
    except (argparse.ArgumentError, InputError):
        return None  # The run will meet the same error, and report it.
    if "suites" in values:
        return Path(values["suites"])
    here = Path.cwd()
    folders = [here, here.parent] if here.name == "suites" else [here]
    if lab_file := _lab_file(values, here, data_root()):
        folders.append(lab_file.parent)
    return next((folder / "suites" for folder in folders if (folder / "suites").is_dir()), None)


def is_conformance_run(config: pytest.Config) -> bool:
    """Whether pytest was pointed at or into a `suites` folder. Other tests run as if we were not loaded."""
    for argument in config.args:
        path = Path(os.path.normpath(config.invocation_params.dir / argument.partition("::")[0]))
        # The project itself may lie below a folder of that name.
        inner = (
            path.relative_to(config.rootpath).parts if path.is_relative_to(config.rootpath) else path.parts
        )
        if "suites" in (*inner, path.name, path.parent.name) or (path / "suites").is_dir():
            return True
    return False


def _lab_file(values: dict[str, Any], here: Path, root: Path) -> Path | None:
    """The named one, or the nearest up to the project's root or the folder that holds `suites`."""
    if "lab" in values:
        return Path(values["lab"])
    for folder in (here, *here.parents):
        in_project = folder.is_relative_to(root) or here.is_relative_to(folder / "suites")
        if (folder == here or in_project) and (found := default_lab_file(folder)):
            return found
    return None


def make_request(config: pytest.Config) -> Request:
    given = flags.given_values(config.option)
    earlier, unfinished = _earlier_run(given)
    values = _in_effect(given, earlier)
    packaged = config.getini(PACKAGED_RUN)
    resumed = earlier if "resume" in given else None
    run_id = resumed.run.id if resumed else new_run_id()
    here = config.invocation_params.dir
    if not packaged and values.pop("suites", None) and "suites" in given:
        raise InputError("--suites is for `mlconform run`. Give pytest that folder as an argument.")
    reports = (here if packaged else config.rootpath) / "reports"
    lab_file = _lab_file(values, here, config.rootpath)
    if lab_file:
        values["lab"] = str(lab_file)  # So that a rerun finds it from any folder.
    for flag in ("report_dir", "engine_cache"):
        if flag in values and Path(values[flag]).exists() and not Path(values[flag]).is_dir():
            raise InputError(f"--{flag.replace('_', '-')}: {values[flag]} is a file. Name a folder.")
    typed = config.invocation_params.args
    run_dir = Path(values.get("resume") or values.get("report_dir") or reports / run_id).resolve()
    engine_cache = Path(values.get("engine_cache") or default_cache_dir()).resolve()
    for flag, folder in (("--report-dir", run_dir), ("--engine-cache", engine_cache)):
        if (shown := as_utf8(str(folder))) != str(folder):
            raise InputError(
                f"The name of {shown} is not UTF-8, and LoadGen and PyTorch cannot write to such a folder. "
                f"Rename it, or give another {flag}."
            )
    odd_names = [text for text in (str(here), *typed) if as_utf8(text) != text]
    if odd_names and config.getoption("dist", "no") != "no":
        raise InputError(
            f"{as_utf8(odd_names[0])} is not UTF-8, and xdist cannot hand it to its workers. "
            "Rename that folder, or leave out -n."
        )
    return Request(
        run_id=run_id,
        run_dir=run_dir,
        started=time.time(),
        host=values.get("host_name") or default_host_name(),
        inventory=discover(),
        options=from_flags(values | {"weights": by_model(values.get("weights", []))}),
        lab_file=lab_file,
        impls=flags.split_names(values.get("impl", [])),
        gpus=flags.split_names(values.get("gpu", [])),
        variants=flags.split_names(values.get("variant", [])),
        forget_lost_gpus=values.get("forget_lost_gpus", False),
        each_gpu=values.get("each_gpu", False),
        engine_cache=engine_cache,
        engine_cache_limit_gib=values.get("engine_cache_limit", DEFAULT_LIMIT_GIB),
        baselines=[Path(run) for run in values.get("baseline", [])],
        time_budget=values.get("time_budget"),
        program=["mlconform", "run"] if packaged else ["pytest"],
        typed=[
            as_utf8(redact(argument)) for argument in (typed[: typed.index(_PACKAGED)] if packaged else typed)
        ],
        arguments=[as_utf8(redact(argument)) for argument in flags.to_arguments(values)],
        resuming=resumed is not None,
        earlier=unfinished,
        # It may be another user's, and a lab file names commands to run.
        unused_lab_file=None if lab_file else next(filter(None, map(default_lab_file, here.parents)), None),
    )


def encode_request(request: Request) -> bytes:
    """Paths go as their bytes, which need not be UTF-8."""
    return msgspec.json.encode(request, enc_hook=lambda path: os.fsencode(path).hex())


def decode_request(data: bytes) -> Request:
    return msgspec.json.decode(data, type=Request, dec_hook=_decode_path)


def _decode_path(_: type, text: str) -> Path:
    return Path(os.fsdecode(bytes.fromhex(text)))


def _earlier_run(given: dict[str, Any]) -> tuple[Report | None, dict[str, CellRecord] | None]:
    """The run that --resume or --rerun-failed names, and the cells of it that are to run."""
    if "resume" in given:
        if "rerun_failed" in given or Path(given.get("report_dir", given["resume"])) != Path(given["resume"]):
            raise InputError(
                "--resume finishes a run in its own folder. Drop --report-dir and --rerun-failed."
            )
        report, statuses = Journal(Path(given["resume"])).replay(), {"not-run", "absent"}
    elif "rerun_failed" in given:
        from mlconform.report import load_run

        report, statuses = load_run(Path(given["rerun_failed"])), {"fail", "error", "not-run", "absent"}
    else:
        return None, None

    host = given.get("host_name") or _restored(report, given).get("host_name") or default_host_name()
    hosts = sorted({cell.host for cell in report.cells})
    if hosts and host not in hosts:
        raise InputError(
            f"That run was on {', '.join(hosts)}, and this is {host}. Go on there, or, if this is the "
            f"same machine, pass --host-name={hosts[0]}."
        )
    cells = [cell for cell in report.cells if cell.host == host]
    again = [cell for cell in cells if cell.status in statuses]
    if "rerun_failed" in given:
        again += [*answers.witnesses(cells), *odd_cards.witnesses(cells)]
    return report, {cell.id: cell for cell in again}


def _in_effect(given: dict[str, Any], earlier: Report | None) -> dict[str, Any]:
    return _restored(earlier, given) | given if earlier else given


def _restored(earlier: Report, given: dict[str, Any]) -> dict[str, Any]:
    try:
        values = flags.from_arguments(earlier.run.arguments)
    except argparse.ArgumentError as error:
        raise InputError(f"The earlier run's flags cannot be restored: {error}. Start a new run.") from None
    if "rerun_failed" in given:
        values.pop("rebuild", None)
        values.pop("baseline", None)
    return values
