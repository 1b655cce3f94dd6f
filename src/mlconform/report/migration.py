"""Works out, for a run that the first release stored, the fields that it did not write."""

import re

from mlconform.options import RunOptions, conditions
from mlconform.records import CellRecord, Report

_LACKS_IT = r"(?:.* )?ha(?:s|ve) no {model}(?![\w-]|\.\d)|{model} has no \w+ scenario|MLPerf has no "


def fill_in_later_fields(report: Report) -> None:
    if report.run.has_conditions:
        return
    flags = [argument.removeprefix("--").partition("=") for argument in report.run.arguments]
    values = {name: value for name, _, value in flags}
    options = RunOptions(
        queries=_number(values.get("queries")),
        strict_latency="strict-latency" in values,
        fit_batch="fit-batch" in values,
        full_accuracy="full-accuracy" in values,
    )
    for host in report.run.hosts:
        chosen = [gpu for name, _, value in flags if name == "gpu" for gpu in value.split(",")]
        host.chosen_gpus = host.chosen_gpus or chosen
    for cell in report.cells:
        # What --fit-batch settled on is a result. What was asked for is in the flags.
        batch_size = _number(values.get("batch-size")) if options.fit_batch else cell.batch_size
        asked = conditions(options, cell.batch_size and batch_size, [*cell.stages, *cell.deselected])
        cell.conditions = cell.conditions or asked
        cell.not_offered = cell.not_offered or _is_not_offered(cell)


def _number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch("[0-9]{1,12}", text) else None


def _is_not_offered(cell: CellRecord) -> bool:
    if cell.status != "unsupported" or " no " not in cell.reason:
        return False
    return bool(re.match(_LACKS_IT.format(model=re.escape(cell.model)), cell.reason))
