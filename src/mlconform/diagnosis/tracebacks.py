"""Python's tracebacks: the exception that ends one, the code that raised it, and the chain that it is in."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from mlconform.diagnosis.lines import BEFORE_BYTES, FRAME, Line

HEADING = "Traceback (most recent call last)"
LINK = re.compile(r"During handling of the above exception|The above exception was the direct cause")
_LINK = re.compile(LINK.pattern.encode())
_EXCEPTION = re.compile(r"[A-Za-z_][\w.<>]*(?:: |:?$)")
# The last frame, its source and carets, and the start of the line after them. Each may have a prefix.
_LAST_FRAME = re.compile(rb'File "[^\n]*\n(?:[^\n]{0,120}?    [^\n]*\n)*')
_LIBRARY = re.compile(r"(?:site|dist)-packages[/\\]|[/\\]lib[/\\]python\d|^<|\.p(?:yx|xi)$")


@dataclass(frozen=True)
class Frame:
    path: str
    line: str
    source: str


def exception_positions(data: bytes, positions: list[int]) -> list[int]:
    """Where the tracebacks that start near these positions may end, since an exception can have any name."""
    heading, found = HEADING.encode(), []
    for position in positions:
        if data.startswith(heading, position):
            following = data.find(heading, position + 1, position + BEFORE_BYTES)
            frame = data.rfind(b'File "', position, following if following > 0 else position + BEFORE_BYTES)
            if frame > 0 and (last := _LAST_FRAME.match(data, frame)) and last.end() < len(data):
                found.append(last.end())
    return found


def is_exception(line: Line) -> bool:
    """Whether the line ends a traceback."""
    frame = line.frame_above
    return frame is not None and line.indent < frame.indent and _EXCEPTION.match(line.message) is not None


def above(exception: Line) -> Iterator[Line]:
    """The lines of its traceback, from the last frame's source up to the heading."""
    for line in exception.earlier():
        if line.indent > exception.indent or HEADING in line.message:
            yield line
        if line.indent <= exception.indent:
            return


def heading_of(exception: Line) -> Line | None:
    return next((line for line in above(exception) if HEADING in line.message), None)


def announcement(exception: Line) -> str:
    """What was printed on the traceback's first line and the one before, which tells why it was printed."""
    start = exception.before.rfind(HEADING.encode())
    lines = exception.before[max(0, start - 400) : max(0, start)].split(b"\n")[-2:]
    return b"".join(lines).decode(errors="replace")


def telling_frame(chain: list[Line]) -> Frame | None:
    """The innermost frame of the program's own code in these exceptions, or failing that of a library."""
    frames = (frame for exception in chain for frame in _frames(exception))
    return min(frames, key=lambda frame: _LIBRARY.search(frame.path) is not None, default=None)


def _frames(exception: Line) -> Iterator[Frame]:
    """Innermost first."""
    source = ""
    for line in above(exception):
        if found := FRAME.match(line.message):
            yield Frame(found["path"], found["line"], source)
        source = "" if found or not line.message.strip("^~ ") else line.message


def are_chained(one: Line, other: Line) -> bool:
    """Whether the later exception was raised while handling the earlier, or one that came of it."""
    first, second = sorted((one, other), key=lambda line: line.offset)
    between = second.before[max(0, len(second.before) - (second.offset - first.offset)) :]
    _, *tracebacks = parts = between.split(HEADING.encode())
    return bool(tracebacks) and all(_LINK.search(part[-600:]) for part in islice(parts, len(tracebacks)))


def is_raised_for(second: Line, first: Line) -> bool:
    """Whether the code that caught the first exception raised the second to report it."""
    if b"direct cause" in second.before[first.offset - second.offset :]:
        return True
    raiser, catcher = list(_frames(second))[:1], list(_frames(first))[-1:]
    return all(
        a.path == b.path and a.source[:5] in ("raise", "") for a, b in zip(raiser, catcher, strict=False)
    )
