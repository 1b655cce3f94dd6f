"""`mlconform doctor`: every cell's preflight stage at once, with nothing built or run."""

import argparse
import shutil
import sys
import time
from collections import Counter
from contextlib import ExitStack
from typing import Any, get_args

import msgspec

from mlconform.catalog.models import by_model, find_model
from mlconform.cli.output import add_json_flag, output_width, print_json
from mlconform.engine_cache import default_cache_dir
from mlconform.errors import InputError, suggest
from mlconform.flag_values import absolute_path, choice, comma_list, one_or_more, positive_count, weights
from mlconform.hardware.inventory import discover
from mlconform.hardware.targets import choose_targets
from mlconform.implementations.protocol import Implementation
from mlconform.lab.labfile import load_lab
from mlconform.options import EngineFormat, Precision, RunOptions, Size, from_flags
from mlconform.preflight import HostFacts
from mlconform.preflight.survey import Survey, survey
from mlconform.records import SCENARIOS, Finding
from mlconform.redaction import redact
from mlconform.report.console import Console
from mlconform.report.outcome import counted
from mlconform.runner.host_record import default_host_name

_LOG_LINE_SECONDS = 10
_LABEL_WIDTH = 9


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for flag, text in (
        ("--impl", "a kind or a lab file entry (default: the lab file's, else builtin)"),
        ("--model", "only these models (default: all)"),
        ("--scenario", "only these scenarios (default: all)"),
        ("--gpu", "a catalog name, index, UUID or cpu; it need not be here (default: all present)"),
    ):
        parser.add_argument(
            flag, type=comma_list, action="extend", default=[], metavar="NAME[,NAME]", help=text
        )
    add = parser.add_argument
    add("--lab", type=absolute_path, metavar="FILE", help="the lab file (default: ./lab.toml)")
    add("--checkout", type=absolute_path, metavar="DIR", help="nvidia, reference: the code to test")
    add("--scratch", type=absolute_path, metavar="DIR", help="nvidia: MLPERF_SCRATCH_PATH")
    add("--auto-config", action="store_true", help="nvidia: as for a run with generated configs")
    add(
        "--weights",
        type=weights,
        action="append",
        default=[],
        metavar="MODEL=FOLDER",
        help="builtin, reference, server: a real checkpoint",
    )
    add(
        "--size",
        type=str.lower,
        choices=get_args(Size),
        help="builtin, reference, server: the size of the models",
    )
    add(
        "--precision",
        type=one_or_more(choice(Precision)),
        metavar="TYPE[,TYPE]",
        help="builtin, reference, server: fp32, fp16 or bf16",
    )
    add("--engine", type=str.lower, choices=get_args(EngineFormat), help="builtin: format")
    add(
        "--batch-size",
        type=one_or_more(positive_count),
        metavar="N[,N]",
        help="for implementations that take one",
    )
    add("--full-accuracy", action="store_true", help="also check what scoring the whole data set needs")
    add("--engine-cache", type=absolute_path, metavar="DIR", help="where engines will be kept")
    add("--report-dir", type=absolute_path, metavar="DIR", help="where the run's folder will be")
    add("--checksums", action="store_true", help="verify files against the checksums that they came with")
    add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    lab, inventory = load_lab(args.lab), discover()
    if lab.signatures:
        from mlconform.diagnosis import check_signature_files

        check_signature_files(lab.signatures)
    host = HostFacts(
        inventory.cuda, inventory.driver, args.engine_cache or default_cache_dir(), args.report_dir
    )
    with ExitStack() as stack:
        impls = lab.implementations(args.impl, _options(args))
        for impl in impls:
            stack.callback(impl.close)
        progress = _ProgressLine()
        stack.callback(progress.clear)
        result = survey(
            impls,
            choose_targets(args.gpu, inventory, lab.gpus_of(default_host_name())),
            host,
            models=[_model(name, impls) for name in args.model],
            scenarios=[_scenario(name) for name in args.scenario],
            on_progress=progress.show,
        )
    findings = [
        msgspec.structs.replace(f, message=redact(f.message), fix=redact(f.fix)) for f in result.findings
    ]
    if args.json:
        print_json({"findings": findings, "checked": result.checked, "skipped": result.skipped})
    else:
        _print(findings, result)
    return int(any(finding.severity == "error" for finding in findings))


def _options(args: argparse.Namespace) -> RunOptions:
    given = {name: value for name, value in vars(args).items() if value is not False}
    return from_flags(given | {"weights": by_model(args.weights)})


def _model(spelling: str, impls: list[Implementation[Any]]) -> str:
    is_probe = any(spelling.lower() in impl.offers() for impl in impls)
    return spelling.lower() if is_probe else find_model(spelling).name


def _scenario(spelling: str) -> str:
    for scenario in SCENARIOS:
        if scenario.lower() == spelling.lower():
            return scenario
    raise InputError(f"--scenario: '{spelling}' is not known. {suggest(spelling, SCENARIOS)}")


def _print(findings: list[Finding], result: Survey) -> None:
    console = Console(sys.stdout, color=False, width=output_width())
    for finding in findings:
        console.paragraph(finding.severity.ljust(_LABEL_WIDTH), f"[{finding.category}] {finding.message}")
        console.paragraph("  fix".ljust(_LABEL_WIDTH), finding.fix)
        console.line()
    counts = Counter(finding.severity for finding in findings)
    found = " and ".join(counted(count, severity) for severity, count in counts.items()) or "no problem"
    gated = f" Gates would skip {len(result.skipped)}; see `mlconform plan`." if result.skipped else ""
    console.paragraph("", f"Checked {counted(len(result.checked), 'cell')} and found {found}.{gated}")


class _ProgressLine:
    """On standard error: redrawn in place on a terminal, and a line now and then in a log."""

    def __init__(self) -> None:
        self._live = sys.stderr.isatty()
        self._shown: float | None = None

    def show(self, text: str) -> None:
        if self._live:
            print(
                f"\r\x1b[K{text[: shutil.get_terminal_size().columns - 1]}",
                end="",
                file=sys.stderr,
                flush=True,
            )
        elif self._shown is None or time.monotonic() - self._shown > _LOG_LINE_SECONDS:
            print(text, file=sys.stderr, flush=True)
        else:
            return
        self._shown = time.monotonic()

    def clear(self) -> None:
        if self._live and self._shown is not None:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
