"""One line of a log: where it starts and ends, what wraps it, and how seriously it was meant."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Literal

from mlconform.diagnosis.reader import Block
from mlconform.files import WINDOWS_1252

Level = Literal["error", "warning", "info", "unmarked"]

OUR_NOTE = "[mlconform] "
_OUR_NOTES = re.compile(rb"^\[mlconform\] .*", re.M)
REACH_BYTES = 1200  # How much of a line is read on either side of a cue.
BEFORE_BYTES = 24 * 1024  # Enough for a deep traceback.
AFTER_BYTES = 4096
_CONTEXT_BYTES = 8192

# A line that is this long, or is the whole log, may be many lines whose breaks were lost in pasting.
_RUN_ON_BYTES = 1000
_LOST_BREAK = re.compile(
    rb"""\\n
      | [ \t] (?=\d{4}-\d\d-\d\d[T\ ]\d\d:)                            # A timestamp.
      | [ \t] (?=[\[*&(/A-Za-z=]) (?=                                  # What only ever starts a line.
            \[\d\d[\d/-]{6,8}[ T-]\d\d: | \[TensorRT | [IWEF]\d{4}\ \d\d: | INFO:\w | &&&&\  | \[notice
          | \[mlconform\] | Traceback\ \(most | File\ " | During\ handling | make(?:\[\d+\])?:\  | Killed\b
          | Segmentation\ fault | Aborted\b | terminate\ called | CM\ error | Result\ is\ ?: | Collecting\x20
          | Loading\ checkpoint | Successfully\  | /\S{1,200}\ \w+Warning: )
      | (?<![\]:,]) (?<!raise) (?<!WARNING) (?<!ERROR) (?<!\bCUDA) [ \t] (?=  # What may also follow a label.
            \[[IWEF]\]\  | (?:ERROR|WARNING|FATAL|DEPRECATION|fatal|docker|curl|bash|rm|E|srun|slurmstepd):
          | (?:[a-z][\w.]{0,80}\.)? (?:[A-Z]\w{0,40})? (?:Error|Exception): | MemoryError\b
          | \w{0,40}Warning:\  | /\S{1,200}[(:]\d+\)?:\ (?:fatal\ )?error )""",
    re.X,
)

# What CI systems, container engines and launchers put in front of a program's own words.
_PREFIX = re.compile(
    r"""(?:\s*(?:
        (?:[^\t]{1,80}\t){2}(?=\ufeff?\d{4}-)                           # gh run view --log
      | \[?\ufeff?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?\]?(?=\s)
        (?:\ std(?:out|err)\ [FP]|\ \d\d[OE]\+?(?=\s))?                 # Kubernetes, GitLab
      | \[?\d\d:\d\d:\d\d(?:\.\d+)?\]?(?=\s) | \[\s*\d+\.\d+\]          # Jenkins, dmesg
      | [A-Z][a-z]{2}\ [ \d]\d\ \d\d:\d\d:\d\d\ \S+\ [\w.-]+(?:\[\d+\])?:   # syslog
      | [A-Z][a-z]{2}\ [ \d]\d\ \d\d:\d\d:\d\d(?=\s)
      | \d{4}/\d\d/\d\d\ \d\d:\d\d:\d\d(?=\s)                           # Go
      | \d+\.\d\d\.\d{3}\.\d{3}(?=\ [IWE]\ )                            # llama.cpp
      | \[\d{1,2}\](?=\ [^ \d]) | std(?:out|err):(?=\s) | \[(?:mpiexec|proxy[:\d]*)@\S+\]
      | \#\d+(?=\s) | \d+\.\d+(?=\s)                                    # BuildKit
      | [\w.-]{1,60}[-_][\d.]+\s+\|(?=\s)                               # Compose
      | \[(?:rank|default)\d+\]: | \[\d+,\d+\]<std\w+>: | \d{1,4}:(?=\s) | \([\w ]{1,40}\ pid=\d+[^)]{0,40}\)
      | ERROR\ \d\d-\d\d\ \d\d:\d\d:\d\d\ \[?[\w./]+:\d+\]             # vLLM
      | slurmstepd\S*:\ error:\ pyxis:(?=\s\s)                          # enroot's output, under Slurm
      | \{"log":" | >(?=\s) | E(?=\s{3}) | \|(?=\s)
    )){0,4}\s*""",
    re.X,
)
_LEVEL = re.compile(
    r"""(?P<error> \[[EF][\]:] | \b(?:ERROR|FATAL|CRITICAL)\b | ^[EF]\d{4}\  | ^E:?\  | level=(?:error|fatal)
            | \b[Ee]rror[:\]] | :\ [EF]\  | \b[Ff]atal: | \wError: | Exception:
            | ^(?:ERRO|FATA)\[ | \[(?:FAIL|E\d{3,4}\ ) | ^(?:error|critical)\ {2,}\w | \bError\ Code\ \d+:
            | NCCL\ WARN\ (?:\[[\w ]+\]\ )?                              # NCCL has no higher level.
              (?:Error | Cuda\ failure | NET/\w+\ ?:\ Got | Failed\ to\ execute | nvml\w+\(\)\ failed
                | Mismatch | Call\ to\ (?!ibv_open|ibv_get)\w+\ failed)
            | \[W:onnxruntime[^]]*\]\ \[[\d :-]+ERROR\] )               # TensorRT's error, passed on.
      | (?P<warning> \[W[\]: \d] | (?<![=/-])\bWARN(?:ING)?\b | -WARNING\ \*\*
            | ^W\d{4}\  | (?:^W:?|:\ W)\  | level=warn | ^warn(?:ing)?\ +(?=\w) | ^CMake\ (?:\w+\ )?Warning
            | [Ww]arning(?:\ \#[\w-]+)?\ ?[:\]] | ^DEPRECATION | ^\[notice\] | ^(?:hint|note|NOTE|Note):
            | :\ note: | \bNOTICE\ ?: | ^warnings\.warn | ^\[nltk_data\] )
      | (?P<info> \[[IVD][\]:] | (?<![=/-])\b(?:INFO|DEBUG|VERBOSE|TRACE)\b(?![=/]) | \[(?:info|debug)\]
            | ^I\d{4}\  | ^I\ (?=\S+\.cc:|(?:\w+\ +)?\w+:) | :\ I\  | level=(?:info|debug)
            | ^DEBU\[ | ^info\ {1,5}(?=\w) )""",
    re.X,
)
_LEVEL_REACH = 240
_OPEN_WARNING = re.compile(rb"[a-z]Warning: [^\n]+: ?\r?\n\Z")  # Python's, with its reason on the next line.
# Source code, commands and model output quote error messages without anything having gone wrong.
_QUOTATION = re.compile(
    r"""(?:raise|except|assert|throw|return|def|class|import|echo|printf|grep|RUN|//|\+{1,4}|\$)\s
      | \#+\s(?!Out\ of\ bounds)                                        # Not the verdict of NCCL's tests
      | (?:HEAD\ is\ now\ at\ |Previous\ HEAD\ position\ was\ |\[[\w/.-]+\ (?:\(root-commit\)\ )?)?
        (?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{7,12}\]?\ \w                   # The subject of a commit
      | (?:if|elif)\s.*(?::|\{|then|fi|\\)$ | from\s\S+\simport\s | f?["'].*["'][,)]*$
      | (?:print|(?:self\.)?_?log\w*\.\w+)\(
      | File\s" | │[\s❱]+(?:\d+\s|[/│╭]) | \d+\s+\|\s                   # Tracebacks and compilers
      | (?:Step|STEP)\s\d+/\d+ | (?:=>\s(?:CACHED\s)?)?\[[\w -]*\d+/\d+\]\sRUN\s
      | (?:Prompt|Input|Output|Generated\stext|Response|Question|Answer)(?:\s\[[^]]*\]|\s\d+)?:\s
      | (?:\S+::\S+\s)?(?:PASSED|SKIPPED|XFAIL)\b""",
    re.X,
)
FRAME = re.compile(r'File "(?P<path>[^"]+)", line (?P<line>\d+)')
_PIP_GUTTER = tuple("\N{MULTIPLICATION SIGN}│╰")
_LONGEST_SOURCE = 6  # Python shows this many lines under a frame, at most.


@dataclass(frozen=True)
class Line:
    number: int
    offset: int
    raw: bytes
    before: bytes = b""
    after: bytes = b""
    follows_skipped: bool = False  # Lines just before it were passed over, in a flood of matches.
    is_fragment: bool = False  # Cut from a run-on line, so where it ends is a guess.

    @cached_property
    def text(self) -> str:
        return decode(self.raw).strip()

    @cached_property
    def _prefix(self) -> str:
        found = _PREFIX.match(decode(self.raw).rstrip() + " ")
        return found[0] if found and self.text else ""

    @cached_property
    def message(self) -> str:
        """The program's own words."""
        return decode(self.raw).rstrip()[len(self._prefix) :]

    @property
    def indent(self) -> int:
        """The space that ends a prefix does not count, and the signs in pip's margin do."""
        margin = self._prefix.rstrip()
        spaces = self._prefix[len(margin) :].expandtabs()
        return max(0, len(spaces) - bool(margin)) + self.message.startswith(_PIP_GUTTER)

    @cached_property
    def level(self) -> Level:
        marker = _LEVEL.search(self.message, 0, _LEVEL_REACH)
        if not marker:
            return "warning" if _OPEN_WARNING.search(self.before[-_LEVEL_REACH:]) else "unmarked"
        if marker["error"]:
            return "error"
        return "warning" if marker["warning"] else "info"

    @cached_property
    def is_quotation(self) -> bool:
        if self.is_fragment and self.message.startswith('File "'):
            return not re.search(r", in \S+ [\w.]+: ", self.message)  # The exception may have run into it.
        if self.message.startswith(OUR_NOTE) or _QUOTATION.match(self.message):
            return True
        return self.frame_above is not None and self.frame_above.indent < self.indent

    @cached_property
    def frame_above(self) -> "Line | None":
        """The frame of a Python traceback that this line follows, with only its source between."""
        if b'File "' not in self.before[-REACH_BYTES:]:
            return None
        between: list[int] = []
        for line in islice(self.earlier(), _LONGEST_SOURCE + 1):
            if FRAME.match(line.message):
                return line if all(indent > line.indent for indent in between) else None
            if not line.indent:
                break
            between.append(line.indent)
        return None

    @cached_property
    def text_before(self) -> str:
        return self._theirs(self.before[-_CONTEXT_BYTES:])

    @cached_property
    def text_after(self) -> str:
        return self._theirs(self.after)

    def _theirs(self, raw: bytes) -> str:
        raw = _OUR_NOTES.sub(b"", raw) if OUR_NOTE.encode() in raw else raw
        raw = _LOST_BREAK.sub(b"\n", raw) if self.is_fragment else raw
        return decode(raw).replace("\r\n", "\n").replace("\r", "\n")

    def earlier(self) -> Iterator["Line"]:
        """The lines before this one that have something on them that is not ours, nearest first."""
        text, number = self.before + self.raw + self.after, self.number
        end = self.before.rfind(b"\n")
        while end >= 0:
            start, number = text.rfind(b"\n", 0, end) + 1, number - 1
            yield from self._neighbour(text, start, end, number)
            end = start - 1

    def later(self) -> Iterator["Line"]:
        text, number = self.before + self.raw + self.after, self.number
        start = text.find(b"\n", len(self.before) + len(self.raw)) + 1
        while start:
            end, number = text.find(b"\n", start), number + 1
            yield from self._neighbour(text, start, len(text) if end < 0 else end, number)
            start = end + 1

    def _neighbour(self, text: bytes, start: int, end: int, number: int) -> Iterator["Line"]:
        raw = text[start:end].rstrip()
        start, end = start + raw.rfind(b"\r") + 1, start + len(raw)
        end = min(end, start + 2 * REACH_BYTES)
        offset = self.offset - len(self.before) + start
        line = Line(number, offset, text[start:end], text[:start], text[end : end + AFTER_BYTES])
        if line.message and not line.message.startswith(OUR_NOTE):
            yield line


def decode(raw: bytes) -> str:
    return raw.decode(errors=WINDOWS_1252)


def lines_of(text: bytes) -> Iterator[Line]:
    return Line(0, 0, b"", after=b"\n" + text).later()


def lines_at(block: Block, positions: Iterable[int], *, sampled: bool) -> Iterator[Line]:
    """The lines that hold these ascending positions, each once."""
    data = block.data
    number, counted, end = block.first_line, 0, 0
    is_pasted = block.offset == 0 and block.is_last and b"\n" not in data.strip()
    for position in positions:
        position += data[position] in b" \t"  # A cue may start with the space that stands for a lost break.
        if position < end:
            continue
        start, end = _bounds(data, position)
        is_fragment = is_pasted or end - start > _RUN_ON_BYTES or data.startswith(b'{"log":', start)
        if is_fragment:
            start, end = _part_of_run_on(data, start, end, position)
        number, counted = number + data.count(b"\n", counted, position), position
        before, after = data[max(0, start - BEFORE_BYTES) : start], data[end : end + AFTER_BYTES]
        yield Line(number, block.offset + start, data[start:end], before, after, sampled, is_fragment)


def end_of(block: Block) -> Line:
    """An empty line just past the last block."""
    data = block.data.rstrip() + b"\n"
    return Line(block.first_line + data.count(b"\n"), block.offset + len(data), b"", data[-BEFORE_BYTES:])


def _bounds(data: bytes, position: int) -> tuple[int, int]:
    """A carriage return ends a line too, since a progress bar redraws itself with one."""
    start, end = max(0, position - REACH_BYTES), min(len(data), position + REACH_BYTES)
    for ending in b"\n\r":
        start = data.rfind(ending, start, position) + 1 or start
        if (found := data.find(ending, position, end)) >= 0:
            end = found
    return start, end


def _part_of_run_on(data: bytes, start: int, end: int, position: int) -> tuple[int, int]:
    if data.startswith(OUR_NOTE.encode(), start):
        return start, end
    breaks = [found.span() for found in _LOST_BREAK.finditer(data, start, end)]
    index = bisect_right(breaks, (position, position))
    start = min(breaks[index - 1][1], position) if index else start
    return start, max(breaks[index][0], position + 1) if index < len(breaks) else end
