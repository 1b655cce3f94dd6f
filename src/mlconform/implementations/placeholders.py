"""The `{placeholders}` in a command's arguments and variables."""

import re
from collections.abc import Iterable, Mapping, Sequence

from mlconform.errors import InputError, suggest

# `${NAME}` is a shell's, and `{{name}}` stands for the text `{name}`.
_PLACEHOLDER = re.compile(r"\{\{(\w+)\}\}|(?<!\$)\{([A-Za-z_]\w*)\}")


def fill(template: Sequence[str], values: Mapping[str, object]) -> list[str]:
    def value_of(found: re.Match[str]) -> str:
        return f"{{{found[1]}}}" if found[1] else str(values.get(found[2], found[0]))

    return [_PLACEHOLDER.sub(value_of, argument) for argument in template]


def fill_variables(variables: Mapping[str, str], values: Mapping[str, object]) -> dict[str, str]:
    """Braces around any other name stay as they are: a variable may well hold a format or a password."""

    def value_of(found: re.Match[str]) -> str:
        return fill([found[0]], values)[0] if (found[1] or found[2]) in values else found[0]

    return {name: _PLACEHOLDER.sub(value_of, text) for name, text in variables.items()}


def used_in(texts: Iterable[str]) -> set[str]:
    return {found[2] for text in texts for found in _PLACEHOLDER.finditer(text) if found[2]}


def require_known(key: str, arguments: Sequence[str], known: Sequence[str]) -> set[str]:
    """Those that the arguments use."""
    used = used_in(arguments)
    if unknown := sorted(used.difference(known)):
        raise InputError(
            f"`{key}` has no placeholder {{{unknown[0]}}}. {suggest(unknown[0], known)} "
            f"For the text itself, write {{{{{unknown[0]}}}}}."
        )
    return used
