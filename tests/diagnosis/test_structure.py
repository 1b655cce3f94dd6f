"""The innermost error is the cause, it is quoted whole, and the tool's own advice leads the fix."""

import subprocess
import sys
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.diagnosis.logs import DISK_FULL, MAKE_FAILED, OUT_OF_MEMORY, diagnose, progress, traceback
from tests.diagnosis.stories import NO_DNS, NO_MODULE, ODD
from tests.support.rigs import require_programs

HANDLING = "\nDuring handling of the above exception, another exception occurred:\n"
CAUSED = "\nThe above exception was the direct cause of the following exception:\n"
REFUSED = "requests.exceptions.HTTPError: 401 Client Error: Unauthorized for url: https://hub.example/w/unet"
NOT_LOCAL = "OSError: w/unet is not a local folder and is not a valid model identifier"
NO_FILE = "FileNotFoundError: [Errno 2] No such file or directory: '/data/val.npy'"


@pytest.fixture
def run(tmp_path):
    """What `explain` makes of a real shell line's output, after these files were written."""

    def run(line, **files):
        for name, text in files.items():
            (tmp_path / name.replace("_", ".")).write_text(textwrap.dedent(text))
        done = subprocess.run(
            line, shell=True, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False
        )
        return diagnose(done.stdout, exit_status=done.returncode)

    return run


@pytest.mark.parametrize("link", [HANDLING, CAUSED])
@pytest.mark.parametrize(
    ("first", "second", "category", "quoted"),
    [
        (REFUSED, NOT_LOCAL, "missing-artifact", NOT_LOCAL),
        ("KeyError: 'frob'", NO_MODULE, "dependency", NO_MODULE),
        (NO_MODULE, NO_FILE, "missing-artifact", NO_FILE),
        (NO_FILE, "RuntimeError: Building engines failed!", "missing-artifact", NO_FILE),
        (OUT_OF_MEMORY, NO_FILE, "gpu-memory", OUT_OF_MEMORY),
        (DISK_FULL, NOT_LOCAL, "disk-space", DISK_FULL),
        (
            "PermissionError: [Errno 13] Permission denied",
            "OSError: Can't load tokenizer for 'w'",
            "permission",
            "13",
        ),
        (
            "ImportError: numpy is too old. Please upgrade it.",
            "ImportError: not built",
            "dependency",
            "numpy is too old",
        ),
        (REFUSED, "OSError: You are trying to access a gated repo.", "permission", "gated repo"),
        ("KeyError: 'frob'", ODD, "unknown", ODD),
    ],
)
def test_a_chain(first, second, link, category, quoted):
    found = diagnose(traceback(first), link, traceback(second), MAKE_FAILED)
    assert found.category == category
    assert quoted in found.evidence[0].text


@given(
    st.lists(
        st.sampled_from([REFUSED, NOT_LOCAL, NO_FILE, NO_MODULE, ODD, DISK_FULL]), min_size=1, max_size=6
    )
)
def test_any_chain_is_explained_by_one_of_its_exceptions(chain):
    found = diagnose(f"\n{CAUSED}\n".join(traceback(f"{each}. Please look.") for each in chain))
    assert found.category != "none"
    assert found.evidence[0].text.removesuffix(". Please look.") in chain


def test_a_handled_error_is_the_cause_only_of_what_reports_it():
    for link, source, confidence in (
        (CAUSED, "a()", "certain"),
        (HANDLING, "raise B", "certain"),
        (HANDLING, "a()", "guess"),
    ):
        found = diagnose(traceback(NO_FILE), link, traceback(ODD, source=source))
        assert (found.category, found.confidence, ODD in found.cause) == (
            "missing-artifact",
            confidence,
            True,
        )


def test_what_is_raised_for_a_failed_command_does_not_hide_the_commands_error():
    failed = traceback("subprocess.CalledProcessError: Command 'a' returned non-zero exit status 1.")
    found = diagnose("Error: tile 7 is upside down", failed, HANDLING, traceback("RuntimeError: It is over"))
    assert found.evidence[0].line == 1


def test_a_tool_that_gives_up_settles_the_cause():
    lines = ["tar: a: Cannot change ownership: Operation not permitted", "tar: Exiting with failure status"]
    assert (
        diagnose(*lines, "cp: cannot stat 'a': No such file or directory", exit_status=1).category
        == "permission"
    )


def test_another_ranks_lines_are_no_part_of_a_message():
    found = diagnose(*(f"[rank0]: {line}" for line in traceback(ODD).split("\n")), "[rank1]: at batch four")
    assert "batch four" not in found.cause


def test_an_exception_is_known_by_its_place_whatever_its_name(run):
    found = run(
        f"{sys.executable} job.py", job_py="class Oops(Exception): ...\nraise Oops('tile 7 is upside down')"
    )
    assert found.category == "unknown"
    assert 'Oops: tile 7 is upside down"' in found.cause
    assert "job.py, line 2: `raise Oops(" in found.cause


def test_source_lines_are_no_errors_however_they_look():
    assert (
        diagnose(traceback(ODD, source="check(text == 'x') or warn('CUDA out of memory')")).category
        == "unknown"
    )


def test_the_programs_own_line_is_named_and_not_the_librarys(run):
    found = run(f"{sys.executable} job.py", job_py="import json, io\njson.load(io.StringIO('{\"day_23'))")
    assert found.category == "corrupt-artifact"
    assert "job.py, line 2: `json.load(" in found.cause


def test_an_error_in_a_pool_of_processes(run):
    job = """
        import multiprocessing
        if __name__ == "__main__":
            multiprocessing.Pool(1).map(open, ["val_map.txt"])
        """
    found = run(f"{sys.executable} job.py", job_py=job)
    assert (found.category, found.confidence, "val_map.txt" in found.cause) == (
        "missing-artifact",
        "certain",
        True,
    )


@pytest.mark.skipif(sys.version_info < (3, 11), reason="exception groups came with Python 3.11")
def test_an_error_in_a_group(run):
    job = """
        try:
            open("tokenizer.json")
        except OSError as error:
            raise ExceptionGroup("tasks", [error]) from None
        """
    found = run(f"{sys.executable} job.py", job_py=job)
    assert (found.category, "tokenizer.json" in found.cause) == ("missing-artifact", True)


def test_what_a_crash_leaves_undone_is_not_its_cause():
    assert ODD in diagnose(traceback(ODD), traceback(NO_FILE)).evidence[0].text
    assert diagnose("Segmentation fault (core dumped)", traceback(NO_FILE)).category == "unknown"


@pytest.mark.parametrize(
    ("inside", "category", "words"),
    [
        ("nvcc fatal   : Unsupported gpu architecture 'compute_70'", "unsupported-arch", "compute_70"),
        ("c++: fatal error: Killed signal terminated program cc1plus", "host-memory", "cc1plus"),
        ("cc1plus: fatal error: error writing to a.s: No space left on device", "disk-space", "a.s"),
    ],
)
@pytest.mark.parametrize("prefix", ["", "#14 166.0 ", "2025-03-01T10:00:00.1Z "])
def test_the_error_inside_cmakes(inside, category, words, prefix):
    block = [
        "CMake Error at CMakeTestCXXCompiler.cmake:63 (message):",
        "  The compiler is not able to compile a simple test program.",
        "",
        "  It fails with the following output:",
        f"    {inside}",
        "    gmake: *** [Makefile:127: cmTC_1/fast] Error 2",
        "-- Configuring incomplete, errors occurred!",
    ]
    found = diagnose(*(prefix + line for line in block), MAKE_FAILED)
    assert (found.category, found.confidence, words in found.cause) == (category, "certain", True)


@pytest.mark.parametrize(
    ("statement", "category", "words"),
    [
        ("open('VERSION.txt')", "missing-artifact", "VERSION.txt"),
        ("raise RuntimeError('the moon is in the wrong phase')", "dependency", "the wrong phase"),
    ],
)
def test_the_error_inside_pips(run, statement, category, words):
    found = run(
        f"{sys.executable} -m pip install --isolated --no-index --target=out .",
        pyproject_toml='[build-system]\nrequires = []\nbuild-backend = "stub"\nbackend-path = ["."]',
        stub_py=f"def get_requires_for_build_wheel(config_settings=None):\n    {statement}",
    )
    assert (found.category, found.confidence, words in found.cause) == (category, "certain", True)


def test_the_error_inside_makes(run):
    require_programs("make", "c++")
    found = run("make", Makefile="all:\n\t$(MAKE) a\na:\n\tc++ a.cc", a_cc="#include <NvFrob.h>")
    assert (found.category, found.confidence, "NvFrob.h" in found.cause) == ("dependency", "certain", True)


@pytest.mark.parametrize("between", [[], [progress(9)]])
def test_the_first_try_says_why_every_try_failed(between):
    found = diagnose(
        "Cannot write to 'd.tgz' (No space left on device).",
        "Download failed. Retrying...",
        *between,
        "gzip: d.tgz: unexpected end of file",
        "Download failed after 2 attempt(s).",
        MAKE_FAILED,
    )
    assert (found.category, found.confidence, "d.tgz" in found.cause) == ("disk-space", "certain", True)


def test_a_try_that_was_followed_by_a_better_one_is_not_blamed():
    assert diagnose(NO_DNS, "Retrying", traceback(NO_MODULE)).category == "dependency"
    assert diagnose(NO_DNS, "Retrying", progress(9), traceback(ODD)).category == "unknown"


def test_the_whole_message_is_quoted_and_nothing_after_it():
    message = "RuntimeError: size mismatch for these:\n\thead.weight: 4096\n\nThe file was /m/a.pt."
    found = diagnose(traceback(message), "Finished destroying SUT.", MAKE_FAILED)
    assert '"RuntimeError: size mismatch for these: head.weight: 4096 The file was /m/a.pt."' in found.cause


def test_a_message_without_end_is_cut():
    assert len(diagnose(traceback("ValueError: " + "very " * 190 + "\n  long" * 5000)).cause) < 1500


def test_a_file_that_the_message_leaves_out_is_looked_for():
    found = diagnose("Reading /m/shard-2.npy", traceback("ValueError: Failed to read all data for array"))
    assert "/m/shard-2.npy" in found.cause


@pytest.mark.parametrize(
    ("lines", "advice"),
    [
        ([traceback(f"{OUT_OF_MEMORY}. Try setting MAX_SPLIT to 64.")], "Try setting MAX_SPLIT to 64."),
        (
            [traceback("ImportError: no tiles.\n\nYou can get them with `pip install tiles`.")],
            "pip install tiles",
        ),
        (
            [
                "fatal: detected dubious ownership in repository at '/w'",
                "To allow it, call:",
                "",
                "\tgit config x",
            ],
            "git config x",
        ),
        (["main.py: error: unrecognized arguments: --qsp; did you mean --qps?"], "--qps"),
    ],
)
def test_the_tools_own_advice_comes_first(lines, advice):
    own, stock = diagnose(*lines, MAKE_FAILED).fix.split(" Otherwise: ")
    assert own.startswith("The tool advises: ")
    assert advice in own
    assert stock


@pytest.mark.parametrize("words", ["Please file an issue.", "Please see the log above.", "Download failed."])
def test_what_a_tool_says_of_every_error_is_no_advice(words):
    assert "advises" not in diagnose(traceback(f"{OUT_OF_MEMORY}. {words}")).fix


def test_an_error_that_starts_like_an_order_is_no_advice():
    assert "advises" not in diagnose(traceback("RuntimeError: Set changed size during iteration")).fix


@pytest.mark.parametrize(
    "lines",
    [
        [traceback("ValueError: refused for this reason:\n  password=s3cr3tvalue")],
        [traceback(ODD, source='log_in(token="s3cr3tvalue")')],
        [traceback(ODD, source='get(url, auth=("lab", "s3cr3tvalue"))')],
        [traceback("ImportError: no. Please run with --hf-token s3cr3tvalue first.")],
        ["GET https://lab:s3cr3tvalue@example.org/a.npy", "OSError: Connection reset by peer"],
        ["curl -u lab:s3cr3tvalue example.org/a", traceback(ODD)],
    ],
)
def test_no_secret_is_quoted(lines):
    assert "s3cr3t" not in repr(diagnose(*lines, MAKE_FAILED))
