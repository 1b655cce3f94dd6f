"""An error's whole message, which may run over lines, hold other errors, and give advice."""

import re
from itertools import islice, takewhile

from mlconform.diagnosis import tracebacks
from mlconform.diagnosis.lines import Line
from mlconform.diagnosis.survival import RETRY, is_work

MOST_LINES = 16
_GOES_ON = re.compile(r"[a-z]+[ ,.]")  # A plain word, and not the name of a program with a colon after it.
_LOGGER = re.compile(r"^\S+ *: *\d+ [A-Z]+ ?\] -? ?")  # What is left of it without its time.
# What follows a message and is no part of it: another program's words, a stack, or a page of help.
_FOREIGN = re.compile(
    r"""\w*make(?:\[\d+\])?:\  | \S+:\ line\ \d+: | \[ | \+?[-=^*+]{5} | "{3} | [Uu]sage: | terminate\ called
      | \#?\d+\s+0x | frame\ \#\d | Call\ Stack | File\ " | Exception\ (?:raised\ from|ignored|in\ thread)
      | %\ Total | Process\ \S+:$ | During\ handling | The\ above\ exception | (?:Original\ )?Traceback""",
    re.X,
)
_RANK = re.compile(r"^(?:\[(?:rank|default)\d+\]|\[\d+,\d+\]|\d+: |\([\w ]+ pid=\d+)")
_SENTENCE_END = re.compile(
    r"(?<=[\w`'\")\]][.!?])(?<!e\.g\.)(?<!i\.e\.)\s+(?=[A-Z])|\n(?=[A-Z][a-z]+ |hint: )"
)
_LABEL = re.compile(r"^.*?(?:Error|Exception|ERROR|error)\]?: +")
_VERB = (
    "(?:(?:re-?)?(?:try|use|run|set|install|build)|up(?:grade|date)|(?:de|in)crease|reduce|lower|make sure"
    "|ensure|consider|check|pass|specify|provide|add|remove|download|enable|disable|choose|call|tell)"
)
_ADVICE = re.compile(
    rf"^(?:hint: )?{_VERB} (?!fail|error|attempt|of\b|[\d:])|^(?:To|If) .*[,:] (?:then )?{_VERB}\b|\bplease\b"
    r"|\btry (?:\w+ing|to)\b|\byou (?:can|may|might|should|must|need|have to) |\b(?:have|maybe) you\b"
    r"|\bdid you (?:mean|forget)|\bchoose from\b",
    re.I,
)
# Said with every error of a tool, whatever its cause.
_STOCK_ADVICE = re.compile(
    r"\b(?:file|open|report|submit)\b.{0,20}\b(?:issue|bug)"
    r"|(?:see|check|look) .*\b(?:logs?|above|trace)\b|from_tf=True"
    r"|CUDA_LAUNCH_BLOCKING|TORCH_USE_CUDA_DSA|To rerun|Run Build Command"
    r"|for (?:more|further) (?:info|detail)|upgrade pip|enable traceback",
    re.I,
)


def whole(line: Line) -> list[Line]:
    """The line, and those after it that belong to its message."""
    lines = [line]
    for following in islice(line.later(), MOST_LINES if line.raw and not line.is_fragment else 0):
        if not _continues(lines, following):
            break
        lines.append(following)
    return lines


def _continues(lines: list[Line], following: Line) -> bool:
    first, latest, said = lines[0], lines[-1].message, following.message
    if (
        _FOREIGN.match(said)
        or RETRY.search(said)
        or _RANK.findall(following.text) != _RANK.findall(first.text)
    ):
        return False
    # git's advice and a server's answer belong to the error too, though they are not set in.
    if following.indent > first.indent or said.startswith(("hint: ", '{"')):
        return True
    if following.level != "unmarked" or following.indent < first.indent or is_work(following):
        return False
    is_open = latest.endswith((":", ",")) or (_GOES_ON.match(said) and not latest.endswith((".", "!")))
    return bool(is_open or tracebacks.is_exception(first) or _ADVICE.search(said))


def message_at(line: Line) -> str:
    return text_of(whole(line))


def text_of(lines: list[Line]) -> str:
    return "\n".join(_LOGGER.sub("", line.message) for line in lines if line.message.strip("^~| "))


def encloses(outer: Line, inner: Line) -> bool:
    """Whether `inner` is set in under `outer`, as pip and CMake show the output of what they ran."""
    if inner.number <= outer.number or inner.indent <= outer.indent:
        return False
    between = list(takewhile(lambda line: line.number > outer.number, inner.earlier()))
    return all(line.indent >= max(1, outer.indent) for line in between)


def advice_in(message: str) -> list[str]:
    """The sentences in which the tool says what to do."""
    first, *rest = (_LABEL.sub("", " ".join(each.split())) for each in _SENTENCE_END.split(message))
    # The first says what went wrong, even where it starts like an order: "Set changed size".
    advice = [first] * bool(_ADVICE.search(f"- {first}")) + [each for each in rest if _ADVICE.search(each)]
    return [each for each in advice if not _STOCK_ADVICE.search(each)]
