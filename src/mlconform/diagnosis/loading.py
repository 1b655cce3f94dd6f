"""Reads signature files, ours and a lab's, and says exactly what is wrong with a bad one."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

from mlconform.diagnosis.lines import lines_of
from mlconform.diagnosis.signature import HEALTHY_RANKS, SHORTEST_CUE, Rule, Signature, cues_of
from mlconform.diagnosis.wording import placeholders
from mlconform.errors import InputError
from mlconform.files import read_toml
from mlconform.records import Category
from mlconform.validation import parse_table

_BUILT_IN = Path(__file__).with_name("signatures")
# `(a+)+` and its kin take exponential time on a line that nearly matches.
_NESTED_REPEAT = re.compile(r"\((?:\?:)?(?:\\?.|\[[^]]*\])[+*](?:(?:\\?.|\[[^]]*\])[?*])*\)[+*]")


class _File(Struct, kw_only=True):
    category: Category | None = None  # For the signatures that name none.
    signature: dict[str, Rule] = {}


@cache
def built_in_signatures() -> tuple[Signature, ...]:
    """Loaded unchecked, for speed: the tests put them through `check_signature`."""
    return tuple(
        signature
        for path in sorted(_BUILT_IN.glob("*.toml"))
        for signature in _signatures(msgspec.convert(read_toml(path), _File), path, from_lab=False)
    )


def load_signature_files(paths: Sequence[Path]) -> list[Signature]:
    signatures = []
    for path in paths:
        contents = parse_table(read_toml(path), _File, where=str(path), folder=path.parent)
        if not contents.signature:
            raise InputError(f"{path} holds no signature. Start each with a line like [signature.my-name].")
        for signature in _signatures(contents, path, from_lab=True):
            check_signature(signature, f"{path} [signature.{signature.name}]")
            signatures.append(signature)
    return signatures


def check_signature_files(paths: Sequence[Path]) -> None:
    """Raises `InputError` for the first signature that cannot be used."""
    load_signature_files(paths)


def check_signature(signature: Signature, where: str) -> None:
    rule = signature.rule
    conditions = (rule.along_with, rule.unless, rule.context, rule.clears_only)
    for pattern in filter(None, (*rule.match, *conditions, *rule.details)):
        _check_pattern(signature, pattern, where)
    for pattern in signature.cued_patterns:
        if min(map(len, cues_of(pattern))) < SHORTEST_CUE or signature.regex(pattern).flags & re.X:
            raise InputError(
                f"{where}: '{pattern}' needs {SHORTEST_CUE} or more plain characters in a row, in every "
                "alternative, by which to find it quickly. Add some words of the message."
            )
    _check_wording(signature, where)
    if not any(map(signature.first_match, lines_of(rule.example.encode()))):
        raise InputError(f"{where}: it does not match its own example. Correct `match` or `example`.")


def _signatures(contents: _File, path: Path, *, from_lab: bool) -> list[Signature]:
    signatures = []
    for name, rule in contents.signature.items():
        category = "none" if rule.rank in HEALTHY_RANKS else rule.category or contents.category
        if category is None or (category == "none" and rule.rank not in HEALTHY_RANKS):
            raise InputError(
                f"{path} [signature.{name}]: give the `category` of the failure, or "
                'rank = "harmless" for a line that is to be ignored.'
            )
        signatures.append(Signature(name, category, rule, from_lab))
    return signatures


def _check_pattern(signature: Signature, pattern: str, where: str) -> None:
    try:
        signature.regex(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(
            f"{where}: '{pattern}' is not a regular expression: {error}. "
            "Put a backslash before a bracket or other sign that is meant as it stands."
        ) from None
    if _NESTED_REPEAT.search(pattern):
        raise InputError(
            f"{where}: '{pattern}' repeats a repeat, which can take for ever. Remove one + or *."
        )


def _check_wording(signature: Signature, where: str) -> None:
    rule = signature.rule
    if rule.rank not in HEALTHY_RANKS and not (rule.cause.strip() and rule.fix.strip()):
        raise InputError(f"{where}: give both `cause` and `fix`, a sentence each.")
    groups = [set(signature.regex(pattern).groupindex) for pattern in rule.match]
    always = set.intersection(*groups) | set(signature.regex(rule.context).groupindex)
    always |= {"error"} if rule.rank == "lead" else set()
    ever = always.union(*groups, *(signature.regex(pattern).groupindex for pattern in rule.details))
    required, optional = placeholders(f"{rule.cause} {rule.fix}")
    if unknown := sorted((required | optional) - ever):
        raise InputError(
            f"{where}: nothing captures {{{unknown[0]}}}. Add (?P<{unknown[0]}>...) to a pattern."
        )
    if unsure := sorted(required - always):
        raise InputError(
            f"{where}: not every entry of `match` captures {{{unsure[0]}}}. Put the words that need it in "
            "[square brackets], and they are left out when it is missing."
        )
