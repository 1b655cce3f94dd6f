"""Every test that a user adds runs and is reported, or is skipped aloud."""

import json
import shutil
import textwrap

import pytest

from tests.support.harness import lab_entry
from tests.support.suite import CHECKOUT

REPORTS = ("matrix.md", "matrix.csv", "junit.xml", "index.html")
WITH_AND_WITHOUT_WORKERS = pytest.mark.parametrize("workers", [[], ["-n", "2"]], ids=["alone", "xdist"])


@pytest.fixture
def add(tmp_path):
    def write(source, name="test_mine.py"):
        (path := tmp_path / "suites" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("import os, pytest\nfrom mlconform.api import *\n" + textwrap.dedent(source))

    return write


def checks_of(record):
    return {check["id"].partition("::")[2]: check["status"] for check in record["checks"]}


def assert_named_everywhere(result, *names):
    allure = "".join(path.read_text() for path in result.run_dir.glob("allure-results/*-result.json"))
    for text in (result.out, allure, *((result.run_dir / name).read_text() for name in REPORTS)):
        assert [name for name in names if name not in text] == []


@WITH_AND_WITHOUT_WORKERS
def test_every_failing_test_of_a_cell_is_reported(conform, add, workers):
    add("""
        @pytest.mark.parametrize("limit", ["low]", "high-1"])
        def test_harness_limit(cell, limit):
            assert limit == "high-1", "over the limit"

        class TestMore:
            def test_any_name(self, cell):
                assert cell.record.loadgen.queries == 9, "too few"
    """)
    result = conform(*workers, lab=lab_entry())
    assert (result.ret, result.cell["status"]) == (1, "error")
    assert sorted(checks_of(result.cell).values()) == ["fail", "fail", "pass"]
    assert {stage["status"] for stage in result.cell["stages"].values()} == {"pass"}
    assert_named_everywhere(result, "test_harness_limit", "over the limit", "test_any_name", "too few")


@WITH_AND_WITHOUT_WORKERS
def test_a_failing_test_without_a_cell_spoils_the_run(conform, mlconform, add, workers):
    add("def test_the_disk(): assert False, 'the disk is slow'\ndef test_fine(): assert True")
    result = conform(*workers, lab=lab_entry())
    assert (result.ret, result.cell["status"]) == (1, "pass")
    assert checks_of(result.report["run"]) == {"test_the_disk": "fail", "test_fine": "pass"}
    assert "1 added test did not pass" in result.out
    assert_named_everywhere(result, "test_the_disk", "the disk is slow")
    other = conform("--host-name=other", "-m", "resnet50")
    assert mlconform("report", result.run_dir, other.run_dir, "--out=merged", "--check").ret == 1
    assert conform("-k", "test_fine").ret == 0
    assert "the disk is slow" in conform("-k", "test_the_disk").out


def test_a_test_of_a_stage_that_a_cell_lacks_is_skipped_aloud(conform, add):
    add("def test_accuracy_mine(cell): assert False\ndef test_probe_mine(cell): assert False")
    result = conform(lab=lab_entry())
    assert result.ret == 0
    assert list(checks_of(result.report["run"]).values()) == ["skipped", "skipped"]
    assert "test_accuracy_mine" in result.out
    assert "has no accuracy stage" in result.out


def test_markers_keep_a_test_to_their_cells(conform, add):
    add("""
        @pytest.mark.bert
        @pytest.mark.server
        @pytest.mark.build
        def test_engine(cell):
            assert "harness" not in cell.record.stages
    """)
    result = conform(
        "-m", "build", lab=lab_entry(models=["bert", "resnet50"], scenarios=["Offline", "Server"])
    )
    assert result.ret == 0
    assert [cell["id"] for cell in result.cells if cell["checks"]] == ["mine-bert-Server-cpu"]


def test_a_test_may_ask_for_a_stage_that_was_not_selected(conform, add):
    add("def test_build_then_serve(cell): assert_passed(cell.harness())")
    result = conform("-k", "then_serve", lab=lab_entry(harness="sys.exit(3)"))
    assert (result.ret, result.cell["status"]) == (1, "fail")
    assert result.cell["stages"]["harness"]["status"] == "fail"


def test_a_failing_teardown_counts(conform, add):
    add("""
        @pytest.fixture
        def meter():
            yield
            raise OSError("the meter is gone")

        def test_harness_power(cell, meter):
            assert_passed(cell.harness())
    """)
    assert "the meter is gone" in conform(lab=lab_entry()).cell["reason"]


@WITH_AND_WITHOUT_WORKERS
def test_a_file_that_cannot_be_imported_is_reported(conform, add, workers):
    add("import no_such_module")
    result = conform(*workers, lab=lab_entry())
    assert result.ret != 0
    assert_named_everywhere(result, "test_mine.py", "no_such_module")


def test_a_test_that_kills_its_worker_is_the_cause(conform, add):
    add("def test_answers_mine(cell): os._exit(9)")
    result = conform("-n", "1", lab=lab_entry())
    assert (result.cell["status"], list(checks_of(result.cell).values())) == ("error", ["fail"])


def test_a_pass_without_the_failed_test_does_not_replace_it(conform, mlconform, add):
    add("def test_mine(cell): assert False")
    failed, passed = conform(lab=lab_entry()), conform("-k", "not test_mine")
    assert passed.ret == 0
    assert mlconform("report", failed.run_dir, passed.run_dir, "--out=merged", "--check").ret == 1


def test_no_secret_of_a_failing_test_is_reported(conform, add):
    add("def test_token(): assert os.environ['HF_TOKEN'] == ''")
    result = conform(lab=lab_entry(), env={"HF_TOKEN": "correct-horse-battery"})
    assert "correct-horse" not in result.out + (result.run_dir / "report.json").read_text()


@pytest.fixture
def project(pytester, monkeypatch, tmp_path_factory):
    """A clone, with a failing test two folders down."""
    monkeypatch.setenv("MLCONFORM_LOCK_DIR", str(tmp_path_factory.mktemp("locks")))
    shutil.copytree(
        CHECKOUT / "suites", pytester.path / "suites", ignore=shutil.ignore_patterns("__pycache__")
    )
    shutil.copy(CHECKOUT / "conftest.py", pytester.path)
    pytester.makeini("[pytest]\ntestpaths = suites")
    pytester.makefile(".toml", lab=lab_entry())
    pytester.makepyfile(**{"suites/ours/deep/test_deep": "def test_harness_deep(cell): assert False, 'deep'"})
    return pytester


@pytest.mark.parametrize(
    ("start", "arguments"), [(".", []), (".", ["suites/ours/deep/test_deep.py"]), ("suites/ours/deep", [])]
)
def test_subfolders_find_the_cell_and_the_lab_file(project, monkeypatch, start, arguments):
    monkeypatch.chdir(project.path / start)
    result = project.runpytest_subprocess(*arguments)
    [cell] = json.loads((project.path / "reports/latest/report.json").read_text())["cells"]
    assert (result.ret, cell["impl"], cell["status"]) == (1, "mine", "error")


def test_outside_suites_the_fixture_says_where_to_go(project):
    project.makepyfile(**{"other/test_lost": "def test_harness(cell): pass"})
    project.runpytest_subprocess("other").stdout.fnmatch_lines(["*below a folder named `suites`*"])


@pytest.mark.parametrize("flag", ["--rerun-failed", "--resume"])
def test_a_run_keeps_its_tests_in_another_working_folder(conform, add, tmp_path_factory, flag):
    add("def test_mine(cell): assert False, 'still wrong'")
    first = conform("-x", lab=lab_entry(scenarios=["Offline", "Server"]))
    conform.folder = tmp_path_factory.mktemp("elsewhere")
    again = conform(f"{flag}={first.run_dir}")
    assert ["still wrong" in cell["reason"] for cell in again.cells] == [True, True]
    assert f"--suites={first.run_dir.parent / 'suites'}" in again.cells[0]["rerun"]


def test_a_failed_test_that_is_gone_leaves_its_cell_failed(conform, add):
    add("def test_mine(cell): assert False")
    first = conform(lab=lab_entry())
    add("def test_mine(cell): assert cell")
    assert conform(f"--rerun-failed={first.run_dir}").ret == 0
    add("")
    again = conform(f"--rerun-failed={first.run_dir}")
    assert (again.ret, again.cell["status"]) == (1, "error")
    assert "this run does not have it" in again.cell["reason"]


@pytest.mark.parametrize(("start", "flags"), [("suites", []), ("work", ["--lab=../lab.toml"])])
def test_the_tests_beside_the_lab_file_are_found(conform, add, tmp_path, start, flags):
    add("def test_mine(cell): assert False")
    (tmp_path / "lab.toml").write_text(lab_entry())
    conform.folder = tmp_path / start
    conform.folder.mkdir(exist_ok=True)
    assert list(checks_of(conform(*flags).cell).values()) == ["fail"]


def test_a_lab_file_above_that_is_not_used_is_named(conform, tmp_path):
    (tmp_path / "lab.toml").write_text(lab_entry())
    conform.folder = tmp_path / "work"
    conform.folder.mkdir()
    [warning] = conform("-m", "gptj and offline and preflight").report["run"]["warnings"]
    assert f"--lab={tmp_path / 'lab.toml'}" in warning


@WITH_AND_WITHOUT_WORKERS
def test_files_may_be_named_like_ours_and_a_copy_of_ours_runs_once(conform, tmp_path, workers):
    shutil.copytree(CHECKOUT / "suites", tmp_path / "suites", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "suites/more").mkdir()
    (tmp_path / "suites/more/test_conformance.py").write_text("def test_harness(cell): assert False")
    cell = conform(*workers, lab=lab_entry()).cell
    assert list(checks_of(cell).values()) == ["fail"]
    assert cell["stages"]["answers"]["status"] == "pass"


def test_with_warnings_as_errors_an_unclosed_socket_fails_none_of_our_tests(conform, add, tmp_path):
    """Docker's SDK leaves one behind when it cannot connect, and it is collected during some later cell."""
    (tmp_path / "litter.py").write_text("import socket\ndef pytest_runtest_call(): socket.socket()\n")
    arguments, env = ("-W", "error", "-p", "litter"), {"PYTHONPATH": str(tmp_path)}
    result = conform(*arguments, lab=lab_entry(), env=env)
    assert (result.ret, result.cell["status"]) == (0, "pass"), result.out
    add("def test_answers_again(cell): assert_passed(cell.answers())")
    assert list(checks_of(conform(*arguments, lab=lab_entry(), env=env).cell).values()) == ["fail"]
