"""A lab's own signatures."""

from pathlib import Path

import pytest

from mlconform.diagnosis import check_signature_files, explain
from mlconform.errors import InputError
from tests.diagnosis.logs import MAKE_FAILED, OUT_OF_MEMORY, diagnose, traceback

FILER = """
[signature.stale-filer]
category = "network"
match = ['(?P<path>/nfs/\\S+): Stale file handle']
details = ['mounted from (?P<server>\\w+)']
cause = "The filer[ {server}] dropped {path}."
fix = "Remount it."
example = "cat: /nfs/x: Stale file handle"
"""
STALE = "cat: /nfs/models: Stale file handle"


@pytest.fixture
def write(tmp_path):
    def write(text, encoding="utf-8"):
        path = tmp_path / "lab-signatures.toml"
        path.write_bytes(text.encode(encoding))
        return [path]

    return write


def test_fills_in_what_it_captured_and_leaves_out_the_rest(write):
    assert diagnose(STALE, extra_signatures=write(FILER)).cause == "The filer dropped /nfs/models."
    found = diagnose("mounted from nas2", STALE, extra_signatures=write(FILER))
    assert (found.category, found.cause) == ("network", "The filer nas2 dropped /nfs/models.")


def test_a_file_from_windows_reads_the_same(write):
    text = FILER.replace("category", "Category").replace("network", "Network").replace("\n", "\r\n")
    assert diagnose(STALE, extra_signatures=write(text, "utf-16")).category == "network"


def test_beats_a_built_in_one_on_the_same_line_and_only_when_given(write):
    line = f"{OUT_OF_MEMORY} {STALE}"
    assert diagnose(line, extra_signatures=write(FILER)).category == "network"
    assert diagnose(line).category == "gpu-memory"


def test_can_declare_a_line_harmless(write):
    files = write('[signature.probe]\nrank = "harmless"\nmatch = ["^probe: "]\nexample = "probe: x"')
    assert diagnose(f"probe: {OUT_OF_MEMORY}", extra_signatures=files).category == "none"


def ranked(rank):
    return f'[signature.it]\nrank = "{rank}"\ncategory = "network"\nmatch = ["filer wobbles"]\n' + (
        'cause = "It wobbles."\nfix = "Steady it."\nexample = "filer wobbles"'
    )


@pytest.mark.parametrize(
    "rank", ["cause", "symptom", "lead", "crash", "verdict", "hint", "complaint", "wrapper", "mention"]
)
def test_every_released_rank_of_failure_still_names_it(write, rank):
    found = diagnose(
        "Starting", "ERROR: the filer wobbles", MAKE_FAILED, extra_signatures=write(ranked(rank))
    )
    assert (found.category, found.cause.removeprefix("A guess: "), found.fix) == (
        "network",
        "It wobbles.",
        "Steady it.",
    )


@pytest.mark.parametrize(
    ("rank", "line"), [("harmless", "OSError: filer wobbles"), ("success", "filer wobbles")]
)
def test_every_released_rank_of_health_still_excuses_an_exception(write, rank, line):
    lines = [traceback(line)] if rank == "harmless" else [traceback(OUT_OF_MEMORY), line]
    assert diagnose(*lines, extra_signatures=write(ranked(rank))).category == "none"


def test_a_verdict_holds_with_exit_status_zero(write):
    assert (
        diagnose("filer wobbles", exit_status=0, extra_signatures=write(ranked("verdict"))).category
        == "network"
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"network"', '"netwrk"', "Did you mean 'network'"),
        ('"network"', '"none"', 'rank = "harmless"'),
        ('category = "network"', "", "give the `category`"),
        ("match =", "matches =", "Did you mean 'match'"),
        ("Stale file handle']", "Stale (file']", "not a regular expression"),
        ("Stale file handle']", "Stale (\\w+ ?)+$']", "repeats a repeat"),
        ("Stale file handle']", "Stale file handle|.*']", "3 or more plain characters"),
        ("dropped {path}", "dropped {file}", r"nothing captures \{file\}"),
        ("[ {server}]", " {server}", "square brackets"),
        ('fix = "Remount it."', "", "both `cause` and `fix`"),
        ("cat: /nfs/x: Stale", "cat: /nfs/x: Fresh", "does not match its own example"),
        ('example = "cat: /nfs/x: Stale file handle"', "", "example"),
        ("[signature.stale-filer]", "[signature.stale-filer", "not valid TOML"),
        ("[signature.stale-filer]", "[[signature]]", "Expected a table"),
        (FILER, "", "holds no signature"),
    ],
)
def test_a_bad_one_is_refused_with_the_file_and_the_reason(write, old, new, message):
    with pytest.raises(InputError, match=rf"lab-signatures\.toml.*{message}"):
        check_signature_files(write(FILER.replace(old, new)))


def test_the_example_in_the_manual_works(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/explain.md").read_text()
    signatures, log = tmp_path / "ours.toml", tmp_path / "run.log"
    signatures.write_text(manual.split("```toml\n")[1].split("```")[0])
    noise = "ERROR: telemetry upload failed: Connection refused\n"

    log.write_text(noise)
    assert explain(log, extra_signatures=[signatures]).category == "none"
    log.write_text("prolog: mount check failed for /fast\n" + noise)
    assert "/fast is not mounted" in explain(log, extra_signatures=[signatures]).cause
