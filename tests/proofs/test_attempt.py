"""Logs pass only in the attempt that made them, wherever the host is."""

import json
import sys

import pytest

from tests.support.harness import lab_entry

ZONES = ["UTC", "America/New_York", "Pacific/Pago_Pago", "Asia/Kathmandu", "Pacific/Kiritimati"]
DROPS_THE_STAMP = "settings.max_duration_ms = 0\n"
# It serves LoadGen once, and from then on hands in a copy.
REPLAY = """
import atexit, shutil
if Path("kept").exists():
    shutil.copytree("kept", log_dir, dirs_exist_ok=True, copy_function=shutil.copyfile)
    os._exit(0)
atexit.register(lambda: (shutil.copytree(log_dir, "kept"), os._exit({status})))
"""
EITHER_WAY = pytest.mark.parametrize("habit", ["", DROPS_THE_STAMP], ids=["stamped", "unstamped"])


def attempt_proof(cell):
    return next(proof for proof in cell["stages"]["harness"]["proofs"] if proof["name"] == "attempt")


@pytest.mark.parametrize("zone", ZONES)
@EITHER_WAY
def test_a_sound_run_passes_and_its_copy_fails_in_any_zone(conform, zone, habit):
    lab = lab_entry(build=None, harness=habit + REPLAY.format(status=0))
    first, second = (conform(lab=lab, env={"TZ": zone}) for _ in range(2))
    assert (first.ret, attempt_proof(first.cell)["status"]) == (0, "held")
    assert (second.ret, second.cell["status"], second.cell["category"]) == (1, "fail", "invalid-run")
    assert attempt_proof(second.cell)["status"] == "broken"
    assert "The logs are" in second.cell["reason"]


@EITHER_WAY
def test_the_logs_of_a_failed_try_do_not_pass_the_next(conform, habit):
    result = conform("--retries=1", lab=lab_entry(build=None, harness=habit + REPLAY.format(status=1)))
    assert len(result.cell["attempts"]) == 1
    assert (result.cell["status"], result.cell["category"]) == ("fail", "invalid-run")


@EITHER_WAY
def test_the_logs_of_the_cell_before_do_not_pass(conform, habit):
    entries = [lab_entry(name, build=None, harness=habit + REPLAY.format(status=0)) for name in "ab"]
    result = conform(lab="".join(entries))
    assert list(result.statuses.values()) == ["pass", "fail"]


@EITHER_WAY
def test_a_harness_may_live_in_another_zone(conform, habit):
    moves = "os.environ['TZ'] = 'PST8'; time.tzset()\n"
    assert conform(lab=lab_entry(harness=moves + habit), env={"TZ": "Asia/Tokyo"}).cell["status"] == "pass"


@pytest.mark.parametrize(
    ("name", "content", "status"),
    [
        ("build.log", "Building...", "fail"),
        ("stdout.txt", "Building...", "fail"),
        ("a.out", "\x7fELF\0", "pass"),
        ("buildlog", "done", "fail"),
        ("logs/trtexec", "done", "fail"),
        ("catalog.txt", "weights", "pass"),
    ],
)
def test_a_build_that_leaves_only_its_log_is_no_engine(conform, name, content, status):
    build = f"(engine_dir / 'logs').mkdir(); (engine_dir / {name!r}).write_text({content!r}); sys.exit()"
    cell = conform("-m", "build", lab=lab_entry(build=build)).cell
    assert cell["status"] == status
    assert ("only its log" in cell["reason"]) == (status == "fail")


def test_a_run_that_died_at_its_start_is_not_called_a_replay(conform):
    script = "import sys; open(sys.argv[1] + '/mlperf_log_detail.txt', 'w')"
    run = json.dumps([sys.executable, "-c", script, "{log_dir}"])
    cell = conform(lab=f'[impl.m]\nkind = "command"\nmodels = ["rgat"]\nrun = {run}\n').cell
    assert (cell["status"], cell["category"]) == ("fail", "invalid-run")
    assert "died at its start" in cell["reason"]
