"""`mlconform explain`, as a user runs it."""

import gzip

import pytest

from tests.diagnosis.logs import MAKE_FAILED, OUT_OF_MEMORY, VALID, traceback
from tests.diagnosis.test_lab_signatures import FILER, STALE

LOG = f"{traceback(OUT_OF_MEMORY)}\n{MAKE_FAILED}\n"


def test_json_from_a_compressed_file(mlconform, tmp_path):
    (tmp_path / "run.log.gz").write_bytes(gzip.compress(LOG.encode()))
    result = mlconform("explain", "run.log.gz", "--json")
    assert result.ret == 0
    assert set(result.json) == {"category", "cause", "fix", "evidence", "confidence"}
    assert result.json["category"] == "gpu-memory"
    assert result.json["evidence"] == [{"line": 4, "text": OUT_OF_MEMORY}, {"line": 5, "text": MAKE_FAILED}]


def test_text_from_standard_input_on_a_terminal_that_is_not_utf_8(mlconform):
    result = mlconform("explain", "-", input=LOG.replace("GiB", "GiB ✗"), env={"PYTHONIOENCODING": "ascii"})
    assert result.ret == 0
    assert result.stdout.startswith(
        "Category: gpu-memory\nCause:    The GPU ran out of memory when PyTorch asked for 2.00 GiB"
    )
    assert "\nFix:      Lower the batch size" in result.stdout
    assert f"      4 | {OUT_OF_MEMORY}" in result.stdout


def test_the_text_has_the_whole_of_a_long_fix(mlconform, tmp_path):
    (tmp_path / "ours.toml").write_text(FILER.replace("Remount it.", "Wait. " * 300 + "Remount it."))
    assert "Remount it." in " ".join(
        mlconform("explain", "-", "--signatures=ours.toml", input=STALE).out.split()
    )


def test_a_healthy_log_unless_the_status_says_otherwise(mlconform):
    assert mlconform("explain", "-", input=VALID).stdout.startswith("Category: none\n")
    assert (
        mlconform("explain", "-", "--json", "--exit-status=-9", input=VALID).json["category"] == "host-memory"
    )


@pytest.mark.parametrize(
    ("lab_file", "flags"),
    [("other.toml", ["--signatures=ours.toml"]), ("other.toml", ["--lab=other.toml"]), ("lab.toml", [])],
)
def test_a_labs_signatures(mlconform, tmp_path, lab_file, flags):
    (tmp_path / "ours.toml").write_text(FILER)
    (tmp_path / lab_file).write_text('signatures = ["ours.toml"]')
    assert mlconform("explain", "-", "--json", *flags, input=STALE).json["fix"] == "Remount it."


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.log"], "absent.log cannot be read: No such file"),
        (["."], "is a folder"),
        (["-", "--signatures=absent.toml"], "absent.toml cannot be read"),
    ],
)
def test_bad_input_gets_one_line(mlconform, arguments, message):
    result = mlconform("explain", *arguments)
    assert (result.ret, result.stdout) == (2, "")
    [line] = result.stderr.splitlines()
    assert message in line


def test_json_is_utf_8_whatever_the_locale(mlconform):
    result = mlconform("explain", "-", "--json", input="mkdir: 权限不够", env={"PYTHONIOENCODING": "ascii"})
    assert (result.json["category"], result.json["evidence"][0]["text"]) == ("permission", "mkdir: 权限不够")
