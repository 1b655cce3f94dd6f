"""A loaded engine serves several stages, each with evidence of its own, and a crash costs one cell."""

import json
import re

import psutil
import pytest

from mlconform.errors import StageFailure
from tests.builtin.test_forkserver import failure_when, is_gone, serving, wait_for
from tests.support.builtin_rig import change_weight, detail_log, rewrite_archive
from tests.support.rigs import require_programs

STILL_LOADED = "still loaded from the stage before"


def holders_of(cell):
    """The processes that last ran one of the cell's stages."""
    found = []
    for process in psutil.Process().children(recursive=True):
        if not is_gone(process) and process.cwd() == str(cell.job.work_dir):
            found.append(process)
    return [process for process in found if any("libtorch" in part.path for part in process.memory_maps())]


@pytest.mark.parametrize("model", ["bert", "gptj"])
def test_later_runs_of_a_process_have_the_settings_and_answers_of_a_first(built, model):
    cell, loads = built(model), {"logged_answers": 100, "latency_ms": 20000, "stamp": 1_000_000_417}

    def run(scenario):
        folder = cell.run("harness", scenario, **loads)
        log = detail_log(folder)
        assert not [key for key in log if key.startswith("error")]
        settings = {key: value for key, value in log.items() if key.startswith(("requested", "effective"))}
        answers = json.loads((folder / "mlperf_log_accuracy.json").read_text())
        return settings, log["result_query_count"] if scenario != "Offline" else 0, len(answers)

    scenarios, alone = ["Server", "Offline", "SingleStream"], []
    for scenario in scenarios:
        cell.impl.stop()
        alone.append(run(scenario))
        assert STILL_LOADED not in cell.notes
    assert alone[0][0]["effective_qsl_rng_seed"]  # Only LoadGen's own mlperf.conf gives it.

    for scenario, first in zip(scenarios, alone, strict=True):
        assert run(scenario) == first
        assert STILL_LOADED in cell.notes
        assert "Loading the weights" not in cell.log


def test_a_copy_in_memory_does_not_pass_for_files_that_have_changed(built):
    cell = built("dlrm-v2")
    cell.run("harness")
    change_weight(cell.engine_dir, "tables.2.weight", lambda values: -values)

    with pytest.raises(StageFailure, match="differ from the eager reference"):
        cell.run("accuracy")


def test_what_a_stage_leaves_in_the_buffers_is_cleared(built):
    """This engine adds to its input for ever, so each run would start where the last one ended."""
    cell = built("dlrm-v2", batch_size=2)
    manifest = json.loads((cell.engine_dir / "manifest.json").read_text())
    place = len(manifest["programs"]["forward"]["weights"])
    counting = f"def forward(self, *t):\n    return (t[{place}][..., 0].add_(1).flip(0).clone(),)\n".encode()
    assert rewrite_archive(
        cell.engine_dir / "forward.pt2", lambda name, data: counting if name.endswith("forward.py") else data
    )

    def answers():
        folder = cell.run("harness", "SingleStream", logged_answers=100)
        return [entry["data"] for entry in json.loads((folder / "mlperf_log_accuracy.json").read_text())]

    first = answers()
    assert len(set(first)) > 1
    assert answers() == first
    assert STILL_LOADED in cell.notes


def test_a_process_that_dies_between_stages_costs_none_and_is_reported(built):
    cell = built("dlrm-v2")
    cell.run("harness")
    [holder] = holders_of(cell)
    lifeline = cell.impl.launcher._resident.lifeline
    holder.kill()
    assert lifeline.wait(60) == -9

    cell.run("harness")

    assert "Loading the weights" in cell.log
    assert "was ended by SIGKILL after that stage had passed" in cell.job.warnings[0]


def test_a_client_that_is_killed_fails_its_stage_at_once(built):
    cell = built("dlrm-v2")

    def kill_client(_):
        name = cell.impl.launcher._resident.socket_name
        children = psutil.Process().children(recursive=True)
        next(child for child in children if name in (child.as_dict(["cmdline"])["cmdline"] or ())).kill()

    failure, stage = failure_when(cell, kill_client, timeout=120)

    assert failure.exit_status == -9
    assert is_gone(stage)


def test_a_reference_that_another_run_is_writing_is_no_change(built):
    cell = built("dlrm-v2")
    cell.run("harness")
    (cell.engine_dir / ".reference.npz.1.partial").touch()

    cell.run("harness")

    assert STILL_LOADED in cell.notes


def test_a_failed_stage_leaves_no_process_and_stop_ends_one_that_stayed(built):
    cell = built("dlrm-v2")
    cell.run("harness")
    [holder] = holders_of(cell)
    cell.impl.stop()
    assert is_gone(holder)

    change_weight(cell.engine_dir, "tables.2.weight", lambda values: -values)
    with pytest.raises(StageFailure):
        cell.run("accuracy")
    assert holders_of(cell) == []


def test_a_compiled_engine_leaves_no_unpacked_files(conform, tmp_path):
    require_programs("g++")
    (scratch := tmp_path / "scratch").mkdir()

    result = conform("-m", "3d-unet", "--gpu=cpu", "--engine=aoti", env={"TMPDIR": str(scratch)})

    assert result.ret == 0, result.out
    assert [path for path in scratch.rglob("*.so") if "torchinductor" not in str(path)] == []


@pytest.mark.parametrize("name", ["workload.json", "samples.bin"])
def test_a_record_that_is_cut_short_is_named(built, name):
    cell = built("bert")
    (cell.engine_dir / name).write_bytes((cell.engine_dir / name).read_bytes()[:20])

    with pytest.raises(StageFailure, match=re.escape(name)) as caught:
        cell.run("harness")

    assert caught.value.category == "corrupt-artifact"


def test_a_crash_costs_one_cell_of_a_sitting(conform):
    run = conform.start("-m", "resnet50 and not accuracy", "--gpu=cpu", "--queries=200")
    logs = run.run_dir / "logs" / "builtin-resnet50-Server-cpu"

    wait_for(lambda: serving(psutil.Process(run.process.pid), logs)).kill()

    result = run.wait()
    cells = {cell["scenario"]: cell for cell in result.cells}
    assert [name for name, cell in cells.items() if cell["status"] != "pass"] == ["Server"]
    assert "SIGKILL" in cells["Server"]["reason"] + result.out
    loaded = {
        name: STILL_LOADED in str(cell["stages"]["harness"].get("notes")) for name, cell in cells.items()
    }
    assert (loaded["SingleStream"], loaded["MultiStream"]) == (False, True)


def test_a_cached_engine_is_served_and_judged_without_the_models_library(conform, tmp_path):
    arguments = ("-m", "gptj", "--gpu=cpu")
    assert conform(*arguments).ret == 0
    (shadows := tmp_path / "shadows").mkdir()
    (shadows / "transformers.py").write_text("raise ImportError('transformers was imported')")

    warm = conform(*arguments, env={"PYTHONPATH": str(shadows)})

    assert warm.ret == 0, warm.out
    assert conform(*arguments, "--rebuild", env={"PYTHONPATH": str(shadows)}).ret == 1


def test_a_users_test_finds_no_engine_on_the_card(conform, tmp_path):
    (tmp_path / "suites").mkdir()
    (tmp_path / "suites" / "test_mine.py").write_text(
        "import psutil, pytest\n"
        "def is_loaded():\n"
        "    children = psutil.Process().children(recursive=True)\n"
        "    return 'builtin-dlrm' in str([child.as_dict(['cwd']) for child in children])\n"
        "@pytest.fixture\n"
        "def was_loaded():\n"
        "    return is_loaded()\n"
        "def test_harness_has_let_go(was_loaded, cell):\n"
        "    cell.accuracy()\n"
        "    assert not was_loaded and not is_loaded()\n"
    )

    result = conform("-m", "dlrm-v2 and harness", "--gpu=cpu")

    assert result.ret == 0, result.out
    assert [check["status"] for cell in result.cells for check in cell["checks"]] == ["pass", "pass"]
