"""Finds secrets by their shape, as in `HF_TOKEN=...`, in logs that may be gigabytes long.

A pattern costs microseconds on each line that it is tried on, and a harness may print "tokens" on every one.
So each shape also has signs, which are quick to search a whole text for, and only lines with them are tried.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping

# The text of a sign, in lower case, is one of the keys (its cues) followed by that key's regular expression.
# `re` skips through a text quickly only to a fixed start, in one case. What precedes a cue is looked back at.
Sign = Mapping[str, str]
Span = tuple[int, int]  # A start and an end.

_LONGEST_KEYWORD = 64


class Shape:
    """The pattern keeps its group 1, and the rest is the secret. Whatever it matches shows all the signs."""

    def __init__(self, pattern: str, *signs: Sign) -> None:
        self.pattern = pattern
        self.signs = signs

    def secrets_in(self, line: str) -> Iterator[Span]:
        """They may overlap."""
        search, offset = re.compile(self.pattern).search, 0
        for piece in line.split("\0"):  # A NUL ends a value, as in a copy of a process's variables.
            start = 0
            while found := search(piece, start):
                yield offset + found.end(1), offset + found.end()
                # What was taken for a secret may end in the next one's keyword: `credentials: token: ...`.
                start = max(found.start() + 1, found.end(1), found.end() - _LONGEST_KEYWORD)
            offset += len(piece) + 1


def _after(words: Iterable[str], rest: str) -> str:
    """Looks back for the end of one of the words, as `re` looks back only by a fixed length."""
    return f"(?<=(?:{'|'.join(word[-3:] for word in words)}){rest})"


_PLAIN_WORDS = (
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "credential",
    "credentials",
    "jwt",
    "auth_config",
)
_KINDS_OF_KEY = ("api", "access", "secret", "private", "license")
WORDS = f"{'|'.join(_PLAIN_WORDS)}|(?:{'|'.join(_KINDS_OF_KEY)})[_-]?key"


def _word_before(sequel: str) -> Sign:
    of_a_kind = f"(?:{_after(_KINDS_OF_KEY, 'key')}|{_after(_KINDS_OF_KEY, '[_-]key')})"
    return {**dict.fromkeys(_PLAIN_WORDS, sequel), "key": of_a_kind + sequel}


def _not_of_a_model(word: str = "") -> str:
    """Phrases such as "pad_token" and "first token" are the daily vocabulary of language models."""
    of_one_length = ("first", "output", "pad|eos|bos|unk|per", "next", "unexpected")
    return "".join(f"(?<!(?:{leads})[_ ]{word})" for leads in of_one_length)


_IS = r"\\?[\"']?[ \t]{0,3}[=:][ \t]{0,3}\\?[\"']?"
_NO_SETTING = r"(?![\d.]{1,12}(?![\w.]|[-+/=~]+\w)|none\b|true\b|false\b|null\b|[:$<{*])[^\s\"'\\,;&]{4,}"
_FLAG = rf"[\w.-]{{0,40}}(?:{WORDS})"
_NEXT_WORD = r"[\"']?,?[ \t]+[\"']?"
_NO_FLAG = r"(?!-)[^\s\"']{4,}"
_AUTH_IS = r"\\{0,8}[\"']: ?\\{0,8}[\"']"
_PARAMETER = rf"(?:amp;)?(?:[\w-]{{0,40}}(?:{WORDS})|key|auth)="
_HEADERS = ("private", "job", "deploy", "auth")
_SCHEME = r"[\"']?: ?[\"']?(?:basic|token) "

# Parts of a command, as a shell or a Python list shows it. A value in quotes may have spaces.
_LOG_IN = "docker|podman|buildah|skopeo|nerdctl|oras|registry|remote|az|oc"
_ARGUMENTS = r"(?:[^|;&\n]|&(?!&)){0,1000}?[ \t][\"']?"
_GAP = r"(?:[\"']?,?[ \t]+|=)?[\"']?"
_VALUE = r"(?:[^\"'\n]{1,200}(?=[\"'](?:[\s,\])]|$))|[^\s\"']+)"

SHAPES = (
    Shape(
        rf"(?i)({_not_of_a_model()}(?:{WORDS}){_IS})(?:basic )?{_NO_SETTING}",
        {
            **_word_before(_IS + _NO_SETTING),
            "token": rf"(?={_IS}){_not_of_a_model('token')}{_IS}{_NO_SETTING}",
        },
    ),
    Shape(
        rf"(?i)(--{_FLAG}{_NEXT_WORD})(?:basic )?{_NO_FLAG}",
        _word_before(_NEXT_WORD + _NO_FLAG),
        {"--": rf"(?!-){_FLAG}{_NEXT_WORD}{_NO_FLAG}"},
    ),
    Shape(rf"(?i)([\"']auth{_AUTH_IS})[\w+/=-]{{8,}}", {"auth": rf"{_AUTH_IS}[\w+/=-]{{8}}"}),
    Shape(r"()\beyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*", {".eyj": ""}),
    # In an address or a header even a number is a secret, where elsewhere it would be a count.
    Shape(
        rf"(?i)([?&]{_PARAMETER})(?![$<{{*])[^\s&\"'\\]+",
        dict.fromkeys("?&", _PARAMETER),
        dict.fromkeys((*_PLAIN_WORDS, "key", "auth"), "="),
    ),
    Shape(
        rf"(?i)((?:{'|'.join(_HEADERS)})-token: ?)(?![$<{{*])[^\s\"'\\]+",
        {"-token:": _after(_HEADERS, "-token:")},
    ),
    # These flags mean something else to other programs: `docker run -u 1000:1000 -p 80:80`.
    Shape(
        rf"(\bcurl\b.{{0,1000}}?[ \t][\"']?(?:-[A-Za-z]{{0,4}}[uU]|--(?:proxy-)?user)"
        rf"{_GAP}[^\s:\"']*:){_VALUE}",
        {"curl": r"\b"},
        {"-": r"(?<=[ \t\"']-)(?:[a-z]{0,4}u|-(?:proxy-)?user)"},
    ),
    Shape(
        rf"(\b(?:{_LOG_IN})\b[^|;&]{{0,200}}?[\"' ]login\b{_ARGUMENTS}-p{_GAP})(?!-){_VALUE}",
        {"login": r"\b"},
        {"-p": r"(?<=[ \t\"']-p)"},
    ),
    # Logs are masked line by line, and a command may go on in the next.
    Shape(
        rf"^([ \t]+(?:-u|--user) [\"']?[A-Za-z$][^\s:\"']*:){_VALUE}",
        dict.fromkeys(("-u ", "--user "), r"[\"']?[a-z$][^\s:\"']*:"),
    ),
    Shape(
        r"^([ \t]+-p [\"']?)(?![\d.:]+\s|[\d.:]+$|[A-Z_]+\b|[-/<])\S+(?=(?: \S+){0,2}\s*$)",
        {"-p ": r"(?<=[ \t]-p )(?<!\w.-p )"},
    ),
    Shape(rf"(\bsshpass[\"',]* [\"']?-p{_GAP}){_VALUE}", {"sshpass": ""}),
    Shape(r"(?i)(bearer )[\w.~+/=-]{8,}", {"bearer ": r"[\w.~+/=-]{8}"}),
    Shape(rf"(?i)(authorization{_SCHEME})[\w.~+/=-]+", {"authorization": _SCHEME}),
    Shape(r"(://[^\s/:@]{0,200}:)[^\s/]{1,500}(?=@)", {"://": r"[^\s/]{2,701}@"}, {"@": ""}),
    Shape(r"(://)[\w-]{20,500}(?=@)", {"://": r"[\w-]{20,500}@"}, {"@": ""}),
    Shape(r"(?i)([?&](?:x-amz-|x-goog-)?sig(?:nature)?=)[^\s&\"']+", {"sig": r"(?<=[?&-]sig)(?:nature)?="}),
    Shape(
        r"()\b(?:hf_[A-Za-z0-9]{20,}|gh[posu]_[A-Za-z0-9]{20,}|github_pat_\w{20,}"
        r"|(?:glpat|nvapi|xox[abp])-[\w-]{16,}|AKIA[0-9A-Z]{16})",
        {
            **dict.fromkeys(("hf_", "ghp_", "gho_", "ghs_", "ghu_"), "[a-z0-9]{20}"),
            **dict.fromkeys(("github_pat_", "glpat-", "nvapi-", "akia", "xox"), r"[\w-]{16}"),
        },
    ),
)
_CUES = frozenset(cue for shape in SHAPES for sign in shape.signs for cue in sign)


def mask_shapes(text: str, mask: Callable[[str], str]) -> str:
    """Every shape reads the unmasked text, as one's secret may be another's keyword: `token: Bearer ...`."""
    pieces, done = [], 0
    for start, end in _joined(_secrets_in(text)):
        pieces += [text[done:start], mask(text[start:end])]
        done = end
    return "".join([*pieces, text[done:]])


def _secrets_in(text: str) -> Iterator[Span]:
    folded = _fold(text)
    cues = {cue for cue in _CUES if cue in folded}
    for shape in SHAPES if cues else ():
        if not any(map(cues.isdisjoint, shape.signs)):
            for first, last in _lines_to_try(shape, folded, cues):
                yield from ((first + start, first + end) for start, end in shape.secrets_in(text[first:last]))


def _joined(spans: Iterable[Span]) -> list[Span]:
    """In order, with those that overlap made one."""
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


def _fold(text: str) -> str:
    """In lower case, with each character in its place. To `re`, three more letters are an i or an s."""
    return text.replace("\u0130", "i").replace("\u0131", "i").replace("\u017f", "s").lower()


def _lines_to_try(shape: Shape, folded: str, cues: set[str]) -> list[Span]:
    """The start and end of each line with the first sign, unless another sign is nowhere in the text."""
    signs = [[re.compile(re.escape(cue) + sign[cue]) for cue in cues & sign.keys()] for sign in shape.signs]
    if not all(any(form.search(folded) for form in forms) for forms in signs):
        return []
    return sorted({line for form in signs[0] for line in _lines_with(form, folded)})


def _lines_with(form: re.Pattern[str], text: str) -> Iterator[Span]:
    end = 0
    while found := form.search(text, end):
        if (end := text.find("\n", found.start())) < 0:
            end = len(text)
        yield text.rfind("\n", 0, found.start()) + 1, end
