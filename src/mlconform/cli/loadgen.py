"""`mlconform loadgen DIR`: judges a result folder of LoadGen or of the `inference-endpoint` client."""

import argparse
from contextlib import suppress
from pathlib import Path

from mlconform.catalog.models import find_model
from mlconform.catalog.schema import AnswerFormat
from mlconform.cli.output import add_json_flag, print_json
from mlconform.errors import InputError
from mlconform.loadgen import endpoint_runs, logs
from mlconform.loadgen.audits import NOT_COMPLIANCE, PURPOSES
from mlconform.loadgen.verdict import judge
from mlconform.records import LoadgenVerdict
from mlconform.redaction import printable

_MEANINGS = {"ok": "a sound run", "short": "INVALID, but only for being small", "fault": "not a sound run"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        metavar="DIR",
        type=Path,
        help=f"a folder with {logs.DETAIL} or {endpoint_runs.EVENTS} in or below it",
    )
    parser.add_argument("--strict-latency", action="store_true", help="count every INVALID run as a fault")
    add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    folder, is_loadgen = _result_folder(args.folder)
    verdict = _judge_loadgen(folder, args.strict_latency) if is_loadgen else endpoint_runs.judge(folder)
    if args.json:
        print_json(verdict)
    else:
        print("\n".join(map(printable, _describe(verdict, is_loadgen))))
    return 1 if verdict.verdict == "fault" else 0


def _judge_loadgen(folder: Path, strict: bool) -> LoadgenVerdict:
    verdict = judge(folder, strict=strict)
    if verdict.audit == "TEST06" or _is_test06_folder(folder):
        verdict = _with_token_rules(folder, verdict)
    if verdict.audit:
        verdict.notes += [
            f"This is a run of MLPerf's {verdict.audit}, which asks {PURPOSES[verdict.audit]}. "
            + ("" if verdict.audit == "TEST06" else "Only the run itself was judged. ")
            + NOT_COMPLIANCE
        ]
    return verdict


def _result_folder(path: Path) -> tuple[Path, bool]:
    """The folder, and whether LoadGen wrote it."""
    if path.is_file() and path.name.lower() in (logs.SUMMARY, logs.DETAIL, logs.ACCURACY):
        return path.parent, True
    of_loadgen = logs.result_folders(path)
    of_client = [] if of_loadgen == [path] else endpoint_runs.result_folders(path)
    if of_loadgen:  # Other programs write an events.jsonl too.
        of_client = [f for f in of_client if f not in of_loadgen and (f / endpoint_runs.CONFIG).is_file()]
    folders = of_loadgen + of_client
    if not folders and not path.is_dir():
        raise InputError(
            f"{path} is not a folder. Name the folder that holds {logs.DETAIL} or {endpoint_runs.EVENTS}."
        )
    if len(folders) > 1:
        kind = "results" if of_client else "LoadGen results"
        raise InputError(f"{path} holds {len(folders)} {kind}. Name one, such as {folders[0]}.")
    return folders[0] if folders else path, not of_client


def _is_test06_folder(folder: Path) -> bool:
    """Submissions keep only the answers of this test."""
    return "TEST06" in folder.absolute().parts[-2:] and not logs.find_file(folder, logs.DETAIL)


def _with_token_rules(folder: Path, verdict: LoadgenVerdict) -> LoadgenVerdict:
    from mlconform.answers import judgement  # It imports NumPy, which other runs do not need.

    if not verdict.audit:
        verdict = LoadgenVerdict(scenario=None, valid=None, verdict="ok", audit="TEST06")
    log = next(iter(sorted(folder.rglob(logs.ACCURACY))), None)
    found = judgement.read(log.parent if log else folder, _token_format(folder))
    if found.flaw or not found.sketches:
        verdict.verdict = "fault"
        verdict.problems.append(str(found.flaw or f"{logs.ACCURACY} holds no answers."))
    else:
        verdict.notes.append(
            f"All {len(found.sketches)} answers keep the rules on first and end tokens and counts."
        )
    return verdict


def _token_format(folder: Path) -> AnswerFormat:
    """Logs do not name their model, but a submission's folders do."""
    for name in reversed(folder.absolute().parts):
        with suppress(InputError):
            if (form := find_model(name).answers).kind == "tokens":
                return form
    return AnswerFormat(kind="tokens", types=("int32", "int64"), range=(0, 2**20))


def _describe(verdict: LoadgenVerdict, is_loadgen: bool) -> list[str]:
    validity = {True: "VALID", False: "INVALID", None: "no result"}[verdict.valid]
    if not is_loadgen:
        validity = verdict.version + (f", {verdict.queries} samples" if verdict.queries else "")
    lines = [f"{verdict.verdict}: {_MEANINGS[verdict.verdict]}"]
    if verdict.mode or not verdict.audit:
        lines.append(
            f"  {verdict.scenario or 'Unknown scenario'}, {verdict.mode or 'unknown mode'}: {validity}"
        )
    if verdict.metric:
        lines.append(f"  {verdict.metric.name}: {verdict.metric.value:.15g}")
    return lines + [f"  {remark}" for remark in (*verdict.problems, *verdict.notes)]
