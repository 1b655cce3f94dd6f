"""Works out, for a run that the first release stored, the fields that it did not write."""

import re

from mlconform.options import RunOptions, conditions
from mlconform.records import CellRecord, Report

_CONDITION = re.compile(
    r"(?<!\S)--(batch-size|queries|fit-batch|strict-latency|full-accuracy)(?:=([0-9]{1,12}))?(?!\S)"
)
_LACKS_IT = r"(?:.* )?ha(?:s|ve) no {model}(?![\w-]|\.\d)|{model} has no \w+ scenario|MLPerf has no "


def fill_in_later_fields(report: Report) -> None:
    if report.run.has_conditions:
        return
    arguments = report.run.arguments
    lists = (flag.removeprefix("--gpu=") for flag in arguments if flag.startswith("--gpu="))
    chosen = [gpu for names in lists for gpu in names.split(",")]
    for host in report.run.hosts:
        host.chosen_gpus = host.chosen_gpus or chosen
    for cell in report.cells:
        # A merged report has no arguments, but each cell's rerun command has those of its own run.
        cell.conditions = cell.conditions or _conditions(cell, " ".join([*arguments, cell.rerun]))
        cell.not_offered = cell.not_offered or _is_not_offered(cell)


def _conditions(cell: CellRecord, command: str) -> dict[str, str]:
    flags = {name: int(value or 1) for name, value in _CONDITION.findall(command)}
    if not flags and cell.batch_size is None:
        return {}
    options = RunOptions(
        queries=flags.get("queries"),
        strict_latency="strict-latency" in flags,
        fit_batch="fit-batch" in flags,
        full_accuracy="full-accuracy" in flags,
    )
    # What --fit-batch settled on is a result, and not what was asked for.
    was_halved = any(attempt.batch_size != cell.batch_size for attempt in cell.attempts)
    batch_size = flags.get("batch-size") if was_halved else cell.batch_size
    return conditions(options, batch_size, [*cell.stages, *cell.deselected])


def _is_not_offered(cell: CellRecord) -> bool:
    if cell.status != "unsupported" or " no " not in cell.reason:
        return False
    return bool(re.match(_LACKS_IT.format(model=re.escape(cell.model)), cell.reason))
