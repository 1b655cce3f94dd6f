"""Slowdowns and other answers, on real LoadGen."""

import shlex
from xml.etree import ElementTree

import pytest

from tests.support.harness import events, lab_entry

# It takes as long as the first of the times in the file `delays`, which it then removes.
DELAYED = """
delays = Path('delays').read_text().split() if os.path.exists('delays') else []
Path('delays').write_text(' '.join(delays[1:]))
issue = lambda samples: (time.sleep(float(delays[0]) if delays else 0.02), answer(samples))
"""
SLOW_BUILDS = "os.path.exists('slow') and (first_time() or os.path.exists('always')) and time.sleep(4)"
# The card whose UUID is in the file `bad` answers each sample as the statement there says.
BAD_CARD = """
if os.path.exists('bad') and os.environ['CUDA_VISIBLE_DEVICES'] in Path('bad').read_text():
    exec(Path('bad').read_text().partition(' ')[2])
"""
OTHER_SAMPLES = "reply = lambda sample: right(sample + 100)"


def scaled(factor):
    return f"reply = lambda sample: array.array('f', [value * {factor} for value in right(sample)])"


def words(result):
    return " ".join(result.out.split())


@pytest.mark.parametrize(
    ("scenario", "figure"), [("Offline", "throughput"), ("Server", "latency"), ("SingleStream", "latency")]
)
def test_a_slowdown_is_confirmed_listed_and_with_the_flag_a_regression(conform, tmp_path, scenario, figure):
    conform(lab=lab_entry(scenarios=[scenario], build=None, harness=DELAYED, server_qps=4))
    (tmp_path / "delays").write_text("0.2 " * 6)
    listed = conform("--baseline=run-1")
    assert (listed.ret, len(listed.cell["remeasured"])) == (0, 2)
    assert f"times slower: {figure}" in words(listed)
    assert "The one cell passed; 1 slower" in listed.out
    blamed = conform("--baseline=run-1", "--max-slowdown=3", "-n2")
    assert (blamed.ret, blamed.cell["status"]) == (1, "pass")
    assert "the best of 3 tries" in words(blamed)
    assert ElementTree.parse(blamed.run_dir / "junit.xml").find(".//failure").get("type") == "slower"


@pytest.mark.parametrize("host", ["job-1", "job-2"])
def test_one_unlucky_run_is_not_blamed(conform, tmp_path, host):
    conform("--host-name=job-1", lab=lab_entry(build=None, harness=DELAYED))
    (tmp_path / "delays").write_text("1 0.01")
    result = conform("--baseline=run-1", "--max-slowdown=3", f"--host-name={host}")
    assert (result.ret, len(result.cell["remeasured"])) == (0, 1)
    assert "no cell changed" in result.out


def test_runs_that_are_compared_in_a_merge_confirm_their_speed_beforehand(conform, mlconform, tmp_path):
    conform(lab=lab_entry(build=None, harness=DELAYED))
    for delays, status in (("1 0.01 1", 0), ("1 1 1", 1)):
        (tmp_path / "delays").write_text(delays)
        run = conform("--max-slowdown=3").run_dir
        assert mlconform("report", run, "--baseline=run-1", "--out=site").ret == status
    assert mlconform("report", "site", "--out=site").ret == 1
    assert mlconform("report", run, "--baseline=run-1", "--out=site", "--max-slowdown=500").ret == 0


def test_a_slow_build_is_made_again_before_it_is_blamed(conform, tmp_path):
    conform(lab=lab_entry(build=SLOW_BUILDS, harness=DELAYED))
    (tmp_path / "slow").touch()
    assert conform("--baseline=run-1", "--max-slowdown=3", "--rebuild").ret == 0
    assert len(events(tmp_path, "build")) == 3
    (tmp_path / "always").touch()
    result = conform("--baseline=run-1", "--max-slowdown=3", "--rebuild")
    assert result.ret == 1
    assert "times slower: build time" in words(result)


@pytest.mark.parametrize(
    ("model", "change", "differs"),
    [
        ("resnet50", OTHER_SAMPLES, True),
        ("gptj", OTHER_SAMPLES, True),
        ("bert", scaled(1.1), True),
        ("bert", scaled(1.001), False),
    ],
)
def test_answers_that_differ_from_last_nights(conform, model, change, differs):
    conform(lab=lab_entry(models=[model], build=None))
    result = conform("--baseline=run-1", lab=lab_entry(models=[model], build=None, harness=change))
    assert result.ret == 0, result.out
    assert ("its answers differ from its last run's (4 of 4 samples" in words(result)) is differs


def test_a_bad_card_is_named_and_stays_named_when_run_again(conform, gpus, tmp_path):
    cards = gpus("h100", "h100", "h100")
    (tmp_path / "bad").write_text(f"{cards.uuids[0]} {OTHER_SAMPLES}")
    result = conform("--each-gpu", "-n3", lab=lab_entry(models=["bert"], build=None, harness=BAD_CARD))
    bad, *good = result.cells
    assert (result.ret, bad["status"], [cell["status"] for cell in good]) == (1, "error", ["pass", "pass"])
    assert f"({cards.uuids[0]}) disagrees with the identical cards h100#1" in bad["reason"]
    assert conform(*shlex.split(bad["rerun"])[2:]).statuses == result.statuses
    assert conform("--rerun-failed=run-1").statuses == result.statuses


@pytest.mark.parametrize(
    ("change", "statuses", "named"),
    [(OTHER_SAMPLES, ["error"] * 2, 2), (scaled(1.1), ["pass"] * 3, 1), (scaled(1.001), ["pass"] * 3, 0)],
    ids=["no majority", "a small difference", "rounding"],
)
def test_cards_of_which_none_is_clearly_the_bad_one(conform, gpus, tmp_path, change, statuses, named):
    cards = gpus(*["h100"] * len(statuses))
    (tmp_path / "bad").write_text(f"{cards.uuids[0]} {change}")
    result = conform("--each-gpu", lab=lab_entry(models=["bert"], build=None, harness=BAD_CARD))
    assert list(result.statuses.values()) == statuses
    assert words(result).count("disagrees with the identical card") == named


def test_answers_that_differ_from_another_gpus(conform, mlconform, gpus, tmp_path):
    lab = lab_entry(models=["bert"], build=None, harness=BAD_CARD)
    for kind in ("h100", "a100", "l4"):
        cards = gpus(kind)
        (tmp_path / "bad").write_text(f"{cards.uuids[0]} {OTHER_SAMPLES if kind == 'l4' else scaled(1.001)}")
        conform(f"--host-name=has-{kind}", lab=lab)
    [found] = mlconform("report", "run-1", "run-2", "run-3", "--out=site", "--json").json["disagreements"]
    assert found["gpu"] == "l4"
    assert "differ from those on h100@has-h100, a100-80gb@has-a100" in found["note"]
    assert "1 disagrees with other cards" in (tmp_path / "site/matrix.md").read_text()
