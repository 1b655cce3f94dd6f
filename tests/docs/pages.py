"""The manual's pages, their fenced blocks, and the commands in those."""

import re
import shlex
import textwrap
from dataclasses import dataclass

from tests.support.suite import CHECKOUT

PAGES = sorted(
    str(path.relative_to(CHECKOUT))
    for pattern in ("*.md", "docs/*.md", "examples/*/*.md", "reports/README.md")
    for path in CHECKOUT.glob(pattern)
)
TUTORIAL = "docs/tutorial.md"

_FENCED = re.compile(
    r"^ *(?P<fence>`{3,}|~{3,}) *(?P<language>\w*).*\n(?P<text>(?:.*\n)*?) *(?P=fence) *$", re.M
)
_REDIRECTION = re.compile(r"(?<=\s)\d?>>?(?:&\d| *\S+)")


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"


@dataclass(frozen=True)
class Command:
    variables: tuple[str, ...]  # Each `NAME=value` before the program.
    words: tuple[str, ...]

    @property
    def program(self):
        return self.words[0].rpartition("/")[2]

    @property
    def arguments(self):
        return self.words[1:]

    def __str__(self):
        return shlex.join([self.program, *self.arguments])


def blocks_in(page, text):
    return [
        Block(page, text.count("\n", 0, found.start()) + 1, found["language"], textwrap.dedent(found["text"]))
        for found in _FENCED.finditer(text)
    ]


def blocks_of(*pages):
    return [block for page in pages for block in blocks_in(page, (CHECKOUT / page).read_text())]


def block_with(page, text):
    found = [block for block in blocks_of(page) if text in block.text]
    assert len(found) == 1, f"{len(found)} blocks of {page} contain {text!r}"
    return found[0]


def prose_of(page):
    return _FENCED.sub("", (CHECKOUT / page).read_text())


def commands_in(script):
    """Each simple command, without its comment and its redirections."""
    found = []
    for line in script.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(_REDIRECTION.sub("", line), posix=True, punctuation_chars="&|;")
        lexer.whitespace_split = True
        variables, words = [], []
        for word in (*lexer, ";"):
            if word in ("&&", "||", "|", ";", "&"):
                found += [Command(tuple(variables), tuple(words))] if words else []
                variables, words = [], []
            else:
                (variables if not words and re.match(r"\w+=", word) else words).append(word)
    return found


def exchanges_in(block):
    """Of a `console` block: each line that is typed, with the output that is shown below it."""
    before, *parts = re.split(r"^\$ ((?:.*\\\n)*.*)\n", block.text, flags=re.M)
    assert not before, f"{block} must begin with `$ `"
    return list(zip(parts[::2], parts[1::2], strict=True))


def script_of(block):
    """The shell lines of a block, or none if its language has none."""
    if block.language == "console":
        return "\n".join(typed for typed, _ in exchanges_in(block))
    if block.language == "ini":
        return "\n".join(re.findall(r"^Exec\w+=(.*)", block.text, flags=re.M))
    if block.language == "crontab":
        return re.sub(r"^(?:[\d*/,-]+ +){5}", "", block.text, flags=re.M)
    return block.text if block.language == "sh" else ""


def shows(shown, printed):
    """Whether the output is as shown. `...` stands for anything, and line breaks and times may differ."""

    def steady(text):
        text = re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d UTC", "WHEN", " ".join(text.split()))
        return re.sub(r"\d+ deselected in [\d.]+s(?: \([\d:]+\))?", "REST", text)

    parts = (re.escape(part.strip()) for part in re.split(r"(?<!\S)\.\.\.(?!\S)", steady(shown)))
    return re.fullmatch(r"(?: | .* |^.* | .*$|^|$)".join(parts), steady(printed)) is not None
