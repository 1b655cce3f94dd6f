"""Renders docs/troubleshooting.md from the signatures, so that the page and `explain` cannot disagree."""

import re
from collections.abc import Sequence

from mlconform.diagnosis.loading import built_in_signatures
from mlconform.diagnosis.signature import Signature
from mlconform.diagnosis.wording import fill, placeholders
from mlconform.records import CATEGORIES

COMMAND = "python -m mlconform.diagnosis.troubleshooting > docs/troubleshooting.md"

_INTRODUCTION = f"""# Troubleshooting

Every failure that [`mlconform explain`](explain.md) knows, by category, with an example of its message. The
command is quicker than this page, and fills in the words in capitals from your log.

This page is generated from the signatures: `{COMMAND}`.
"""
_LEADS = """## By the words of the error

An error that matches nothing above is put in the first of these categories that its words point to.
That is always a guess.

| Category | Example | Fix |
|---|---|---|"""


def render(signatures: Sequence[Signature]) -> str:
    categories = [category for category in CATEGORIES if category != "none"]
    categories = [category for category in categories if any(s.category == category for s in signatures)]
    parts = [_INTRODUCTION, " · ".join(f"[{category}](#{category})" for category in categories) + "\n"]
    for category in categories:
        parts.append(f"## {category}\n")
        parts += [_entry(s) for s in signatures if s.category == category and s.rank != "lead"]
    parts += [_LEADS, *(_row(s) for s in signatures if s.rank == "lead" and s.category != "unknown")]
    return "\n".join(parts) + "\n"


def _entry(signature: Signature) -> str:
    rule = signature.rule
    example = rule.example.strip("\n")
    cause = _sentence(rule.cause).rstrip(".") + ". This is a guess" * rule.guess
    return f"### {signature.name}\n\n```text\n{example}\n```\n\n{cause}.\n\n**Fix:** {_sentence(rule.fix)}\n"


def _row(signature: Signature) -> str:
    message = signature.rule.example.strip().splitlines()[-1]
    return f"| `{signature.category}` | `{message}` | {_sentence(signature.rule.fix)} |"


def _sentence(template: str) -> str:
    text = fill(template, {name: name.upper() for name in placeholders(template)[0]})
    # Outside code spans, Markdown would take these for tags and emphasis.
    return re.sub(r"(`[^`]*`)|([<*])", lambda found: found[1] or f"\\{found[2]}", text)


if __name__ == "__main__":
    print(render(built_in_signatures()), end="")
