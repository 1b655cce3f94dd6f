"""Types for the flags of both fronts. Each raises `argparse.ArgumentTypeError` with the way out."""

import argparse
import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import get_args

from mlconform.errors import suggest

_SECONDS_IN = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def absolute_path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 - Path's raises for an unknown user.


def comma_list(text: str) -> list[str]:
    if names := [name.strip() for name in text.split(",") if name.strip()]:
        return names
    raise argparse.ArgumentTypeError("it names nothing; give a name, or leave the flag out")


def number(convert: Callable[[str], float], lowest: float, highest: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = convert(text)
        except ValueError:
            value = math.nan
        if not lowest <= value <= highest:
            kind = "whole number" if convert is int else "number"
            limits = f"from {lowest:,g} to {highest:,.0f}"
            raise argparse.ArgumentTypeError(f"{text[:40]!r} is not a {kind} {limits}")
        return value

    return parse


def seconds(text: str) -> float:
    if match := re.fullmatch(r"([\d.]+) ?([smhd]?)", text.strip().lower()):
        return float(match[1]) * _SECONDS_IN[match[2]]
    raise argparse.ArgumentTypeError(f"'{text}' is not a time. Write seconds, or 90s, 45m or 8h")


def choice(literal: object) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in get_args(literal):
            raise argparse.ArgumentTypeError(f"'{text}' is not known. {suggest(text, get_args(literal))}")
        return text.lower()

    return parse


def one_or_more(parse: Callable[[str], object]) -> Callable[[str], object]:
    """One value stays as it is. Several are joined by commas again, each once, since xdist must send them."""

    def parse_each(text: str) -> object:
        first, *others = dict.fromkeys(map(parse, comma_list(text)))
        return ",".join(map(str, [first, *others])) if others else first

    return parse_each


def weights(text: str) -> str:
    """`MODEL=SOURCE`, with a folder made absolute. Anything else is taken for a hub id."""
    model, _, source = text.partition("=")
    if not model or not source:
        raise argparse.ArgumentTypeError(f"'{text}' is not MODEL=FOLDER_OR_HUB_ID")
    is_folder = source.startswith(("~", ".")) or os.path.exists(source)  # noqa: PTH110 - never raises.
    return f"{model}={absolute_path(source) if is_folder else source}"


positive_count = number(int, 1, 1_000_000)
duration = number(seconds, 0.001, 30 * 86400)
age = number(seconds, 1, 36_500 * 86400)
slowdown = number(lambda text: float(text.lower().removesuffix("x")), 1.01, 1_000_000)
