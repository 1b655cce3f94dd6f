"""How subcommands print: as JSON, or as text of the right width."""

import argparse
import io
import os
import shutil
import sys
from typing import Any

import msgspec

from mlconform.files import encode_json

_NARROWEST = 40
_UNWRAPPED = 10_000


def output_width() -> int:
    """The terminal's. In a pipe nothing is wrapped, so that grep finds whole messages."""
    return max(_NARROWEST, shutil.get_terminal_size((_UNWRAPPED, 0)).columns)


def wants_color() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def add_json_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def reconfigure_output(**settings: Any) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(**settings)


def print_json(result: object) -> None:
    reconfigure_output(encoding="utf-8")  # JSON has no other, whatever the locale.
    print(msgspec.json.format(encode_json(result)).decode())
