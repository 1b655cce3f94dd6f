"""Reads a compiled harness's command line as the real one would, by the flags that its source defines."""

import re
import sys
from pathlib import Path
from types import SimpleNamespace

_DEFINITION = re.compile(r'DEFINE_(\w+)\(\s*(\w+),\s*"?([^",]*)')
_LOGGING_FLAGS = {"v": ("int32", "0")}


def parse_flags(source):
    defined = {name: (kind, default) for kind, name, default in _DEFINITION.findall(Path(source).read_text())}
    defined |= _LOGGING_FLAGS
    values = {name: default for name, (_, default) in defined.items()}
    words = iter(sys.argv[1:])
    for word in words:
        name, equals, value = word.lstrip("-").partition("=")
        if name not in defined:
            sys.exit(f"ERROR: unknown command line flag '{name}'")
        values[name] = value if equals else "true" if defined[name][0] == "bool" else next(words)
    return SimpleNamespace(**{name: int(v) if v.isdecimal() else v for name, v in values.items()})
