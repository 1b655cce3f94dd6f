"""Turns a table from a user's TOML file into a typed record, or says exactly what is wrong with it."""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from mlconform.errors import InputError, suggest

Record = TypeVar("Record")

_type_info: Callable[[Any], inspect.Type] = cache(inspect.type_info)


def parse_table(table: object, record_type: type[Record], *, where: str, folder: Path) -> Record:
    """Validates `table`. `where` names it in errors, and a relative `Path` is taken from `folder`.

    Keys and fixed choices may be in any letter case, and a dash in a key counts as an underscore.
    """

    def decode_path(wanted: type, value: Any) -> Path:
        if wanted is not Path or not isinstance(value, str) or not value or "\0" in value:
            raise TypeError("Expected a path in quotes")
        try:
            return folder / Path(value).expanduser()
        except RuntimeError:
            raise ValueError(f"The home folder in {value!r} is not known") from None

    canonical = _respell(table, _type_info(record_type), where)
    try:
        return msgspec.convert(canonical, record_type, dec_hook=decode_path)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$.", "`").replace("`object`", "a table").replace("Object", "It is")
        raise InputError(f"{where}: {problem}. Correct that entry.") from None


def spelt(key: str) -> str:
    """A key as the records spell it."""
    return key.strip().lower().replace("-", "_")


def _respell(value: object, wanted: inspect.Type, where: str) -> object:
    if isinstance(wanted, inspect.UnionType):
        for member in wanted.types:
            value = _respell(value, member, where)
    elif isinstance(wanted, inspect.StructType) and isinstance(value, Mapping):
        return _respell_keys(value, wanted, where)
    elif isinstance(wanted, inspect.DictType) and isinstance(value, Mapping):
        return {key: _respell(item, wanted.value_type, f"{where} {key}") for key, item in value.items()}
    elif isinstance(wanted, inspect.CollectionType) and isinstance(value, list):
        return [_respell(item, wanted.item_type, where) for item in value]
    elif isinstance(wanted, inspect.LiteralType) and isinstance(value, str):
        choices = {str(choice).lower(): choice for choice in wanted.values}
        if value.strip().lower() not in choices:
            raise InputError(f"{where}: '{value}' is not known. {suggest(value, map(str, wanted.values))}")
        return choices[value.strip().lower()]
    return value


def _respell_keys(table: Mapping[str, object], wanted: inspect.StructType, where: str) -> dict[str, object]:
    fields = {field.encode_name: field.type for field in wanted.fields}
    respelt: dict[str, object] = {}
    for key, value in table.items():
        name = spelt(key)
        if name not in fields:
            raise InputError(f"{where}: unknown key '{key}'. {suggest(key, fields)}")
        if name in respelt:
            raise InputError(f"{where}: '{name}' is given twice, in two spellings. Keep one.")
        respelt[name] = _respell(value, fields[name], f"{where} {name}")
    return respelt
