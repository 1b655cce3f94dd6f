"""Explains the log of a stage, with what the suite knows beside it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from msgspec.structs import replace as amend

from mlconform.diagnosis import wording
from mlconform.diagnosis.analysis import follow, matcher_with
from mlconform.diagnosis.matching import Hit
from mlconform.diagnosis.ranking import Root, find_root
from mlconform.records import Circumstances, Diagnosis, Finding

_OF_A_GPU = ("gpu-memory", "driver", "unsupported-arch")
_OF_A_RUN = ("engine-mismatch", "accuracy", "invalid-run")
_KILLED = ("killed", "killed-status")
_MOST_WARNINGS = 2


def explain_stage(
    log: Path, signatures: Sequence[Path], exit_status: int | None, known: Circumstances
) -> tuple[Diagnosis, bool]:
    """The cause, and whether it is a SIGKILL, which comes from outside the program whatever the reason."""
    matcher = matcher_with(signatures)
    with log.open("rb") as stream:
        story, end = follow(stream, str(log), matcher, exit_status, one_run=True)
    story.forget(lambda hit: _is_ruled_out(hit, exit_status, known))
    root = find_root(story, end, matcher, has_failed=bool(exit_status))
    if root is None:
        return Diagnosis("none", " ".join(_warned(known.warnings))), False
    if _is_ruled_out(root.known_by, exit_status, known):
        root = replace(root, known_by=root.error)
    was_killed = root.known_by.signature.name in _KILLED and not root.known_by.signature.from_lab
    if was_killed and known.host_ran_out:
        root = replace(root, is_certain=True)
    found = wording.diagnose(root)
    return amend(found, cause=" ".join([found.cause, *_facts(root, was_killed, known)])), was_killed


def _is_ruled_out(hit: Hit, exit_status: int | None, known: Circumstances) -> bool:
    if hit.signature.from_lab:
        return False
    if exit_status and hit.rank == "verdict" and "INVALID" in hit.line.text:
        return True  # Every short run is INVALID, so that is no reason for a program to fail.
    is_doubtful = hit.fate != "fatal" or hit.rank in ("hint", "lead") or hit.signature.rule.guess
    is_off_the_gpu = hit.category in _OF_A_GPU and known.gpu is not None and known.gpu.is_cpu
    return is_doubtful and (is_off_the_gpu or (hit.category in _OF_A_RUN and known.stage == "build"))


def _facts(root: Root, was_killed: bool, known: Circumstances) -> list[str]:
    facts, gpu, category = [], known.gpu, root.known_by.category
    if was_killed and known.host_ran_out:
        facts.append("The kernel's own count confirms that it ended a process for lack of RAM meanwhile.")
    if gpu and not gpu.is_cpu and category in ("unsupported-arch", "gpu-memory", "engine-mismatch"):
        facts.append(f"The cell's GPU is {gpu.name} (SM {gpu.sm}, {gpu.memory_gib:.0f} GiB).")
    alike = [warning for warning in known.warnings if warning.category == category]
    return facts + _warned(alike or ([] if root.is_certain else known.warnings))


def _warned(warnings: Sequence[Finding]) -> list[str]:
    return [f"Preflight had warned: {each.message} {each.fix}" for each in warnings[:_MOST_WARNINGS]]
