"""Our pytest flags. Their values stay plain strings and numbers, because xdist has to send them."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mlconform.flag_values import (
    absolute_path,
    choice,
    comma_list,
    duration,
    number,
    one_or_more,
    seconds,
    slowdown,
    weights,
)
from mlconform.loadgen.settings import DEFAULT_QUERIES, MOST_QUERIES
from mlconform.options import EngineFormat, Precision, Size


def path(text: str) -> str:
    return str(absolute_path(text))


def real_path(text: str) -> str:
    """By the time that a run is resumed, `latest` points at the run itself."""
    return str(absolute_path(text).resolve())


def names(text: str) -> str:
    return ",".join(comma_list(text))


@dataclass(frozen=True)
class Flag:
    name: str
    help: str
    metavar: str = ""
    parse: Callable[[str], object] | None = None  # `None` for a switch.
    repeatable: bool = False
    kept: bool = True  # With the run, for --resume and for rerun commands.

    @property
    def dest(self) -> str:
        return f"mlconform_{self.name.replace('-', '_')}"

    def add_to(self, add_argument: Callable[..., object]) -> None:
        how: dict[str, object] = {"action": "store_true"}
        if self.parse:
            how = {
                "action": "append" if self.repeatable else "store",
                "type": self.parse,
                "metavar": self.metavar,
            }
        add_argument(f"--{self.name}", dest=self.dest, default=None, help=self.help, **how)


FLAGS = (
    Flag("gpu", "a catalog name, index, UUID or cpu (default: all present)", "NAME[,NAME]", names, True),
    Flag("each-gpu", "test every card, not one of each kind"),
    Flag(
        "impl",
        "a kind or a lab file entry (default: the lab file's, else builtin)",
        "NAME[,NAME]",
        names,
        True,
    ),
    Flag("variant", "of an entry's matrix, only these, as ids end", "LABEL[,LABEL]", names, True),
    Flag("lab", "the lab file (default: lab.toml, here or above in the project)", "FILE", path),
    Flag("suites", "mlconform run: your own tests (default: suites, here or by the lab file)", "DIR", path),
    Flag("checkout", "nvidia: the closed/NVIDIA folder; reference: mlcommons/inference", "DIR", path),
    Flag("scratch", "nvidia: MLPERF_SCRATCH_PATH", "DIR", path),
    Flag("auto-config", "nvidia: generate a system and a config where you have none"),
    Flag(
        "size", "builtin, reference, server: full (default on a GPU) or tiny (on a CPU)", "SIZE", choice(Size)
    ),
    Flag(
        "precision",
        "builtin, reference, server: fp32, fp16 or bf16",
        "TYPE[,TYPE]",
        one_or_more(choice(Precision)),
    ),
    Flag("engine", "builtin: export (default) or aoti", "FORMAT", choice(EngineFormat)),
    Flag("weights", "builtin, reference, server: a real checkpoint", "MODEL=FOLDER_OR_HUB_ID", weights, True),
    Flag("queries", f"per LoadGen run (default: {DEFAULT_QUERIES})", "N", number(int, 1, MOST_QUERIES)),
    Flag("strict-latency", "run enough queries for LoadGen to say VALID, and require it"),
    Flag("full-accuracy", "all but builtin: also score the whole data set"),
    Flag("compliance", "add small-run versions of MLPerf's TEST01 and TEST04"),
    Flag("batch-size", "for implementations that take one", "N[,N]", one_or_more(number(int, 1, 2**31))),
    Flag("fit-batch", "after a gpu-memory failure, halve the batch until the cell passes"),
    Flag("force", "run what a gate would skip"),
    Flag("checksums", "have preflight read model files whole"),
    Flag("ignore-preflight", "take preflight's errors as warnings"),
    Flag("retries", "further tries for a cell that fails (default: 0)", "N", number(int, 0, 100)),
    Flag("stage-timeout", "the deadline of every stage (default: by stage and kind)", "SECONDS", duration),
    Flag("gpu-wait", "for a process to leave the GPU (default: 30)", "SECONDS", number(seconds, 0, 86400)),
    Flag("share-gpu", "run even if another process is using the GPU"),
    Flag("rebuild", "build every engine afresh"),
    Flag("build-ahead", "builtin: engines to export at once ahead of their turn", "N", number(int, 0, 64)),
    Flag("engine-cache", "where engines are kept (default: ~/.cache/mlconform/engines)", "DIR", path),
    Flag("engine-cache-limit", "its size limit (default: 200)", "GIB", number(float, 0, 1e6)),
    Flag("host-name", "this host's name in reports", "NAME", names),
    Flag("report-dir", "this run's folder (default: a new one in reports/)", "DIR", path, kept=False),
    Flag("baseline", "compare with this earlier run", "RUN", real_path, repeatable=True),
    Flag("max-slowdown", "a cell this many times slower than usual has regressed", "FACTOR", slowdown),
    Flag(
        "forget-lost-gpus",
        "the cards that the baseline had and this host lacks are gone for good",
        kept=False,
    ),
    Flag("resume", "finish an interrupted run, in its own folder", "RUN", path, kept=False),
    Flag("rerun-failed", "run again the cells of RUN that did not pass", "RUN", path, kept=False),
    Flag("time-budget", "stop starting cells in time to report, e.g. 8h", "TIME", duration, kept=False),
    Flag("heartbeat", "between progress lines in CI (default: 20)", "SECONDS", duration, kept=False),
)


def given_values(namespace: argparse.Namespace) -> dict[str, Any]:
    """The flags that were given, by name, with underscores for dashes."""
    values = {flag.name.replace("-", "_"): getattr(namespace, flag.dest) for flag in FLAGS}
    return {name: value for name, value in values.items() if value is not None}


def to_arguments(values: dict[str, Any]) -> list[str]:
    """The flags that are kept with a run, as they would be typed."""
    arguments = []
    for flag in FLAGS:
        if flag.kept and (value := values.get(flag.name.replace("-", "_"))) is not None:
            for each in value if flag.repeatable else [value]:
                text = f"{each:f}".rstrip("0").rstrip(".") if isinstance(each, float) else each
                arguments.append(f"--{flag.name}={text}" if flag.parse else f"--{flag.name}")
    return arguments


def from_arguments(arguments: Sequence[str]) -> dict[str, Any]:
    """The reverse of `to_arguments`. Raises `argparse.ArgumentError`."""
    values, unknown = among(arguments)
    if unknown:
        raise argparse.ArgumentError(None, f"{unknown[0]} is not a flag of this mlconform")
    return values


def among(arguments: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """Our flags, and the other arguments. Raises `argparse.ArgumentError`."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for flag in FLAGS:
        flag.add_to(parser.add_argument)
    namespace, others = parser.parse_known_args(arguments)
    return given_values(namespace), others


def split_names(values: Sequence[str]) -> list[str]:
    return [name for value in values for name in comma_list(value)]
