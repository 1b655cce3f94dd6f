"""What many nights say of a cell: since when it fails, whether it is flaky, and whether it is slower."""

import csv
import random
from datetime import date, timedelta

import pytest

from mlconform.report import combine, compare, load_past, publish
from mlconform.report.history import night_of, points_of
from tests.support.reports import cell, run, summary, verdict
from tests.support.suite import CHECKOUT


def night(number, *cells, **info):
    return run(*cells, started=f"{date(2026, 3, 1) + timedelta(number)}T00:00:00Z", id=str(number), **info)


def chain(folder, reports, *, whole_folder=False):
    """Publishes each with the one before as its baseline. Gives the last comparison."""
    for number, report in enumerate(reports):
        past = load_past([folder if whole_folder else folder / str(number - 1)] if number else [])
        comparison = publish(report, folder / str(number), baseline=past.baseline, history=past.history)
    return comparison


def test_a_failure_says_since_when_and_what_changed_in_every_view(tmp_path):
    nights = [
        night(0, cell(), driver="570"),
        night(1, cell("fail"), driver="580"),
        night(2, cell("fail"), driver="590"),
    ]
    comparison = chain(tmp_path, nights)
    wanted = "failing since 2026-03-02 00:00 UTC; changed on lab-1 that night: driver 570 to 580"
    assert wanted in summary(nights[-1], tmp_path, comparison, width=200)
    for name in ("matrix.md", "index.html", "junit.xml", "matrix.csv"):
        assert wanted in (tmp_path / "2" / name).read_text()
    assert comparison.as_json()["failing"][0]["changes"] == ["driver 570 to 580"]


@pytest.mark.parametrize("whole_folder", [False, True])
def test_that_outlasts_the_history(tmp_path, whole_folder):
    nights = [night(n, cell("fail" if n else "pass"), driver="580" if n else "570") for n in range(36)]
    [failing] = chain(tmp_path, nights, whole_folder=whole_folder).failing
    assert str(failing).startswith("failing since 2026-03-02")
    assert str(failing).endswith("driver 570 to 580")


def test_a_host_that_misses_a_night_keeps_its_environment_and_its_history(tmp_path):
    variant, listed = {"size": "full"}, {"lab-1": ["h100"], "lab-2": ["h100"]}
    first = night(0, cell(), cell(host="lab-2", variant=variant), driver="570")
    missed = combine([night(1, cell(), driver="570")], expected=listed)
    back = night(2, cell(), cell("fail", host="lab-2", variant=variant), driver="580")
    comparison = chain(tmp_path, [first, missed, back])
    assert [(str(one), one.hosts) for one in comparison.environment] == [
        ("driver 570 to 580", ["lab-1", "lab-2"])
    ]
    assert str(comparison.failing[0]).endswith("on lab-2 that night: driver 570 to 580")
    nights = [night_of(each) for each in (first, missed, back)]
    for one in (missed.cells[1], back.cells[1]):
        assert [point.status for point in points_of(one, nights)] == ["pass", "absent", "fail"]


def test_history_follows_a_cell_from_one_job_name_to_the_next(tmp_path):
    statuses = {"570": "pass", "580": "fail", "590": "fail"}
    nights = [night(n, cell(statuses[d], host=f"job-{n}"), driver=d) for n, d in enumerate(statuses)]
    [failing] = chain(tmp_path, nights).failing
    assert (str(failing)[:24], str(failing)[-17:]) == ("failing since 2026-03-02", "driver 570 to 580")


@pytest.mark.parametrize(("status", "regressed"), [("pass", 0), ("unsupported", 1), ("absent", 1)])
def test_a_narrower_run_in_between_hides_no_regression_and_makes_no_cell_new(tmp_path, status, regressed):
    other = cell(model="gptj")
    nights = [night(0, cell(), other), night(1, other), night(2, cell(status), other)]
    comparison = chain(tmp_path / "a", nights)
    assert (len(comparison.regressed), comparison.new) == (regressed, [])
    assert not chain(tmp_path / "b", [*nights, night(3, other), night(4, cell(status), other)]).regressed


def test_a_silent_host_is_absent_in_the_row_of_each_variant():
    def cells(host):
        return [cell(host=host, label=size, variant={"size": size}) for size in ("tiny", "full")]

    tonight = combine([night(1, *cells("lab-1"))], expected={"lab-2": ["h100"]})
    assert str(compare(tonight, night(0, *cells("lab-1"), *cells("lab-2")))) == "2 regressed"


def test_a_new_variant_has_no_other_variants_history():
    assert points_of(cell(variant={"size": "tiny"}), [night_of(run(cell(variant={"size": "full"})))]) == [
        None
    ]


@pytest.mark.parametrize(
    ("now", "changed"),
    [
        ({"category": "accuracy"}, True),
        ({"at": "build"}, True),
        ({"reason": "No module named 'onnx' in /srv/20260301T0-a1b2c3/x.py, after 31 s"}, True),
        ({"reason": "No module named 'torch' in /srv/20260302T0-ffe210/x.py, after 9.5 s"}, False),
    ],
)
def test_a_failure_with_another_cause_has_changed(now, changed):
    before = {"reason": "No module named 'torch' in /srv/20260301T0-a1b2c3/x.py, after 31 s"}
    comparison = compare(run(cell("fail", **before | now), day=2), run(cell("fail", **before)))
    assert str(comparison) == ("1 changed" if changed else "no cell changed")
    assert all("was [gpu-memory] No module named 'torch'" in str(change) for change in comparison.changed)


@pytest.mark.parametrize(
    ("results", "flaky"), [("pr", True), ("rpp", True), ("pep", False), ("pepep", False), ("pfep", True)]
)
def test_a_retry_is_flaky_and_an_error_is_not(tmp_path, results, flaky):
    made = {"p": cell, "r": lambda: cell(flaky=True), "e": lambda: cell("error"), "f": lambda: cell("fail")}
    comparison = chain(tmp_path, [night(number, made[result]()) for number, result in enumerate(results)])
    assert bool(comparison.flaky) is flaky


def last_of(rates, limit=None):
    *earlier, baseline, tonight = (
        night(number, cell(loadgen=verdict(value=rate)), max_slowdown=limit)
        for number, rate in enumerate(rates)
    )
    return compare(tonight, baseline, list(map(night_of, earlier)))


@pytest.mark.parametrize(
    ("rates", "limit", "wanted"),
    [
        ([700, 10], None, "1 slower"),
        ([700, 10], 2, "1 regressed"),
        ([700, 10], 100, "1 slower"),
        ([10, 700], 2, "no cell changed"),
        ([700, 400], None, "no cell changed"),
        ([700, 690, 710, 705, 700, 400], None, "1 slower"),
        ([700, 690, 710, 705, 700, 550], 1.2, "1 regressed"),
        ([700, 700, 700, 10, 10], 2, "1 regressed"),  # A second slow night is no better than the first.
        *(([700] * fast + [10] * 6, 2, "1 regressed") for fast in (1, 12)),
        *(([700] * fast + [10] * 7, 2, "no cell changed") for fast in (1, 12)),
        ([700, 300, 1000, 450, 600, 250], 2, "no cell changed"),
        ([700, 300, 1000, 450, 600, 10], 2, "1 regressed"),
    ],
)
def test_what_is_clearly_slower(rates, limit, wanted):
    assert str(last_of(rates, limit)) == wanted


def test_a_hundred_noisy_nights_raise_no_alarm():
    noise = random.Random(0)
    rates = [700 * noise.lognormvariate(0, 0.15) for _ in range(101)]
    assert not any(last_of(rates[max(0, end - 12) : end], 2).regressed for end in range(2, 102))


def test_models_that_an_implementation_lacks_take_one_line(tmp_path):
    stored = load_past([CHECKOUT / "tests/report/stored"]).baseline
    assert [one.status for one in stored.cells if one.not_offered] == ["unsupported"] * 24
    publish(stored, tmp_path)
    for text in (summary(stored, tmp_path, width=400), (tmp_path / "matrix.md").read_text()):
        [line] = [line for line in text.splitlines() if "deepseek-r1" in line]
        assert "Not offered by builtin (24 unsupported cells)" in line
        assert "llama2-70b" in text  # It is the GPU that is too small for this one.
    with (tmp_path / "matrix.csv").open() as rows:
        assert sum(row["not_offered"] == "yes" for row in csv.DictReader(rows)) == 24


def test_a_run_marks_them_as_the_stored_one_is_read(conform, gpus):
    gpus("t4")
    cells = conform("-m", "(rgat or llama2-70b) and offline").cells
    assert {one["model"]: (one["status"], one["not_offered"]) for one in cells} == {
        "rgat": ("unsupported", True),
        "llama2-70b": ("unsupported", False),
    }
