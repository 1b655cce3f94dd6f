"""The maker and the scorer of `benchmarks.faults`, on tiny faults. The real sets are only loaded."""

import shutil
import time
from types import SimpleNamespace

import psutil
import pytest

from benchmarks.faults import cases, catalog, maker
from benchmarks.faults.__main__ import main
from benchmarks.faults.catalog import Fault

LABELS = {"category": "missing-artifact", "must_mention": "Labels.txt", "how": "cat, no file"}
ABSENT = Fault(**LABELS, run="cat labels.txt")
HEALTHY = Fault(category="none", how="healthy", run="echo 0 errors")


def test_a_fault_gets_its_whole_log_and_a_row(tmp_path):
    setup = "echo unlogged; script job <<<'echo one; echo labels.txt >&2; echo three; exit 7'"
    assert maker.make({"toy-1": Fault(**LABELS, setup=setup, run="./job")}, tmp_path) == {}
    assert (tmp_path / "toy-1.log").read_text() == "one\nlabels.txt\nthree\n"
    assert (tmp_path / "cases.tsv").read_text() == (
        "file\tcategory\tmust_mention\texit_status\thow it was made\n"
        "toy-1.log\tmissing-artifact\tLabels.txt\t7\tcat, no file\n"
    )


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (Fault(**LABELS, run="echo labels.txt"), "it exited with status 0"),
        (Fault(**LABELS, run="cat other.txt"), "its log does not hold 'labels.txt'"),
        (Fault(**LABELS, setup="false; true", run="cat labels.txt"), "its setup failed"),
        (Fault(category="none", how="healthy", run="false"), "it exited with status 1"),
    ],
)
def test_a_fault_that_belies_its_label_loses_its_row(tmp_path, capsys, fault, reason):
    maker.make({"toy-1": ABSENT}, tmp_path)
    assert maker.make({"toy-1": fault}, tmp_path)["toy-1"].startswith(reason)
    assert f"toy-1: left out: {reason}" in capsys.readouterr().out
    assert cases.read(tmp_path) == []
    assert not (tmp_path / "toy-1.log").exists()


@pytest.mark.parametrize("need", ["no-such-program", "$NO_SUCH_VARIABLE", "py:no_such_module"])
def test_rows_from_another_host_stay(tmp_path, need):
    maker.make({"toy-2": ABSENT}, tmp_path)
    left_out = maker.make({"toy-2": Fault(**LABELS, run="true", needs=(need,)), "toy-1": HEALTHY}, tmp_path)
    assert left_out == {"toy-2": f"it needs {need}"}
    assert [(row["file"], row["exit_status"]) for row in cases.read(tmp_path)] == [
        ("toy-1.log", "0"),
        ("toy-2.log", "1"),
    ]


@pytest.mark.parametrize(
    ("under", "status", "sign"),
    [
        (("bash",), "1", "Collecting results"),
        (("retries",), "1", "Attempt 3 of 3"),
        (("multiprocessing",), "1", "Process Process-1"),
        (("subprocess", "make"), "2", "CalledProcessError"),
    ],
)
def test_wrappers_keep_the_arguments_and_fail_too(tmp_path, under, status, sign):
    if "make" in under and not shutil.which("make"):
        pytest.skip("make is not installed")
    maker.make({"toy-1": Fault(**LABELS, run="cat 'my $labels.txt'", under=under)}, tmp_path)
    log = (tmp_path / "toy-1.log").read_text()
    assert "'my $labels.txt': No such file" in log
    assert sign in log
    assert cases.read(tmp_path)[0]["exit_status"] == status


def test_a_fault_that_hangs_is_ended_with_its_children(tmp_path, monkeypatch):
    monkeypatch.setattr(maker, "TIMEOUT", 2)
    fault = Fault(**LABELS, setup=f"sleep 600 & echo $! >{tmp_path}/pid", run="sleep 600")
    assert maker.make({"toy-1": fault}, tmp_path)["toy-1"].startswith("it ran for over 2 s")
    pid, deadline = int((tmp_path / "pid").read_text()), time.monotonic() + 30
    while any(
        each.pid == pid and each.info["status"] != "zombie" for each in psutil.process_iter(["status"])
    ):
        assert time.monotonic() < deadline


def test_the_callers_variables_stay_out_of_a_log(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_private")
    maker.make({"toy-1": Fault(category="none", how="healthy", run="env")}, tmp_path)
    assert "hf_private" not in (tmp_path / "toy-1.log").read_text()


@pytest.mark.parametrize(
    ("category", "must_mention", "complaint"),
    [
        ("drivers", "libcuda", "not a list of categories"),
        ("driver", "libcuda|Error", "too generic"),
        ("driver", "", "must_mention is empty if"),
        ("none", "libcuda", "must_mention is empty if"),
    ],
)
def test_a_bad_label_is_refused(category, must_mention, complaint):
    with pytest.raises(ValueError, match=complaint):
        Fault(category=category, must_mention=must_mention, how="", run="")


def test_faults_are_chosen_by_name_or_family():
    faults = dict.fromkeys(["a-1", "a-2", "b-1", "b-2"], ABSENT)
    assert list(catalog.select(faults, ["a", "b-2"])) == ["a-1", "a-2", "b-2"]
    with pytest.raises(ValueError, match="no fault or family named c"):
        catalog.select(faults, ["c"])


@pytest.mark.parametrize("name", catalog.SETS)
def test_each_set_is_large_enough_and_isolated(name):
    faults = catalog.load(name)
    failures = sum(not fault.healthy for fault in faults.values())
    hidden = sum("unknown" in cases.alternatives(fault.category) for fault in faults.values())
    exposed = [key for key in faults if not {"isolation", "a GPU"} & {*catalog.needs(key, faults[key])}]
    assert failures >= 66
    assert len(faults) - failures >= 10
    assert hidden < failures / 10
    assert exposed == []


@pytest.fixture
def scored(tmp_path, monkeypatch, capsys):
    """Scores rows of (label, must_mention, answer), where a stand-in for `explain` gives the answer."""

    def explain(path, exit_status):
        fields = dict(zip(("category", "cause", "confidence"), path.read_text().split(","), strict=False))
        return SimpleNamespace(**fields)

    def run(rows, *flags):
        lines = ["must_mention\tfile\tcategory"]
        for number, (label, mention, answer) in enumerate(rows):
            (tmp_path / f"{number}.log").write_text(answer)
            lines.append(f"{mention}\t{number}.log\t{label}")
        (tmp_path / "cases.tsv").write_text("\n".join(lines))
        return main(["score", str(tmp_path), *flags]), capsys.readouterr().out

    monkeypatch.setattr("mlconform.diagnosis.explain", explain)
    return run


RIGHT = ("driver|dependency", "nvml|LibCuda", "dependency,no LIBCUDA.so")
VAGUE = ("driver", "libcuda", "driver,it broke")
WRONG = ("driver", "libcuda", "network,no libcuda")
GUESS = ("driver", "libcuda", "network,it broke,guess")
QUIET, ALARM = ("none", "", "none,"), ("none", "", "unknown,odd,guess")


def test_each_figure_counts_its_own_rows(scored):
    rows = [RIGHT, ("driver|unknown", "", "unknown,"), VAGUE, VAGUE, WRONG, GUESS, QUIET, ALARM]
    assert scored(rows)[1].splitlines() == [
        "category right: 4 of 6 failures (66.7%)",
        "specifics right: 3 of 6 failures (50.0%)",
        "both right: 2 of 6 failures (33.3%)",
        "wrong and certain: 1 of 6 failures (16.7%)",
        "alarms: 1 of 2 healthy runs",
    ]


@pytest.mark.parametrize(
    ("rows", "status"),
    [
        ([RIGHT] * 85 + [WRONG] * 3 + [GUESS] * 12 + [QUIET], 0),
        ([RIGHT] * 84 + [VAGUE] * 16, 1),
        ([RIGHT] * 96 + [WRONG] * 4, 1),
        ([RIGHT] * 100 + [ALARM], 1),
    ],
)
def test_the_exit_status_follows_the_targets(scored, rows, status):
    assert scored(rows)[0] == status


def test_misses_are_shown_only_when_asked_for(scored):
    assert "libcuda" not in scored([RIGHT, WRONG])[1]
    shown = scored([RIGHT, WRONG], "--misses")[1]
    assert "wanted driver: libcuda\n  got    network (certain): no libcuda" in shown
    assert "0.log" not in shown


def test_no_rows_are_no_pass(scored):
    with pytest.raises(SystemExit, match="2"):
        scored([])


def test_explain_gets_the_exit_status_that_was_made(tmp_path, monkeypatch):
    calls = []

    def explain(path, exit_status):
        calls.append((path.name, exit_status))
        return SimpleNamespace(category="none", cause="")

    monkeypatch.setattr("mlconform.diagnosis.explain", explain)
    maker.make({"toy-1": ABSENT, "toy-2": HEALTHY}, tmp_path)
    assert main(["score", str(tmp_path)]) == 1
    assert calls == [("toy-1.log", 1), ("toy-2.log", 0)]
