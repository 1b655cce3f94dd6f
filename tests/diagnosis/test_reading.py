"""However a log was saved, wrapped or pasted, it gets the same answer at the same line."""

import bz2
import gzip
import json
import lzma
import random
import re
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlconform.diagnosis import explain, matching, reader
from mlconform.diagnosis.loading import built_in_signatures
from mlconform.diagnosis.prefilter import FIRST_RATION
from mlconform.diagnosis.quoting import LONGEST_EVIDENCE
from mlconform.errors import InputError
from mlconform.records import CATEGORIES
from tests.diagnosis.logs import DISK_FULL, MAKE_FAILED, OUT_OF_MEMORY, VALID, diagnose, progress, traceback

FAILED = "\n".join(
    [
        "[03/01/2025-10:00:00] [TRT] [W] Skipping tactic 3: CUDA error: out of memory",
        "rm: cannot remove 'a.out': No such file or directory",
        traceback("KeyError: 'MLC_DATASET_PATH'", source='raise KeyError("No space left on device")'),
        MAKE_FAILED,
        "",
    ]
)
KILLED = f"{progress(3)}\nKilled\n{MAKE_FAILED}\n"
HEALTHY = f"UserWarning: libpng.so: cannot open shared object file\nERROR: no cache yet\n{VALID}\n"
LOGS = [(FAILED, "automation", 6), (KILLED, "host-memory", 4), (HEALTHY, "none", 4)]


def per_line(template):
    return lambda text: "".join(template.format(line) + "\n" for line in text.splitlines()).encode()


SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "doubled-cr": lambda text: text.replace("\n", "\r\r\n").encode(),
    "no-final-newline": lambda text: text.rstrip().encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-without-bom": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "latin-1": lambda text: text.replace("\n", " \n").replace("a.out", "é.out").encode("latin-1"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip-in-two-members": lambda text: gzip.compress(text[:99].encode()) + gzip.compress(text[99:].encode()),
    "gzip-cut-off": lambda text: gzip.compress(text.encode())[:-8],
    "gzip-of-utf-16": lambda text: gzip.compress(text.encode("utf-16")),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
    "hole-of-nuls": lambda text: bytes(5000) + text.encode(),
    "colour": per_line("\x1b[1;31m{}\x1b[0m\x1b[K"),
    "colour-inside-words": lambda text: text.replace("e", "\x1b[35me\x1b[m").encode(),
    "colour-from-a-browser": per_line("\ufffd[91m{}\ufffd[0m"),
    "no-break-spaces": lambda text: text.replace(" ", "\N{NO-BREAK SPACE}").encode(),
    "window-title": per_line("\x1b]0;user@host\x07{}"),
    "progress-bar": per_line(" 10%|#  | 1/9\r 20%|## | 2/9\r{}"),
    "github": per_line("2025-03-01T10:00:00.1234567Z {}"),
    "github-cli": per_line("build\tRun the suite\t2025-03-01T10:00:00.1234567Z {}"),
    "gitlab": per_line("2025-03-01T10:00:00.123456Z 01E {}"),
    "jenkins": per_line("[2025-03-01T10:00:00.123Z] {}"),
    "clock": per_line("10:00:00  {}"),
    "kubernetes": per_line("2025-03-01T10:00:00.123456789Z stderr F {}"),
    "syslog": per_line("Mar  1 10:00:00 gpu3 run.sh[812]: {}"),
    "buildkit": per_line("#14 166.0 {}"),
    "buildkit-in-github": per_line("2025-03-01T10:00:00.1Z #14 166.0 {}"),
    "compose": per_line("harness-1  | {}"),
    "srun": per_line(" 0: {}"),
    "torchrun": per_line("[rank0]: {}"),
    "mpirun": per_line("[1,0]<stderr>:{}"),
    "quoted": per_line("> {}"),
    "docker-json": lambda text: "".join(
        json.dumps({"log": line + "\n", "stream": "stderr"}, separators=(",", ":")) + "\n"
        for line in text.splitlines()
    ).encode(),
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize(("log", "category", "line"), LOGS, ids=[log[1] for log in LOGS])
def test_the_form_does_not_matter(form, log, category, line):
    found = diagnose(SAVED[form](log))
    assert (found.category, found.evidence[0].line) == (category, line)


@pytest.mark.parametrize("joint", [" ", "\\n"], ids=["spaces", "escapes"])
@pytest.mark.parametrize(("log", "category", "_"), LOGS, ids=[log[1] for log in LOGS])
def test_pasted_as_one_line(joint, log, category, _):
    found = diagnose(log.replace("\n", joint).encode())
    assert (found.category, found.evidence[0].line) == (category, 1)


def test_a_message_is_found_wherever_a_block_ends(monkeypatch):
    monkeypatch.setattr(reader, "BLOCK_BYTES", 2 * reader.MARGIN_BYTES)
    message = b"OSError: No space \x1b[31mleft\x1b[0m on device"
    for shift in range(len(message) + 2):
        lines, rest = divmod(reader.BLOCK_BYTES - shift, 10)
        log = b"." * rest + b"123456789\n" * lines + message + b"\n" + b"123456789\n" * 9000
        [evidence] = diagnose(log).evidence
        assert (evidence.line, evidence.text) == (lines + 1, "OSError: No space left on device")


def test_the_middle_of_an_enormous_line_is_quoted_around_the_error():
    found = diagnose("first", "x " * 2_000_000 + OUT_OF_MEMORY + " y" * 2_000_000, "last")
    [evidence] = found.evidence
    assert (found.category, evidence.line) == ("gpu-memory", 2)
    assert "CUDA out of memory" in evidence.text
    assert len(evidence.text) <= LONGEST_EVIDENCE


@pytest.mark.parametrize(
    "noise", ["[W] tactic {} failed: out of memory\n", "ERROR: request {} is odd\n", "Killed\n"]
)
def test_a_flood_hides_nothing_and_is_not_read_line_by_line(noise, monkeypatch):
    read, match = [], matching.Matcher.match
    monkeypatch.setattr(matching.Matcher, "match", lambda self, line: read.append(1) or match(self, line))
    flood = "".join(noise.format(n) for n in range(300_000))
    found = diagnose((flood + DISK_FULL + "\n" + flood).encode())
    assert (found.category, found.evidence[0].line) == ("disk-space", 300_001)
    assert len(read) < 2 * FIRST_RATION


def test_words_that_flooded_the_log_are_heard_again_once_the_flood_is_over():
    flood = "[W] Skipping tactic: CUDA out of memory\n" * 60_000
    quiet = "all is well\n" * 200_000
    found = diagnose((flood + quiet + traceback(OUT_OF_MEMORY) + "\n" + quiet).encode())
    assert (found.category, found.evidence[0].line) == ("gpu-memory", 260_004)


def test_memory_does_not_grow_with_the_log(tmp_path):
    log = tmp_path / "one-line.log.gz"
    with gzip.open(log, "wb", compresslevel=1) as stream:
        stream.writelines([b"all is well " * 100_000] * 50 + [b"Killed"])
    diagnose("loads the signatures")
    tracemalloc.start()
    try:
        assert explain(log).category == "host-memory"
        assert tracemalloc.get_traced_memory()[1] < 15_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "log", [b"", b" \r\n\n", b"\xef\xbb\xbf", gzip.compress(b"", mtime=0), b"[mlconform] $ ./run.sh\n"]
)
def test_an_empty_log_is_not_called_healthy(log):
    found = diagnose(log)
    assert (found.category, found.evidence) == ("unknown", ())
    assert "empty" in found.cause


def test_binary_junk_is_not_called_healthy_and_hides_no_error():
    junk = random.Random(0).randbytes(100_000)
    assert "not a text log" in diagnose(junk).cause
    assert diagnose(junk + DISK_FULL.encode() + junk).category == "disk-space"


@pytest.mark.parametrize(
    ("data", "problem"), [(b"PK\x03\x04rest", "zip archive"), (b"\x1f\x8b" + b"\xff" * 50, "damaged")]
)
def test_what_cannot_be_unpacked_is_refused(data, problem):
    with pytest.raises(InputError, match=f"the log is .*{problem}"):
        diagnose(data)


_PIECES = st.one_of(
    st.sampled_from([signature.rule.example.encode() for signature in built_in_signatures()]),
    st.sampled_from([b"\n", b"\r", b" ", b"\\n", b"\x1b[", b"\x1b[0m", b"\xff", b"x" * 3000]),
    st.binary(max_size=20),
)


@given(st.lists(_PIECES, max_size=12), st.sampled_from([None, 0, 1, -9, 2**40]))
def test_any_bytes_get_a_well_formed_answer(pieces, status):
    log = b"start " + b"".join(pieces)
    found = diagnose(log, exit_status=status)
    assert found.category in CATEGORIES
    assert found.category != "none" or not status
    assert not re.search(r"[\x00-\x1f\x7f-\x9f]", found.cause + "".join(e.text for e in found.evidence))
    for evidence in found.evidence:
        assert 1 <= evidence.line <= log.count(b"\n" if b"\n" in log.rstrip() else b"\r") + 1
        assert len(evidence.text) <= LONGEST_EVIDENCE
